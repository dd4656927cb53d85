/* profctl waits: where the wall time goes that is not spent on a CPU. */

#include <inttypes.h>

#include "client/commands/commands.h"
#include "client/commands/report.h"
#include "client/render/entry.h"
#include "client/render/format.h"
#include "client/render/header.h"
#include "client/render/tree.h"

static const struct option_spec options[] = {
    OPTION_SORT("group by these (default: comm,reason,sym):"),
    {"wakers", 0, NULL, OPTION_TRUE, "wakers", .help = "show who ended the waits"},
    {"now", 0, NULL, OPTION_TRUE, "now", .help = "show the waits in progress, and any deadlock"},
    OPTION_CALLERS,
    {"entries", 'E', "N", OPTION_NUMBER, "limit", .help = "show only the first N entries"},
    {0},
};

static void print_reasons(struct output *output, const json_object *reply) {
    const json_object *reasons = json_get(reply, "reasons");
    CLEANUP(buffer_release) struct buffer line = {0};

    for (size_t i = 0; i < json_length(reasons); i++)
        buffer_printf(&line, "%s%s %s", i ? ", " : "", json_get_text(json_at(reasons, i), "reason"),
                      format_duration(json_get_u64(json_at(reasons, i), "wait_total")).text);
    output_comment(output, "Waiting: %s in %s waits%s, beside %s of CPU time",
                   format_duration(json_get_u64(reply, "period")).text,
                   format_count(json_get_u64(reply, "samples")).text,
                   json_get_bool(reply, "estimated") ? " (stacks sampled)" : "",
                   format_duration(json_get_u64(reply, "cpu_time")).text);
    if (line.size)
        output_comment(output, "By reason: %s", buffer_text(&line));
    header_print_span(output, "Span", reply);
    header_print_quality(output, reply);
}

static void print_stack(struct output *output, const json_object *entry) {
    const json_object *stack = json_get(entry, "stack");

    for (size_t i = 0; i < json_length(stack); i++)
        output_line(output, COLOUR_NONE, "            %s", json_text_at(stack, i));
}

/* The lock, by name or else by address. */
static const char *lock_of(const json_object *entry) {
    const char *address = json_get_text(entry, "address");

    return *json_get_text(entry, "lock") ? json_get_text(entry, "lock")
                                         : address + strspn(address, "0");
}

static void print_deadlock(struct output *output, const json_object *tids, const char *host,
                           const json_object *entries) {
    output_line(output, COLOUR_RED, "Deadlock%s%s:", *host ? " on " : "", host);
    for (size_t i = 0; i < json_length(tids); i++)
        for (size_t j = 0; j < json_length(entries); j++) {
            const json_object *entry = json_at(entries, j);
            char holder[96] = "";

            if (json_get_u64(entry, "tid") != json_object_get_uint64(json_at(tids, i)) ||
                strcmp(json_get_text(entry, "host"), host) != 0)
                continue;
            if (json_get(entry, "holder_tid"))
                snprintf(holder, sizeof(holder), " for %" PRIu64 ":%s",
                         json_get_u64(entry, "holder_tid"), json_get_text(entry, "holder_comm"));
            output_line(output, COLOUR_BOLD, "    %" PRIu64 ":%s has waited %s on %s%s, in",
                        json_get_u64(entry, "tid"), json_get_text(entry, "comm"),
                        format_duration(json_get_u64(entry, "wait_total")).text, lock_of(entry),
                        holder);
            print_stack(output, entry);
        }
    output_newline(output);
}

static void fill_grid(struct grid *grid, const json_object *reply, bool now) {
    const json_object *entries = json_get(reply, "entries"), *sort = json_get(reply, "sort");

    if (!now) {
        grid_add_column(grid, "Share", GRID_RIGHT);
        grid_add_column(grid, "Waits", GRID_RIGHT);
    }
    grid_add_column(grid, now ? "For" : "Waited", GRID_RIGHT);
    entry_add_columns(grid, sort);
    if (now)
        grid_add_column(grid, "On", GRID_LEFT);
    for (size_t i = 0; i < json_length(entries); i++) {
        const json_object *entry = json_at(entries, i);
        uint64_t wait_ns = json_get_u64(entry, "wait_total");
        double share = percent_of(wait_ns, json_get_u64(reply, "period"));

        if (!now) {
            grid_add_cell(grid, colour_of_percent(share), "%.2f%%", share);
            grid_add_cell(grid, COLOUR_NONE, "%" PRIu64, json_get_u64(entry, "waits"));
        }
        grid_add_text(grid, COLOUR_NONE, format_duration(wait_ns).text);
        entry_add_cells(grid, entry, sort);
        if (json_get(entry, "holder_tid"))
            grid_add_cell(grid, COLOUR_NONE, "%s, held by %" PRIu64 ":%s", lock_of(entry),
                          json_get_u64(entry, "holder_tid"), json_get_text(entry, "holder_comm"));
        else if (now)
            grid_add_text(grid, COLOUR_NONE, lock_of(entry));
    }
}

static int print_waits(struct client *client, const json_object *reply) {
    const json_object *entries = json_get(reply, "entries"),
                      *deadlocks = json_get(reply, "deadlocks");
    CLEANUP(grid_release) struct grid grid = {0};
    struct output *output = &client->output;
    int r = 0;

    fill_grid(&grid, reply, deadlocks);
    output_start_pager(output);
    for (size_t i = 0; i < json_length(deadlocks); i++)
        print_deadlock(output, json_at(deadlocks, i),
                       json_text_at(json_get(reply, "deadlock_hosts"), i), entries);
    if (deadlocks)
        output_comment(output, "Threads waiting now: %" PRIu64, json_get_u64(reply, "entry_count"));
    else
        print_reasons(output, reply);
    header_print_notes(output, reply);
    if (json_length(entries)) {
        output_line(output, COLOUR_NONE, "#");
        r = grid.failed ? -ENOMEM : grid_print_heading(&grid, output);
    }
    for (size_t i = 0; r == 0 && i < json_length(entries); i++) {
        const json_object *entry = json_at(entries, i);

        grid_print_row(&grid, i, output);
        if (json_get(client->parameters, "graph"))
            print_stack(output, entry);
        r = tree_print(output, json_get(entry, "graph"), json_get_u64(entry, "wait_total"),
                       json_get_u64(reply, "period"));
    }
    return r;
}

const struct command command_waits = {
    .name = "waits",
    .summary = "Show why threads were waiting, and where",
    .options = options,
    .filters = true,
    .method = "Waits",
    .print = print_waits,
};
