/* Compressed records are pieces of one zstd stream, which may break off anywhere in a record. */

#include "daemon/source/perfdata/input.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>

#include "common/io.h"

#define RECORD_COMPRESSED 81
#define RECORD_COMPRESSED2 83 /* padded to 8 bytes, so it begins with its true size */

struct input *input_new(int fd) {
    struct input *input = fd < 0 ? NULL : malloc(sizeof(*input));

    if (input)
        *input = (struct input){.fd = fd, .end_offset = INPUT_UNBOUNDED};
    else
        closep(&fd);
    return input;
}

void input_free(struct input *input) {
    stream_release(&input->raw);
    stream_release(&input->unpacked);
    ZSTD_freeDStream(input->zstd);
    closep(&input->fd);
    free(input);
}

int input_fill(struct input *input, size_t wanted) {
    while (input->raw.left < wanted && input->read_offset < input->end_offset) {
        size_t room;
        uint8_t *to = stream_room(&input->raw, &room);
        ssize_t size;

        if (!to)
            return -ENOMEM;
        size = read(input->fd, to, MIN(room, input->end_offset - input->read_offset));
        if (size == 0)
            break;
        if (size > 0) {
            input->raw.left += size;
            input->read_offset += size;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = input->fd, .events = POLLIN}, 1, -1);
        } else if (errno != EINTR) {
            return -errno;
        }
    }
    return 0;
}

int input_spool(struct input *input) {
    int fd = memfd_create("perf.data", MFD_CLOEXEC), r = 0;

    if (fd < 0)
        return -errno;
    while (r == 0 && input->raw.left) {
        r = io_write_all(fd, input->raw.at, input->raw.left);
        stream_consume(&input->raw, input->raw.left);
        r = r ?: input_fill(input, 1);
    }
    closep(&input->fd);
    input->fd = fd;
    return r;
}

int input_seek(struct input *input, struct file_section records) {
    stream_consume(&input->raw, input->raw.left);
    input->read_offset = records.offset;
    input->end_offset = records.offset + records.size;
    return lseek(input->fd, records.offset, SEEK_SET) < 0 ? -errno : 0;
}

int input_take_payload(struct input *input, uint64_t size, struct buffer *out) {
    while (size) {
        int r = input_fill(input, 1);
        size_t piece = MIN(size, input->raw.left);

        if (r < 0)
            return r;
        if (!piece) {
            input->is_cut = true;
            return -ENODATA;
        }
        if (out)
            buffer_append(out, input->raw.at, piece);
        stream_consume(&input->raw, piece);
        size -= piece;
    }
    return out && out->failed ? -ENOMEM : 0;
}

int input_report_damage(struct error *error, const void *record, uint64_t offset) {
    struct perf_event_header header;

    memcpy(&header, record, sizeof(header));
    return error_set(error, -EPROTO,
                     "the record at offset %" PRIu64 " is damaged: type %" PRIu32
                     " with a size of %u bytes",
                     offset, header.type, header.size);
}

/* Takes a whole record from the stream and returns 1, or returns 0 with the size needed so far. */
static int input_take(struct input *input, struct stream *stream, struct input_record *record,
                      struct error *error) {
    *record = (struct input_record){
        .header.size = sizeof(record->header),
        .bytes = stream->at,
        .stream = stream,
        .offset = input->record_offset,
    };
    if (stream->left < sizeof(record->header))
        return 0;
    memcpy(&record->header, stream->at, sizeof(record->header));
    if (record->header.size < sizeof(record->header))
        return input_report_damage(error, stream->at, record->offset);
    if (record->header.size > stream->left)
        return 0;
    stream_consume(stream, record->header.size);
    return 1;
}

static int input_next_raw(struct input *input, struct input_record *record, struct error *error) {
    int r;

    input->record_offset = input->read_offset - input->raw.left;
    while ((r = input_take(input, &input->raw, record, error)) == 0) {
        r = input_fill(input, record->header.size);
        if (r < 0)
            return r;
        if (input->raw.left >= record->header.size)
            continue;
        /* A whole file says where its records end, and none can reach past that. */
        if (input->raw.left && !input->is_cut && input->read_offset == input->end_offset)
            return input_report_damage(error, &record->header, record->offset);
        input->is_cut |= input->raw.left || input->unpacked.left;
        return -ENODATA;
    }
    return r;
}

static int input_start_unpacking(struct input *input, const struct input_record *record,
                                 struct error *error) {
    struct cursor body = cursor_over(record->bytes, record->header.size);

    cursor_bytes(&body, sizeof(record->header));
    if (record->header.type == RECORD_COMPRESSED2)
        body = cursor_split(&body, cursor_u64(&body));
    if (body.failed)
        return input_report_damage(error, record->bytes, record->offset);
    if (!input->zstd && !(input->zstd = ZSTD_createDStream()))
        return -ENOMEM;
    input->packed = (ZSTD_inBuffer){body.at, body.left, 0};
    input->has_more_unpacked = body.left > 0;
    return 0;
}

static int input_unpack(struct input *input, struct error *error) {
    ZSTD_outBuffer out = {0};
    size_t status;

    out.dst = stream_room(&input->unpacked, &out.size);
    if (!out.dst)
        return -ENOMEM;
    status = ZSTD_decompressStream(input->zstd, &out, &input->packed);
    if (ZSTD_isError(status))
        return error_set(error, -EPROTO,
                         "the compressed record at offset %" PRIu64 " is damaged: %s",
                         input->record_offset, ZSTD_getErrorName(status));
    input->unpacked.left += out.pos;
    input->has_more_unpacked = input->packed.pos < input->packed.size || out.pos == out.size;
    return 0;
}

int input_next(struct input *input, struct input_record *record, struct error *error) {
    int r;

    while ((r = input_take(input, &input->unpacked, record, error)) == 0) {
        if (input->has_more_unpacked) {
            r = input_unpack(input, error);
        } else {
            r = input_next_raw(input, record, error);
            if (r < 0 || (record->header.type != RECORD_COMPRESSED &&
                          record->header.type != RECORD_COMPRESSED2))
                break;
            r = input_start_unpacking(input, record, error);
        }
        if (r < 0)
            break;
    }
    return MIN(r, 0);
}
