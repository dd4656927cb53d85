#include "daemon/runtime/holders.h"

#include "daemon/formats/holders.h"
#include "daemon/process/threads.h"
#include "daemon/runtime/runtimes_private.h"

struct inquiry {
    struct loader_job job;
    struct runtimes *runtimes;
    struct owner owner;
    uint32_t pid;
    struct buffer request; /* a holders_request, or empty without a runtime */
    int memory_fd;
    struct blob answer;
    struct process_waits waits;
    int result;
};

/* Appends the runtime's facts to `facts`, unless that is NULL. */
static bool find_runtime(struct runtimes *runtimes, struct process *process, struct buffer *facts) {
    LOCK_SCOPE(&runtimes->lock);
    const struct watched *watched = map_get(&runtimes->watched, process_identity(process)->serial);
    const struct instance *instance = watched ? watched->instance : NULL;

    if (!instance || !runtime_table[instance->facts.kind]->find_holders)
        return false;
    if (facts)
        buffer_append(facts, &instance->facts, sizeof(instance->facts));
    return true;
}

bool runtimes_know_locks(struct runtimes *runtimes, struct process *process) {
    return find_runtime(runtimes, process, NULL);
}

static int ask_reader(struct reader *reader, void *userdata, struct error *error) {
    struct inquiry *inquiry = userdata;

    return reader_find_holders(reader, &inquiry->request, inquiry->memory_fd, &inquiry->answer,
                               error);
}

/* A record for each thread, or NULL. */
static const struct thread_lock *read_locks(struct inquiry *inquiry, const thread_states *threads) {
    AUTO_CLOSE int fd = -1;
    bool has_waiter = false;
    struct flat table;

    if (!inquiry->request.size)
        return NULL;
    VECTOR_FOREACH (thread, threads) {
        struct thread_lock asked = {.futex = thread->futex, .tid = thread->inner_tid};

        buffer_append(&inquiry->request, &asked, sizeof(asked));
        has_waiter |= thread->futex != 0;
    }
    if (!has_waiter || inquiry->request.failed)
        return NULL;
    fd = inquiry->memory_fd = owner_open_memory(inquiry->owner, inquiry->pid, NULL);
    if (fd < 0 ||
        owner_ask_reader(inquiry->runtimes, inquiry->owner, ask_reader, inquiry, NULL) < 0 ||
        holders_open(&table, inquiry->answer.bytes, inquiry->answer.size) < 0)
        return NULL;
    return table.count == threads->count ? table.records : NULL;
}

static void inquiry_run(struct loader_job *job) {
    struct inquiry *inquiry = (struct inquiry *)job;
    CLEANUP(vector_release) thread_states threads = {0};
    const struct thread_lock *locks;

    inquiry->result = threads_read(inquiry->pid, HOLDERS_THREADS_MAX, &threads);
    if (inquiry->result < 0)
        return;
    locks = read_locks(inquiry, &threads);
    for (size_t i = 0; i < threads.count && inquiry->result == 0; i++) {
        const struct thread_state *thread = &threads.items[i];
        struct thread_wait wait = {thread->tid, thread->inner_tid, thread->uid,
                                   .is_endless = thread->futex && !thread->is_timed};

        if (locks && locks[i].lock && thread_is_still(inquiry->pid, thread)) {
            wait.holder = locks[i].holder;
            wait.lock = locks[i].lock;
            static_assert(sizeof(wait.name) > sizeof(locks->name), "it needs a NUL");
            memcpy(wait.name, locks[i].name, sizeof(locks->name));
            wait.is_endless =
                locks[i].limit == LIMIT_OF_FUTEX ? wait.is_endless : locks[i].limit == LIMIT_NONE;
        }
        inquiry->result = vector_push(&inquiry->waits.threads, wait);
    }
    inquiry->waits.is_stuck = threads_are_stuck(inquiry->pid, &threads);
}

static void inquiry_destroy(struct loader_job *job) {
    struct inquiry *inquiry = (struct inquiry *)job;

    buffer_release(&inquiry->request);
    blob_release(&inquiry->answer);
    vector_release(&inquiry->waits.threads);
    free(inquiry);
}

int runtimes_find_holders(struct runtimes *runtimes, const struct sampled_process *sampled,
                          uint64_t timeout_ns, struct process_waits *waits) {
    const struct process_identity *identity = process_identity(sampled->process);
    struct inquiry *inquiry = malloc(sizeof(*inquiry));
    int result;

    if (!inquiry)
        return -ENOMEM;
    *inquiry = (struct inquiry){
        .job = {.run = inquiry_run,
                .destroy = inquiry_destroy,
                .group = hash_pair(identity->serial, identity->pid)},
        .runtimes = runtimes,
        .owner = sampled->owner,
        .pid = identity->pid,
    };
    find_runtime(runtimes, sampled->process, &inquiry->request);
    result = loader_call(runtimes->loader, &inquiry->job, timeout_ns);
    if (result < 0)
        return result;
    result = process_has_ended(sampled->process) ? -ESRCH : inquiry->result;
    if (result == 0) {
        *waits = inquiry->waits;
        inquiry->waits = (struct process_waits){0};
    }
    inquiry_destroy(&inquiry->job);
    return result;
}
