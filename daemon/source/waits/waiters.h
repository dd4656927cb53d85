#pragma once

/* The BPF programs' waiters, read through mapped memory while the programs change them. */

#include <stdatomic.h>

#include "daemon/source/waits/sleeps.h"

#define WAITERS_MAX 262144

struct waiters {
    struct waiter_bucket *buckets;
    _Atomic uint64_t *free; /* a bit for each */
    struct waiter *chunks[WAITERS_MAX / WAITERS_PER_CHUNK];
    const volatile struct lock_state *locks;
    size_t limit;
    atomic_size_t count;
};

/* Takes in WAITERS_PER_CHUNK more, all free. Only one thread at a time may call it. */
void waiters_add_chunk(struct waiters *waiters, struct waiter *chunk);
size_t waiters_in_use(const struct waiters *waiters);
/* Copies the first waiter in use from *number on, and steps past it. False after the last. */
bool waiters_next(const struct waiters *waiters, size_t *number, struct waiter *waiter);
/* For when no program is attached. */
void waiters_clear(const struct waiters *waiters);

/*
 * Has `sleeps` count every site up to `now_ns`, a time that was read before the call. `sleepers` is
 * how many threads were in a long sleep at the last scan; the new number is returned.
 */
size_t waiters_scan(const struct waiters *waiters, struct sleeps *sleeps,
                    const struct sleeps_worker *worker, uint64_t now_ns, size_t sleepers);

/* The thread that the waiter's sleep is for, by its id in the waiter's pid namespace. Or 0. */
uint32_t waiters_owner(const struct waiters *waiters, const struct waiter *waiter);
