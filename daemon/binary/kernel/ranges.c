#include "daemon/binary/kernel/ranges.h"

#include <stdio.h>

#include "common/clock.h"
#include "common/search.h"
#include "daemon/binary/digest.h"

/* Samples are resolved within seconds, so unloaded code need not be known for longer. */
#define UNLOADED_KEEP_NS (30 * NS_PER_SECOND)
/* How many ranges below an address may have been there at other times. */
#define OVERLAPS_MAX 256

uint32_t kernel_program_size(const struct file_identity *identity) {
    uint32_t size;

    memcpy(&size, identity->hash + FILE_HASH_SIZE - sizeof(size), sizeof(size));
    return size;
}

/* A program's name holds the hash of its instructions, so the name and size need no table. */
struct kernel_range kernel_program_range(uint64_t address, uint32_t size, const char *name) {
    struct kernel_range range = {.start = address, .end = address + size, .until_ns = UINT64_MAX};

    range.place.identity = identity_make(FILE_BPF, DIGEST("program", PART_TEXT(name)), NULL, 0);
    memcpy(range.place.identity.hash + FILE_HASH_SIZE - sizeof(size), &size, sizeof(size));
    snprintf(range.place.path, sizeof(range.place.path), "%s", name);
    return range;
}

void kernel_ranges_insert(kernel_ranges *ranges, const struct kernel_range *range) {
    size_t at = COUNT_AT_MOST(ranges->items, ranges->count, start, range->start);

    if (vector_push(ranges, *range) < 0)
        return;
    memmove(ranges->items + at + 1, ranges->items + at, (ranges->count - 1 - at) * sizeof(*range));
    ranges->items[at] = *range;
}

void kernel_ranges_forget_unloaded(kernel_ranges *ranges, uint64_t now_ns) {
    struct kernel_range *items;
    size_t kept = 0;

    VECTOR_FOREACH (range, ranges)
        if (range->until_ns >= now_ns || now_ns - range->until_ns < UNLOADED_KEEP_NS)
            memmove(&ranges->items[kept++], range, sizeof(*range));
    ranges->count = kept;
    if (kept >= ranges->capacity / 4)
        return;
    /* A burst of short-lived programs takes megabytes. */
    items = reallocarray(ranges->items, 2 * kept + 1, sizeof(*items));
    if (items)
        *ranges = (kernel_ranges){items, kept, 2 * kept + 1};
}

const struct kernel_range *kernel_ranges_find(const kernel_ranges *ranges, uint64_t address,
                                              uint64_t time_ns) {
    size_t at = COUNT_AT_MOST(ranges->items, ranges->count, start, address);

    for (size_t tried = 0; at && tried < OVERLAPS_MAX; tried++) {
        const struct kernel_range *range = &ranges->items[--at];

        if (address < range->end && range->from_ns <= time_ns && time_ns <= range->until_ns)
            return range;
    }
    return NULL;
}
