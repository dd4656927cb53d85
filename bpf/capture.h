#pragma once

/*
 * Sends a stack record of the current task:
 *
 *     struct my_payload *payload = capture_payload(CONTEXT);
 *     ...fill it, if it is not NULL...
 *     capture_send(ctx, CONTEXT, RECORD_WAIT_STACK, sizeof(*payload), CAPTURE_USER);
 *
 * Each program of an object has its own context, a constant below CAPTURE_CONTEXTS. The caller
 * checks the scope, and counts the records that could not be sent.
 */

#include "bpf/hand_over.h"
#include "bpf/ring.h"
#include "bpf/task.h"
#include "bpf/walk.h"

enum capture_flags {
    CAPTURE_KERNEL = 1 << 0,
    CAPTURE_USER = 1 << 1,
};

/* The most bytes that precede the user frames. */
#define CAPTURE_HEAD_MAX (RECORD_PAYLOAD_MAX + 8 * RECORD_KERNEL_DEPTH_MAX)

/* A record with no more user frames than this, and nothing else, is sent with one call. */
#define CAPTURE_SHORT_DEPTH 32

struct capture {
    struct stack_record record;
    __u8 body[CAPTURE_HEAD_MAX + 8 * CAPTURE_SHORT_DEPTH];
    struct copy_plan plan;
};

PER_CPU_ARRAY(captures, struct capture, CAPTURE_CONTEXTS);

/* Room for RECORD_PAYLOAD_MAX bytes, not cleared. */
static __always_inline void *capture_payload(__u32 context) {
    struct capture *capture = array_at(&captures, context);

    return MEMBER_OF(capture, body[0]);
}

/* As the ring fills, less is copied: a truncated stack is better than a lost sample. */
__noinline int capture_copy_size(__u64 size, __u64 ring_size, __u64 ring_used) {
    __u64 end = ring_size / 4 * 3, room = ring_used < end ? end - ring_used : 0;
    __u64 limit = size <= room || room >= STACK_COPY_MAX ? STACK_COPY_MAX : COPY_SHORT;

    if (!room)
        return 0;
    return size < limit ? (size + COPY_CHUNK - 1) & -COPY_CHUNK : limit;
}

static __always_inline void capture_copy(struct bpf_dynptr *output, __u32 at, __u64 address,
                                         __u32 size, __u32 size_max) {
    for (__u32 done = 0; done < size_max; done += COPY_CHUNK) {
        void *chunk;

        /* Linux 6.1 needs to see the constant bound. */
        OPAQUE(size);
        if (done >= size || !(chunk = bpf_dynptr_data(output, at + done, COPY_CHUNK)))
            break;
        bpf_probe_read_user(chunk, COPY_CHUNK, (const void *)(address + done));
    }
}

/* Settles the other stretch of a plan, and gives the size of the first. */
__noinline int capture_share_copy(struct copy_plan *plan, __u32 size) {
    if (!plan)
        return 0;
    plan->other_size =
        size && (plan->other_address || plan->size > STACK_COPY_MAX) ? OTHER_COPY_SIZE : 0;
    if (!plan->other_size || plan->other_address)
        return size;
    /* It may be one large frame that reaches the far end. */
    if (size == STACK_COPY_MAX)
        plan->other_size = FAR_COPY_SIZE;
    plan->other_address =
        ((plan->address + plan->size + COPY_CHUNK - 1) & -COPY_CHUNK) - plan->other_size;
    return size + OTHER_COPY_SIZE - plan->other_size;
}

static __always_inline long capture_submit_short(void *ring, struct capture *capture,
                                                 const struct walk *walk, __u64 head_size,
                                                 __u64 user_size) {
    __u64 *frames = (void *)capture + head_size, size = head_size + user_size;

#pragma unroll
    for (int i = 0; i < CAPTURE_SHORT_DEPTH; i++) {
        if (i % 8 == 0 && 8U * i >= user_size)
            break;
        frames[i] = walk->trace.frames[i];
    }
    return bpf_ringbuf_output(ring, capture, size,
                              ring_wakeup_flags(ring, &capture->record.header, size, false));
}

