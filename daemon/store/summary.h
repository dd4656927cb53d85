#pragma once

/*
 * A summary is two tables, each for its own queries: the leaves of the samples, with all counters,
 * and an outline. The outline of a minute keeps its seconds.
 *
 * A *stack summary* is one table: the samples of an hour with their whole stacks, and all counters.
 * It stands between the hour's summary and those of its ten minutes, until the hour is thinned.
 */

#include "common/cursor.h"
#include "daemon/store/block.h"

#define STACK_SUMMARY_DETAIL (DETAIL_CALLERS | DETAIL_CALLER_OFFSETS)

enum summary_half {
    SUMMARY_LEAVES,
    SUMMARY_OUTLINE,
    SUMMARY_HALVES,
};

struct summary {
    struct table *halves[SUMMARY_HALVES];
};

/* These give 0 or -ENOMEM. Release the summary whatever the result. */
int summary_init(struct summary *summary, enum level level, uint64_t start_ns);
/* Adds the halves of a finer summary, or a block's table as both. */
int summary_add(struct summary *summary, const struct table *leaves, const struct table *outline);
int summary_encode(const struct summary *summary, enum level level, struct block **block);
size_t summary_bytes(const struct summary *summary);
void summary_release(struct summary *summary);

/* Adds a block's table to that of a stack summary, and makes that a block. 0 or -ENOMEM. */
int stack_summary_add(struct table *summary, const struct table *table);
int stack_summary_encode(const struct table *summary, struct block **block);

/* The bytes of one half in a summary's payload, or of a stack summary's only table. */
struct cursor summary_find_table(const struct block *summary, struct cursor payload,
                                 enum summary_half half);
