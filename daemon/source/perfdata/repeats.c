#include "daemon/source/perfdata/repeats.h"

#define MAX_BYTES (2 * MIB)

bool repeats_can_take(const struct sample_record *record) {
    return record->callchain.left && !record->counts.left && !record->raw.left &&
           !record->branches.left && !record->register_abi && !record->stack.left;
}

struct sample_record repeats_record(const struct repeats *repeats, const struct repeat *repeat) {
    struct sample_record record = repeat->record;

    record.callchain.at = (const uint8_t *)repeats->chains.bytes + repeat->chain_start;
    return record;
}

static bool is_same(const struct repeats *repeats, const struct repeat *repeat,
                    const struct sample_record *record) {
    const struct sample_record *known = &repeat->record;

    return known->ip == record->ip && known->mode == record->mode && known->pid == record->pid &&
           known->tid == record->tid && known->cpu == record->cpu &&
           known->cgroup_id == record->cgroup_id &&
           known->callchain.left == record->callchain.left &&
           memcmp(repeats->chains.bytes + repeat->chain_start, record->callchain.at,
                  record->callchain.left) == 0;
}

struct repeat *repeats_find(struct repeats *repeats, struct recorded_event *event,
                            const struct sample_record *record, uint64_t time_ns) {
    uint64_t hash = hash_pair(hash_bytes(record->callchain.at, record->callchain.left) + record->ip,
                              (uint64_t)record->tid << 32 | record->cpu);
    size_t chain_start = repeats->chains.size;

    HASH_INDEX_FOREACH (probe, &repeats->index, hash) {
        struct repeat *repeat = &repeats->list.items[probe.position];

        if (repeat->event == event && is_same(repeats, repeat, record))
            return repeat;
    }
    buffer_append(&repeats->chains, record->callchain.at, record->callchain.left);
    if (repeats->chains.failed ||
        vector_push(&repeats->list,
                    (struct repeat){event, *record, chain_start, .time_ns = time_ns}) < 0 ||
        hash_index_add(&repeats->index, hash, repeats->list.count - 1) < 0)
        return NULL;
    return &repeats->list.items[repeats->list.count - 1];
}

bool repeats_are_full(const struct repeats *repeats) {
    return repeats->chains.size + repeats->list.count * sizeof(struct repeat) >= MAX_BYTES;
}

void repeats_clear(struct repeats *repeats) {
    repeats->list.count = 0;
    hash_index_release(&repeats->index);
    buffer_truncate(&repeats->chains, 0);
}

void repeats_release(struct repeats *repeats) {
    vector_release(&repeats->list);
    hash_index_release(&repeats->index);
    buffer_release(&repeats->chains);
}
