#include "daemon/source/perfdata/replay.h"

#include <inttypes.h>

#include "daemon/binary/binaries.h"
#include "daemon/source/perfdata/summary.h"

#define MISC_LOST_BY_FILTER (1 << 15)
/* A longer silence shows as a gap, so that a damaged time cannot make years of empty windows. */
#define MAX_COVERED_SILENCE_NS (10 * NS_PER_MINUTE)
/* How far out of order a record may come and still find its process. */
#define MAX_LATENESS_NS (10 * NS_PER_SECOND)

void replay_release(struct replay *replay) {
    shard_free(replay->shard);
    processes_free(replay->decoder.processes);
    sample_scratch_release(&replay->scratch);
    repeats_release(&replay->repeats);
    contention_release(&replay->contention);
    map_release_with_values(&replay->counter_values);
}

/* Few recordings tie their clock to the wall's. The others ended when their file was written. */
static int64_t choose_wall_offset(struct recording *recording, uint64_t time_ns) {
    uint64_t end_ns = MAX(recording->last_sample_ns, time_ns);

    if (!recording->has_wall_offset)
        recording->wall_offset_ns = (int64_t)(recording->written_ns - end_ns);
    /* Tables cannot hold times before the epoch. */
    if (time_ns + (uint64_t)recording->wall_offset_ns > INT64_MAX / 2)
        recording->wall_offset_ns = 0;
    recording->has_wall_offset = true;
    return recording->wall_offset_ns;
}

static void replay_close_shard(struct replay *replay) {
    if (replay->shard)
        shard_flush(replay->shard, replay->now_ns + 1, true);
    shard_free(TAKE_PTR(replay->shard));
}

/* Makes the shard ready for something that happened at *time_ns, which may be missing or absurd. */
static int replay_move_to(struct replay *replay, uint64_t *time_ns) {
    struct shard_config config;

    if (replay->shard && *time_ns + (uint64_t)replay->recording->wall_offset_ns > INT64_MAX)
        *time_ns = replay->now_ns;
    *time_ns = *time_ns ?: replay->now_ns;
    if (*time_ns > replay->now_ns + MAX_COVERED_SILENCE_NS)
        replay_close_shard(replay);
    replay->now_ns = MAX(replay->now_ns, *time_ns);
    if (replay->shard && replay->now_ns < replay->advanced_ns + NS_PER_SECOND)
        return 0;
    config = (struct shard_config){
        .processes = replay->decoder.processes,
        .binaries = replay->config->binaries,
        .sink = replay->config->sink,
        .userdata = replay->config->userdata,
        .recording = true,
    };
    if (!replay->shard) {
        config.wall_offset_ns = choose_wall_offset(replay->recording, *time_ns);
        if (shard_new(&config, &replay->shard) < 0)
            return -ENOMEM;
    }
    shard_advance(replay->shard, replay->now_ns);
    replay->advanced_ns = replay->now_ns;
    /* With records missing, a process may seem to have ended while it still runs. */
    if (!replay->lost_from_buffers)
        processes_expire(replay->decoder.processes,
                         replay->now_ns - MIN(replay->now_ns, MAX_LATENESS_NS));
    return 0;
}

static int event_prepare(struct recording *recording, struct recorded_event *event) {
    const struct tracepoint *tracepoint;

    if (event->sampled.name)
        return 0;
    if (recording_name_event(recording, event) < 0)
        return -ENOMEM;
    tracepoint = tracepoint_find(&recording->tracepoints, &event->attr);
    if (tracepoint && event->attr.sample_type & PERF_SAMPLE_RAW)
        event->tracepoint = *tracepoint;
    event->sampled = (struct sample_event){.name = event->name, .kind = EVENT_SAMPLED};
    if (event->attr.precise_ip >= 2)
        event->sampled.flags |= EVENT_PRECISE;
    if (event_is_software(event, PERF_COUNT_SW_CPU_CLOCK) ||
        event_is_software(event, PERF_COUNT_SW_TASK_CLOCK))
        event->sampled.flags |= EVENT_NANOSECONDS;
    return 0;
}

static uint64_t event_cpu_ns(struct recorded_event *event, uint32_t tid, uint64_t time_ns,
                             uint64_t period) {
    const struct perf_event_attr *attr = &event->attr;

    if (event->sampled.flags & EVENT_NANOSECONDS)
        return period;
    /* On a hybrid CPU, the upper half of the config names the PMU. */
    if (attr->type == PERF_TYPE_HARDWARE && (uint32_t)attr->config == PERF_COUNT_HW_CPU_CYCLES &&
        attr->freq)
        return cycle_time_ns(&event->cycle_time, tid, time_ns, period);
    return 0;
}

