#pragma once

/*
 * Copies mappings and rows into the BPF tier's tables, which grow up to a limit. What the tables
 * hold of one process is its publication. Thread-safe.
 */

#include "bpf/unwind_row.h"
#include "bpf/unwind_tables.h"
#include "daemon/formats/runtime.h"
#include "daemon/process/process.h"
#include "daemon/unwind/arenas.h"

struct publisher;

/* Zeroed memory that outlives the publisher. */
struct publisher_tables {
    struct published_bucket *buckets; /* PUBLISHED_BUCKETS of them */
    struct published_mapping *mappings;
    uint32_t mapping_capacity;
    struct arena_source arenas;
};

int publisher_new(const struct publisher_tables *tables, struct publisher **publisher);
void publisher_free(struct publisher *publisher);

/*
 * Says that the BPF tier could not go on at `address`. If there is room, later walks will. The
 * publication's `generation` is the time at which the newest of its mappings was made.
 */
void publisher_offer(struct publisher *publisher, struct process *process, uint32_t uid,
                     uint64_t image_id, uint64_t address, uint64_t now_ns);
/* Says that the BPF tier has used a process's publication. */
void publisher_touch(struct publisher *publisher, uint32_t pid, uint64_t now_ns);
/*
 * Says that code was replaced under the publication of `generation`, which is withdrawn. If that
 * keeps happening, the host tier gets the process for a while, though it cannot name Java's frames.
 */
void publisher_distrust(struct publisher *publisher, uint32_t pid, uint64_t generation,
                        uint64_t now_ns);
/* Evicts the processes that have ended, and what has long been unused. */
void publisher_expire(struct publisher *publisher, uint64_t now_ns);

/* The `generation` that these mappings would be published with. */
uint64_t publisher_generation(const struct mappings *mappings);
/*
 * Takes the frames that a walk at `time_ns` stepped over, with a publication of `generation`.
 * Returns the position of the first whose code had been replaced since, or `depth`. Its callers are
 * wrong. Frames in `exempt` were stepped over without the publication.
 */
size_t publisher_find_stale(struct process *process, uint32_t uid, uint64_t generation,
                            uint64_t time_ns, const uint64_t *frames, size_t depth,
                            struct memory_range exempt);

struct publisher_statistics {
    uint64_t processes;
    uint64_t files;
    uint64_t rows;
    uint64_t row_capacity;
    uint64_t evictions; /* of files */
    uint64_t refusals;  /* for lack of room */
};

struct publisher_statistics publisher_statistics(struct publisher *publisher);
