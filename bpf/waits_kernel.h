#pragma once

/* The kernel types and constants that only the wait tracer needs. */

#include "bpf/kernel.h"

#define LCB_F_SPIN 1
#define LCB_F_READ 2
#define LCB_F_WRITE 4
#define LCB_F_MUTEX 32

#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
#define TASK_DEAD 0x80

#define SOFTIRQ_OFFSET 0x100

/* Mutexes and rwsems keep flags in the low bits of their owner. */
#define LOCK_OWNER_FLAGS 7ULL

typedef struct {
    __s64 counter;
} atomic_long_t;

struct mutex {
    atomic_long_t owner;
} RELOCATED;

struct rw_semaphore {
    atomic_long_t owner;
} RELOCATED;

struct raw_spinlock {
} RELOCATED;

struct spinlock {
} RELOCATED;

struct rq;

struct cfs_rq {
    struct rq *rq;
} RELOCATED;

struct rq {
    struct raw_spinlock __lock;
    struct cfs_rq cfs;
    int cpu;
} RELOCATED;

struct sched_entity {
    __u64 sum_exec_runtime;
    struct cfs_rq *cfs_rq;
} RELOCATED;

struct sighand_struct {
    struct spinlock siglock;
} RELOCATED;

struct pglist_data;

struct zone {
    struct pglist_data *zone_pgdat;
    struct spinlock lock;
} RELOCATED;

struct pglist_data {
    struct zone node_zones[1];
} RELOCATED;

struct mm_struct___waits {
    struct rw_semaphore mmap_lock;
    struct task_struct *owner;
    unsigned long start_code;
    unsigned long end_code;
} RELOCATED;

struct task_struct___waits {
    unsigned int __state;
    int exit_state;
    struct sched_entity se;
    struct sighand_struct *sighand;
    unsigned long nvcsw;
    unsigned long nivcsw;
} RELOCATED;

static __always_inline struct task_struct___waits *task_more(struct task_struct *task) {
    return (void *)task;
}

/* Stays the same for as long as the task stays on the CPU, or off it. */
static __always_inline __u32 task_switches(struct task_struct *task) {
    return task_more(task)->nvcsw + task_more(task)->nivcsw;
}

static __always_inline const struct pt_regs *user_registers(struct task_struct *task) {
    return (const void *)bpf_task_pt_regs(task);
}
