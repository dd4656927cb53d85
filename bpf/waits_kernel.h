#pragma once

/* The kernel types and constants that only the wait tracer needs. */

#include "bpf/scheduler.h"

/* Checks a 64-bit index, and keeps the compiler from computing an address with it beforehand. */
#define IS_BELOW(index, limit)                                                                     \
    ({                                                                                             \
        bool below_ = false;                                                                       \
        OPAQUE(index);                                                                             \
        if ((index) < (limit)) {                                                                   \
            OPAQUE(index);                                                                         \
            below_ = true;                                                                         \
        }                                                                                          \
        below_;                                                                                    \
    })

#define LCB_F_SPIN 1
#define LCB_F_READ 2
#define LCB_F_WRITE 4
#define LCB_F_MUTEX 32

#define TASK_INTERRUPTIBLE 1
#define TASK_UNINTERRUPTIBLE 2
#define TASK_DEAD 0x80
#define TASK_WAKING 0x200
#define TASK_NEW 0x800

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

struct spinlock {
    int unused; /* as in struct raw_spinlock */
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
    unsigned long task_size;
    struct rw_semaphore mmap_lock;
    struct task_struct *owner;
    unsigned long start_code;
    unsigned long end_code;
} RELOCATED;

struct inode {
    unsigned short i_mode;
} RELOCATED;

struct file {
    struct inode *f_inode;
    void *private_data;
} RELOCATED;

struct fdtable {
    unsigned int max_fds;
    struct file **fd;
} RELOCATED;

struct files_struct {
    struct fdtable *fdt;
} RELOCATED;

struct sock_common {
    unsigned char skc_state;
} RELOCATED;

struct sock {
    struct sock_common __sk_common;
    __u32 sk_max_ack_backlog;
} RELOCATED;

struct socket {
    struct sock *sk;
} RELOCATED;

struct thread_info {
    __u64 preempt_count;
} RELOCATED;

struct task_struct___waits {
    struct thread_info thread_info;
    int on_cpu;
    unsigned int in_iowait : 1;
    struct files_struct *files;
    bool throttled; /* from Linux 6.18; before, a cgroup's whole queue is throttled */
} RELOCATED;

struct cfs_rq___bandwidth {
    __u64 throttled_clock_pelt_time;
} RELOCATED;

static __always_inline struct task_struct___waits *task_waits(struct task_struct *task) {
    return (void *)task;
}
