#include "daemon/runtime/hotspot/objects.h"

#include "common/cleanup.h"
#include "common/text.h"

#define FLAGS_MAX 4096
#define SUPERCLASSES_MAX 16
#define FIELDS_MAX 256
#define NAME_BYTES 128
#define HEADER_CLASS 8
#define COMPACT_CLASS_SHIFT 42
/* One of the VM's arrays has a length of 32 bits, and then its items. */
#define ARRAY_HEADER 4
/* Each of these flags adds a number to a field's entry in the stream. */
#define FIELD_EXTRAS 0x15

struct java_heap java_heap_of(const struct hotspot *vm) {
    const uint64_t *items = vm->items;
    struct memory *memory = vm->memory;
    struct java_heap heap = {.vm = vm};
    const struct {
        const char *name;
        bool *value;
    } wanted[] = {
        {"UseCompressedOops", &heap.has_short_references},
        {"UseCompressedClassPointers", &heap.has_short_classes},
        {"UseCompactObjectHeaders", &heap.has_compact_headers},
        {"UseZGC", &heap.uses_zgc},
        {"UseShenandoahGC", &heap.uses_shenandoah},
    };
    uint64_t flag = memory_u64(memory, items[FLAGS]), count = memory_u64(memory, items[FLAG_COUNT]);
    char name[32];

    for (size_t i = 0; i < MIN(count, FLAGS_MAX); i++, flag += items[SIZEOF_FLAG]) {
        memory_string(memory, memory_u64(memory, flag + items[FLAG_NAME]), name, sizeof(name));
        for (size_t j = 0; j < ARRAY_SIZE(wanted); j++)
            if (strcmp(name, wanted[j].name) == 0)
                *wanted[j].value = memory_u8(memory, memory_u64(memory, flag + items[FLAG_VALUE]));
    }
    return heap;
}

static uint64_t widen(const struct hotspot *vm, uint64_t narrow, enum hotspot_item base,
                      enum hotspot_item shift) {
    return narrow ? memory_u64(vm->memory, vm->items[base]) +
                        (narrow << memory_u8(vm->memory, vm->items[shift]) % 32)
                  : 0;
}

static uint64_t class_of(const struct java_heap *heap, uint64_t object) {
    struct memory *memory = heap->vm->memory;

    if (!object || heap->uses_zgc || heap->uses_shenandoah)
        return 0;
    if (!heap->has_short_classes)
        return memory_u64(memory, object + HEADER_CLASS);
    return widen(heap->vm,
                 heap->has_compact_headers ? memory_u64(memory, object) >> COMPACT_CLASS_SHIFT
                                           : memory_u32(memory, object + HEADER_CLASS),
                 CLASSES_BASE, CLASSES_SHIFT);
}

static const char *read_symbol(const struct hotspot *vm, uint64_t pointer, char text[NAME_BYTES]) {
    uint64_t symbol = memory_u64(vm->memory, pointer) & ~UINT64_C(1);
    size_t size = memory_u16(vm->memory, symbol + vm->items[SYMBOL_LENGTH]);

    size = MIN(size, NAME_BYTES - 1);
    memory_copy(vm->memory, symbol + vm->items[SYMBOL_BODY], text, size);
    text[size] = '\0';
    return text;
}

/* Reads one field's entry, and gives its offset. Before Java 21 that is six numbers of 16 bits. */
static uint32_t next_field(const struct hotspot *vm, struct cursor *fields, uint32_t *name) {
    uint32_t numbers[5];

    if (!vm->items[CLASS_FIELD_STREAM]) {
        cursor_u16(fields);
        *name = cursor_u16(fields);
        cursor_u32(fields);
        return cursor_u32(fields) >> 2;
    }
    for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
        numbers[i] = hotspot_number(vm, fields);
    for (int i = __builtin_popcount(numbers[4] & FIELD_EXTRAS); i > 0; i--)
        hotspot_number(vm, fields);
    *name = numbers[0];
    return numbers[2];
}

static uint32_t find_offset(const struct hotspot *vm, uint64_t class, const char *wanted) {
    const uint64_t *items = vm->items;
    struct memory *memory = vm->memory;
    CLEANUP(buffer_release) struct buffer bytes = {0};
    uint64_t array = memory_u64(memory, class + (items[CLASS_FIELD_STREAM] ?: items[CLASS_FIELDS]));
    uint64_t constants = memory_u64(memory, class + items[CLASS_POOL]) + items[SIZEOF_POOL];
    uint64_t size = (uint64_t)memory_u32(memory, array) * (items[CLASS_FIELD_STREAM] ? 1 : 2);
    struct cursor fields;
    char text[NAME_BYTES];
    uint32_t count, name;

    if (!size || !memory_append(memory, array + ARRAY_HEADER, size, 32 * FIELDS_MAX, &bytes))
        return 0;
    fields = cursor_over(bytes.bytes, bytes.size);
    if (items[CLASS_FIELD_STREAM]) {
        count = hotspot_number(vm, &fields);
        hotspot_number(vm, &fields); /* how many the VM has added after those */
    } else {
        count = memory_u16(memory, class + items[CLASS_FIELD_COUNT]);
    }
    for (size_t i = 0; i < MIN(count, FIELDS_MAX); i++) {
        uint32_t offset = next_field(vm, &fields, &name);

        if (!fields.failed &&
            strcmp(read_symbol(vm, constants + 8 * (uint64_t)name, text), wanted) == 0)
            return offset;
    }
    return 0;
}

uint64_t java_field_in(const struct java_heap *heap, uint64_t object, struct java_field *field) {
    const struct hotspot *vm = heap->vm;
    uint64_t class = class_of(heap, object);
    char text[NAME_BYTES];

    for (int i = 0; class && i < SUPERCLASSES_MAX; i++) {
        if (!field->class &&
            strcmp(read_symbol(vm, class + vm->items[CLASS_NAME], text), field->class_name) == 0) {
            field->class = class;
            field->offset = find_offset(vm, class, field->name);
        }
        if (class == field->class)
            return field->offset ? object + field->offset : 0;
        class = memory_u64(vm->memory, class + vm->items[CLASS_SUPER]);
    }
    return 0;
}

uint64_t java_follow(const struct java_heap *heap, uint64_t object, struct java_field *field) {
    uint64_t address = java_field_in(heap, object, field);

    if (!address)
        return 0;
    return heap->has_short_references
               ? widen(heap->vm, memory_u32(heap->vm->memory, address), OBJECTS_BASE, OBJECTS_SHIFT)
               : memory_u64(heap->vm->memory, address);
}

void java_name_class(const struct java_heap *heap, uint64_t object, char *name, size_t size) {
    char text[NAME_BYTES];
    const char *last = text_base_name(
        read_symbol(heap->vm, class_of(heap, object) + heap->vm->items[CLASS_NAME], text));

    snprintf(name, size, "%.*s", (int)strcspn(last, "$"), last);
}
