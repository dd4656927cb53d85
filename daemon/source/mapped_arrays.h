#pragma once

/* BPF arrays as memory of the daemon's. Zeroed, it has none. */

#include <stdint.h>
#include <sys/uio.h>

#include "common/vector.h"

struct bpf_map;

struct mapped_arrays {
    VECTOR(struct iovec) items;
    size_t bytes;
    int error; /* why one could not be mapped */
};

/* The array's first item, or NULL. */
void *mapped_arrays_add(struct mapped_arrays *arrays, const struct bpf_map *map);
/* The same for a new array in a slot of an array of maps. The kernel may take 20 ms over that. */
void *mapped_arrays_add_inner(struct mapped_arrays *arrays, const struct bpf_map *outer,
                              uint32_t slot, uint32_t item_size, uint32_t count);
void mapped_arrays_release(struct mapped_arrays *arrays);
