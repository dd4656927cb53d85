#pragma once

/*
 * Puts records in time order. perf writes its CPUs' buffers one after another, and marks the end of
 * each round. Whatever is older than the newest record of one round has come by the end of the
 * next.
 */

#include "common/vector.h"
#include "daemon/source/perfdata/stream.h"

struct queued_record {
    uint64_t time_ns;
    uint64_t sequence;
    uint64_t file_offset; /* for messages */
    const uint8_t *bytes;
    struct block *block;
    uint32_t event; /* a position in the recording's events */
    uint32_t size;
};

struct order {
    int (*deliver)(const struct queued_record *record, void *userdata);
    void *userdata;

    VECTOR(struct queued_record) queue;
    uint64_t sequence;
    uint64_t queued_bytes;
    uint64_t newest_ns;
    uint64_t round_newest_ns;
    bool is_unsorted;
    bool has_rounds;
};

/* These return what `deliver` returned, if it failed. */

/* Queues a record of the stream's current block. One without a time is delivered at once. */
int order_add(struct order *order, struct stream *stream, struct queued_record record);
int order_end_round(struct order *order);
int order_finish(struct order *order);
void order_release(struct order *order);
