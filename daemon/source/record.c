#include "daemon/source/record.h"

#include <linux/perf_event.h>
#include <sys/sysmacros.h>

#include "common/cursor.h"
#include "daemon/binary/binaries.h"

#define TRAILER_AFTER_TIME                                                                         \
    (PERF_SAMPLE_ID | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_CPU | PERF_SAMPLE_IDENTIFIER)

struct record {
    struct perf_event_header header;
    struct cursor body;
    uint64_t time_ns;
};

uint64_t record_time_ns(uint64_t sample_type, const void *record, size_t size) {
    size_t distance =
        (__builtin_popcountll(sample_type & TRAILER_AFTER_TIME) + 1) * sizeof(uint64_t);
    uint64_t time_ns;

    if (!(sample_type & PERF_SAMPLE_TIME) || size < sizeof(struct perf_event_header) + distance)
        return 0;
    memcpy(&time_ns, (const uint8_t *)record + size - distance, sizeof(time_ns));
    return time_ns;
}

static struct record record_open(uint64_t sample_type, const void *bytes, size_t size) {
    struct record record = {
        .body = cursor_over(bytes, size),
        .time_ns = record_time_ns(sample_type, bytes, size),
    };

    cursor_copy(&record.body, &record.header, sizeof(record.header));
    return record;
}

static struct task_change record_read_task(struct record *record) {
    struct task_change task = {.time_ns = record->time_ns};

    task.pid = cursor_u32(&record->body);
    task.tid = cursor_u32(&record->body);
    return task;
}

static void record_read_file(struct record *record, struct mapping_change *mapping) {
    struct cursor *body = &record->body;
    uint32_t major_number;

    if (record->header.misc & PERF_RECORD_MISC_MMAP_BUILD_ID) {
        mapping->build_id_size = cursor_u32(body) & UINT8_MAX;
        mapping->build_id = cursor_bytes(body, FILE_BUILD_ID_SIZE);
        if (mapping->build_id_size > FILE_BUILD_ID_SIZE)
            cursor_fail(body);
        return;
    }
    major_number = cursor_u32(body);
    mapping->device = makedev(major_number, cursor_u32(body));
    mapping->inode = cursor_u64(body);
    mapping->inode_generation = cursor_u64(body);
}

int record_decode_mmap(uint64_t sample_type, const void *bytes, size_t size,
                       struct mmap_record *mmap) {
    struct record record = record_open(sample_type, bytes, size);
    unsigned mode = record.header.misc & PERF_RECORD_MISC_CPUMODE_MASK;
    struct mapping_change *mapping = &mmap->mapping;

    *mmap = (struct mmap_record){
        .task = record_read_task(&record),
        .is_executable = !(record.header.misc & PERF_RECORD_MISC_MMAP_DATA),
        .is_kernel = mode == PERF_RECORD_MISC_KERNEL,
        .is_guest = mode == PERF_RECORD_MISC_GUEST_KERNEL || mode == PERF_RECORD_MISC_GUEST_USER,
    };
    mapping->start = cursor_u64(&record.body);
    mapping->size = cursor_u64(&record.body);
    mapping->size = MIN(mapping->size, UINT64_MAX - mapping->start);
    mapping->offset = cursor_u64(&record.body);
    if (record.header.type == PERF_RECORD_MMAP2) {
        record_read_file(&record, mapping);
        cursor_bytes(&record.body, 2 * sizeof(uint32_t)); /* protection and flags */
    }
    mapping->path = cursor_string(&record.body);
    return record.body.failed ? -EBADMSG : 0;
}

static int apply_mmap(struct record_decoder *decoder, const void *bytes, size_t size) {
    struct mmap_record mmap;

    if (record_decode_mmap(decoder->sample_type, bytes, size, &mmap) < 0)
        return -EBADMSG;
    if (!mmap.is_executable || mmap.is_kernel || mmap.is_guest)
        return 0;
    return processes_map(decoder->processes, &mmap.task, &mmap.mapping);
}

static int apply_comm(struct record_decoder *decoder, struct record *record) {
    struct task_change task = record_read_task(record);
    const char *comm = cursor_string(&record->body);

    if (record->body.failed)
        return -EBADMSG;
    if (record->header.misc & PERF_RECORD_MISC_COMM_EXEC)
        return processes_exec(decoder->processes, &task, comm);
    return processes_rename(decoder->processes, &task, comm);
}

static int apply_fork_or_exit(struct record_decoder *decoder, struct record *record) {
    struct task_change task = {.time_ns = record->time_ns};
    uint32_t parent_pid, parent_tid;

    task.pid = cursor_u32(&record->body);
    parent_pid = cursor_u32(&record->body);
    task.tid = cursor_u32(&record->body);
    parent_tid = cursor_u32(&record->body);
    if (record->body.failed)
        return -EBADMSG;
    if (record->header.type == PERF_RECORD_EXIT)
        return processes_exit(decoder->processes, &task);
    /* perf marks the forks that it makes up for tasks that were already running. */
    if (record->header.misc & PERF_RECORD_MISC_FORK_EXEC)
        return processes_adopt(decoder->processes, &task, parent_pid);
    return processes_fork(decoder->processes, &task, parent_pid, parent_tid);
}

static int apply_ksymbol(struct record_decoder *decoder, struct record *record) {
    uint64_t address = cursor_u64(&record->body);
    uint32_t size = cursor_u32(&record->body);
    const char *name;
    uint16_t flags;

    cursor_u16(&record->body); /* the kind of symbol */
    flags = cursor_u16(&record->body);
    name = cursor_string(&record->body);
    if (record->body.failed)
        return -EBADMSG;
    binaries_kernel_ksymbol(decoder->binaries, address, size, name,
                            flags & PERF_RECORD_KSYMBOL_FLAGS_UNREGISTER, record->time_ns);
    return 0;
}

static int apply_cgroup(struct record_decoder *decoder, struct record *record) {
    uint64_t id = cursor_u64(&record->body);
    const char *path = cursor_string(&record->body);

    return record->body.failed ? -EBADMSG : processes_add_cgroup(decoder->processes, id, path);
}

static int apply_lost(struct record_decoder *decoder, struct record *record) {
    cursor_u64(&record->body); /* the event's id */
    decoder->lost_records += cursor_u64(&record->body);
    if (record->body.failed)
        return -EBADMSG;
    processes_note_loss(decoder->processes, record->time_ns);
    return 0;
}

int record_apply(struct record_decoder *decoder, const void *bytes, size_t size) {
    struct record record = record_open(decoder->sample_type, bytes, size);

    if (record.body.failed)
        return -EBADMSG;
    switch (record.header.type) {
    case PERF_RECORD_MMAP:
    case PERF_RECORD_MMAP2:
        return apply_mmap(decoder, bytes, size);
    case PERF_RECORD_COMM:
        return apply_comm(decoder, &record);
    case PERF_RECORD_FORK:
    case PERF_RECORD_EXIT:
        return apply_fork_or_exit(decoder, &record);
    case PERF_RECORD_KSYMBOL:
        return apply_ksymbol(decoder, &record);
    case PERF_RECORD_CGROUP:
        return apply_cgroup(decoder, &record);
    case PERF_RECORD_LOST:
        return apply_lost(decoder, &record);
    default:
        return 0;
    }
}
