#include "daemon/shard/shard.h"

#include "daemon/binary/binaries.h"
#include "daemon/shard/resolve.h"

/* Room for some 20,000 samples with their copied stacks, which only a burst of new files needs. */
#define PENDING_MAX_BYTES (32 * MIB)
/* NTP slews both clocks alike, so only a step or a suspend moves one against the other this far. */
#define CLOCK_STEP_NS (50 * NS_PER_MS)
/* A thread's waits are counted within this time. An older stack is of an exec seen late. */
#define LATE_WAITS_NS (2 * NS_PER_SECOND)
#define RECORDING_PATIENCE_NS (2 * NS_PER_MINUTE)

struct pending_sample {
    struct pooled_sample *sample;
    size_t size;
    uint64_t time_ns;
    struct process *process;
    struct binary *binary; /* what it waits for; NULL if that is the names of frames */
};

struct shard {
    struct shard_config config;
    struct resolver resolver, owner_resolver;
    VECTOR(struct window) windows;
    VECTOR(struct pending_sample) pending; /* oldest first */
    size_t pending_bytes;                  /* but for `stacks` */
    struct stack_pool stacks;
    int64_t wall_offset_ns;
    bool started;
    uint64_t advanced_ns;
    atomic_uint_fast64_t samples, failed;
};

/* A thread that is preempted between the readings would see a step, so they are bracketed. */
static int64_t read_wall_offset(void) {
    for (unsigned attempt = 0;; attempt++) {
        uint64_t before_ns = clock_now_ns(CLOCK_MONOTONIC);
        uint64_t wall_ns = clock_now_ns(CLOCK_REALTIME);

        if (clock_now_ns(CLOCK_MONOTONIC) - before_ns < NS_PER_MS / 10 || attempt == 8)
            return (int64_t)(wall_ns - before_ns);
    }
}

int shard_new(const struct shard_config *config, struct shard **out) {
    struct shard *shard = calloc(1, sizeof(*shard));

    if (!shard)
        return -ENOMEM;
    shard->config = *config;
    shard->config.tick_ns = config->tick_ns ? config->tick_ns : NS_PER_SECOND;
    shard->resolver.processes = config->processes;
    shard->resolver.binaries = config->binaries;
    shard->resolver.runtimes = config->runtimes;
    shard->owner_resolver = shard->resolver;
    shard->resolver.owner = &shard->owner_resolver;
    shard->wall_offset_ns = config->recording ? config->wall_offset_ns : read_wall_offset();
    *out = shard;
    return 0;
}

static void pending_release(struct shard *shard, struct pending_sample *pending) {
    shard->pending_bytes -= pending->size;
    pooled_sample_free(pending->sample, &shard->stacks);
    process_unref(pending->process);
    binary_unref(pending->binary);
}

void shard_free(struct shard *shard) {
    if (!shard)
        return;
    VECTOR_FOREACH (pending, &shard->pending)
        pending_release(shard, pending);
    vector_release(&shard->pending);
    VECTOR_FOREACH (window, &shard->windows)
        window_release(window);
    vector_release(&shard->windows);
    resolver_release(&shard->resolver);
    resolver_release(&shard->owner_resolver);
    free(shard);
}

static uint64_t wall_time(const struct shard *shard, uint64_t time_ns) {
    return time_ns + (uint64_t)shard->wall_offset_ns;
}

/* The open window for a time, or NULL without memory. It moves when another opens or closes. */
static struct window *find_window(struct shard *shard, uint64_t wall_ns, uint32_t session) {
    uint64_t start_ns = wall_ns - wall_ns % SHARD_WINDOW_NS;
    struct window opened;

    VECTOR_FOREACH (window, &shard->windows)
        if (window->table->start_ns == start_ns && window->table->session == session)
            return window;
    if (vector_reserve(&shard->windows, 1) < 0 ||
        window_open(&opened, shard->config.processes, start_ns, shard->config.tick_ns, session) < 0)
        return NULL;
    shard->windows.items[shard->windows.count] = opened;
    return &shard->windows.items[shard->windows.count++];
}

static uint32_t find_tick(const struct window *window, uint64_t wall_ns) {
    return (wall_ns - window->table->start_ns) / window->table->tick_ns;
}

/* The last window takes its place. */
static void hand_on(struct shard *shard, struct window *window) {
    shard->config.sink(window_close(window), shard->config.userdata);
    *window = shard->windows.items[--shard->windows.count];
}

