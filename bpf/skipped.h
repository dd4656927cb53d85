#pragma once

/*
 * The kernel does not run the sampler while the CPU is in a map system call or in a kprobe's
 * program, and tells nobody. Such samples are counted from the gap between two that are in scope.
 */

#include "bpf/sampler.h"
#include "bpf/scheduler.h"
#include "bpf/task.h"

#include <linux/bpf_perf_event.h>

struct hrtimer_cpu_base {
    unsigned int nr_events;
} RELOCATED;

struct hrtimer_clock_base {
    struct hrtimer_cpu_base *cpu_base;
} RELOCATED;

struct hrtimer {
    struct hrtimer_clock_base *base;
    __s64 _softexpires;
} RELOCATED;

struct hw_perf_event {
    struct hrtimer hrtimer;
    __u64 sample_period;
    __u64 interrupts_seq; /* the scheduler's ticks so far */
    __u64 interrupts;     /* overflows since the last of them */
} RELOCATED;

struct perf_event {
    struct hw_perf_event hw;
} RELOCATED;

struct bpf_perf_event_data_kern {
    struct perf_event *event;
} RELOCATED;

static __always_inline __u64 skipped_overflows(struct bpf_perf_event_data *ctx,
                                               struct sampler_slot *slot) {
    __u64 period = ctx->sample_period > slot->last_period ? ctx->sample_period : slot->last_period;
    struct bpf_perf_event_value value;
    __u64 count = 0;

    if (bpf_perf_prog_read_value(ctx, &value, sizeof(value)) || !period)
        return 0;
    if (slot->mark && value.counter > slot->mark + period)
        count = (value.counter - slot->mark - period / 2) / period;
    slot->mark = value.counter;
    slot->last_period = ctx->sample_period;
    return count;
}

/* Changes with every switch of tasks. */
static __always_inline __u32 turn_stamp(struct task_struct *task) {
    return task_switches(task) + task->pid * 0x9e3779b1U;
}

/* Changes if the CPU has been idle. Where its idle task cannot be found, at any switch. */
static __always_inline __u32 idle_stamp(struct sampler_cpu *cpu) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct rq *rq = cpu->idle_task ? NULL : run_queue_here(task);
    struct task_struct___more *idle;

    if (rq)
        cpu->idle_task = (__u64)BPF_CORE_READ(rq, idle);
    idle = (void *)cpu->idle_task;
    return idle ? BPF_CORE_READ(idle, nivcsw) : turn_stamp(task);
}

/* How many timer interrupts this CPU has had. */
static __always_inline __u32 timer_interrupts(struct sampler_cpu *cpu, struct perf_event *event) {
    struct hrtimer_cpu_base *base;

    if (!cpu->timer_base)
        cpu->timer_base = (__u64)BPF_CORE_READ(event, hw.hrtimer.base, cpu_base);
    base = (void *)cpu->timer_base;
    return BPF_CORE_READ(base, nr_events);
}

/*
 * The most times that the timer can have fired unseen since the last sample: once in each interrupt
 * that was not the scheduler's. The two may share one, which the kernel's own count makes up for.
 * Without a gap, this only takes note of the counts.
 */
static __always_inline __u32 unseen_firings(struct sampler_cpu *cpu, struct sampler_slot *slot,
                                            struct perf_event *event, bool has_gap) {
    __u32 interrupts = timer_interrupts(cpu, event) - slot->timer_interrupts;
    __u32 scheduler_ticks = BPF_CORE_READ(event, hw.interrupts_seq) - slot->scheduler_ticks;
    __u32 firings = interrupts > scheduler_ticks ? interrupts - scheduler_ticks : 1;
    __u32 counted = has_gap && scheduler_ticks ? BPF_CORE_READ(event, hw.interrupts) : 0;

    slot->timer_interrupts += interrupts;
    slot->scheduler_ticks += scheduler_ticks;
    return (counted > firings ? counted : firings) - 1;
}

