#pragma once

/*
 * A thread whose wait for Python's GIL times out asks the holder for it. The holder mostly lets go
 * before the asker is asleep again, so there is no wake to name it. But the holder then waits for
 * the GIL itself, at the place where it let go, and the stack of that wait is charged.
 */

#include "bpf/waits_sites.h"
#include "bpf/waits_wake_budget.h"

/* An asker that is asleep on the lock again has not got it, and the holder will wake it. */
static __always_inline bool gil_has_gone_to(const struct waiter *asker,
                                            const struct waiter *holder) {
    const struct sleep *sleep = &asker->sleep;

    if (!asker->timed_out.wait_us || asker->timed_out.lock_key != holder->sleep.lock_key)
        return false;
    return sleep->lock_key != holder->sleep.lock_key ||
           (!sleep->start_ns && (!sleep->owner_tid || sleep->owner_tid == holder->inner_tid));
}

/* For the current task, which has just begun to wait for a GIL. */
__noinline int gil_charge_holder(struct waiter *holder) {
    struct lock_state *state = holder ? lock_state_of(holder->sleep.lock_key) : NULL;
    struct sleep_site *site = waiter_current_site(holder);
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct wait_wake_payload *wake;
    struct waiter *asker;

    if (!state || !site || !cpu || !holder->sleep.start_ns ||
        state->asker_tid == (__u32)bpf_get_current_pid_tgid())
        return 0;
    asker = waiter_at(waiter_number(state->asker_tid));
    /* A thread that has just timed out itself is another asker. */
    if (!asker || !gil_has_gone_to(asker, holder) ||
        holder->sleep.start_ns - holder->timed_out.until_ns < RETRY_NS)
        return 0;
    wake = &cpu->wake_record.payload;
    *wake = (struct wait_wake_payload){WAIT_PAYLOAD_WAKE, asker->timed_out.wait_us, .site = *site};
    asker->timed_out.wait_us = state->asker_tid = 0;
    wake->site.stack_id = asker->timed_out.stack_id;
    wake->holder.stack_id = site->stack_id;
    wake->holder.scale = draw_wake(cpu, &holder->sleep, REASON_LOCK, holder->sleep.start_ns,
                                   wake->timed_out_us * 1000ULL);
    if (!wake->holder.scale)
        return 0;
    site->flags |= WAIT_HAS_WAKE;
    ring_send_brief(&cpu->wake_record.header, RECORD_WAIT_BRIEF, sizeof(*wake), false);
    return 0;
}
