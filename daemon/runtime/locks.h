#pragma once

/* For the runtimes' `find_holders`, in profd-reader. */

#include "daemon/formats/holders.h"

struct thread_locks {
    struct thread_lock *items; /* sorted by `tid` */
    size_t count;
};

/* NULL if the process has no such thread. */
struct thread_lock *thread_locks_find(const struct thread_locks *threads, uint32_t tid);

/* Answers a holders_request of `size` bytes. */
int runtime_find_holders(const struct holders_request *request, size_t size, int memory_fd,
                         struct buffer *out);