/*
 * A timer that was held up just after the sampler ran has moved on too, but without firing for each
 * period. One that was throttled has not fired either, and starts again out of step.
 */
static __always_inline __u64 ticks_in_gap(struct perf_event *event, __u64 gap_ns, __u32 firings) {
    /* Not the sample's period, which on some kernels includes the time that was held up. */
    __u64 period = BPF_CORE_READ(event, hw.sample_period) ?: 1;
    __u64 ticks = (gap_ns + period / 2) / period;

    return gap_ns % period == 0 && firings < ticks ? firings : ticks;
}

/*
 * A clock's count also runs on while the CPU is idle or a hypervisor has it, when there is nothing
 * to sample. So the expiry time of its timer is compared with that after the last sample: it has
 * advanced only if the timer fired in between, without running the sampler.
 */
static __always_inline __u64 skipped_ticks(struct bpf_perf_event_data *ctx, struct sampler_cpu *cpu,
                                           struct sampler_slot *slot, __u32 turn) {
    __u64 period = ctx->sample_period, expiry_ns, count = 0;
    void *volatile address = ctx;
    __u32 stamp, firings;
    struct perf_event *event;
    bool has_gap;

    event = BPF_CORE_READ((struct bpf_perf_event_data_kern *)address, event);
    expiry_ns = BPF_CORE_READ(event, hw.hrtimer._softexpires);
    if (!expiry_ns || !period) {
        slot->mark = 0;
        return 0;
    }
    /* A CPU that has kept its task has not been idle, which saves a read. */
    stamp = slot->turn == turn ? slot->idle_stamp : idle_stamp(cpu);
    has_gap = slot->mark && expiry_ns > slot->mark && stamp == slot->idle_stamp;
    firings = bpf_core_field_exists(struct hrtimer_cpu_base, nr_events)
                  ? unseen_firings(cpu, slot, event, has_gap)
                  : -1U;
    if (has_gap)
        count = ticks_in_gap(event, expiry_ns - slot->mark, firings);
    slot->idle_stamp = stamp;
    slot->mark = expiry_ns;
    return count;
}

/* Moves a timer's mark from this expiry to the next, as the kernel will once the sampler returns.
 */
static __always_inline void expect_next_tick(struct bpf_perf_event_data *ctx,
                                             struct sampler_slot *slot, __u64 now_ns) {
    __u64 period = ctx->sample_period;

    if (slot->flags & SAMPLER_TIMER && slot->mark && period)
        slot->mark += ((now_ns - slot->mark) / period + 1) * period;
}

/* Whether a task that this event does not sample can have had the CPU since its last sample. */
static __always_inline bool may_have_left_scope(const struct sampler_slot *slot, __u32 turn) {
    const struct settings *options = array_at(&settings, 0);

    return slot->turn != turn && options &&
           (options->scope_by_pid || options->scope_cgroup_id || slot->flags & SAMPLER_OWN_TASKS);
}

static __always_inline void count_skipped(struct bpf_perf_event_data *ctx, struct sampler_cpu *cpu,
                                          struct sampler_slot *slot, struct task_struct *task,
                                          __u64 busy_ns) {
    __u32 turn = turn_stamp(task);
    __u64 due = busy_ns * slot->rate_hz / 1000000000;
    __u64 count = slot->flags & SAMPLER_TIMER    ? skipped_ticks(ctx, cpu, slot, turn)
                  : slot->flags & SAMPLER_STEADY ? skipped_overflows(ctx, slot)
                                                 : 0;

    /*
     * While the kernel looks for the period of a frequency, it tries some that are shorter than an
     * interrupt takes. Only the samples that the frequency called for can be missing.
     */
    if (slot->flags & SAMPLER_BUSY_TIME && count >= due)
        count = due ? due - 1 : 0;
    if (may_have_left_scope(slot, turn))
        cpu->skipped_in_doubt += count;
    else
        slot->skipped += count;
    slot->turn = turn;
}
