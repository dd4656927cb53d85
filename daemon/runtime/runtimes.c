/* Which process has which instance, here and in BPF's tables, and what users are told of that. */

#include "common/text.h"
#include "daemon/runtime/runtimes_private.h"

/* An instance outlasts its processes by more than their samples can be kept back. */
#define LINGER_NS (15 * NS_PER_SECOND)
#define FORGET_NS (10 * NS_PER_MINUTE)

int runtimes_new(struct binaries *binaries, struct runtime_tables *tables, struct runtimes **out) {
    AUTO_FREE struct runtimes *runtimes = calloc(1, sizeof(*runtimes));

    if (!runtimes || loader_new(&runtimes->loader) < 0)
        return -ENOMEM;
    runtimes->binaries = binaries;
    runtimes->tables = tables;
    readers_init(&runtimes->readers);
    pthread_mutex_init(&runtimes->turn, NULL);
    pthread_mutex_init(&runtimes->lock, NULL);
    *out = TAKE_PTR(runtimes);
    return 0;
}

static bool is_same_report(const struct runtime_report *a, const struct runtime_report *b) {
    return a->name == b->name && owner_key(a->owner) == owner_key(b->owner) &&
           !strcmp(a->path, b->path) && !strcmp(a->version, b->version) &&
           !strcmp(a->problem, b->problem);
}

/* Returns it with one more user, or NULL if all are in use. */
static struct report *use_report(struct runtimes *runtimes, const struct runtime_report *wanted) {
    struct report *found = NULL;

    for (struct report *report = runtimes->reports; report < runtimes->reports + REPORTS_MAX;
         report++) {
        if (is_same_report(&report->shown, wanted)) {
            found = report;
            break;
        }
        if (!report->users && (!found || report->used_ns < found->used_ns))
            found = report;
    }
    if (!found)
        return NULL;
    if (!is_same_report(&found->shown, wanted))
        *found = (struct report){.shown = *wanted};
    found->users++;
    found->used_ns = clock_now_ns(CLOCK_MONOTONIC);
    return found;
}

static void leave_report(struct watched *watched) {
    struct report *report = TAKE_PTR(watched->report);

    if (!report)
        return;
    report->shown.processes--;
    if (!--report->users && report->may_pass)
        *report = (struct report){0};
}

static void join_report(struct runtimes *runtimes, struct watched *watched, struct owner owner,
                        const char *path, const struct runtime_facts *facts, const char *problem) {
    struct runtime_report wanted = {.name = runtime_table[facts->kind]->name, .owner = owner};

    snprintf(wanted.path, sizeof(wanted.path), "%s", path);
    snprintf(wanted.version, sizeof(wanted.version), "%s", facts->version);
    snprintf(wanted.problem, sizeof(wanted.problem), "%s", problem);
    leave_report(watched);
    watched->report = use_report(runtimes, &wanted);
    if (watched->report)
        watched->report->shown.processes++;
}

int runtimes_report(struct runtimes *runtimes, runtime_reports *reports) {
    LOCK_SCOPE(&runtimes->lock);
    for (size_t i = 0; i < REPORTS_MAX; i++) {
        struct runtime_report shown = runtimes->reports[i].shown;

        shown.frames = runtimes->reports[i].frames;
        shown.placeholders = runtimes->reports[i].placeholders;
        if (shown.name && vector_push(reports, shown) < 0)
            return -ENOMEM;
    }
    return 0;
}

void instance_count_frames(struct instance *instance, uint64_t frames, uint64_t placeholders) {
    if (instance->report) {
        instance->report->frames += frames;
        instance->report->placeholders += placeholders;
    }
}

const struct runtime_facts *instance_facts(const struct instance *instance) {
    return &instance->facts;
}

struct instance *runtimes_find(struct runtimes *runtimes, uint32_t id) {
    LOCK_SCOPE(&runtimes->lock);
    struct instance *instance = runtimes->instances[id % RUNTIME_INSTANCES];

    if (!instance || instance->id != id)
        return NULL;
    instance->references++;
    return instance;
}

void instance_unref(struct instance *instance) {
    if (!instance || --instance->references)
        return;
    dictionary_release(&instance->dictionary);
    free(instance->heat);
    pthread_mutex_destroy(&instance->lock);
    free(instance);
}

static void remove_instance(struct runtimes *runtimes, size_t index) {
    struct instance *instance = TAKE_PTR(runtimes->instances[index]);

    __atomic_store_n(&runtimes->tables->instances[index].id, 0, __ATOMIC_RELEASE);
    if (instance->report)
        instance->report->users--;
    instance_unref(instance);
}

/* Takes the next place that is free or whose processes have ended. NULL if there is none. */
static struct instance *add_instance(struct runtimes *runtimes, struct report *report, uint32_t uid,
                                     const struct runtime_facts *facts) {
    for (size_t tries = 0; tries < RUNTIME_INSTANCES; tries++) {
        uint32_t id = ++runtimes->last_id ?: ++runtimes->last_id;
        struct runtime_instance *slot = &runtimes->tables->instances[id % RUNTIME_INSTANCES];
        struct instance *instance = runtimes->instances[id % RUNTIME_INSTANCES];

        if (instance && instance->processes)
            continue;
        if (instance)
            remove_instance(runtimes, id % RUNTIME_INSTANCES);
        instance = malloc(sizeof(*instance));
        if (!instance)
            break;
        *instance = (struct instance){runtimes, report, id, uid, *facts, .references = 1};
        pthread_mutex_init(&instance->lock, NULL);
        if (report)
            report->users++;
        slot->kind = facts->kind;
        slot->layout = facts->layout;
        __atomic_store_n(&slot->id, id, __ATOMIC_RELEASE);
        return runtimes->instances[id % RUNTIME_INSTANCES] = instance;
    }
    return NULL;
}

