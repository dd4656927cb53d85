/*
 * Cuts a recording into records and sends each on its way: perf's own describe the recording, and
 * the kernel's go through the order to the replay. Compressed records are pieces of one zstd
 * stream, which holds more records and may break off anywhere in one.
 */

#include "daemon/source/perfdata/perfdata.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <zstd.h>

#include "common/clock.h"
#include "common/io.h"
#include "daemon/source/perfdata/file_header.h"
#include "daemon/source/perfdata/replay.h"
#include "daemon/source/perfdata/sample_record.h"
#include "daemon/source/record.h"

enum {
    RECORD_ATTR = 64, /* the first of perf's own */
    RECORD_TRACING_DATA = 66,
    RECORD_BUILD_ID = 67,
    RECORD_FINISHED_ROUND = 68,
    RECORD_AUXTRACE = 71,
    RECORD_EVENT_UPDATE = 78,
    RECORD_FEATURE = 80,
    RECORD_COMPRESSED = 81,
    RECORD_COMPRESSED2 = 83,
};

#define EVENT_UPDATE_NAME 2
#define MAX_TRACING_DATA_SIZE (256 * MIB)
/* `perf record --off-cpu` gives its samples times near the end of the range. */
#define MAX_TIME_NS (UINT64_C(1) << 62)

struct reader {
    const struct perfdata_config *config;
    struct error *error;
    int fd;
    int spool_fd;
    uint64_t read_offset; /* of the end of `input` */
    uint64_t end_offset;  /* UINT64_MAX for a pipe */
    uint64_t record_offset;
    bool is_cut;
    bool has_auxtrace;
    uint64_t orphans; /* samples of no known event */

    struct stream input;
    struct stream inflated;
    ZSTD_DStream *zstd;
    struct recording recording;
    struct order order;
    struct replay *replay;
};

static void reader_release(struct reader *reader) {
    replay_free(reader->replay);
    order_release(&reader->order);
    stream_release(&reader->input);
    stream_release(&reader->inflated);
    ZSTD_freeDStream(reader->zstd);
    recording_release(&reader->recording);
    closep(&reader->spool_fd);
}

/* Reads until the input holds `wanted` bytes, at most a record's worth, or has ended. */
static int reader_fill(struct reader *reader, size_t wanted) {
    while (reader->input.left < wanted && reader->read_offset < reader->end_offset) {
        size_t room;
        uint8_t *to = stream_room(&reader->input, &room);
        ssize_t size;

        if (!to)
            return -ENOMEM;
        size = read(reader->fd, to, MIN(room, reader->end_offset - reader->read_offset));
        if (size < 0 && errno == EAGAIN)
            poll(&(struct pollfd){.fd = reader->fd, .events = POLLIN}, 1, -1);
        else if (size < 0 && errno != EINTR)
            return -errno;
        else if (size == 0)
            break;
        else if (size > 0) {
            reader->input.left += size;
            reader->read_offset += size;
            if (reader->config->progress && reader->read_offset % MIB < (uint64_t)size)
                reader->config->progress(reader->read_offset,
                                         reader->end_offset == UINT64_MAX ? 0 : reader->end_offset,
                                         reader->config->userdata);
        }
    }
    return 0;
}

/* Steps over bytes that follow a record but are not counted in its size. `out` may be NULL. */
static int reader_take_payload(struct reader *reader, uint64_t size, struct buffer *out) {
    while (size) {
        int r = reader_fill(reader, 1);
        size_t piece = MIN(size, reader->input.left);

        if (r < 0)
            return r;
        if (!piece) {
            reader->is_cut = true;
            return -ENODATA;
        }
        if (out)
            buffer_append(out, reader->input.at, piece);
        stream_consume(&reader->input, piece);
        size -= piece;
    }
    return out && out->failed ? -ENOMEM : 0;
}

