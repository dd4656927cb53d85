#include <inttypes.h>

#include "daemon/methods/describe.h"
#include "daemon/query/waits/now.h"
#include "daemon/source/live/live.h"
#include "daemon/source/waits/now.h"
#include "daemon/store/history.h"

DEFINE_CLEANUP(struct history *, history_free)

static void describe_reasons(struct json_writer *reply, const struct table *table) {
    uint64_t sums_ns[REASON_CPU + 1] = {0};

    VECTOR_FOREACH (row, &table->rows)
        sums_ns[wait_row_reason(table, row)] += row->weight;
    json_begin_array(reply, "reasons");
    for (unsigned reason = 0; reason < ARRAY_SIZE(sums_ns); reason++) {
        if (!sums_ns[reason])
            continue;
        json_begin_object(reply, NULL);
        json_put_text(reply, "reason", wait_reason_name(reason));
        json_put_u64(reply, "wait_total", sums_ns[reason]);
        json_end_object(reply);
    }
    json_end_array(reply);
}

static int describe_past(struct call *call, struct json_writer *reply) {
    CLEANUP(report_release) struct report report = {0};
    struct request *request = &call->request;
    int r;

    request->filter.reasons =
        request->filter.reasons ?: REASONS_OF_WAITS & ~REASON_BIT(REASON_IDLE);
    request->percent_limit = -1;
    r = report_fold(&call->query, &report);
    if (r < 0)
        return r;
    report.fold.totals.cpu_ns += report.fold.unwanted_cpu_ns;
    describe_selection(reply, &report.fold.selection, &report.fold.totals);
    describe_reasons(reply, report.fold.selection.table);
    describe_sites(reply, &report, request, "waits", "wait_total");
    return 0;
}

static void describe_lock(struct json_writer *reply, const struct current_waits *current,
                          const struct table_row *row) {
    const struct table *table = current->fold.selection.table;
    const struct table_wait *wait = &table->waits.items[row->key.wait];
    const struct table_task *holder = &table->tasks.items[wait->owner];
    struct lock_identity lock = lock_identity_of(current->locks, row);

    if (wait->type) {
        json_put_text(reply, "type", lock_type_name(wait_row_type(table, row)));
        json_put_text(reply, "lock", lock_identities_name(current->locks, lock.name));
        json_put_format(reply, "address", "%016" PRIx64, lock.address);
    }
    if (wait->owner) {
        json_put_u64(reply, "holder_tid", holder->tid);
        json_put_text(reply, "holder_comm", table_string(table, holder->comm));
    }
}

static int describe_current_wait(struct json_writer *reply, const struct key_list *keys,
                                 const struct current_waits *current,
                                 const struct current_wait *wait) {
    const struct fold *fold = &current->fold;
    const struct table_stack *nodes = fold->selection.table->stacks.items;
    struct key_value values[SORT_KEY_COUNT];
    uint32_t group;

    if (keys_group_of_row(fold->keys, wait->row, &group) < 0)
        return -ENOMEM;
    keys_values(fold->keys, group, values);
    json_begin_object(reply, NULL);
    describe_keys(reply, keys, values);
    json_put_u64(reply, "waits", 1);
    json_put_u64(reply, "wait_total", wait->row->weight);
    json_put_u64(reply, "since", fold->selection.until_ns - wait->row->weight);
    describe_lock(reply, current, wait->row);
    json_begin_array(reply, "stack");
    for (uint32_t stack = wait->row->key.stack; stack; stack = nodes[stack].parent)
        json_put_text(
            reply, NULL,
            names_symbol(fold->names, names_of_frame(fold->names, nodes[stack].frame))->name);
    json_end_array(reply);
    json_end_object(reply);
    return 0;
}

static void keep_table(struct table *table, void *history) {
    history_add(history, table);
    table_unref(table);
}

static int describe_now(struct call *call, struct json_writer *reply) {
    CLEANUP(history_freep) struct history *history = NULL;
    CLEANUP(current_waits_release) struct current_waits current = {0};
    uint64_t room = call->request.limit ?: UINT64_MAX;
    struct query *query = &call->query;
    struct waits_asker asker = {query->viewer.uid, query->viewer.sees_all,
                                call->request.filter.pids};
    int r;

    if (!call->services->live)
        return error_set(&query->error, -EINVAL, "a recording has no waits in progress");
    r = history_new(&(struct history_options){0}, &history, &query->error)
            ?: live_current_waits(call->services->live, &asker, keep_table, history);
    query->history = history;
    if (r < 0 || (r = current_waits_fold(query, &current)) < 0)
        return r;
    describe_selection(reply, &current.fold.selection, &current.fold.totals);
    json_put_u64(reply, "entry_count", current.waits.count);
    json_begin_array(reply, "entries");
    for (size_t i = 0; i < current.waits.count && r == 0; i++)
        if (i < room || current.waits.items[i].deadlock)
            r = describe_current_wait(reply, &call->request.keys, &current,
                                      &current.waits.items[i]);
    json_end_array(reply);
    json_begin_array(reply, "deadlocks");
    for (size_t i = 0; i < current.deadlocks.count; i++) {
        json_begin_array(reply, NULL);
        for (; current.deadlocks.items[i]; i++)
            json_put_u64(reply, NULL, current.deadlocks.items[i]);
        json_end_array(reply);
    }
    json_end_array(reply);
    return r;
}

static int run_waits(struct call *call, struct json_writer *reply) {
    const uint32_t waker_keys = KEY_BIT(SORT_WAKER_COMM) | KEY_BIT(SORT_WAKER_SYMBOL);
    struct request *request = &call->request;
    struct key_list asked = request->keys;

    if (*request->filter.event)
        return error_set(&call->query.error, -EINVAL,
                         "waits takes no event; for one, use `profctl report -e EVENT`");
    request->wakers |= (asked.mask & waker_keys) != 0;
    if (request->now && request->wakers)
        return error_set(&call->query.error, -EINVAL, "a wait in progress has no waker yet");
    request->filter.event = event_kinds[request->wakers ? EVENT_WAKER : EVENT_WALL].name;
    if (request->now) {
        request->keys = (struct key_list){0};
        key_list_add(&request->keys, SORT_TID);
        for (unsigned i = 0; i < asked.count; i++)
            if (asked.items[i] != SORT_COMM) /* the thread brings its name along */
                key_list_add(&request->keys, asked.items[i]);
    } else if (request->wakers && !(asked.mask & waker_keys)) {
        key_list_add(&request->keys, SORT_WAKER_COMM);
        key_list_add(&request->keys, SORT_WAKER_SYMBOL);
    }
    describe_sort(reply, &request->keys);
    return request->now ? describe_now(call, reply) : describe_past(call, reply);
}

const struct method method_waits = {"Waits", .filtered = true, .own_event = true, .run = run_waits};
