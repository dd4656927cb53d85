#pragma once

/* What the wait tracer's programs and the daemon share. */

#include "bpf/record.h"

/* Waits are counted by class: the flags of lock:contention_begin, and then the kinds of sleep. */
enum wait_class {
    WAIT_CLASS_OTHER_LOCK = 34, /* flags from here up */
    WAIT_CLASS_FUTEX,           /* what libraries use for locks: FUTEX_WAIT and the PI calls */
    WAIT_CLASS_FUTEX_BITSET,    /* mostly idle waits, which must not use up the others' share */
    WAIT_CLASS_BLOCKED,
    WAIT_CLASS_PREEMPTED,
    WAIT_CLASS_COUNT,
};

enum wait_lock_name {
    WAIT_NAME_NONE,
    WAIT_NAME_MMAP_LOCK,
    WAIT_NAME_SIGLOCK,
    WAIT_NAME_RQ_LOCK,
    WAIT_NAME_ZONE_LOCK,
    WAIT_NAME_COUNT,
};

/* Every payload begins with one of these, as a __u32. */
enum wait_payload_kind {
    WAIT_PAYLOAD_LOCK,   /* stack record: a kernel lock was acquired */
    WAIT_PAYLOAD_SLEEP,  /* stack record: a thread leaves the CPU */
    WAIT_PAYLOAD_RESUME, /* brief record: it is back, perhaps on another CPU */
    WAIT_PAYLOAD_FORGET, /* brief record: no more resumes will refer to a stack */
};

enum wait_flags {
    WAIT_IN_IRQ = 1 << 0,
    WAIT_FUTEX = 1 << 1,
    WAIT_IDLE = 1 << 2,     /* a futex call with the arguments of an idle wait */
    WAIT_OFF_CPU = 1 << 3,  /* off-CPU time is wanted */
    WAIT_BORROWED = 1 << 4, /* the stack serves many sleeps, until it is forgotten */
    WAIT_PREEMPTED = 1 << 5,
};

struct wait_lock_payload {
    __u32 kind;
    __u32 lock_flags;
    __u64 address;
    __u64 wait_ns;
    __u32 scale; /* how many waits this one stands for */
    __u16 flags;
    __u16 name;
    struct task_facts owner; /* tid 0: not known */
};

struct wait_sleep_payload {
    __u32 kind;
    __u32 unused;
    __u64 stack_id;
};

struct wait_resume_payload {
    __u32 kind;
    __u32 flags;
    __u64 stack_id; /* 0: none could be taken */
    __u64 user_ip;
    __u64 futex;
    __u64 blocked_ns;
    __u64 queued_ns;
    __u64 scale;
    struct task_facts task;
};

struct wait_forget_payload {
    __u32 kind;
    __u32 unused;
    __u64 stack_id;
};

/* Only ever grow. One CPU writes them and its worker reads them. */
struct wait_totals {
    struct {
        __u64 count;
        __u64 wait_ns;
    } classes[WAIT_CLASS_COUNT];
    __u64 missed;       /* lock waits that could not be timed */
    __u64 lost_locks;   /* waits, futexes' too, that did not fit into the ring */
    __u64 lost_off_cpu; /* sleeps that did not, or whose thread there was no room to follow */
} __attribute__((aligned(64)));

/* Set before the programs are loaded. */
struct wait_constants {
    __s64 preempt_count_distance; /* from a CPU's run queue to its preempt count; 0: not known */
    __u32 hardirq_shift;          /* where the count of hard interrupts is in that */
    __u32 own_pid;
};
