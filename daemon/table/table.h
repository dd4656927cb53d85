#pragma once

/*
 * The sample table: (tick, event, CPU, task, stack, wait) -> count, weight.
 *
 * A table is plain, self-contained data. Its parts refer to each other by position, and are
 * interned: equal parts have equal positions. Position 0 of each part always exists and means
 * "none": the unknown file, its frame, the empty stack, no task, no wait. Members marked "string"
 * are ids in `strings`.
 *
 * One thread builds a table. Once it is sealed it never changes, and any thread that holds a
 * reference may read it. History stores the values of the enums below, so they never change.
 */

#include <stdatomic.h>

#include "bpf/wait_reason.h"
#include "common/cleanup.h"
#include "common/protocol/event_kind.h"
#include "common/protocol/lock_field.h"
#include "common/protocol/lock_type.h"
#include "common/string_pool.h"
#include "daemon/table/file.h"

#define TABLE_NO_CPU UINT16_MAX
#define TABLE_NO_UID UINT32_MAX

/* The paths of FILE_LABEL files. */
#define LABEL_OTHER "[other]"   /* the only frame of stacks that were folded to save space */
#define LABEL_ELIDED "[elided]" /* the frames that were left out of a very deep stack */
#define LABEL_IRQ "[irq]"       /* the root of a wait inside an interrupt */
#define LABEL_EXEC "[execve]"   /* the root of a sample with no user stack, inside execve */
#define LABEL_EXIT "[exit]"     /* the same, in a task that has let go of its memory */
/* The parts of a process's size. */
#define LABEL_ANONYMOUS "[anonymous]"
#define LABEL_FILE "[file]"
#define LABEL_SHARED "[shared]"
#define LABEL_SWAP "[swap]"

struct table_file {
    struct file_identity identity;
    uint16_t unused;
    uint32_t path; /* string */
    /* These two only where file_is_function(). */
    uint32_t function; /* string: its name, or none if that could not be read */
    uint32_t first_line;
};

struct source_function {
    const char *path;
    const char *name;
    uint32_t first_line;
};

enum {
    FRAME_RETURN = 1 << 0,  /* a return address: its call is at offset - 1 */
    FRAME_INLINED = 1 << 1, /* a language's function that was compiled into its caller */
    FRAME_RUNTIME = 1 << 2, /* native code of the runtime whose functions are in this stack */
};

struct table_frame {
    uint64_t offset;
    uint32_t file;
    uint32_t flags;
};

/* A node of the tree of stacks. `frame` is the leaf; `parent`, a lower position, is its callers. */
struct table_stack {
    uint32_t parent;
    uint32_t frame;
};

enum {
    TASK_PRIVATE = 1 << 0, /* setuid, non-dumpable or not known: its owner may not see it */
};

struct table_task {
    uint64_t start_ns; /* with `pid`, tells processes apart */
    uint32_t pid;
    uint32_t tid; /* 0 once threads are dropped */
    uint32_t uid;
    uint32_t flags;
    uint32_t comm;      /* string */
    uint32_t cmdline;   /* string */
    uint32_t cgroup;    /* string: the cgroup v2 path, which gives unit and container */
    uint32_t ancestors; /* string: pids in decimal, the parent first, separated by spaces */
    uint32_t build;     /* string: the start of its program's build-id or else hash, in hex */
    uint32_t unused;
};

enum {
    EVENT_PRECISE = 1 << 0,     /* the address has no skid */
    EVENT_NANOSECONDS = 1 << 1, /* the weight is time */
};

struct table_event {
    uint32_t name; /* string */
    uint16_t kind;
    uint16_t flags;
};

/* What was waited for. The rows of a level keep their time here instead: see looks.h. */
struct table_wait {
    uint64_t address;
    uint32_t type;   /* see common/protocol/lock_type.h */
    uint32_t name;   /* string: "mmap_lock" and the like, where the source knew it */
    uint32_t symbol; /* a frame that locates the lock in a file's data, if it is a global */
    uint32_t owner;  /* a task: the other party, which held the lock or ended the wait */
    uint32_t owner_stack;
    uint32_t reason; /* as the kernel's side saw it; a query may know better from the names */
};

