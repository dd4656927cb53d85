#include "daemon/query/lock_fold.h"

static struct lock_group *ensure_group(struct lock_fold *fold, const struct lock_key *key) {
    uint64_t hash = hash_bytes(key, sizeof(*key));

    HASH_INDEX_FOREACH (probe, &fold->group_index, hash)
        if (memcmp(&fold->groups.items[probe.position].key, key, sizeof(*key)) == 0)
            return &fold->groups.items[probe.position];
    if (vector_push(&fold->groups, (struct lock_group){.key = *key, .min_ns = UINT64_MAX}) < 0 ||
        hash_index_add(&fold->group_index, hash, fold->groups.count - 1) < 0)
        return NULL;
    return &fold->groups.items[fold->groups.count - 1];
}

static struct lock_part *ensure_part(struct lock_fold *fold, uint32_t group, uint32_t type,
                                     const struct table_row *row) {
    uint64_t hash = hash_pair((uint64_t)group << 32 | row->key.stack, type);

    HASH_INDEX_FOREACH (probe, &fold->part_index, hash) {
        struct lock_part *part = &fold->parts.items[probe.position];

        if (part->group == group && part->type == type && part->row->key.stack == row->key.stack)
            return part;
    }
    if (vector_push(&fold->parts, (struct lock_part){.group = group, .type = type, .row = row}) <
            0 ||
        hash_index_add(&fold->part_index, hash, fold->parts.count - 1) < 0)
        return NULL;
    return &fold->parts.items[fold->parts.count - 1];
}

int lock_fold_add(struct lock_fold *fold, const struct lock_key *key, uint32_t type,
                  const struct table *table, const struct table_row *row) {
    const struct table_spread *spread = &table->spreads.items[row->spread];
    struct lock_group *group = ensure_group(fold, key);
    struct lock_part *part =
        group ? ensure_part(fold, group - fold->groups.items, type, row) : NULL;

    if (!part)
        return -ENOMEM;
    part->count += row->count;
    part->wait_ns += row->weight;
    group->count += row->count;
    group->wait_ns += row->weight;
    group->estimated |= (row->key.flags & ROW_ESTIMATED) != 0;
    group->min_ns = MIN(group->min_ns, spread->min_ns);
    group->max_ns = MAX(group->max_ns, spread->max_ns);
    for (size_t i = 0; i < SPREAD_BUCKETS; i++)
        group->buckets[i] += spread->buckets[i];
    return 0;
}

uint64_t lock_bucket_start_ns(size_t bucket) {
    return bucket ? UINT64_C(1) << bucket : 0;
}

/* Takes the waits of a bucket to be spread evenly over as much of it as min and max leave. */
static uint64_t percentile_ns(const struct lock_group *group, double share) {
    double rank = 0;

    for (size_t i = 0; i < SPREAD_BUCKETS; i++)
        rank += (double)group->buckets[i] * share;
    for (size_t i = 0; i < SPREAD_BUCKETS; i++) {
        uint64_t low = MAX(lock_bucket_start_ns(i), group->min_ns);
        uint64_t high = i + 1 < SPREAD_BUCKETS ? lock_bucket_start_ns(i + 1) : UINT64_MAX;
        double count = (double)group->buckets[i];

        high = MIN(high, group->max_ns);
        if (group->buckets[i] && rank <= count)
            return high > low ? low + (uint64_t)((double)(high - low) * rank / count) : high;
        rank -= count;
    }
    return group->max_ns;
}

uint64_t lock_group_figure(const struct lock_group *group, enum lock_field field) {
    switch (field) {
    case LOCK_FIELD_CONTENDED:
        return group->count;
    case LOCK_FIELD_WAIT_MAX:
        return group->max_ns;
    case LOCK_FIELD_WAIT_MIN:
        return group->min_ns;
    case LOCK_FIELD_AVG_WAIT:
        return group->wait_ns / MAX(group->count, 1);
    case LOCK_FIELD_P50:
        return percentile_ns(group, 0.50);
    case LOCK_FIELD_P99:
        return percentile_ns(group, 0.99);
    default:
        return group->wait_ns;
    }
}

static void offer_part(struct lock_group *group, struct lock_part part) {
    for (size_t i = 0; i < LOCK_STACKS_KEPT && part.row; i++) {
        struct lock_part held = group->parts[i];

        if (!held.row || held.wait_ns < part.wait_ns) {
            group->parts[i] = part;
            part = held;
        }
    }
}

static int compare_groups(const void *left, const void *right) {
    const struct lock_group *a = left, *b = right;

    return COMPARE(b->rank, a->rank)
               ?: COMPARE(b->wait_ns, a->wait_ns) ?: memcmp(&a->key, &b->key, sizeof(a->key));
}

void lock_fold_finish(struct lock_fold *fold, enum lock_field sort_by) {
    VECTOR_FOREACH (part, &fold->parts)
        offer_part(&fold->groups.items[part->group], *part);
    VECTOR_FOREACH (group, &fold->groups)
        group->rank = lock_group_figure(group, sort_by);
    vector_sort(&fold->groups, compare_groups);
}

void lock_fold_release(struct lock_fold *fold) {
    vector_release(&fold->groups);
    vector_release(&fold->parts);
    hash_index_release(&fold->group_index);
    hash_index_release(&fold->part_index);
}
