#pragma once

/* Hands out runs of an array's positions, first fit. Not thread-safe. */

#include "common/vector.h"

struct extent {
    uint32_t first;
    uint32_t count;
};

/* Set `capacity` and zero the rest. Release `taken` when done. */
struct extents {
    uint32_t capacity;
    uint32_t used;
    VECTOR(struct extent) taken; /* sorted */
};

/* `count` is not 0. -ENOSPC or -ENOMEM. */
int extents_take(struct extents *extents, uint32_t count, struct extent *extent);
/* An empty extent is ignored. */
void extents_return(struct extents *extents, struct extent extent);
