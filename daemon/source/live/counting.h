#pragma once

/* Events that are only counted. One thread at a time. */

#include "common/cpu_set.h"
#include "daemon/shard/shard.h"
#include "daemon/source/live/scope.h"

struct counting;
struct pmus;

/* Counts within the scope, but for uncore events, which know of no tasks. */
int counting_new(const char *events, struct pmus *pmus, const struct scope *scope,
                 const struct cpu_set *online, const struct shard_config *config,
                 struct counting **counting, struct error *error);
/* Hands on what has been counted since the last read. */
void counting_free(struct counting *counting);
DEFINE_CLEANUP(struct counting *, counting_free)

const char *counting_events(const struct counting *counting);
/* Reads the counters into a table, which goes to the sink when its window ends, or with `flush`. */
void counting_read(struct counting *counting, bool flush);
/* Closes the CPU's counters, and opens them anew if it is online. */
void counting_reopen_cpu(struct counting *counting, unsigned cpu, bool online);
