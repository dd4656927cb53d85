#include "daemon/runtime/memory.h"

#include <unistd.h>

#include "common/cleanup.h"

void memory_forget(struct memory *memory) {
    if (memory->cache)
        memset(memory->cache->ends, 0, sizeof(memory->cache->ends));
}

static bool copy_from_cache(struct memory *memory, uint64_t address, void *out, size_t size) {
    uint64_t at = address % MEMORY_BLOCK_BYTES, end = address - at + MEMORY_BLOCK_BYTES;
    size_t slot = address / MEMORY_BLOCK_BYTES % MEMORY_BLOCKS;
    struct memory_cache *cache = memory->cache;

    if (!cache || size > MEMORY_BLOCK_BYTES)
        return false;
    if (size > end - address)
        return copy_from_cache(memory, address, out, end - address) &&
               copy_from_cache(memory, end, (char *)out + (end - address), size - (end - address));
    if (cache->ends[slot] != end) {
        cache->ends[slot] = 0;
        if (pread(memory->fd, cache->blocks[slot], MEMORY_BLOCK_BYTES, (off_t)(address - at)) !=
            MEMORY_BLOCK_BYTES)
            return false;
        cache->ends[slot] = end;
    }
    memcpy(out, cache->blocks[slot] + at, size);
    return true;
}

bool memory_copy(struct memory *memory, uint64_t address, void *out, size_t size) {
    uint64_t cost = MAX(size, MEMORY_READ_COST);
    bool is_allowed = cost <= memory->ration;

    memory->ration -= MIN(cost, memory->ration);
    if (is_allowed && address <= INT64_MAX &&
        (copy_from_cache(memory, address, out, size) ||
         pread(memory->fd, out, size, (off_t)address) == (ssize_t)size))
        return true;
    memset(out, 0, size);
    memory->failed = true;
    return false;
}

bool memory_copy_anew(struct memory *memory, uint64_t address, void *out, size_t size) {
    struct memory_cache *cache = TAKE_PTR(memory->cache);
    bool result = memory_copy(memory, address, out, size);

    memory->cache = cache;
    return result;
}

bool memory_append(struct memory *memory, uint64_t address, uint64_t size, size_t limit,
                   struct buffer *out) {
    void *room = size <= limit ? buffer_extend(out, size) : NULL;

    memory->failed |= !room;
    return room && memory_copy(memory, address, room, size);
}

/* The page after the one in which it ends may not be there. */
bool memory_string(struct memory *memory, uint64_t address, char *out, size_t size) {
    size_t first = MIN(size - 1, 4 * KIB - address % (4 * KIB));

    out[size - 1] = '\0';
    return memory_copy(memory, address, out, first) &&
           (first == size - 1 || memchr(out, '\0', first) ||
            memory_copy(memory, address + first, out + first, size - 1 - first));
}
