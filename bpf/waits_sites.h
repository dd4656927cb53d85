#pragma once

/*
 * Gives each sleep a site, as waits.h defines it. While a CPU has few sleeps, each has its own
 * stack. Past that, a thread keeps a borrowed site for each fingerprint that it sleeps with, and a
 * random few of the sleeps still take their own stack and offer it to their site.
 */

#include "bpf/waits_locks.h"

#define STACKS_PER_LOAD 24
#define SITES_PER_SECOND 250
#define REPLACEMENTS_PER_SECOND 250
#define REPLACEMENTS_PER_BURST 2000
#define SHORTEST_CLASS_NS 65536ULL
/* The daemon keeps a borrowed stack for longer than this. */
#define SHARED_STACK_NS SECOND_NS

/* What the program has to send for the sleep that begins. */
enum site_need {
    NEED_NOTHING,
    NEED_TASK, /* a stack record without frames */
    NEED_STACK,
};

/* A site's stack also says who the task is, so a site ends when that changes. */
static __always_inline __u64 task_stamp(struct task_struct *task) {
    const __u64 *comm = (const void *)task->comm;

    return mix(mix(comm[0], comm[1]), task->cgroups->dfl_cgrp->kn->id) +
           mix(task->self_exec_id, (__u64)task->real_cred->uid.val << 1 | task_is_private(task));
}

static __always_inline void count_lost_sleep(__u32 flags) {
    struct wait_totals *totals = totals_here();

    if (totals && flags & WAIT_FUTEX && trace_futexes)
        __sync_fetch_and_add(&totals->lost_locks, 1);
    if (totals && trace_sleeps)
        totals->lost_sleeps++;
}

/* `last_ns` is the length of its latest sleep, which stands for `scale`. */
__noinline int site_send(struct waiter *waiter, __u32 position, __u64 last_ns, __u32 scale) {
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct sleep_site *site = waiter_site(waiter, position);

    if (!cpu || !site || !site->stack_id)
        return 0;
    cpu->site_record.payload.kind = WAIT_PAYLOAD_SITE;
    cpu->site_record.payload.scale = scale;
    cpu->site_record.payload.last_ns = last_ns;
    cpu->site_record.payload.site = *site;
    if (ring_send_brief(&cpu->site_record.header, RECORD_WAIT_BRIEF,
                        sizeof(cpu->site_record.payload), false))
        count_lost_sleep(site->flags);
    return 0;
}

/* Counts the waiter's borrowed sleeps of about this length. Each class is 4 times the last. */
static __always_inline __u16 *sleeps_of_length(struct waiter *waiter, __u64 length_ns) {
    __u64 class = 0;

    for (int i = 0; i < LENGTH_CLASSES - 1; i++)
        class -= mask_if_at_most(SHORTEST_CLASS_NS << 2 * i, length_ns);
    return &waiter->unoffered[class % LENGTH_CLASSES];
}

/*
 * Two callers can share a fingerprint, and one may sleep far longer than the other. So a site takes
 * a new stack with a chance in proportion to the time that the offer stands for, and on average
 * each caller then has the site for its share of the time.
 *
 * An offer stands only for sleeps of about its own length, those since the last such offer. One
 * that is long by accident, as when its record woke the daemon, then stands for next to nothing.
 */
__noinline int site_offer(struct waiter *waiter, __u64 length_ns) {
    __u64 offer_us, most_us;
    struct sleep_site *site;
    __u16 *unoffered;

    site = waiter && waiter->sleep.offers_to < OWN_SITE
               ? waiter_site(waiter, waiter->sleep.offers_to)
               : NULL;
    if (!site)
        return 0;
    length_ns -= length_ns > waiter->capture_ns ? waiter->capture_ns : length_ns;
    unoffered = sleeps_of_length(waiter, length_ns);
    offer_us = (length_ns >> 10) * *unoffered + 1;
    *unoffered = 0;
    most_us = site->most_us - site->most_us / 64;
    if (most_us < offer_us)
        most_us = offer_us;
    if (bpf_get_prandom_u32() % most_us < offer_us) {
        site_send(waiter, waiter->sleep.offers_to, 0, 0);
        waiter->sites[OWN_SITE].flags |= WAIT_BORROWED | WAIT_USED_AGAIN;
        *site = waiter->sites[OWN_SITE];
    }
    site->most_us = most_us < -1U ? most_us : -1U;
    return 0;
}

