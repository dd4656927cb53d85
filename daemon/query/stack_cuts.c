/*
 * A flame graph has one box for all calls with the same names from the root on, in whatever files.
 * Their shares are summed in a slot that a hash of those names picks. Boxes that meet in a slot
 * only seem larger, so no box is cut that would have been drawn.
 */

#include "daemon/query/stack_cuts.h"

#define SLOTS (1 << 19)
/* For the rounding of floats. */
#define MARGIN 0.99

static double time_of(const struct table *table, const struct table_row *row) {
    return (double)(table_row_is_wait(table, row) ? row->weight : row->cpu_ns);
}

/* Of each stack with its callees. A row has the greater of its shares of period and time. */
static void find_shares(const struct table *table, struct names *names, float *shares) {
    double period = 0, time_ns = 0;

    VECTOR_FOREACH (row, &table->rows)
        if (names_want_row(names, row)) {
            period += (double)row->weight;
            time_ns += time_of(table, row);
        }
    VECTOR_FOREACH (row, &table->rows)
        if (names_want_row(names, row))
            shares[row->key.stack] += (float)MAX((double)row->weight / MAX(period, 1),
                                                 time_of(table, row) / MAX(time_ns, 1));
    for (size_t i = table->stacks.count; --i;)
        shares[table->stacks.items[i].parent] += shares[i];
}

int stack_cuts_find(struct fold *fold, double percent, uint32_t *cuts) {
    const struct table *table = fold->selection.table;
    AUTO_FREE float *shares = calloc(table->stacks.count, sizeof(*shares));
    AUTO_FREE uint32_t *hashes = calloc(table->stacks.count, sizeof(*hashes));
    AUTO_FREE float *slots = calloc(SLOTS, sizeof(*slots));

    if (!shares || !hashes || !slots)
        return -ENOMEM;
    find_shares(table, fold->names, shares);
    /* A frame has several boxes if functions were inlined there. `cuts` gets the outermost's slot.
     */
    for (size_t i = 1; i < table->stacks.count; i++) {
        const struct name_place *places;
        size_t count = names_places(fold->names, table->stacks.items[i].frame, &places);

        hashes[i] = hashes[table->stacks.items[i].parent];
        for (size_t place = count; place--;) {
            hashes[i] =
                hash_pair(hashes[i] + 1, names_symbol(fold->names, places[place].symbol)->name_id);
            slots[hashes[i] % SLOTS] += shares[i];
            cuts[i] = place + 1 == count ? hashes[i] % SLOTS : cuts[i];
        }
    }
    cuts[0] = 0;
    for (size_t i = 1; i < table->stacks.count; i++) {
        uint32_t parent = table->stacks.items[i].parent;
        bool stays =
            !parent || (cuts[parent] == parent && 100 * slots[cuts[i]] >= MARGIN * percent);

        cuts[i] = stays ? i : cuts[parent];
    }
    return 0;
}
