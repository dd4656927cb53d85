#include "daemon/store/summary.h"

#include "common/clock.h"
#include "daemon/table/merge.h"
#include "daemon/table/outline.h"

int summary_init(struct summary *summary, enum level level, uint64_t start_ns) {
    uint64_t period_ns = levels[level].period_ns;

    summary->halves[SUMMARY_LEAVES] = table_new(start_ns, period_ns);
    summary->halves[SUMMARY_OUTLINE] =
        table_new(start_ns, level == LEVEL_MINUTE ? NS_PER_SECOND : period_ns);
    return summary->halves[SUMMARY_LEAVES] && summary->halves[SUMMARY_OUTLINE] ? 0 : -ENOMEM;
}

static bool is_sample(const struct table *table, const struct table_row *row, struct table_key *key,
                      void *userdata) {
    return table->events.items[key->event].kind == EVENT_SAMPLED;
}

static int add_samples(struct table *into, const struct table *from, unsigned drop) {
    const struct merge_options options = {.drop = drop, .programs = true, .keep_row = is_sample};

    return table_copy_events(into, from) ?: table_merge(into, from, &options);
}

int summary_add(struct summary *summary, const struct table *leaves, const struct table *outline) {
    return add_samples(summary->halves[SUMMARY_LEAVES], leaves, DETAIL_ALL)
               ?: table_add_outline(summary->halves[SUMMARY_OUTLINE], outline);
}

int summary_encode(const struct summary *summary, enum level level, struct block **block) {
    const struct table *leaves = summary->halves[SUMMARY_LEAVES];
    const struct table *pieces = summary->halves[SUMMARY_OUTLINE];
    CLEANUP(table_unrefp) struct table *outline = table_new(pieces->start_ns, pieces->tick_ns);
    CLEANUP(buffer_release) struct buffer first = {0}, bytes = {0};
    int r = outline ? codec_encode(leaves, levels[level].compression, &first) : -ENOMEM;

    buffer_append_uleb128(&bytes, first.size);
    buffer_append(&bytes, first.bytes, first.size);
    /* Each piece has chosen places of its own for its samples. */
    r = r ?: table_copy_events(outline, leaves) ?: table_add_outline(outline, pieces);
    r = r ?: codec_encode(outline, levels[level].compression, &bytes);
    r = r ?: block_of_bytes(leaves, level, &bytes, block);
    if (r == 0)
        (*block)->summary = true;
    return r;
}

size_t summary_bytes(const struct summary *summary) {
    return table_bytes(summary->halves[SUMMARY_LEAVES]) +
           table_bytes(summary->halves[SUMMARY_OUTLINE]);
}

void summary_release(struct summary *summary) {
    for (enum summary_half half = 0; half < SUMMARY_HALVES; half++)
        table_unref(TAKE_PTR(summary->halves[half]));
}

int stack_summary_add(struct table *summary, const struct table *table) {
    return add_samples(summary, table, DETAIL_ALL & ~STACK_SUMMARY_DETAIL);
}

int stack_summary_encode(const struct table *summary, struct block **block) {
    CLEANUP(buffer_release) struct buffer bytes = {0};
    int r;

    /* It starts as a summary without leaves, so that a salvage does not take it for a block. */
    buffer_append_uleb128(&bytes, 0);
    r = codec_encode(summary, levels[LEVEL_HOUR].compression, &bytes)
            ?: block_of_bytes(summary, LEVEL_HOUR, &bytes, block);
    if (r == 0)
        (*block)->summary = (*block)->has_stacks = true;
    return r;
}

struct cursor summary_find_table(const struct block *summary, struct cursor payload,
                                 enum summary_half half) {
    struct cursor leaves = cursor_split(&payload, cursor_uleb128(&payload));

    return half == SUMMARY_LEAVES && !summary->has_stacks ? leaves : payload;
}
