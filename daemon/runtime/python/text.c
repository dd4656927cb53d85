/* CPython's strings and bytes. The hash is taken of the very bytes that are then used. */

#include "common/cleanup.h"
#include "daemon/runtime/python/python.h"
#include "daemon/runtime/utf8.h"

static bool read_span(struct memory *memory, struct python_span span, size_t limit,
                      struct buffer *out, uint64_t *hash) {
    uint64_t tail[PYTHON_TAIL_BYTES / 8] = {0};
    size_t tail_size = python_tail(span).size;

    if (!memory_append(memory, span.address, span.size, limit, out))
        return false;
    memcpy(tail, out->bytes + out->size - tail_size, tail_size);
    *hash = stamp_add(0, span.size);
    for (size_t i = 0; i < ARRAY_SIZE(tail); i++)
        *hash = stamp_add(*hash, tail[i]);
    *hash |= 1;
    return true;
}

static void append_character(struct buffer *out, uint32_t character) {
    /* This is how Python holds a byte of a path that is not UTF-8. */
    if (character >= 0xdc80 && character <= 0xdcff)
        buffer_append_byte(out, character);
    else
        utf8_append(out, character);
}

bool python_read_string(const struct python_layout *layout, struct memory *memory, uint64_t object,
                        size_t limit, struct python_text *text) {
    CLEANUP(buffer_release) struct buffer raw = {0};
    struct python_header header;
    size_t width;

    if (!memory_copy(memory, object + layout->object_size, &header, sizeof(header)))
        return false;
    width = python_character_size(layout, &header);
    if (!python_is_compact(layout, &header) || (width != 1 && width != 2 && width != 4) ||
        !read_span(memory, python_string_span(layout, object, &header), limit, &raw, &text->hash))
        return false;
    for (size_t at = 0; at < raw.size; at += width) {
        uint32_t character = 0;

        memcpy(&character, raw.bytes + at, width);
        append_character(&text->contents, character);
    }
    return !text->contents.failed;
}

bool python_read_bytes(const struct python_layout *layout, struct memory *memory, uint64_t object,
                       size_t limit, struct python_text *text) {
    struct python_header header;

    return memory_copy(memory, object + layout->object_size, &header, sizeof(header)) &&
           read_span(memory, python_bytes_span(layout, object, &header), limit, &text->contents,
                     &text->hash);
}
