#include "common/buffer.h"

#include <stdarg.h>

#include "common/cleanup.h"
#include "common/vector.h"

bool buffer_grow(struct buffer *buffer, size_t size) {
    buffer->failed = buffer->failed ||
                     vector_grow(&buffer->bytes, &buffer->capacity, buffer->size + size + 1, 1) < 0;
    return !buffer->failed;
}

void buffer_append_uleb128(struct buffer *buffer, uint64_t value) {
    for (; value > 0x7f; value >>= 7)
        buffer_append_byte(buffer, value | 0x80);
    buffer_append_byte(buffer, value);
}

void buffer_append_sleb128(struct buffer *buffer, int64_t value) {
    for (; value < -64 || value > 63; value >>= 7)
        buffer_append_byte(buffer, (value & 0x7f) | 0x80);
    buffer_append_byte(buffer, value & 0x7f);
}

void buffer_printf(struct buffer *buffer, const char *format, ...) {
    char small[256];
    va_list arguments;
    char *room;
    int length;

    va_start(arguments, format);
    length = vsnprintf(small, sizeof(small), format, arguments);
    va_end(arguments);
    if (length < 0) {
        buffer->failed = true;
    } else if ((size_t)length < sizeof(small)) {
        buffer_append(buffer, small, length);
    } else if ((room = buffer_extend(buffer, length))) {
        va_start(arguments, format);
        vsnprintf(room, (size_t)length + 1, format, arguments);
        va_end(arguments);
    }
}

void buffer_truncate(struct buffer *buffer, size_t size) {
    if (size < buffer->size) {
        buffer->size = size;
        buffer->bytes[size] = '\0';
    }
}

char *buffer_take(struct buffer *buffer) {
    char *text = buffer_extend(buffer, 0) ? TAKE_PTR(buffer->bytes) : NULL;

    buffer_release(buffer);
    return text;
}

void buffer_release(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
