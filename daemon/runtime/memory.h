#pragma once

/*
 * Reads another process's memory, like a cursor: a read that fails yields zeros and sets `failed`,
 * which stays set until the caller clears it. Reads and bytes are rationed, so that a loop over
 * hostile pointers ends.
 */

#include "common/buffer.h"

#define MEMORY_BLOCK_BYTES 1024
#define MEMORY_BLOCKS 128

/* A read costs far more than its bytes, and an object's fields lie together. */
struct memory_cache {
    uint64_t ends[MEMORY_BLOCKS]; /* the address after each block, or 0 */
    uint8_t blocks[MEMORY_BLOCKS][MEMORY_BLOCK_BYTES];
};

struct memory {
    int fd; /* /proc/PID/mem */
    uint64_t ration;
    bool failed;
    struct memory_cache *cache; /* or NULL */
};

/* Enough for 100,000 small reads, or 25 MB. */
#define MEMORY_READ_COST 256
#define MEMORY_RATION (100000 * MEMORY_READ_COST)

static inline struct memory memory_over(int fd) {
    return (struct memory){.fd = fd, .ration = MEMORY_RATION};
}

/* Call before reading something again to see whether it has changed. */
void memory_forget(struct memory *memory);
/* Returns whether this read succeeded. */
bool memory_copy(struct memory *memory, uint64_t address, void *out, size_t size);
/* The same, past the cache, which keeps what it has. */
bool memory_copy_anew(struct memory *memory, uint64_t address, void *out, size_t size);
/* Appends `size` bytes, and fails if that is above `limit`. */
bool memory_append(struct memory *memory, uint64_t address, uint64_t size, size_t limit,
                   struct buffer *out);
/* Reads a C string, and cuts it to fit `size` bytes. */
bool memory_string(struct memory *memory, uint64_t address, char *out, size_t size);

#define MEMORY_DEFINE_READ(name, type)                                                             \
    static inline type name(struct memory *memory, uint64_t address) {                             \
        type value;                                                                                \
        memory_copy(memory, address, &value, sizeof(value));                                       \
        return value;                                                                              \
    }

MEMORY_DEFINE_READ(memory_u8, uint8_t)
MEMORY_DEFINE_READ(memory_u16, uint16_t)
MEMORY_DEFINE_READ(memory_u32, uint32_t)
MEMORY_DEFINE_READ(memory_u64, uint64_t)