static void hand_on_ended(struct shard *shard, uint64_t wall_ns) {
    for (size_t i = shard->windows.count; i-- > 0;)
        if (wall_ns == UINT64_MAX ||
            shard->windows.items[i].table->start_ns + SHARD_WINDOW_NS <= wall_ns)
            hand_on(shard, &shard->windows.items[i]);
}

void shard_count(struct shard *shard, uint64_t time_ns, uint32_t session, const char *name,
                 uint64_t amount) {
    uint64_t wall_ns = wall_time(shard, time_ns);
    struct window *window = find_window(shard, wall_ns, session);

    if (window)
        table_add_counter(window->table, find_tick(window, wall_ns), name, amount);
}

void shard_count_lost(struct shard *shard, uint64_t time_ns, const struct sample_event *event,
                      uint64_t amount) {
    char name[512];

    snprintf(name, sizeof(name), "lost:%s", event->name);
    shard_count(shard, time_ns, event->session, name, amount);
}

static void count_failure(struct shard *shard, const struct sample *sample) {
    shard->failed += sample->count;
    shard_count_lost(shard, sample->time_ns, sample->event, sample->count);
}

static void add_to_tick(struct shard *shard, const struct sample *sample) {
    uint64_t wall_ns = wall_time(shard, sample->time_ns);
    struct window *window = find_window(shard, wall_ns, sample->event->session);

    shard->resolver.sample = sample;
    if (!window || resolver_add_rows(&shard->resolver, window, find_tick(window, wall_ns)) < 0) {
        count_failure(shard, sample);
        return;
    }
    if (sample->event->kind == EVENT_SAMPLED && !sample->event->session)
        shard->samples += sample->count;
    if (shard->config.max_bytes && window_bytes(window) > shard->config.max_bytes)
        hand_on(shard, window);
}

/* Gives each tick of a wait's span its share. The last gets the rest, as a single wait's count. */
static void add_resolved(struct shard *shard, const struct sample *sample) {
    static const struct table_spread no_spread;
    uint64_t span_ns = sample->wait ? MIN(sample->wait->span_ns, sample->time_ns) : 0;
    struct sample rest = *sample;

    while (span_ns) {
        uint64_t from_ns = sample->time_ns - span_ns, tick_ns = shard->config.tick_ns;
        uint64_t slice_ns = tick_ns - wall_time(shard, from_ns) % tick_ns;
        struct sample_wait wait = *sample->wait;
        struct sample slice = rest;

        if (slice_ns > span_ns)
            break;
        wait.spread = wait.spread ? &no_spread : NULL;
        slice.wait = &wait;
        slice.time_ns = from_ns;
        slice.count = rest.count > 1 ? (unsigned __int128)rest.count * slice_ns / span_ns : 0;
        slice.weight = (unsigned __int128)rest.weight * slice_ns / span_ns;
        add_to_tick(shard, &slice);
        rest.count -= slice.count;
        rest.weight -= slice.weight;
        span_ns -= slice_ns;
    }
    add_to_tick(shard, &rest);
    shard->resolver.sample = sample;
}

/*
 * Adds the sample, unless it `may_wait` and has to. Then `binary` gets a reference to the one that
 * is loading, if that is the reason.
 */
static bool try_add(struct shard *shard, const struct sample *sample, struct process *process,
                    bool may_wait, struct binary **binary) {
    const struct sample *owner = sample->wait ? sample->wait->owner : NULL;
    CLEANUP(process_unrefp) struct process *owning = NULL;
    struct binary *pending;
    int r = resolver_begin(&shard->resolver, sample, process, &pending);

    if (r >= 0 && owner && !(r && may_wait)) {
        owning = (owner->user_count ? processes_find : processes_peek)(shard->config.processes,
                                                                       owner->pid, owner->time_ns);
        r = resolver_begin(&shard->owner_resolver, owner, owning, &pending);
    }
    may_wait &= r > 0;
    *binary = may_wait && pending ? binary_ref(pending) : NULL;
    if (r < 0)
        count_failure(shard, sample);
    else if (!may_wait)
        add_resolved(shard, sample);
    resolver_end(&shard->resolver);
    resolver_end(&shard->owner_resolver);
    return !may_wait;
}

