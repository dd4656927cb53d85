#pragma once

/* Hashing, and an index that finds items in somebody else's array. Neither is thread-safe. */

#include "common/macro.h"

/* Spreads every input bit over the result, so that aligned pointers and small integers scatter. */
static inline uint64_t hash_mix(uint64_t value) {
    value = (value ^ (value >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    value = (value ^ (value >> 32)) * UINT64_C(0xd6e8feb86659fd93);
    return value ^ (value >> 32);
}

static inline uint64_t hash_pair(uint64_t first, uint64_t second) {
    return hash_mix(first * UINT64_C(0x9e3779b97f4a7c15) + second);
}

uint64_t hash_bytes(const void *bytes, size_t size);

struct hash_slot {
    uint32_t hash;
    uint32_t position_plus_one; /* 0: free */
};

/* Maps hashes to array positions. Entries are never removed. A zeroed index is empty. */
struct hash_index {
    struct hash_slot *slots;
    uint32_t mask;
    uint32_t count;
};

struct hash_probe {
    uint32_t hash;
    uint32_t at;
    uint32_t position;
};

static inline bool hash_index_next(const struct hash_index *index, struct hash_probe *probe) {
    if (!index->slots)
        return false;
    for (;;) {
        const struct hash_slot *slot = &index->slots[probe->at++ & index->mask];

        if (!slot->position_plus_one)
            return false;
        if (slot->hash == probe->hash) {
            probe->position = slot->position_plus_one - 1;
            return true;
        }
    }
}

/* Runs for each candidate, at `probe`.position. The body compares the keys. */
#define HASH_INDEX_FOREACH(probe, index, wanted_hash)                                              \
    for (struct hash_probe probe = {(uint32_t)(wanted_hash), (uint32_t)(wanted_hash), 0};          \
         hash_index_next((index), &(probe));)

static inline void hash_index_prefetch(const struct hash_index *index, uint64_t hash) {
    if (index->slots)
        __builtin_prefetch(&index->slots[hash & index->mask]);
}

int hash_index_add(struct hash_index *index, uint64_t hash, uint32_t position);
size_t hash_index_bytes(const struct hash_index *index);
void hash_index_release(struct hash_index *index);
