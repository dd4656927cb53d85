/*
 * Reading a process's arguments faults its memory in, which lasts as long as a stalled mount or a
 * userfaultfd handler likes. So the threads here touch nothing but this object, which each of them
 * holds a reference to, and another one is started when the queue has stood still for a while.
 */

#include "daemon/process/prober.h"

#include <signal.h>

#include "common/clock.h"
#include "daemon/process/cgroup_path.h"

#define MAX_THREADS 32
#define MAX_WAITING 4096
#define STALL_NS (250 * NS_PER_MS)
#define THREAD_STACK_SIZE (256 * KIB)

struct probe_queue {
    struct probe *first;
    struct probe *last;
    size_t count;
};

struct prober {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    struct probe_queue waiting;
    struct probe_queue done;
    pthread_t threads[MAX_THREADS];
    unsigned thread_count;
    unsigned busy_count;
    unsigned references;
    uint64_t moved_ns;
    bool is_stopping;
};

static void queue_push(struct probe_queue *queue, struct probe *probe) {
    probe->next = NULL;
    *(queue->count++ ? &queue->last->next : &queue->first) = probe;
    queue->last = probe;
}

static struct probe *queue_pop(struct probe_queue *queue) {
    struct probe *probe = queue->first;

    if (probe) {
        queue->first = probe->next;
        queue->count--;
    }
    return probe;
}

void probe_free(struct probe *probe) {
    snapshot_vector_release(&probe->snapshots);
    cgroup_listing_release(&probe->cgroups);
    free((char *)probe->scope.cgroup);
    free(probe);
}

static int probe_run(struct probe *probe) {
    const char *root;

    if (probe->kind == PROBE_PROCESS)
        return procfs_read_process(probe->scope.pid, true, &probe->snapshots);
    if (probe->kind == PROBE_ARGUMENTS)
        return procfs_read_arguments(probe->scope.pid, &probe->snapshots);
    if (probe->kind == PROBE_SCOPE)
        return procfs_read_scope(&probe->scope, &probe->snapshots, NULL);
    root = cgroup_mount_point();
    return root ? cgroup_list(root, &probe->cgroups) : 0;
}

static void prober_unref_and_unlock(struct prober *prober) {
    bool is_last = --prober->references == 0;
    struct probe *probe;

    pthread_mutex_unlock(&prober->lock);
    if (!is_last)
        return;
    while ((probe = queue_pop(&prober->waiting) ?: queue_pop(&prober->done)))
        probe_free(probe);
    pthread_cond_destroy(&prober->wake);
    pthread_mutex_destroy(&prober->lock);
    free(prober);
}

static void *prober_thread(void *userdata) {
    struct prober *prober = userdata;

    pthread_setname_np(pthread_self(), "profd-proc");
    pthread_mutex_lock(&prober->lock);
    while (!prober->is_stopping) {
        struct probe *probe = queue_pop(&prober->waiting);

        if (!probe) {
            pthread_cond_wait(&prober->wake, &prober->lock);
            continue;
        }
        prober->moved_ns = probe->begun_ns = clock_now_ns(CLOCK_MONOTONIC);
        prober->busy_count++;
        pthread_mutex_unlock(&prober->lock);
        probe->result = probe_run(probe);
        pthread_mutex_lock(&prober->lock);
        prober->busy_count--;
        probe->finished_ns = clock_now_ns(CLOCK_MONOTONIC);
        queue_push(&prober->done, probe);
    }
    prober_unref_and_unlock(prober);
    return NULL;
}

/* Starts a thread if work is waiting and every thread is stuck. A failure is retried next time. */
static void prober_ensure_progress(struct prober *prober) {
    pthread_attr_t attributes;
    sigset_t all;
    uint64_t now_ns;

    if (!prober->waiting.count || prober->busy_count < prober->thread_count ||
        prober->thread_count == MAX_THREADS)
        return;
    now_ns = clock_now_ns(CLOCK_MONOTONIC);
    if (prober->thread_count && now_ns < prober->moved_ns + STALL_NS)
        return;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_SIZE);
    pthread_attr_setsigmask_np(&attributes, &all);
    if (!pthread_create(&prober->threads[prober->thread_count], &attributes, prober_thread,
                        prober)) {
        prober->thread_count++;
        prober->references++;
    }
    pthread_attr_destroy(&attributes);
}

int prober_new(struct prober **out) {
    struct prober *prober = malloc(sizeof(*prober));

    if (!prober)
        return -ENOMEM;
    *prober = (struct prober){
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
        .references = 1,
    };
    *out = prober;
    return 0;
}

void prober_free(struct prober *prober) {
    struct timespec deadline = timespec_from_ns(clock_now_ns(CLOCK_REALTIME) + NS_PER_SECOND);

    if (!prober)
        return;
    pthread_mutex_lock(&prober->lock);
    prober->is_stopping = true;
    pthread_cond_broadcast(&prober->wake);
    pthread_mutex_unlock(&prober->lock);
    for (unsigned i = 0; i < prober->thread_count; i++)
        if (pthread_timedjoin_np(prober->threads[i], NULL, &deadline) != 0)
            pthread_detach(prober->threads[i]);
    pthread_mutex_lock(&prober->lock);
    prober_unref_and_unlock(prober);
}

int prober_request(struct prober *prober, enum probe_kind kind, const struct process_scope *scope) {
    LOCK_SCOPE(&prober->lock);
    AUTO_FREE struct probe *probe = NULL;

    if ((kind == PROBE_PROCESS || kind == PROBE_ARGUMENTS) && prober->waiting.count >= MAX_WAITING)
        return -EBUSY;
    probe = calloc(1, sizeof(*probe));
    if (!probe)
        return -ENOMEM;
    probe->kind = kind;
    probe->scope.pid = scope ? scope->pid : 0;
    if (scope && scope->cgroup && !(probe->scope.cgroup = strdup(scope->cgroup)))
        return -ENOMEM;
    queue_push(&prober->waiting, TAKE_PTR(probe));
    prober_ensure_progress(prober);
    pthread_cond_signal(&prober->wake);
    return 0;
}

struct probe *prober_take(struct prober *prober, uint64_t time_ns) {
    LOCK_SCOPE(&prober->lock);

    prober_ensure_progress(prober);
    if (!prober->done.first || prober->done.first->finished_ns > time_ns)
        return NULL;
    return queue_pop(&prober->done);
}
