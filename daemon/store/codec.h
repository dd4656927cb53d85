#pragma once

/* A table as the bytes of one block. profd-history(5) describes them, and they never change. */

#include "common/buffer.h"
#include "daemon/table/table.h"

#define CODEC_MAX_RAW_BYTES (512 * MIB)
/* Each task is in one group, and each part has the rows of one. */
#define CODEC_GROUPS 8

enum section {
    SECTION_HEADER = 1,
    SECTION_STRINGS = 2,
    SECTION_FILES = 3,
    SECTION_FRAMES = 4,
    SECTION_FRAME_FLAGS = 5,
    SECTION_TASKS = 6,
    SECTION_EVENTS = 7,
    SECTION_WAITS = 8,
    SECTION_COUNTERS = 9,
    SECTION_CALLEES = 10,
    SECTION_NODE_SHAPES = 11,
    SECTION_NODE_CHOICES = 12,
    SECTION_ROW_EVENTS = 13,
    SECTION_ROW_TASKS = 14,
    SECTION_ROW_FLAGS = 15,
    SECTION_ROW_TICKS = 16,
    SECTION_ROW_CPUS = 17,
    SECTION_ROW_COUNTS = 18,
    SECTION_ROW_WEIGHTS = 19,
    SECTION_ROW_CPU_TIMES = 20,
    SECTION_ROW_WAITS = 21,
    SECTION_ROW_SPREADS = 22, /* only in format 1 */
    SECTION_WAIT_DETAILS = 23,
    SECTION_TASK_BUILDS = 24,
    SECTION_PARTS = 25,
    SECTION_TASK_GROUPS = 26,
    SECTION_CALLEE_COUNTS = 27,
    SECTION_SPREAD_FORMS = 28,
    SECTION_SPREAD_MASKS = 29,
    SECTION_SPREAD_COUNTS = 30,
    SECTION_SPREAD_RESTS = 31,
    SECTION_SPREAD_EXTREMES = 32,
    SECTION_COUNT,
    /* A reader skips unknown sections from here on. One below makes the block unreadable. */
    SECTION_FIRST_OPTIONAL = 64,
};

/* A node's shape is its children times SHAPE_RADIX plus its rows, which go on if they reach 3. */
#define SHAPE_RADIX 4
#define SHAPE_MANY_ROWS 3

enum spread_form {
    SPREAD_EVEN,  /* all of the row's waits were equally long */
    SPREAD_EMPTY, /* none has a known length */
    SPREAD_FROM,  /* plus the lowest bucket in use */
};

/* What one sample of an event usually weighs. Rows store their difference from it. */
struct event_units {
    uint64_t weight;
    uint64_t cpu_ns;
};

/*
 * Appends the block to `out`. The table's parts must be distinct, as table_merge() leaves them.
 * Only waits for locks keep their shortest and longest; for others the buckets bound those.
 */
int codec_encode(const struct table *table, int compression_level, struct buffer *out);

/* What to decode. Leaving things out saves the time to build and to merge them. */
struct codec_wishes {
    unsigned detail;        /* DETAIL_CPU and DETAIL_CALLERS are honoured */
    unsigned kinds;         /* 1 << EVENT_* */
    bool one_tick;          /* every row and counter goes to tick 0 */
    struct task_test tasks; /* a group in which none passes gives no rows */
    bool no_spreads;
};

#define CODEC_EVERYTHING ((struct codec_wishes){.detail = DETAIL_ALL, .kinds = ~0U})

/* A sealed table, whose positions are all in range. Equal items may repeat. -EBADMSG or -ENOMEM. */
int codec_decode(const void *bytes, size_t size, struct codec_wishes wishes, struct table **table);

/* The same for block after block. It uses its memory again: fresh pages cost more than decoding. */
struct block_decoder;

struct block_decoder *block_decoder_new(void);
void block_decoder_free(struct block_decoder *decoder);
DEFINE_CLEANUP(struct block_decoder *, block_decoder_free)
/* An empty buffer to read the next block into. */
struct buffer *block_decoder_input(struct block_decoder *decoder);
/* The table is the decoder's, and lasts until its next call. */
int block_decoder_run(struct block_decoder *decoder, const void *bytes, size_t size,
                      struct codec_wishes wishes, const struct table **table);
