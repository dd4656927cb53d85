#pragma once

/*
 * The wait tracer's maps, and the budget that decides which waits get a record.
 *
 * Up to BUDGET_PER_SECOND on a CPU, every wait does. Past it, one in `scale` does and stands for
 * `scale` waits, so sums stay unbiased. Half of a class's records are then drawn evenly, for the
 * sake of counts, and half in proportion to the wait, for the sake of time.
 */

#include "bpf/ring.h"
#include "bpf/waits.h"
#include "bpf/waits_kernel.h"

#define SECOND_NS 1000000000ULL
#define BUDGET_PER_SECOND 2500
/* A CPU that is over its budget stays so until it has been calm for this long. */
#define BUDGET_COOLING_NS (SECOND_NS / 10)

/* A class's load is halved every 134 ms, and so is that of the last 200 ms or so. */
#define LOAD_EPOCH_SHIFT 27
#define RECORDS_PER_LOAD 128
/* Past this load a lock is never idle, and records are made with it held: half as many, then. */
#define HOT_LOAD 16384
/* A futex wait's record has no stack of its own, and delays no lock's holder. */
#define FUTEX_RECORDS_PER_LOAD 512
#define SCALE_MAX 65536

/* Task, soft interrupt, hard interrupt, NMI; and in each, an rwlock waits for its own spinlock. */
#define SPIN_SLOTS 8
#define SLEEP_SITES 4

struct lock_wait {
    __u64 address; /* 0: none */
    __u64 start_ns;
    __u64 task; /* of a spinning wait, the waiter; otherwise the lock's owner */
    __u32 lock_flags;
    __u32 switches;
};

/* A place where a thread has slept, and the stack that the daemon keeps for it. */
struct sleep_site {
    __u64 fingerprint;
    __u64 stack_id;
};

struct sleep {
    __u64 start_ns; /* 0: none */
    __u64 woken_ns;
    __u64 ran_ns; /* the run time of the thread so far */
    __u64 stack_id;
    __u64 futex;
    __u32 switches;
    __u16 flags;
    __u8 class;
    __u8 next_site;
};

struct waiter {
    struct lock_wait lock;
    struct sleep sleep;
    struct sleep_site sites[SLEEP_SITES];
};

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

struct resume_record {
    struct record_header header;
    struct wait_resume_payload payload;
};

struct wait_cpu {
    __u32 busy;     /* a lock program is running here */
    __u32 spinning; /* a bit for each used slot of `spins` */
    __u64 preempt_count_address;
    __u64 lock_budget;
    __u64 futex_budget;
    __u64 sleep_budget;
    __u64 site_budget;
    __u64 refreshed_ns;
    __u64 stacks_sent;
    struct resume_record resume; /* too large for the stack that Linux 6.1 allows */
    /* A task that has no wait in `waiters`, for as long as its count of switches stays. */
    __u64 spinner;
    __u64 spinner_switches;
    struct lock_wait mutex; /* the spinner's */
    struct lock_wait spins[SPIN_SLOTS];
    struct wait_load loads[WAIT_CLASS_COUNT];
};

PER_CPU_ARRAY(wait_cpus, struct wait_cpu, 1);
MAPPED_ARRAY(wait_totals, struct wait_totals);

/*
 * By task address, from a thread's first wait to its last context switch. Preallocated, because
 * task storage allocates, which under a run queue's lock or the allocator's own can deadlock.
 */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __uint(key_size, sizeof(__u64));
    __uint(value_size, sizeof(struct waiter));
} waiters SEC(".maps");

const volatile struct wait_constants constants;

/* The daemon changes these while the programs run. */
bool trace_futexes;
bool trace_off_cpu;
__u64 locks_since_ns; /* lock waits from before this were cut by a pause in tracing */

static __always_inline struct waiter *waiter_find(struct task_struct *task) {
    __u64 key = (__u64)task;

    return bpf_map_lookup_elem(&waiters, &key);
}

static __always_inline struct waiter *waiter_ensure(struct task_struct *task) {
    struct waiter *waiter = waiter_find(task);

    if (!waiter) {
        static const struct waiter fresh = {0};
        __u64 key = (__u64)task;

        bpf_map_update_elem(&waiters, &key, &fresh, BPF_NOEXIST);
        waiter = waiter_find(task);
    }
    return waiter;
}

static __always_inline struct wait_totals *totals_here(void) {
    return array_at(&wait_totals, bpf_get_smp_processor_id());
}

/* `*paid_ns` is when the waits so far will have been paid for. A second's worth may be owed. */
static __always_inline bool budget_charge(__u64 *paid_ns, __u64 now_ns) {
    __u64 owed_ns = (*paid_ns > now_ns ? *paid_ns - now_ns : 0) + SECOND_NS / BUDGET_PER_SECOND;

    if (owed_ns > SECOND_NS + BUDGET_COOLING_NS)
        owed_ns = SECOND_NS + BUDGET_COOLING_NS;
    *paid_ns = now_ns + owed_ns;
    return owed_ns <= SECOND_NS;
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
static __always_inline void load_refresh(struct wait_load *load, bool futex) {
    __u64 records = futex && !ring_is_crowded() ? FUTEX_RECORDS_PER_LOAD
                                                : RECORDS_PER_LOAD >> (load->count > HOT_LOAD);

    load->stale_count = load->count + load->count / 8 + 1;
    load->mean_ns = load->wait_ns / load->count + 1;
    load->certain_ns = load->wait_ns / records + 1;
    load->chance_per_ns = (1ULL << 47) / load->certain_ns;
}

/*
 * For a wait past the budget: how many waits its record stands for, or 0 if it gets none. The
 * waits' chances are laid end to end, and one point is picked in each whole unit. That varies less
 * than a coin for each wait and, unlike taking every nth, cannot fall into step with a workload.
 */
static __always_inline __u32 load_draw(struct wait_load *load, __u64 wait_ns, bool futex) {
    __u64 chance, end;
    __u32 hits;

    if (load->count >= load->stale_count)
        load_refresh(load, futex);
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
