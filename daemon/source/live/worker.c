/*
 * A worker runs in rounds. Each notes where the ring ends, then the time, applies side-band records
 * up to that time, and only then reads the ring up to that end: no sample is ahead of the records
 * that explain it. Only `progress` and `stopping` are shared.
 *
 * A ring is replaced by a thread of its own, since installing one waits for an RCU grace period.
 * Meanwhile the worker reads both. That thread shares `change`.
 *
 * It is not pinned, so that a CPU that is hogged or offline still has its ring read.
 */

#include "daemon/source/live/worker.h"

#include <malloc.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include "daemon/source/live/ring.h"

/* Samples that wait for a file are tried again after an eighth of their wait, within these. */
#define RETRY_MIN_NS (10 * NS_PER_MS)
#define RETRY_MAX_NS (100 * NS_PER_MS)
/* A ring stays large for this long after a burst of copied stacks. */
#define BURST_NS (10 * NS_PER_SECOND)
#define THREAD_STACK_BYTES (512 * KIB)

struct ring_change {
    size_t size; /* 0: there is none */
    pthread_t thread;
    struct ring *_Atomic ring;
    int result;
    atomic_bool is_done;
};

struct worker {
    struct intake intake;
    struct ring *ring;
    struct ring_change change;
    size_t wanted_ring_bytes;
    uint64_t burst_until_ns;
    int ring_error;
    uint64_t last_record_ns;
    uint64_t flushed_for_ns;
    uint64_t drained_ns;
    uint64_t drain_round_ns; /* when the latest drain was first served */
    int epoll_fd;
    int wake_fd;
    pthread_t thread;
    bool started;
    atomic_bool stopping;
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    struct worker_progress progress;
};

static int watch(struct worker *worker, int fd) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};

    return epoll_ctl(worker->epoll_fd, EPOLL_CTL_ADD, fd, &event) < 0 ? -errno : 0;
}

/* Returns the time up to which side-band was drained. */
static uint64_t read_ring(struct worker *worker) {
    struct ring *rings[] = {worker->ring, worker->change.ring};
    uint64_t ends[ARRAY_SIZE(rings)], now_ns;

    /* The new one first: once that has a record, the old one gets no more. */
    for (size_t i = ARRAY_SIZE(rings); i--;)
        ends[i] = rings[i] ? ring_end(rings[i]) : 0;
    now_ns = clock_now_ns(CLOCK_MONOTONIC);
    sideband_drain(worker->intake.collection->sideband, now_ns);
    for (size_t i = 0; i < ARRAY_SIZE(rings); i++)
        if (rings[i] && ring_consume(rings[i], ends[i], intake_record, &worker->intake))
            worker->last_record_ns = now_ns;
    return now_ns;
}

static void *install_ring(void *userdata) {
    struct worker *worker = userdata;
    struct programs *programs = &worker->intake.collection->programs;
    struct ring_change *change = &worker->change;
    struct ring *ring = NULL;

    change->result = ring_new(change->size, &ring);
    change->ring = ring;
    if (ring)
        change->result =
            watch(worker, ring->fd) ?: programs_set_ring(programs, worker->intake.cpu, ring->fd);
    change->is_done = true;
    return NULL;
}

static void finish_change(struct worker *worker) {
    struct ring_change *change = &worker->change;
    struct ring *unused;

    pthread_join(change->thread, NULL);
    read_ring(worker);
    worker->ring_error = change->result;
    unused = change->result < 0 ? change->ring : worker->ring;
    if (change->result >= 0)
        worker->ring = change->ring;
    if (unused)
        epoll_ctl(worker->epoll_fd, EPOLL_CTL_DEL, unused->fd, NULL);
    ring_free(unused);
    *change = (struct ring_change){0};
}

/* A round ends with a ring that is large enough for the events. Other changes need no waiting. */
static void fit_ring(struct worker *worker, uint64_t now_ns, bool last) {
    const struct collection *collection = worker->intake.collection;
    size_t least = collection->ring_bytes;
    size_t wanted =
        now_ns < worker->burst_until_ns ? MAX(collection->burst_ring_bytes, least) : least;
    bool must_wait = last || !worker->ring || worker->ring->size < least;
    struct ring_change *change = &worker->change;

    if (change->size && (change->is_done || must_wait))
        finish_change(worker);
    if (change->size || last || (worker->ring && wanted == worker->wanted_ring_bytes))
        return;
    change->size = worker->wanted_ring_bytes = wanted;
    worker->ring_error = -pthread_create(&change->thread, NULL, install_ring, worker);
    if (worker->ring_error)
        change->size = 0;
    else if (must_wait)
        finish_change(worker);
}

/*
 * A drain is a query's wait for recent samples. Some may still wait for a file, and the query may
 * time out first, so the shard is flushed both at once and when they are done.
 */
static void serve_drain(struct worker *worker, uint64_t drain_ns, uint64_t now_ns) {
    struct shard *shard = worker->intake.shard;
    bool is_new = drain_ns > worker->flushed_for_ns, complete;

    /* The waits in progress were counted in this round, and so are later than `drain_ns`. */
    if (is_new)
        worker->drain_round_ns = now_ns;
    complete = shard_oldest_pending_ns(shard) > worker->drain_round_ns;
    if (complete || is_new)
        shard_flush(shard, now_ns, false);
    worker->flushed_for_ns = drain_ns;
    if (complete)
        worker->drained_ns = drain_ns;
}

static void publish_progress(struct worker *worker, uint64_t began_ns) {
    struct worker_progress progress = {
        .round_ns = began_ns,
        .needed_ns = MIN(began_ns, shard_oldest_pending_ns(worker->intake.shard)),
        .drained_ns = worker->drained_ns,
        .ring_bytes = worker->ring ? worker->ring->size : 0,
        .ring_error = worker->ring_error,
        .totals = worker->intake.totals,
        .stored = shard_totals(worker->intake.shard),
    };

    LOCK_SCOPE(&worker->mutex);
    worker->progress = progress;
    pthread_cond_broadcast(&worker->changed);
}

