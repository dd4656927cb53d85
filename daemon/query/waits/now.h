#pragma once

/* The waits that are going on, from a history that has one row for each waiting thread. */

#include "daemon/query/lock/identity.h"

struct current_wait {
    const struct table_row *row;
    bool deadlock; /* it is in one */
};

struct current_waits {
    struct fold fold;
    struct lock_identities *locks;
    VECTOR(struct current_wait) waits; /* the oldest first */
    /*
     * The tids of each deadlock, and a 0. If all have holders, each thread waits for the next, and
     * the last for the first.
     */
    VECTOR(uint32_t) deadlocks;
};

/* A wait in a deadlock is listed whatever its reason. Release `current` whatever the result. */
int current_waits_fold(struct query *query, struct current_waits *current);
void current_waits_release(struct current_waits *current);
