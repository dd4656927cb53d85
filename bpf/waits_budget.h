#pragma once

/*
 * Which waits get a record. Up to a budget on each CPU, every wait does. Past it, one in `scale`
 * does and stands for `scale` waits, so sums stay unbiased. Half of the records are then drawn
 * evenly, for the sake of counts, and half in proportion to the wait, for the sake of time.
 *
 * Each kind of wait has such a budget, so that a storm of one leaves records for the others. All
 * kinds also share a larger one. A CPU that has used that up *thins*: it draws half as many records
 * or fewer, until it can pay for them. So a server that waits all day costs far less than a burst.
 */

#include "bpf/ring.h"

#define SECOND_NS 1000000000ULL
/* A CPU that is over its budget stays so until it has been calm for this long. */
#define BUDGET_COOLING_NS (SECOND_NS / 10)

/* Of waits for kernel locks, for futexes that are locks, and for the other futexes. */
#define LOCKS_PER_SECOND 250
#define LOCKS_PER_BURST 5000

#define RECORDS_PER_SECOND 200
#define RECORDS_PER_BURST 20000
#define THINNING_MAX 3

/* A load is halved every 134 ms, and so is that of the last 200 ms or so. */
#define LOAD_EPOCH_SHIFT 27
#define SCALE_MAX 65536

/* The recent waits of one kind on one CPU. */
struct wait_load {
    __u64 epoch;
    __u64 count;
    __u64 wait_ns;
    /* Worked out now and then, to spare each wait the divisions: see load_refresh(). */
    __u64 stale_count;
    __u64 mean_ns;
    __u64 certain_ns;
    __u64 chance_per_ns; /* in 2^-48 */
    __u32 position;      /* these two are fractions of 2^32: see load_draw() */
    __u32 pick;
};

/* `*paid_ns` is when the waits so far will have been paid for. A `burst` of them may be owed. */
static __always_inline bool budget_charge(__u64 *paid_ns, __u64 now_ns, __u64 per_second,
                                          __u64 burst) {
    __u64 owed_ns = (*paid_ns > now_ns ? *paid_ns - now_ns : 0) + SECOND_NS / per_second;
    __u64 credit_ns = SECOND_NS / per_second * burst;

    if (owed_ns > credit_ns + BUDGET_COOLING_NS)
        owed_ns = credit_ns + BUDGET_COOLING_NS;
    *paid_ns = now_ns + owed_ns;
    return owed_ns <= credit_ns;
}

struct record_budget {
    __u64 paid_ns;
    __u64 thinning; /* the draws are halved so often */
};

/* Each second of debt past the burst thins once more. */
static __always_inline void records_charge(struct record_budget *budget, __u64 now_ns) {
    const __u64 credit_ns =
        SECOND_NS / RECORDS_PER_SECOND * (RECORDS_PER_BURST - RECORDS_PER_SECOND);
    __u64 owed_ns = budget->paid_ns > now_ns ? budget->paid_ns - now_ns : 0;

    budget->thinning = owed_ns > credit_ns ? (owed_ns - credit_ns) / SECOND_NS : 0;
    if (budget->thinning < THINNING_MAX)
        owed_ns += SECOND_NS / RECORDS_PER_SECOND;
    budget->paid_ns = now_ns + owed_ns;
}

static __always_inline __u64 records_thin(const struct record_budget *budget, __u64 records) {
    return records >> budget->thinning;
}

static __always_inline bool ring_is_below(__u32 eighths) {
    void *ring = ring_here();

    return ring && bpf_ringbuf_query(ring, BPF_RB_AVAIL_DATA) <
                       bpf_ringbuf_query(ring, BPF_RB_RING_SIZE) / 8 * eighths;
}

/* A burst that the worker cannot keep up with must leave the end of the ring to samples. */
static __always_inline bool ring_has_room(void) {
    return ring_is_below(7);
}

/* The worker is behind, and copied stacks are cut: see capture_copy_size(). */
static __always_inline bool ring_is_crowded(void) {
    return !ring_is_below(4);
}

static __always_inline void load_add(struct wait_load *load, __u64 now_ns, __u64 wait_ns) {
    __u64 age = (now_ns >> LOAD_EPOCH_SHIFT) - load->epoch;

    if (age) {
        load->epoch += age;
        load->stale_count = 0;
        load->count = age < 64 ? load->count >> age : 0;
        load->wait_ns = age < 64 ? load->wait_ns >> age : 0;
    }
    load->count++;
    load->wait_ns += wait_ns;
}

/* A wait's chance is in proportion to its length plus the mean, and certain from one half on. */
static __always_inline void load_refresh(struct wait_load *load, __u64 records) {
    load->stale_count = load->count + load->count / 8 + 1;
    load->mean_ns = load->wait_ns / load->count + 1;
    load->certain_ns = load->wait_ns / records + 1;
    load->chance_per_ns = (1ULL << 47) / load->certain_ns;
}

/*
 * For a wait past the budget: how many waits its record stands for, or 0 if it gets none. About
 * `records` of a load get one. The waits' chances are laid end to end, and one point is picked in
 * each whole unit. That varies less than a coin for each wait and, unlike taking every nth, cannot
 * fall into step with a workload.
 */
static __always_inline __u32 load_draw(struct wait_load *load, __u64 wait_ns, __u64 records) {
    __u64 chance, end;
    __u32 hits;

    if (load->count >= load->stale_count)
        load_refresh(load, records);
    if (load->mean_ns + wait_ns >= load->certain_ns) {
        load->stale_count = 0;
        return 1;
    }
    chance = (load->mean_ns + wait_ns) * load->chance_per_ns >> 16;
    if (chance < (1ULL << 32) / SCALE_MAX)
        chance = (1ULL << 32) / SCALE_MAX;
    end = load->position + chance;
    hits = load->position <= load->pick && load->pick < end;
    load->position = end;
    if (end >> 32) {
        load->pick = bpf_get_prandom_u32();
        hits += load->pick < load->position;
    }
    /* Rounded up or down at random, so that it is right on average. */
    return hits ? hits * (((1ULL << 32) + bpf_get_prandom_u32() % chance) / chance) : 0;
}

/*
 * For a wait that has been added to its load: how many waits its record stands for, or 0 if it gets
 * none. `is_calm` says that its own kind is within its budget.
 */
static __always_inline __u32 records_draw(struct record_budget *budget, struct wait_load *load,
                                          __u64 now_ns, __u64 wait_ns, bool is_calm,
                                          __u64 records) {
    __u32 scale =
        is_calm && !budget->thinning ? 1 : load_draw(load, wait_ns, records_thin(budget, records));

    if (scale)
        records_charge(budget, now_ns);
    return scale;
}
