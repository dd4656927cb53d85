/* Finds a running VM's code cache, and tells BPF how to walk it. */

#include <stdio.h>

#include "bpf/architecture.h"
#include "daemon/runtime/hotspot/hotspot.h"

static void find_heap(const struct hotspot *vm, uint64_t address, struct hotspot_heap *heap) {
    const uint64_t *items = vm->items;
    struct memory *memory = vm->memory;

    heap->start = memory_u64(memory, address + items[HEAP_MEMORY] + items[SPACE_START]);
    heap->size = memory_u64(memory, address + items[HEAP_MEMORY] + items[SPACE_END]) - heap->start;
    heap->segment_map = memory_u64(memory, address + items[HEAP_SEGMENT_MAP] + items[SPACE_START]);
}

static int find_code_cache(const struct hotspot *vm, struct hotspot_layout *layout,
                           struct error *error) {
    const uint64_t *items = vm->items;
    struct memory *memory = vm->memory;
    uint64_t queue = memory_u64(memory, items[INTERPRETER]);
    uint64_t heaps = items[ONLY_HEAP], count = 1, end = 0;

    if (!heaps) {
        uint64_t array = memory_u64(memory, items[HEAPS]);

        count = memory_u32(memory, array + items[ARRAY_LENGTH]);
        heaps = memory_u64(memory, array + items[ARRAY_ITEMS]);
    }
    if (!count || count > HOTSPOT_HEAPS)
        return error_set(error, -ENOTSUP, "its code cache has %d heaps", (int)count);
    layout->code_start = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        uint64_t heap = memory_u64(memory, heaps + 8 * i);

        find_heap(vm, heap, &layout->heaps[i]);
        layout->segment_bits = memory_u8(memory, heap + items[HEAP_SEGMENT_BITS]);
        layout->code_start = MIN(layout->code_start, layout->heaps[i].start);
        end = MAX(end, layout->heaps[i].start + layout->heaps[i].size);
    }
    layout->code_size = end - layout->code_start;
    layout->interpreter_start = memory_u64(memory, queue + items[QUEUE_START]);
    layout->interpreter_size = memory_u32(memory, queue + items[QUEUE_END]);
    return memory->failed ? error_set(error, -ENOTSUP, "it has no code cache") : 0;
}

/* Returns whether each offset fits its member, and the room into which BPF reads its struct. */
static bool copy_offsets(const uint64_t *items, struct hotspot_layout *layout) {
    uint64_t deoptimizer = items[NMETHOD_DEOPT_OFFSET] ?: items[NMETHOD_DEOPT_ADDRESS];
    uint64_t last_in_blob = 0;
    bool fits = deoptimizer && items[SIZEOF_CONST] <= HOTSPOT_CONST_METHOD_BYTES;

#define COPY(member, value) (fits &= (layout->member = (value)) == (value))
#define COPY_OF_BLOB(member, value) (COPY(member, value), last_in_blob = MAX(last_in_blob, (value)))
    COPY_OF_BLOB(blob_name, items[BLOB_NAME]);
    COPY_OF_BLOB(blob_size, items[BLOB_SIZE]);
    COPY_OF_BLOB(blob_header_size, items[BLOB_HEADER_SIZE]);
    COPY_OF_BLOB(blob_frame_size, items[BLOB_FRAME_SIZE]);
    COPY_OF_BLOB(nmethod_compile_id, items[NMETHOD_COMPILE_ID]);
    COPY_OF_BLOB(nmethod_original_pc, items[NMETHOD_ORIGINAL_PC]);
    COPY_OF_BLOB(nmethod_deoptimizers[0], deoptimizer);
    COPY_OF_BLOB(nmethod_deoptimizers[1], items[NMETHOD_DEOPT_OF_HANDLE]);
    COPY(blob_read_size, last_in_blob + 8);
    COPY(nmethod_size, items[SIZEOF_NMETHOD]);
    COPY(block_header_size, items[SIZEOF_BLOCK]);
    COPY(thread_stack_base, items[THREAD_STACK_BASE]);
    COPY(thread_stack_size, items[THREAD_STACK_SIZE]);
    COPY(thread_anchor, items[THREAD_ANCHOR]);
    COPY(thread_pending_monitor, items[THREAD_MONITOR]);
    COPY(method_const, items[METHOD_CONST]);
    COPY(const_size, items[SIZEOF_CONST]);
    COPY(const_pool, items[CONST_POOL]);
    COPY(const_code_size, items[CONST_CODE_SIZE]);
    COPY(const_name, items[CONST_NAME]);
    COPY(pool_class, items[POOL_CLASS]);
    COPY(class_name, items[CLASS_NAME]);
#undef COPY_OF_BLOB
#undef COPY
    layout->has_relative_deoptimizers = items[NMETHOD_DEOPT_OFFSET] != 0;
    layout->symbol_mask = ~(UINT64_C(0xffff) << 8 * (items[SYMBOL_REFERENCES] % 8));
    return fits && layout->blob_read_size < HOTSPOT_HEADER_BYTES;
}

int hotspot_inspect(const struct exports *exports, struct memory *memory,
                    struct runtime_facts *facts, struct error *error) {
    struct hotspot_notes *notes = (struct hotspot_notes *)facts->notes;
    struct hotspot_layout *layout = &facts->layout.hotspot;
    const struct hotspot vm = {layout, notes, notes->items, memory};
    int result;

    static_assert(sizeof(*notes) <= sizeof(facts->notes), "they are kept there");
    if (strcmp(architecture_get(ARCHITECTURE_NATIVE)->name, "x86_64") != 0)
        return error_set(error, -ENOTSUP, "profd walks HotSpot's frames on x86-64 only");
    result = hotspot_read_tables(exports, memory, notes, error);
    if (result < 0)
        return result;
    /* Once Java code has started a thread, the interpreter has its final size. */
    if (memory_u32(memory, notes->items[THREAD_COUNT]) < 2)
        return error_set(error, -EAGAIN, "it has not started yet");
    if (!copy_offsets(notes->items, layout))
        return error_set(error, -ENOTSUP,
                         "its structures are larger than those of a product build");
    layout->bytecode_slot = notes->release == 8 ? 7 : 8;
    if (notes->items[ARCHIVE_START] && notes->items[ARCHIVE_END]) {
        layout->archive_start = memory_u64(memory, notes->items[ARCHIVE_START]);
        layout->archive_size =
            memory_u64(memory, notes->items[ARCHIVE_END]) - layout->archive_start;
    }
    result = find_code_cache(&vm, layout, error);
    if (result < 0)
        return result;
    facts->stepped = (struct memory_range){layout->code_start, layout->code_size};
    if (notes->release == 8)
        snprintf(facts->version, sizeof(facts->version), "8");
    else
        memory_string(memory, memory_u64(memory, notes->items[VM_RELEASE]), facts->version,
                      sizeof(facts->version));
    facts->version[strcspn(facts->version, "+-")] = '\0';
    notes->stub_list = hotspot_find_stub_list(&vm);
    return 0;
}
