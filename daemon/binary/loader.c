/*
 * One mutex guards the queues, the list of running jobs and the counts; jobs run and are destroyed
 * without it. A group admits a few jobs to the ready queue, and the end of one admits the next.
 * Threads are detached, start when a job is ready and none is idle, and leave when idle. A job goes
 * to the one that has been idle least, or a trickle of jobs would keep all of a burst's threads.
 */

#include "daemon/binary/loader.h"

#include <sys/queue.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/map.h"

#define THREADS_MAX 128
#define QUEUED_MAX 65536
#define IDLE_NS (5 * NS_PER_SECOND)
#define STOP_NS (2 * NS_PER_SECOND)

struct queue {
    struct loader_job *first;
    struct loader_job *last;
};

/* It exists while it has jobs. */
struct group {
    unsigned admitted;
    struct queue waiting;
};

struct idler {
    LIST_ENTRY(idler) link;
    pthread_cond_t work;
    bool is_woken; /* and so no longer listed */
};

struct loader {
    pthread_mutex_t lock;
    pthread_cond_t progress;
    struct map groups;
    struct queue ready;
    struct loader_job *running;
    unsigned queued;
    unsigned threads;
    LIST_HEAD(, idler) idlers; /* the latest first */
    bool stopping;
};

int loader_new(struct loader **out) {
    struct loader *loader = calloc(1, sizeof(*loader));

    if (!loader)
        return -ENOMEM;
    pthread_mutex_init(&loader->lock, NULL);
    pthread_cond_init(&loader->progress, NULL);
    *out = loader;
    return 0;
}

static bool wait_until(struct loader *loader, pthread_cond_t *condition, uint64_t deadline_ns) {
    struct timespec deadline = timespec_from_ns(deadline_ns);

    return pthread_cond_clockwait(condition, &loader->lock, CLOCK_MONOTONIC, &deadline) == 0;
}

static void queue_push(struct queue *queue, struct loader_job *job) {
    job->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = job;
    queue->last = job;
}

static struct loader_job *queue_pop(struct queue *queue) {
    struct loader_job *job = queue->first;

    if (job)
        queue->first = job->next;
    return job;
}

static struct loader_job *take_job(struct loader *loader) {
    struct loader_job *job = queue_pop(&loader->ready);

    if (!job)
        return NULL;
    loader->queued--;
    job->started_ns = clock_now_ns(CLOCK_MONOTONIC);
    job->next = loader->running;
    loader->running = job;
    return job;
}

/* The calling thread looks at the ready queue next, so nobody needs waking. */
static void admit_next(struct loader *loader, uint64_t id) {
    struct group *group = map_get(&loader->groups, id);
    struct loader_job *job = queue_pop(&group->waiting);

    if (job)
        queue_push(&loader->ready, job);
    else if (--group->admitted == 0)
        free(map_remove(&loader->groups, id));
}

/* Called and returns with the lock held. */
static void run_job(struct loader *loader, struct loader_job *job) {
    struct loader_job **link = &loader->running;

    pthread_mutex_unlock(&loader->lock);
    job->run(job);
    pthread_mutex_lock(&loader->lock);
    while (*link != job)
        link = &(*link)->next;
    *link = job->next;
    admit_next(loader, job->group);
    job->finished = true;
    if (job->awaited) {
        pthread_cond_broadcast(&loader->progress);
        return;
    }
    pthread_mutex_unlock(&loader->lock);
    job->destroy(job);
    pthread_mutex_lock(&loader->lock);
}

static bool wait_for_work(struct loader *loader) {
    uint64_t deadline_ns = clock_now_ns(CLOCK_MONOTONIC) + IDLE_NS;
    struct idler idler = {.work = PTHREAD_COND_INITIALIZER};

    LIST_INSERT_HEAD(&loader->idlers, &idler, link);
    while (!idler.is_woken && wait_until(loader, &idler.work, deadline_ns))
        ;
    if (!idler.is_woken)
        LIST_REMOVE(&idler, link);
    pthread_cond_destroy(&idler.work);
    return idler.is_woken;
}

static bool wake_idler(struct loader *loader) {
    struct idler *idler = LIST_FIRST(&loader->idlers);

    if (!idler)
        return false;
    LIST_REMOVE(idler, link);
    idler->is_woken = true;
    pthread_cond_signal(&idler->work);
    return true;
}

