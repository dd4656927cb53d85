/*
 * A stack and its resumes come through different rings, so their workers see them in any order.
 * They meet in an entry, under the mutex of its stripe, and whoever comes second completes the
 * wait.
 *
 * A stack is unwound on arrival, and so takes a few hundred bytes for as long as its thread sleeps.
 * Only while a file is loading are the stack's bytes kept. An entry whose last record was lost
 * stays until its stripe is full, and then the oldest go: their waits still count, without a stack.
 */

#include "daemon/source/waits/sleeps.h"

#include "common/clock.h"
#include "common/map.h"
#include "daemon/shard/shard.h"

#define STRIPES 16
#define STRIPE_BYTES_MAX (2 * MIB)
/* A stripe this full keeps no more stack bytes, and is where eviction stops. */
#define STRIPE_BYTES_ROOMY (STRIPE_BYTES_MAX / 2)
/* How far one worker may be behind another. */
#define GRACE_NS (3 * NS_PER_SECOND)

struct entry {
    struct sample *stack;
    size_t stack_bytes;
    VECTOR(struct resume) early; /* those that came before it */
    uint64_t used_ns;
    bool forgotten;
};

struct stripe {
    pthread_mutex_t mutex;
    struct map entries; /* by stack id */
    size_t bytes;
};

struct sleeps {
    struct stripe stripes[STRIPES];
    _Atomic uint64_t next_sweep_ns;
};

struct sweep {
    struct stripe *stripe;
    const struct sleeps_worker *worker;
    uint64_t now_ns;
    uint64_t evict_before_ns;
};

struct sleeps *sleeps_new(void) {
    struct sleeps *sleeps = calloc(1, sizeof(*sleeps));

    for (size_t i = 0; sleeps && i < STRIPES; i++)
        pthread_mutex_init(&sleeps->stripes[i].mutex, NULL);
    return sleeps;
}

/* Keeps a copy of `stack`, which may point into the one that it replaces. */
static void entry_set_stack(struct stripe *stripe, struct entry *entry,
                            const struct sample *stack) {
    size_t bytes;
    struct sample *copy = sample_copy(stack, &bytes);

    if (!copy)
        return;
    stripe->bytes += bytes - entry->stack_bytes;
    free(entry->stack);
    entry->stack = copy;
    entry->stack_bytes = bytes;
}

static void entry_free(struct stripe *stripe, struct entry *entry) {
    stripe->bytes -= entry->stack_bytes;
    free(entry->stack);
    vector_release(&entry->early);
    free(entry);
}

void sleeps_free(struct sleeps *sleeps) {
    for (size_t i = 0; sleeps && i < STRIPES; i++) {
        struct stripe *stripe = &sleeps->stripes[i];

        MAP_FOREACH (slot, &stripe->entries)
            entry_free(stripe, slot->value);
        map_release(&stripe->entries);
        pthread_mutex_destroy(&stripe->mutex);
    }
    free(sleeps);
}

static struct stripe *stripe_of(struct sleeps *sleeps, uint64_t stack_id) {
    return &sleeps->stripes[(hash_mix(stack_id) >> 32) % STRIPES];
}

static struct entry *entry_ensure(struct stripe *stripe, uint64_t stack_id, uint64_t now_ns) {
    struct entry *entry = map_get(&stripe->entries, stack_id);

    if (!entry) {
        entry = calloc(1, sizeof(*entry));
        if (!entry || map_put(&stripe->entries, stack_id, entry) < 0) {
            free(entry);
            return NULL;
        }
    }
    entry->used_ns = MAX(entry->used_ns, now_ns);
    return entry;
}

static void complete_early(struct entry *entry, const struct sleeps_worker *worker,
                           const struct sample *stack) {
    VECTOR_FOREACH (resume, &entry->early)
        worker->complete(worker->userdata, resume, stack);
    vector_release(&entry->early);
}

static bool is_last_use(const struct resume *resume) {
    return !(resume->payload.flags & WAIT_BORROWED);
}

