/*
 * The waits that are going on, as a table. BPF has noted the owners of libc's locks. All else is
 * looked up in the processes, once a query asks.
 */

#include "daemon/source/waits/now.h"

#include "common/protocol/lock_type.h"
#include "daemon/process/processes.h"
#include "daemon/runtime/holders.h"
#include "daemon/source/waits/rows.h"
#include "daemon/source/waits/waits_private.h"

/* A process is looked into for a lock that has been waited for this long. */
#define LONG_WAIT_NS (100 * NS_PER_MS)
#define PROCESS_PATIENCE_NS (2 * NS_PER_SECOND)
#define QUERY_PATIENCE_NS (5 * NS_PER_SECOND)

struct sleeper {
    struct sample *stack;
    struct sleep sleep;
    struct sleep_site site;
    uint64_t own_name, owner_name; /* a thread's pid namespace and its id there */
    bool is_untraced;              /* it has no waiter, since it was asleep before tracing began */
    bool is_confirmed;             /* it was still in this wait after its process had been read */

    /* What its process has shown. */
    struct thread_wait found;
    uint32_t holder_tid, holder_uid;
    uint32_t flags; /* for its sample */
};

typedef VECTOR(struct sleeper) sleeper_vector;

static void sleepers_release(sleeper_vector *sleepers) {
    VECTOR_FOREACH (sleeper, sleepers)
        free(sleeper->stack);
    vector_release(sleepers);
}

static uint64_t name_beside(uint64_t name, uint32_t inner_tid) {
    return inner_tid ? name >> 32 << 32 | inner_tid : 0;
}

static uint64_t name_of(const struct waiter *waiter) {
    return (uint64_t)waiter->inner_namespace << 32 | waiter->inner_tid;
}

static uint64_t start_of(const struct waiter *waiter) {
    return waiter->sleep.start_ns && (waiter->sleep.adopted || waiter_retries(waiter))
               ? waiter->since_ns
               : waiter->sleep.start_ns;
}

static int list_sleepers(struct waits *waits, uint64_t now_ns, sleeper_vector *sleepers) {
    struct waiter waiter;

    for (size_t number = 0; waiters_next(&waits->waiters, &number, &waiter);) {
        uint32_t owner = waiter.sleep.woken_ns ? 0 : waiters_owner(&waits->waiters, &waiter);
        struct sleeper sleeper = {
            .sleep = waiter.sleep,
            .site = waiter.sites[waiter.sleep.site],
            .own_name = name_of(&waiter),
            .owner_name = name_beside(name_of(&waiter), owner),
        };

        if (!waiter.sleep.start_ns || waiter.sleep.start_ns > now_ns)
            continue;
        sleeper.sleep.start_ns = start_of(&waiter);
        if (vector_reserve(sleepers, 1) < 0)
            return -ENOMEM;
        sleeper.stack = sleeps_copy_stack(waits->sleeps, sleeper.site.stack_id);
        if (sleeper.stack)
            sleepers->items[sleepers->count++] = sleeper;
    }
    return 0;
}

static int compare_names(const void *left, const void *right) {
    return COMPARE(((const struct sleeper *)left)->own_name,
                   ((const struct sleeper *)right)->own_name);
}

static int compare_processes(const void *left, const void *right) {
    const struct sleeper *a = left, *b = right;

    return COMPARE(a->stack->pid, b->stack->pid) ?: compare_names(a, b);
}

static int compare_inner_tids(const void *left, const void *right) {
    const struct thread_wait *a = left, *b = right;

    return COMPARE(a->inner_tid, b->inner_tid);
}

/* Among some that are sorted by name. */
static struct sleeper *find_sleeper(struct sleeper *sleepers, size_t count, uint64_t name) {
    return count ? bsearch(&(struct sleeper){.own_name = name}, sleepers, count, sizeof(*sleepers),
                           compare_names)
                 : NULL;
}

static bool is_shown(const struct waits_asker *asker, const struct sample *sample) {
    return (asker->sees_all || (sample->uid == asker->uid && !(sample->flags & SAMPLE_PRIVATE))) &&
           (!asker->pids.count || bsearch(&sample->pid, asker->pids.items, asker->pids.count,
                                          sizeof(sample->pid), numbers_compare));
}