static int reader_damaged(struct reader *reader, const void *record, uint64_t offset) {
    struct perf_event_header header;

    memcpy(&header, record, sizeof(header));
    return error_set(reader->error, -EPROTO,
                     "the record at offset %" PRIu64 " is damaged: type %" PRIu32
                     " with a size of %u bytes",
                     offset, header.type, header.size);
}

static int reader_deliver(const struct queued_record *record, void *userdata) {
    struct reader *reader = userdata;
    int r = replay_record(reader->replay, record);

    return r == -EBADMSG ? reader_damaged(reader, record->bytes, record->file_offset) : r;
}

static int reader_queue(struct reader *reader, struct stream *stream,
                        const struct perf_event_header *header, const uint8_t *bytes) {
    const struct recorded_event *event =
        recording_event_of(&reader->recording, bytes, header->size);
    struct queued_record record = {
        .file_offset = reader->record_offset,
        .bytes = bytes,
        .size = header->size,
    };

    if (!reader->recording.events.count)
        return error_set(reader->error, -EPROTO, "it has records but describes no events");
    if (!event && header->type == PERF_RECORD_SAMPLE) {
        reader->orphans++;
        return 0;
    }
    if (header->type >= PERF_RECORD_MAX)
        return 0;
    event = event ?: reader->recording.events.items[0];
    record.event = event->position;
    if (header->type == PERF_RECORD_SAMPLE)
        record.time_ns = sample_record_time_ns(&event->attr, bytes, header->size);
    else if (event->attr.sample_id_all)
        record.time_ns = record_time_ns(event->attr.sample_type, bytes, header->size);
    if (record.time_ns > MAX_TIME_NS)
        record.time_ns = reader->order.newest_ns;
    return order_add(&reader->order, stream, record);
}

static int reader_add_event(struct reader *reader, struct cursor body) {
    struct cursor peek = body, attr;

    cursor_u32(&peek); /* the event's type, before the attr's size */
    attr = cursor_split(&body, cursor_u32(&peek) ?: PERF_ATTR_SIZE_VER0);
    return recording_add_event(&reader->recording, attr, body);
}

static int reader_update_event(struct reader *reader, struct cursor body) {
    uint64_t what = cursor_u64(&body), id = cursor_u64(&body);
    const char *name = what == EVENT_UPDATE_NAME ? cursor_string(&body) : "";

    return body.failed ? -EBADMSG : recording_rename_event(&reader->recording, id, name);
}

/* Handles any record that stands by itself. The stream has been stepped past it. */
static int reader_dispatch(struct reader *reader, struct stream *stream,
                           const struct perf_event_header *header, const uint8_t *bytes) {
    struct cursor whole = cursor_over(bytes, header->size), body = whole;
    uint64_t feature;
    int r = 0;

    cursor_bytes(&body, sizeof(*header));
    if (header->type < RECORD_ATTR)
        return reader_queue(reader, stream, header, bytes);
    if (header->type == RECORD_FINISHED_ROUND)
        return order_end_round(&reader->order);
    if (header->type == RECORD_ATTR) {
        r = reader_add_event(reader, body);
    } else if (header->type == RECORD_EVENT_UPDATE) {
        r = reader_update_event(reader, body);
    } else if (header->type == RECORD_BUILD_ID) {
        r = recording_add_build_id(&reader->recording, &whole);
    } else if (header->type == RECORD_FEATURE) {
        feature = cursor_u64(&body);
        r = recording_add_feature(&reader->recording, feature, body);
    }
    return r == -EBADMSG ? reader_damaged(reader, bytes, reader->record_offset) : r;
}

static int reader_drain_inflated(struct reader *reader) {
    struct stream *stream = &reader->inflated;
    struct perf_event_header header;
    int r = 0;

    while (r >= 0 && stream->left >= sizeof(header)) {
        const uint8_t *bytes = stream->at;

        memcpy(&header, bytes, sizeof(header));
        if (header.size < sizeof(header))
            return reader_damaged(reader, bytes, reader->record_offset);
        if (header.size > stream->left)
            break;
        stream_consume(stream, header.size);
        r = reader_dispatch(reader, stream, &header, bytes);
    }
    return r;
}