/* The position of the site with this fingerprint, or OWN_SITE. */
__noinline int site_find(const struct waiter *waiter, __u32 fingerprint) {
    for (int position = 0; waiter && position < BORROWED_SITES; position++)
        if (waiter->fingerprints[position] == fingerprint)
            return position;
    return OWN_SITE;
}

/* Goes round the borrowed sites, to the first that has not been used again since the last round. */
__noinline int site_to_replace(struct waiter *waiter) {
    for (int i = 0; waiter && i < BORROWED_SITES; i++) {
        struct sleep_site *site = waiter_site(waiter, waiter->next_site % BORROWED_SITES);

        if (!site || !(site->flags & WAIT_USED_AGAIN))
            break;
        site->flags &= ~WAIT_USED_AGAIN;
        waiter->next_site++;
    }
    return waiter ? waiter->next_site % BORROWED_SITES : 0;
}

/* Starts a site for the current sleep, and prepares the record of its stack. */
__noinline int site_open(struct waiter *waiter, __u32 position, __u32 facts, __u64 same_as_id) {
    struct wait_stack_payload *payload = capture_payload(SLEEP_CONTEXT);
    const machine_registers *user = user_registers(bpf_get_current_task_btf());
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct sleep_site *site = waiter_site(waiter, position);

    if (!payload || !cpu || !site)
        return 0;
    *site = (struct sleep_site){
        .stack_id = next_stack_id(cpu),
        .flags = facts >> REASON_FLAGS_SHIFT,
        .reason = facts,
    };
    if (site->flags & WAIT_FUTEX)
        site->address = machine_argument1(user);
    if (site->flags & WAIT_KERNEL_LOCK) {
        site->address = waiter->lock.address;
        site->lock_flags = waiter->lock.lock_flags;
    }
    *payload = (struct wait_stack_payload){WAIT_PAYLOAD_STACK, 0, site->stack_id, same_as_id,
                                           machine_ip(user)};
    waiter->sleep.site = position;
    return 0;
}

/* Finding the reason of a sleep costs more than finding its site, so that is put off. */
#define FACTS_NOT_KNOWN (-1)

static __always_inline int facts_of(int facts, __u32 state) {
    return facts == FACTS_NOT_KNOWN ? reason_of_sleep(state) : facts;
}

/* A refusal costs nothing, or a crowd of threads would never get their sites. */
static __always_inline bool site_is_affordable(__u64 *budget, __u64 now_ns, __u64 per_second,
                                               __u64 burst) {
    __u64 paid_ns = *budget;

    if (!budget_charge(&paid_ns, now_ns, per_second, burst))
        return false;
    *budget = paid_ns;
    return true;
}

/*
 * Takes a borrowed site for a new fingerprint. If another thread has just sent a stack with that
 * fingerprint, it serves. If a stack cannot be afforded, or the thread keeps replacing its sites,
 * the sleep goes to a site for its reason. NEED_NOTHING: it had that one already.
 */
