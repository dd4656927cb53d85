#pragma once

/* Times each sleep from the scheduler's switch away from a thread to the switch back. */

#include "bpf/waits_gil.h"

#define SPREAD_DRAWS_PER_LOAD 64

/* Before Linux 6.18, a cgroup's queue keeps the time for which it has been throttled. */
static __always_inline __u64 throttle_queue(struct task_struct *task) {
    if (bpf_core_field_exists(task_waits(task)->throttled) ||
        !bpf_core_field_exists(struct cfs_rq___bandwidth, throttled_clock_pelt_time))
        return 0;
    return (__u64)task_more(task)->se.cfs_rq;
}

static __always_inline __u64 throttled_so_far(struct task_struct *task) {
    if (!bpf_core_field_exists(struct cfs_rq___bandwidth, throttled_clock_pelt_time))
        return 0;
    return ((struct cfs_rq___bandwidth *)task_more(task)->se.cfs_rq)->throttled_clock_pelt_time;
}

/* How long the task's queue was throttled during its sleep, if it is still in that queue. */
static __always_inline __u64 throttled_during(struct task_struct *task, const struct sleep *sleep) {
    __u64 queue = throttle_queue(task);

    return queue && queue == sleep->throttle_queue ? throttled_so_far(task) - sleep->throttle_ns
                                                   : 0;
}

/* A borrowed futex site sends a few of its sleeps, from which the spread of lengths is known. */
static __always_inline __u32 draw_for_spread(const struct sleep_site *site, __u64 length_ns,
                                             __u64 now_ns) {
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct wait_load *load;

    if (!cpu || !(site->flags & WAIT_FUTEX))
        return 0;
    load = site->reason == REASON_LOCK ? &cpu->spread_loads[1] : &cpu->spread_loads[0];
    load_add(load, now_ns, length_ns);
    return records_draw(&cpu->records, load, now_ns, length_ns, false, SPREAD_DRAWS_PER_LOAD);
}

__noinline int end_sleep(struct waiter *waiter, __u64 now_ns, __u64 throttled_ns) {
    struct sleep_site *site = waiter_current_site(waiter);
    __u64 start_ns, woken_ns;
    __u32 scale = 1;

    if (!site)
        return 0;
    start_ns = waiter->sleep.start_ns;
    woken_ns = waiter->sleep.woken_ns;
    if (now_ns < start_ns)
        now_ns = start_ns;
    if (woken_ns < start_ns || woken_ns > now_ns)
        woken_ns = now_ns;
    if (waiter->sleep.throttled || throttled_ns > now_ns - woken_ns)
        throttled_ns = now_ns - woken_ns;

    waiter_step(waiter);
    waiter->sleep.start_ns = 0;
    site->sums.count++;
    site->sums.blocked_ns += woken_ns - start_ns;
    site->sums.queued_ns += now_ns - woken_ns - throttled_ns;
    site->sums.throttled_ns += throttled_ns;
    if (waiter->sleep.site == OWN_SITE) {
        site_offer(waiter, now_ns - start_ns);
    } else {
        ++*sleeps_of_length(waiter, now_ns - start_ns);
        scale = draw_for_spread(site, now_ns - start_ns, now_ns);
    }
    if (scale)
        site_send(waiter, waiter->sleep.site, now_ns - start_ns, scale);
    if (waiter->sleep.site == OWN_SITE)
        site->stack_id = 0;
    waiter_step(waiter);
    return 0;
}

/* For a sleep whose stack could not be sent, or whose end is not known. */
__noinline int abandon_sleep(struct waiter *waiter, bool with_site) {
    __u64 position = waiter ? waiter->sleep.site : 0;

    if (!waiter || !IS_BELOW(position, OWN_SITE + 1))
        return 0;
    count_lost_sleep(waiter->sites[position].flags);
    waiter->sleep.start_ns = 0;
    if (with_site || position == OWN_SITE)
        waiter->sites[position].stack_id = 0;
    if (with_site && position < OWN_SITE)
        waiter->fingerprints[position] = 0;
    return 0;
}

/*
 * A wake from another CPU takes a while to arrive. The scheduler counts the thread as blocked until
 * then, and profd's figures are to agree with its own. That also dates a wake that was not seen,
 * because it came while the thread was leaving. `total_ns` is all its time in run queues, or 0.
 */
static __always_inline void settle_wake_time(struct sleep *sleep, __u64 total_ns, __u64 now_ns) {
    __u64 queued_ns = total_ns - sleep->queued_ns;

    if (!total_ns || sleep->woken_ns == sleep->start_ns)
        return;
    if (queued_ns < now_ns - (sleep->woken_ns ?: sleep->start_ns))
        sleep->woken_ns = now_ns - queued_ns;
    else if (!sleep->woken_ns)
        sleep->woken_ns = sleep->start_ns;
}

/*
 * For a task that is leaving the CPU although its return to it was not seen, which happens to about
 * one switch in a thousand on some kernels. If it has run only once since, its run time says when.
 */
static __always_inline void recover_sleep(struct task_struct *task, struct waiter *waiter,
                                          __u64 now_ns) {
    struct sleep *sleep = &waiter->sleep;

    if (sleep->switches + 1 != task_switches(task)) {
        abandon_sleep(waiter, false);
        return;
    }
    now_ns -= task_more(task)->se.sum_exec_runtime - sleep->ran_ns;
    settle_wake_time(sleep, task_queued_ns(task), now_ns);
    end_sleep(waiter, now_ns, 0);
}

