#pragma once

/*
 * A frame is a file and an offset. "File" is meant widely: it is anything that gives offsets a
 * meaning. History stores these values, so they never change. daemon/binary/file_kinds.h says what
 * each kind can do, and how to add one.
 */

#include "common/protocol/frame_kind.h"
#include "common/text.h"

#define FILE_HASH_SIZE 20
#define FILE_BUILD_ID_SIZE 20

enum file_kind {
    FILE_UNKNOWN = 0, /* no mapping is known; the offset is 0 */
    FILE_ELF = 1,     /* the hash is of its bytes; the offset is a file offset */
    FILE_UNREAD = 2,  /* it could not be read; the hash is of what was known */
    FILE_VDSO = 3,
    FILE_JIT = 4, /* a process's anonymous code; the offset is an address and a version */
    FILE_KERNEL = 5,
    FILE_MODULE = 6,
    FILE_BPF = 7,
    FILE_LABEL = 8, /* a pseudo-frame such as [other], whose path is its text */
    /*
     * One function of a language's source file, whose name is in the table beside its path. The
     * offset is a SOURCE_OFFSET(). The hash is zero, or that of the machine code that was running.
     */
    FILE_PYTHON = 9,
    FILE_JAVA = 10,
    FILE_JAVASCRIPT = 11,
    FILE_KIND_COUNT,
};

/* A line, 0 if it is not known, and an offset in the machine code that the hash stands for. */
#define SOURCE_OFFSET(line, code_offset) ((uint64_t)(code_offset) << 32 | (line))
#define SOURCE_LINE(offset) ((uint32_t)(offset))
#define SOURCE_CODE_OFFSET(offset) ((uint32_t)((offset) >> 32))

/* Compared and hashed as bytes, so unused bytes are zero. */
struct file_identity {
    uint8_t hash[FILE_HASH_SIZE];
    uint8_t build_id[FILE_BUILD_ID_SIZE];
    uint8_t build_id_size;
    uint8_t kind;
};
static_assert(sizeof(struct file_identity) == 42, "no padding");

/* A build as users see it: the start of the file's build-id, or else of its hash. */
static inline void file_append_build(struct buffer *out, const struct file_identity *identity) {
    size_t size = MIN(identity->build_id_size ?: FILE_HASH_SIZE, 6);

    text_append_hex(out, identity->build_id_size ? identity->build_id : identity->hash, size);
}

static inline enum frame_kind file_frame_kind(const struct file_identity *identity) {
    static const enum frame_kind kinds[FILE_KIND_COUNT] = {
        [FILE_JIT] = FRAME_KIND_JIT,
        [FILE_KERNEL] = FRAME_KIND_KERNEL,
        [FILE_MODULE] = FRAME_KIND_KERNEL,
        [FILE_BPF] = FRAME_KIND_KERNEL,
        [FILE_PYTHON] = FRAME_KIND_PYTHON,
        [FILE_JAVA] = FRAME_KIND_JAVA,
        [FILE_JAVASCRIPT] = FRAME_KIND_JAVASCRIPT,
    };

    return identity->kind < FILE_KIND_COUNT ? kinds[identity->kind] : FRAME_KIND_NATIVE;
}

static inline bool file_is_function(const struct file_identity *identity) {
    return frame_kinds[file_frame_kind(identity)].is_language;
}

static inline bool file_is_kernel(const struct file_identity *identity) {
    return file_frame_kind(identity) == FRAME_KIND_KERNEL;
}
