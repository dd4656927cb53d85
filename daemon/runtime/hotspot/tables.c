/* Reads the tables in which HotSpot describes its own structures to debuggers. */

#include <stdio.h>

#include "daemon/runtime/hotspot/hotspot.h"

#define ENTRIES_MAX 8192
#define NAME_BYTES 96

static const struct {
    bool is_required;
    const char *names[3];
} items[HOTSPOT_ITEM_COUNT] = {
#define X(name, is_required, ...) {is_required, {__VA_ARGS__}},
    HOTSPOT_ITEMS(X)
#undef X
};

struct reading {
    const struct exports *exports;
    struct memory *memory;
    struct hotspot_notes *notes;
    bool is_found[HOTSPOT_ITEM_COUNT];
};

static uint64_t exported(const struct reading *reading, const char *name) {
    const struct export *export = exports_find(reading->exports, name);

    return memory_u64(reading->memory, export ? export->address : 0);
}

static int find_item(const char *name) {
    for (int item = 0; item < HOTSPOT_ITEM_COUNT; item++)
        for (size_t i = 0; i < ARRAY_SIZE(items->names) && items[item].names[i]; i++)
            if (strcmp(items[item].names[i], name) == 0)
                return item;
    return -1;
}

/* If `name` is an item's, its value is the word at `address`. */
static void note(struct reading *reading, const char *name, uint64_t address) {
    int item = find_item(name);

    if (item < 0)
        return;
    reading->notes->items[item] = memory_u64(reading->memory, address);
    reading->is_found[item] = true;
}

/* False at the null pointer that ends a table. */
static bool read_name(struct memory *memory, uint64_t pointer, char name[NAME_BYTES]) {
    uint64_t address = memory_u64(memory, pointer);

    return address && memory_string(memory, address, name, NAME_BYTES);
}

static void read_fields(struct reading *reading) {
    uint64_t entry = exported(reading, "gHotSpotVMStructs");
    uint64_t stride = exported(reading, "gHotSpotVMStructEntryArrayStride");
    uint64_t type_at = exported(reading, "gHotSpotVMStructEntryTypeNameOffset");
    uint64_t field_at = exported(reading, "gHotSpotVMStructEntryFieldNameOffset");
    uint64_t is_static_at = exported(reading, "gHotSpotVMStructEntryIsStaticOffset");
    uint64_t offset_at = exported(reading, "gHotSpotVMStructEntryOffsetOffset");
    uint64_t address_at = exported(reading, "gHotSpotVMStructEntryAddressOffset");
    struct memory *memory = reading->memory;
    char type[NAME_BYTES], field[NAME_BYTES], name[2 * NAME_BYTES + 2];

    for (int i = 0; i < ENTRIES_MAX && read_name(memory, entry + type_at, type) &&
                    read_name(memory, entry + field_at, field);
         i++, entry += stride) {
        snprintf(name, sizeof(name), "%s::%s", type, field);
        note(reading, name,
             entry + (memory_u32(memory, entry + is_static_at) ? address_at : offset_at));
    }
}

static void read_types(struct reading *reading) {
    uint64_t entry = exported(reading, "gHotSpotVMTypes");
    uint64_t stride = exported(reading, "gHotSpotVMTypeEntryArrayStride");
    uint64_t name_at = exported(reading, "gHotSpotVMTypeEntryTypeNameOffset");
    uint64_t size_at = exported(reading, "gHotSpotVMTypeEntrySizeOffset");
    char name[NAME_BYTES];

    for (int i = 0; i < ENTRIES_MAX && read_name(reading->memory, entry + name_at, name);
         i++, entry += stride)
        note(reading, name, entry + size_at);
}

static int check_release(const struct reading *reading, struct error *error) {
    struct hotspot_notes *notes = reading->notes;
    uint32_t major = memory_u32(reading->memory, notes->items[VM_MAJOR]);

    if (reading->memory->failed || !major)
        return error_set(error, -EAGAIN, "it has not started yet");
    /* Until Java 9, HotSpot had numbers of its own, and one code heap. */
    notes->release = notes->items[ONLY_HEAP] ? major - (25 - 8) : major;
    if (notes->release < 8 || notes->release > 25)
        return error_set(error, -ENOTSUP, "it is Java %d, and profd knows 8 to 25",
                         (int)notes->release);
    return 0;
}

int hotspot_read_tables(const struct exports *exports, struct memory *memory,
                        struct hotspot_notes *notes, struct error *error) {
    struct reading reading = {exports, memory, .notes = notes};
    struct memory_cache cache;
    int result;

    memory->cache = &cache;
    memory_forget(memory);
    read_fields(&reading);
    result = check_release(&reading, error);
    read_types(&reading);
    memory->cache = NULL;
    for (int item = 0; result == 0 && item < HOTSPOT_ITEM_COUNT; item++)
        if (items[item].is_required && !reading.is_found[item])
            return error_set(error, -ENOTSUP, "it does not describe %s", items[item].names[0]);
    return result;
}
