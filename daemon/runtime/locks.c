#include "daemon/runtime/locks.h"

#include "common/cleanup.h"
#include "daemon/runtime/runtime.h"

#define LOCKS_RATION (4 * (uint64_t)MEMORY_RATION)

static int compare_tids(const void *left, const void *right) {
    const struct thread_lock *a = left, *b = right;

    return COMPARE(a->tid, b->tid);
}

struct thread_lock *thread_locks_find(const struct thread_locks *threads, uint32_t tid) {
    return bsearch(&(struct thread_lock){.tid = tid}, threads->items, threads->count,
                   sizeof(*threads->items), compare_tids);
}

/* Returns whether it has found a lock. A search that was cut short may have missed a rival. */
static bool look(const struct holders_request *request, int memory_fd,
                 struct thread_locks threads) {
    struct memory_cache cache;
    struct memory memory = {.fd = memory_fd, .ration = LOCKS_RATION, .cache = &cache};
    bool has_found = false;

    memory_forget(&memory);
    memcpy(threads.items, request->threads, threads.count * sizeof(*threads.items));
    runtime_table[request->facts.kind]->find_holders(&request->facts, &memory, &threads);
    VECTOR_FOREACH (thread, &threads)
        has_found |= thread->lock != 0;
    return has_found && memory.ration;
}

/* The process runs on while it is read, so an answer counts only if a second look agrees. */
int runtime_find_holders(const struct holders_request *request, size_t size, int memory_fd,
                         struct buffer *out) {
    size_t count = (size - MIN(size, sizeof(*request))) / sizeof(*request->threads);
    AUTO_FREE struct thread_lock *first = NULL;
    struct thread_lock *second;
    bool has_found;

    if (!count || request->facts.kind == RUNTIME_NONE ||
        request->facts.kind >= RUNTIME_KIND_COUNT ||
        !runtime_table[request->facts.kind]->find_holders)
        return -EPROTO;
    first = calloc(2 * count, sizeof(*first));
    if (!first)
        return -ENOMEM;
    second = first + count;
    has_found = look(request, memory_fd, (struct thread_locks){first, count}) &&
                look(request, memory_fd, (struct thread_locks){second, count});
    for (size_t i = 0; i < count; i++)
        if (!has_found || first[i].holder != second[i].holder || first[i].lock != second[i].lock)
            first[i] = request->threads[i];
    return flat_write(&(struct flat){.records = first, .count = count}, FLAT_HOLDERS,
                      sizeof(*first), out);
}
