#pragma once

/*
 * The places that have been read for one instance's frames, by a key for each frame. It only grows,
 * until it is released as a whole. Zeroed, it is empty. Not thread-safe.
 */

#include "daemon/formats/runtime.h"
#include "daemon/table/table.h"

struct dictionary_entry {
    uint64_t key;
    uint64_t asked_ns; /* when it was asked for, or 0 if no answer is awaited */
    uint64_t retry_ns; /* after two failures, only samples from then on ask again */
    uint32_t first_place;
    uint32_t place_count : 24; /* 0 until it has been read */
    uint32_t failures : 8;
};

struct dictionary_function {
    uint32_t name; /* strings */
    uint32_t path;
    uint32_t first_line;
};

struct dictionary_place {
    uint32_t start;
    uint32_t line;
    uint32_t function;
};

struct dictionary {
    VECTOR(struct dictionary_entry) entries;
    VECTOR(struct dictionary_function) functions;
    VECTOR(struct dictionary_place) places;
    struct hash_index entry_index, function_index;
    struct string_pool strings;
};

void dictionary_release(struct dictionary *dictionary);
size_t dictionary_bytes(const struct dictionary *dictionary);

/* Entries move when one is added. The second gives NULL only without memory. */
struct dictionary_entry *dictionary_find(const struct dictionary *dictionary, uint64_t key);
struct dictionary_entry *dictionary_ensure(struct dictionary *dictionary, uint64_t key);
/* Gives an entry `count` records, which belong to the table `places`. */
int dictionary_fill(struct dictionary *dictionary, struct dictionary_entry *entry,
                    const struct flat *places, const struct place_record *records, size_t count);

/* The chain of places that holds at a position, innermost first. Returns its length. */
size_t dictionary_chain(const struct dictionary *dictionary, const struct dictionary_entry *entry,
                        uint32_t position, const struct dictionary_place **chain);
struct source_function dictionary_function(const struct dictionary *dictionary,
                                           const struct dictionary_place *place);