static bool keep_back(struct shard *shard, const struct sample *sample, struct process *process,
                      struct binary *binary) {
    struct pending_sample pending = {.time_ns = sample->time_ns};

    if (vector_reserve(&shard->pending, 1) < 0)
        return false;
    pending.sample = sample_pool(sample, &shard->stacks, &pending.size);
    if (!pending.sample)
        return false;
    pending.process = process_ref(process);
    pending.binary = binary ? binary_ref(binary) : NULL;
    shard->pending.items[shard->pending.count++] = pending;
    shard->pending_bytes += pending.size;
    return true;
}

void shard_add(struct shard *shard, const struct sample *sample) {
    CLEANUP(process_unrefp) struct process *process = NULL;
    bool may_wait = shard->pending_bytes + shard->stacks.bytes < PENDING_MAX_BYTES;

    if (!(sample->flags & SAMPLE_IN_IRQ))
        process = processes_find(shard->config.processes, sample->pid, sample->time_ns);
    /* Waits that are counted after an exec are still the earlier program's, and its user's. */
    if (process && sample->stack_ns && sample->stack_ns < process_born_ns(process) &&
        sample->time_ns < process_born_ns(process) + LATE_WAITS_NS) {
        struct sample earlier = *sample;

        earlier.time_ns = process_born_ns(process) - 1;
        shard_add(shard, &earlier);
        return;
    }
    for (;;) {
        CLEANUP(binary_unrefp) struct binary *pending = NULL;

        if (try_add(shard, sample, process, may_wait, &pending))
            return;
        if (shard->config.recording)
            may_wait = binary_wait(pending, clock_now_ns(CLOCK_MONOTONIC) +
                                                RECORDING_PATIENCE_NS) != BINARY_PENDING;
        else if (keep_back(shard, sample, process, pending))
            return;
        else
            may_wait = false;
    }
}

/* Returns whether it was added. */
static bool retry(struct shard *shard, struct pending_sample *pending, bool may_wait,
                  uint64_t now_ns) {
    AUTO_FREE struct sample *sample = NULL;

    if (may_wait && pending->binary &&
        (binary_is_loading(pending->binary, now_ns) ||
         binary_is_awaited(pending->binary, pending->time_ns)))
        return false;
    sample = sample_unpool(pending->sample);
    if (!sample)
        return false;
    binary_unref(pending->binary);
    return try_add(shard, sample, pending->process, may_wait, &pending->binary);
}

static void retry_pending(struct shard *shard, uint64_t now_ns, bool final) {
    size_t kept = 0;

    VECTOR_FOREACH (pending, &shard->pending) {
        if (!retry(shard, pending, !final && pending->time_ns + SHARD_PATIENCE_NS > now_ns, now_ns))
            shard->pending.items[kept++] = *pending;
        else
            pending_release(shard, pending);
    }
    shard->pending.count = kept;
    if (!kept)
        vector_release(&shard->pending);
}

static void cover(struct shard *shard, uint64_t from_ns, uint64_t until_ns) {
    while (from_ns < until_ns) {
        struct window *window = find_window(shard, from_ns, 0);
        uint64_t end_ns;

        if (!window)
            return;
        end_ns = MIN(until_ns, window->table->start_ns + SHARD_WINDOW_NS);
        table_cover(window->table, from_ns, end_ns);
        hand_on_ended(shard, end_ns);
        from_ns = end_ns;
    }
}

static void advance(struct shard *shard, uint64_t now_ns, bool final) {
    int64_t offset_ns = shard->config.recording ? shard->wall_offset_ns : read_wall_offset();

    retry_pending(shard, now_ns, final);
    if (shard->started)
        cover(shard, wall_time(shard, shard->advanced_ns), wall_time(shard, now_ns));
    shard->started = true;
    shard->advanced_ns = MAX(shard->advanced_ns, now_ns);
    if (llabs(offset_ns - shard->wall_offset_ns) > (int64_t)CLOCK_STEP_NS) {
        hand_on_ended(shard, UINT64_MAX);
        shard->wall_offset_ns = offset_ns;
    }
}

void shard_advance(struct shard *shard, uint64_t now_ns) {
    advance(shard, now_ns, false);
    hand_on_ended(shard, wall_time(shard, now_ns));
}

void shard_flush(struct shard *shard, uint64_t now_ns, bool final) {
    advance(shard, now_ns, final);
    hand_on_ended(shard, UINT64_MAX);
}

uint64_t shard_oldest_pending_ns(const struct shard *shard) {
    return shard->pending.count ? shard->pending.items[0].time_ns : UINT64_MAX;
}

struct shard_totals shard_totals(const struct shard *shard) {
    return (struct shard_totals){shard->samples, shard->failed};
}
