#pragma once

/* Sorts a table's rows into the parts of a block: by their kind, and by their task's group. */

#include "daemon/store/codec.h"

#define PART_KIND_SETS 4
#define PART_COUNT (PART_KIND_SETS * CODEC_GROUPS)

struct partition {
    const struct table *whole;
    uint8_t *groups; /* by task. Each of the programs with the most rows has one of its own. */
    unsigned group_count;
    VECTOR(uint32_t) rows[PART_COUNT];
};

/* Release the partition whatever the result: 0 or -ENOMEM. */
int partition_init(struct partition *partition, const struct table *whole);
void partition_release(struct partition *partition);

/* 1 << EVENT_* for each kind of row that a part may have. Its group is number % CODEC_GROUPS. */
unsigned part_kinds(unsigned number);
/*
 * Makes `part` a view of a part's rows, with only the frames, stacks and waits that those need. All
 * else is borrowed from the whole. Release it whatever the result: 0 or -ENOMEM.
 */
int part_take(const struct partition *partition, unsigned number, struct table *part);
void part_release(struct table *part);