void sleeps_add_stack(struct sleeps *sleeps, const struct sleeps_worker *worker, uint64_t stack_id,
                      const struct sample *stack) {
    struct stripe *stripe = stripe_of(sleeps, stack_id);
    struct sample settled = *stack;
    bool whole = !stack->context || worker->settle(worker->userdata, &settled);
    LOCK_SCOPE(&stripe->mutex);
    struct entry *entry = entry_ensure(stripe, stack_id, stack->time_ns);
    bool done;

    if (!entry)
        return;
    done = entry->early.count && is_last_use(&entry->early.items[0]);
    complete_early(entry, worker, whole ? &settled : stack);
    if (done)
        entry_free(stripe, map_remove(&stripe->entries, stack_id));
    else
        entry_set_stack(stripe, entry,
                        whole || stripe->bytes > STRIPE_BYTES_ROOMY ? &settled : stack);
}

void sleeps_add_resume(struct sleeps *sleeps, const struct sleeps_worker *worker,
                       const struct resume *resume) {
    uint64_t stack_id = resume->payload.stack_id;
    struct stripe *stripe = stripe_of(sleeps, stack_id);
    LOCK_SCOPE(&stripe->mutex);
    struct entry *entry = stack_id ? entry_ensure(stripe, stack_id, resume->time_ns) : NULL;

    if (entry && entry->stack) {
        worker->complete(worker->userdata, resume, entry->stack);
        if (is_last_use(resume))
            entry_free(stripe, map_remove(&stripe->entries, stack_id));
    } else if (!entry || vector_push(&entry->early, *resume) < 0) {
        worker->complete(worker->userdata, resume, NULL);
    }
}

void sleeps_forget(struct sleeps *sleeps, uint64_t stack_id, uint64_t now_ns) {
    struct stripe *stripe = stripe_of(sleeps, stack_id);
    LOCK_SCOPE(&stripe->mutex);
    struct entry *entry = entry_ensure(stripe, stack_id, now_ns);

    if (entry)
        entry->forgotten = true;
}

void sleeps_forget_all(struct sleeps *sleeps) {
    for (size_t i = 0; i < STRIPES; i++) {
        LOCK_SCOPE(&sleeps->stripes[i].mutex);

        MAP_FOREACH (slot, &sleeps->stripes[i].entries)
            ((struct entry *)slot->value)->forgotten = true;
    }
}

static void settle_again(const struct sweep *sweep, struct entry *entry) {
    struct sample settled = *entry->stack;
    bool whole = sweep->worker->settle(sweep->worker->userdata, &settled);

    if (whole || sweep->now_ns > settled.time_ns + SHARD_PATIENCE_NS)
        entry_set_stack(sweep->stripe, entry, &settled);
}

static bool sweep_entry(uint64_t stack_id, void *value, void *userdata) {
    const struct sweep *sweep = userdata;
    struct entry *entry = value;
    uint64_t since_ns = entry->early.count ? entry->early.items[0].time_ns : entry->used_ns;
    bool expired = (entry->forgotten || !entry->stack) && since_ns + GRACE_NS < sweep->now_ns;

    if (expired || (entry->stack && entry->used_ns < sweep->evict_before_ns)) {
        complete_early(entry, sweep->worker, NULL);
        entry_free(sweep->stripe, entry);
        return true;
    }
    if (entry->stack && entry->stack->context)
        settle_again(sweep, entry);
    return false;
}

/* Halves the age that may stay until there is room. */
static void evict(struct sweep *sweep) {
    for (uint64_t age_ns = sweep->now_ns / 2; age_ns && sweep->stripe->bytes > STRIPE_BYTES_ROOMY;
         age_ns /= 2) {
        sweep->evict_before_ns = sweep->now_ns - age_ns;
        map_remove_if(&sweep->stripe->entries, sweep_entry, sweep);
    }
}

void sleeps_sweep(struct sleeps *sleeps, const struct sleeps_worker *worker, uint64_t now_ns) {
    uint64_t due_ns = sleeps->next_sweep_ns;

    if (now_ns < due_ns ||
        !atomic_compare_exchange_strong(&sleeps->next_sweep_ns, &due_ns, now_ns + NS_PER_SECOND))
        return;
    for (size_t i = 0; i < STRIPES; i++) {
        struct sweep sweep = {.stripe = &sleeps->stripes[i], .worker = worker, .now_ns = now_ns};
        LOCK_SCOPE(&sweep.stripe->mutex);

        map_remove_if(&sweep.stripe->entries, sweep_entry, &sweep);
        if (sweep.stripe->bytes > STRIPE_BYTES_MAX)
            evict(&sweep);
    }
}
