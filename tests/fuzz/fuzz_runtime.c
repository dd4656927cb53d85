/*
 * The input is a process's memory. It starts with a runtime_frame, and then lists the exported
 * symbols, each as an address of two bytes and a name, up to an empty name.
 */

#include <sys/mman.h>

#include "common/cleanup.h"
#include "common/cursor.h"
#include "common/io.h"
#include "daemon/runtime/dictionary.h"
#include "daemon/runtime/locks.h"
#include "daemon/runtime/runtime.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Whatever a decoder makes must pass the daemon's check, and be found again. */
static void check_places(const struct buffer *table) {
    CLEANUP(dictionary_release) struct dictionary dictionary = {0};
    struct dictionary_entry *entry = dictionary_ensure(&dictionary, 1);
    const struct dictionary_place *chain;
    struct flat places;

    if (places_open(&places, table->bytes, table->size) < 0 ||
        dictionary_fill(&dictionary, entry, &places, places.records, places.count) < 0 ||
        !dictionary_chain(&dictionary, entry, UINT32_MAX, &chain) != !places.count)
        abort();
}

/* Of three threads, two sleep on the frame's first words. A holder must be one of the three. */
static void check_holders(const struct runtime_facts *facts, const struct runtime_frame *frame,
                          int fd) {
    const struct thread_lock threads[] = {
        {frame->object, .tid = 1}, {frame->detail, .tid = 2}, {.tid = 3}};
    CLEANUP(buffer_release) struct buffer request = {0}, table = {0};
    struct flat holders;

    buffer_append(&request, facts, sizeof(*facts));
    buffer_append(&request, threads, sizeof(threads));
    if (runtime_find_holders((const void *)request.bytes, request.size, fd, &table) < 0 ||
        holders_open(&holders, table.bytes, table.size) < 0 || holders.count != ARRAY_SIZE(threads))
        abort();
    for (size_t i = 0; i < holders.count; i++)
        if (((const struct thread_lock *)holders.records)[i].holder > ARRAY_SIZE(threads))
            abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(vector_release) struct exports exports = {0};
    CLEANUP(buffer_release) struct buffer request = {0}, table = {0}, copy = {0};
    AUTO_CLOSE int fd = memfd_create("memory", MFD_CLOEXEC);
    struct cursor input = cursor_over(data, size);
    struct memory memory = memory_over(fd);
    struct runtime_facts facts = {0};
    struct runtime_frame frame;
    struct error error;

    cursor_copy(&input, &frame, sizeof(frame));
    for (;;) {
        struct export export = {.address = cursor_u16(&input), .size = 8};

        export.name = cursor_string(&input);
        if (!*export.name || vector_push(&exports.all, export) < 0)
            break;
    }
    facts.kind = runtime_recognise(&exports);
    if (facts.kind == RUNTIME_NONE || io_write_all(fd, data, size) < 0 ||
        runtime_table[facts.kind]->inspect(&exports, &memory, &facts, &error) < 0)
        return 0;
    buffer_append(&request, &facts, sizeof(facts));
    buffer_append(&request, &frame, sizeof(frame));
    if (runtime_describe((const void *)request.bytes, request.size, fd, &table) < 0)
        abort();
    check_places(&table);
    runtime_copy_code((const void *)request.bytes, request.size, fd, &copy);
    if (runtime_table[facts.kind]->find_holders)
        check_holders(&facts, &frame, fd);
    return 0;
}
