/* The records come from our own BPF programs, so their sizes are trusted. */

#include "daemon/source/live/intake.h"

#include "bpf/record.h"
#include "common/log.h"

/* A sample, and what it points to outside its record. */
struct decoded {
    struct sample sample;
    struct unwind_context context;
    char title[RECORD_TITLE_MAX + 1];
};

static uint32_t sample_flags(const struct stack_record *record) {
    uint32_t facts = record->task.flags;

    return (facts & FACT_PRIVATE ? SAMPLE_PRIVATE : 0) |
           (facts & FACT_KERNEL_THREAD ? SAMPLE_KERNEL_THREAD : 0) |
           (facts & FACT_IN_EXEC ? SAMPLE_IN_EXEC : 0) |
           (facts & FACT_EXITING ? SAMPLE_IN_EXIT : 0) |
           (record->flags & STACK_TRUNCATED ? SAMPLE_TRUNCATED : 0);
}

/* The context stands for the last frame that BPF reached. */
static void decode_copy(const struct stack_copy *copy, const uint8_t *end,
                        struct decoded *decoded) {
    struct sample *sample = &decoded->sample;
    const uint8_t *other = (const uint8_t *)(copy + 1);
    const uint8_t *stack = other + copy->other_size;

    sample->user_count--;
    sample->context = &decoded->context;
    decoded->context = (struct unwind_context){
        .registers = copy->registers,
        .copies = {{stack, copy->address, end - stack},
                   {other, copy->other_address, stack - other}},
        .precise_ip = sample->user_count ? 0 : sample->user[0],
    };
}

/* As /proc/PID/cmdline: if the arguments' last NUL was overwritten, the title ends at the next. */
static void decode_title(const struct stack_record *record, struct decoded *decoded) {
    size_t size = MIN(record->arguments_size, RECORD_TITLE_MAX);

    if (size < RECORD_TITLE_MAX && record->title[size - 1])
        size = strnlen(record->title, RECORD_TITLE_MAX);
    while (size && (!record->title[size - 1] || record->title[size - 1] == ' '))
        size--;
    for (size_t i = 0; i < size; i++)
        decoded->title[i] = record->title[i] ?: ' ';
    decoded->title[size] = '\0';
    decoded->sample.title = decoded->title;
    if (record->arguments_size >= RECORD_TITLE_MAX && size >= RECORD_TITLE_MAX - 2)
        decoded->sample.flags |= SAMPLE_TITLE_CUT;
}

static void decode_stack(const struct stack_record *record, size_t size, struct decoded *decoded) {
    const uint64_t *kernel = (const uint64_t *)(record + 1) + record->header.payload_size / 8;
    const uint64_t *user = kernel + record->kernel_depth;
    const uint64_t *rest = user + record->user_depth;

    decoded->sample = (struct sample){
        .time_ns = record->header.time_ns,
        .count = 1,
        .cgroup_id = record->task.cgroup_id,
        .pid = record->task.pid,
        .tid = record->task.tid,
        .uid = record->task.uid,
        .cpu = record->header.cpu,
        .flags = sample_flags(record),
        .kernel = kernel,
        .kernel_count = record->kernel_depth,
        .user = user,
        .user_count = record->user_depth,
    };
    /* A precise event's frames are perf's own chain, which begins with a marker. */
    if (record->kernel_depth && *kernel >= (uint64_t)PERF_CONTEXT_MAX) {
        decoded->sample.kernel++;
        decoded->sample.kernel_count--;
    }
    memcpy(decoded->sample.comm, record->task.comm, sizeof(decoded->sample.comm));
    if (record->arguments_size)
        decode_title(record, decoded);
    if (record->flags & STACK_RUNTIME) {
        decoded->sample.user_sps = rest;
        decoded->sample.runtime = (const void *)(rest + record->user_depth);
        rest += record->user_depth + runtime_stack_size(decoded->sample.runtime) / sizeof(*rest);
    }
    if (record->flags & STACK_COPIED)
        decode_copy((const void *)rest, (const uint8_t *)record + size, decoded);
}

