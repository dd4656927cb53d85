#include "client/render/tree.h"

#include "client/render/format.h"

#define MARGIN "            "

/* What the items below one need to know about it. */
struct level {
    size_t prefix_size;
    uint64_t period;
};

/* Sets for each item whether a sibling follows it. `seen` is scratch, of the same size. */
static void find_siblings(const json_object *graph, bool *followed, bool *seen) {
    size_t count = json_length(graph);

    for (size_t i = count; i--;) {
        size_t depth = MIN(json_get_u64(json_at(graph, i), "depth"), count - 1);

        followed[i] = seen[depth];
        seen[depth] = true;
        seen[depth + 1] = false;
    }
}

int tree_print(struct output *output, const json_object *graph, uint64_t entry_period,
               uint64_t total_period) {
    size_t count = json_length(graph);
    AUTO_FREE bool *followed = calloc(count + 1, 2 * sizeof(bool));
    AUTO_FREE struct level *levels = calloc(count + 1, sizeof(*levels));
    CLEANUP(buffer_release) struct buffer prefix = {0};

    if (!followed || !levels)
        return -ENOMEM;
    find_siblings(graph, followed, followed + count + 1);
    buffer_append_text(&prefix, MARGIN);
    levels[0] = (struct level){prefix.size, entry_period};

    for (size_t i = 0; i < count; i++) {
        const json_object *item = json_at(graph, i);
        size_t depth = MIN(json_get_u64(item, "depth"), i);
        uint64_t period = json_get_u64(item, "period");
        double percent = percent_of(period, total_period);

        buffer_truncate(&prefix, MIN(levels[depth].prefix_size, prefix.size));
        /* A chain without forks stays in one column, or deep stacks would leave the screen. */
        if (period == levels[depth].period && depth > 0)
            output_text(output, COLOUR_NONE, "%s", buffer_text(&prefix));
        else {
            output_line(output, COLOUR_NONE, "%s|", buffer_text(&prefix));
            output_text(output, COLOUR_NONE, "%s%s--", buffer_text(&prefix),
                        followed[i] ? "|" : " ");
            output_text(output, colour_of_percent(percent), "%.2f%%", percent);
            output_text(output, COLOUR_NONE, "--");
            buffer_printf(&prefix, "%-*s", snprintf(NULL, 0, "|--%.2f%%--", percent),
                          followed[i] ? "|" : "");
        }
        output_line(output, COLOUR_NONE, "%s%s", json_get_text(item, "symbol"),
                    json_get_bool(item, "inlined") ? " (inlined)" : "");
        levels[depth + 1] = (struct level){prefix.size, period};
    }
    if (count)
        output_newline(output);
    return prefix.failed ? -ENOMEM : 0;
}
