/*
 * Starting goes from the readers to the writers: rings, then the hooks and side-band events, then
 * the scan of /proc, and sampling last, so that whatever a sample needs is known or on its way.
 * Stopping goes the other way, and loses nothing.
 */

#include "daemon/source/live/live.h"

#include <fcntl.h>

#include "common/io.h"
#include "common/log.h"
#include "daemon/source/live/live_private.h"

#define CPU_DIRECTORY "/sys/devices/system/cpu/"
#define UPKEEP_NS (4 * NS_PER_SECOND)
#define CURRENT_PATIENCE_NS (5 * NS_PER_SECOND)
#define RETRY_US 10000

/* A ring holds some tenths of a second of samples that carry their stacks. */
#define RING_BYTES_MAX (8 * MIB)
#define RING_BYTES_PER_HZ (2 * KIB)
/* Waits bring copied stacks too, so while those come in bursts a ring is sized for this rate. */
#define BURST_HZ 2048
#define ALL_RINGS_BYTES_MAX (128 * MIB)

static int read_cpu_list(const char *path, struct cpu_set *cpus, struct error *error) {
    CLEANUP(buffer_release) struct buffer text = {0};
    struct cpu_set parsed = {0};
    int result = io_read_file(AT_FDCWD, path, 64 * KIB, &text);

    if (result >= 0)
        result = cpu_set_parse(&parsed, buffer_text(&text));
    if (result < 0)
        return error_set(error, result, "cannot read %s: %m", path);
    *cpus = parsed;
    return 0;
}

static int wait_for_ring(struct worker *worker, uint64_t since_ns, struct error *error) {
    struct worker_progress progress = worker_wait_round(worker, since_ns);

    if (!progress.ring_bytes)
        return error_set(error, progress.ring_error, "cannot make a BPF ring buffer: %m");
    if (progress.ring_error)
        log_warning_errno(progress.ring_error, "cannot resize a BPF ring buffer: %m");
    return 0;
}

static void wake_workers(struct live *live) {
    LIVE_FOREACH_WORKER(worker, live)
    worker_wake(worker);
}

/* Has every worker do a round. After that, none refers to an event that was closed before. */
static int synchronize(struct live *live, struct error *error) {
    uint64_t now_ns = clock_now_ns(CLOCK_MONOTONIC);
    int result = 0;

    wake_workers(live);
    LIVE_FOREACH_WORKER(worker, live)
    result = wait_for_ring(worker, now_ns, error) ?: result;
    sampling_reclaim(&live->collection.sampling, now_ns);
    return result;
}

static int drain_workers(struct live *live, uint64_t deadline_ns) {
    uint64_t now_ns = clock_now_ns(CLOCK_MONOTONIC);
    uint64_t asked_ns = live->collection.drain_ns;
    bool complete = true;

    while (asked_ns < now_ns &&
           !atomic_compare_exchange_weak(&live->collection.drain_ns, &asked_ns, now_ns))
        continue;
    wake_workers(live);
    LIVE_FOREACH_WORKER(worker, live)
    complete &= worker_wait_drained(worker, now_ns, deadline_ns);
    return complete ? 0 : -ETIMEDOUT;
}

static size_t choose_ring_bytes(const struct live *live, uint64_t rate_hz) {
    size_t size = RING_BYTES_MIN;
    size_t workers = 0;

    LIVE_FOREACH_WORKER(worker, live)
    workers++;
    while (size < rate_hz * RING_BYTES_PER_HZ && size < RING_BYTES_MAX &&
           2 * size * workers <= ALL_RINGS_BYTES_MAX)
        size *= 2;
    return size;
}

/* For the events that are open or about to be. The workers follow in their next round. */
static void fit_rings(struct live *live) {
    uint64_t rate_hz = sampling_rate_hz(&live->collection.sampling);

    live->collection.burst_ring_bytes = choose_ring_bytes(live, MAX(rate_hz, BURST_HZ));
    live->collection.ring_bytes = choose_ring_bytes(live, rate_hz);
}

static int start_cpu(struct live *live, unsigned cpu, struct error *error) {
    int result = sideband_add_cpu(live->collection.sideband, cpu, error);
    struct worker *worker;

    if (result < 0)
        return result;
    if (!live->cpus[cpu].worker) {
        result = worker_new(&live->collection, cpu, result, &worker);
        if (result < 0)
            return error_set(error, result, "cannot start the worker for CPU %u: %m", cpu);
        live->cpus[cpu].worker = worker;
    }
    result = sideband_listen(live->collection.sideband, cpu, error);
    return result == -ENODEV ? 0 : result;
}

