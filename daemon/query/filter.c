#include "daemon/query/filter.h"

#include <fnmatch.h>

#include "common/clock.h"
#include "common/text.h"
#include "daemon/process/cgroup_path.h"
#include "daemon/query/ledger.h"
#include "daemon/query/name_match.h"
#include "daemon/query/session.h"
#include "daemon/shard/sample.h"

#define DEFAULT_SPAN_NS (5 * NS_PER_MINUTE)

const struct parameter filter_parameters[] = {
    {"since", PARAMETER_INT},       {"until", PARAMETER_INT},
    {"event", PARAMETER_STRING},    {"pids", PARAMETER_INTS},
    {"tids", PARAMETER_INTS},       {"trees", PARAMETER_INTS},
    {"uids", PARAMETER_INTS},       {"cpus", PARAMETER_INTS},
    {"comms", PARAMETER_STRINGS},   {"units", PARAMETER_STRINGS},
    {"cgroups", PARAMETER_STRINGS}, {"containers", PARAMETER_STRINGS},
    {"dsos", PARAMETER_STRINGS},    {"symbols", PARAMETER_STRINGS},
    {"session", PARAMETER_BOOL},    {0},
};

static int parse_span(struct query *query, struct filter *filter) {
    json_object *since = json_get(query->parameters, "since");
    json_object *until = json_get(query->parameters, "until");
    uint64_t end_ns;

    filter->until_ns = until ? json_object_get_uint64(until) : UINT64_MAX;
    end_ns = MIN(filter->until_ns, clock_now_ns(CLOCK_REALTIME));
    if (since) {
        filter->since_ns = json_object_get_uint64(since);
    } else if (filter->session) {
        filter->since_ns = session_start_ns(*query->session);
    } else if (query->services->live) {
        filter->since_ns = end_ns - MIN(end_ns, DEFAULT_SPAN_NS);
    } else {
        filter->since_ns = MIN(ledger_span(query->services->ledger).start_ns, filter->until_ns);
    }
    if (since && filter->since_ns >= filter->until_ns)
        return error_set(&query->error, -EINVAL, "the span must end after it starts");
    return 0;
}

int filter_parse(struct query *query, struct filter *filter) {
    json_object *parameters = query->parameters;

    *filter = (struct filter){
        .event = json_get_text(parameters, "event"),
        .session = json_get_bool(parameters, "session"),
        .pids = json_get(parameters, "pids"),
        .tids = json_get(parameters, "tids"),
        .trees = json_get(parameters, "trees"),
        .uids = json_get(parameters, "uids"),
        .cpus = json_get(parameters, "cpus"),
        .comms = json_get(parameters, "comms"),
        .units = json_get(parameters, "units"),
        .cgroups = json_get(parameters, "cgroups"),
        .containers = json_get(parameters, "containers"),
        .dsos = json_get(parameters, "dsos"),
        .symbols = json_get(parameters, "symbols"),
    };
    if (filter->session && !*query->session)
        return error_set(&query->error, -EINVAL, "this connection has not called Record");
    return parse_span(query, filter);
}

unsigned filter_detail(const struct filter *filter) {
    return (json_length(filter->tids) ? DETAIL_THREAD : 0) |
           (json_length(filter->pids) || json_length(filter->trees) ? DETAIL_PROCESS : 0) |
           (json_length(filter->cpus) ? DETAIL_CPU : 0);
}

bool filter_narrows(const struct filter *filter) {
    return filter_detail(filter) || json_length(filter->uids) || json_length(filter->comms) ||
           json_length(filter->units) || json_length(filter->cgroups) ||
           json_length(filter->containers);
}

static bool has_number(const json_object *list, uint64_t number) {
    for (size_t i = 0; i < json_length(list); i++)
        if (json_object_get_uint64(json_at(list, i)) == number)
            return true;
    return false;
}

static bool allows_number(const json_object *list, uint64_t number) {
    return !json_length(list) || has_number(list, number);
}

static bool allows_text(const json_object *list, const char *text,
                        bool (*matches)(const char *wanted, const char *text)) {
    for (size_t i = 0; i < json_length(list); i++)
        if (matches(json_text_at(list, i), text))
            return true;
    return !json_length(list);
}

/* The kernel cuts names short, and users type the whole name. */
static bool comm_matches(const char *wanted, const char *comm) {
    return strncmp(wanted, comm, MAX(strlen(comm), SAMPLE_COMM_SIZE - 1)) == 0 ||
           name_matches(wanted, comm);
}

/* As for systemctl, ".service" may be left out, and patterns work. */
static bool unit_matches(const char *wanted, const char *cgroup) {
    char unit[CGROUP_NAME_SIZE];

    if (!cgroup_path_unit(cgroup, unit))
        return false;
    return fnmatch(wanted, unit, FNM_NOESCAPE) == 0 ||
           (text_starts_with(unit, wanted) && strcmp(unit + strlen(wanted), ".service") == 0);
}

/* As for container engines, the start of a hex id will do. */
static bool container_matches(const char *wanted, const char *cgroup) {
    char container[CGROUP_NAME_SIZE];

    if (!*wanted || !cgroup_path_container(cgroup, container))
        return false;
    return strlen(container) == 64 ? text_starts_with(container, wanted)
                                   : strcmp(container, wanted) == 0;
}

static bool cgroup_matches(const char *wanted, const char *cgroup) {
    const char *mount_point = cgroup_mount_point();

    if (mount_point && *wanted == '/' && cgroup_path_is_within(wanted, mount_point))
        wanted += strlen(mount_point);
    return cgroup_path_is_within(cgroup, wanted);
}

static bool allows_tree(const json_object *roots, uint32_t pid, const char *ancestors) {
    if (allows_number(roots, pid))
        return true;
    for (;;) {
        char *end;
        uint64_t ancestor = strtoull(ancestors, &end, 10);

        if (end == ancestors)
            return false;
        if (has_number(roots, ancestor))
            return true;
        ancestors = end;
    }
}

bool filter_matches_task(const struct filter *filter, const struct table *table,
                         const struct table_task *task) {
    const char *cgroup = table_string(table, task->cgroup);

    return allows_number(filter->pids, task->pid) && allows_number(filter->tids, task->tid) &&
           allows_number(filter->uids, task->uid) &&
           allows_tree(filter->trees, task->pid, table_string(table, task->ancestors)) &&
           allows_text(filter->comms, table_string(table, task->comm), comm_matches) &&
           allows_text(filter->units, cgroup, unit_matches) &&
           allows_text(filter->containers, cgroup, container_matches) &&
           allows_text(filter->cgroups, cgroup, cgroup_matches);
}

bool filter_matches_cpu(const struct filter *filter, unsigned cpu) {
    return allows_number(filter->cpus, cpu);
}