static int replay_add(struct replay *replay, struct recorded_event *event,
                      const struct sample_record *record, struct sample *sample, uint64_t period) {
    if (event_prepare(replay->recording, event) < 0)
        return -ENOMEM;
    sample->event = &event->sampled;
    sample->weight = period;
    sample->cpu_ns = event_cpu_ns(event, sample->tid, sample->time_ns, period);
    event->samples++;
    if (event->tracepoint.role != TRACEPOINT_PLAIN)
        return contention_add(&replay->contention, &event->tracepoint, record->raw, sample,
                              replay->shard);
    shard_add(replay->shard, sample);
    return 0;
}

/* Each counter that was read with a sample gets the sample, weighing what it has gained. */
static int replay_add_counts(struct replay *replay, struct recorded_event *leader,
                             struct sample_record *record, struct sample *sample) {
    uint64_t id, value;
    int r = 0;

    while (r == 0 && sample_record_next_count(&leader->attr, record, &id, &value)) {
        struct recorded_event *event = id ? map_get(&replay->recording->events_by_id, id) : leader;
        uint64_t key = hash_pair(id, leader->attr.inherit ? record->tid : 0);
        uint64_t *before = map_ensure(&replay->counter_values, key, sizeof(*before));

        if (!before)
            return -ENOMEM;
        if (event && value > *before)
            r = replay_add(replay, event, record, sample, value - *before);
        *before = value;
    }
    return r;
}

/* Tasks without a recorded name go by the ones that perf gives them. */
static void replay_name_task(struct replay *replay, struct sample *sample) {
    CLEANUP(process_unrefp)
    struct process *process =
        processes_peek(replay->decoder.processes, sample->pid, sample->time_ns);

    if (process)
        process_comm(process, sample->tid, sample->comm);
    if (!sample->comm[0] && !sample->tid)
        snprintf(sample->comm, sizeof(sample->comm), "swapper");
    else if (!sample->comm[0])
        snprintf(sample->comm, sizeof(sample->comm), ":%" PRId32, (int32_t)sample->tid);
}

/* Gives a sample, which has its time, all that its record says of the task and the stack. */
static int replay_describe(struct replay *replay, const struct recorded_event *event,
                           const struct sample_record *record, struct sample *sample) {
    if (sample_record_fill_stack(replay->recording, &event->attr, record, &replay->scratch,
                                 sample) < 0)
        return -ENOMEM;
    replay->recording->description.recording.branch_records += sample->branch_count;
    sample->pid = record->pid;
    sample->tid = record->tid;
    sample->uid = TABLE_NO_UID;
    sample->cpu = record->cpu;
    sample->cgroup_id = record->cgroup_id;
    replay_name_task(replay, sample);
    return 0;
}

static int replay_add_repeats(struct replay *replay) {
    VECTOR_FOREACH (repeat, &replay->repeats.list) {
        struct sample_record record = repeats_record(&replay->repeats, repeat);
        struct sample sample = {.event = &repeat->event->sampled,
                                .time_ns = repeat->time_ns,
                                .count = repeat->count,
                                .weight = repeat->weight,
                                .cpu_ns = repeat->cpu_ns};

        if (replay_describe(replay, repeat->event, &record, &sample) < 0)
            return -ENOMEM;
        shard_add(replay->shard, &sample);
    }
    repeats_clear(&replay->repeats);
    return 0;
}

static int replay_count_repeat(struct replay *replay, struct recorded_event *event,
                               const struct sample_record *record, uint64_t time_ns) {
    struct repeat *repeat = repeats_find(&replay->repeats, event, record, time_ns);

    if (!repeat || event_prepare(replay->recording, event) < 0)
        return -ENOMEM;
    event->samples++;
    repeat->count++;
    repeat->weight += record->period;
    repeat->cpu_ns += event_cpu_ns(event, record->tid, time_ns, record->period);
    return repeats_are_full(&replay->repeats) ? replay_add_repeats(replay) : 0;
}

static bool ends_repeats(const struct replay *replay, uint64_t time_ns) {
    uint64_t offset_ns = replay->recording->wall_offset_ns;

    return replay->repeats.list.count &&
           (time_ns + offset_ns) / NS_PER_SECOND !=
               (replay->repeats.list.items[0].time_ns + offset_ns) / NS_PER_SECOND;
}

static int replay_sample(struct replay *replay, struct recorded_event *event,
                         const struct queued_record *queued) {
    struct sample sample = {.time_ns = queued->time_ns, .count = 1};
    struct sample_record record;

    if (sample_record_decode(&event->attr, queued->bytes, queued->size, &record) < 0)
        return -EBADMSG;
    if ((ends_repeats(replay, sample.time_ns) && replay_add_repeats(replay) < 0) ||
        replay_move_to(replay, &sample.time_ns) < 0)
        return -ENOMEM;
    if (repeats_can_take(&record) && !replay->has_generated_code)
        return replay_count_repeat(replay, event, &record, sample.time_ns);
    if (replay_describe(replay, event, &record, &sample) < 0)
        return -ENOMEM;
    if (record.counts.left)
        return replay_add_counts(replay, event, &record, &sample);
    return replay_add(replay, event, &record, &sample, record.period);
}

