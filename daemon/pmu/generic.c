#include "daemon/pmu/generic.h"

#include <linux/perf_event.h>
#include <stdio.h>
#include <strings.h>

#define HARDWARE(name, alias, config)                                                              \
    { name, alias, PERF_TYPE_HARDWARE, PERF_COUNT_HW_##config }
#define SOFTWARE(name, alias, config)                                                              \
    { name, alias, PERF_TYPE_SOFTWARE, PERF_COUNT_SW_##config }

static const struct generic_event named[] = {
    HARDWARE("cycles", "cpu-cycles", CPU_CYCLES),
    HARDWARE("instructions", NULL, INSTRUCTIONS),
    HARDWARE("cache-references", NULL, CACHE_REFERENCES),
    HARDWARE("cache-misses", NULL, CACHE_MISSES),
    HARDWARE("branches", "branch-instructions", BRANCH_INSTRUCTIONS),
    HARDWARE("branch-misses", NULL, BRANCH_MISSES),
    HARDWARE("bus-cycles", NULL, BUS_CYCLES),
    HARDWARE("stalled-cycles-frontend", "idle-cycles-frontend", STALLED_CYCLES_FRONTEND),
    HARDWARE("stalled-cycles-backend", "idle-cycles-backend", STALLED_CYCLES_BACKEND),
    HARDWARE("ref-cycles", NULL, REF_CPU_CYCLES),
    SOFTWARE("cpu-clock", NULL, CPU_CLOCK),
    SOFTWARE("task-clock", NULL, TASK_CLOCK),
    SOFTWARE("page-faults", "faults", PAGE_FAULTS),
    SOFTWARE("minor-faults", NULL, PAGE_FAULTS_MIN),
    SOFTWARE("major-faults", NULL, PAGE_FAULTS_MAJ),
    SOFTWARE("context-switches", "cs", CONTEXT_SWITCHES),
    SOFTWARE("cpu-migrations", "migrations", CPU_MIGRATIONS),
    SOFTWARE("alignment-faults", NULL, ALIGNMENT_FAULTS),
    SOFTWARE("emulation-faults", NULL, EMULATION_FAULTS),
    SOFTWARE("cgroup-switches", NULL, CGROUP_SWITCHES),
};

/* In the order of the kernel's perf_hw_cache_id. */
static const char *const caches[] = {"L1-dcache", "L1-icache", "LLC", "dTLB",
                                     "iTLB",      "branch",    "node"};

/* By operation, then by result. */
static const char *const accesses[] = {"loads",        "load-misses", "stores",
                                       "store-misses", "prefetches",  "prefetch-misses"};

bool generic_event_at(size_t position, struct generic_event *event) {
    size_t cache, access;

    if (position < ARRAY_SIZE(named)) {
        *event = named[position];
        return true;
    }
    cache = (position - ARRAY_SIZE(named)) / ARRAY_SIZE(accesses);
    access = (position - ARRAY_SIZE(named)) % ARRAY_SIZE(accesses);
    if (cache >= ARRAY_SIZE(caches))
        return false;
    *event = (struct generic_event){
        .type = PERF_TYPE_HW_CACHE,
        .config = cache | (access / 2) << 8 | (access % 2) << 16,
    };
    snprintf(event->name, sizeof(event->name), "%s-%s", caches[cache], accesses[access]);
    return true;
}

bool generic_event_find(const char *name, struct generic_event *event) {
    for (size_t i = 0; generic_event_at(i, event); i++)
        if (strcasecmp(name, event->name) == 0 ||
            (event->alias && strcasecmp(name, event->alias) == 0))
            return true;
    return false;
}
