#pragma once

/*
 * Where HotSpot keeps what BPF reads, and what its runtime_frames mean.
 *
 * All generated code lies in the code cache, which is up to four heaps of *blobs*. A blob is a
 * compiled method (an nmethod), the interpreter, or a set of *stubs*: the VM's helper routines.
 */

#include "bpf/runtime/stamp.h"

/* In the top byte of a frame's `object`. */
#define HOTSPOT_TAG_MASK (3ULL << 56)
/* `object` is a Method, `position` a bytecode's index, and `stamp` hotspot_method_stamp(). */
#define HOTSPOT_INTERPRETED (0ULL << 56)
/* `detail` is the blob, and `position` counts from it. `stamp` is the id of the compilation. */
#define HOTSPOT_COMPILED (1ULL << 56)
/* The same, but `stamp` is hotspot_stub_stamp(). */
#define HOTSPOT_STUB (2ULL << 56)
/*
 * An interpreted caller whose Method is in the archive, and so needs no stamp and no read.
 * `position` is its bytecode's offset in the archive.
 */
#define HOTSPOT_ARCHIVED (3ULL << 56)

/*
 * A blob is named a stretch of this size at a time, and `object` is where the stretch begins. A
 * compiled caller is named by its position alone, since few of a method's calls are ever sampled.
 */
#define HOTSPOT_STRETCH_BYTES 256

#define HOTSPOT_HEAPS 4
/* No field of a blob that BPF reads lies further in. */
#define HOTSPOT_HEADER_BYTES 512
#define HOTSPOT_CONST_METHOD_BYTES 64

struct hotspot_heap {
    __u64 start;
    __u64 size;
    __u64 segment_map; /* a byte for each segment: how many to go back towards its blob's first */
};

/* Members of 8 and 16 bits are offsets in HotSpot's structs, unless they are called a size. */
struct hotspot_layout {
    __u64 code_start; /* of all heaps together */
    __u64 code_size;
    __u64 interpreter_start;
    __u64 interpreter_size;
    struct hotspot_heap heaps[HOTSPOT_HEAPS];
    __u64 archive_start; /* of the classes that come ready-made, whose memory is never reused */
    __u64 archive_size;
    __u64 symbol_mask; /* the bits of a Symbol's first word that never change */

    __u16 nmethod_size; /* which an nmethod, and no other blob, gives as its header's */
    __u16 blob_read_size;
    __u16 blob_name;
    __u16 blob_size;
    __u16 blob_header_size;
    __u16 blob_frame_size;
    __u16 nmethod_compile_id;
    __u16 nmethod_original_pc;
    __u16 nmethod_deoptimizers[2]; /* where a call returns to once its code has been given up */

    __u16 thread_stack_base;
    __u16 thread_stack_size;
    __u16 thread_anchor;
    __u16 thread_pending_monitor;

    __u8 has_relative_deoptimizers; /* they are offsets in the blob, not addresses */
    __u8 segment_bits;
    __u8 block_header_size; /* precedes each blob */
    __u8 bytecode_slot;     /* in words below an interpreted frame's frame pointer */

    __u8 method_const;
    __u8 const_size; /* the bytecodes follow a ConstMethod */
    __u8 const_pool;
    __u8 const_code_size;
    __u8 const_name;
    __u8 pool_class;
    __u8 class_name;
};

static inline int hotspot_is_archived(const struct hotspot_layout *layout, __u64 address) {
    return address - layout->archive_start < layout->archive_size;
}

/*
 * When classes are unloaded, others of the same shape get the very same addresses. Only the name's
 * Symbol differs, by its random hash.
 */
static inline __u64 hotspot_class_stamp(const struct hotspot_layout *layout, __u64 symbol,
                                        __u64 its_first_word) {
    return stamp_add(stamp_add(0, symbol), its_first_word & layout->symbol_mask);
}

static inline __u32 hotspot_method_stamp(__u64 class_stamp, __u64 const_method, __u16 name_index,
                                         __u16 code_size) {
    return stamp_finish(
        stamp_add(stamp_add(class_stamp, const_method), (__u32)name_index << 16 | code_size));
}

static inline __u32 hotspot_stub_stamp(__u64 name, __u32 size) {
    return stamp_finish(stamp_add(stamp_add(0, name), size));
}