static int replay_mmap(struct replay *replay, const struct queued_record *queued) {
    struct mmap_record mmap;
    struct mapping_change *mapping = &mmap.mapping;
    const struct recorded_build_id *listed;
    struct binary_mapping kernel;

    if (record_decode_mmap(replay->decoder.sample_type, queued->bytes, queued->size, &mmap) < 0)
        return -EBADMSG;
    if (!mmap.is_executable || mmap.is_guest)
        return 0;
    replay->has_generated_code |=
        mapping_path_is_anonymous(mapping->path) || strstr(mapping->path, "/jit-");
    listed = recording_build_id(replay->recording, mapping->path);
    if (listed && !mapping->build_id_size) {
        mapping->build_id = listed->bytes;
        mapping->build_id_size = listed->size;
    }
    if (!mmap.is_kernel)
        return processes_map(replay->decoder.processes, &mmap.task, mapping);
    kernel = (struct binary_mapping){
        .path = mapping->path,
        .start = mapping->start,
        .end = mapping->start + mapping->size,
        .build_id_size = mapping->build_id_size,
    };
    if (mapping->build_id_size)
        memcpy(kernel.build_id, mapping->build_id, mapping->build_id_size);
    binaries_kernel_recorded(replay->config->binaries, &kernel, mapping->offset);
    return 0;
}

static int replay_count_lost(struct replay *replay, struct recorded_event *event, uint64_t time_ns,
                             uint64_t amount) {
    /* The event that only tracks mappings shares its buffer with the ones that matter. */
    VECTOR_FOREACH (other, &replay->recording->events)
        if (event_is_software(event, PERF_COUNT_SW_DUMMY))
            event = *other;
    if (event_prepare(replay->recording, event) < 0 || replay_move_to(replay, &time_ns) < 0)
        return -ENOMEM;
    event->lost += amount;
    shard_count_lost(replay->shard, time_ns,
                     event->tracepoint.role ? &contention_event : &event->sampled, amount);
    return 0;
}

static int replay_lost(struct replay *replay, struct recorded_event *event,
                       const struct perf_event_header *header, struct cursor body,
                       uint64_t time_ns) {
    uint64_t amount;

    if (header->type == PERF_RECORD_LOST)
        event = map_get(&replay->recording->events_by_id, cursor_u64(&body)) ?: event;
    amount = cursor_u64(&body);
    if (body.failed)
        return -EBADMSG;
    if (header->type == PERF_RECORD_LOST) {
        replay->lost_from_buffers += amount;
        replay->contention.loss_ns = time_ns;
    } else if (header->misc & MISC_LOST_BY_FILTER) {
        return 0;
    } else if (!time_ns && event->attr.read_format & PERF_FORMAT_LOST) {
        event->lost_by_summary += amount;
        return 0;
    }
    return replay_count_lost(replay, event, time_ns, amount);
}

int replay_record(struct replay *replay, const struct queued_record *record) {
    struct recorded_event *event = replay->recording->events.items[record->event];
    struct cursor body = cursor_over(record->bytes, record->size);
    struct perf_event_header header;

    cursor_copy(&body, &header, sizeof(header));
    replay->decoder.sample_type = event->attr.sample_id_all ? event->attr.sample_type : 0;
    if (header.type != PERF_RECORD_SAMPLE && replay_add_repeats(replay) < 0)
        return -ENOMEM;
    switch (header.type) {
    case PERF_RECORD_SAMPLE:
        return replay_sample(replay, event, record);
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return replay_mmap(replay, record);
    case PERF_RECORD_LOST:
    case PERF_RECORD_LOST_SAMPLES:
        return replay_lost(replay, event, &header, body, record->time_ns);
    case PERF_RECORD_THROTTLE:
        replay->recording->description.recording.throttled++;
        return 0;
    default:
        return record_apply(&replay->decoder, record->bytes, record->size);
    }
}

/* perf's closing totals repeat what the buffers have reported, and add the losses at the end. */
static int replay_settle_losses(struct replay *replay) {
    uint64_t total = 0;

    VECTOR_FOREACH (event, &replay->recording->events)
        total += (*event)->lost_by_summary;
    total -= MIN(total, replay->lost_from_buffers);
    VECTOR_FOREACH (event, &replay->recording->events) {
        uint64_t own = (*event)->lost_by_summary - MIN((*event)->lost_by_summary, (*event)->lost);
        uint64_t amount = MIN(own, total);

        if (amount && replay_count_lost(replay, *event, 0, amount) < 0)
            return -ENOMEM;
        total -= amount;
    }
    return 0;
}

int replay_finish(struct replay *replay) {
    VECTOR_FOREACH (event, &replay->recording->events)
        if (event_prepare(replay->recording, *event) < 0)
            return -ENOMEM;
    if (replay_add_repeats(replay) < 0 || replay_settle_losses(replay) < 0)
        return -ENOMEM;
    replay_close_shard(replay);
    summary_complete(replay->recording, replay->scratch.saw_deferred, &replay->contention);
    return 0;
}
