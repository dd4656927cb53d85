#pragma once

/* Finds out whom the threads of a live process are waiting for, when a query asks. */

#include "daemon/runtime/runtimes.h"

struct thread_wait {
    uint32_t tid;
    uint32_t inner_tid; /* the id that it knows itself by */
    uint32_t uid;
    uint32_t holder; /* the inner id of the thread that has `lock`, or 0 */
    uint64_t lock;   /* the runtime's lock that it waits for, or 0 */
    char name[40];
    bool is_endless; /* it is asleep on a futex, and will not give up */
};

struct process_waits {
    VECTOR(struct thread_wait) threads; /* sorted by `inner_tid` */
    bool is_stuck;                      /* none of them can ever run again */
};

/* Whether the process has a runtime whose locks profd can read. */
bool runtimes_know_locks(struct runtimes *runtimes, struct process *process);

/*
 * Fills a zeroed `waits`. The threads that have a lock were all asleep while the locks were read.
 * Blocks for up to `timeout_ns`, so it is not for workers.
 */
int runtimes_find_holders(struct runtimes *runtimes, const struct sampled_process *sampled,
                          uint64_t timeout_ns, struct process_waits *waits);
