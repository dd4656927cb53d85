#pragma once

/*
 * Sums samples that differ only in their time and weight, since comparing two call chains costs far
 * less than resolving one. Its user empties it before anything changes what an address means.
 */

#include "common/buffer.h"
#include "common/hash.h"
#include "daemon/source/perfdata/sample_record.h"

struct repeat {
    struct recorded_event *event;
    struct sample_record record; /* the first one's; use repeats_record() */
    size_t chain_start;          /* in `chains` */
    uint64_t time_ns;            /* the first one's */
    uint64_t count, weight, cpu_ns;
};

/* Zeroed, it is empty. */
struct repeats {
    VECTOR(struct repeat) list; /* in the order of their first samples */
    struct hash_index index;
    struct buffer chains;
};

/* Whether a sample has a call chain, and nothing else that counts. */
bool repeats_can_take(const struct sample_record *record);
/* The sum that a sample belongs to, whose amounts are zero if it is new. NULL without memory. */
struct repeat *repeats_find(struct repeats *repeats, struct recorded_event *event,
                            const struct sample_record *record, uint64_t time_ns);
struct sample_record repeats_record(const struct repeats *repeats, const struct repeat *repeat);
bool repeats_are_full(const struct repeats *repeats);
void repeats_clear(struct repeats *repeats);
void repeats_release(struct repeats *repeats);
