#include "daemon/source/perfdata/summary.h"

#include <inttypes.h>

static json_object *add_event(json_object *summary, const char *name, uint64_t samples,
                              uint64_t lost) {
    json_object *entry = json_push_object(json_get(summary, "events"));

    json_set_text(entry, "name", name);
    json_set_u64(entry, "samples", samples);
    json_set_u64(entry, "lost", lost);
    json_set_u64(summary, "lost", json_get_u64(summary, "lost") + lost);
    return entry;
}

static void add_sampled_events(struct recording *recording, bool with_samples) {
    json_object *summary = recording->summary, *entry;

    VECTOR_FOREACH (item, &recording->events) {
        const struct recorded_event *event = *item;

        if ((event->samples > 0) != with_samples || event->tracepoint.role ||
            event_is_software(event, PERF_COUNT_SW_DUMMY))
            continue;
        entry = add_event(summary, event->name, event->samples, event->lost);
        json_set_u64(entry, event->attr.freq ? "frequency" : "period", event->attr.sample_period);
        json_set_u64(summary, "samples", json_get_u64(summary, "samples") + event->samples);
    }
}

static void add_lock_event(struct recording *recording, const struct contention *contention) {
    bool has_locks = false;
    uint64_t lost = 0;

    VECTOR_FOREACH (event, &recording->events) {
        if ((*event)->tracepoint.role == TRACEPOINT_PLAIN)
            continue;
        has_locks = true;
        lost += (*event)->lost;
    }
    if (has_locks)
        add_event(recording->summary, contention_event.name, contention->waits, lost);
    if (contention->interrupted)
        recording_warn(recording,
                       "%" PRIu64 " lock waits are left out, since records were lost during them; "
                       "record with a larger -m",
                       contention->interrupted);
}

void summary_complete(struct recording *recording, const struct replay_totals *totals,
                      const struct contention *contention) {
    json_ensure_array(recording->summary, "events");
    json_set_u64(recording->summary, "samples", 0);
    json_set_u64(recording->summary, "lost", 0);
    json_set_u64(recording->summary, "throttled", totals->throttled);
    json_set_u64(recording->summary, "branch_records", totals->branch_records);
    add_sampled_events(recording, true);
    add_lock_event(recording, contention);
    add_sampled_events(recording, false);

    if (totals->throttled)
        recording_warn(recording,
                       "the kernel throttled sampling %" PRIu64 " times, so the real rate was "
                       "lower than the one asked for",
                       totals->throttled);
    if (totals->has_deferred_callchains)
        recording_warn(recording, "deferred user callchains are not supported, so those samples "
                                  "have only their kernel stack");
}
