#pragma once

/*
 * Finds the rule for an address in the published tables. The searches have no branches, each of
 * which would double the verifier's work.
 */

#include "bpf/maps.h"

#define SETTLED_NS 5000000000ULL
#define SETTLED_STAMP_INTERVAL 13

/* One walk's view of the tables. */
struct rule_finder {
    struct published_process process;
    /* The mapping that was found last, if `mapping_serial` is the process's. */
    struct published_mapping mapping;
    __u64 mapping_serial;
    __u64 stamp_seen; /* the address of the stamp that this walk has checked last */
    __u32 walk_count;
    __u32 checks_stamps;
    struct unwind_rule rule;
    __u64 rule_start, rule_end; /* after a search: the addresses between which it holds */
};

/* All ones if `a` <= `b`, else zero. Both are below 2^63. */
static __always_inline __u64 mask_if_at_most(__u64 a, __u64 b) {
    __s64 difference = a - b - 1;

    OPAQUE(difference);
    return difference >> 63;
}

/* The index of the last mapping that starts at or below `address`, or else `first`. */
__noinline int search_mappings(__u64 first, __u64 count, __u64 address) {
    for (int i = 0; i < PUBLISHED_MAPPING_BITS && count > 1; i++) {
        __u64 half = count / 2;
        const struct published_mapping *mapping = array_at(&unwind_mappings, first + half);

        if (!mapping)
            break;
        first += half & mask_if_at_most(mapping->start, address);
        count -= half;
    }
    return first;
}

/* The index of the last row that starts at or below `offset`, or else `first`. */
__noinline int search_rows(__u32 arena, __u64 first, __u64 count, __u64 offset) {
    void *rows = array_at(&unwind_arenas, arena);

    for (int i = 0; rows && i < PUBLISHED_ROW_BITS && count > 1; i++) {
        __u64 half = count / 2;
        const struct unwind_row *row = array_at(rows, first + half);

        if (!row)
            break;
        first += half & mask_if_at_most(row->offset, offset);
        count -= half;
    }
    return first;
}

static __always_inline bool mapping_holds(const struct published_mapping *mapping, __u64 address) {
    return address >= mapping->start && address < mapping->end;
}

/* One sample's leaf is often in the same file as the last one's. */
static __always_inline bool find_mapping(struct rule_finder *finder, __u64 address) {
    const struct published_process *process = &finder->process;
    const struct published_mapping *found;

    if (finder->mapping_serial == process->serial && mapping_holds(&finder->mapping, address))
        return true;
    found = array_at(&unwind_mappings,
                     search_mappings(process->first_mapping, process->mapping_count, address));
    if (!found)
        return false;
    finder->mapping = *found;
    finder->mapping_serial = process->serial;
    return mapping_holds(&finder->mapping, address);
}

static __always_inline bool search_rule(struct rule_finder *finder, __u64 address) {
    const struct published_mapping *mapping = &finder->mapping;
    const struct published_block *block;
    const struct unwind_row *row, *next;
    const __u64 *low, *high;
    __u64 offset, at;
    void *arena;

    if (!find_mapping(finder, address))
        return false;
    finder->rule = (struct unwind_rule){.kind = mapping->default_kind};
    finder->rule_start = address;
    finder->rule_end = address + 1;
    offset = address - mapping->start + mapping->offset;
    if (offset >> mapping->block_bits >= mapping->block_count)
        return true;
    arena = array_at(&unwind_arenas, mapping->arena);
    block = arena ? array_at(arena, mapping->first_block + (offset >> mapping->block_bits)) : NULL;
    if (!block)
        return false;
    at = search_rows(mapping->arena, block->first_row, block->row_count, offset);
    row = array_at(arena, at);
    next = array_at(arena, at + 1);
    at = mapping->first_block + mapping->block_count;
    /* The last row is a gap, so any other has a next. */
    if (row && next && row->offset <= offset && row->rule) {
        at += 2 * row->rule;
        finder->rule_start = address - (offset - row->offset);
        finder->rule_end = address + (next->offset - offset);
    }
    low = array_at(arena, at);
    high = array_at(arena, at + 1);
    if (!low || !high)
        return false;
    finder->rule.words[0] = *low;
    finder->rule.words[1] = *high;
    return true;
}

