#pragma once

/*
 * The table of frame kinds. A frame is a file and an offset, and the row for the file's kind says
 * how the frame is named, given lines, annotated and printed. Other code asks this table, and does
 * not compare FILE_* values.
 *
 * To add a kind:
 *  1. Append a value to `enum file_kind` in daemon/table/file.h, which history stores, and give
 *     it a row in file_frame_kind() there.
 *  2. If users should see it as a new sort of code, add a row to common/protocol/frame_kind.h.
 *  3. Write its operations in a folder of its own, and list that in meson.build. They get the
 *     identity and the path that the table of samples holds, maybe long after the process has gone,
 *     so whatever else they need must be in the cache.
 *  4. Add the row to file_kinds.c.
 *  5. Have collection put such frames in the table, with table_add_file() and table_add_frame().
 */

#include "common/error.h"
#include "daemon/formats/code.h"
#include "daemon/table/file.h"

struct symbol_file;

/* What a frame is called when its file has no name for it. */
enum unnamed_frame {
    UNNAMED_BY_OFFSET,  /* "libz.so.1+0x5e10" */
    UNNAMED_UNKNOWN,    /* "[unknown]", because the offset means nothing to a reader */
    UNNAMED_AS_ITS_FILE /* the file's path is the frame's real name */
};

struct file_kind_info {
    enum unnamed_frame unnamed;
    /* Its names are too many to load, so `open` must be told every offset that is wanted. */
    bool names_on_demand;
    /* Global variables follow its code in memory, so a futex there can be named. */
    bool has_variables;
    /* How to get source lines, to be appended to a sentence; or NULL. */
    const char *lines_advice;

    /* Each may be NULL, and each may block. See symbol_file.h for the contracts. */
    int (*open)(struct symbol_file *file, struct error *error);
    int (*lines)(struct symbol_file *file, const uint64_t *offsets, size_t count,
                 struct blob *table, struct error *error);
    int (*code)(struct symbol_file *file, uint64_t offset, uint64_t size, enum code_syntax syntax,
                struct blob *table, uint64_t *address, struct error *error);
};

extern const struct file_kind_info file_kinds[FILE_KIND_COUNT];

static inline const struct file_kind_info *file_kind_of(const struct file_identity *identity) {
    return &file_kinds[identity->kind];
}

static inline bool file_is_label(const struct file_identity *identity) {
    return file_kind_of(identity)->unnamed == UNNAMED_AS_ITS_FILE;
}
