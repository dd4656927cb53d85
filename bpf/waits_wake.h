#pragma once

/*
 * Who ends a sleep. sched_waking runs in the waker, so its stack can be taken there.
 *
 * Whoever lets go of a contended lock wakes a waiter, and so names the holder in any language. But
 * in a convoy each waiter wakes the next, having held the lock for no time at all. So each moment
 * of a wait belongs to the first release after that moment. A woken thread picks one moment of its
 * wait at random, and its whole wait is charged to that moment's release. A wait that times out has
 * no waker. If its moment's release is yet to come, it is part of the thread's next try.
 */

#include "bpf/waits_sleep.h"

#define WAKE_CONTEXT 2

/* A release is remembered if the hold that it ends was at least this part of the woken one's wait.
 */
#define LONG_HOLD_PART 8

/* Delivery over the loopback device and the like runs as a soft interrupt of the sender. */
static __always_inline bool waker_is_task(struct wait_cpu *cpu, struct task_struct *task) {
    __u32 level = interrupt_level(cpu, task);

    return task->pid && (!level || (level == 1 && call_of(task) == CALL_WRITE));
}

static __always_inline bool waker_wakes_all(struct task_struct *task) {
    return call_of(task) == CALL_FUTEX && (__u32)machine_argument3(user_registers(task)) > 1;
}

/*
 * Starts the wake record of a sleep that has just been woken. Gives the capture flags of the
 * waker's stack, whose record is then prepared, or 0. Gives -1 if the wake is of no more interest.
 */
__noinline int begin_wake(struct waiter *waiter) {
    struct wait_stack_payload *stack = capture_payload(WAKE_CONTEXT);
    struct task_struct *task = bpf_get_current_task_btf();
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct sleep_site *site = waiter_current_site(waiter);
    struct wait_wake_payload *wake;

    if (!stack || !cpu || !site)
        return -1;
    wake = &cpu->wake_record.payload;
    wake->wait_ns = waiter->sleep.woken_ns - waiter->sleep.start_ns;
    wake->timed_out_us = waiter_retries(waiter) ? waiter->timed_out.wait_us : 0;
    wake->holder.scale = wake->waker.stack_id = 0;
    wake->waker.scale = draw_wake(cpu, &waiter->sleep, site->reason, waiter->sleep.woken_ns,
                                  wake->wait_ns + wake->timed_out_us * 1000ULL);
    if (!wake->waker.scale && !waiter->sleep.lock_key)
        return -1;
    if (!wake->waker.scale || !waker_is_task(cpu, task))
        return 0;
    if (!scope_contains(task) || !ring_has_room()) {
        wake->waker.scale = 0;
        return 0;
    }
    wake->waker.stack_id = next_stack_id(cpu);
    *stack = (struct wait_stack_payload){
        .kind = WAIT_PAYLOAD_STACK,
        .keep_s = waiter->sleep.lock_key ? wake->wait_ns * LONG_HOLD_PART / SECOND_NS : 0,
        .stack_id = wake->waker.stack_id,
    };
    return site->flags & WAIT_FUTEX ? CAPTURE_USER : CAPTURE_USER | CAPTURE_KERNEL;
}

/* The position of the remembered release that ended the hold going on at `moment_ns`, or -1. */
__noinline int release_find(__u32 key, __u64 moment_ns) {
    const struct lock_state *state = array_at(&lock_states, key % LOCK_STATES);

    for (int i = 0; state && i < LOCK_RELEASES; i++)
        if (state->releases[i].from_ns <= moment_ns && moment_ns < state->releases[i].until_ns)
            return i;
    return -1;
}

/*
 * A release that ended a short wait stands for many such. Charged with a far longer one, it would
 * make one wait look like seconds.
 */
static __always_inline bool release_suits(const struct lock_release *release, __u64 wait_ns) {
    return release->scale == 1 || wait_ns <= release->wait_us * 1000ULL * LONG_HOLD_PART;
}

static __always_inline struct wait_party release_party(const struct lock_release *release) {
    return (struct wait_party){release->stack_id, release->scale};
}

static __always_inline void lock_judge(struct lock_state *state, bool acts_as_lock) {
    __s32 score = state->score + (acts_as_lock ? SCORE_FOR_LOCK : -1);

    state->score = score > SCORE_MAX ? SCORE_MAX : score < SCORE_MIN ? SCORE_MIN : score;
}

/* A moment of the wait, at random. Sleeps that have timed out belong to the hold at their end. */
static __always_inline __u64 pick_moment(const struct waiter *waiter, __u64 held_ns) {
    __u64 moment_ns =
        waiter->sleep.woken_ns - 1 - ((held_ns >> 8) * (bpf_get_prandom_u32() >> 16) >> 8);

    return moment_ns < waiter->sleep.start_ns ? waiter->timed_out.until_ns - 1 : moment_ns;
}

