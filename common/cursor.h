#pragma once

/*
 * The one way to read untrusted binary input, in host byte order. A read past the end yields zero
 * or NULL and sets `failed`, which stays set: read a whole record, then check once.
 */

#include <string.h>

#include "common/macro.h"

struct cursor {
    const uint8_t *at;
    size_t left;
    bool failed;
};

static inline struct cursor cursor_over(const void *bytes, size_t size) {
    return (struct cursor){.at = bytes, .left = size};
}

static inline void cursor_fail(struct cursor *cursor) {
    cursor->failed = true;
    cursor->left = 0;
}

/* Steps over `size` bytes and returns their start, which may be unaligned. */
static inline const void *cursor_bytes(struct cursor *cursor, uint64_t size) {
    const uint8_t *start = cursor->at;

    if (cursor->failed || size > cursor->left) {
        cursor_fail(cursor);
        return NULL;
    }
    if (size) {
        cursor->at += size;
        cursor->left -= size;
    }
    return start;
}

static inline const void *cursor_array(struct cursor *cursor, uint64_t count, size_t item_size) {
    uint64_t size;

    return cursor_bytes(cursor,
                        __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size);
}

/* Steps over `size` bytes and returns a cursor over them alone. */
static inline struct cursor cursor_split(struct cursor *cursor, uint64_t size) {
    const void *start = cursor_bytes(cursor, size);

    return cursor->failed ? (struct cursor){.failed = true} : cursor_over(start, size);
}

static inline void cursor_copy(struct cursor *cursor, void *out, size_t size) {
    const void *start = cursor_bytes(cursor, size);

    if (start)
        memcpy(out, start, size);
    else
        memset(out, 0, size);
}

#define CURSOR_DEFINE_READ(name, type)                                                             \
    static inline type name(struct cursor *cursor) {                                               \
        type value;                                                                                \
        cursor_copy(cursor, &value, sizeof(value));                                                \
        return value;                                                                              \
    }

CURSOR_DEFINE_READ(cursor_u8, uint8_t)
CURSOR_DEFINE_READ(cursor_u16, uint16_t)
CURSOR_DEFINE_READ(cursor_u32, uint32_t)
CURSOR_DEFINE_READ(cursor_u64, uint64_t)

/* Reads a LEB128 number's bits, and how many there were. */
static inline uint64_t cursor_leb128(struct cursor *cursor, unsigned *bits) {
    uint64_t value = 0;

    for (*bits = 7; *bits <= 70; *bits += 7) {
        uint8_t byte = cursor_u8(cursor);

        value |= (uint64_t)(byte & 0x7f) << (*bits - 7);
        if (!(byte & 0x80))
            return value;
    }
    cursor_fail(cursor);
    return 0;
}

static inline uint64_t cursor_uleb128(struct cursor *cursor) {
    unsigned bits;

    return cursor_leb128(cursor, &bits);
}

static inline int64_t cursor_sleb128(struct cursor *cursor) {
    unsigned bits;
    uint64_t value = cursor_leb128(cursor, &bits);

    if (bits < 64 && value >> (bits - 1))
        value |= UINT64_MAX << bits;
    return (int64_t)value;
}

/* A NUL-terminated string inside the input, or "" on failure. */
static inline const char *cursor_string(struct cursor *cursor) {
    const uint8_t *end = cursor->left ? memchr(cursor->at, 0, cursor->left) : NULL;
    const char *start = cursor_bytes(cursor, end ? (uint64_t)(end - cursor->at) + 1 : UINT64_MAX);

    return start ? start : "";
}
