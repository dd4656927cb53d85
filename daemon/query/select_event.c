#include "daemon/query/select_event.h"

#include "common/text.h"
#include "daemon/pmu/event.h"
#include "daemon/query/ledger.h"
#include "daemon/query/session.h"
#include "daemon/store/history.h"

static const struct {
    const char *name;
    enum event_kind kind;
} wait_events[] = {
    {"lock", EVENT_LOCK},
    {"off-cpu", EVENT_OFF_CPU},
    {"run-queue", EVENT_RUN_QUEUE},
};

struct history *select_history(const struct query *query, const struct filter *filter) {
    return filter->session ? session_history(*query->session) : query->services->history;
}

static int collect_names(const struct table *table, void *userdata) {
    uint32_t id;

    VECTOR_FOREACH (event, &table->events)
        if (string_pool_add(userdata, table_string(table, event->name), &id) < 0)
            return -ENOMEM;
    return 0;
}

static const char *find_name(const struct string_pool *names, const char *wanted) {
    uint32_t id = 1;

    if (*wanted && !string_pool_find(names, wanted, &id))
        while (id < string_pool_count(names) &&
               !event_name_resembles(wanted, string_pool_get(names, id)))
            id++;
    return id < string_pool_count(names) ? string_pool_get(names, id) : NULL;
}

static int unknown_event(struct query *query, const struct string_pool *names, const char *wanted) {
    CLEANUP(vector_release) VECTOR(const char *) choices = {0};
    int r;

    for (size_t id = 1; id < string_pool_count(names); id++)
        vector_push(&choices, string_pool_get(names, id));
    r = text_choose(wanted, "event", choices.items, choices.count, sizeof(*choices.items),
                    &query->error);
    if (r < 0 && query->services->live)
        error_format(&query->error, r, "%.900s. `profctl record -e EVENT` samples another one",
                     query->error.message);
    return r;
}

static int choose(struct selection *selection, const char *name) {
    for (size_t i = 0; i < ARRAY_SIZE(wait_events); i++)
        if (strcmp(name, wait_events[i].name) == 0)
            selection->event_kind = wait_events[i].kind;
    selection->event = strdup(name);
    return selection->event ? 0 : -ENOMEM;
}

int select_event(struct query *query, const struct filter *filter, struct selection *selection) {
    struct history_request request = {.since_ns = filter->since_ns, .until_ns = filter->until_ns};
    CLEANUP(string_pool_release) struct string_pool names = {0};
    const char *name;
    unsigned damaged;
    uint32_t id;
    int r = filter->session ? session_event_names(*query->session, &names)
                            : ledger_event_names(query->services->ledger, &names);

    for (size_t i = 0; i < ARRAY_SIZE(wait_events) && r >= 0; i++)
        r = string_pool_add(&names, wait_events[i].name, &id);
    if (r >= 0 && !find_name(&names, filter->event))
        r = history_visit(select_history(query, filter), &request, collect_names, &names, &damaged);
    if (r < 0)
        return r;
    name = find_name(&names, filter->event);
    if (name)
        return choose(selection, name);
    r = unknown_event(query, &names, filter->event);
    return r < 0 ? r : choose(selection, string_pool_get(&names, r + 1));
}
