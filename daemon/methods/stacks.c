#include "daemon/query/stacks.h"

#include "common/text.h"
#include "daemon/methods/describe.h"

static void describe_files(struct json_writer *reply, const struct stacks *stacks) {
    const struct table *table = stacks->fold.selection.table;

    json_begin_array(reply, "files");
    VECTOR_FOREACH (used, &stacks->files) {
        const struct table_file *file = &table->files.items[used->file];
        CLEANUP(buffer_release) struct buffer build_id = {0};

        text_append_hex(&build_id, file->identity.build_id,
                        MIN(file->identity.build_id_size, FILE_BUILD_ID_SIZE));
        reply->out->failed |= build_id.failed;
        json_begin_object(reply, NULL);
        json_put_text(reply, "dso", used->dso);
        json_put_text(reply, "path", table_string(table, file->path));
        json_put_text(reply, "build_id", buffer_text(&build_id));
        json_put_text(reply, "kind", frame_kinds[file_frame_kind(&file->identity)].name);
        json_put_bool(reply, "kernel", file_is_kernel(&file->identity));
        json_end_object(reply);
    }
    json_end_array(reply);
}

static void describe_frames(struct json_writer *reply, const struct stacks *stacks) {
    json_begin_array(reply, "frames");
    VECTOR_FOREACH (frame, &stacks->frames) {
        json_begin_object(reply, NULL);
        json_put_u64(reply, "file", frame->file);
        json_put_u64(reply, "offset", frame->offset);
        json_begin_array(reply, "lines");
        for (size_t i = 0; i < frame->line_count; i++) {
            const struct stacks_line *line = &stacks->lines.items[frame->first_line + i];

            json_begin_object(reply, NULL);
            json_put_text(reply, "symbol", line->symbol);
            if (line->inlined)
                json_put_bool(reply, "inlined", true);
            if (*line->file) {
                json_put_text(reply, "file", line->file);
                json_put_u64(reply, "line", line->line);
            }
            json_end_object(reply);
        }
        json_end_array(reply);
        json_end_object(reply);
    }
    json_end_array(reply);
}

static void describe_labels(struct json_writer *reply, const struct keys *keys,
                            const struct key_list *list) {
    struct key_value values[SORT_KEY_COUNT];

    json_begin_array(reply, "labels");
    for (uint32_t group = 0; group < keys_group_count(keys); group++) {
        keys_values(keys, group, values);
        json_begin_object(reply, NULL);
        describe_keys(reply, list, values);
        json_end_object(reply);
    }
    json_end_array(reply);
}

static void describe_tree(struct json_writer *reply, const struct stacks *stacks) {
    json_begin_array(reply, "node_parents");
    VECTOR_FOREACH (node, &stacks->nodes)
        json_put_i64(reply, NULL, node->key.parent);
    json_end_array(reply);
    json_begin_array(reply, "node_frames");
    VECTOR_FOREACH (node, &stacks->nodes)
        json_put_u64(reply, NULL, node->key.frame);
    json_end_array(reply);
    json_begin_array(reply, "stacks");
    VECTOR_FOREACH (sum, &stacks->sums) {
        json_begin_object(reply, NULL);
        json_put_i64(reply, "node", sum->key.node);
        json_put_u64(reply, "labels", sum->key.labels);
        describe_amount(reply, sum->amount);
        json_put_u64(reply, "time_ns", sum->time_ns);
        if (stacks->fold.has_locks)
            json_put_text(reply, "lock_type", lock_type_name(sum->key.lock_type));
        json_end_object(reply);
    }
    json_end_array(reply);
}

static int run_stacks(struct call *call, struct json_writer *reply) {
    CLEANUP(stacks_release) struct stacks stacks = {0};
    const struct fold *fold = &stacks.fold;
    int r = stacks_fold(&call->query, &stacks);

    if (r < 0)
        return r;
    describe_files(reply, &stacks);
    describe_frames(reply, &stacks);
    describe_labels(reply, fold->keys, &call->request.keys);
    describe_tree(reply, &stacks);
    describe_selection(reply, &fold->selection, &fold->totals);
    json_put_text(reply, "kind",
                  event_kinds[fold->selection.event_kind].stacks_kind
                      ?: selection_measures_cpu_time(&fold->selection, &fold->totals) ? "cpu"
                                                                                      : "count");
    if (call->request.filter.until_ns > call->query.complete_until_ns)
        json_put_bool(reply, "incomplete", true);
    return 0;
}

const struct method method_stacks = {"Stacks", .filtered = true, .run = run_stacks};
