#pragma once

/* Copying rows between tables. Only the parts that copied rows refer to are copied with them. */

#include "daemon/table/table.h"

/* A string id that edit_task() may use for "[other]". */
#define MERGE_STRING_OTHER UINT32_MAX

/* Zeroed, it copies everything. */
struct merge_options {
    unsigned drop; /* any DETAIL_* but DETAIL_CALLER_OFFSETS */
    bool skip_coverage;
    bool bare_waits; /* keep only the type, the name and the reason of each */
    bool programs;   /* a process that is dropped leaves its program_name() as its command line */
    /* If not 0, samples keep so many frames from the leaf up, apart from a runtime's. Waits keep
     * all. */
    unsigned sample_frames;

    /* Says whether to copy a row. `key` is a copy in the source's positions, and may be changed. */
    bool (*keep_row)(const struct table *from, const struct table_row *row, struct table_key *key,
                     void *userdata);
    bool (*keep_counter)(const struct table *from, const struct table_counter *counter,
                         void *userdata);
    /* Says whether a row's stack is to become [other]. Its wait then keeps only its type. */
    bool (*fold_row)(const struct table *from, const struct table_row *row, void *userdata);
    /* Says whether a wait's owner is copied. */
    bool (*keep_owner)(const struct table *from, uint32_t task, void *userdata);
    /*
     * May move a frame down within its file. Returns for how many bytes from there every frame is
     * to go the same way, which saves asking about them; or 0. keep_row() may then be asked twice.
     */
    uint32_t (*round_frame)(const struct table *from, struct table_frame *frame, void *userdata);
    /* May change a task before it is copied. Once for each. */
    void (*edit_task)(const struct table *from, uint32_t id, struct table_task *task,
                      void *userdata);
    void *userdata;
};

/*
 * Adds `from`'s rows, counters and coverage to `into`. A row goes to the tick of `into` in which
 * its own tick begins, or to the first. `options` may be NULL.
 */
int table_merge(struct table *into, const struct table *from, const struct merge_options *options);

/* Queries list the events of a span, also those that have no rows. 0 or -ENOMEM. */
int table_copy_events(struct table *into, const struct table *from);

/* Copies stacks from one table to another, and replaces each position by its copy's. */
int table_copy_stacks(struct table *into, const struct table *from, uint32_t *stacks, size_t count);

/*
 * A sealed copy of `from` that takes about `max_bytes` at most: the stacks with the least weight
 * become [other], and if that is not enough, tasks and waits lose their rarest labels, never their
 * uid, privacy or lock type. Totals stay exact.
 */
int table_fold_rare(const struct table *from, size_t max_bytes, struct table **folded);
