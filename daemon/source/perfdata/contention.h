#pragma once

/* Pairs the lock:contention_begin and lock:contention_end samples of `perf lock record`. */

#include "common/map.h"
#include "daemon/shard/shard.h"
#include "daemon/source/perfdata/tracing.h"

/* Zeroed, it is empty. */
struct contention {
    struct map open_waits;
    uint64_t loss_ns; /* when records were last lost */
    uint64_t waits;
    uint64_t interrupted; /* waits left out because records were lost during them */
};

extern const struct sample_event contention_event;

/* Takes a begin or an end, and adds each whole wait to the shard. 0, -EBADMSG or -ENOMEM. */
int contention_add(struct contention *contention, const struct tracepoint *tracepoint,
                   struct cursor raw, const struct sample *sample, struct shard *shard);
void contention_release(struct contention *contention);
