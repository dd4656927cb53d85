#pragma once

/*
 * A runtime uses an address again when it has thrown the code there away. So each function gets a
 * version, one higher than that of anything that it overwrites, and a frame's offset is an address
 * with the version of its time in the top bits. Thread-safe, and never waits for I/O.
 */

#include <pthread.h>
#include <stdatomic.h>

#include "common/map.h"

#define VERSION_SHIFT 48
#define VERSION_MASK (UINT64_MAX << VERSION_SHIFT)

/* Zeroed apart from `room` and the lock, it is empty. */
struct versions {
    _Atomic int64_t *room; /* how many more functions all processes together may have */
    _Atomic uint64_t overwrites;
    _Atomic uint64_t latest_overwrite_ns;
    pthread_mutex_t lock;
    struct map pages;
    struct map retired; /* a bit for each page, in words */
    size_t pages_after_retiring;
};

struct generated_function {
    uint64_t start; /* an address, or an offset if its version is known */
    uint64_t size;
    uint64_t from_ns;
    uint32_t hash; /* of its name, and of its code if that is known */
};

/*
 * Adds the version to `function->start`. -EEXIST if it only repeats what is there. After -ENOSPC it
 * shares the version of what it overwrites, whose samples then take its name.
 */
int versions_add(struct versions *versions, struct generated_function *function);
uint64_t versions_offset(struct versions *versions, uint64_t address, uint64_t time_ns);
/* Equal stamps mean that versions_offset() gives equal answers. */
uint64_t versions_stamp(const struct versions *versions, uint64_t time_ns);
void versions_clear(struct versions *versions);
