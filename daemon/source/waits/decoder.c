/* Turns one ring's wait records into samples, and its CPU's totals into counters. */

#include "common/protocol/lock_type.h"
#include "daemon/source/waits/rows.h"
#include "daemon/source/waits/waits_private.h"

/* The BPF program, the trampolines and the tracepoint's own function. */
#define TRACING_FRAMES_MAX 6
/* For this many sweeps, a wake record waits for its stacks. */
#define WAKE_TRIES 4

struct waits_decoder {
    struct waits *waits;
    struct waits_decoder_config config;
    struct sleeps_worker worker;
    struct wait_totals counted; /* of the CPU's totals, what is in the shard */
};

static const char *const lock_names[WAIT_NAME_COUNT] = {
    [WAIT_NAME_MMAP_LOCK] = "mmap_lock",
    [WAIT_NAME_SIGLOCK] = "siglock",
    [WAIT_NAME_RQ_LOCK] = "rq_lock",
    [WAIT_NAME_ZONE_LOCK] = "zone_lock",
};

static bool range_contains(struct address_range range, uint64_t return_address) {
    return return_address > range.start && return_address <= range.end;
}

static bool is_scheduler_frame(const struct waits *waits, uint64_t return_address) {
    return range_contains(waits->scheduler_text, return_address) ||
           range_contains(waits->lock_text, return_address);
}

static void drop_kernel_frames(struct sample *sample, size_t count) {
    sample->kernel += count;
    sample->kernel_count -= count;
}

/* The tracepoints are in scheduler or lock code, so what comes before that is the tracer itself. */
static void drop_tracing_frames(const struct waits *waits, struct sample *sample) {
    for (size_t i = 0; i < sample->kernel_count && i <= TRACING_FRAMES_MAX; i++)
        if (is_scheduler_frame(waits, sample->kernel[i])) {
            drop_kernel_frames(sample, i);
            return;
        }
}

static void decode_lock(struct waits_decoder *decoder, struct sample sample,
                        const struct wait_lock_payload *payload) {
    struct sample owner = {
        .time_ns = sample.time_ns,
        .pid = payload->owner.pid,
        .tid = payload->owner.tid,
        .uid = payload->owner.uid,
        .flags = payload->owner.flags & FACT_PRIVATE ? SAMPLE_PRIVATE : 0,
    };
    struct table_spread spread = table_spread_of(payload->wait_ns, payload->scale);
    struct sample_wait wait = {
        .address = payload->address,
        .type = lock_type_from_flags(payload->lock_flags),
        .reason = REASON_LOCK,
        .span_ns = MIN(payload->wait_ns, SHARD_WINDOW_NS),
        .owner = owner.tid ? &owner : NULL,
        .name = payload->name < WAIT_NAME_COUNT ? lock_names[payload->name] : NULL,
        .spread = &spread,
    };

    memcpy(owner.comm, payload->owner.comm, sizeof(owner.comm));
    sample.flags |= payload->flags & WAIT_IN_IRQ ? SAMPLE_IN_IRQ : 0;
    sample.flags |= payload->scale > 1 ? SAMPLE_ESTIMATED : 0;
    rows_add(decoder->config.shard, EVENT_LOCK, &sample, &wait, payload->scale,
             payload->wait_ns * payload->scale);
}

static void decode_site_stack(struct waits_decoder *decoder, struct sample stack,
                              const struct wait_stack_payload *payload) {
    struct waits *waits = decoder->waits;
    AUTO_FREE struct sample *same =
        payload->same_as_id ? sleeps_copy_stack(waits->sleeps, payload->same_as_id) : NULL;

    /* Without the scheduler's own code the leaf says where it sleeps, as /proc/PID/wchan does. */
    while (stack.kernel_count > 1 && is_scheduler_frame(waits, stack.kernel[0]))
        drop_kernel_frames(&stack, 1);
    if (same) {
        same->time_ns = stack.time_ns;
        same->cgroup_id = stack.cgroup_id;
        same->pid = stack.pid;
        same->tid = stack.tid;
        same->uid = stack.uid;
        same->title = stack.title;
        same->flags =
            (same->flags & ~SAMPLE_TITLE_CUT) | (stack.flags & (SAMPLE_PRIVATE | SAMPLE_TITLE_CUT));
        memcpy(same->comm, stack.comm, sizeof(same->comm));
    } else if (!stack.user_count && !stack.context && !stack.kernel_count) {
        stack.user = (const uint64_t *)&payload->user_ip;
        stack.user_count = payload->user_ip && !(stack.flags & SAMPLE_KERNEL_THREAD);
        stack.flags |= SAMPLE_TRUNCATED;
    }
    sleeps_add_stack(waits->sleeps, &decoder->worker, payload->stack_id,
                     payload->keep_s * NS_PER_SECOND, same ?: &stack);
}

