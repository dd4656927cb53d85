/* The totals of counted events. */

#include "daemon/query/stat.h"

#include "common/clock.h"
#include "common/text.h"
#include "daemon/pmu/event.h"
#include "daemon/query/select.h"

#define ENABLED_PREFIX "enabled:"

static const struct {
    const char *event;
    const char *base;
    double factor;
    const char *name;
} ratios[] = {
    {"instructions", "cycles", 1, "instructions per cycle"},
    {"branch-misses", "branches", 100, "% of all branches"},
    {"cache-misses", "cache-references", 100, "% of all cache references"},
    {"stalled-cycles-frontend", "cycles", 100, "% of all cycles"},
    {"stalled-cycles-backend", "cycles", 100, "% of all cycles"},
    {"L1-dcache-load-misses", "L1-dcache-loads", 100, "% of all L1 data loads"},
    {"L1-icache-load-misses", "L1-icache-loads", 100, "% of all L1 instruction loads"},
    {"LLC-load-misses", "LLC-loads", 100, "% of all last-level loads"},
    {"dTLB-load-misses", "dTLB-loads", 100, "% of all data TLB loads"},
    {"iTLB-load-misses", "iTLB-loads", 100, "% of all instruction TLB loads"},
    {"major-faults", "page-faults", 100, "% of all page faults"},
};

static uint64_t total(const struct table *table, const char *kind, const char *event) {
    char name[512];

    snprintf(name, sizeof(name), "%s:%s", kind, event);
    return table_counter_total(table, name);
}

/* An event that had to share a counter is scaled up to the time for which it was enabled. */
static double scaled_count(const struct table *table, const char *event) {
    uint64_t running_ns = total(table, "running", event);

    return running_ns ? (double)total(table, "count", event) *
                            ((double)total(table, "enabled", event) / (double)running_ns)
                      : 0;
}

static const char *counted_event(const struct table *table, uint32_t string) {
    const char *name = table_string(table, string);

    return text_starts_with(name, ENABLED_PREFIX) ? name + strlen(ENABLED_PREFIX) : NULL;
}

/* A ratio is right only between events that were counted at the same privilege levels. */
static double base_count(const struct table *table, const char *base, const char *modifiers) {
    for (size_t i = 0; i < string_pool_count(&table->strings); i++) {
        const char *event = counted_event(table, i);

        if (event && event_name_resembles(base, event) &&
            strcmp(strchrnul(event, ':'), modifiers) == 0)
            return scaled_count(table, event);
    }
    return 0;
}

static void add_ratio(const struct table *table, const char *event, json_object *entry) {
    for (size_t i = 0; i < ARRAY_SIZE(ratios); i++) {
        double base;

        if (strchr(event, '/') || !event_name_resembles(ratios[i].event, event))
            continue;
        base = base_count(table, ratios[i].base, strchrnul(event, ':'));
        if (base <= 0)
            return;
        json_set_text(json_ensure_object(entry, "metric"), "name", ratios[i].name);
        json_set_double(json_get(entry, "metric"), "value",
                        scaled_count(table, event) / base * ratios[i].factor);
    }
}

static void add_counter(struct pmus *pmus, const struct table *table, uint64_t covered_ns,
                        const char *name, json_object *entry) {
    CLEANUP(event_list_release) struct event_list list = {0};
    const struct event *event =
        event_list_parse(&list, pmus, name, NULL) < 0 ? NULL : list.events.items;
    bool is_time = event && event->nanoseconds;
    double count = scaled_count(table, name);
    double value = is_time ? count / NS_PER_MS : count * (event ? event->scale : 1);

    json_set_text(entry, "event", name);
    json_set_text(entry, "unit", is_time ? "msec" : event ? event->unit : "");
    json_set_u64(entry, "raw_count", total(table, "count", name));
    json_set_u64(entry, "enabled", total(table, "enabled", name));
    json_set_u64(entry, "running", total(table, "running", name));
    if (!total(table, "running", name)) {
        json_set(entry, "count", NULL);
        return;
    }
    json_set_u64(entry, "count", count < 0x1p64 ? (uint64_t)count : UINT64_MAX);
    json_set_double(entry, "value", value);
    json_set_double(entry, "per_second", value * NS_PER_SECOND / (double)covered_ns);
    add_ratio(table, name, entry);
}

void stat_describe(struct pmus *pmus, const struct table *table, uint64_t covered_ns,
                   const char *wanted, json_object *counters) {
    for (size_t i = 0; i < string_pool_count(&table->strings); i++) {
        const char *event = counted_event(table, i);

        if (event &&
            (!*wanted || strcmp(wanted, event) == 0 || event_name_resembles(wanted, event)))
            add_counter(pmus, table, covered_ns, event, json_push_object(counters));
    }
}

static int unknown_event(struct query *query, const struct table *table, const char *wanted) {
    CLEANUP(vector_release) VECTOR(const char *) choices = {0};

    for (size_t i = 0; i < string_pool_count(&table->strings); i++)
        if (counted_event(table, i))
            vector_push(&choices, counted_event(table, i));
    if (!choices.count)
        return 0;
    text_choose(wanted, "counted event", choices.items, choices.count, sizeof(*choices.items),
                &query->error);
    return -EINVAL;
}

static int stat(struct query *query, json_object *reply) {
    CLEANUP(selection_release) struct selection selection = {0};
    json_object *counters = json_ensure_array(reply, "counters");
    struct filter filter;
    const char *wanted;
    int r;

    if (!query->viewer.sees_all)
        return error_set(&query->error, -EPERM,
                         "counted events cover the whole machine, so they are for root and profd's "
                         "access group; `profctl record` samples your own processes");
    r = filter_parse(query, &filter);
    if (r < 0)
        return r;
    if (filter_narrows(&filter) || json_length(filter.dsos) || json_length(filter.symbols))
        return error_set(&query->error, -EINVAL,
                         "counted events have one total for all that profd watches; only --since, "
                         "--until and -e apply");
    wanted = filter.event;
    filter.event = "";
    r = query_select(query, &filter, &(struct select_options){.counters_only = true}, &selection);
    if (r < 0)
        return r;
    stat_describe(query->services->pmus, selection.table, selection.covered_ns, wanted, counters);
    selection_describe_span(&selection, reply);
    if (json_length(counters))
        return 0;
    json_push_format(json_get(reply, "notes"),
                     "No event was counted during this span. Set Count= in profd.conf, or start "
                     "profd with --count, for example cycles,instructions.");
    return unknown_event(query, selection.table, wanted);
}

const struct method method_stat = {.name = "Stat", .filtered = true, .run = stat};
