#pragma once

/* Which wakes get a record. See waits_budget.h. */

#include "bpf/waits_state.h"

#define LOCK_WAKES_PER_SECOND 125
#define LOCK_WAKES_PER_BURST 500
#define LOCK_WAKES_PER_LOAD 24
#define OTHER_WAKES_PER_SECOND 50
#define OTHER_WAKES_PER_BURST 200
#define OTHER_WAKES_PER_LOAD 8

/* For how many wakes this one stands, or 0 if it gets no record. */
static __always_inline __u32 draw_wake(struct wait_cpu *cpu, const struct sleep *sleep, __u64 kind,
                                       __u64 now_ns, __u64 wait_ns) {
    struct wait_load *load;
    bool calm;

    if (sleep->lock_key && kind == REASON_IDLE)
        kind = REASON_COUNT;
    if (!IS_BELOW(kind, WAKE_LOADS))
        return 0;
    load = &cpu->wake_loads[kind];
    load_add(load, now_ns, wait_ns);
    calm = sleep->lock_key ? budget_charge(&cpu->wake_budgets[0], now_ns, LOCK_WAKES_PER_SECOND,
                                           LOCK_WAKES_PER_BURST)
                           : budget_charge(&cpu->wake_budgets[1], now_ns, OTHER_WAKES_PER_SECOND,
                                           OTHER_WAKES_PER_BURST);
    return records_draw(&cpu->records, load, now_ns, wait_ns, calm,
                        sleep->lock_key ? LOCK_WAKES_PER_LOAD : OTHER_WAKES_PER_LOAD);
}