/* Some locks are known only by their stacks' names, and matter if their process may be stuck. */
static bool may_wait_for_lock(const struct sleeper *sleepers, size_t count, uint64_t now_ns) {
    bool has_long_wait = false, has_only_futexes = true;

    for (const struct sleeper *sleeper = sleepers; sleeper < sleepers + count; sleeper++) {
        bool is_on_futex = sleeper->site.flags & WAIT_FUTEX && !sleeper->sleep.woken_ns;
        bool is_long = is_on_futex && sleeper->sleep.start_ns + LONG_WAIT_NS <= now_ns;

        if (is_long && sleeper->site.reason == REASON_LOCK)
            return true;
        has_long_wait |= is_long;
        has_only_futexes &= is_on_futex;
    }
    return has_long_wait && has_only_futexes;
}

static void note_thread(struct sleeper *sleeper, const struct process_waits *process,
                        const struct thread_wait *thread) {
    struct thread_wait wanted = {.inner_tid = thread->holder ?: (uint32_t)sleeper->owner_name};
    const struct thread_wait *holder =
        bsearch(&wanted, process->threads.items, process->threads.count, sizeof(wanted),
                compare_inner_tids);

    sleeper->found = *thread;
    sleeper->holder_tid = holder ? holder->tid : 0;
    sleeper->holder_uid = holder ? holder->uid : 0;
    /* A runtime's waits for its own lock time out, but it never gives up. */
    if (!thread->is_endless && !sleeper->sleep.on_runtime_lock)
        sleeper->flags = SAMPLE_MAY_GIVE_UP;
    if (process->is_stuck)
        sleeper->flags = SAMPLE_STUCK;
}

/* Adds a sleeper without a stack. `sibling` is one of the same process. */
static struct sleeper *add_untraced(sleeper_vector *untraced, const struct sleeper *sibling,
                                    const struct thread_wait *thread) {
    struct sample *stack = vector_reserve(untraced, 1) < 0 ? NULL : malloc(sizeof(*stack));

    if (!stack)
        return NULL;
    *stack = (struct sample){
        .time_ns = sibling->stack->time_ns,
        .pid = sibling->stack->pid,
        .tid = thread->tid,
        .uid = thread->uid,
        .cpu = TABLE_NO_CPU,
        .flags = (sibling->stack->flags & SAMPLE_PRIVATE) | SAMPLE_TRUNCATED,
    };
    untraced->items[untraced->count] = (struct sleeper){
        .stack = stack,
        .own_name = name_beside(sibling->own_name, thread->inner_tid),
        .is_untraced = true,
        .is_confirmed = true,
    };
    return &untraced->items[untraced->count++];
}

struct inquiry {
    const struct shard_config *config;
    const struct waits_asker *asker;
    uint64_t now_ns;
    sleeper_vector untraced;
};

/* Takes the sleepers of one process. The latest stack says whose that is. */
static void look_into_process(struct inquiry *inquiry, struct sleeper *sleepers, size_t count) {
    uint64_t spent_ns = clock_now_ns(CLOCK_MONOTONIC) - inquiry->now_ns;
    struct runtimes *runtimes = inquiry->config->runtimes;
    CLEANUP(process_unrefp) struct process *process = NULL;
    const struct sleeper *latest = sleepers;
    struct process_waits found = {0};
    struct sampled_process sampled;

    for (size_t i = 0; i < count; i++)
        if (sleepers[i].stack->time_ns > latest->stack->time_ns)
            latest = &sleepers[i];
    if (spent_ns >= QUERY_PATIENCE_NS || !is_shown(inquiry->asker, latest->stack))
        return;
    process = processes_peek(inquiry->config->processes, latest->stack->pid, inquiry->now_ns);
    sampled = sample_in(latest->stack, process);
    if (!process ||
        !(may_wait_for_lock(sleepers, count, inquiry->now_ns) ||
          runtimes_know_locks(runtimes, process)) ||
        runtimes_find_holders(runtimes, &sampled,
                              MIN(PROCESS_PATIENCE_NS, QUERY_PATIENCE_NS - spent_ns), &found) < 0)
        return;
    VECTOR_FOREACH (thread, &found.threads) {
        struct sleeper *sleeper =
            find_sleeper(sleepers, count, name_beside(latest->own_name, thread->inner_tid));

        if (!sleeper && thread->lock)
            sleeper = add_untraced(&inquiry->untraced, latest, thread);
        if (sleeper && !sleeper->sleep.woken_ns)
            note_thread(sleeper, &found, thread);
    }
    vector_release(&found.threads);
}

