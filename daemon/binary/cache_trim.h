#pragma once

/* The names of the cache's files, and the order in which they are given up. */

#include "daemon/binary/cache.h"

#define CACHE_DRAFT_SUFFIX ".draft"

struct cache_name {
    char text[64];
};

struct cache_name cache_name(const struct digest *digest, enum cache_kind kind);

/*
 * Removes abandoned drafts and entries unused for `retention_ns` (0: no limit), then more until
 * the rest fit the budget, and gives their size. Files with other names are left alone.
 */
int cache_trim(int directory_fd, uint64_t budget_bytes, uint64_t retention_ns, uint64_t *bytes);