static void *thread_main(void *argument) {
    struct loader *loader = argument;

    pthread_detach(pthread_self());
    pthread_setname_np(pthread_self(), "profd-loader");
    LOCK_SCOPE(&loader->lock);
    while (!loader->stopping) {
        struct loader_job *job = take_job(loader);

        if (job)
            run_job(loader, job);
        else if (!wait_for_work(loader))
            break;
    }
    loader->threads--;
    pthread_cond_broadcast(&loader->progress);
    return NULL;
}

static int find_thread(struct loader *loader) {
    pthread_t thread;
    int r = 0;

    if (!wake_idler(loader) && loader->threads < THREADS_MAX) {
        r = -pthread_create(&thread, NULL, thread_main, loader);
        loader->threads += r == 0;
    }
    return loader->threads ? 0 : r;
}

static int enqueue(struct loader *loader, struct loader_job *job) {
    struct group *group = map_get(&loader->groups, job->group);
    int r;

    if (loader->stopping)
        return -ESHUTDOWN;
    if (group && group->admitted == LOADER_THREADS_PER_GROUP) {
        if (loader->queued >= QUEUED_MAX)
            return -ENOBUFS;
        queue_push(&group->waiting, job);
        loader->queued++;
        return 0;
    }
    r = find_thread(loader);
    if (r < 0)
        return r;
    group = map_ensure(&loader->groups, job->group, sizeof(*group));
    if (!group)
        return -ENOMEM;
    group->admitted++;
    queue_push(&loader->ready, job);
    loader->queued++;
    return 0;
}

int loader_submit(struct loader *loader, struct loader_job *job) {
    int r;

    pthread_mutex_lock(&loader->lock);
    r = enqueue(loader, job);
    pthread_mutex_unlock(&loader->lock);
    if (r < 0)
        job->destroy(job);
    return r;
}

static bool group_has_stalled(const struct loader *loader, uint64_t group) {
    for (const struct loader_job *job = loader->running; job; job = job->next)
        if (job->group == group && !job->awaited)
            return true;
    return false;
}

int loader_call(struct loader *loader, struct loader_job *job, uint64_t timeout_ns) {
    uint64_t deadline_ns = clock_now_ns(CLOCK_MONOTONIC) + timeout_ns;
    int r;

    pthread_mutex_lock(&loader->lock);
    job->awaited = true;
    r = group_has_stalled(loader, job->group) ? -ETIMEDOUT : enqueue(loader, job);
    while (r == 0 && !job->finished && job->awaited &&
           wait_until(loader, &loader->progress, deadline_ns))
        ;
    if (r == 0 && job->awaited) {
        r = job->finished ? 0 : -ETIMEDOUT;
        job->awaited = false;
        pthread_mutex_unlock(&loader->lock);
        return r;
    }
    /* It was refused, or abandoned by loader_free(). */
    pthread_mutex_unlock(&loader->lock);
    job->destroy(job);
    return r ?: -ECANCELED;
}

unsigned loader_count_older(struct loader *loader, uint64_t age_ns) {
    unsigned count = 0;

    LOCK_SCOPE(&loader->lock);
    for (const struct loader_job *job = loader->running; job; job = job->next)
        count += clock_now_ns(CLOCK_MONOTONIC) - job->started_ns > age_ns;
    return count;
}

bool loader_is_stopping(struct loader *loader) {
    LOCK_SCOPE(&loader->lock);
    return loader->stopping;
}

/* Empties a queue. A job that somebody waits for goes back to them, to be destroyed. */
static void abandon(struct queue *queue, struct queue *abandoned) {
    for (struct loader_job *job; (job = queue_pop(queue));) {
        if (!job->awaited)
            queue_push(abandoned, job);
        job->awaited = false;
    }
}

bool loader_free(struct loader *loader) {
    uint64_t deadline_ns = clock_now_ns(CLOCK_MONOTONIC) + STOP_NS;
    struct queue abandoned = {0};
    bool ended;

    if (!loader)
        return true;
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    abandon(&loader->ready, &abandoned);
    MAP_FOREACH (entry, &loader->groups)
        abandon(&((struct group *)entry->value)->waiting, &abandoned);
    pthread_cond_broadcast(&loader->progress);
    while (wake_idler(loader))
        ;
    while (loader->threads && wait_until(loader, &loader->progress, deadline_ns))
        ;
    ended = !loader->threads;
    pthread_mutex_unlock(&loader->lock);

    for (struct loader_job *job; (job = queue_pop(&abandoned));)
        job->destroy(job);
    if (ended) {
        map_release_with_values(&loader->groups);
        free(loader);
    }
    return ended;
}