/* Writes the context's record, whose depths are set, and its walk. */
__noinline int capture_submit(__u32 context) {
    struct capture *capture = array_at(&captures, context);
    struct walk *walk = array_at(&walks, context);
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    void *ring = ring_here();
    __u32 copy_size = 0, other_size = 0, at, size;
    struct bpf_dynptr output;
    __u64 head_size;
    __u64 user_size;
    __u64 runtime_size = 0;
    bool copied, urgent;

    if (!capture || !walk || !runtime || !ring)
        return -ENOENT;
    urgent = copied = capture->record.flags & STACK_COPIED;
    if (copied) {
        copy_size = capture_copy_size(capture->plan.size, bpf_ringbuf_query(ring, BPF_RB_RING_SIZE),
                                      bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA));
        copy_size = capture_share_copy(&capture->plan, copy_size);
        other_size = capture->plan.other_size;
    }
    head_size = sizeof(capture->record) + capture->record.header.payload_size +
                8 * (__u64)capture->record.kernel_depth;
    user_size = 8 * (__u64)capture->record.user_depth;
    if (capture->record.flags & STACK_RUNTIME) {
        runtime_size = sizeof(runtime->stack) + runtime->stack.depth * sizeof(*runtime->frames);
        urgent |= runtime_is_urgent(&runtime->stack, capture->record.header.time_ns);
    }
    OPAQUE(runtime_size);
    OPAQUE(head_size);
    OPAQUE(user_size);
    if (head_size > sizeof(capture->record) + CAPTURE_HEAD_MAX ||
        user_size > sizeof(walk->trace.frames) ||
        runtime_size > sizeof(runtime->stack) + sizeof(runtime->frames))
        return -E2BIG;
    if (!copied && !runtime_size && user_size <= 8 * CAPTURE_SHORT_DEPTH)
        return capture_submit_short(ring, capture, walk, head_size, user_size);
    at = head_size + user_size + (runtime_size ? user_size + runtime_size : 0);

    size = at + (copied ? sizeof(struct stack_copy) + other_size + copy_size : 0);
    if (bpf_ringbuf_reserve_dynptr(ring, size, 0, &output)) {
        bpf_ringbuf_discard_dynptr(&output, BPF_RB_NO_WAKEUP);
        return -ENOSPC;
    }
    bpf_dynptr_write(&output, 0, capture, head_size, 0);
    bpf_dynptr_write(&output, head_size, walk->trace.frames, user_size, 0);
    if (runtime_size) {
        bpf_dynptr_write(&output, head_size + user_size, walk->trace.stack_pointers, user_size, 0);
        bpf_dynptr_write(&output, at - runtime_size, &runtime->stack, runtime_size, 0);
    }
    if (copied) {
        bpf_dynptr_write(&output, at, &walk->registers, sizeof(walk->registers), 0);
        bpf_dynptr_write(&output, at + sizeof(walk->registers), &capture->plan,
                         __builtin_offsetof(struct copy_plan, size), 0);
        at += sizeof(struct stack_copy);
        capture_copy(&output, at, capture->plan.other_address, other_size, FAR_COPY_SIZE);
        capture_copy(&output, at + other_size, capture->plan.address, copy_size, STACK_COPY_MAX);
    }
    if (copied && capture->record.header.kind == RECORD_SAMPLE && !capture->record.generation)
        ring_hurry_for(capture->record.image_id);
    bpf_ringbuf_submit_dynptr(&output,
                              ring_wakeup_flags(ring, &capture->record.header, size, urgent));
    return 0;
}

/* A long title runs on over the environment, which follows the arguments. */
static __always_inline void capture_title(struct task_struct *task, struct stack_record *record) {
    __u64 start = task->mm->arg_start, size = task->mm->env_end - start;

    if (size > RECORD_TITLE_MAX)
        size = RECORD_TITLE_MAX;
    else
        __builtin_memset(record->title, 0, sizeof(record->title));
    if (!bpf_probe_read_user(record->title, size, (const void *)start))
        record->arguments_size = task->mm->arg_end - start;
}