static int start_cpus(struct live *live, struct error *error) {
    struct cpu_set *online = &live->collection.sampling.cpus;
    struct cpu_set present;
    int result = read_cpu_list(CPU_DIRECTORY "online", online, error)
                     ?: read_cpu_list(CPU_DIRECTORY "present", &present, error);

    /* Inherited events cannot be added to later, so they cover the CPUs that may come online. */
    for (unsigned cpu = 0; cpu < live->collection.programs.cpu_count && result >= 0; cpu++) {
        if (cpu_set_has(online, cpu))
            result = start_cpu(live, cpu, error);
        else if (live->scope.pid && cpu_set_has(&present, cpu))
            result = sideband_add_cpu(live->collection.sideband, cpu, error);
    }
    return result < 0 ? result : synchronize(live, error);
}

static int follow_cpu(struct live *live, unsigned cpu, struct error *error) {
    bool online = cpu_set_has(&live->collection.sampling.cpus, cpu);
    int result = 0;

    if (online) {
        result = start_cpu(live, cpu, error) ?: wait_for_ring(live->cpus[cpu].worker, 1, error);
        /* Programs may have started there while nothing listened. */
        if (!live->scope.pid)
            processes_note_loss(live->collection.shard.processes, clock_now_ns(CLOCK_MONOTONIC));
    }
    if (live->counting)
        counting_reopen_cpu(live->counting, cpu, online);
    result = result ?: sampling_reopen_cpu(&live->collection.sampling, cpu, error);
    return result == -ENODEV ? 0 : result;
}

/* The kernel counts the steps of hotplug. A CPU that is halfway is seen again at its next step. */
static void follow_hotplug(struct live *live) {
    const struct programs *programs = &live->collection.programs;
    uint64_t steps = __atomic_load_n(&programs->settings->hotplug_steps, __ATOMIC_ACQUIRE);
    struct error *problem = &live->cpu_problem;
    struct error error;

    if (steps == live->hotplug_steps && !*problem->message)
        return;
    live->hotplug_steps = steps;
    *problem->message = '\0';
    for (unsigned cpu = 0; cpu < programs->cpu_count; cpu++) {
        steps = __atomic_load_n(&programs->cpus[cpu].hotplug_steps, __ATOMIC_ACQUIRE);
        if (steps == live->cpus[cpu].hotplug_steps)
            continue;
        if (read_cpu_list(CPU_DIRECTORY "online", &live->collection.sampling.cpus, &error) < 0 ||
            follow_cpu(live, cpu, &error) < 0) {
            error_format(problem, 0, "CPU %u is not sampled: %s", cpu, error.message);
            log_warning("%s", problem->message);
        } else {
            live->cpus[cpu].hotplug_steps = steps;
        }
    }
}

static bool counts_same(const struct counting *counting, const char *events) {
    return counting && events ? !strcmp(counting_events(counting), events) : !counting && !events;
}

static void *start_tracker(void *tracker) {
    tracker_configure(tracker, true);
    return NULL;
}

/* The verifier takes most of a start, so it checks the two tracers side by side. */
static void configure_tracers(struct collection *collection, const struct live_settings *settings,
                              bool off_cpu) {
    pthread_t thread;
    bool is_apart =
        settings->memory && pthread_create(&thread, NULL, start_tracker, collection->tracker) == 0;

    waits_configure(collection->waits, settings->locks, settings->waits || off_cpu);
    if (is_apart)
        pthread_join(thread, NULL);
    else
        tracker_configure(collection->tracker, settings->memory);
}

static int apply_settings(struct live *live, const struct live_settings *settings,
                          struct pmus *pmus, struct error *error) {
    struct live_session_request request = {.events = settings->events,
                                           .frequency_hz = settings->frequency_hz};
    bool recount = !counts_same(live->counting, settings->counted_events);
    CLEANUP(sampling_change_release) struct sampling_change change = {0};
    CLEANUP(counting_freep) struct counting *counting = NULL;
    struct collection *collection = &live->collection;
    int result = sampling_prepare(&collection->sampling, &request, pmus, &change, error);

    if (result >= 0 && recount && settings->counted_events)
        result = counting_new(settings->counted_events, pmus, &live->scope,
                              &collection->sampling.cpus, &collection->shard, &counting, error);
    if (result < 0)
        return result;

    fit_rings(live);
    synchronize(live, NULL);
    configure_tracers(collection, settings, change.off_cpu);
    sampling_commit(&change);
    if (recount) {
        counting_free(live->counting);
        live->counting = TAKE_PTR(counting);
    }
    live->fell_back = change.fell_back;
    live->left_out = change.left_out;
    live->off_cpu = change.off_cpu;
    return 0;
}

