/* What live collection says about itself. */

#include <inttypes.h>

#include "daemon/source/live/live_private.h"

/* Below this, an event is said to share its counter with others. */
#define MULTIPLEXED_SHARE 0.99

static void describe_event(const struct sampled_event *event, json_object *status) {
    json_object *entry = json_push_object(json_ensure_array(status, "events"));
    json_object *notes = json_ensure_array(status, "notes");
    double share = sampled_event_running_share(event);
    const char *name = event->description.name;
    bool by_time = event->description.flags & EVENT_NANOSECONDS;

    json_set_text(entry, "name", name);
    json_set_u64(entry, "frequency", event->period && !by_time ? 0 : sampled_event_rate_hz(event));
    json_set_u64(entry, "cpus", sampled_event_cpu_count(event));
    if (event->period)
        json_set_u64(entry, "period", event->period);
    if (event->frequency_hz < event->requested_hz) {
        json_set_u64(entry, "requested_frequency", event->requested_hz);
        json_push_format(notes,
                         "%s is sampled at %" PRIu64 " Hz, not %" PRIu64
                         ": kernel.perf_event_max_sample_rate allows no more",
                         name, (uint64_t)event->frequency_hz, event->requested_hz);
    }
    if (share < MULTIPLEXED_SHARE) {
        json_set_double(entry, "running_share", share);
        json_push_format(notes, "%s has had a hardware counter for only %.0f%% of the time", name,
                         100 * share);
    }
}

static void describe_events(struct live *live, json_object *status) {
    json_object *events = json_ensure_array(status, "events");
    json_object *notes = json_ensure_array(status, "notes");

    LOCK_SCOPE(&live->mutex);
    sampling_follow_limit(&live->collection.sampling);
    VECTOR_FOREACH (event, &live->collection.sampling.open)
        if (!(*event)->description.session)
            describe_event(*event, status);
    if (live->off_cpu) {
        json_object *entry = json_push_object(events);

        json_set_text(entry, "name", "off-cpu");
        json_set_u64(entry, "frequency", 0);
    }
    if (live->fell_back)
        json_push_format(notes, "cpu-clock is sampled instead of cycles: this machine has no "
                                "hardware PMU that profd can use");
    if (*live->cpu_problem.message)
        json_push_format(notes, "%s", live->cpu_problem.message);
}

static void add_progress(struct worker_progress *sum, const struct worker_progress *one) {
    sum->ring_bytes += one->ring_bytes;
    sum->totals.taken += one->totals.taken;
    sum->totals.dropped += one->totals.dropped;
    sum->totals.skipped += one->totals.skipped;
    sum->totals.bpf_tier += one->totals.bpf_tier;
    sum->totals.host_tier += one->totals.host_tier;
    sum->totals.no_user_stack += one->totals.no_user_stack;
    sum->totals.stale += one->totals.stale;
    sum->stored.samples += one->stored.samples;
    sum->stored.failed += one->stored.failed;
}

static void describe_unwinding(struct live *live, const struct intake_totals *totals,
                               json_object *unwind) {
    struct publisher_statistics published = publisher_statistics(live->collection.publisher);

    json_set_u64(unwind, "bpf_tier", totals->bpf_tier);
    json_set_u64(unwind, "host_tier", totals->host_tier);
    json_set_u64(unwind, "no_user_stack", totals->no_user_stack);
    json_set_u64(unwind, "stale", totals->stale);
    json_set_u64(unwind, "processes", published.processes);
    json_set_u64(unwind, "files", published.files);
    json_set_u64(unwind, "rows", published.rows);
    json_set_u64(unwind, "row_capacity", published.row_capacity);
    json_set_u64(unwind, "evictions", published.evictions);
    json_set_u64(unwind, "refusals", published.refusals);
}

static void describe_totals(struct live *live, const struct worker_progress *sum,
                            json_object *status) {
    json_object *losses = json_ensure_object(status, "losses");
    struct sampler_totals sampler = programs_totals(&live->collection.programs);

    json_set_u64(status, "taken", sum->totals.taken);
    json_set_u64(status, "samples", sum->stored.samples);
    json_set_u64(status, "lost", sum->totals.dropped + sum->totals.skipped + sum->stored.failed);
    json_set_u64(losses, "ring_full", sum->totals.dropped);
    json_set_u64(losses, "skipped", sum->totals.skipped);
    json_set_u64(losses, "no_memory", sum->stored.failed);
    json_set_u64(status, "skipped_in_doubt", sampler.skipped_in_doubt);
    json_set_u64(status, "lost_sideband_records", sideband_lost_records(live->collection.sideband));
    json_set_u64(status, "bpf_memory_bytes", live->collection.programs.map_bytes + sum->ring_bytes);
    json_set_u64(status, "bpf_run_time_ns", sampler.run_ns);
    describe_unwinding(live, &sum->totals, json_ensure_object(status, "unwind"));
}

void live_status(struct live *live, bool sees_all, json_object *status) {
    struct worker_progress sum = {0};
    uint64_t workers = 0;

    LIVE_FOREACH_WORKER(worker, live) {
        struct worker_progress progress = worker_progress(worker);

        add_progress(&sum, &progress);
        workers++;
    }
    describe_events(live, status);
    waits_status(live->collection.waits, status);
    json_set_u64(status, "workers", workers);
    if (sees_all)
        describe_totals(live, &sum, status);
}

uint64_t live_skipped_in_doubt(struct live *live) {
    return programs_totals(&live->collection.programs).skipped_in_doubt;
}

char *live_default_event(struct live *live) {
    LOCK_SCOPE(&live->mutex);
    VECTOR_FOREACH (event, &live->collection.sampling.open)
        if (!(*event)->description.session && !live->off_cpu_first)
            return strdup((*event)->description.name);
    return strdup("off-cpu");
}
