#pragma once

/* What the threads of a live process are doing, from /proc. Any of this may block. */

#include "common/vector.h"

struct thread_state {
    uint32_t tid;
    uint32_t inner_tid; /* the id that it knows itself by */
    uint32_t uid;
    uint32_t siblings; /* how many threads its process has */
    uint64_t switches;
    uint64_t caught_signals; /* signal n is bit n - 1 */
    uint64_t futex;          /* the word that it is asleep on, or 0 */
    bool is_timed;
    bool is_shared; /* the call lets other processes wake it */
    bool has_ended;
};

typedef VECTOR(struct thread_state) thread_states;

/* Fills an empty vector, sorted by `inner_tid`. -E2BIG for more than `limit`. */
int threads_read(uint32_t pid, size_t limit, thread_states *threads);
/* Whether it has been asleep on its futex ever since it was read. */
bool thread_is_still(uint32_t pid, const struct thread_state *thread);
/*
 * Whether none of them can ever run again: all are asleep at once, each on a futex that only
 * another of them could wake, and the process has no handler for a signal that may come.
 */
bool threads_are_stuck(uint32_t pid, const thread_states *threads);