int live_reconfigure(struct live *live, const struct live_settings *settings, struct pmus *pmus,
                     struct error *error) {
    int result;

    LOCK_SCOPE(&live->mutex);
    result = apply_settings(live, settings, pmus, error);
    fit_rings(live);
    synchronize(live, NULL);
    return result;
}

static int share_maps(struct bpf_object *object, void *programs) {
    return programs_share_maps(programs, object);
}

static int make_collection(struct live *live, struct error *error) {
    struct collection *collection = &live->collection;
    struct programs *programs = &collection->programs;
    struct waits_config waits = {collection->shard.binaries, 0, share_maps, programs};
    int result = programs_load(programs, live->scope.pid, live->scope.cgroup_id, error);

    if (result < 0)
        return result;
    waits.cpu_count = programs->cpu_count;
    collection->sampling.programs = programs;
    collection->ring_bytes = RING_BYTES_MIN;
    live->cpus = calloc(programs->cpu_count, sizeof(*live->cpus));
    if (!live->cpus || waits_new(&waits, &collection->waits) < 0 ||
        tracker_new(programs, &collection->shard, &collection->tracker) < 0 ||
        runtimes_new(collection->shard.binaries, programs->runtime_tables,
                     &collection->shard.runtimes) < 0 ||
        publisher_new(&programs->tables, &collection->publisher) < 0 ||
        sideband_new(collection->shard.processes, collection->shard.binaries, programs->cpu_count,
                     live->scope.pid, &collection->sideband) < 0)
        return error_set(error, -ENOMEM, "cannot start collecting: %m");
    return 0;
}

int live_check_privilege(struct error *error) {
    return programs_check_privilege(error);
}

int live_new(const struct live_config *config, struct pmus *pmus, struct live **live,
             struct error *error) {
    CLEANUP(live_freep) struct live *made = calloc(1, sizeof(*made));
    struct process_scope scanned = {.pid = config->pid, .cgroup = config->cgroup};
    struct collection *collection;
    int result;

    if (!made)
        return error_set(error, -ENOMEM, "cannot start collecting: %m");
    pthread_mutex_init(&made->mutex, NULL);
    collection = &made->collection;
    collection->shard = config->shard;

    result = scope_init(&made->scope, config->pid, config->cgroup, error);
    if (result >= 0)
        result = make_collection(made, error);
    if (result >= 0)
        result = programs_attach_hooks(&collection->programs, error);
    if (result >= 0)
        result = start_cpus(made, error);
    if (result >= 0)
        result =
            scope_adopt_tasks(&made->scope, &collection->programs, collection->sideband, error);
    if (result >= 0)
        result = processes_scan(config->shard.processes, &scanned, error);
    if (result >= 0)
        result = apply_settings(made, &config->settings, pmus, error);
    if (result < 0)
        return result;
    if (made->fell_back)
        log_info("this machine cannot count cycles, so cpu-clock is sampled instead");
    *live = TAKE_PTR(made);
    return 0;
}

void live_free(struct live *live) {
    struct collection *collection;

    if (!live)
        return;
    collection = &live->collection;
    while (collection->sampling.open.count)
        sampling_close_session(&collection->sampling,
                               collection->sampling.open.items[0]->description.session);
    if (collection->waits)
        waits_configure(collection->waits, false, false);
    counting_free(live->counting);
    if (live->cpus) {
        /* Lets the files that the last samples need finish loading. */
        drain_workers(live, clock_now_ns(CLOCK_MONOTONIC) + 2 * NS_PER_SECOND);
        LIVE_FOREACH_WORKER(worker, live)
        worker_stop(worker);
        LIVE_FOREACH_WORKER(worker, live)
        worker_free(worker);
    }
    tracker_free(collection->tracker);
    waits_free(collection->waits);
    sampling_release(&collection->sampling);
    sideband_free(collection->sideband);
    runtimes_free(collection->shard.runtimes);
    publisher_free(collection->publisher);
    programs_release(&collection->programs);
    scope_release(&live->scope);
    pthread_mutex_destroy(&live->mutex);
    free(live->cpus);
    free(live);
}

