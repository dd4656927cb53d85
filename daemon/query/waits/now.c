#include "daemon/query/waits/now.h"

#include "common/clock.h"

/* Waiters are read one after another, so young waits can seem to form a cycle. */
#define DEADLOCK_AGE_NS (100 * NS_PER_MS)

struct thread {
    uint32_t waits_for; /* a task, or 0 */
    uint32_t visit;     /* the task from which a search first came here */
    bool deadlocked;
};

/* A thread waits for one other at most, so a search is one path, which may end in a cycle. */
static int find_cycles(struct current_waits *current, struct thread *threads) {
    const struct table *table = current->fold.selection.table;
    int r = 0;

    VECTOR_FOREACH (row, &table->rows)
        if (row->weight >= DEADLOCK_AGE_NS && !(row->key.flags & ROW_MAY_GIVE_UP))
            threads[row->key.task].waits_for = table->waits.items[row->key.wait].owner;
    for (uint32_t start = 1; start < table->tasks.count; start++) {
        uint32_t at = start;

        for (; at && !threads[at].visit; at = threads[at].waits_for)
            threads[at].visit = start;
        if (!at || threads[at].visit != start)
            continue;
        for (; !threads[at].deadlocked; at = threads[at].waits_for) {
            threads[at].deadlocked = true;
            r = r ?: vector_push(&current->deadlocks, table->tasks.items[at].tid);
        }
        r = r ?: vector_push(&current->deadlocks, 0);
    }
    return r;
}

struct stuck_wait {
    uint32_t pid, tid, task;
    bool has_holder;
};

static int compare_stuck(const void *left, const void *right) {
    const struct stuck_wait *a = left, *b = right;

    return COMPARE(a->pid, b->pid) ?: COMPARE(a->tid, b->tid);
}

/* Takes one process's. If it has a cycle, or all holders are known, that explains it better. */
static int add_stuck(struct current_waits *current, struct thread *threads,
                     const struct stuck_wait *waits, size_t count) {
    bool lacks_holder = false;
    int r = 0;

    for (size_t i = 0; i < count; i++) {
        if (threads[waits[i].task].deadlocked)
            return 0;
        lacks_holder |= !waits[i].has_holder;
    }
    if (!lacks_holder)
        return 0;
    for (size_t i = 0; i < count; i++) {
        threads[waits[i].task].deadlocked = true;
        r = r ?: vector_push(&current->deadlocks, waits[i].tid);
    }
    return r ?: vector_push(&current->deadlocks, 0);
}

/* Where no thread can run again, those that wait for locks are deadlocked, whoever holds them. */
static int find_stuck(struct current_waits *current, struct thread *threads) {
    const struct table *table = current->fold.selection.table;
    CLEANUP(vector_release) VECTOR(struct stuck_wait) stuck = {0};
    int r = 0;

    VECTOR_FOREACH (row, &table->rows) {
        const struct table_task *task = &table->tasks.items[row->key.task];
        struct stuck_wait wait = {task->pid, task->tid, row->key.task,
                                  table->waits.items[row->key.wait].owner};

        if (row->key.flags & ROW_STUCK && wait_row_reason(table, row) == REASON_LOCK)
            r = r ?: vector_push(&stuck, wait);
    }
    vector_sort(&stuck, compare_stuck);
    for (size_t first = 0, end = 0; first < stuck.count && r == 0; first = end) {
        while (end < stuck.count && stuck.items[end].pid == stuck.items[first].pid)
            end++;
        r = add_stuck(current, threads, stuck.items + first, end - first);
    }
    return r;
}

static int compare_oldest_first(const void *left, const void *right) {
    const struct current_wait *a = left, *b = right;

    return COMPARE(b->row->weight, a->row->weight) ?: COMPARE(a->row, b->row);
}

int current_waits_fold(struct query *query, struct current_waits *current) {
    struct fold_options options = {query->request->keys, .detail = DETAIL_THREAD, .offsets = true};
    struct filter filter = query->request->filter;
    uint32_t reasons = filter.reasons ?: ~REASON_BIT(REASON_IDLE);
    AUTO_FREE struct thread *threads = NULL;
    struct fold *fold = &current->fold;
    const struct table *table;
    int r;

    filter.reasons = REASONS_OF_WAITS;
    filter.since_ns = 0;
    filter.until_ns = UINT64_MAX;
    options.at_sites = true;
    r = fold_open(fold, query, &filter, options)
            ?: lock_identities_new(query, fold, &current->locks);
    if (r < 0)
        return r;
    table = fold->selection.table;
    threads = calloc(table->tasks.count, sizeof(*threads));
    if (!threads || find_cycles(current, threads) < 0 || find_stuck(current, threads) < 0)
        return -ENOMEM;
    VECTOR_FOREACH (row, &table->rows) {
        struct current_wait wait = {row, threads[row->key.task].deadlocked};

        if (!wait.deadlock && !(reasons & REASON_BIT(wait_row_reason(table, row))))
            continue;
        fold_count(fold, row);
        if (vector_push(&current->waits, wait) < 0)
            return -ENOMEM;
    }
    vector_sort(&current->waits, compare_oldest_first);
    return fold_finish(fold);
}

void current_waits_release(struct current_waits *current) {
    vector_release(&current->waits);
    vector_release(&current->deadlocks);
    lock_identities_free(current->locks);
    fold_release(&current->fold);
}
