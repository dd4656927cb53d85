#pragma once

/*
 * The inside of a history, shared by this directory alone. Its words:
 *
 *   window   ten seconds of the wall clock
 *   piece    a table as a worker handed it in, which has that worker's samples of one window
 *   block    a table in its compact, stored form; packing a window's pieces makes the first
 *   roll-up  a block that is made from older ones: it replaces them, or else it is a summary
 *   summary  a small copy of other blocks, its descendants: see summary.h
 *   visit    one query's reading of a span
 *
 * A sample is in exactly one place: a piece, an unsaved block, or a saved block that is not a
 * summary. Each move replaces the old place by the new under `mutex`, after all slow work is done,
 * so one look under `mutex` finds every sample once. A visit takes a summary or its descendants,
 * never both.
 *
 * The database changes before `saved` does, in one transaction, so it holds a consistent history
 * at any instant. A replaced block waits in `retired`, and its bytes stay on disk, until no visit
 * refers to it.
 *
 * Only the maintaining thread changes `saved`, `retired` and `database`, so it reads them without
 * a lock. `mutex` is taken last and is never held over disk access or decoding.
 */

#include "daemon/store/history.h"
#include "daemon/store/summary.h"

/* Workers have this long after a window's end to hand it in, before it is packed. */
#define WINDOW_GRACE_NS (2 * NS_PER_SECOND)

struct piece {
    struct table *table;
    uint64_t end_ns;
    size_t bytes;
};

typedef VECTOR(struct piece) piece_vector;

struct history {
    char *directory; /* NULL: in memory alone */
    struct history_cache cache;
    uint64_t (*read_clock_ns)(int clock, void *userdata);
    void *clock_userdata;

    pthread_t thread;
    bool has_thread;
    atomic_bool stopping;

    /* Needed, with `mutex`, to remove pieces or to change `unsaved`. Never held over the disk. */
    pthread_mutex_t packing_mutex;

    pthread_mutex_t database_mutex;
    struct database *database; /* may be NULL */
    unsigned database_serial;  /* counts the files that have been at its path */
    atomic_bool found_damage;

    /* The maintaining thread's own. */
    struct block_list retired;
    bool writable;
    bool must_reopen;
    bool below_reserve; /* the file system had less free than its reserve, in the last round */
    uint64_t rolled_minute;
    uint64_t evicted_until_ns;
    uint64_t cache_budget_bytes;
    int64_t trusted_offset_ns; /* the wall clock minus CLOCK_BOOTTIME, when last it was credible */
    uint64_t trusted_at_ns;    /* CLOCK_BOOTTIME */
    uint64_t observed_ns;      /* the wall clock at the start of this round... */
    uint64_t trusted_ns;       /* ...and what it would show without a doubtful leap */

    pthread_mutex_t mutex;
    pthread_cond_t wake;
    bool has_work;
    struct history_limits limits;
    piece_vector pieces;
    size_t piece_bytes;
    struct block_list unsaved; /* by start */
    size_t unsaved_bytes;
    struct block_list saved; /* by start */
    uint64_t disk_bytes;
    uint64_t room_bytes; /* what the file system has for the database and the cache together */
    bool out_of_room;    /* that, and not the setting, makes history shrink */
    uint64_t folded_blocks;
    size_t extra_lanes;   /* threads that visits have started */
    struct error problem; /* why saving fails, or "" */
    struct error aside;   /* tells of damaged files that were set aside, or "" */
};

uint64_t history_clock_ns(const struct history *history, int clock);
/* The limits in force: that of the disk is no more than the file system has room for. */
struct history_limits history_limits(struct history *history);
/* With `mutex` held: asks for a round of maintenance. */
void history_wake(struct history *history);
/* Packs and saves the pieces that are due, or `all`. Long jobs call it as they go. */
void history_save(struct history *history, bool all);

/* pack.c: from pieces to unsaved blocks. */

bool piece_is_due(const struct piece *piece, uint64_t now_ns);
/* With `mutex` held: whether pieces should be packed before their window ends. */
bool pack_is_urgent(const struct history *history);
/* These need `packing_mutex`. */
int pack_pieces(struct history *history, bool all);
void pack_squeeze(struct history *history);

/* disk.c: everything that touches the database. */

/* What one transaction does to the saved blocks. */
struct change {
    struct block *added;       /* may be NULL */
    struct block *parent;      /* of `added` */
    struct block_list adopted; /* become children of `added` */
    struct block_list removed; /* their children pass to their parents */
};

void change_release(struct change *change);

/* Opens the database, or opens it anew, if it is not writable and in place. */
int disk_connect(struct history *history, struct error *error);
int disk_save(struct history *history);
int disk_apply(struct history *history, const struct change *change);
/* Erases retired blocks that no visit needs, and measures the database. */
int disk_tidy(struct history *history, bool shrink);
/* Any thread may load a block, or one half of a summary. -EBADMSG if it is damaged, which marks it.
 */
int disk_load(struct history *history, struct block *block, enum summary_half half,
              struct codec_wishes wishes, struct block_decoder *decoder,
              const struct table **table);

/* salvage.c */

/* Sets the closed database aside and salvages it into a new one. `error` comes with the cause. */
int damage_recover(struct history *history, struct error *error);
/* Deletes the copies set aside that have reached this age, and notes any other for the status. */
void damage_review_copies(struct history *history, uint64_t max_age_ns);

/* rollup.c. Each does one job and returns 1, or finds none and returns 0, or fails. */

int rollup_summarize(struct history *history);
int rollup_summarize_stacks(struct history *history);
int rollup_coarsen(struct history *history, bool pressed);

/* retention.c */

/* Call once the saved blocks are listed. */
void retention_start(struct history *history);
/* Whether `time_ns` lies at least `age_ns` back, as far as the clock can be believed. */
bool retention_has_age(const struct history *history, uint64_t time_ns, uint64_t age_ns);
/* The free space beyond the reserve, where profd holds `used_bytes`. Negative below it. */
int64_t retention_spare_bytes(const struct history *history, uint64_t used_bytes);
int retention_expire(struct history *history);
int retention_fit_disk(struct history *history);
