#include "daemon/runtime/hotspot/hotspot.h"

#include "common/cleanup.h"

static bool recognise(const struct exports *exports) {
    return exports_find(exports, "gHotSpotVMStructs");
}

/* Read last, this shows that the class was still there while the method was read. */
static uint32_t read_stamp(const struct hotspot *vm, const struct hotspot_method *method) {
    uint64_t word;

    memory_copy_anew(vm->memory, method->class_name, &word, sizeof(word));
    return hotspot_method_stamp(hotspot_class_stamp(vm->layout, method->class_name, word),
                                method->const_method, method->name_index, method->code_size);
}

static bool describe_interpreted(const struct hotspot *vm, const struct runtime_frame *frame,
                                 struct places *places) {
    CLEANUP(hotspot_method_release) struct hotspot_method method = {0};
    uint32_t start = 0, base = 0;

    if (!hotspot_read_method(vm, frame->object & ~HOTSPOT_TAG_MASK, &method))
        return false;
    if ((frame->object & HOTSPOT_TAG_MASK) == HOTSPOT_ARCHIVED)
        base = method.const_method + vm->layout->const_size - vm->layout->archive_start;
    else if (read_stamp(vm, &method) != frame->stamp)
        return false;
    places_set_function(places, method.name.bytes, method.path.bytes, method.first_line);
    places_add(places, base, method.first_line);
    VECTOR_FOREACH (line, &method.lines) {
        if (line->start > start)
            places_add(places, base + line->start, hotspot_line_at(&method, line->start));
        start = line->start;
    }
    return true;
}

static struct hotspot vm_of(const struct runtime_facts *facts, struct memory *memory) {
    const struct hotspot_notes *notes = (const struct hotspot_notes *)facts->notes;

    return (struct hotspot){&facts->layout.hotspot, notes, notes->items, memory};
}

static bool describe(const struct runtime_facts *facts, struct memory *memory,
                     const struct runtime_frame *frame, struct places *places) {
    const struct hotspot vm = vm_of(facts, memory);
    uint32_t start = frame->position - frame->position % HOTSPOT_STRETCH_BYTES;
    uint32_t end = start + HOTSPOT_STRETCH_BYTES;

    switch (frame->object & HOTSPOT_TAG_MASK) {
    case HOTSPOT_INTERPRETED:
    case HOTSPOT_ARCHIVED:
        return describe_interpreted(&vm, frame, places);
    case HOTSPOT_COMPILED:
        return hotspot_describe_compiled(&vm, frame, start, end, places);
    case HOTSPOT_STUB:
        return hotspot_describe_stub(&vm, frame, start, end, places);
    default:
        return false;
    }
}

static bool describe_code(const struct runtime_facts *facts, struct memory *memory,
                          const struct runtime_frame *frame, struct copied_header *code,
                          struct places *places) {
    const struct hotspot vm = vm_of(facts, memory);

    return hotspot_describe_code(&vm, frame, code, places);
}

const struct runtime hotspot_runtime = {
    .name = "HotSpot",
    .file_kind = FILE_JAVA,
    .placeholder = "[java]",
    .lock_name = "monitor",
    .replaces_frames = true,
    .never_moves = true,
    .dictionary_bytes = 3 * MIB,
    .recognise = recognise,
    .inspect = hotspot_inspect,
    .describe = describe,
    .describe_code = describe_code,
    .find_holders = hotspot_find_holders,
};