static int reader_inflate(struct reader *reader, struct cursor compressed) {
    ZSTD_inBuffer in = {compressed.at, compressed.left, 0};
    ZSTD_outBuffer out = {0};
    int r = 0;

    if (!reader->zstd && !(reader->zstd = ZSTD_createDStream()))
        return -ENOMEM;
    while (r >= 0 && (in.pos < in.size || (out.size && out.pos == out.size))) {
        size_t status;

        out.pos = 0;
        out.dst = stream_room(&reader->inflated, &out.size);
        if (!out.dst)
            return -ENOMEM;
        status = ZSTD_decompressStream(reader->zstd, &out, &in);
        if (ZSTD_isError(status))
            return error_set(reader->error, -EPROTO,
                             "the compressed record at offset %" PRIu64 " is damaged: %s",
                             reader->record_offset, ZSTD_getErrorName(status));
        reader->inflated.left += out.pos;
        r = reader_drain_inflated(reader);
    }
    return r;
}

static int reader_take_tracing_data(struct reader *reader, uint32_t size) {
    CLEANUP(buffer_release) struct buffer data = {0};
    int r = size > MAX_TRACING_DATA_SIZE ? -EBADMSG : reader_take_payload(reader, size, &data);

    if (r == 0)
        r = recording_add_feature(&reader->recording, FEATURE_TRACING_DATA,
                                  cursor_over(data.bytes, data.size));
    if (r == -EBADMSG)
        return error_set(reader->error, -EPROTO,
                         "the tracepoint formats at offset %" PRIu64 " are damaged",
                         reader->record_offset);
    return r;
}

static int reader_take_record(struct reader *reader, const struct perf_event_header *header) {
    const uint8_t *bytes = reader->input.at;
    struct cursor body = cursor_over(bytes + sizeof(*header), header->size - sizeof(*header));

    stream_consume(&reader->input, header->size);
    switch (header->type) {
    case RECORD_COMPRESSED2:
        body = cursor_split(&body, cursor_u64(&body));
        return body.failed ? reader_damaged(reader, bytes, reader->record_offset)
                           : reader_inflate(reader, body);
    case RECORD_COMPRESSED:
        return reader_inflate(reader, body);
    case RECORD_TRACING_DATA:
        return reader_take_tracing_data(reader, cursor_u32(&body));
    case RECORD_AUXTRACE:
        reader->has_auxtrace = true;
        return reader_take_payload(reader, cursor_u64(&body), NULL);
    default:
        return reader_dispatch(reader, &reader->input, header, bytes);
    }
}

/* -ENODATA at the end. */
static int reader_step(struct reader *reader) {
    struct perf_event_header header = {.size = sizeof(header)};
    int r = reader_fill(reader, sizeof(header));

    reader->record_offset = reader->read_offset - reader->input.left;
    if (r == 0 && reader->input.left >= sizeof(header)) {
        memcpy(&header, reader->input.at, sizeof(header));
        if (header.size < sizeof(header))
            return reader_damaged(reader, &header, reader->record_offset);
        r = reader_fill(reader, header.size);
    }
    if (r < 0)
        return r;
    if (reader->input.left >= header.size)
        return reader_take_record(reader, &header);
    /* A whole file says where its records end, and none can reach past that. */
    if (reader->input.left && !reader->is_cut && reader->read_offset == reader->end_offset)
        return reader_damaged(reader, &header, reader->record_offset);
    reader->is_cut |= reader->input.left || reader->inflated.left;
    return -ENODATA;
}

/* The file format keeps names and build-ids at its end, so one from a pipe is stored first. */
static int reader_spool(struct reader *reader) {
    int r = 0;

    reader->spool_fd = memfd_create("perf.data", MFD_CLOEXEC);
    if (reader->spool_fd < 0)
        return -errno;
    while (r == 0 && reader->input.left) {
        r = io_write_all(reader->spool_fd, reader->input.at, reader->input.left);
        stream_consume(&reader->input, reader->input.left);
        r = r ?: reader_fill(reader, 1);
    }
    reader->fd = reader->spool_fd;
    return r;
}

