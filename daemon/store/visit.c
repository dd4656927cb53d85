/*
 * A visit lists its blocks by time, and shares the list out among lanes: threads that each take an
 * unbroken run of it. A run ends only where no summary in use reaches across.
 */

#include <sched.h>

#include "common/map.h"
#include "daemon/store/store.h"
#include "daemon/table/outline.h"

/* Of stored blocks. Less is read before a thread would have paid for itself. */
#define LANE_MIN_BYTES (96 * KIB)
/* All of a stack summary is read, but of a block only the samples, which are under half of it. */
#define STACK_SUMMARY_COST_PERCENT 250

/* A block, and its parent at the moment that the visit began. */
struct visited {
    struct block *block;
    const struct block *parent;
    uint64_t finest_ns; /* for a summary: the shortest tick of the visit's blocks in its period */
};

struct visit {
    struct history *history;
    const struct history_request *request;
    history_visitor visitor;
    VECTOR(struct visited) blocks;
    VECTOR(struct table *) tables;
    atomic_bool failed;
};

struct lane {
    struct visit *visit;
    void *userdata;
    size_t first, end; /* in `blocks` */
    struct map seen;   /* summaries whose samples the visitor has had */
    struct block_decoder *decoder;
    unsigned damaged;
    int result;
    pthread_t thread;
    bool has_thread;
};

static void visit_release(struct visit *visit) {
    VECTOR_FOREACH (item, &visit->blocks)
        block_unref(item->block);
    VECTOR_FOREACH (table, &visit->tables)
        table_unref(*table);
    vector_release(&visit->blocks);
    vector_release(&visit->tables);
}

static bool overlaps(const struct history_request *request, uint64_t start_ns, uint64_t end_ns) {
    return start_ns < request->until_ns && end_ns > request->since_ns;
}

/* Whether the visitor would treat all of the block's ticks alike. */
static bool lies_within_one_step(const struct history_request *request, const struct block *block) {
    return block->start_ns >= request->since_ns && block->end_ns <= request->until_ns &&
           (!request->step_ns ||
            block->start_ns / request->step_ns == (block->end_ns - 1) / request->step_ns);
}

static int plan_blocks(struct visit *visit, const struct block_list *blocks) {
    VECTOR_FOREACH (item, blocks) {
        struct block *block = *item;

        if (!overlaps(visit->request, block->start_ns, block->end_ns))
            continue;
        if (vector_push(&visit->blocks, (struct visited){block, block->parent, UINT64_MAX}) < 0)
            return -ENOMEM;
        block->references++;
    }
    return 0;
}

static int plan(struct visit *visit) {
    struct history *history = visit->history;

    LOCK_SCOPE(&history->mutex);
    VECTOR_FOREACH (piece, &history->pieces) {
        if (!overlaps(visit->request, piece->table->start_ns, piece->end_ns))
            continue;
        if (vector_push(&visit->tables, piece->table) < 0)
            return -ENOMEM;
        table_ref(piece->table);
    }
    return plan_blocks(visit, &history->saved) ?: plan_blocks(visit, &history->unsaved);
}

/* By time, and a summary before all that is below it. */
static int compare_blocks(const void *left, const void *right) {
    const struct block *a = ((const struct visited *)left)->block;
    const struct block *b = ((const struct visited *)right)->block;

    return COMPARE(a->start_ns, b->start_ns)
               ?: COMPARE(b->level, a->level)
               ?: COMPARE(b->summary, a->summary) ?: COMPARE(a->has_stacks, b->has_stacks);
}

static void find_finest_ticks(struct visit *visit) {
    VECTOR_FOREACH (item, &visit->blocks) {
        const struct visited *end = visit->blocks.items + visit->blocks.count;

        for (const struct visited *below = item + 1;
             item->block->summary && below < end && below->block->start_ns < item->block->end_ns;
             below++)
            if (!below->block->summary)
                item->finest_ns = MIN(item->finest_ns, level_tick_ns(below->block->level));
    }
}

static bool summary_will_do(const struct history_request *request, const struct visited *item) {
    const struct block *summary = item->block;
    uint64_t period_ns = levels[summary->level].period_ns;
    unsigned detail = summary->has_stacks ? STACK_SUMMARY_DETAIL
                      : request->outline  ? DETAIL_CALLERS
                                          : 0;
    unsigned kinds = request->outline ? OUTLINE_KINDS : 1U << EVENT_SAMPLED;

    if (request->detail & ~detail || request->kinds & ~kinds || item->finest_ns == UINT64_MAX ||
        (summary->has_stacks && request->outline))
        return false;
    return item->finest_ns >= period_ns || (request->outline && summary->level == LEVEL_MINUTE) ||
           (request->step_ns % period_ns == 0 && lies_within_one_step(request, summary));
}

static int mark_seen(struct lane *lane, struct block *block) {
    return block->summary ? map_put(&lane->seen, (uintptr_t)block, block) : 0;
}