/* Fills in the task and its user stack. `leaf`, unless 0, is where a precise event really was. */
__noinline int capture_task(__u32 context, __u32 flags, __u64 leaf) {
    struct capture *capture = array_at(&captures, context);
    struct task_struct *task = bpf_get_current_task_btf();
    struct walk *walk = array_at(&walks, context);
    struct stack_record *record;

    if (!capture || !walk)
        return -ENOENT;
    record = &capture->record;
    task_describe(task, &record->task);
    record->image_id = task_image_id(task);
    record->generation = 0;
    record->flags = 0;
    record->user_depth = 0;
    record->arguments_size = 0;
    if (!(record->task.flags & ~FACT_PRIVATE) && may_read_user())
        capture_title(task, record);
    if (!(flags & CAPTURE_USER) || record->task.flags & ~FACT_PRIVATE)
        return 0;

    if (may_read_user()) {
        walk_user_stack(context, record->task.pid, record->image_id, record->header.time_ns);
    } else {
        walk_reset(walk);
        walk->end = WALK_TRUNCATED;
    }
    if (leaf)
        walk->trace.frames[0] = leaf;
    if (walk->end == WALK_HANDED_OVER)
        hand_over_spare(walk);
    record->generation = walk->finder.process.generation;
    record->user_depth = walk->trace.depth;
    /* Without a pid there are no mappings to finish the walk with. */
    if (walk->end == WALK_HANDED_OVER && record->task.pid) {
        hand_over(walk, &capture->plan);
        record->flags = STACK_COPIED;
    } else if (walk->end != WALK_WHOLE) {
        record->flags = STACK_TRUNCATED;
    }
    if (walk->runtime && runtime_end(context, walk))
        record->flags |= STACK_RUNTIME;
    return 0;
}

/*
 * Starts the cache misses that a capture would otherwise take one after the other. At a low rate
 * all of this is cold.
 */
static __always_inline void capture_warm_up(__u32 context, struct task_struct *task) {
    const struct published_bucket *bucket =
        array_at(&unwind_buckets, task->tgid % (__u32)PUBLISHED_BUCKETS);
    const struct runtime_tables *runtimes = array_at(&runtime_tables, 0);
    const struct rule_cache *cache = array_at(&rule_caches, 0);
    const struct capture *capture = array_at(&captures, context);
    const struct walk *walk = array_at(&walks, context);
    const __u64 *last_wakeup_ns = array_at(&last_wakeups, 0);
    void *ring = ring_here();

    if (!ring || !bucket || !runtimes || !cache || !capture || !walk || !last_wakeup_ns)
        return;
    touch_lines(bucket, sizeof(*bucket), CACHE_LINE_BYTES);
    touch_lines(runtimes->processes[task->tgid % (__u32)RUNTIME_BUCKETS], 1, 1);
    touch_lines(capture, sizeof(capture->record) + CACHE_LINE_BYTES, CACHE_LINE_BYTES);
    touch_lines(walk, __builtin_offsetof(struct walk, trace.frames[16]), CACHE_LINE_BYTES);
    touch_lines(&walk->window, 2 * WINDOW_BYTES_MIN, CACHE_LINE_BYTES);
    touch_lines(cache, sizeof(*cache), PAGE_BYTES);
    touch_lines(last_wakeup_ns, 1, 1);
    __u64 facts = task->real_cred->uid.val + task->cgroups->dfl_cgrp->kn->id + task_image_id(task) +
                  task_is_dumpable(task);
    OPAQUE(facts);
    /* Only a helper can reach the ring's positions, and this one saves more than it costs. */
    bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA);
    walk_warm_up(context);
}

static __always_inline long capture_send_at(void *ctx, __u32 context, __u64 time_ns,
                                            enum record_kind kind, __u64 payload_size, __u32 flags,
                                            __u64 leaf) {
    struct capture *capture = array_at(&captures, context);
    long kernel_size = 0;

    if (!capture || payload_size > RECORD_PAYLOAD_MAX)
        return -EINVAL;
    capture->record.header =
        (struct record_header){time_ns, kind, payload_size, bpf_get_smp_processor_id()};
    if (flags & CAPTURE_KERNEL)
        kernel_size =
            bpf_get_stack(ctx, capture->body + payload_size, 8 * RECORD_KERNEL_DEPTH_MAX, 0);
    capture->record.kernel_depth = kernel_size > 0 ? (__u64)kernel_size / 8 : 0;
    capture_task(context, flags, leaf);
    return capture_submit(context);
}

/* `payload_size` is a multiple of 8. Returns 0 or a negative errno. */
static __always_inline long capture_send(void *ctx, __u32 context, enum record_kind kind,
                                         __u64 payload_size, __u32 flags) {
    return capture_send_at(ctx, context, bpf_ktime_get_ns(), kind, payload_size, flags, 0);
}
