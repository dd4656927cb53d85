#include <inttypes.h>

#include "common/clock.h"
#include "daemon/store/store.h"

struct extent {
    uint64_t since_ns;
    uint64_t until_ns;
    size_t damaged;
};

static void extend_over(struct extent *extent, uint64_t start_ns, uint64_t end_ns) {
    extent->since_ns = extent->until_ns ? MIN(extent->since_ns, start_ns) : start_ns;
    extent->until_ns = MAX(extent->until_ns, end_ns);
}

static void extend_over_blocks(struct extent *extent, const struct block_list *blocks) {
    VECTOR_FOREACH (block, blocks) {
        extent->damaged += (*block)->damaged;
        if (!(*block)->summary)
            extend_over(extent, (*block)->start_ns, (*block)->end_ns);
    }
}

json_object *history_status(struct history *history, bool whole_machine) {
    json_object *status = json_object_new_object();
    json_object *problems = json_ensure_array(status, "problems");
    struct extent extent = {0};

    LOCK_SCOPE(&history->mutex);
    extend_over_blocks(&extent, &history->saved);
    extend_over_blocks(&extent, &history->unsaved);
    VECTOR_FOREACH (piece, &history->pieces)
        if (piece->table->covered.count)
            extend_over(&extent, piece->table->covered.items[0].start_ns, piece->end_ns);
    if (history->directory)
        extent.until_ns = MIN(extent.until_ns, history_clock_ns(history, CLOCK_REALTIME));

    json_set_u64(status, "since", MIN(extent.since_ns, extent.until_ns));
    json_set_u64(status, "until", extent.until_ns);
    json_set_u64(status, "retention", history->limits.retention_ns);
    json_set_u64(status, "max_disk", history->limits.max_disk_bytes);
    json_set_bool(status, "writable", history->directory && !*history->problem.message);
    json_set_u64(status, "damaged_blocks", extent.damaged);
    if (*history->problem.message)
        json_push_format(problems,
                         "History is not being saved: %s. Samples are kept in memory, and will be "
                         "saved once that is possible.",
                         history->problem.message);
    if (*history->aside.message)
        json_push_format(problems, "%s", history->aside.message);
    if (extent.damaged)
        json_push_format(problems, "Damaged blocks of history are being skipped: %zu.",
                         extent.damaged);
    if (!whole_machine)
        return status;

    json_set_u64(status, "disk_bytes", history->disk_bytes);
    json_set_u64(status, "memory_bytes", history->piece_bytes + history->unsaved_bytes);
    json_set_u64(status, "blocks", history->saved.count);
    json_set_u64(status, "unsaved_blocks", history->unsaved.count);
    if (history->folded_blocks)
        json_push_format(problems,
                         "To stay within --max-memory, rare stacks were folded into " LABEL_OTHER
                         " %" PRIu64 " times.",
                         history->folded_blocks);
    return status;
}