/* If the lock has changed hands meanwhile, a holder is charged now. Otherwise the time is kept. */
__noinline int note_time_out(struct waiter *waiter, __u32 tid, __u64 held_ns) {
    struct lock_state *state = waiter ? lock_state_of(waiter->sleep.lock_key) : NULL;
    struct sleep_site *site = waiter_current_site(waiter);
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    __u64 position;

    if (!site || !state || !cpu)
        return 0;
    position = release_find(waiter->sleep.lock_key, pick_moment(waiter, held_ns));
    if (IS_BELOW(position, LOCK_RELEASES) && release_suits(&state->releases[position], held_ns)) {
        cpu->wake_record.payload.holder = release_party(&state->releases[position]);
        held_ns = 1000; /* the least with which the next sleep is still a retry */
    }
    if (waiter->sleep.on_gil) {
        state->asker_tid = tid;
        site->flags |= WAIT_HAS_WAKE;
    }
    if (!cpu->wake_record.payload.timed_out_us)
        waiter->since_ns = waiter->sleep.start_ns;
    waiter->timed_out.until_ns = waiter->sleep.woken_ns;
    waiter->timed_out.stack_id = site->stack_id;
    waiter->timed_out.lock_key = waiter->sleep.lock_key;
    waiter->timed_out.wait_us = held_ns / 1000 < -1U ? held_ns / 1000 : -1U;
    return 0;
}

/* A release that wakes nobody is not seen. But whoever times out does not hold the lock yet. */
static __always_inline __u64 hold_began_ns(const struct lock_state *state,
                                           const struct waiter *holder) {
    return holder && holder->timed_out.lock_key == state->key &&
                   holder->timed_out.until_ns > state->released_ns
               ? holder->timed_out.until_ns
               : state->released_ns;
}

/* Notes that the current task lets go of the waiter's lock, and finds the holder to charge. */
__noinline int release_lock(struct waiter *waiter, __u32 tid) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct waiter *waker = waiter_find(task);
    struct sleep_site *site = waiter_current_site(waiter);
    struct lock_state *state = waiter ? lock_state_of(waiter->sleep.lock_key) : NULL;
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct wait_wake_payload *wake;
    struct lock_release *charged;
    __u64 from_ns, now_ns, held_ns, position;
    bool by_waiter;

    if (!site || !state || !cpu)
        return 0;
    wake = &cpu->wake_record.payload;
    now_ns = waiter->sleep.woken_ns;
    held_ns = wake->wait_ns + wake->timed_out_us * 1000ULL;
    if (!waker_is_task(cpu, task)) {
        lock_judge(state, false);
        return waiter->sleep.evidence == EVIDENCE_LOCK_WORD ? note_time_out(waiter, tid, held_ns)
                                                            : 0;
    }
    if (wake->timed_out_us)
        waiter->timed_out.wait_us = 0;
    wake->holder = wake->waker;
    by_waiter = waker && waiter_knows_lock(waker, waiter->sleep.lock_key);
    /* Unrelated locks can share a place, so there only one of the convoy passes the blame on. */
    position = by_waiter || !waiter->sleep.key_is_place
                   ? release_find(waiter->sleep.lock_key, pick_moment(waiter, held_ns))
                   : -1;
    if (IS_BELOW(position, LOCK_RELEASES)) {
        charged = &state->releases[position];
        if (release_suits(charged, held_ns))
            wake->holder = release_party(charged);
        lock_judge(state, charged->by_waiter && !waker_wakes_all(task));
    } else {
        lock_judge(state, by_waiter && !waker_wakes_all(task));
    }
    from_ns = hold_began_ns(state, waker);
    if ((now_ns - from_ns) * LONG_HOLD_PART >= held_ns)
        state->releases[state->next_release++ % LOCK_RELEASES] = (struct lock_release){
            from_ns, now_ns, wake->waker.stack_id, wake->waker.scale, by_waiter, held_ns / 1000};
    state->released_ns = now_ns;
    state->owner_tid = waiter->inner_tid;
    if (site->flags & WAIT_FUTEX)
        site->reason = futex_reason(&waiter->sleep, state);
    if (waiter->sleep.evidence == EVIDENCE_COUNTER)
        wake->holder.scale = 0;
    return 0;
}

__noinline int end_wake(struct waiter *waiter, __u32 tid, bool stack_was_lost) {
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct sleep_site *site = waiter_current_site(waiter);
    struct wait_wake_payload *wake;

    if (!cpu || !site)
        return 0;
    wake = &cpu->wake_record.payload;
    if (stack_was_lost)
        wake->waker.scale = 0;
    if (waiter->sleep.lock_key)
        release_lock(waiter, tid);
    if (!wake->waker.scale && !wake->holder.scale)
        return 0;
    site->flags |= WAIT_HAS_WAKE;
    wake->kind = WAIT_PAYLOAD_WAKE;
    wake->site = *site;
    ring_send_brief(&cpu->wake_record.header, RECORD_WAIT_BRIEF, sizeof(*wake), false);
    return 0;
}

/* The sleeper cannot run until this returns, so its waiter may be changed. */
SEC("tp_btf/sched_waking")
int BPF_PROG(profd_waking, struct task_struct *task) {
    struct waiter *waiter = waiter_find(task);
    int frames;

    if (!waiter || !waiter->sleep.start_ns || waiter->sleep.woken_ns)
        return 0;
    waiter->sleep.woken_ns = bpf_ktime_get_ns();
    /* Its return to the CPU was not seen, and it has blocked again without leaving it yet. */
    if (waiter->sleep.switches != task_switches(task))
        return 0;
    frames = begin_wake(waiter);
    if (frames < 0)
        return 0;
    end_wake(waiter, task->pid,
             frames && capture_send_at(ctx, WAKE_CONTEXT, waiter->sleep.woken_ns, RECORD_WAIT_STACK,
                                       sizeof(struct wait_stack_payload), frames, 0));
    return 0;
}
