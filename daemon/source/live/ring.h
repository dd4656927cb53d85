#pragma once

/*
 * The reading end of a BPF ring buffer, for one thread. Unlike libbpf's, it can stop at a position
 * taken earlier, and it maps the data once, not twice.
 */

#include "common/buffer.h"

struct ring {
    int fd;
    size_t size;
    uint64_t *consumer;
    const uint64_t *producer; /* the data follows, a page later */
    struct buffer joined;     /* a record that wraps around the end */
};

/* `size` is a power of two, and whole pages. */
int ring_new(size_t size, struct ring **ring);
void ring_free(struct ring *ring);

/* Every record before this position was begun before the call. */
uint64_t ring_end(const struct ring *ring);
/*
 * Passes on the records before `end`, stopping early at one that is still being written. Returns
 * how many. They are aligned to 8 bytes, and last for the call only.
 */
size_t ring_consume(struct ring *ring, uint64_t end,
                    void (*consume)(const void *record, size_t size, void *userdata),
                    void *userdata);
