#pragma once

/*
 * The cache's files: their names, how a damaged one is told, and the order in which they are given
 * up. They are not synced, so a power cut can leave one short, or partly zeros.
 */

#include "daemon/binary/digest.h"

#define CACHE_DRAFT_SUFFIX ".draft"

enum cache_kind {
    CACHE_FACTS,
    CACHE_SYMBOLS,
    CACHE_ALIAS, /* the identity or digest that a file turned out to have */
    CACHE_JIT,   /* the lines of a perf map */
    CACHE_JIT_CODE,
    CACHE_ROWS,
    CACHE_CODE,   /* a copy of the file */
    CACHE_COPIED, /* a compiled function of a language */
    CACHE_RESULT, /* an answer that took long to get */
    CACHE_KIND_COUNT,
};

struct cache_name {
    char text[64];
};

struct cache_name cache_name(struct digest digest, enum cache_kind kind);

/* Writes an entry, followed by its checksum. */
int cache_file_write(int fd, const void *bytes, size_t size);
/* Reads a whole entry. Returns its size without the checksum, or -EBADMSG if it is damaged. */
ssize_t cache_file_verify(int fd, struct digest digest, enum cache_kind kind);

/*
 * Removes abandoned drafts and entries unused for `retention_ns` (0: no limit), then more until
 * the rest fit the budget, and gives their size. Files with other names are left alone.
 */
int cache_trim(const char *path, uint64_t budget_bytes, uint64_t retention_ns, uint64_t *bytes);
