#pragma once

/*
 * How a thread finds its waiter, which it has from its first wait to its last context switch.
 *
 * Waiters are in arrays because the daemon reads them, and because task storage allocates, which
 * under a run queue's lock or the allocator's own can deadlock. The daemon adds an array, a
 * *chunk*, whenever few waiters are left. A free waiter is all zeros.
 */

#include "bpf/machine.h"
#include "bpf/maps.h"
#include "bpf/waits.h"
#include "bpf/waits_kernel.h"

/* So many words of `free_waiters` are tried, a prime apart. */
#define FREE_WORD_TRIES 32
#define FREE_WORD_STRIDE 7919

MAPPED_ARRAY(waiter_buckets, struct waiter_bucket);
MAPPED_ARRAY(free_waiters, __u64); /* a bit for each */

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
    __uint(max_entries, 1);
    __type(key, __u32);
    __array(
        values, struct {
            __uint(type, BPF_MAP_TYPE_ARRAY);
            __uint(map_flags, BPF_F_MMAPABLE);
            __uint(max_entries, WAITERS_PER_CHUNK);
            __uint(key_size, sizeof(__u32));
            __uint(value_size, sizeof(struct waiter));
        });
} waiter_chunks SEC(".maps");

const volatile struct wait_constants constants;

__u32 waiter_count; /* in all chunks */

static __always_inline struct waiter_bucket *waiter_bucket_of(__u32 tid) {
    return tid ? array_at(&waiter_buckets, tid % constants.waiter_buckets) : NULL;
}

/* NULL for a negative number. */
static __always_inline struct waiter *waiter_at(__u32 number) {
    void *chunk = array_at(&waiter_chunks, number / WAITERS_PER_CHUNK);

    return chunk ? array_at(chunk, number % WAITERS_PER_CHUNK) : NULL;
}

/* The number of a thread's waiter, or a negative one. */
__noinline int waiter_number(__u32 tid) {
    const struct waiter_bucket *bucket = waiter_bucket_of(tid);

    for (int way = 0; bucket && way < WAITER_WAYS; way++)
        if ((__u32)bucket->ways[way] == tid)
            return bucket->ways[way] >> 32;
    return -ENOENT;
}

static __always_inline struct waiter *waiter_find(struct task_struct *task) {
    return waiter_at(waiter_number(task->pid));
}

/* The number of a waiter that was free, or a negative one. No thread finds it yet. */
__noinline int waiter_take(__u32 seed) {
    for (__u32 i = 0; i < FREE_WORD_TRIES; i++) {
        __u32 position = (seed + i * FREE_WORD_STRIDE) % (waiter_count / 64);
        __u64 *word = array_at(&free_waiters, position);
        __u64 bits = word ? *word : 0, bit = bits & -bits;

        if (bit && __sync_fetch_and_and(word, ~bit) & bit)
            return position * 64 + __builtin_popcountll(bit - 1);
    }
    return -ENOSPC;
}

/* Call before and after a change of which the daemon must not see half. */
static __always_inline void waiter_step(struct waiter *waiter) {
    machine_barrier();
    waiter->sequence++;
    machine_barrier();
}

__noinline int waiter_give_back(__u32 number) {
    __u64 *word = array_at(&free_waiters, number / 64);
    struct waiter *waiter = waiter_at(number);

    if (!word || !waiter)
        return 0;
    waiter_step(waiter);
    /* In parts, since the compiler cannot clear so much at once. */
    __builtin_memset(&waiter->sleep, 0,
                     __builtin_offsetof(struct waiter, sites) -
                         __builtin_offsetof(struct waiter, sleep));
    for (int position = 0; position <= OWN_SITE; position++) {
        waiter->sites[position] = (struct sleep_site){0};
        barrier();
    }
    waiter_step(waiter);
    __sync_fetch_and_or(word, 1ULL << number % 64);
    return 0;
}

/* Gives a taken waiter to a thread that has none. Returns its number, or a negative one. */
__noinline int waiter_assign(__u32 tid, int number) {
    struct waiter_bucket *bucket = number < 0 ? NULL : waiter_bucket_of(tid);

    for (int way = 0; bucket && way < WAITER_WAYS; way++)
        if (!bucket->ways[way] &&
            !__sync_val_compare_and_swap(&bucket->ways[way], 0, (__u64)number << 32 | tid))
            return number;
    waiter_give_back(number);
    return -ENOSPC;
}

/* Of the current task. */
static __always_inline struct waiter *waiter_ensure(struct task_struct *task) {
    int number = waiter_number(task->pid);

    return waiter_at(number >= 0 ? number : waiter_assign(task->pid, waiter_take(task->pid)));
}

__noinline int waiter_remove(__u32 tid) {
    struct waiter_bucket *bucket = waiter_bucket_of(tid);

    for (int way = 0; bucket && way < WAITER_WAYS; way++)
        if ((__u32)bucket->ways[way] == tid)
            return waiter_give_back(__sync_lock_test_and_set(&bucket->ways[way], 0) >> 32);
    return 0;
}

static __always_inline struct sleep_site *waiter_site(struct waiter *waiter, __u64 position) {
    return waiter && IS_BELOW(position, OWN_SITE + 1) ? &waiter->sites[position] : NULL;
}

/* That of its latest sleep. */
static __always_inline struct sleep_site *waiter_current_site(struct waiter *waiter) {
    return waiter ? waiter_site(waiter, waiter->sleep.site) : NULL;
}