struct table_spread {
    uint64_t min_ns;
    uint64_t max_ns;
    uint32_t buckets[SPREAD_BUCKETS];
};

enum {
    ROW_TRUNCATED = 1 << 0, /* the stack does not reach its root */
    ROW_ESTIMATED = 1 << 1, /* scaled up from a subset */
    ROW_NO_USER = 1 << 2,   /* there was no user stack to take: a kernel thread, execve or exit */
    ROW_GUEST = 1 << 3,
    /* Only for a wait in progress. */
    ROW_MAY_GIVE_UP = 1 << 4, /* it can end although the holder keeps the lock */
    ROW_STUCK = 1 << 5,       /* no thread of its process can ever run again */
};

struct table_key {
    uint32_t tick;
    uint32_t event;
    uint32_t task;
    uint32_t stack;
    uint32_t wait;
    uint16_t cpu;
    uint16_t flags;
};

struct table_row {
    struct table_key key;
    uint64_t count;
    uint64_t weight;
    union {
        uint64_t cpu_ns; /* where !event_kind_is_wait(): an estimate; 0 if there is none */
        uint64_t spread; /* otherwise a position in `spreads` */
    };
};

/*
 * A machine-wide amount that accrued during a tick. Names in use:
 *   lost:EVENT                                samples that never reached the table
 *   lock-count:TYPE, lock-wait:TYPE           exact totals of waits; TYPE is the number
 *   lock-missed                               waits whose end was never seen
 *   count:EVENT, enabled:EVENT, running:EVENT a counted event, and its nanoseconds
 */
struct table_counter {
    uint32_t tick;
    uint32_t name; /* string */
    uint64_t value;
};

/* Wall-clock nanoseconds since the epoch, from `start_ns` up to but without `end_ns`. */
struct table_span {
    uint64_t start_ns;
    uint64_t end_ns;
};

static_assert(sizeof(struct table_file) == 56, "no padding");
static_assert(sizeof(struct table_frame) == 16, "no padding");
static_assert(sizeof(struct table_task) == 48, "no padding");
static_assert(sizeof(struct table_event) == 8, "no padding");
static_assert(sizeof(struct table_wait) == 32, "no padding");
static_assert(sizeof(struct table_row) == 48, "no padding");

/* Detail that a table can do without. */
enum {
    DETAIL_THREAD = 1 << 0,         /* tids; each thread's comm stays */
    DETAIL_CPU = 1 << 1,            /* rows get TABLE_NO_CPU */
    DETAIL_CALLER_OFFSETS = 1 << 2, /* where in each caller the call was */
    DETAIL_CALLERS = 1 << 3,        /* every frame but the leaf */
    DETAIL_PROCESS = 1 << 4, /* pid, start, command line and ancestors; the other labels stay */
    DETAIL_ALL = (1 << 5) - 1,
};

struct table {
    uint64_t start_ns; /* tick n begins at start_ns + n * tick_ns on the wall clock */
    uint64_t tick_ns;
    uint32_t dropped; /* the DETAIL_* that some rows have lost */
    uint32_t session; /* the on-demand session that it belongs to, or 0 */

    VECTOR(struct table_span) covered; /* when collection was running: sorted and disjoint */
    struct string_pool strings;
    VECTOR(struct table_file) files;
    VECTOR(struct table_frame) frames;
    VECTOR(struct table_stack) stacks;
    VECTOR(struct table_task) tasks;
    VECTOR(struct table_event) events;
    VECTOR(struct table_wait) waits;
    VECTOR(struct table_spread) spreads;
    VECTOR(struct table_row) rows;         /* has no "none" entry */
    VECTOR(struct table_counter) counters; /* nor has this */

    /* Private. A decoder may push to the vectors itself and then seal. */
    struct {
        struct hash_index files, frames, stacks, tasks, events, waits, rows, counters;
        VECTOR(uint32_t) roots; /* by frame: the stack of that frame alone, or 0 */
    } index;
    atomic_uint references;
};

/* An empty table with one reference, or NULL. */
struct table *table_new(uint64_t start_ns, uint64_t tick_ns);
struct table *table_ref(struct table *table);
void table_unref(struct table *table);
DEFINE_CLEANUP(struct table *, table_unref)

