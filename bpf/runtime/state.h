#pragma once

/* What the runtimes' BPF code shares. Like the native walk's, the state is per CPU and context. */

#include "bpf/runtime/frame.h"
#include "bpf/runtime/hotspot_state.h"
#include "bpf/runtime/python_state.h"
#include "bpf/runtime/v8_state.h"
#include "bpf/walk_state.h"

/* From runtime_step(): the frame is a native one. */
#define RUNTIME_NOT_MINE (-1)

#define RUNTIME_CALLERS 64

struct runtime_walk {
    __u64 new_depth; /* the frames from here up are known to have been sent before */
    struct runtime_stack stack;
    struct runtime_frame frames[RUNTIME_DEPTH_MAX];
    __u16 callers[RUNTIME_CALLERS]; /* by address: where in `frames` such a caller may be */
    union {
        struct python_walk python;
        struct hotspot_walk hotspot;
        struct v8_walk v8;
    };
};

MAPPED_ARRAY(runtime_tables, struct runtime_tables);
PER_CPU_ARRAY(runtime_walks, struct runtime_walk, CAPTURE_CONTEXTS);

static __always_inline const union runtime_layout *runtime_layout(const struct runtime_walk *walk) {
    const struct runtime_tables *tables = array_at(&runtime_tables, 0);

    return tables && walk ? &tables->instances[walk->stack.instance % RUNTIME_INSTANCES].layout
                          : NULL;
}

/* A word of the process's memory, or 0. */
static __always_inline __u64 runtime_read(__u64 address) {
    __u64 value;

    bpf_probe_read_user(&value, sizeof(value), (const void *)address);
    return value;
}

/* Where the runtime's own record of the current thread is remembered. Threads share these. */
static __always_inline __u64 *runtime_known_thread(void) {
    struct runtime_tables *tables = array_at(&runtime_tables, 0);

    return MEMBER_OF(tables, threads[(__u32)bpf_get_current_pid_tgid() % RUNTIME_THREADS]);
}

/* The outermost frame so far, or NULL. */
static __always_inline struct runtime_frame *runtime_last_frame(struct runtime_walk *walk) {
    __u64 last = walk->stack.depth - 1ULL;

    OPAQUE(last);
    return last < RUNTIME_DEPTH_MAX ? &walk->frames[last] : NULL;
}

/* Adds the caller of the frames so far. One whose `object` is 0 is a placeholder. 0 or -E2BIG. */
static __always_inline int runtime_append(struct runtime_walk *walk,
                                          const struct runtime_frame *frame) {
    __u64 depth = walk->stack.depth;

    OPAQUE(depth);
    if (depth >= RUNTIME_DEPTH_MAX) {
        walk->stack.flags |= RUNTIME_TRUNCATED;
        return -E2BIG;
    }
    walk->frames[depth] = *frame;
    walk->stack.depth = depth + 1;
    return 0;
}

static __always_inline int runtime_push(__u32 context, const struct runtime_frame *frame) {
    struct runtime_walk *walk = array_at(&runtime_walks, context);

    return walk ? runtime_append(walk, frame) : -ENOENT;
}

/*
 * Returns an earlier frame of this walk that is the same call in compiled code, or NULL. Deep
 * stacks repeat their calls, and code that is on the stack is not replaced. The next frame to be
 * added will be tried for this `address` from now on.
 */
static __always_inline const struct runtime_frame *runtime_find_caller(struct runtime_walk *walk,
                                                                       __u64 address) {
    __u16 *caller = &walk->callers[stamp_add(0, address) / (~0ULL / RUNTIME_CALLERS + 1)];
    __u64 index = *caller;
    const struct runtime_frame *frame = &walk->frames[index % RUNTIME_DEPTH_MAX];

    if (index < walk->stack.depth && frame->object & RUNTIME_COMPILED &&
        (frame->detail + frame->position - address) << 16 == 0)
        return frame;
    *caller = walk->stack.depth;
    return NULL;
}

/* Sets RUNTIME_UNSEEN if need be. In one loop, the frames' cache misses overlap. */
__noinline int runtime_mark_unseen(struct runtime_walk *walk) {
    const struct runtime_tables *tables = array_at(&runtime_tables, 0);
    __u64 seen = 1;
    __u32 count;

    if (!walk || !tables)
        return 0;
    count = walk->new_depth < walk->stack.depth ? walk->new_depth : walk->stack.depth;
    OPAQUE(count);
    for (__u32 i = 0; i < RUNTIME_DEPTH_MAX && i < count; i++) {
        __u64 bit = runtime_seen_bit(walk->stack.instance, &walk->frames[i]);

        seen &= tables->seen[bit / 64] >> bit % 64;
    }
    walk->stack.flags |= seen ? 0 : RUNTIME_UNSEEN;
    return 0;
}
