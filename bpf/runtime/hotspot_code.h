#pragma once

/* HotSpot's code cache, and what the steps through all its kinds of frame share. */

#include "bpf/runtime/state.h"
#include "bpf/walk_state.h"

#define HOTSPOT_HOPS_MAX 64
#define HOTSPOT_MAP_BYTES 64
#define HOTSPOT_SEGMENT_FREE 0xff

/* What HotSpot keeps in x86-64's registers. */
#define HOTSPOT_METHOD (REGISTER_SAVED + 0)   /* rbx: the method that is being entered */
#define HOTSPOT_BYTECODE (REGISTER_SAVED + 2) /* r13: the bytecode, or the sp of that call */
#define HOTSPOT_THREAD (REGISTER_SAVED + 4)   /* r15 */
#define HOTSPOT_RESULT REGISTER_SCRATCH       /* rax */

/* Declares `walk`, `registers`, `layout` and `java`, or returns `otherwise`. */
#define HOTSPOT_ENTER(context, otherwise)                                                          \
    struct runtime_walk *runtime_ = array_at(&runtime_walks, context);                             \
    const struct hotspot_layout *layout = (const void *)runtime_layout(runtime_);                  \
    struct walk *walk = array_at(&walks, context);                                                 \
    if (!runtime_ || !layout || !walk)                                                             \
        return otherwise;                                                                          \
    __attribute__((unused)) struct unwind_registers *registers = &walk->registers;                 \
    __attribute__((unused)) struct hotspot_walk *java = &runtime_->hotspot

/* A field of the struct that was read into the array `words`. */
#define HOTSPOT_FIELD(type, words, offset)                                                         \
    (((const type *)(words))[(offset) % sizeof(words) / sizeof(type)])

static __always_inline bool hotspot_is_code(const struct hotspot_layout *layout, __u64 address) {
    return address - layout->code_start < layout->code_size;
}

static __always_inline bool hotspot_is_interpreter(const struct hotspot_layout *layout,
                                                   __u64 address) {
    return address - layout->interpreter_start < layout->interpreter_size;
}

/* The interpreter makes its calls by pushing an address and jumping. */
static __always_inline bool hotspot_is_return(const struct hotspot_layout *layout, __u64 address) {
    return hotspot_is_interpreter(layout, address) ||
           (hotspot_is_code(layout, address) && machine_follows_call(address));
}

/* Whether the frame was interrupted, and so may be half built or half gone. */
static __always_inline bool hotspot_is_top(const struct unwind_registers *registers) {
    return !(registers->flags & UNWIND_RETURNED);
}

/* A word of the stack, or 0. */
static __always_inline __u64 hotspot_stack(struct walk *walk, __u64 address) {
    __u64 value = 0;

    unwind_read(&walk->window, address, 8, &value);
    return value;
}

/* Returns by the address at `slot`, and takes the frame pointer that is saved below it. */
static __always_inline int hotspot_leave(struct walk *walk, __u64 slot) {
    walk->registers.fp = hotspot_stack(walk, slot - 8);
    return unwind_return(&walk->registers, hotspot_stack(walk, slot), slot + 8, UNWIND_RETURNED);
}

/* Returns by the address at `slot`, from code that has not changed the frame pointer. */
static __always_inline int hotspot_return(struct walk *walk, __u64 slot) {
    return unwind_return(&walk->registers, hotspot_stack(walk, slot), slot + 8, UNWIND_RETURNED);
}

/* The blob that holds `address`, or 0. A read takes enough of the map for most blobs. */
static __always_inline __u64 hotspot_search_heaps(const struct hotspot_layout *layout,
                                                  struct hotspot_walk *java, __u64 address) {
    const __u8 *hops = (const __u8 *)java->header;
    const struct hotspot_heap *heap;
    __u64 position = 0, segment;

    for (int i = 1; i < HOTSPOT_HEAPS; i++)
        position |= i &
                    mask_if_at_most((address - layout->heaps[i].start) >> 1,
                                    (layout->heaps[i].size - 1) >> 1) &
                    mask_if_at_most(1, layout->heaps[i].size);
    OPAQUE(position);
    heap = &layout->heaps[position % HOTSPOT_HEAPS];
    segment = (address - heap->start) >> layout->segment_bits % 64;
    for (int i = 0; i < HOTSPOT_HOPS_MAX; i++) {
        __u64 at = (segment | ~mask_if_at_most(segment, HOTSPOT_MAP_BYTES - 1)) % HOTSPOT_MAP_BYTES,
              hop;

        if (bpf_probe_read_user(java->header, HOTSPOT_MAP_BYTES,
                                (const void *)(heap->segment_map + segment - at)) ||
            (hop = hops[at]) == HOTSPOT_SEGMENT_FREE)
            break;
        segment -= hop;
        if (!(hops[(at - hop) % HOTSPOT_MAP_BYTES] | ~mask_if_at_most(hop, at)))
            return heap->start + (segment << layout->segment_bits % 64) + layout->block_header_size;
    }
    return 0;
}

/* Makes the blob that holds `address` the current one. Returns 0 if there is none. */
__noinline int hotspot_find_blob(__u32 context, __u64 address) {
    HOTSPOT_ENTER(context, 0);
    if (address - java->blob < java->blob_size)
        return true;
    java->blob = hotspot_search_heaps(layout, java, address);
    bpf_probe_read_user(java->header, layout->blob_read_size % HOTSPOT_HEADER_BYTES,
                        (const void *)java->blob);
    java->blob_size = HOTSPOT_FIELD(__u32, java->header, layout->blob_size);
    return address - java->blob < java->blob_size;
}

/* Of the current blob; 0 if its frames have no fixed size. */
static __always_inline __u64 hotspot_frame_size(const struct hotspot_layout *layout,
                                                const struct hotspot_walk *java) {
    __s32 words = HOTSPOT_FIELD(__s32, java->header, layout->blob_frame_size);

    return words > 1 ? 8 * (__u64)words : 0;
}

/* Adds the frame at `address` in the current blob. */
static __always_inline void hotspot_push_code(__u32 context, struct hotspot_walk *java, __u64 tag,
                                              __u32 stamp, __u64 address) {
    __u64 position = address - java->blob;

    java->frame.object = tag | (address - position % HOTSPOT_STRETCH_BYTES);
    java->frame.detail = java->blob;
    java->frame.stamp = stamp;
    java->frame.position = position;
    runtime_push(context, &java->frame);
}

static __always_inline void hotspot_push_stub(__u32 context, const struct hotspot_layout *layout,
                                              struct hotspot_walk *java,
                                              const struct unwind_registers *registers) {
    __u64 name = HOTSPOT_FIELD(__u64, java->header, layout->blob_name);

    hotspot_push_code(context, java, HOTSPOT_STUB, hotspot_stub_stamp(name, java->blob_size),
                      unwind_instruction(registers));
}
