#pragma once

/*
 * Every finished table, in memory at first and then on disk, where it grows coarser with age.
 * All functions are thread-safe. Times are wall-clock nanoseconds.
 */

#include "common/error.h"
#include "common/json.h"
#include "common/vector.h"

struct history;
struct table;

/* What a query may need of a row, and what old history may have lost. Stored: never renumber. */
enum history_detail {
    HISTORY_CPU = 1 << 0,
    HISTORY_THREAD = 1 << 1,  /* tid. The comm always stays. */
    HISTORY_PROCESS = 1 << 2, /* pid, ancestors, command line. Uid, comm and cgroup always stay. */
    HISTORY_CALLERS = 1 << 3, /* a sample's frames above the leaf. Waits always come with theirs. */
    HISTORY_ALL_DETAILS = (1 << 4) - 1,
};

struct history_limits {
    uint64_t retention_ns;
    uint64_t max_disk_bytes;   /* the database and the binary cache together */
    uint64_t max_memory_bytes; /* history's own share: what is not on disk yet, and roll-ups */
};

/* The binary cache. Both run on history's thread and may block; both may be NULL. */
struct history_cache {
    uint64_t (*disk_bytes)(void *userdata);
    /* Evicts, least recently used first, until at most `budget_bytes` are left. */
    void (*trim)(void *userdata, uint64_t budget_bytes);
    void *userdata;
};

struct history_options {
    /* NULL: for a recording. Every table stays in memory as it is, and no thread runs. */
    const char *state_directory;
    struct history_limits limits;
    struct history_cache cache;
    /* Replaces the system's clocks. No thread runs then: the caller calls history_maintain(). */
    uint64_t (*read_clock_ns)(int clock, void *userdata);
    void *clock_userdata;
};

/*
 * Call it when collection starts, with the state directory locked. A full, read-only or damaged
 * store is no failure, but shows in the status. One of a newer format is: -EPROTONOSUPPORT.
 */
int history_new(const struct history_options *options, struct history **out, struct error *error);
/* Saves everything first. No other call may be running. */
void history_free(struct history *history);
void history_set_limits(struct history *history, const struct history_limits *limits);

/*
 * Takes its own reference to a finished table. Waits neither for the disk nor for a query. A table
 * is on disk 2 s after its window ends, or at once if it comes later. 0 or -ENOMEM.
 */
int history_add(struct history *history, struct table *table);
/* One round of what the thread does: saving, rolling up and expiring. */
void history_maintain(struct history *history);

struct history_request {
    uint64_t since_ns;
    uint64_t until_ns; /* exclusive */
    unsigned details;  /* enum history_detail. Asking for less is much faster on long spans. */
    /* For a timeline: prefer tables that do not straddle since_ns + N * step_ns. 0: no steps. */
    uint64_t step_ns;
};

enum history_gap_cause {
    HISTORY_GAP_STOPPED, /* profd was not running */
    HISTORY_GAP_SUSPENDED,
    HISTORY_GAP_CLOCK_STEP,
};

struct history_interval {
    uint64_t since_ns;
    uint64_t until_ns;
};

struct history_gap {
    uint64_t since_ns;
    uint64_t until_ns;
    enum history_gap_cause cause;
};

struct history_coverage {
    /*
     * The span really covered: cut to the history that exists, and moved to the edges of rolled-up
     * tables, which count whole or not at all. Both are 0 if nothing is covered.
     */
    uint64_t since_ns;
    uint64_t until_ns;
    uint64_t running_ns;    /* time in it that profd was collecting: divide by this for rates */
    uint64_t repeated_ns;   /* of that, time that the clock showed twice, having been set back */
    uint64_t resolution_ns; /* the longest rolled-up table that could not be avoided, or 0 */
    VECTOR(struct history_interval) runs; /* what running_ns adds up, by start */
    VECTOR(struct history_gap) gaps;      /* between them */
    unsigned dropped;                     /* requested details that some visited table lacks... */
    uint64_t dropped_until_ns;            /* ...and the end of the last such table */
    unsigned damaged_blocks;              /* skipped */
};

/*
 * `table` is valid during the call; take a reference to keep it. With `whole`, every row counts.
 * Without, the table straddles an end of the span, and the visitor picks rows by their tick.
 * A negative result ends the visit.
 */
typedef int (*history_visitor)(struct table *table, bool whole, void *userdata);

/*
 * Shows the visitor each sample of the span exactly once, including all that was added before the
 * call. No lock is held while it runs. Release `coverage` whatever the result.
 */
int history_visit(struct history *history, const struct history_request *request,
                  history_visitor visitor, void *userdata, struct history_coverage *coverage);
void history_coverage_release(struct history_coverage *coverage);
/* Appends a sentence for each dropped detail, for damage and for repeated time to a JSON array. */
void history_coverage_explain(const struct history_coverage *coverage, json_object *warnings);
/* "profd was not running", and so on. */
const char *history_gap_cause_text(enum history_gap_cause cause);

/*
 * {"since", "until", "retention", "max_disk", "disk_bytes", "memory_bytes", "blocks",
 *  "unsaved_blocks", "damaged_blocks", "writable", "problems": [sentences]}. Never blocks on disk.
 * Sizes and block counts tell of everybody's load: they are left out unless `whole_machine`.
 */
json_object *history_status(struct history *history, bool whole_machine);
