/*
 * Two jobs make history cheaper as it ages. Summarising adds a small copy of each busy minute,
 * each ten minutes and each hour, for queries that need only leaves or an outline, and a larger one
 * of each hour for those that need callers. Coarsening replaces blocks by one of the next level.
 * A job that would outgrow memory stops early, and the rest of its period becomes another block.
 */

#include "common/clock.h"
#include "daemon/store/store.h"
#include "daemon/store/thin.h"
#include "daemon/table/looks.h"
#include "daemon/table/merge.h"
#include "daemon/table/outline.h"

/* Samples that wait for a binary to load come in late. */
#define SETTLE_NS (30 * NS_PER_SECOND)
/* Smaller windows are read fast enough as they are. This is about two busy CPUs' worth. */
#define BUSY_WINDOW_BYTES (16 * KIB)
#define MIN_WORK_BYTES (4 * MIB)
/* At half a byte a sample, 14 days of 8 busy CPUs at 99 Hz take 457 MiB. */
#define HOUR_SAMPLES_PER_BYTE 2
#define HOUR_DISK_PERCENT 45
#define THIN_STEP 3
#define MAX_THIN_THRESHOLD 10000

enum job_kind {
    JOB_COARSEN,
    JOB_SUMMARIZE,
    JOB_SUMMARIZE_STACKS,
};

struct job {
    struct history *history;
    struct history_limits limits;
    enum level level;
    enum job_kind kind;
    struct block_list candidates;
    struct block_list merged;
    struct block_decoder *decoders[SUMMARY_HALVES];
    struct summary summary; /* what JOB_SUMMARIZE makes */
    struct table *table;    /* and what the others do */
    uint64_t thin_threshold;
};

static void job_release(struct job *job) {
    block_list_release(&job->candidates);
    block_list_release(&job->merged);
    table_unref(job->table);
    summary_release(&job->summary);
    for (size_t i = 0; i < ARRAY_SIZE(job->decoders); i++)
        block_decoder_free(job->decoders[i]);
}

static uint64_t period_end_ns(enum level level, const struct block *block) {
    return level_period_start_ns(level, block->start_ns) + levels[level].period_ns;
}

/* The summary that a block of `level` made from this one would have. */
static struct block *summary_above(const struct block *block, enum level level) {
    struct block *summary = block->parent;

    while (summary && (summary->level < level || summary->has_stacks))
        summary = summary->parent;
    return summary;
}

/* Whether a summary of this level is made from such a block. */
static bool feeds_summary_of(enum level summary_level, const struct block *block) {
    if (block->summary)
        return block->level + 1 == summary_level;
    if (summary_level == LEVEL_MINUTE)
        return block->level == LEVEL_WINDOW && block->size >= BUSY_WINDOW_BYTES;
    return (block->level == LEVEL_HOUR) == (summary_level == LEVEL_HOUR);
}

static bool wants_summary(const struct job *job, const struct block *block, uint64_t now_ns) {
    uint64_t settle_ns = job->level == LEVEL_MINUTE ? 0 : SETTLE_NS;

    /* A period that is being evicted would lose its summary again at once. */
    return !block->parent && feeds_summary_of(job->level, block) &&
           period_end_ns(job->level, block) + settle_ns <= now_ns &&
           level_period_start_ns(job->level, block->start_ns) >= job->history->evicted_until_ns;
}

static bool wants_stack_summary(const struct job *job, const struct block *block, uint64_t unused) {
    return block->summary && block->level == LEVEL_TEN_MINUTES && block->parent &&
           !block->parent->has_stacks && !block->defies_stacks;
}

static bool wants_coarsening(const struct job *job, const struct block *block, uint64_t age_ns) {
    return !block->summary && block->level + 1 == job->level &&
           retention_has_age(job->history, period_end_ns(job->level, block), age_ns);
}