static int visit_block(struct lane *lane, const struct visited *item) {
    const struct history_request *request = lane->visit->request;
    struct block *block = item->block;
    const struct table *table = NULL;
    /* An outline outlives its minute's windows, and may be no finer than what replaced them. */
    bool is_too_fine = block->summary && item->finest_ns >= levels[block->level].period_ns;
    struct codec_wishes wishes = {request->detail, request->kinds,
                                  is_too_fine || lies_within_one_step(request, block),
                                  request->tasks, .no_spreads = request->outline};
    struct table coarse;

    if (item->parent && map_get(&lane->seen, (uintptr_t)item->parent))
        return mark_seen(lane, block);
    if (block->summary && !summary_will_do(request, item))
        return 0;

    int r =
        disk_load(lane->visit->history, block, request->outline ? SUMMARY_OUTLINE : SUMMARY_LEAVES,
                  wishes, lane->decoder, &table);

    if (r == -ENOMEM)
        return r;
    if (r < 0) {
        /* Below a summary that cannot be read, the same samples are still to come. */
        lane->damaged += !block->summary;
        return 0;
    }
    if (is_too_fine) {
        coarse = *table;
        coarse.tick_ns = levels[block->level].period_ns;
        table = &coarse;
    }
    return mark_seen(lane, block) ?: lane->visit->visitor(table, lane->userdata);
}

static void *run_lane(void *argument) {
    struct lane *lane = argument;
    struct visit *visit = lane->visit;

    if (lane->first == lane->end)
        return NULL;
    lane->decoder = block_decoder_new();
    lane->result = lane->decoder ? 0 : -ENOMEM;
    for (size_t i = lane->first; i < lane->end && lane->result >= 0 && !visit->failed; i++)
        lane->result = visit_block(lane, &visit->blocks.items[i]);
    if (lane->result < 0)
        visit->failed = true;
    block_decoder_free(lane->decoder);
    map_release(&lane->seen);
    return NULL;
}

/*
 * About how many bytes are read for a block, when called for each in turn. `*summarised_ns` is the
 * end of the summaries so far that will be used.
 */
static uint64_t block_cost(const struct visit *visit, const struct visited *item,
                           uint64_t *summarised_ns) {
    const struct block *block = item->block;
    bool below_summary = item->parent && block->start_ns < *summarised_ns;

    if (block->summary && !summary_will_do(visit->request, item))
        return 0;
    if (block->summary)
        *summarised_ns = MAX(*summarised_ns, block->end_ns);
    if (below_summary)
        return 0;
    return block->has_stacks ? block->size * STACK_SUMMARY_COST_PERCENT / 100 : block->size;
}

static void share_out(const struct visit *visit, uint64_t total_bytes, struct lane *lanes,
                      size_t count) {
    uint64_t bytes = 0, summarised_ns = 0;
    size_t lane = 0;

    for (size_t i = 0; i < visit->blocks.count; i++) {
        const struct visited *item = &visit->blocks.items[i];
        bool may_part = item->block->start_ns >= summarised_ns;
        uint64_t cost = block_cost(visit, item, &summarised_ns);

        if (may_part && lane + 1 < count && bytes + cost / 2 > total_bytes / count * (lane + 1))
            lanes[++lane].first = i;
        lanes[lane].end = i + 1;
        bytes += cost;
    }
}

/* Each lane needs memory of its own, so all visits together get only a few further ones. */
static size_t claim_extra_lanes(struct history *history, size_t wanted) {
    cpu_set_t cpus;

    if (wanted && sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
        wanted = MIN(wanted, (size_t)CPU_COUNT(&cpus) - 1);

    LOCK_SCOPE(&history->mutex);
    wanted = MIN(wanted, HISTORY_LANES - 1 - history->extra_lanes);
    history->extra_lanes += wanted;
    return wanted;
}

static void return_extra_lanes(struct history *history, size_t count) {
    LOCK_SCOPE(&history->mutex);
    history->extra_lanes -= count;
}

int history_visit_in_lanes(struct history *history, const struct history_request *request,
                           history_visitor visitor, void *const *userdata, size_t count,
                           unsigned *damaged) {
    CLEANUP(visit_release) struct visit visit = {history, request, .visitor = visitor};
    struct lane lanes[HISTORY_LANES] = {0};
    uint64_t bytes = 0, summarised_ns = 0;
    int r = plan(&visit);

    *damaged = 0;
    if (r < 0)
        return r;
    vector_sort(&visit.blocks, compare_blocks);
    find_finest_ticks(&visit);
    VECTOR_FOREACH (item, &visit.blocks)
        bytes += block_cost(&visit, item, &summarised_ns);
    size_t extra_lanes = claim_extra_lanes(history, MAX(MIN(count, bytes / LANE_MIN_BYTES), 1) - 1);

    share_out(&visit, bytes, lanes, extra_lanes + 1);
    for (size_t i = 0; i <= extra_lanes; i++) {
        lanes[i].visit = &visit;
        lanes[i].userdata = userdata[i];
        lanes[i].has_thread = i && pthread_create(&lanes[i].thread, NULL, run_lane, &lanes[i]) == 0;
    }
    for (size_t i = 0; i <= extra_lanes; i++) {
        if (lanes[i].has_thread)
            pthread_join(lanes[i].thread, NULL);
        else
            run_lane(&lanes[i]);
        r = r < 0 ? r : lanes[i].result;
        *damaged += lanes[i].damaged;
    }
    return_extra_lanes(history, extra_lanes);
    for (size_t i = 0; i < visit.tables.count && r >= 0; i++)
        r = visitor(visit.tables.items[i], userdata[extra_lanes]);
    return MIN(r, 0);
}

int history_visit(struct history *history, const struct history_request *request,
                  history_visitor visitor, void *userdata, unsigned *damaged) {
    return history_visit_in_lanes(history, request, visitor, &userdata, 1, damaged);
}