/* Fills in what only a sleep on a lock has. Gives its reason and flags, or FACTS_NOT_KNOWN. */
static __always_inline int begin_lock_wait(struct task_struct *task, struct waiter *waiter,
                                           __u32 state) {
    if (!state)
        return REASON_RUN_QUEUE | WAIT_PREEMPTED << REASON_FLAGS_SHIFT;
    if (waiter->lock.address && waiter->lock.start_ns >= locks_since_ns) {
        waiter->sleep.lock_key = key_of(waiter->lock.address);
        waiter->sleep.evidence = EVIDENCE_LOCK_WORD;
        return REASON_LOCK | WAIT_KERNEL_LOCK << REASON_FLAGS_SHIFT;
    }
    return state & TASK_INTERRUPTIBLE && is_futex_wait(task) ? begin_futex_wait(waiter)
                                                             : FACTS_NOT_KNOWN;
}

/* Of the current task. Gives an enum site_need. */
__noinline int begin_sleep(struct waiter *waiter, __u32 state, __u64 now_ns) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct sleep *sleep;
    __u32 state_now;
    int need;

    if (!waiter) {
        count_lost_sleep(state && is_futex_wait(task) ? WAIT_FUTEX : 0);
        return NEED_NOTHING;
    }
    sleep = &waiter->sleep;
    if (sleep->start_ns)
        recover_sleep(task, waiter, now_ns);
    if (!waiter->inner_tid)
        waiter_learn_id(waiter, task);
    waiter_step(waiter);
    *sleep = (struct sleep){
        .ran_ns = task_more(task)->se.sum_exec_runtime,
        .queued_ns = task_queued_ns(task),
        .throttle_queue = throttle_queue(task),
        .switches = task_switches(task),
        .offers_to = OWN_SITE,
    };
    if (bpf_core_field_exists(task_waits(task)->throttled))
        sleep->throttled = task_waits(task)->throttled;
    else
        sleep->throttle_ns = throttled_so_far(task);
    need = site_choose(waiter, state, begin_lock_wait(task, waiter, state), now_ns);
    sleep->start_ns = now_ns;
    /* A signal or another CPU may have made the thread runnable again already. */
    state_now = task_more(task)->__state;
    if (!state || !state_now || state_now == TASK_WAKING)
        sleep->woken_ns = now_ns;
    waiter_step(waiter);
    return need;
}

__noinline int forget_current_waiter(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct waiter *waiter = waiter_find(task);

    if (!waiter)
        return 0;
    if (waiter->sleep.start_ns)
        recover_sleep(task, waiter, bpf_ktime_get_ns());
    for (int position = 0; position < BORROWED_SITES; position++)
        if (waiter->sites[position].stack_id)
            site_send(waiter, position, 0, 0);
    return waiter_remove(task->pid);
}

static __always_inline bool follows_sleep(struct task_struct *task, __u32 state) {
    const struct settings *options = array_at(&settings, 0);

    /* The daemon's sleeps would wake it up again. */
    if (!options || !scope_contains(task) || task_pid(task, options) == constants.own_pid)
        return false;
    /* Kernel threads sleep for want of work, unless they wait for something without fail. */
    if (task->flags & PF_KTHREAD)
        return trace_sleeps && (!state || state == TASK_UNINTERRUPTIBLE);
    return trace_sleeps || (trace_futexes && state & TASK_INTERRUPTIBLE && is_futex_wait(task));
}

/* The kernel's frames of a futex wait are always the same, and cost as much as the user's. */
static __always_inline __u32 frames_to_take(const struct waiter *waiter, int need) {
    if (need != NEED_STACK)
        return 0;
    return waiter->sleep.lock_key && !waiter->lock.address ? CAPTURE_USER
                                                           : CAPTURE_USER | CAPTURE_KERNEL;
}

static __always_inline void send_sleep_stack(void *ctx, struct waiter *waiter, int need,
                                             __u64 now_ns) {
    long failed =
        capture_send_at(ctx, SLEEP_CONTEXT, now_ns, RECORD_WAIT_STACK,
                        sizeof(struct wait_stack_payload), frames_to_take(waiter, need), 0);
    __u64 took_ns = bpf_ktime_get_ns() - now_ns;

    if (failed)
        abandon_sleep(waiter, true);
    else
        waiter->capture_ns = took_ns < 0xffff ? took_ns : 0xffff;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(profd_switch, bool preempted, struct task_struct *previous, struct task_struct *next,
             unsigned int previous_state) {
    __u32 state = preempted ? 0 : previous_state;
    struct waiter *waiter;
    __u64 now_ns = 0;
    int need;

    if (state & TASK_DEAD) {
        forget_current_waiter();
    } else if (previous->pid && follows_sleep(previous, state)) {
        now_ns = bpf_ktime_get_ns();
        waiter = waiter_ensure(previous);
        need = begin_sleep(waiter, state, now_ns);
        if (waiter && need != NEED_NOTHING)
            send_sleep_stack(ctx, waiter, need, now_ns);
        if (waiter && waiter->sleep.on_gil)
            gil_charge_holder(waiter);
    }

    waiter = next->pid ? waiter_find(next) : NULL;
    if (!waiter || !waiter->sleep.start_ns)
        return 0;
    if (waiter->sleep.switches != task_switches(next))
        return abandon_sleep(waiter, false);
    now_ns = now_ns ?: bpf_ktime_get_ns();
    settle_wake_time(&waiter->sleep, task_queued_ns_on_arrival(next), now_ns);
    return end_sleep(waiter, now_ns, throttled_during(next, &waiter->sleep));
}