__noinline int site_borrow(struct waiter *waiter, __u32 stack, __u32 stamp, int facts,
                           __u64 now_ns) {
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    __u32 fingerprint = (stack ^ stamp) | 1;
    struct shared_stack *shared;
    __u64 position, same_as_id = 0;
    int need = NEED_TASK;
    bool has_room;

    if (!cpu || !waiter)
        return NEED_NOTHING;
    shared = &cpu->shared_stacks[stack % SHARED_STACKS];
    facts |= WAIT_BORROWED << REASON_FLAGS_SHIFT;
    has_room = waiter->next_site < BORROWED_SITES ||
               site_is_affordable(&cpu->replacement_budget, now_ns, REPLACEMENTS_PER_SECOND,
                                  REPLACEMENTS_PER_BURST);
    if (has_room && shared->fingerprint == stack && now_ns - shared->sent_ns < SHARED_STACK_NS) {
        same_as_id = shared->stack_id;
    } else if (has_room &&
               site_is_affordable(&cpu->site_budget, now_ns, SITES_PER_SECOND, SITES_PER_SECOND)) {
        need = NEED_STACK;
        facts |= ring_is_crowded() ? WAIT_STACK_CUT << REASON_FLAGS_SHIFT : 0;
    } else {
        fingerprint = (stamp + 2 * facts) | 1;
        waiter->sleep.site = site_find(waiter, fingerprint);
        if (waiter->sleep.site != OWN_SITE)
            return NEED_NOTHING;
    }
    position = site_to_replace(waiter);
    waiter->next_site++;
    site_send(waiter, position, 0, 0);
    site_open(waiter, position, facts, same_as_id);
    if (!IS_BELOW(position, BORROWED_SITES))
        return need;
    waiter->fingerprints[position] = fingerprint;
    if (need == NEED_STACK && !ring_is_crowded())
        *shared = (struct shared_stack){stack, waiter->sites[position].stack_id, now_ns};
    return need;
}

/*
 * Whether a sleep may have a stack of its own. Copied stacks fill the ring fast, and then sites
 * must be taken while there is still room for their bytes.
 */
static __always_inline bool ring_takes_own_stack(void) {
    const struct capture *last = array_at(&captures, SLEEP_CONTEXT);

    return last && last->record.flags & STACK_COPIED ? ring_is_below(5) : ring_has_room();
}

/* Whether this sleep is within the budget in which each has its own stack. */
static __always_inline bool sleep_is_calm(struct wait_cpu *cpu, bool futex, int facts,
                                          __u64 now_ns) {
    if (futex && !cpu->records.thinning &&
        budget_charge((__u8)facts == REASON_LOCK ? &cpu->futex_budgets[1] : &cpu->futex_budgets[0],
                      now_ns, LOCKS_PER_SECOND, LOCKS_PER_BURST))
        return true;
    load_add(&cpu->sleep_load, now_ns, 0);
    return !futex && cpu->sleep_load.count <= records_thin(&cpu->records, STACKS_PER_LOAD);
}

/* Sets the site of the current task's sleep, and gives an enum site_need. */
__noinline int site_choose(struct waiter *waiter, __u32 state, int facts, __u64 now_ns) {
    bool futex = facts != FACTS_NOT_KNOWN && facts >> REASON_FLAGS_SHIFT & WAIT_FUTEX;
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct sleep_site *site;
    __u32 stack, stamp;
    int need;

    if (!cpu || !waiter)
        return NEED_NOTHING;
    if (!sleep_is_calm(cpu, futex, facts, now_ns) || !ring_takes_own_stack()) {
        stack = waiter->sleep.key_is_place ? waiter->sleep.lock_key : stack_fingerprint(state);
        stack += facts != FACTS_NOT_KNOWN && facts >> REASON_FLAGS_SHIFT & WAIT_KERNEL_LOCK ? 2 : 0;
        stamp = key_of(task_stamp(bpf_get_current_task_btf()));
        waiter->sleep.site = site_find(waiter, (stack ^ stamp) | 1);
        if (waiter->sleep.site == OWN_SITE) {
            facts = facts_of(facts, state);
            need = site_borrow(waiter, stack, stamp, facts, now_ns);
            if (need != NEED_NOTHING)
                return need;
        }
        site = waiter_current_site(waiter);
        if (!site)
            return NEED_NOTHING;
        site->flags |= WAIT_USED_AGAIN;
        if (futex)
            site->reason = facts;
        if ((!(site->flags & WAIT_STACK_CUT) && key_of(now_ns) * cpu->sleep_load.count >> 32 >=
                                                    records_thin(&cpu->records, STACKS_PER_LOAD)) ||
            ring_is_crowded())
            return NEED_NOTHING;
        waiter->sleep.offers_to = waiter->sleep.site;
    }
    records_charge(&cpu->records, now_ns);
    site_open(waiter, OWN_SITE, facts_of(facts, state), 0);
    return NEED_STACK;
}
