#include "common/map.h"
#include "daemon/store/store.h"

/* A block, and its parent at the moment that the visit began. */
struct stop {
    struct block *block;
    const struct block *parent;
};

struct visit {
    struct history *history;
    const struct history_request *request;
    history_visitor visitor;
    void *userdata;
    VECTOR(struct stop) stops;
    VECTOR(struct table *) tables;
    struct map seen; /* summaries whose samples the visitor has had */
    unsigned damaged;
};

static void visit_release(struct visit *visit) {
    VECTOR_FOREACH (stop, &visit->stops)
        block_unref(stop->block);
    VECTOR_FOREACH (table, &visit->tables)
        table_unref(*table);
    vector_release(&visit->stops);
    vector_release(&visit->tables);
    map_release(&visit->seen);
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
        if (vector_push(&visit->stops, (struct stop){block, block->parent}) < 0)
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
static int compare_stops(const void *left, const void *right) {
    const struct block *a = ((const struct stop *)left)->block;
    const struct block *b = ((const struct stop *)right)->block;

    return COMPARE(a->start_ns, b->start_ns)
               ?: COMPARE(b->level, a->level)
               ?: COMPARE(b->summary, a->summary);
}

static bool summary_will_do(const struct history_request *request, const struct block *summary) {
    return !request->detail && !(request->kinds & ~(1U << EVENT_SAMPLED)) &&
           request->step_ns % levels[summary->level].period_ns == 0 &&
           lies_within_one_step(request, summary);
}

static int mark_seen(struct visit *visit, struct block *block) {
    return block->summary ? map_put(&visit->seen, (uintptr_t)block, block) : 0;
}

static int visit_stop(struct visit *visit, const struct stop *stop) {
    const struct history_request *request = visit->request;
    struct block *block = stop->block;
    CLEANUP(table_unrefp) struct table *table = NULL;
    struct codec_wishes wishes = {request->detail, request->kinds,
                                  lies_within_one_step(request, block)};

    if (stop->parent && map_get(&visit->seen, (uintptr_t)stop->parent))
        return mark_seen(visit, block);
    if (block->summary && !summary_will_do(request, block))
        return 0;

    int r = disk_load(visit->history, block, wishes, &table);

    if (r == -ENOMEM)
        return r;
    if (r < 0) {
        /* Below a summary that cannot be read, the same samples are still to come. */
        visit->damaged += !block->summary;
        return 0;
    }
    return mark_seen(visit, block) ?: visit->visitor(table, visit->userdata);
}

int history_visit(struct history *history, const struct history_request *request,
                  history_visitor visitor, void *userdata, unsigned *damaged) {
    CLEANUP(visit_release)
    struct visit visit = {
        .history = history,
        .request = request,
        .visitor = visitor,
        .userdata = userdata,
    };
    int r = plan(&visit);

    vector_sort(&visit.stops, compare_stops);
    for (size_t i = 0; i < visit.stops.count && r >= 0; i++)
        r = visit_stop(&visit, &visit.stops.items[i]);
    for (size_t i = 0; i < visit.tables.count && r >= 0; i++)
        r = visitor(visit.tables.items[i], userdata);
    *damaged = visit.damaged;
    return MIN(r, 0);
}
