#pragma once

/*
 * Where CPython keeps what profd reads, and how a code object is stamped. Members of 8 and 16 bits
 * are offsets in CPython's structs, or 0 where a version lacks the field.
 *
 * A freed code object's address is used again at once, and so are those of its strings. The stamp
 * is therefore a hash of contents: the first line, and the size and last bytes of the name, of the
 * file's name and of the line table. That also makes it valid in every process that was forked
 * from the same one.
 */

#include "bpf/runtime/stamp.h"

/* No field that is read lies further into its struct. */
#define PYTHON_STRUCT_BYTES 256
#define PYTHON_TAIL_BYTES 64

/*
 * A module's own code is freed as soon as it has run, but its functions keep the file's name. So
 * when such a frame is new, these low bits of its `detail` are the address of that string in words,
 * and the others its python_stamp_lines(). Any other frame's `detail` is its globals.
 */
#define PYTHON_FILE_BITS 44

/* With glibc's or musl's two mutexes and two condition variables. Free threading adds a word. */
#define PYTHON_GIL_BYTES 208

struct python_layout {
    __u64 interpreters; /* the address of the list's head */
    __u64 gil;          /* its address, where the interpreters share one */
    __u64 code_start;   /* CPython's own machine code */
    __u64 code_size;
    __u16 interpreter_next;
    __u16 interpreter_threads;
    __u16 interpreter_gil; /* a pointer */
    __u16 gil_size;
    __u8 minor; /* of the version */

    __u8 thread_next;
    __u8 thread_interpreter;
    __u8 thread_id;
    __u8 thread_frame;
    __u8 thread_cframe; /* a struct on the C stack, one for each call of the evaluator */
    __u8 cframe_frame;
    __u8 cframe_previous;

    __u8 frame_size;
    __u8 frame_previous;
    __u8 frame_code;
    __u8 frame_position;
    __u8 frame_mark; /* a byte: `is_entry` in 3.11, and later `owner` */
    __u8 frame_globals;
    __u8 frame_copy; /* which of the threads' copies of the bytecode it runs */

    __u8 function_version; /* in the function that a frame starts with */

    __u8 code_first_line;
    __u8 code_file;
    __u8 code_name;
    __u8 code_lines;
    __u8 code_copies;
    __u8 code_instructions;

    __u8 object_size;  /* of a string or bytes; the type's pointer precedes it */
    __u8 ascii_data;   /* in a string of ASCII */
    __u8 unicode_data; /* in any other */
    __u8 state_shift;  /* of a string's `kind`, which `compact` and `ascii` follow */
};

/* What strings and bytes have at `object_size`. */
struct python_header {
    __u64 size;
    __u64 hash;
    __u32 state; /* of a string; bytes have their data here */
};

#define PYTHON_BYTES_HEADER 16
#define PYTHON_NO_HASH (~0ULL) /* it has not been worked out yet */

/* Where the contents of a string or of bytes are. */
struct python_span {
    __u64 address;
    __u64 size;
};

/* The bytes in each character of a string. */
static inline __u64 python_character_size(const struct python_layout *layout,
                                          const struct python_header *header) {
    return header->state >> (layout->state_shift & 15) & 7;
}

/* Whether a string's characters follow its header. Those of a subclass of str do not. */
static inline int python_is_compact(const struct python_layout *layout,
                                    const struct python_header *header) {
    return header->state >> (layout->state_shift & 15) >> 3 & 1;
}

static inline struct python_span python_string_span(const struct python_layout *layout,
                                                    __u64 object,
                                                    const struct python_header *header) {
    __u32 is_ascii = header->state >> (layout->state_shift & 15) & 16;

    return (struct python_span){object + (is_ascii ? layout->ascii_data : layout->unicode_data),
                                header->size * python_character_size(layout, header)};
}

static inline struct python_span python_bytes_span(const struct python_layout *layout, __u64 object,
                                                   const struct python_header *header) {
    return (struct python_span){object + layout->object_size + PYTHON_BYTES_HEADER, header->size};
}

/* The part of it that is hashed. It is aligned as the whole is. */
static inline struct python_span python_tail(struct python_span span) {
    __u64 skipped = span.size > PYTHON_TAIL_BYTES ? (span.size - PYTHON_TAIL_BYTES + 7) & -8ULL : 0;

    return (struct python_span){span.address + skipped, span.size - skipped};
}

/* The hash of the string "<module>". */
static inline __u64 python_module_hash(void) {
    __u64 hash = stamp_add(stamp_add(0, 8), 0x3e656c75646f6d3c);

    for (int i = 8; i < PYTHON_TAIL_BYTES; i += 8)
        hash = stamp_add(hash, 0);
    return hash | 1;
}

/* A stamp is the exclusive or of these two. */
static inline __u32 python_stamp_names(__u64 name_hash, __u64 file_hash) {
    return stamp_finish(stamp_add(stamp_add(0, name_hash), file_hash));
}

static inline __u32 python_stamp_lines(__u64 name_hash, __u32 first_line, __u64 lines_hash) {
    __u32 stamp = stamp_finish(stamp_add(stamp_add(0, first_line), lines_hash));

    return name_hash == python_module_hash() ? stamp >> (PYTHON_FILE_BITS - 32) : stamp;
}