static struct recent_process *find_process(struct intake *intake, const struct stack_record *record,
                                           const struct sample *sample) {
    uint32_t pid = record->task.pid;
    struct recent_process *recent = &intake->recent[pid % INTAKE_RECENT_PROCESSES];
    struct sampled_process sampled;

    if (recent->process && recent->image_id == record->image_id &&
        process_identity(recent->process)->pid == pid)
        return recent;
    process_unrefp(&recent->process);
    *recent = (struct recent_process){
        .process = processes_find(intake->collection->shard.processes, pid, record->header.time_ns),
        .image_id = record->image_id,
    };
    if (record->generation)
        publisher_touch(intake->collection->publisher, pid, record->header.time_ns);
    if (!recent->process)
        return NULL;
    sampled = sample_in(sample, recent->process);
    runtimes_notice(intake->collection->shard.runtimes, &sampled, record->image_id);
    return recent;
}

/* At once, since a wait's stack reaches the shard only when the wait is over. */
static void ask_for_names(struct intake *intake, struct process *process,
                          const struct sample *sample) {
    CLEANUP(instance_unrefp)
    struct instance *instance =
        runtimes_find(intake->collection->shard.runtimes, sample->runtime->instance);
    struct sampled_process sampled = sample_in(sample, process);

    if (instance)
        instance_ask(instance, &sampled, sample->runtime);
}

static bool may_be_stale(struct recent_process *recent, uint64_t generation) {
    uint64_t process_now = process_generation(recent->process);

    if (!recent->published_generation || recent->process_generation != process_now) {
        CLEANUP(mappings_unrefp) struct mappings *mappings = process_mappings(recent->process);

        recent->process_generation = process_now;
        recent->published_generation = publisher_generation(mappings);
    }
    return generation != recent->published_generation;
}

/* Cuts a stack after the first frame that BPF stepped over with another file's rows. */
static bool cut_if_stale(struct runtimes *runtimes, struct process *process, uint64_t generation,
                         struct sample *sample) {
    CLEANUP(instance_unrefp)
    struct instance *instance =
        sample->runtime ? runtimes_find(runtimes, sample->runtime->instance) : NULL;
    size_t stale = publisher_find_stale(
        process, sample->uid, generation, sample->time_ns, sample->user, sample->user_count,
        instance ? instance_facts(instance)->stepped : (struct memory_range){0});

    if (stale == sample->user_count)
        return false;
    sample->user_count = stale + 1;
    sample->context = NULL;
    sample->flags |= SAMPLE_TRUNCATED;
    return true;
}

/*
 * Cuts a stack that BPF walked with outdated mappings, and returns whether it did. Where BPF had to
 * hand the walk over, publishes the process so that the next walk gets further.
 */
static bool review_walk(struct intake *intake, const struct stack_record *record,
                        struct sample *sample) {
    struct publisher *publisher = intake->collection->publisher;
    struct recent_process *recent =
        record->user_depth && sample->pid ? find_process(intake, record, sample) : NULL;

    if (!recent)
        return false;
    if (sample->runtime && sample->runtime->flags & RUNTIME_UNSEEN)
        ask_for_names(intake, recent->process, sample);
    if (record->generation && may_be_stale(recent, record->generation) &&
        cut_if_stale(intake->collection->shard.runtimes, recent->process, record->generation,
                     sample)) {
        publisher_distrust(publisher, sample->pid, record->generation, sample->time_ns);
        return true;
    }
    if (sample->context)
        publisher_offer(publisher, recent->process, sample->uid, record->image_id,
                        unwind_instruction(&sample->context->registers), sample->time_ns);
    return false;
}

static size_t decode_branches(const struct sample_payload *payload, size_t size,
                              struct sample_branch branches[RECORD_BRANCHES_MAX]) {
    size_t count = (size - sizeof(*payload)) / sizeof(*payload->branches);

    for (size_t i = 0; i < count; i++) {
        struct perf_branch_entry entry;

        static_assert(sizeof(entry) == sizeof(*payload->branches), "BPF copies them as they are");
        memcpy(&entry, &payload->branches[i], sizeof(entry));
        branches[i] = (struct sample_branch){entry.from, entry.to, entry.cycles};
    }
    return count;
}

