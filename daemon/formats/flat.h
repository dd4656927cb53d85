#pragma once

/*
 * The container of every table that profd-reader makes: a header, fixed-size records, and strings.
 * A table is used where it is mapped, so opening one touches only its first and last page. Tables
 * are untrusted: a damaged one may give wrong answers, but never reads out of bounds.
 */

#include "common/buffer.h"

/* Cached tables of another version do not open. Raise it when a layout or a meaning changes. */
#define FLAT_VERSION 1

/* Far beyond any real file's tables, but a small hostile one can ask for gigabytes. */
#define FLAT_SIZE_MAX (256 * MIB)

enum flat_kind {
    FLAT_FACTS = 1,
    FLAT_SYMBOLS = 3,
    FLAT_LINES,
    FLAT_CODE,
    FLAT_RUNTIME,
    FLAT_PLACES,
    FLAT_JITDUMP,
    FLAT_HOLDERS,
    FLAT_ROWS = 16, /* a table that can be made again takes a new number when its layout changes */
};

/* Read-only mapped bytes. Zeroed, it is empty. */
struct blob {
    const void *bytes;
    size_t size;
};

/* Maps all of `fd`, which may then be closed. The file must never shrink. */
int blob_map(int fd, struct blob *blob);
void blob_release(struct blob *blob);

/* A view of a table. It borrows the bytes. Zeroed, it is empty. */
struct flat {
    const void *records;
    size_t count;
    size_t split; /* where the second list starts, in a table that has two; at most `count` */
    const char *strings;
    size_t strings_size;
};

/* `bytes` must be aligned to 8. -EBADMSG if they are not such a table. */
int flat_open(struct flat *flat, enum flat_kind kind, size_t record_size, const void *bytes,
              size_t size);
/* Fills the empty buffer `out` with the table that `flat` describes. -EFBIG if it is too large. */
int flat_write(const struct flat *flat, enum flat_kind kind, size_t record_size,
               struct buffer *out);

static inline const char *flat_string(const struct flat *flat, uint32_t position) {
    return position < flat->strings_size ? flat->strings + position : "";
}

/* Appends to a table's strings and returns the position. NULL and "" are at 0. */
uint32_t flat_add_string(struct buffer *strings, const char *text);
