#include "daemon/table/table.h"

/* Any of the table's vectors, with the size of its items and of their keys. */
struct part {
    void *vector;
    struct hash_index *index;
    size_t item_size;
    size_t key_size;
};

#define PART(table, name, key_size)                                                                \
    ((struct part){&(table)->name, &(table)->index.name, sizeof(*(table)->name.items), (key_size)})
#define WHOLE_PART(table, name) PART(table, name, sizeof(*(table)->name.items))

#define FOR_EACH_VECTOR(table, action)                                                             \
    do {                                                                                           \
        action(&(table)->covered);                                                                 \
        action(&(table)->files);                                                                   \
        action(&(table)->frames);                                                                  \
        action(&(table)->stacks);                                                                  \
        action(&(table)->tasks);                                                                   \
        action(&(table)->events);                                                                  \
        action(&(table)->waits);                                                                   \
        action(&(table)->spreads);                                                                 \
        action(&(table)->rows);                                                                    \
        action(&(table)->counters);                                                                \
    } while (0)

#define FOR_EACH_INDEX(table, action)                                                              \
    do {                                                                                           \
        action(&(table)->index.files);                                                             \
        action(&(table)->index.frames);                                                            \
        action(&(table)->index.stacks);                                                            \
        action(&(table)->index.tasks);                                                             \
        action(&(table)->index.events);                                                            \
        action(&(table)->index.waits);                                                             \
        action(&(table)->index.rows);                                                              \
        action(&(table)->index.counters);                                                          \
    } while (0)

/*
 * Keys are whole words; inlined with a constant size, this is a few multiplications. Programs
 * choose their own offsets, so the index's address seeds it, and they cannot aim at one slot.
 */