static void add_members(struct intake *intake, const struct sampled_event *leader,
                        const uint64_t *gains, struct sample sample) {
    for (unsigned i = 0; i < leader->member_count; i++) {
        sample.event = &leader->members[i];
        sample.weight = gains[i];
        if (sample.weight)
            shard_add(intake->shard, &sample);
    }
}

static void take_sample(struct intake *intake, const struct stack_record *record, size_t size) {
    const struct sample_payload *payload = (const void *)(record + 1);
    const struct sampled_event *event = intake->collection->sampling.slots[payload->slot];
    struct sample_branch branches[RECORD_BRANCHES_MAX];
    struct sampling_totals *totals = &intake->totals;
    struct decoded decoded;
    bool stale;

    if (!event)
        return;
    decode_stack(record, size, &decoded);
    decoded.sample.event = &event->description;
    decoded.sample.weight = payload->period;
    decoded.sample.cpu_ns =
        event->description.flags & EVENT_NANOSECONDS ? payload->period : payload->busy_ns;
    decoded.sample.branches = branches;
    if (!event->member_count)
        decoded.sample.branch_count =
            decode_branches(payload, record->header.payload_size, branches);
    decoded.sample.flags |= sampled_event_is_tracepoint(event) ? SAMPLE_KERNEL_RETURNS : 0;
    stale = review_walk(intake, record, &decoded.sample);
    shard_add(intake->shard, &decoded.sample);
    add_members(intake, event, (const uint64_t *)payload->branches, decoded.sample);

    if (event->description.session)
        return;
    totals->taken++;
    totals->stale += stale;
    if (!record->user_depth)
        totals->no_user_stack++;
    else if (record->flags & STACK_COPIED)
        totals->host_tier++;
    else
        totals->bpf_tier++;
}

/*
 * The kernel takes a task's perf events away when it execs a setuid program, and reports that as an
 * exit. Under a pid scope they are put back, and /proc supplies what was missed.
 */
static void follow_again(struct collection *collection, const struct task_change *task,
                         uint32_t parent_pid) {
    struct error error;
    int result = sideband_follow_thread(collection->sideband, task->tid, &error);

    if (result < 0 && result != -ESRCH)
        log_warning("%s", error.message);
    processes_adopt(collection->shard.processes, task, parent_pid);
}

static void take_exec(struct collection *collection, const struct record_header *header) {
    const struct exec_payload *exec = (const void *)(header + 1);
    struct task_change task = {.time_ns = header->time_ns, .pid = exec->pid, .tid = exec->pid};

    if (!exec->pid)
        return;
    if (exec->flags & FACT_PRIVATE && collection->programs.settings->scope_by_pid)
        follow_again(collection, &task, exec->parent_pid);
    if (exec->arguments_size)
        processes_set_arguments(collection->shard.processes, &task, (const char *)(exec + 1),
                                exec->arguments_size);
}

static void take_wait(struct intake *intake, const struct stack_record *record, size_t size) {
    struct decoded decoded;

    decode_stack(record, size, &decoded);
    decoded.sample.flags |= SAMPLE_KERNEL_RETURNS;
    review_walk(intake, record, &decoded.sample);
    waits_decode_stack(intake->waits, &decoded.sample, record + 1);
}

static void take_touch(struct intake *intake, const struct stack_record *record, size_t size) {
    struct decoded decoded;

    decode_stack(record, size, &decoded);
    review_walk(intake, record, &decoded.sample);
    tracker_add_touch(intake->collection->tracker, (const void *)(record + 1),
                      record->header.time_ns, &decoded.sample, intake->shard);
}

void intake_record(const void *record, size_t size, void *userdata) {
    const struct record_header *header = record;
    struct intake *intake = userdata;

    if ((header->kind == RECORD_SAMPLE || header->kind == RECORD_WAIT_STACK) &&
        ((const struct stack_record *)record)->flags & STACK_COPIED)
        intake->copied_bytes += size;
    if (header->kind == RECORD_SAMPLE)
        take_sample(intake, record, size);
    else if (header->kind == RECORD_EXEC)
        take_exec(intake->collection, header);
    else if (header->kind == RECORD_WAIT_STACK)
        take_wait(intake, record, size);
    else if (header->kind == RECORD_MEMORY_STACK)
        take_touch(intake, record, size);
    else if (header->kind == RECORD_MEMORY_BRIEF)
        tracker_add_touch(intake->collection->tracker, (const void *)(header + 1), header->time_ns,
                          NULL, NULL);
    else
        waits_decode_brief(intake->waits, header->time_ns, header->cpu, header + 1);
}

