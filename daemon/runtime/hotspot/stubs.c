/*
 * Names the VM's stubs. Most blobs are one stub, and have its name. The blobs of intrinsics hold
 * dozens, whose names are in a list that the VM neither exports nor describes.
 */

#include "common/cleanup.h"
#include "daemon/runtime/hotspot/hotspot.h"

#define STUB_PATH "[jvm]"
#define STUBS_MAX 1024
#define NAME_BYTES 128
/* The linker puts the list's head among the variables of the neighbouring source file. */
#define SEARCH_BYTES (8 * KIB)

/* A StubCodeDesc. */
struct stub {
    uint64_t next;
    uint64_t group; /* strings */
    uint64_t name;
    uint64_t start;
    uint64_t end;
};

static bool read_stub(const struct hotspot *vm, uint64_t address, struct stub *stub) {
    const struct hotspot_layout *layout = vm->layout;

    if (!address || !memory_copy(vm->memory, address, stub, sizeof(*stub)))
        return false;
    /* In Java 8 a serial number follows the name. */
    if (vm->notes->release == 8) {
        stub->start = stub->end;
        stub->end = memory_u64(vm->memory, address + sizeof(*stub));
    }
    return stub->start - layout->code_start < layout->code_size;
}

/* The list is the one that leads to the stub by which native code calls Java. */
static bool is_list(const struct hotspot *vm, uint64_t head, uint64_t in_call_stub) {
    struct stub stub = {.next = head};
    char name[NAME_BYTES];

    for (int i = 0; i < STUBS_MAX && read_stub(vm, stub.next, &stub); i++)
        if (stub.start < in_call_stub && in_call_stub < stub.end)
            return memory_string(vm->memory, stub.name, name, sizeof(name)) &&
                   strcmp(name, "call_stub") == 0;
    return false;
}

uint64_t hotspot_find_stub_list(const struct hotspot *vm) {
    uint64_t middle = vm->items[CALL_STUB], in_call_stub = memory_u64(vm->memory, middle),
             found = 0;

    for (uint64_t i = 1; !found && i < 2 * SEARCH_BYTES / 8; i++) {
        uint64_t address = i % 2 ? middle - i / 2 * 8 : middle + i / 2 * 8;

        found = is_list(vm, memory_u64(vm->memory, address), in_call_stub) ? address : 0;
    }
    vm->memory->failed = false;
    return found;
}

static bool add_stub(const struct hotspot *vm, uint64_t name_address, uint32_t position,
                     struct places *places) {
    char name[NAME_BYTES];

    if (!memory_string(vm->memory, name_address, name, sizeof(name)) || !*name)
        return false;
    places_set_function(places, name, STUB_PATH, 0);
    places_add(places, position, 0);
    return true;
}

static int compare_stubs(const void *a, const void *b) {
    return COMPARE(((const struct stub *)a)->start, ((const struct stub *)b)->start);
}

bool hotspot_describe_stub(const struct hotspot *vm, const struct runtime_frame *frame,
                           uint32_t start, uint32_t end, struct places *places) {
    uint64_t blob = frame->detail, at = blob + start;
    uint64_t name = memory_u64(vm->memory, blob + vm->items[BLOB_NAME]);
    uint32_t size = memory_u32(vm->memory, blob + vm->items[BLOB_SIZE]);
    CLEANUP(vector_release) VECTOR(struct stub) stubs = {0};
    struct stub stub = {0};

    if (hotspot_stub_stamp(name, size) != frame->stamp ||
        memory_u8(vm->memory, blob - vm->items[SIZEOF_BLOCK] + vm->items[BLOCK_USED]) != 1)
        return false;
    if (vm->notes->stub_list)
        stub.next = memory_u64(vm->memory, vm->notes->stub_list);
    for (int i = 0; i < STUBS_MAX && read_stub(vm, stub.next, &stub); i++)
        if (stub.start < blob + end && stub.end > at && vector_push(&stubs, stub) < 0)
            return false;
    vector_sort(&stubs, compare_stubs);
    VECTOR_FOREACH (found, &stubs) {
        if (found->end <= MAX(at, found->start))
            continue;
        if ((found->start > at && !add_stub(vm, name, at - blob, places)) ||
            !add_stub(vm, found->name, MAX(at, found->start) - blob, places))
            return false;
        at = found->end;
    }
    return at >= blob + end || add_stub(vm, name, at - blob, places);
}
