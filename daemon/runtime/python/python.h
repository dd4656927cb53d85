#pragma once

/* CPython 3.8 to 3.14, for the files of this folder. */

#include "daemon/runtime/runtime.h"

/* A string or bytes, as far as it has been read. */
struct python_text {
    struct buffer contents; /* a string's are UTF-8 */
    uint64_t hash;          /* its part of a stamp */
};

/* Both fill a zeroed `text`, and fail for an object of more than `limit` bytes. */
bool python_read_string(const struct python_layout *layout, struct memory *memory, uint64_t object,
                        size_t limit, struct python_text *text);
bool python_read_bytes(const struct python_layout *layout, struct memory *memory, uint64_t object,
                       size_t limit, struct python_text *text);

static inline void python_text_release(struct python_text *text) {
    buffer_release(&text->contents);
}

/* Adds a place for each stretch of a code object's instructions that has one line. */
void python_add_lines(unsigned minor, const struct buffer *table, uint32_t first_line,
                      struct places *places);

/*
 * Before 3.11 a code object knows only its bare name. Looks for its function from the globals of
 * its frame, and fills an empty `name` with the one that includes the class.
 */
bool python_qualify(const struct python_layout *layout, struct memory *memory,
                    const struct runtime_frame *frame, struct buffer *name);

int python_inspect(const struct exports *exports, struct memory *memory,
                   struct runtime_facts *facts, struct error *error);
void python_find_holders(const struct runtime_facts *facts, struct memory *memory,
                         const struct thread_locks *threads);
