#include "daemon/source/perfdata/order.h"

/* Past these, the older half goes on its way. Old versions of perf mark no rounds. */
#define MAX_QUEUED_BYTES GIB
#define MAX_QUEUED_BYTES_WITHOUT_ROUNDS (128 * MIB)

static int queued_record_compare(const void *first, const void *second) {
    const struct queued_record *a = first, *b = second;

    return COMPARE(a->time_ns, b->time_ns) ?: COMPARE(a->sequence, b->sequence);
}

static int order_flush(struct order *order, uint64_t until_ns, size_t max_count) {
    size_t count = 0;
    int r = 0;

    if (order->is_unsorted)
        vector_sort(&order->queue, queued_record_compare);
    order->is_unsorted = false;
    while (r >= 0 && count < max_count && order->queue.items[count].time_ns <= until_ns) {
        const struct queued_record *record = &order->queue.items[count++];

        r = order->deliver(record, order->userdata);
        order->queued_bytes -= record->size + sizeof(*record);
        block_release(record->block);
    }
    if (count) {
        order->queue.count -= count;
        memmove(order->queue.items, order->queue.items + count,
                order->queue.count * sizeof(*order->queue.items));
    }
    return r;
}

int order_add(struct order *order, struct stream *stream, struct queued_record record) {
    uint64_t limit = order->has_rounds ? MAX_QUEUED_BYTES : MAX_QUEUED_BYTES_WITHOUT_ROUNDS;
    int r;

    if (!record.time_ns)
        return order->deliver(&record, order->userdata);
    r = vector_reserve(&order->queue, 1);
    if (r < 0)
        return r;
    record.sequence = order->sequence++;
    record.block = stream_hold(stream);
    order->queue.items[order->queue.count++] = record;
    order->queued_bytes += record.size + sizeof(record);
    order->is_unsorted |= record.time_ns < order->newest_ns;
    order->newest_ns = MAX(order->newest_ns, record.time_ns);
    return order->queued_bytes > limit ? order_flush(order, UINT64_MAX, order->queue.count / 2) : 0;
}

int order_end_round(struct order *order) {
    uint64_t until_ns = order->round_newest_ns;

    order->has_rounds = true;
    order->round_newest_ns = order->newest_ns;
    return order_flush(order, until_ns, order->queue.count);
}

int order_finish(struct order *order) {
    return order_flush(order, UINT64_MAX, order->queue.count);
}

void order_release(struct order *order) {
    VECTOR_FOREACH (record, &order->queue)
        block_release(record->block);
    vector_release(&order->queue);
}