static int reader_open(struct reader *reader) {
    struct file_section records;
    bool is_pipe_format;
    struct stat status;
    int r;

    if (fstat(reader->fd, &status) < 0)
        return -errno;
    if (S_ISDIR(status.st_mode))
        return error_set(reader->error, -EISDIR,
                         "it is a directory (those of `perf record --threads` are not supported)");
    reader->recording.written_ns =
        S_ISREG(status.st_mode) ? status.st_mtim.tv_sec * NS_PER_SECOND + status.st_mtim.tv_nsec
                                : clock_now_ns(CLOCK_REALTIME);
    r = reader_fill(reader, FILE_PREAMBLE_SIZE)
            ?: file_check_preamble(reader->input.at, reader->input.left, &is_pipe_format,
                                   reader->error);
    if (r < 0)
        return r;
    if (is_pipe_format) {
        stream_consume(&reader->input, FILE_PREAMBLE_SIZE);
        return 0;
    }
    r = S_ISREG(status.st_mode) ? 0 : reader_spool(reader);
    r = r
            ?: file_read_header(reader->fd, &reader->recording, &records, &reader->is_cut,
                                reader->error);
    if (r < 0)
        return r;
    stream_consume(&reader->input, reader->input.left);
    reader->read_offset = records.offset;
    reader->end_offset = records.offset + records.size;
    return lseek(reader->fd, records.offset, SEEK_SET) < 0 ? -errno : 0;
}

static void reader_warn(struct reader *reader, const char *name) {
    struct recording *recording = &reader->recording;
    bool lost_build_ids = reader->end_offset != UINT64_MAX && !recording->build_ids.count;

    if (reader->is_cut)
        recording_warn(recording, "%s is cut short or unfinished; showing what it has%s", name,
                       lost_build_ids ? ", but its list of build-ids is missing, so binaries that "
                                        "have changed since may give wrong names"
                                      : "");
    if (reader->orphans)
        recording_warn(recording,
                       "%" PRIu64 " samples of events that %s does not describe are left out",
                       reader->orphans, name);
    if (reader->has_auxtrace)
        recording_warn(recording,
                       "%s holds a hardware trace, which is not decoded; `perf inject --itrace` "
                       "turns it into samples",
                       name);
}

static int reader_run(struct reader *reader) {
    int r = recording_init(&reader->recording) ?: reader_open(reader);

    r = r ?: replay_new(&reader->recording, reader->config, &reader->replay);
    if (r < 0)
        return r;
    do
        r = reader_step(reader);
    while (r >= 0);
    if (r != -ENODATA)
        return r;
    if (reader->recording.is_stat)
        return error_set(reader->error, -EINVAL,
                         "it was made by `perf stat record`, and holds counts but no samples");
    if (!reader->recording.events.count)
        return error_set(reader->error, -EBADMSG, "it ends before describing any event");
    return order_finish(&reader->order) ?: replay_finish(reader->replay);
}

int perfdata_read(int fd, const char *name, const struct perfdata_config *config,
                  json_object **summary, struct error *error) {
    struct error cause = {""};
    CLEANUP(reader_release)
    struct reader reader = {
        .config = config,
        .error = &cause,
        .fd = fd,
        .spool_fd = -1,
        .end_offset = UINT64_MAX,
        .order = {.deliver = reader_deliver, .userdata = &reader},
    };
    int r = reader_run(&reader);

    if (r < 0 && cause.message[0])
        return error_set(error, r, "cannot read %s: %s", name, cause.message);
    if (r < 0)
        return error_set(error, r, "cannot read %s: %m", name);
    reader_warn(&reader, name);
    *summary = TAKE_PTR(reader.recording.summary);
    return 0;
}
