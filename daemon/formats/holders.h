#pragma once

/* Asks profd-reader who holds the locks of a language's runtime. */

#include "daemon/formats/runtime.h"

#define HOLDERS_THREADS_MAX 16384

/* Whether a wait has a time limit. */
enum wait_limit {
    LIMIT_OF_FUTEX, /* if its system call has */
    LIMIT_NONE,
    LIMIT_SET,
};

/* One thread of the process. Ids are those of its own pid namespace. */
struct thread_lock {
    uint64_t futex; /* the word that it is asleep on, or 0 */
    uint32_t tid;
    /* The answer, or zeros. */
    uint32_t holder; /* it may be unknown although the lock is not */
    uint64_t lock;
    char name[39]; /* of the kind of lock */
    uint8_t limit;
};

struct holders_request {
    struct runtime_facts facts;
    struct thread_lock threads[]; /* sorted by `tid` */
};

/* The reply has a thread_lock for each of the request's. A name need not end in NUL. */
static inline int holders_open(struct flat *holders, const void *bytes, size_t size) {
    return flat_open(holders, FLAT_HOLDERS, sizeof(struct thread_lock), bytes, size);
}