/* Leaves the sleepers sorted by name. */
static void look_into_processes(struct waits *waits, struct inquiry *inquiry,
                                sleeper_vector *sleepers) {
    struct waiter waiter;

    vector_sort(sleepers, compare_processes);
    for (size_t first = 0, end = 0; first < sleepers->count; first = end) {
        while (end < sleepers->count &&
               sleepers->items[end].stack->pid == sleepers->items[first].stack->pid)
            end++;
        look_into_process(inquiry, sleepers->items + first, end - first);
    }
    VECTOR_FOREACH (sleeper, &inquiry->untraced) {
        sleeper->sleep.start_ns = waits->started_ns;
        if (vector_push(sleepers, *sleeper) < 0)
            free(sleeper->stack);
    }
    vector_release(&inquiry->untraced);
    vector_sort(sleepers, compare_names);
    for (size_t number = 0; waiters_next(&waits->waiters, &number, &waiter);) {
        struct sleeper *sleeper = find_sleeper(sleepers->items, sleepers->count, name_of(&waiter));

        if (sleeper)
            sleeper->is_confirmed = start_of(&waiter) == sleeper->sleep.start_ns;
    }
}

/* The owner's own sample if it is asleep too. Otherwise `awake` may be filled in. */
static const struct sample *find_owner(const sleeper_vector *sleepers,
                                       const struct sleeper *sleeper, struct sample *awake) {
    uint64_t name = name_beside(sleeper->own_name, sleeper->found.holder) ?: sleeper->owner_name;
    const struct sleeper *owner =
        name ? find_sleeper(sleepers->items, sleepers->count, name) : NULL;

    if (owner && (owner->stack->pid == sleeper->stack->pid || sleeper->site.flags & WAIT_SHARED))
        return owner->stack;
    *awake = (struct sample){
        .pid = sleeper->stack->pid,
        .tid = sleeper->holder_tid,
        .uid = sleeper->holder_uid,
        .flags = sleeper->stack->flags & SAMPLE_PRIVATE,
    };
    return awake->tid ? awake : NULL;
}

static void add_sleeper(struct shard *shard, const sleeper_vector *sleepers,
                        const struct sleeper *sleeper, uint64_t now_ns) {
    const struct sleep *sleep = &sleeper->sleep;
    uint64_t age_ns = now_ns - MIN(now_ns, sleep->woken_ns ?: sleep->start_ns);
    struct sample_wait wait = rows_wait_of_site(&sleeper->site, age_ns);
    struct sample awake;

    if (sleep->woken_ns)
        wait =
            (struct sample_wait){.reason = sleep->throttled ? REASON_THROTTLED : REASON_RUN_QUEUE};
    if (sleeper->found.lock)
        wait = (struct sample_wait){sleeper->found.lock, LOCK_FUTEX, REASON_LOCK,
                                    .name = sleeper->found.name};
    wait.owner = find_owner(sleepers, sleeper, &awake);
    awake.time_ns = sleeper->stack->time_ns = now_ns;
    sleeper->stack->flags |= sleeper->flags;
    rows_add(shard, sleep->woken_ns ? EVENT_RUN_QUEUE : EVENT_OFF_CPU, sleeper->stack, &wait, 1,
             age_ns);
}

int waits_add_current(struct waits *waits, struct shard *shard, const struct shard_config *config,
                      const struct waits_asker *asker, uint64_t now_ns) {
    CLEANUP(sleepers_release) sleeper_vector sleepers = {0};
    struct inquiry inquiry = {.config = config, .asker = asker, .now_ns = now_ns};

    if (!waits->loaded || waits->stopped_ns != UINT64_MAX)
        return 0;
    if (list_sleepers(waits, now_ns, &sleepers) < 0)
        return -ENOMEM;
    look_into_processes(waits, &inquiry, &sleepers);
    VECTOR_FOREACH (sleeper, &sleepers) {
        /* What was found may be of a later wait. */
        if (!sleeper->is_confirmed) {
            sleeper->found = (struct thread_wait){0};
            sleeper->holder_tid = 0;
            sleeper->flags = sleeper->sleep.on_runtime_lock ? 0 : SAMPLE_MAY_GIVE_UP;
        }
        if (sleeper->is_confirmed || !sleeper->is_untraced)
            add_sleeper(shard, &sleepers, sleeper, now_ns);
    }
    return 0;
}