int live_drain(struct live *live, uint64_t deadline_ns) {
    /* Whoever holds it may be waiting for workers; the counts are then at most a tick old. */
    if (pthread_mutex_trylock(&live->mutex) == 0) {
        if (live->counting)
            counting_read(live->counting, true);
        pthread_mutex_unlock(&live->mutex);
    }
    return drain_workers(live, deadline_ns);
}

void live_look_at_memory(struct live *live, uint64_t deadline_ns) {
    tracker_look(live->collection.tracker, deadline_ns);
}

int live_current_waits(struct live *live, const struct waits_asker *asker,
                       void (*sink)(struct table *table, void *userdata), void *userdata) {
    struct shard_config config = live->collection.shard;
    uint64_t now_ns = clock_now_ns(CLOCK_MONOTONIC), deadline_ns;
    CLEANUP(shard_freep) struct shard *shard = NULL;
    int result;

    config.sink = sink;
    config.userdata = userdata;
    result = shard_new(&config, &shard);
    if (result < 0)
        return result;
    shard_advance(shard, now_ns - 1);
    result = waits_add_current(live->collection.waits, shard, &config, asker, now_ns);
    /* The files of a process that was already stuck at the start may still be loading. */
    deadline_ns = clock_now_ns(CLOCK_MONOTONIC) + CURRENT_PATIENCE_NS;
    while (shard_oldest_pending_ns(shard) != UINT64_MAX &&
           clock_now_ns(CLOCK_MONOTONIC) < deadline_ns) {
        usleep(RETRY_US);
        shard_advance(shard, now_ns - 1);
    }
    shard_flush(shard, now_ns, true);
    return result;
}

static void do_upkeep(struct live *live, uint64_t now_ns) {
    struct collection *collection = &live->collection;
    uint64_t needed_ns = now_ns;
    uint64_t round_ns = now_ns;

    LIVE_FOREACH_WORKER(worker, live) {
        struct worker_progress progress = worker_progress(worker);

        needed_ns = MIN(needed_ns, progress.needed_ns);
        round_ns = MIN(round_ns, progress.round_ns);
    }
    sideband_drain(collection->sideband, now_ns);
    /* A sample is stamped a moment before it is in its ring. */
    processes_expire(collection->shard.processes, needed_ns - MIN(needed_ns, NS_PER_SECOND));
    runtimes_expire(collection->shard.runtimes, now_ns);
    publisher_expire(collection->publisher, now_ns);
    sampling_reclaim(&collection->sampling, round_ns);
    sampling_follow_limit(&collection->sampling);
}

static bool may_gain_cpu(const struct live *live) {
    for (unsigned cpu = 0; cpu < live->collection.programs.cpu_count; cpu++)
        if (!cpu_set_has(&live->collection.sampling.cpus, cpu))
            return true;
    return *live->cpu_problem.message;
}

bool live_tick(struct live *live) {
    uint64_t now_ns = clock_now_ns(CLOCK_MONOTONIC);
    bool is_eager;

    if (pthread_mutex_trylock(&live->mutex) != 0)
        return true;
    follow_hotplug(live);
    if (live->counting)
        counting_read(live->counting, false);
    if (now_ns >= live->next_upkeep_ns) {
        live->next_upkeep_ns = now_ns + UPKEEP_NS;
        do_upkeep(live, now_ns);
    }
    is_eager = live->counting || may_gain_cpu(live);
    pthread_mutex_unlock(&live->mutex);
    return is_eager;
}

int live_session_start(struct live *live, const struct live_session_request *request,
                       struct pmus *pmus, struct error *error) {
    LOCK_SCOPE(&live->mutex);
    CLEANUP(sampling_change_release) struct sampling_change change = {0};
    int result;

    synchronize(live, NULL);
    result = sampling_prepare(&live->collection.sampling, request, pmus, &change, error);
    if (result < 0)
        return result;
    fit_rings(live);
    synchronize(live, NULL);
    sampling_commit(&change);
    return 0;
}

void live_session_stop(struct live *live, uint32_t id) {
    LOCK_SCOPE(&live->mutex);
    sampling_close_session(&live->collection.sampling, id);
    fit_rings(live);
    wake_workers(live);
}
