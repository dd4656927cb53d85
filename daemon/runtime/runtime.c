#include "daemon/runtime/runtime.h"

#include <errno.h>

#include "common/cleanup.h"

/* A hostile process could make each of a stack's frames use up its own ration. */
#define REQUEST_RATION (4 * (uint64_t)MEMORY_RATION)

extern const struct runtime hotspot_runtime;
extern const struct runtime python_runtime;
extern const struct runtime v8_runtime;

const struct runtime *const runtime_table[RUNTIME_KIND_COUNT] = {
    [RUNTIME_PYTHON] = &python_runtime,
    [RUNTIME_HOTSPOT] = &hotspot_runtime,
    [RUNTIME_V8] = &v8_runtime,
};

enum runtime_kind runtime_recognise(const struct exports *exports) {
    for (enum runtime_kind kind = RUNTIME_NONE + 1; kind < RUNTIME_KIND_COUNT; kind++)
        if (runtime_table[kind]->recognise(exports))
            return kind;
    return RUNTIME_NONE;
}

static const struct runtime *runtime_of(const struct places_request *request, size_t size) {
    return size >= sizeof(*request) && request->facts.kind < RUNTIME_KIND_COUNT
               ? runtime_table[request->facts.kind]
               : NULL;
}

int runtime_describe(const struct places_request *request, size_t size, int memory_fd,
                     struct buffer *out) {
    CLEANUP(places_release) struct places places = {0};
    const struct runtime *runtime = runtime_of(request, size);
    uint64_t left = REQUEST_RATION;
    struct memory_cache cache;

    if (!runtime)
        return -EPROTO;
    for (size_t i = 0; i < (size - sizeof(*request)) / sizeof(*request->frames); i++) {
        struct memory memory = {
            .fd = memory_fd, .ration = MIN(left, MEMORY_RATION), .cache = &cache};

        if (!i || !runtime->never_moves)
            memory_forget(&memory);
        left -= memory.ration;
        places_finish_frame(
            &places, runtime->describe(&request->facts, &memory, &request->frames[i], &places));
        left += memory.ration;
    }
    return places_write(&places, out);
}

/* The frame is described again after its code has been read, which shows that this was not
 * replaced. */
int runtime_copy_code(const struct places_request *request, size_t size, int memory_fd,
                      struct buffer *out) {
    CLEANUP(places_release) struct places places = {0}, later = {0};
    CLEANUP(buffer_release) struct buffer code = {0}, table = {0};
    const struct runtime *runtime = runtime_of(request, size);
    struct memory memory = memory_over(memory_fd);
    struct copied_header header;
    struct memory_cache cache;

    if (!runtime || !runtime->describe_code || size != sizeof(*request) + sizeof(*request->frames))
        return -EPROTO;
    memory.cache = &cache;
    memory_forget(&memory);
    if (!runtime->describe_code(&request->facts, &memory, request->frames, &header, &places) ||
        places.failed || !places.records.count || !header.size ||
        !memory_append(&memory, header.address + header.start, header.size, COPIED_BYTES_MAX,
                       &code))
        return -ESTALE;
    memory_forget(&memory);
    if (!runtime->describe(&request->facts, &memory, request->frames, &later))
        return -ESTALE;
    return places_write(&places, &table) ?: copied_write(&header, code.bytes, &table, out);
}
