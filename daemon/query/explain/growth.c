#include "daemon/query/explain/growth.h"

#include "common/search.h"
#include "daemon/query/fold.h"

#define LEAST_BYTES (16 * MIB)
#define LEAST_SHARE_OF_SIZE 0.1
#define LEAST_NS (8 * NS_PER_SECOND)
/* Shorter growth that has stopped, or whose process has ended well, is a start or a job. */
#define LEAST_PAST_NS (2 * NS_PER_MINUTE)
/* Growth lasts if it has paused for less than this, or than one of its stages. */
#define PAUSE_NS (15 * NS_PER_SECOND)
/* It is steady if each of so many equal stages has its share, and it never falls back far. */
#define STAGES 5
#define LEAST_STAGE_SHARE 0.08
#define MOST_FALL_SHARE 0.25
/* Each costs two selections with all their stacks, and one more for each later look tried. */
#define MOST_EXAMINED 8
/* Sampled pages may add up to this much of the growth. */
#define MOST_GAIN_SHARE 1.3
#define LOOK_LAG_NS (20 * NS_PER_SECOND)
#define LOOK_TRIES 8

static double bytes_of(const struct size_point *point) {
    return (double)(point->bytes[SIZE_ANONYMOUS] + point->bytes[SIZE_SWAP]);
}

static const struct size_point *point_at(const struct process_sizes *process, uint64_t time_ns) {
    size_t count = COUNT_AT_MOST(process->points.items, process->points.count, time_ns, time_ns);

    return &process->points.items[MAX(count, 1) - 1];
}

static bool is_steady(const struct process_sizes *process, const struct size_point *first,
                      const struct size_point *peak) {
    uint64_t length_ns = peak->time_ns - first->time_ns;
    double growth = bytes_of(peak) - bytes_of(first), before = bytes_of(first), most = 0;

    if (length_ns < LEAST_NS || growth < LEAST_BYTES || growth < LEAST_SHARE_OF_SIZE * before)
        return false;
    for (unsigned stage = STAGES; stage-- > 0;) {
        double after = bytes_of(point_at(process, peak->time_ns - length_ns / STAGES * stage));

        if (after - before < LEAST_STAGE_SHARE * growth)
            return false;
        before = after;
    }
    for (const struct size_point *point = first; point <= size_last(process); point++) {
        most = MAX(most, bytes_of(point));
        if (most - bytes_of(point) > MOST_FALL_SHARE * growth)
            return false;
    }
    return true;
}

static double rate_between(const struct size_point *first, const struct size_point *last) {
    double growth = bytes_of(last) - bytes_of(first);

    return growth > 0 && last->time_ns > first->time_ns
               ? growth * NS_PER_SECOND / (double)(last->time_ns - first->time_ns)
               : 0;
}

/* Finds the longest steady growth up to the process's peak. Returns whether there is a finding. */
static bool find_growth(const struct process_sizes *process, struct growth *growth) {
    const struct size_point *points = process->points.items, *first = points, *peak = points;
    uint64_t length_ns;

    VECTOR_FOREACH (point, &process->points)
        peak = bytes_of(point) > bytes_of(peak) ? point : peak;
    while (first < peak && !is_steady(process, first, peak))
        first++;
    growth->is_steady = first < peak;
    first = growth->is_steady ? first : points;
    while (first + 1 < peak && bytes_of(first + 1) <= bytes_of(first))
        first++;
    length_ns = peak->time_ns - first->time_ns;

    growth->pid = process->task->pid;
    growth->at_ns = first->time_ns;
    growth->until_ns = peak->time_ns;
    growth->seen_ns = process->until_ns;
    growth->from_bytes = (uint64_t)bytes_of(first);
    growth->to_bytes = (uint64_t)bytes_of(peak);
    growth->rates[SIDE_BASE] = rate_between(points, first);
    growth->rates[SIDE_CURRENT] = rate_between(first, peak);
    growth->lasts = peak->time_ns + MAX(PAUSE_NS, length_ns / STAGES) >= process->until_ns;
    growth->killed_ns = process->fate == LOOK_KILLED ? process->until_ns : 0;
    return growth->killed_ns ||
           (growth->is_steady && ((growth->lasts && !process->fate) || length_ns >= LEAST_PAST_NS));
}

enum held {
    HELD_BEFORE,
    HELD_LAST
};

struct site_sum {
    int64_t bytes[2]; /* by enum held */
};

struct site_sums {
    struct string_pool names;
    VECTOR(struct site_sum) sites; /* by name */
};

static int64_t gain_of(const struct site_sum *site) {
    return site->bytes[HELD_LAST] - site->bytes[HELD_BEFORE];
}

