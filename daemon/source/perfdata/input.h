#pragma once

/* Cuts one file's bytes into records, and unpacks the compressed ones. */

#include <linux/perf_event.h>
#include <zstd.h>

#include "common/buffer.h"
#include "common/error.h"
#include "daemon/source/perfdata/file_header.h"
#include "daemon/source/perfdata/stream.h"

#define INPUT_UNBOUNDED UINT64_MAX

/* It must not move once it has been read from. */
struct input {
    int fd;               /* its own */
    uint64_t read_offset; /* of the end of `raw` */
    uint64_t end_offset;  /* where the header says that the records end, or INPUT_UNBOUNDED */
    bool is_cut;
    bool has_ended;
    uint64_t newest_ns; /* for the reader, to keep several inputs in step */

    struct stream raw;
    struct stream unpacked;
    ZSTD_DStream *zstd;
    ZSTD_inBuffer packed; /* points into `raw`, which stands still until it is used up */
    bool has_more_unpacked;
    uint64_t record_offset;
};

/* It lasts until the next call on its input, unless its stream's block is held. */
struct input_record {
    struct perf_event_header header;
    const uint8_t *bytes;
    struct stream *stream;
    uint64_t offset; /* in the file: its own, or that of the compressed record around it */
};

/* Takes `fd` over, even if it returns NULL. */
struct input *input_new(int fd);
void input_free(struct input *input);

/* Reads until `raw` holds `wanted` bytes, at most a record's worth, or the input has ended. */
int input_fill(struct input *input, size_t wanted);
/* Replaces a pipe, from its unread bytes on, with a file in memory. */
int input_spool(struct input *input);
int input_seek(struct input *input, struct file_section records);

/* -ENODATA at the end. */
int input_next(struct input *input, struct input_record *record, struct error *error);
/* Steps over bytes that follow a record without counting in its size. `out` may be NULL. */
int input_take_payload(struct input *input, uint64_t size, struct buffer *out);

/* Sets the error for a record that makes no sense, and returns -EPROTO. */
int input_report_damage(struct error *error, const void *record, uint64_t offset);