static void count_losses(struct intake *intake, size_t index, uint64_t now_ns) {
    struct sampler_slot *slot = &intake->collection->programs.cpus[intake->cpu].slots[index];
    uint64_t dropped =
        __atomic_load_n(&slot->dropped, __ATOMIC_RELAXED) - intake->counted[index].dropped;
    uint64_t skipped =
        __atomic_load_n(&slot->skipped, __ATOMIC_RELAXED) - intake->counted[index].skipped;
    const struct sampled_event *event;

    if (!dropped && !skipped)
        return;
    intake->counted[index].dropped += dropped;
    intake->counted[index].skipped += skipped;
    event = intake->collection->sampling.slots[index];
    if (!event)
        return;
    shard_count_lost(intake->shard, now_ns, &event->description, dropped + skipped);
    if (event->description.session)
        return;
    intake->totals.taken += dropped + skipped;
    intake->totals.dropped += dropped;
    intake->totals.skipped += skipped;
}

void intake_finish(struct intake *intake, uint64_t now_ns, uint64_t drain_ns) {
    intake->copied_bytes = 0;
    waits_decoder_poll(intake->waits, now_ns, drain_ns);
    for (size_t slot = 0; slot < SAMPLER_SLOTS; slot++)
        if (intake->collection->sampling.slots[slot])
            count_losses(intake, slot, now_ns);
    for (size_t i = 0; i < INTAKE_RECENT_PROCESSES; i++) {
        process_unrefp(&intake->recent[i].process);
        intake->recent[i].process = NULL;
    }
}

struct moment {
    struct process *process;
    struct mappings *mappings;
    const struct sample *sample;
};

static bool find_code(void *userdata, uint64_t address, struct unwind_code *code) {
    const struct moment *moment = userdata;
    const struct mapping *mapping =
        mappings_find(moment->mappings, address, moment->sample->time_ns);

    if (!mapping)
        return false;
    code->binary = process_binary(moment->process, mapping, moment->sample->uid);
    code->offset = mapping_file_offset(mapping, address);
    return code->binary;
}

/* The host tier, for the wait tracer, which keeps a sleeping thread's stack until it wakes. */
static bool settle(void *userdata, struct sample *sample) {
    struct intake *intake = userdata;
    CLEANUP(process_unrefp)
    struct process *process =
        processes_find(intake->collection->shard.processes, sample->pid, sample->time_ns);
    CLEANUP(mappings_unrefp) struct mappings *mappings = process ? process_mappings(process) : NULL;
    struct moment moment = {process, mappings, sample};

    unwind_finish(sample->context, sample->user, sample->user_sps, sample->user_count,
                  &(struct unwind_space){find_code, &moment}, &intake->settled);
    sample->user = (const uint64_t *)intake->settled.trace.frames;
    sample->user_sps =
        sample->user_sps ? (const uint64_t *)intake->settled.trace.stack_pointers : NULL;
    sample->user_count = intake->settled.trace.depth;
    sample->context = NULL;
    sample->flags |= intake->settled.truncated ? SAMPLE_TRUNCATED : 0;
    return !intake->settled.pending;
}

int intake_init(struct intake *intake, struct collection *collection, unsigned cpu) {
    struct waits_decoder_config config = {.cpu = cpu, .settle = settle, .userdata = intake};
    int result = shard_new(&collection->shard, &intake->shard);

    if (result < 0)
        return result;
    intake->collection = collection;
    intake->cpu = cpu;
    config.shard = intake->shard;
    return waits_decoder_new(collection->waits, &config, &intake->waits);
}

void intake_release(struct intake *intake) {
    waits_decoder_free(intake->waits);
    shard_free(intake->shard);
}
