#pragma once

/* What the wait tracer keeps for each CPU and for each lock. */

#include "bpf/waiters.h"
#include "bpf/waits_budget.h"

/* Task, soft interrupt, hard interrupt, NMI; and in each, an rwlock waits for its own spinlock. */
#define SPIN_SLOTS 8
#define SHARED_STACKS 64
/* Wakes are drawn apart for each reason, and for the futexes that look idle. */
#define WAKE_LOADS (REASON_COUNT + 1)

/* A stack that another thread with the same fingerprint may use. */
struct shared_stack {
    __u64 fingerprint;
    __u64 stack_id;
    __u64 sent_ns;
};

struct wait_cpu {
    __u32 busy;     /* a lock program is running here */
    __u32 spinning; /* a bit for each used slot of `spins` */
    __u64 preempt_count_address;
    __u64 lock_budget;
    /* A task that has no lock in its waiter, for as long as its count of switches stays. */
    __u64 spinner;
    __u64 spinner_switches;
    struct lock_wait mutex; /* the spinner's */
    struct lock_wait spins[SPIN_SLOTS];
    struct wait_load loads[WAIT_CLASS_COUNT];

    struct record_budget records;
    __u64 stacks_sent;
    __u64 futex_budgets[2]; /* of the idle ones and the locks */
    __u64 site_budget;
    __u64 replacement_budget;
    __u64 wake_budgets[2];
    struct wait_load sleep_load;
    struct wait_load spread_loads[2]; /* of futexes: the idle ones and the locks */
    struct wait_load wake_loads[WAKE_LOADS];
    struct shared_stack shared_stacks[SHARED_STACKS];
    /* These are too large for the stack that Linux 6.1 allows. */
    struct {
        struct record_header header;
        struct wait_site_payload payload;
    } site_record;
    struct {
        struct record_header header;
        struct wait_wake_payload payload;
    } wake_record;
};

PER_CPU_ARRAY(wait_cpus, struct wait_cpu, 1);
MAPPED_ARRAY(wait_totals, struct wait_totals);
MAPPED_ARRAY(lock_states, struct lock_state);

/* The daemon changes these while the programs run. */
bool trace_futexes;
bool trace_sleeps;
__u64 locks_since_ns; /* lock waits from before this were cut by a pause in tracing */

static __always_inline struct wait_totals *totals_here(void) {
    return array_at(&wait_totals, bpf_get_smp_processor_id());
}

static __always_inline __u64 next_stack_id(struct wait_cpu *cpu) {
    return ++cpu->stacks_sent << 16 | bpf_get_smp_processor_id();
}

/*
 * Where the count is a CPU's and not a task's, BPF can name it only if kallsyms has data symbols.
 * But it lies at a fixed distance from the run queue, which the task leads to.
 */
static __always_inline __u32 preempt_count(struct wait_cpu *cpu, struct task_struct *task) {
    __u32 count = 0;

    if (bpf_core_field_exists(task_waits(task)->thread_info.preempt_count))
        return task_waits(task)->thread_info.preempt_count;
    if (!cpu->preempt_count_address) {
        struct rq *rq = run_queue_here(task);

        if (!rq)
            return 0;
        cpu->preempt_count_address = (__u64)rq + constants.preempt_count_distance;
    }
    bpf_probe_read_kernel(&count, sizeof(count), (const void *)cpu->preempt_count_address);
    return count;
}

/* 0 in a task, then 1 to 3. */
static __always_inline __u32 interrupt_level(struct wait_cpu *cpu, struct task_struct *task) {
    __u32 count = constants.hardirq_shift ? preempt_count(cpu, task) : 0;

    /* Four bits count hard interrupts, and those above them NMIs. The top bit may mean more. */
    if (count >> (constants.hardirq_shift + 4) & 7)
        return 3;
    if (count >> constants.hardirq_shift & 15)
        return 2;
    return count & SOFTIRQ_OFFSET ? 1 : 0;
}
