#pragma once

/*
 * A thread that got stuck before tracing began never passes the scheduler's hooks. This gives it a
 * waiter, and sends a copy of its stack. Threads that only wait for work are left alone: their
 * stacks would have profd read every program on the machine.
 */

#include "bpf/waits_sleep.h"

#define ADOPTED_COPY_MAX (32 * 1024)

/* The daemon runs one iterator at a time. */
static struct {
    struct stack_record record;
    struct wait_stack_payload payload;
    __u64 kernel[RECORD_KERNEL_DEPTH_MAX];
} adopted_head;

static struct {
    __u64 ip;
    struct stack_copy copy;
    __u8 bytes[ADOPTED_COPY_MAX];
} adopted_tail;

static struct sleep adopted_sleep;
static struct sleep_site adopted_site;

/* Without a history, only a futex with the arguments of a lock is known to be one. */
static __always_inline int adopt_futex_wait(struct task_struct *task) {
    const machine_registers *user = user_registers(task);
    __u32 call = call_of(task), operation = futex_operation(task, call), words[LOCK_WORDS];
    __u32 expected = futex_expected(user, call);
    __u64 address = adopted_site.address = machine_argument1(user);

    adopted_sleep.evidence = futex_evidence(operation, expected, false);
    if (adopted_sleep.evidence != EVIDENCE_LOCK_WORD)
        return REASON_IDLE;
    adopted_sleep.lock_key = futex_key(task, address, operation);
    if (!bpf_copy_from_user_task(words, sizeof(words), (const void *)(address & ~7ULL), task, 0))
        adopted_sleep.owner_tid = lock_word_owner(words, address, operation, expected);
    return REASON_LOCK | futex_flags(operation) << REASON_FLAGS_SHIFT;
}

/* A task that is only just going to sleep gets its waiter from the hook, and must not get two. */
static __always_inline bool has_passed_hook(struct task_struct *task) {
    bool is_on_cpu = bpf_core_field_exists(task_waits(task)->on_cpu) &&
                     BPF_CORE_READ_BITFIELD(task_waits(task), on_cpu);

    machine_barrier();
    return !is_on_cpu;
}

/* Fills in the sleep and its site, if the task is waiting for something other than work. */
static __always_inline bool is_stuck(struct task_struct *task) {
    __u32 switches = task_switches(task), state = task_more(task)->__state, facts;

    if (!state || state & (TASK_DEAD | TASK_WAKING | TASK_NEW) || task->flags & PF_EXITING ||
        !has_passed_hook(task) || !follows_sleep(task, state) || waiter_number(task->pid) >= 0 ||
        call_of(task) == CALL_POLL)
        return false;
    adopted_sleep = (struct sleep){
        .ran_ns = task_more(task)->se.sum_exec_runtime,
        .queued_ns = task_queued_ns(task),
        .switches = switches,
        .site = OWN_SITE,
        .offers_to = OWN_SITE,
        .adopted = true,
    };
    adopted_site = (struct sleep_site){0};
    facts = state & TASK_INTERRUPTIBLE && is_futex_wait(task) ? adopt_futex_wait(task)
                                                              : reason_of(task, state);
    adopted_site.reason = facts;
    adopted_site.flags = facts >> REASON_FLAGS_SHIFT;
    return !site_is_dormant(&adopted_site);
}

/* Returns how many bytes of the stack it could read. */
static __always_inline __u64 copy_stack_of(struct task_struct *task) {
    __u64 address, size, done;

    machine_read(user_registers(task), &adopted_tail.copy.registers);
    adopted_tail.ip = adopted_tail.copy.registers.ip;
    address = (adopted_tail.copy.registers.sp - RED_ZONE) & -COPY_CHUNK;
    adopted_tail.copy.address = address;
    size = stack_size_above(task, address);
    for (done = 0; done < ADOPTED_COPY_MAX; done += COPY_CHUNK) {
        OPAQUE(size);
        if (done >= size || bpf_copy_from_user_task(adopted_tail.bytes + done, COPY_CHUNK,
                                                    (const void *)(address + done), task, 0))
            break;
    }
    return done;
}

static __always_inline long send_stack_of(struct task_struct *task) {
    struct stack_record *record = &adopted_head.record;
    long kernel_size =
        bpf_get_task_stack(task, adopted_head.kernel, sizeof(adopted_head.kernel), 0);
    __u64 head_size, tail_size = 0;
    struct bpf_dynptr output;
    void *ring;

    task_describe(task, &record->task);
    record->image_id = task_image_id(task);
    record->kernel_depth = kernel_size > 0 ? (__u64)kernel_size / 8 : 0;
    record->user_depth = record->task.pid && !(record->task.flags & ~FACT_PRIVATE);
    record->flags = record->user_depth ? STACK_COPIED : 0;
    if (record->user_depth)
        tail_size = sizeof(adopted_tail) - ADOPTED_COPY_MAX + copy_stack_of(task);
    record->header =
        (struct record_header){bpf_ktime_get_ns(), RECORD_WAIT_STACK, sizeof(adopted_head.payload),
                               bpf_get_smp_processor_id()};
    /* Where next_stack_id() has a CPU, this has a number that none has. */
    adopted_site.stack_id = adopted_head.payload.stack_id = record->header.time_ns << 16 | 0xffff;
    adopted_head.payload.kind = WAIT_PAYLOAD_STACK;
    head_size = sizeof(*record) + sizeof(adopted_head.payload) + 8ULL * record->kernel_depth;
    ring = ring_here();
    if (!ring || !IS_BELOW(head_size, sizeof(adopted_head) + 1) ||
        !IS_BELOW(tail_size, sizeof(adopted_tail) + 1))
        return -ENOENT;
    if (bpf_ringbuf_reserve_dynptr(ring, head_size + tail_size, 0, &output)) {
        bpf_ringbuf_discard_dynptr(&output, BPF_RB_NO_WAKEUP);
        return -ENOSPC;
    }
    bpf_dynptr_write(&output, 0, &adopted_head, head_size, 0);
    bpf_dynptr_write(&output, head_size, &adopted_tail, tail_size, 0);
    bpf_ringbuf_submit_dynptr(&output, BPF_RB_FORCE_WAKEUP);
    return 0;
}

/* Writes a byte for each thread that it adopts, so that its reader can set the pace. */
SEC("iter.s/task")
int profd_adopt(struct bpf_iter__task *ctx) {
    struct task_struct *task = ctx->task;
    struct waiter *waiter;
    int number;

    if (!task || !is_stuck(task))
        return 0;
    number = send_stack_of(task) ?: waiter_take(task->pid);
    waiter = waiter_at(number);
    if (!waiter) {
        count_lost_sleep(adopted_site.flags);
        return 0;
    }
    adopted_sleep.start_ns = adopted_head.record.header.time_ns;
    waiter_step(waiter);
    waiter_learn_id(waiter, task);
    waiter->sites[OWN_SITE] = adopted_site;
    waiter->sleep = adopted_sleep;
    waiter->since_ns = adopted_sleep.start_ns - task_asleep_ns(task);
    waiter_step(waiter);
    if (task_more(task)->__state && task_switches(task) == adopted_sleep.switches)
        waiter_assign(task->pid, number);
    else
        waiter_give_back(number);
    bpf_seq_write(ctx->meta->seq, "", 1);
    return 0;
}