/* Lists the oldest blocks that are wanted and can share a result. */
static int find_candidates(struct job *job,
                           bool (*wanted)(const struct job *, const struct block *, uint64_t),
                           uint64_t argument) {
    const struct block *first = NULL;

    VECTOR_FOREACH (item, &job->history->saved) {
        struct block *block = *item;

        if (first && block->start_ns >= period_end_ns(job->level, first))
            break;
        if (block->damaged || !wanted(job, block, argument) ||
            block->end_ns > period_end_ns(job->level, block) ||
            (first && summary_above(block, job->level) != summary_above(first, job->level)))
            continue;
        first = first ?: block;
        if (block_list_add(&job->candidates, block) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int merge_block(struct job *job, struct block *block) {
    struct codec_wishes wishes = {.detail = DETAIL_CALLERS, .kinds = ~0U, .one_tick = true};
    const struct table *part = NULL;
    int r = disk_load(job->history, block, SUMMARY_LEAVES, wishes, job->decoders[0], &part);

    if (r < 0)
        return r == -EBADMSG ? 0 : r;
    return table_copy_events(job->table, part)
               ?: table_merge(job->table, part, &(struct merge_options){.drop = levels[job->level].drop})
               ?: block_list_add(&job->merged, block);
}

static int summarize_block(struct job *job, struct block *block) {
    struct codec_wishes wishes = {DETAIL_CALLERS, OUTLINE_KINDS, job->level != LEVEL_MINUTE,
                                  .no_spreads = true};
    const struct table *outline = NULL;
    int r = disk_load(job->history, block, SUMMARY_OUTLINE, wishes, job->decoders[SUMMARY_OUTLINE],
                      &outline);
    const struct table *leaves = outline;

    if (r == 0 && block->summary)
        r = disk_load(job->history, block, SUMMARY_LEAVES, wishes, job->decoders[SUMMARY_LEAVES],
                      &leaves);
    if (r < 0)
        return r == -EBADMSG ? 0 : r;
    return summary_add(&job->summary, leaves, outline) ?: block_list_add(&job->merged, block);
}

/* Lets the newest samples be saved in between, and gives way to a shutdown or a failed disk. */
static int yield_to_saving(struct job *job) {
    history_save(job->history, false);
    return job->history->stopping || !job->history->writable ? -ECANCELED : 0;
}

static bool may_thin_more(const struct job *job) {
    return job->level == LEVEL_HOUR && job->thin_threshold < MAX_THIN_THRESHOLD;
}

static int thin_more(struct job *job) {
    job->thin_threshold = job->thin_threshold ? job->thin_threshold * THIN_STEP : 2;
    return yield_to_saving(job) ?: table_thin(&job->table, job->thin_threshold);
}

static int merge_candidates(struct job *job, uint64_t start_ns, size_t max_bytes) {
    int r = 0;

    job->table = table_new(start_ns, levels[job->level].period_ns);
    if (!job->table)
        return -ENOMEM;
    for (size_t i = 0; i < job->candidates.count && r == 0; i++) {
        if (table_bytes(job->table) > max_bytes)
            r = table_keep_last_looks(&job->table);
        if (r == 0 && table_bytes(job->table) > max_bytes && job->thin_threshold)
            r = table_thin(&job->table, job->thin_threshold);
        while (r == 0 && table_bytes(job->table) > max_bytes && may_thin_more(job))
            r = thin_more(job);
        if (r < 0 || table_bytes(job->table) > max_bytes)
            break;
        r = yield_to_saving(job) ?: merge_block(job, job->candidates.items[i]);
    }
    return r ?: table_keep_last_looks(&job->table);
}

static uint64_t hour_budget_bytes(const struct job *job) {
    uint64_t hours = job->limits.retention_ns / NS_PER_HOUR + 1, samples = 0;

    VECTOR_FOREACH (row, &job->table->rows)
        samples += table_row_is_wait(job->table, row) || table_row_is_level(job->table, row)
                       ? 0
                       : row->count;
    return MAX(samples / HOUR_SAMPLES_PER_BYTE,
               job->limits.max_disk_bytes / 100 * HOUR_DISK_PERCENT / hours);
}

static int encode_result(struct job *job, struct block **block) {
    uint64_t budget = hour_budget_bytes(job);
    int r = block_encode(job->table, job->level, block);

    while (r == 0 && may_thin_more(job) && (*block)->size > budget) {
        size_t size = (*block)->size;

        block_unref(TAKE_PTR(*block));
        r = thin_more(job) ?: block_encode(job->table, job->level, block);
        /* It has stopped shrinking: only leaves are left, and those are never thinned. */
        if (r == 0 && (*block)->size > size - size / 50)
            break;
    }
    return r;
}

static int describe_change(struct job *job, struct change *change) {
    change->parent = summary_above(job->merged.items[0], job->level);
    if (job->kind != JOB_COARSEN) {
        change->adopted = job->merged;
        job->merged = (struct block_list){0};
        return 0;
    }
    /* The summaries in between have more detail than the new block. */
    VECTOR_FOREACH (merged, &job->merged)
        for (struct block *block = *merged; block != change->parent; block = block->parent)
            if (!block_list_contains(&change->removed, block) &&
                block_list_add(&change->removed, block) < 0)
                return -ENOMEM;
    return 0;
}

/* These three leave `*block` NULL if they could use no candidate. */
static int coarsen(struct job *job, uint64_t start_ns, size_t max_bytes, struct block **block) {
    int r = merge_candidates(job, start_ns, max_bytes);

    return r == 0 && job->merged.count ? encode_result(job, block) : r;
}

static int summarize(struct job *job, uint64_t start_ns, size_t max_bytes, struct block **block) {
    int r = summary_init(&job->summary, job->level, start_ns);

    for (size_t i = 0;
         i < job->candidates.count && r == 0 && summary_bytes(&job->summary) <= max_bytes; i++)
        r = yield_to_saving(job) ?: summarize_block(job, job->candidates.items[i]);
    return r == 0 && job->merged.count ? summary_encode(&job->summary, job->level, block) : r;
}

static bool is_below(const struct block *block, const struct block *summary) {
    while (block && block != summary)
        block = block->parent;
    return block;
}

/* Adds the blocks below a summary. -EFBIG if they do not fit, or -EBADMSG. */
static int add_stacks_below(struct job *job, const struct block *summary, size_t max_bytes) {
    struct codec_wishes wishes = {DETAIL_CALLERS, 1U << EVENT_SAMPLED, .one_tick = true};
    CLEANUP(block_list_release) struct block_list below = {0};
    int r = 0;

    VECTOR_FOREACH (block, &job->history->saved)
        if (!(*block)->summary && is_below(*block, summary) && block_list_add(&below, *block) < 0)
            return -ENOMEM;
    for (size_t i = 0; i < below.count && r == 0; i++) {
        const struct table *table = NULL;

        r = yield_to_saving(job)
                ?: disk_load(job->history, below.items[i], SUMMARY_LEAVES, wishes, job->decoders[0], &table)
                ?: stack_summary_add(job->table, table);
        if (r == 0 && table_bytes(job->table) > max_bytes)
            r = -EFBIG;
    }
    return r;
}

static int summarize_stacks(struct job *job, uint64_t start_ns, size_t max_bytes,
                            struct block **block) {
    int r = 0;

    job->table = table_new(start_ns, levels[job->level].period_ns);
    if (!job->table)
        return -ENOMEM;
    for (size_t i = 0; i < job->candidates.count && r == 0; i++)
        r = add_stacks_below(job, job->candidates.items[i], max_bytes)
                ?: block_list_add(&job->merged, job->candidates.items[i]);
    if (r != -EFBIG && r != -EBADMSG)
        return r ?: stack_summary_encode(job->table, block);
    if (!job->merged.count) {
        job->candidates.items[0]->defies_stacks = true;
        return 0;
    }
    /* The table has some of the last candidate's samples, so it is made again without them. */
    table_unref(TAKE_PTR(job->table));
    block_list_release(&job->candidates);
    job->candidates = job->merged;
    job->merged = (struct block_list){0};
    return summarize_stacks(job, start_ns, max_bytes, block);
}

static int run_job(struct job *job) {
    static __typeof__(coarsen) *const makers[] = {[JOB_COARSEN] = coarsen,
                                                  [JOB_SUMMARIZE] = summarize,
                                                  [JOB_SUMMARIZE_STACKS] = summarize_stacks};
    CLEANUP(change_release) struct change change = {0};

    if (!job->candidates.count)
        return 0;
    job->limits = history_limits(job->history);
    for (size_t i = 0; i < ARRAY_SIZE(job->decoders); i++)
        if (!(job->decoders[i] = block_decoder_new()))
            return -ENOMEM;

    int r = makers[job->kind](job,
                              level_period_start_ns(job->level, job->candidates.items[0]->start_ns),
                              MAX(job->limits.max_memory_bytes, MIN_WORK_BYTES), &change.added);

    if (r == 0 && change.added)
        r = describe_change(job, &change) ?: disk_apply(job->history, &change) ?: disk_tidy(job->history, false);
    return r < 0 ? r : 1;
}

/* A damaged summary loses nothing: its children are summarised again. */
static int drop_damaged_summary(struct history *history) {
    CLEANUP(change_release) struct change change = {0};

    VECTOR_FOREACH (block, &history->saved)
        if ((*block)->summary && (*block)->damaged)
            return block_list_add(&change.removed, *block) ?: disk_apply(history, &change) ?: 1;
    return 0;
}

int rollup_summarize(struct history *history) {
    uint64_t now_ns = history_clock_ns(history, CLOCK_REALTIME);
    int r = drop_damaged_summary(history);

    for (enum level level = LEVEL_MINUTE; level < LEVEL_COUNT && r == 0; level++) {
        CLEANUP(job_release)
        struct job job = {.history = history, .level = level, .kind = JOB_SUMMARIZE};

        r = find_candidates(&job, wants_summary, now_ns) ?: run_job(&job);
    }
    return r;
}

int rollup_summarize_stacks(struct history *history) {
    CLEANUP(job_release)
    struct job job = {.history = history, .level = LEVEL_HOUR, .kind = JOB_SUMMARIZE_STACKS};

    return find_candidates(&job, wants_stack_summary, 0) ?: run_job(&job);
}

int rollup_coarsen(struct history *history, bool pressed) {
    bool ample = history->disk_bytes < history_limits(history).max_disk_bytes / 10;
    enum room room = pressed ? ROOM_SHORT : ample ? ROOM_AMPLE : ROOM_ENOUGH;
    int r = 0;

    /* When pressed, the oldest goes first, and it is at the highest level. */
    for (int i = 1; i < LEVEL_COUNT && r == 0; i++) {
        enum level level = pressed ? LEVEL_COUNT - i : i;
        CLEANUP(job_release) struct job job = {.history = history, .level = level};

        r = find_candidates(&job, wants_coarsening, levels[level].ages_ns[room]) ?: run_job(&job);
    }
    return r;
}
