#pragma once

/* What a source hands to a shard: raw addresses and ids. Pointers need to last for that call only.
 */

#include "daemon/runtime/runtimes.h"
#include "daemon/shard/stack_pool.h"
#include "daemon/table/table.h"
#include "daemon/unwind/unwind.h"

#define SAMPLE_COMM_SIZE 16

enum {
    SAMPLE_PRIVATE = 1 << 0,   /* setuid or non-dumpable */
    SAMPLE_TRUNCATED = 1 << 1, /* the source knows that the user stack stops short */
    SAMPLE_ESTIMATED = 1 << 2,
    SAMPLE_IN_IRQ = 1 << 3, /* a wait inside an interrupt, which belongs to no task */
    SAMPLE_IN_EXEC = 1 << 4,
    SAMPLE_IN_EXIT = 1 << 5,
    SAMPLE_KERNEL_THREAD = 1 << 6,
    SAMPLE_GUEST = 1 << 7,
    SAMPLE_KERNEL_RETURNS = 1 << 8, /* even kernel[0] is a return address, as in a tracepoint */
    SAMPLE_TITLE_CUT = 1 << 9,      /* the title is only the start of the command line */
    SAMPLE_MAY_GIVE_UP = 1 << 14,   /* these two become the row's flags */
    SAMPLE_STUCK = 1 << 15,
};

/* In `user`, marks an address that is not a return address: the one that a signal interrupted. */
#define SAMPLE_ADDRESS_EXACT UNWIND_EXACT

struct sample_event {
    const char *name;
    enum event_kind kind;
    unsigned flags;   /* EVENT_* */
    uint32_t session; /* an on-demand session's id, or 0 */
};

struct sample_wait {
    uint64_t address; /* a kernel address, or a futex's user address */
    uint32_t type;    /* see common/protocol/lock_type.h */
    enum wait_reason reason;
    /* The weight is shared evenly among the ticks of this long a span, up to the sample's time. */
    uint64_t span_ns;
    const struct sample *owner;        /* the other party's task, and perhaps its stack; or NULL */
    const char *name;                  /* or NULL */
    const struct table_spread *spread; /* NULL: `count` waits of weight / count each */
};

struct sample_branch {
    uint64_t from;
    uint64_t to;
    uint32_t cycles; /* since the branch before; 0 if not known */
};

struct sample {
    const struct sample_event *event;
    uint64_t time_ns;  /* on the clock of the side-band records */
    uint64_t stack_ns; /* not 0: the stack was taken then, and stands for waits up to `time_ns` */
    uint64_t count;    /* 1, or more if estimated; 0 for a wait that goes on */
    uint64_t weight;   /* the period, or nanoseconds; the total over `count` */
    uint64_t cpu_ns;
    uint64_t serial;    /* not 0: it gets a row of its own, whose wait has this as its address */
    uint64_t cgroup_id; /* 0: ask the process table */
    uint32_t pid;
    uint32_t tid;
    uint32_t uid; /* TABLE_NO_UID: ask the process table */
    uint32_t cpu; /* or TABLE_NO_CPU */
    uint32_t flags;
    char comm[SAMPLE_COMM_SIZE]; /* need not end in NUL; empty: ask the process table */
    const char *title;           /* the command line at this moment; NULL: ask the process table */

    /* Addresses, the leaf first. All but the first of each are return addresses. */
    const uint64_t *kernel;
    size_t kernel_count;
    const uint64_t *user;
    const uint64_t *user_sps; /* NULL, or the stack pointer of each of `user` */
    size_t user_count;
    /* If set, the user stack goes on from here, after `user`, beginning with its ip. */
    const struct unwind_context *context;
    const struct runtime_stack *runtime; /* a language's frames, which need `user_sps`; or NULL */

    const struct sample_wait *wait;       /* for the kinds that are waits */
    const struct sample_branch *branches; /* the latest first */
    size_t branch_count;
};

static inline struct sampled_process sample_in(const struct sample *sample,
                                               struct process *process) {
    return (struct sampled_process){
        process, {sample->uid, (sample->flags & SAMPLE_PRIVATE) != 0}, sample->time_ns};
}

/* A copy with all that it points to, in one allocation of `size` bytes for free(). Or NULL. */
struct sample *sample_copy(const struct sample *sample, size_t *size);

/* A copy whose copied stacks are in a pool, and are not counted in its size. */
struct pooled_sample;

/* These two return NULL without memory. The second is like sample_copy(). */
struct pooled_sample *sample_pool(const struct sample *sample, struct stack_pool *pool,
                                  size_t *size);
struct sample *sample_unpool(const struct pooled_sample *pooled);
void pooled_sample_free(struct pooled_sample *pooled, struct stack_pool *pool);