static inline uint64_t hash_key(const struct hash_index *index, const void *key, size_t size) {
    uint64_t hash = (uintptr_t)index;

    for (size_t at = 0; at < size; at += sizeof(hash)) {
        __uint128_t product;
        uint64_t word;

        memcpy(&word, (const char *)key + at, sizeof(word));
        product = (__uint128_t)(hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
        hash = (uint64_t)product ^ (uint64_t)(product >> 64);
    }
    return hash;
}

/* Finds the item with `item`'s key and returns 0, or appends `item` and returns 1. */
__attribute__((always_inline)) static inline int intern(struct part part, const void *item,
                                                        uint32_t *id) {
    uint64_t hash = hash_key(part.index, item, part.key_size);
    VECTOR(char) vector;

    memcpy(&vector, part.vector, sizeof(vector));
    HASH_INDEX_FOREACH (probe, part.index, hash)
        if (memcmp(vector.items + probe.position * part.item_size, item, part.key_size) == 0) {
            *id = probe.position;
            return 0;
        }
    if (vector.count == vector.capacity) {
        if (vector_grow(&vector.items, &vector.capacity, vector.count + 1, part.item_size) < 0)
            return -ENOMEM;
        memcpy(part.vector, &vector, sizeof(vector));
    }
    if (hash_index_add(part.index, hash, vector.count) < 0)
        return -ENOMEM;
    memcpy(vector.items + vector.count * part.item_size, item, part.item_size);
    *id = vector.count++;
    memcpy(part.vector, &vector, sizeof(vector));
    return 1;
}

#define INTERN(table, name, item, id) (intern(WHOLE_PART(table, name), item, id) < 0 ? -ENOMEM : 0)

struct table *table_new(uint64_t start_ns, uint64_t tick_ns) {
    CLEANUP(table_unrefp) struct table *table = calloc(1, sizeof(*table));
    uint32_t none;

    if (!table)
        return NULL;
    table->references = 1;
    table->start_ns = start_ns;
    table->tick_ns = tick_ns;
    if (table_add_file(table, &(struct file_identity){0}, "", &none) < 0 ||
        table_add_frame(table, (struct table_frame){0}, &none) < 0 ||
        vector_push(&table->stacks, (struct table_stack){0}) < 0 ||
        table_add_task(table, &(struct table_task){.uid = TABLE_NO_UID, .flags = TASK_PRIVATE},
                       &none) < 0 ||
        table_add_event(table, "", EVENT_SAMPLED, 0, &none) < 0 ||
        table_add_wait(table, &(struct table_wait){0}, &none) < 0 ||
        vector_push(&table->spreads, (struct table_spread){0}) < 0)
        return NULL;
    return TAKE_PTR(table);
}

struct table *table_ref(struct table *table) {
    table->references++;
    return table;
}

static void release_indexes(struct table *table) {
    FOR_EACH_INDEX(table, hash_index_release);
    vector_release(&table->index.roots);
}

void table_unref(struct table *table) {
    if (!table || --table->references)
        return;
    FOR_EACH_VECTOR(table, vector_release);
    release_indexes(table);
    string_pool_release(&table->strings);
    free(table);
}

static void shrink(void *any_vector, size_t item_size) {
    VECTOR(char) vector;
    char *items;

    memcpy(&vector, any_vector, sizeof(vector));
    if (!vector.count || !(items = realloc(vector.items, vector.count * item_size)))
        return;
    vector.items = items;
    vector.capacity = vector.count;
    memcpy(any_vector, &vector, sizeof(vector));
}

void table_seal(struct table *table) {
#define SHRINK(vector) shrink((vector), sizeof(*(vector)->items))
    release_indexes(table);
    FOR_EACH_VECTOR(table, SHRINK);
}

size_t table_bytes(const struct table *table) {
    size_t bytes = sizeof(*table) + string_pool_bytes(&table->strings);

#define ADD_VECTOR(vector) (bytes += vector_bytes(vector))
#define ADD_INDEX(index) (bytes += hash_index_bytes(index))
    FOR_EACH_VECTOR(table, ADD_VECTOR);
    FOR_EACH_INDEX(table, ADD_INDEX);
    ADD_VECTOR(&table->index.roots);
    return bytes;
}

int table_add_string(struct table *table, const char *text, uint32_t *id) {
    return string_pool_add(&table->strings, text, id);
}

int table_add_function(struct table *table, const struct file_identity *identity,
                       const struct source_function *function, uint32_t *id) {
    struct table_file file = {.identity = *identity, .first_line = function->first_line};

    if (table_add_string(table, function->path, &file.path) < 0 ||
        table_add_string(table, function->name, &file.function) < 0)
        return -ENOMEM;
    return INTERN(table, files, &file, id);
}

int table_add_file(struct table *table, const struct file_identity *identity, const char *path,
                   uint32_t *id) {
    return table_add_function(table, identity, &(struct source_function){.path = path}, id);
}

int table_add_frame(struct table *table, struct table_frame frame, uint32_t *id) {
    return INTERN(table, frames, &frame, id);
}

int table_add_label(struct table *table, const char *label, uint32_t *frame) {
    uint32_t file;

    if (table_add_file(table, &(struct file_identity){.kind = FILE_LABEL}, label, &file) < 0)
        return -ENOMEM;
    return table_add_frame(table, (struct table_frame){.file = file}, frame);
}

/* A query without callers makes nothing but roots, so they are found by frame, without a hash. */
static int add_root(struct table *table, uint32_t frame, uint32_t *id) {
    __typeof__(table->index.roots) *roots = &table->index.roots;

    while (roots->count <= frame)
        if (vector_push(roots, 0) < 0)
            return -ENOMEM;
    if (!roots->items[frame]) {
        if (vector_push(&table->stacks, (struct table_stack){0, frame}) < 0)
            return -ENOMEM;
        roots->items[frame] = table->stacks.count - 1;
    }
    *id = roots->items[frame];
    return 0;
}

int table_add_stack(struct table *table, uint32_t parent, uint32_t frame, uint32_t *id) {
    struct table_stack stack = {parent, frame};

    /* A node's first child usually follows it, and is then found without a cache miss. */
    if (parent + 1 < table->stacks.count &&
        memcmp(&table->stacks.items[parent + 1], &stack, sizeof(stack)) == 0) {
        *id = parent + 1;
        return 0;
    }
    return parent ? INTERN(table, stacks, &stack, id) : add_root(table, frame, id);
}

int table_add_task(struct table *table, const struct table_task *task, uint32_t *id) {
    return INTERN(table, tasks, task, id);
}

int table_add_event(struct table *table, const char *name, enum event_kind kind, unsigned flags,
                    uint32_t *id) {
    struct table_event event = {.kind = kind, .flags = flags};

    if (table_add_string(table, name, &event.name) < 0)
        return -ENOMEM;
    return INTERN(table, events, &event, id);
}

int table_add_wait(struct table *table, const struct table_wait *wait, uint32_t *id) {
    return INTERN(table, waits, wait, id);
}

void table_expect_frame(const struct table *table, struct table_frame frame) {
    hash_index_prefetch(&table->index.frames,
                        hash_key(&table->index.frames, &frame, sizeof(frame)));
}

void table_expect_stack(const struct table *table, uint32_t parent, uint32_t frame) {
    struct table_stack stack = {parent, frame};

    hash_index_prefetch(&table->index.stacks,
                        hash_key(&table->index.stacks, &stack, sizeof(stack)));
}

void table_expect_row(const struct table *table, const struct table_key *key) {
    hash_index_prefetch(&table->index.rows, hash_key(&table->index.rows, key, sizeof(*key)));
}

int table_add_row(struct table *table, const struct table_row *row,
                  const struct table_spread *spread) {
    bool is_wait = table_row_is_wait(table, row);
    struct table_row *target;
    uint32_t id;
    int added;

    if (spread && vector_reserve(&table->spreads, 1) < 0)
        return -ENOMEM;
    added = intern(PART(table, rows, sizeof(row->key)), &(struct table_row){.key = row->key}, &id);
    if (added < 0)
        return added;

    target = &table->rows.items[id];
    target->count += row->count;
    target->weight += row->weight;
    if (!is_wait) {
        target->cpu_ns += row->cpu_ns;
        return 0;
    }
    if (!spread)
        return 0;
    if (!target->spread) {
        target->spread = table->spreads.count++;
        table->spreads.items[target->spread] = (struct table_spread){0};
    }
    table_spread_merge(&table->spreads.items[target->spread], spread);
    return 0;
}

int table_add_counter(struct table *table, uint32_t tick, const char *name, uint64_t value) {
    struct table_counter counter = {.tick = tick};
    uint32_t id;

    if (table_add_string(table, name, &counter.name) < 0 ||
        intern(PART(table, counters, offsetof(struct table_counter, value)), &counter, &id) < 0)
        return -ENOMEM;
    table->counters.items[id].value += value;
    return 0;
}

int table_cover(struct table *table, uint64_t start_ns, uint64_t end_ns) {
    size_t first = table->covered.count, after = first;
    struct table_span *spans;

    if (start_ns >= end_ns)
        return 0;
    if (vector_reserve(&table->covered, 1) < 0)
        return -ENOMEM;
    spans = table->covered.items;
    while (after && spans[after - 1].start_ns > end_ns)
        after--;
    for (first = after; first && spans[first - 1].end_ns >= start_ns; first--) {
        start_ns = MIN(start_ns, spans[first - 1].start_ns);
        end_ns = MAX(end_ns, spans[first - 1].end_ns);
    }
    memmove(spans + first + 1, spans + after, (table->covered.count - after) * sizeof(*spans));
    spans[first] = (struct table_span){start_ns, end_ns};
    table->covered.count = first + 1 + table->covered.count - after;
    return 0;
}

uint64_t table_counter_total(const struct table *table, const char *name) {
    uint64_t total = 0;
    uint32_t id;

    if (string_pool_find(&table->strings, name, &id))
        VECTOR_FOREACH (counter, &table->counters)
            total += counter->name == id ? counter->value : 0;
    return total;
}

struct table_spread table_spread_of(uint64_t wait_ns, uint64_t count) {
    struct table_spread spread = {.min_ns = count ? wait_ns : 0, .max_ns = count ? wait_ns : 0};

    spread.buckets[MIN(63 - __builtin_clzll(wait_ns | 1), SPREAD_BUCKETS - 1)] =
        MIN(count, UINT32_MAX);
    return spread;
}

void table_spread_merge(struct table_spread *into, const struct table_spread *from) {
    uint32_t had = 0, adds = 0;

    for (size_t i = 0; i < SPREAD_BUCKETS; i++) {
        had |= into->buckets[i];
        adds |= from->buckets[i];
        into->buckets[i] += MIN(from->buckets[i], UINT32_MAX - into->buckets[i]);
    }
    if (adds)
        into->min_ns = had ? MIN(into->min_ns, from->min_ns) : from->min_ns;
    into->max_ns = MAX(into->max_ns, from->max_ns);
}