static struct instance *find_instance(struct runtimes *runtimes, const struct watched *watched,
                                      uint32_t uid, const struct runtime_facts *facts) {
    for (size_t i = 0; i < RUNTIME_INSTANCES; i++) {
        struct instance *instance = runtimes->instances[i];

        if (instance && instance->uid == uid && instance->report == watched->report &&
            (instance == watched->instance || runtime_table[facts->kind]->shares_names) &&
            memcmp((const char *)&instance->facts, (const char *)facts, sizeof(*facts)) == 0)
            return instance;
    }
    return NULL;
}

static void detach(struct watched *watched) {
    if (!watched->instance)
        return;
    __atomic_store_n(&watched->published->pid, 0, __ATOMIC_RELEASE);
    watched->instance->processes--;
    watched->instance->left_ns = clock_now_ns(CLOCK_MONOTONIC);
    watched->instance = NULL;
}

static struct runtime_process *find_free_way(struct runtimes *runtimes, uint32_t pid) {
    struct runtime_process *ways = runtimes->tables->processes[pid % RUNTIME_BUCKETS];

    for (size_t way = 0; way < RUNTIME_WAYS; way++)
        if (!ways[way].pid)
            return &ways[way];
    return NULL;
}

void watched_attach(struct runtimes *runtimes, struct watched *watched, struct owner owner,
                    const char *path, const struct runtime_facts *facts) {
    uint32_t pid = process_identity(watched->process)->pid;
    struct instance *instance;

    /* A process with two runtimes keeps the first. */
    if (watched->instance && watched->instance->facts.code.start != facts->code.start)
        return;
    join_report(runtimes, watched, owner, path, facts, "");
    instance = find_instance(runtimes, watched, owner.uid, facts)
                   ?: add_instance(runtimes, watched->report, owner.uid, facts);
    if (instance && instance == watched->instance)
        return;
    detach(watched);
    watched->published = find_free_way(runtimes, pid);
    if (!instance || !watched->published) {
        join_report(runtimes, watched, owner, path, facts, "too many processes have a runtime");
        watched->retry_ns = clock_now_ns(CLOCK_MONOTONIC) + LINGER_NS;
        return;
    }
    watched->instance = instance;
    instance->processes++;
    watched->published->instance = instance->id;
    watched->published->image_id = watched->image_id;
    __atomic_store_n(&watched->published->pid, pid, __ATOMIC_RELEASE);
}

void watched_refuse(struct runtimes *runtimes, struct watched *watched, struct owner owner,
                    const char *path, enum runtime_kind kind, const char *problem, bool may_pass) {
    if (watched->instance)
        return;
    join_report(runtimes, watched, owner, path, &(struct runtime_facts){.kind = kind}, problem);
    if (watched->report)
        watched->report->may_pass = may_pass;
}

static bool expire_watched(uint64_t serial, void *value, void *everything) {
    struct watched *watched = value;

    if (!everything && !process_has_ended(watched->process))
        return false;
    detach(watched);
    leave_report(watched);
    process_unref(watched->process);
    free(watched);
    return true;
}

static void expire(struct runtimes *runtimes, uint64_t now_ns) {
    LOCK_SCOPE(&runtimes->lock);
    map_remove_if(&runtimes->watched, expire_watched, now_ns == UINT64_MAX ? runtimes : NULL);
    for (size_t i = 0; i < RUNTIME_INSTANCES; i++) {
        const struct instance *instance = runtimes->instances[i];

        if (instance && !instance->processes && instance->left_ns + LINGER_NS < now_ns)
            remove_instance(runtimes, i);
    }
    if (now_ns < runtimes->forget_ns)
        return;
    runtimes->forget_ns = now_ns + FORGET_NS;
    map_release(&runtimes->plain_files);
    map_release(&runtimes->shared_files);
    for (size_t i = 0; i < ARRAY_SIZE(runtimes->tables->seen); i++)
        __atomic_store_n(&runtimes->tables->seen[i], 0, __ATOMIC_RELAXED);
}

void runtimes_expire(struct runtimes *runtimes, uint64_t now_ns) {
    expire(runtimes, now_ns);
    readers_sweep(&runtimes->readers);
}

void runtimes_free(struct runtimes *runtimes) {
    bool jobs_have_ended;

    if (!runtimes)
        return;
    jobs_have_ended = loader_free(runtimes->loader);
    expire(runtimes, UINT64_MAX);
    if (!jobs_have_ended)
        return;
    map_release(&runtimes->watched);
    readers_release(&runtimes->readers);
    pthread_mutex_destroy(&runtimes->turn);
    pthread_mutex_destroy(&runtimes->lock);
    free(runtimes);
}
