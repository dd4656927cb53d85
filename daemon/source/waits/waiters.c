#include "daemon/source/waits/waiters.h"

#include "common/clock.h"

#define READ_ATTEMPTS 8
/* A row a second for each of a large host's idle threads would cost more than all its samples. */
#define SLEEPERS_PER_SECOND 256
#define STEP_MAX_NS NS_PER_MINUTE

static bool read_waiter(const struct waiter *shared, struct waiter *waiter) {
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint32_t before = __atomic_load_n(&shared->sequence, __ATOMIC_ACQUIRE);

        /* Each load acquires, so that none of them follows the second look at the sequence. */
        for (size_t at = 0; at < sizeof(*waiter); at += sizeof(uint64_t)) {
            uint64_t word =
                __atomic_load_n((const uint64_t *)shared + at / sizeof(word), __ATOMIC_ACQUIRE);

            memcpy((char *)waiter + at, &word, sizeof(word));
        }
        if (before % 2 == 0 && __atomic_load_n(&shared->sequence, __ATOMIC_RELAXED) == before)
            return waiter->sleep.site <= OWN_SITE;
    }
    return false;
}

void waiters_add_chunk(struct waiters *waiters, struct waiter *chunk) {
    size_t first = waiters->count;

    waiters->chunks[first / WAITERS_PER_CHUNK] = chunk;
    for (size_t number = first; number < first + WAITERS_PER_CHUNK; number += 64)
        waiters->free[number / 64] = UINT64_MAX;
    waiters->count = first + WAITERS_PER_CHUNK;
}

size_t waiters_in_use(const struct waiters *waiters) {
    size_t count = 0;

    for (size_t word = waiters->count / 64; word--;)
        count += __builtin_popcountll(~waiters->free[word]);
    return count;
}

/* The first waiter in use from *number on, or NULL. Steps past it. */
static struct waiter *next_in_use(const struct waiters *waiters, size_t *number) {
    while (*number < waiters->count) {
        size_t at = (*number)++;

        if (!(waiters->free[at / 64] >> at % 64 & 1))
            return &waiters->chunks[at / WAITERS_PER_CHUNK][at % WAITERS_PER_CHUNK];
    }
    return NULL;
}

bool waiters_next(const struct waiters *waiters, size_t *number, struct waiter *waiter) {
    for (const struct waiter *shared; (shared = next_in_use(waiters, number));)
        if (read_waiter(shared, waiter))
            return true;
    return false;
}

void waiters_clear(const struct waiters *waiters) {
    struct waiter *waiter;

    memset(waiters->buckets, 0, waiters->limit / WAITER_WAYS * sizeof(*waiters->buckets));
    for (size_t number = 0; (waiter = next_in_use(waiters, &number));)
        *waiter = (struct waiter){0};
    for (size_t word = waiters->count / 64; word--;)
        waiters->free[word] = UINT64_MAX;
}

/*
 * Time in the run queue is counted only when it ends. The kernel misses a few switches, and a
 * thread that seems to be still queued may have been running all along.
 */
static uint64_t blocked_so_far(const struct sleep *sleep, uint64_t now_ns) {
    uint64_t until_ns = sleep->woken_ns ? MIN(sleep->woken_ns, now_ns) : now_ns;

    return sleep->start_ns ? until_ns - MIN(until_ns, sleep->start_ns) : 0;
}

size_t waiters_scan(const struct waiters *waiters, struct sleeps *sleeps,
                    const struct sleeps_worker *worker, uint64_t now_ns, size_t sleepers) {
    uint64_t step_ns = MIN(sleepers / SLEEPERS_PER_SECOND * NS_PER_SECOND, STEP_MAX_NS);
    struct waiter waiter;

    sleepers = 0;
    for (size_t number = 0; waiters_next(waiters, &number, &waiter);) {
        for (unsigned position = 0; position <= OWN_SITE; position++) {
            struct site_report report = {waiter.sites[position], now_ns, .cpu = TABLE_NO_CPU};
            bool dormant;

            if (!report.site.stack_id)
                continue;
            if (position == waiter.sleep.site)
                report.last_ns = blocked_so_far(&waiter.sleep, now_ns);
            report.site.sums.blocked_ns += report.last_ns;
            dormant = report.last_ns > NS_PER_SECOND && site_is_dormant(&report.site);
            sleepers += dormant;
            sleeps_visit(sleeps, worker, &report, dormant ? step_ns : 0);
        }
    }
    return sleepers;
}

uint32_t waiters_owner(const struct waiters *waiters, const struct waiter *waiter) {
    const struct sleep *sleep = &waiter->sleep;
    const volatile struct lock_state *lock = &waiters->locks[sleep->lock_key % LOCK_STATES];

    return sleep->evidence == EVIDENCE_LOCK_WORD && sleep->owner_tid && lock->key == sleep->lock_key
               ? lock->owner_tid
               : sleep->owner_tid;
}
