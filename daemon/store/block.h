#pragma once

/* What history knows of one stored table without decoding it. */

#include "common/buffer.h"
#include "common/clock.h"
#include "daemon/store/codec.h"

/* Stored, so never renumbered. Each level's periods lie within those of the next. */
enum level {
    LEVEL_WINDOW = 0,
    LEVEL_MINUTE = 1,
    LEVEL_TEN_MINUTES = 2,
    LEVEL_HOUR = 3,
    LEVEL_COUNT,
};

/* How much of --max-disk the database takes. */
enum room {
    ROOM_AMPLE, /* under a tenth */
    ROOM_ENOUGH,
    ROOM_SHORT, /* all of its share */
    ROOM_COUNT,
};

struct level_rules {
    uint64_t period_ns;
    unsigned drop;                /* DETAIL_* */
    int compression;              /* zstd's level */
    uint64_t ages_ns[ROOM_COUNT]; /* at which blocks of the level below are rolled up */
};

extern const struct level_rules levels[LEVEL_COUNT];

static inline uint64_t level_period_start_ns(enum level level, uint64_t time_ns) {
    return time_ns - time_ns % levels[level].period_ns;
}

static inline uint64_t level_tick_ns(enum level level) {
    return level == LEVEL_WINDOW ? NS_PER_SECOND : levels[level].period_ns;
}

struct block {
    int64_t id;      /* in the database, or 0 */
    unsigned serial; /* of the database file that `id` belongs to */
    uint64_t start_ns;
    uint64_t end_ns;
    enum level level;
    bool summary;         /* see summary.h */
    bool has_stacks;      /* it is a stack summary */
    bool defies_stacks;   /* what is below this summary is too large or damaged for one */
    struct block *parent; /* the summary that repeats this block, or NULL */
    size_t size;
    char *payload; /* its bytes, until it is saved */
    bool saving;
    atomic_bool damaged;
    atomic_uint references;
};

/* Holds a reference to each of its blocks. */
struct block_list {
    struct block **items;
    size_t count;
    size_t capacity;
};

/* With one reference, or NULL. */
struct block *block_new(enum level level, uint64_t start_ns, uint64_t end_ns);
/* An unsaved block of the table, over the level's period in which the table starts. */
int block_encode(const struct table *table, enum level level, struct block **block);
/* The same, with a payload that is made already. */
int block_of_bytes(const struct table *table, enum level level, const struct buffer *bytes,
                   struct block **block);
void block_unref(struct block *block);
DEFINE_CLEANUP(struct block *, block_unref)

/* Takes a reference of its own. 0 or -ENOMEM. */
int block_list_add(struct block_list *list, struct block *block);
bool block_list_contains(const struct block_list *list, const struct block *block);
/* Keeps the order of the rest. */
void block_list_remove(struct block_list *list, const struct block *block);
void block_list_sort(struct block_list *list);
void block_list_release(struct block_list *list);

/* The end of a table's last tick, or of its coverage if that is later. */
uint64_t table_end_ns(const struct table *table);