static void site_sums_release(struct site_sums *sums) {
    string_pool_release(&sums->names);
    vector_release(&sums->sites);
}

/* Sets one of each site's sums to what it held last in a span. */
static int sum_sites(struct site_sums *sums, struct query *query, struct filter filter,
                     struct table_span span, enum held held) {
    CLEANUP(fold_release) struct fold fold = {0};
    const struct table *table;
    int r;

    VECTOR_FOREACH (site, &sums->sites)
        site->bytes[held] = 0;
    filter.since_ns = span.start_ns;
    filter.until_ns = span.end_ns;
    r = fold_open(&fold, query, &filter, (struct fold_options){.at_sites = true});
    table = fold.selection.table;
    for (size_t i = 0; r == 0 && i < table->rows.count; i++) {
        const struct table_row *row = &table->rows.items[i];
        uint32_t symbol = names_of_frame(fold.names, table->stacks.items[row->key.stack].frame), id;

        r = string_pool_add(&sums->names, names_symbol(fold.names, symbol)->name, &id);
        while (r == 0 && sums->sites.count <= id)
            r = vector_push(&sums->sites, (struct site_sum){0});
        if (r == 0)
            sums->sites.items[id].bytes[held] += (int64_t)row->weight;
    }
    return r;
}

static bool gains_exceed(const struct site_sums *sums, const struct growth *growth) {
    int64_t total = 0;

    VECTOR_FOREACH (site, &sums->sites)
        total += gain_of(site);
    return (double)total > MOST_GAIN_SHARE * (double)(growth->to_bytes - growth->from_bytes);
}

/*
 * Pages are looked at less often than sizes. So the look in force when the growth began may lack
 * what the process had taken just before, as it does at its start. A later one is then used.
 */
static int find_gains(struct site_sums *sums, struct growth *growth, struct query *query) {
    struct filter filter = {.event = event_kinds[EVENT_MEMORY].name, .pids = {&growth->pid, 1}};
    int r = sum_sites(sums, query, filter, growth_last_span(growth), HELD_LAST);

    for (uint64_t lag_ns = 0; r == 0 && growth->is_steady && lag_ns <= LOOK_LAG_NS;
         lag_ns += LOOK_LAG_NS / LOOK_TRIES) {
        uint64_t at_ns = growth->at_ns + lag_ns;

        r = sum_sites(sums, query, filter, (struct table_span){at_ns, at_ns + 1}, HELD_BEFORE);
        if (!gains_exceed(sums, growth))
            break;
    }
    return r;
}

static int blame_site(struct growth *growth, struct query *query) {
    CLEANUP(site_sums_release) struct site_sums sums = {0};
    int r = find_gains(&sums, growth, query);
    size_t best = 0;

    for (size_t id = 1; id < sums.sites.count; id++)
        best = gain_of(&sums.sites.items[id]) > gain_of(&sums.sites.items[best]) ? id : best;
    if (r < 0 || !best || gain_of(&sums.sites.items[best]) <= 0)
        return r;
    growth->symbol_bytes = gain_of(&sums.sites.items[best]);
    growth->symbol = strdup(string_pool_get(&sums.names, best));
    return growth->symbol ? 0 : -ENOMEM;
}

static int compare_growths(const void *left, const void *right) {
    const struct growth *a = left, *b = right;

    return COMPARE(b->killed_ns, a->killed_ns)
               ?: COMPARE(b->to_bytes - b->from_bytes, a->to_bytes - a->from_bytes);
}

int growths_find(growth_vector *growths, struct query *query, const struct filter *filter,
                 struct string_pool *notes) {
    CLEANUP(size_report_release) struct size_report report = {0};
    int r = size_report_fold(&report, query, *filter);

    VECTOR_FOREACH (process, &report.processes) {
        struct growth growth = {.service = service_of_task(report.selection.table, process->task)};

        if (r == 0 && find_growth(process, &growth))
            r = vector_push(growths, growth);
    }
    vector_sort(growths, compare_growths);
    if (growths->count > MOST_EXAMINED)
        notes_add(notes, "%zu more processes grew or were killed: see `profctl memory`.",
                  growths->count - MOST_EXAMINED);
    growths->count = MIN(growths->count, MOST_EXAMINED);
    VECTOR_FOREACH (growth, growths)
        r = r ?: blame_site(growth, query) ?: growth_word(growth);
    return r;
}

void growths_release(growth_vector *growths) {
    VECTOR_FOREACH (growth, growths) {
        free(growth->symbol);
        free(growth->summary);
        free(growth->command);
    }
    vector_release(growths);
}