static void count_gain(void *userdata, const struct site_report *gain, uint64_t span_ns,
                       const struct sample *stack) {
    const struct waits_decoder *decoder = userdata;
    const struct sleep_sums *sums = &gain->site.sums;
    uint64_t runnable_ns = sums->queued_ns + sums->throttled_ns;
    bool borrowed = gain->site.flags & WAIT_BORROWED;
    bool is_lock_row = gain->site.flags & WAIT_FUTEX && decoder->waits->wants_futexes;
    struct sample_wait wait = rows_wait_of_site(&gain->site, gain->last_ns);
    struct table_spread spread = table_spread_of(gain->last_ns, gain->scale);
    struct sample_wait queued = {.span_ns = borrowed ? span_ns : MIN(span_ns, runnable_ns)};
    struct shard *shard = decoder->config.shard;
    struct sample sample;

    if (!stack) {
        rows_add_lost(shard, is_lock_row ? EVENT_LOCK : EVENT_OFF_CPU, gain->time_ns, sums->count);
        return;
    }
    sample = *stack;
    sample.stack_ns = stack->time_ns;
    sample.time_ns = gain->time_ns;
    sample.cpu = gain->cpu;
    sample.flags |= borrowed ? SAMPLE_ESTIMATED : 0;
    wait.span_ns = span_ns;
    if (decoder->waits->wants_sleeps) {
        if (!(gain->site.flags & WAIT_PREEMPTED) && (sums->count || sums->blocked_ns))
            rows_add(shard, EVENT_OFF_CPU, &sample, &wait, sums->count, sums->blocked_ns);
        queued.reason = REASON_RUN_QUEUE;
        if (sums->queued_ns)
            rows_add(shard, EVENT_RUN_QUEUE, &sample, &queued, sums->count, sums->queued_ns);
        queued.reason = REASON_THROTTLED;
        if (sums->throttled_ns)
            rows_add(shard, EVENT_RUN_QUEUE, &sample, &queued, sums->queued_ns ? 0 : sums->count,
                     sums->throttled_ns);
    }
    wait.spread = &spread;
    if (is_lock_row)
        rows_add(shard, EVENT_LOCK, &sample, &wait, sums->count, sums->blocked_ns + runnable_ns);
}

/* Returns false if a stack is missing. Nothing is added then, unless this is the `last_try`. */
static bool count_wake(struct waits_decoder *decoder, const struct early_wake *wake,
                       bool last_try) {
    const struct wait_wake_payload *payload = &wake->payload;
    const struct wait_party *parties[] = {&payload->waker, &payload->holder};
    struct waits *waits = decoder->waits;
    AUTO_FREE struct sample *waiter = sleeps_copy_stack(waits->sleeps, payload->site.stack_id);
    AUTO_FREE struct sample *waker = sleeps_copy_stack(waits->sleeps, payload->waker.stack_id);
    AUTO_FREE struct sample *holder = sleeps_copy_stack(waits->sleeps, payload->holder.stack_id);
    struct sample_wait wait = rows_wait_of_site(&payload->site, payload->wait_ns);
    const struct sample *stacks[] = {waker, holder};
    bool wanted[] = {waits->wants_sleeps, waits->wants_futexes};

    for (size_t i = 0; i < ARRAY_SIZE(parties); i++)
        if (!waiter || (parties[i]->scale && parties[i]->stack_id && !stacks[i] && !last_try))
            return false;
    waiter->time_ns = wake->time_ns;
    waiter->cpu = TABLE_NO_CPU;
    for (size_t i = 0; i < ARRAY_SIZE(parties); i++) {
        /* That an interrupt woke a thread is no secret from its owner. */
        struct sample interrupt = {
            .uid = waiter->uid, .flags = waiter->flags & SAMPLE_PRIVATE, .comm = LABEL_IRQ};
        struct sample sample = *waiter;
        uint64_t scale = parties[i]->scale;

        wait.owner = parties[i]->stack_id ? stacks[i] : &interrupt;
        sample.flags |= scale > 1 ? SAMPLE_ESTIMATED : 0;
        if (scale && wanted[i])
            rows_add(decoder->config.shard, i ? EVENT_HOLDER : EVENT_WAKER, &sample, &wait, scale,
                     (payload->wait_ns + i * payload->timed_out_us * NS_PER_US) * scale);
    }
    return true;
}

static bool settle(void *userdata, struct sample *sample) {
    const struct waits_decoder *decoder = userdata;

    return decoder->config.settle(decoder->config.userdata, sample);
}

int waits_decoder_new(struct waits *waits, const struct waits_decoder_config *config,
                      struct waits_decoder **decoder) {
    struct waits_decoder *made = aligned_alloc(_Alignof(struct waits_decoder), sizeof(*made));

    if (!made)
        return -ENOMEM;
    *made = (struct waits_decoder){
        .waits = waits, .config = *config, .worker = {count_gain, settle, made}};
    *decoder = made;
    LOCK_SCOPE(&waits->scan_mutex);
    waits->drains_ns[config->cpu] = 0;
    return 0;
}

void waits_decoder_free(struct waits_decoder *decoder) {
    free(decoder);
}