static void run_round(struct worker *worker, bool last) {
    struct collection *collection = worker->intake.collection;
    uint64_t began_ns = clock_now_ns(CLOCK_MONOTONIC);
    uint64_t drain_ns = collection->drain_ns;
    uint64_t now_ns;

    now_ns = read_ring(worker);
    if (worker->intake.copied_bytes > collection->ring_bytes / 16)
        worker->burst_until_ns = now_ns + BURST_NS;
    /* The copies that waited for their files would stay resident. */
    if (worker->burst_until_ns && worker->burst_until_ns <= now_ns) {
        worker->burst_until_ns = 0;
        malloc_trim(0);
    }
    fit_ring(worker, now_ns, last);
    intake_finish(&worker->intake, now_ns, drain_ns);
    shard_advance(worker->intake.shard, now_ns);
    if (last)
        shard_flush(worker->intake.shard, now_ns, true);
    else if (drain_ns > worker->drained_ns)
        serve_drain(worker, drain_ns, now_ns);
    publish_progress(worker, began_ns);
}

/*
 * BPF announces the first record after RING_QUIET_NS without a wakeup. So a worker looks again on
 * its own only for the records that may come sooner, and when the shard's window ends.
 */
static int sleep_ms(const struct worker *worker) {
    uint64_t sleep_ns = SHARD_WINDOW_NS - clock_now_ns(CLOCK_REALTIME) % SHARD_WINDOW_NS;
    uint64_t waited_ns = worker->progress.round_ns - worker->progress.needed_ns;

    if (shard_oldest_pending_ns(worker->intake.shard) != UINT64_MAX)
        return MIN(MAX(waited_ns / 8, RETRY_MIN_NS), RETRY_MAX_NS) / NS_PER_MS;
    if (worker->progress.round_ns < worker->last_record_ns + RING_QUIET_NS)
        sleep_ns = MIN(sleep_ns, RING_QUIET_NS + RING_QUIET_NS / 8);
    return sleep_ns / NS_PER_MS + 1;
}

static void *run(void *userdata) {
    struct worker *worker = userdata;
    char name[16];

    snprintf(name, sizeof(name), "profd-cpu%u", worker->intake.cpu % CPU_SET_LIMIT);
    pthread_setname_np(pthread_self(), name);
    shard_advance(worker->intake.shard, clock_now_ns(CLOCK_MONOTONIC));
    while (!worker->stopping) {
        struct epoll_event events[3];

        run_round(worker, false);
        epoll_wait(worker->epoll_fd, events, ARRAY_SIZE(events), sleep_ms(worker));
    }
    run_round(worker, true);
    return NULL;
}

static int start_thread(struct worker *worker) {
    pthread_attr_t attributes;
    sigset_t signals;
    int result;

    sigfillset(&signals);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
    pthread_attr_setsigmask_np(&attributes, &signals);
    result = -pthread_create(&worker->thread, &attributes, run, worker);
    pthread_attr_destroy(&attributes);
    worker->started = result == 0;
    return result;
}

static void init_monotonic_condition(pthread_cond_t *condition) {
    pthread_condattr_t attributes;

    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

int worker_new(struct collection *collection, unsigned cpu, int sideband_fd,
               struct worker **worker) {
    struct worker *made = calloc(1, sizeof(*made));
    int result;

    if (!made)
        return -ENOMEM;
    pthread_mutex_init(&made->mutex, NULL);
    init_monotonic_condition(&made->changed);
    made->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    made->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    result = made->epoll_fd < 0 || made->wake_fd < 0 ? -errno : 0;
    result = result ?: watch(made, made->wake_fd) ?: watch(made, sideband_fd);
    result = result ?: intake_init(&made->intake, collection, cpu) ?: start_thread(made);
    if (result < 0) {
        worker_free(made);
        return result;
    }
    *worker = made;
    return 0;
}

void worker_stop(struct worker *worker) {
    worker->stopping = true;
    worker_wake(worker);
}

void worker_free(struct worker *worker) {
    if (!worker)
        return;
    if (worker->started) {
        worker_stop(worker);
        pthread_join(worker->thread, NULL);
    }
    intake_release(&worker->intake);
    ring_free(worker->ring);
    closep(&worker->wake_fd);
    closep(&worker->epoll_fd);
    pthread_cond_destroy(&worker->changed);
    pthread_mutex_destroy(&worker->mutex);
    free(worker);
}

/* The descriptor is watched for edges, so nobody has to read it. */
void worker_wake(struct worker *worker) {
    eventfd_write(worker->wake_fd, 1);
}

struct worker_progress worker_progress(struct worker *worker) {
    LOCK_SCOPE(&worker->mutex);
    return worker->progress;
}

struct worker_progress worker_wait_round(struct worker *worker, uint64_t since_ns) {
    LOCK_SCOPE(&worker->mutex);
    while (worker->progress.round_ns < since_ns)
        pthread_cond_wait(&worker->changed, &worker->mutex);
    return worker->progress;
}

bool worker_wait_drained(struct worker *worker, uint64_t drain_ns, uint64_t deadline_ns) {
    struct timespec deadline = timespec_from_ns(deadline_ns);
    int result = 0;

    LOCK_SCOPE(&worker->mutex);
    while (worker->progress.drained_ns < drain_ns && result == 0)
        result = pthread_cond_timedwait(&worker->changed, &worker->mutex, &deadline);
    return worker->progress.drained_ns >= drain_ns;
}