/* Frees the indexes and spare room. Nothing may be added afterwards. */
void table_seal(struct table *table);
size_t table_bytes(const struct table *table);

/* Each of these interns a part and gives its position. 0 or -ENOMEM. */
int table_add_string(struct table *table, const char *text, uint32_t *id);
int table_add_file(struct table *table, const struct file_identity *identity, const char *path,
                   uint32_t *id);
int table_add_function(struct table *table, const struct file_identity *identity,
                       const struct source_function *function, uint32_t *id);
int table_add_frame(struct table *table, struct table_frame frame, uint32_t *id);
/* The frame of a LABEL_*. */
int table_add_label(struct table *table, const char *label, uint32_t *frame);
int table_add_stack(struct table *table, uint32_t parent, uint32_t frame, uint32_t *id);
int table_add_task(struct table *table, const struct table_task *task, uint32_t *id);
int table_add_event(struct table *table, const char *name, enum event_kind kind, unsigned flags,
                    uint32_t *id);
int table_add_wait(struct table *table, const struct table_wait *wait, uint32_t *id);

/* Adds to the row with `row`'s key. A wait's row takes `spread` and ignores row->spread. */
int table_add_row(struct table *table, const struct table_row *row,
                  const struct table_spread *spread);
int table_add_counter(struct table *table, uint32_t tick, const char *name, uint64_t value);
/* Adds a span to `covered`, joining those that touch. */
int table_cover(struct table *table, uint64_t start_ns, uint64_t end_ns);

/* Hints that this is about to be added, so that the cache misses of a batch overlap. */
void table_expect_frame(const struct table *table, struct table_frame frame);
void table_expect_stack(const struct table *table, uint32_t parent, uint32_t frame);
void table_expect_row(const struct table *table, const struct table_key *key);

/* The sum of a counter over all ticks. */
uint64_t table_counter_total(const struct table *table, const char *name);

/* The spread of `count` waits of `wait_ns` each. */
struct table_spread table_spread_of(uint64_t wait_ns, uint64_t count);
/* Adds `from` to `into`, which may be zeroed to begin with. */
void table_spread_merge(struct table_spread *into, const struct table_spread *from);

static inline bool table_row_is_wait(const struct table *table, const struct table_row *row) {
    return event_kind_is_wait(table->events.items[row->key.event].kind);
}

static inline bool table_row_is_level(const struct table *table, const struct table_row *row) {
    return event_kinds[table->events.items[row->key.event].kind].is_level;
}

static inline bool table_wait_is_futex(const struct table_wait *wait) {
    return wait->type < LOCK_TYPE_COUNT && LOCK_TYPE_BIT(wait->type) & LOCK_TYPES_USER;
}

/* Whether names may overrule its reason: not if the source saw a page fault, say, or a named lock.
 */
static inline bool table_wait_is_open(const struct table_wait *wait) {
    return !wait->name && (table_wait_is_futex(wait) || wait->reason == REASON_IDLE ||
                           wait->reason == REASON_SLEEP || wait->reason == REASON_OTHER);
}

/* The stack of the next caller that is not a runtime's own code. */
static inline uint32_t table_caller_of(const struct table *table, uint32_t stack) {
    do
        stack = table->stacks.items[stack].parent;
    while (stack && table->frames.items[table->stacks.items[stack].frame].flags & FRAME_RUNTIME);
    return stack;
}

static inline const char *table_string(const struct table *table, uint32_t id) {
    return string_pool_get(&table->strings, id);
}

static inline struct source_function table_function(const struct table *table,
                                                    const struct table_file *file) {
    return (struct source_function){table_string(table, file->path),
                                    table_string(table, file->function), file->first_line};
}

static inline uint64_t table_tick_start_ns(const struct table *table, uint32_t tick) {
    return table->start_ns + tick * table->tick_ns;
}

/* The offset to look names and lines up by. */
static inline uint64_t table_frame_lookup_offset(const struct table_frame *frame) {
    return frame->offset - ((frame->flags & FRAME_RETURN) && frame->offset);
}

/* Says whose rows somebody needs. Without a function, everybody's. */
struct task_test {
    bool (*passes)(const struct table *table, const struct table_task *task, const void *userdata);
    const void *userdata;
};