/*
 * Reading stamps is a tenth of a sample's cost, so most walks skip them in a process that has
 * mapped no code for a while. The daemon cuts the few stacks that then get past a replaced library.
 */
static __always_inline void finder_begin(struct rule_finder *finder, __u64 now_ns) {
    finder->stamp_seen = 0;
    finder->checks_stamps = finder->walk_count++ % SETTLED_STAMP_INTERVAL == 0 ||
                            now_ns - finder->process.generation < SETTLED_NS;
}

/* Whether the library at `address` is still the published one, as far as can be seen. */
__noinline int stamp_holds(struct rule_finder *finder, __u64 address) {
    const struct published_mapping *mapping;
    __u64 value;

    if (!finder || !find_mapping(finder, address))
        return false;
    mapping = &finder->mapping;
    if (!mapping->stamp_address || finder->stamp_seen == mapping->stamp_address)
        return true;
    finder->stamp_seen = mapping->stamp_address;
    return bpf_probe_read_user(&value, sizeof(value), (const void *)mapping->stamp_address) ||
           value == mapping->stamp;
}

/* The cache's entry for an address, and the key that it would have, without a leaf's places. */
static __always_inline volatile struct cached_rule *cache_entry(struct rule_cache *cache,
                                                                const struct rule_finder *finder,
                                                                __u64 address, bool is_leaf,
                                                                __u64 *key) {
    __u64 place = is_leaf ? address / LEAF_BLOCK_BYTES : address;

    *key = (place + finder->process.serial * 0x9e3779b97f4a7c15) * 0xd6e8feb86659fd93;
    return is_leaf ? &cache->leaves[*key >> (64 - LEAF_CACHE_BITS)]
                   : &cache->callers[*key >> (64 - RULE_CACHE_BITS)];
}

static __always_inline __u64 leaf_places(const struct rule_finder *finder, __u64 address) {
    __u64 block = address & -LEAF_BLOCK_BYTES, last = finder->rule_end - 1 - block;

    return (finder->rule_start > block ? finder->rule_start - block : 0) << 8 |
           (last < LEAF_BLOCK_BYTES ? last : LEAF_BLOCK_BYTES - 1);
}

/* `rest` is what is left of an entry's check without its key and its rule. */
static __always_inline bool entry_holds(__u64 rest, __u64 address, bool is_leaf) {
    __u64 place = address % LEAF_BLOCK_BYTES;

    return is_leaf ? rest >> 8 <= place && place <= (rest & 0xff) : !rest;
}

__noinline int search_and_cache_rule(struct rule_finder *finder, __u64 address, __u32 is_leaf) {
    struct rule_cache *cache = array_at(&rule_caches, 0);
    volatile struct cached_rule *entry;
    struct unwind_rule *rule;
    __u64 key;

    if (!finder || !cache || !search_rule(finder, address))
        return 0;
    rule = &finder->rule;
    rule->flags |= finder->mapping.stamp_address ? UNWIND_STAMPED : 0;
    entry = cache_entry(cache, finder, address, is_leaf, &key);
    entry->words[0] = rule->words[0];
    entry->words[1] = rule->words[1];
    entry->check =
        key ^ rule->words[0] ^ rule->words[1] ^ (is_leaf ? leaf_places(finder, address) : 0);
    return 1;
}

/*
 * Sets `finder->rule`, or returns false if the code is not published. At low rates the tables are
 * cold, and the cache turns some twenty memory accesses into one.
 */
static __always_inline bool find_rule(struct rule_finder *finder, __u64 address, bool is_leaf) {
    struct rule_cache *cache = array_at(&rule_caches, 0);
    struct unwind_rule *rule = &finder->rule;
    volatile struct cached_rule *entry;
    __u64 key;

    if (!cache)
        return false;
    entry = cache_entry(cache, finder, address, is_leaf, &key);
    rule->words[0] = entry->words[0];
    rule->words[1] = entry->words[1];
    if (!entry_holds(entry->check ^ key ^ rule->words[0] ^ rule->words[1], address, is_leaf) &&
        !search_and_cache_rule(finder, address, is_leaf))
        return false;
    return !finder->checks_stamps || !(rule->flags & UNWIND_STAMPED) ||
           stamp_holds(finder, address);
}