/* Records are aligned to 8 bytes, and come from our own programs. */
void waits_decode_stack(struct waits_decoder *decoder, const struct sample *sample,
                        const void *payload) {
    struct sample stack = *sample;

    drop_tracing_frames(decoder->waits, &stack);
    if (*(const uint32_t *)payload == WAIT_PAYLOAD_LOCK)
        decode_lock(decoder, stack, payload);
    else
        decode_site_stack(decoder, stack, payload);
}

void waits_decode_brief(struct waits_decoder *decoder, uint64_t time_ns, uint32_t cpu,
                        const void *payload) {
    const struct wait_site_payload *site = payload;
    struct early_wake wake = {.time_ns = time_ns};
    struct waits *waits = decoder->waits;

    if (site->kind == WAIT_PAYLOAD_SITE) {
        sleeps_add_report(
            waits->sleeps, &decoder->worker,
            &(struct site_report){site->site, time_ns, site->last_ns, site->scale, cpu});
        return;
    }
    wake.payload = *(const struct wait_wake_payload *)payload;
    if (!count_wake(decoder, &wake, false)) {
        LOCK_SCOPE(&waits->scan_mutex);
        vector_push(&waits->early_wakes, wake);
    }
}

static uint64_t take_growth(__u64 *counted, uint64_t total) {
    uint64_t growth = total - *counted;

    *counted = total;
    return growth;
}

static void count_type(struct waits_decoder *decoder, uint64_t now_ns, const char *prefix,
                       unsigned wait_class, uint64_t amount) {
    char name[32];

    if (!amount)
        return;
    snprintf(name, sizeof(name), "%s:%d", prefix, lock_type_from_flags(wait_class));
    shard_count(decoder->config.shard, now_ns, 0, name, amount);
}

static void count_totals(struct waits_decoder *decoder, uint64_t now_ns) {
    const volatile struct wait_totals *totals = &decoder->waits->totals[decoder->config.cpu];
    struct wait_totals *counted = &decoder->counted;
    struct shard *shard = decoder->config.shard;
    uint64_t missed = take_growth(&counted->missed, totals->missed);
    uint64_t lost_sleeps = take_growth(&counted->lost_sleeps, totals->lost_sleeps);

    for (unsigned i = 0; i < WAIT_CLASS_COUNT; i++) {
        count_type(decoder, now_ns, "lock-count", i,
                   take_growth(&counted->classes[i].count, totals->classes[i].count));
        count_type(decoder, now_ns, "lock-wait", i,
                   take_growth(&counted->classes[i].wait_ns, totals->classes[i].wait_ns));
    }
    if (missed)
        shard_count(shard, now_ns, 0, "lock-missed", missed);
    rows_add_lost(shard, EVENT_LOCK, now_ns, take_growth(&counted->lost_locks, totals->lost_locks));
    rows_add_lost(shard, EVENT_OFF_CPU, now_ns, lost_sleeps);
    rows_add_lost(shard, EVENT_RUN_QUEUE, now_ns, lost_sleeps);
}

/* A drain's scan needs the stacks in every ring, so it falls to the last worker that reads one. */
static bool is_last_to_drain(struct waits_decoder *decoder, uint64_t drain_ns) {
    struct waits *waits = decoder->waits;
    uint64_t before_ns = waits->drains_ns[decoder->config.cpu];

    waits->drains_ns[decoder->config.cpu] = drain_ns;
    for (uint32_t cpu = 0; cpu < waits->cpu_count; cpu++)
        if (waits->drains_ns[cpu] <= before_ns)
            return false;
    return true;
}

static void retry_wakes(struct waits_decoder *decoder, bool sweeps) {
    struct waits *waits = decoder->waits;
    size_t kept = 0;

    VECTOR_FOREACH (wake, &waits->early_wakes) {
        bool last_try = (wake->tries += sweeps) >= WAKE_TRIES;

        if (!count_wake(decoder, wake, last_try) && !last_try)
            waits->early_wakes.items[kept++] = *wake;
    }
    waits->early_wakes.count = kept;
}

void waits_decoder_poll(struct waits_decoder *decoder, uint64_t now_ns, uint64_t drain_ns) {
    struct waits *waits = decoder->waits;
    bool sweeps;

    if (!waits->loaded)
        return;
    count_totals(decoder, now_ns);
    waits_keep_spare(waits);

    LOCK_SCOPE(&waits->scan_mutex);
    sweeps = now_ns >= waits->next_sweep_ns;
    if (!is_last_to_drain(decoder, drain_ns) && !sweeps)
        return;
    waits->sleepers = waiters_scan(&waits->waiters, waits->sleeps, &decoder->worker,
                                   MIN(now_ns, waits->stopped_ns), waits->sleepers);
    retry_wakes(decoder, sweeps);
    if (sweeps) {
        sleeps_sweep(waits->sleeps, &decoder->worker, now_ns);
        waits->next_sweep_ns = now_ns + NS_PER_SECOND;
    }
}
