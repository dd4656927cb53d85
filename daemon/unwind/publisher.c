/*
 * One mutex guards everything here; BPF reads the tables without it, as bpf/unwind_tables.h says.
 *
 * A file's rows are copied when a walk first stops in it, and are shared by content. A publication
 * lists only the mappings that can be walked, and counts as a user of each one's file. Space in the
 * tables is freed only after every publication that points at it has been withdrawn.
 *
 * To make room, only what has been idle goes: when the busy processes need more than there is, the
 * latecomers stay with the host tier, rather than all taking turns to copy their rows.
 */

#include "daemon/unwind/publisher.h"

#include "bpf/unwind_trace.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/map.h"
#include "daemon/binary/binaries.h"
#include "daemon/unwind/unwind.h"

#define IDLE_NS (10 * NS_PER_SECOND)
#define EXPIRY_NS (5 * NS_PER_MINUTE)
#define REFUSAL_NS NS_PER_SECOND
#define DISTRUST_NS (30 * NS_PER_SECOND)
#define ROWS_PER_BLOCK 16

static_assert(sizeof(struct published_block) == sizeof(struct unwind_row), "they share an array");

struct file {
    struct file_identity identity;
    struct arena_place place;
    uint32_t first_block;
    uint32_t block_bits;
    uint32_t block_count;
    uint32_t uses;
    uint64_t used_ns;
};

struct publication {
    struct process *process;
    struct published_process *slot; /* NULL while withdrawn */
    struct extent mappings;
    VECTOR(struct file *) files;
    uint64_t used_ns;
    uint64_t distrusted_until_ns;
    uint64_t suspected_until_ns;
};

struct publisher {
    pthread_mutex_t mutex;
    struct publisher_tables tables;
    struct extents mappings;
    struct arenas arenas;
    struct map publications; /* by pid */
    struct map files;        /* by file_key() */
    VECTOR(struct published_mapping) staged;
    uint32_t serial;
    uint64_t next_sweep_ns;
    struct publisher_statistics statistics;
};

struct sweep {
    struct publisher *publisher;
    const struct publication *spared;
    uint64_t before_ns;
};

static uint64_t file_key(const struct file_identity *identity) {
    return hash_bytes(identity, sizeof(*identity));
}

static struct file *find_file(struct publisher *publisher, const struct binary *binary) {
    const struct file_identity *identity = binary_identity(binary);
    struct file *file = map_get(&publisher->files, file_key(identity));

    return file && !memcmp(&file->identity, identity, sizeof(*identity)) ? file : NULL;
}

static void withdraw(struct publisher *publisher, struct publication *publication) {
    if (publication->slot) {
        /* Unlike a store, this keeps every later change to the tables from being seen first. */
        __atomic_exchange_n(&publication->slot->serial, 0, __ATOMIC_SEQ_CST);
        publisher->statistics.processes--;
    }
    publication->slot = NULL;
    extents_return(&publisher->mappings, publication->mappings);
    publication->mappings = (struct extent){0};
    VECTOR_FOREACH (file, &publication->files) {
        (*file)->uses--;
        (*file)->used_ns = MAX((*file)->used_ns, publication->used_ns);
    }
    publication->files.count = 0;
}

static bool sweep_publication(uint64_t pid, void *value, void *userdata) {
    struct publication *publication = value;
    struct sweep *sweep = userdata;

    if (publication == sweep->spared ||
        (publication->used_ns >= sweep->before_ns && !process_has_ended(publication->process)))
        return false;
    withdraw(sweep->publisher, publication);
    process_unref(publication->process);
    vector_release(&publication->files);
    free(publication);
    return true;
}

static bool sweep_file(uint64_t key, void *value, void *userdata) {
    struct sweep *sweep = userdata;
    struct file *file = value;

    if (file->uses || file->used_ns >= sweep->before_ns)
        return false;
    arenas_return(&sweep->publisher->arenas, file->place);
    sweep->publisher->statistics.evictions++;
    free(file);
    return true;
}

static void sweep_before(struct publisher *publisher, uint64_t before_ns,
                         const struct publication *spared) {
    struct sweep sweep = {publisher, spared, before_ns};

    map_remove_if(&publisher->publications, sweep_publication, &sweep);
    map_remove_if(&publisher->files, sweep_file, &sweep);
    arenas_shrink(&publisher->arenas);
}

static uint64_t time_before(uint64_t now_ns, uint64_t span_ns) {
    return now_ns - MIN(now_ns, span_ns);
}

/* Evicts what is idle, at most once a second. */
static void make_room(struct publisher *publisher, const struct publication *taker) {
    if (taker->used_ns < publisher->next_sweep_ns)
        return;
    publisher->next_sweep_ns = taker->used_ns + REFUSAL_NS;
    sweep_before(publisher, time_before(taker->used_ns, IDLE_NS), taker);
}

static bool take_mappings(struct publisher *publisher, uint32_t count, struct publication *taker) {
    if (extents_take(&publisher->mappings, count, &taker->mappings) == 0)
        return true;
    make_room(publisher, taker);
    if (extents_take(&publisher->mappings, count, &taker->mappings) == 0)
        return true;
    publisher->statistics.refusals++;
    return false;
}

static bool take_words(struct publisher *publisher, uint32_t count, const struct publication *taker,
                       struct arena_place *place) {
    struct arenas *arenas = &publisher->arenas;

    if (arenas_take(arenas, count, place) || arenas_grow(arenas, count, place))
        return true;
    if (count <= arenas->source.word_limit)
        make_room(publisher, taker);
    if (arenas_take(arenas, count, place) || arenas_grow(arenas, count, place))
        return true;
    publisher->statistics.refusals++;
    return false;
}

static void choose_blocks(struct file *file, const struct rows *rows) {
    uint64_t last_offset = rows->items[rows->count - 1].offset;

    while (last_offset >> file->block_bits > rows->count / ROWS_PER_BLOCK)
        file->block_bits++;
    file->block_count = (last_offset >> file->block_bits) + 1;
}

static void write_rows(struct publisher *publisher, struct file *file, const struct rows *rows) {
    uint64_t *words = publisher->arenas.items[file->place.arena].words;
    uint32_t first_row = file->place.extent.first;
    size_t last = 0;

    /* A damaged table must not lead a walk into another file's words. */
    for (size_t i = 0; i < rows->count; i++) {
        struct unwind_row row = rows->items[i];

        row.rule = row.rule < rows->rule_count ? row.rule : 0;
        memcpy(words + first_row + i, &row, sizeof(row));
    }
    file->first_block = first_row + rows->count;
    for (uint64_t i = 0; i < file->block_count; i++) {
        struct published_block block;
        size_t first = last;

        while (last + 1 < rows->count && rows->items[last + 1].offset < (i + 1) << file->block_bits)
            last++;
        block = (struct published_block){first_row + first, last - first + 1};
        memcpy(words + file->first_block + i, &block, sizeof(block));
    }
    memcpy(words + file->first_block + file->block_count, rows->rules,
           rows->rule_count * sizeof(*rows->rules));
}

/* Whether the binary can be walked afterwards. */
static bool publish_rows(struct publisher *publisher, const struct binary *binary,
                         const struct publication *taker) {
    const struct file_identity *identity = binary_identity(binary);
    const struct rows *rows = binary_rows(binary);
    AUTO_FREE struct file *file = NULL;

    if (!rows->count || find_file(publisher, binary))
        return true;
    if (rows->count > 1U << PUBLISHED_ROW_BITS || !rows->rule_count ||
        map_get(&publisher->files, file_key(identity)))
        return false;
    file = calloc(1, sizeof(*file));
    if (!file)
        return false;
    choose_blocks(file, rows);
    if (!take_words(publisher, rows->count + file->block_count + 2 * rows->rule_count, taker,
                    &file->place))
        return false;
    if (map_put(&publisher->files, file_key(identity), file) < 0) {
        arenas_return(&publisher->arenas, file->place);
        return false;
    }
    file->identity = *identity;
    file->used_ns = taker->used_ns;
    write_rows(publisher, TAKE_PTR(file), rows);
    return true;
}

static int stage_mapping(struct publisher *publisher, struct publication *publication,
                         const struct mapping *mapping) {
    struct published_mapping staged = {.start = mapping->start, .end = mapping->end};
    const struct binary *binary = process_binary_if_used(publication->process, mapping);
    const struct rows *rows;

    if (!binary || binary_state(binary) == BINARY_PENDING)
        return 0;
    rows = binary_rows(binary);
    staged.default_kind = unwind_default_kind(binary);
    if (rows->count && mapping->offset <= UINT32_MAX) {
        struct file *file = find_file(publisher, binary);

        if (!file)
            return 0;
        if (vector_push(&publication->files, file) < 0)
            return -ENOMEM;
        file->uses++;
        staged.offset = mapping->offset;
        staged.arena = file->place.arena;
        staged.block_bits = file->block_bits;
        staged.first_block = file->first_block;
        staged.block_count = file->block_count;
        staged.stamp = rows->stamp.value;
        if (staged.stamp)
            staged.stamp_address = mapping->start - mapping->offset + rows->stamp.offset;
    }
    return vector_push(&publisher->staged, staged);
}

static struct published_process *find_free_slot(struct publisher *publisher, uint32_t pid,
                                                uint64_t now_ns) {
    struct published_process *ways = publisher->tables.buckets[pid % PUBLISHED_BUCKETS].ways;

    for (size_t way = 0; way < PUBLISHED_WAYS; way++)
        if (!ways[way].serial)
            return &ways[way];
    for (size_t way = 0; way < PUBLISHED_WAYS; way++) {
        struct publication *holder = map_get(&publisher->publications, ways[way].pid);

        if (holder->used_ns + IDLE_NS < now_ns || process_has_ended(holder->process)) {
            withdraw(publisher, holder);
            return &ways[way];
        }
    }
    publisher->statistics.refusals++;
    return NULL;
}

static bool publish_mappings(struct publisher *publisher, struct publication *publication,
                             const struct mappings *mappings, uint64_t image_id) {
    uint32_t pid = process_identity(publication->process)->pid;
    struct published_process *slot = find_free_slot(publisher, pid, publication->used_ns);
    size_t count;
    const struct mapping *current = mappings_current(mappings, &count);

    publisher->staged.count = 0;
    for (size_t i = 0; slot && i < count; i++)
        if (stage_mapping(publisher, publication, &current[i]) < 0)
            return false;
    count = publisher->staged.count;
    if (!count || count > 1U << PUBLISHED_MAPPING_BITS ||
        !take_mappings(publisher, count, publication))
        return false;
    memcpy(publisher->tables.mappings + publication->mappings.first, publisher->staged.items,
           count * sizeof(*publisher->staged.items));

    slot->pid = pid;
    slot->image_id = image_id;
    slot->generation = publisher_generation(mappings);
    slot->first_mapping = publication->mappings.first;
    slot->mapping_count = count;
    publisher->serial = publisher->serial + 1 ?: 1;
    __atomic_store_n(&slot->serial, publisher->serial, __ATOMIC_SEQ_CST);
    publication->slot = slot;
    publisher->statistics.processes++;
    return true;
}

/* Samples that were waiting in a ring ask again for what has been published since. */
static bool is_published(const struct publisher *publisher, const struct publication *publication,
                         uint64_t image_id, const struct mapping *wanted) {
    const struct published_mapping *mappings =
        publisher->tables.mappings + publication->mappings.first;

    if (!publication->slot || publication->slot->image_id != image_id ||
        publication->slot->generation < wanted->from_ns)
        return false;
    for (size_t i = 0; i < publication->mappings.count; i++)
        if (wanted->start >= mappings[i].start && wanted->end <= mappings[i].end)
            return true;
    return false;
}

static struct publication *ensure_publication(struct publisher *publisher,
                                              struct process *process) {
    uint32_t pid = process_identity(process)->pid;
    struct publication *publication = map_get(&publisher->publications, pid);

    if (!publication) {
        publication = calloc(1, sizeof(*publication));
        if (!publication || map_put(&publisher->publications, pid, publication) < 0) {
            free(publication);
            return NULL;
        }
    } else if (publication->process != process) {
        withdraw(publisher, publication);
        process_unref(publication->process);
        publication->distrusted_until_ns = publication->suspected_until_ns = 0;
    } else {
        return publication;
    }
    publication->process = process_ref(process);
    return publication;
}

void publisher_offer(struct publisher *publisher, struct process *process, uint32_t uid,
                     uint64_t image_id, uint64_t address, uint64_t now_ns) {
    CLEANUP(mappings_unrefp) struct mappings *mappings = process_mappings(process);
    const struct mapping *wanted = mappings_find_below(mappings, address);
    const struct binary *binary =
        wanted && address < wanted->end ? process_binary(process, wanted, uid) : NULL;
    struct publication *publication;

    if (!binary || binary_state(binary) == BINARY_PENDING || process_has_ended(process))
        return;

    LOCK_SCOPE(&publisher->mutex);
    publication = ensure_publication(publisher, process);
    if (!publication)
        return;
    publication->used_ns = now_ns;
    if (now_ns < publication->distrusted_until_ns ||
        is_published(publisher, publication, image_id, wanted) ||
        !publish_rows(publisher, binary, publication))
        return;
    withdraw(publisher, publication);
    if (!publish_mappings(publisher, publication, mappings, image_id)) {
        withdraw(publisher, publication);
        publication->distrusted_until_ns = now_ns + REFUSAL_NS;
    }
}

void publisher_touch(struct publisher *publisher, uint32_t pid, uint64_t now_ns) {
    LOCK_SCOPE(&publisher->mutex);
    struct publication *publication = map_get(&publisher->publications, pid);

    if (publication)
        publication->used_ns = now_ns;
}

void publisher_distrust(struct publisher *publisher, uint32_t pid, uint64_t generation,
                        uint64_t now_ns) {
    LOCK_SCOPE(&publisher->mutex);
    struct publication *publication = map_get(&publisher->publications, pid);

    if (!publication || !publication->slot || publication->slot->generation != generation)
        return;
    withdraw(publisher, publication);
    if (now_ns < publication->suspected_until_ns)
        publication->distrusted_until_ns = now_ns + DISTRUST_NS;
    publication->suspected_until_ns = now_ns + 2 * DISTRUST_NS;
}

void publisher_expire(struct publisher *publisher, uint64_t now_ns) {
    LOCK_SCOPE(&publisher->mutex);
    sweep_before(publisher, time_before(now_ns, EXPIRY_NS), NULL);
}

uint64_t publisher_generation(const struct mappings *mappings) {
    uint64_t newest_ns = 1;
    size_t count;
    const struct mapping *current = mappings_current(mappings, &count);

    for (size_t i = 0; i < count; i++)
        newest_ns = MAX(newest_ns, current[i].from_ns);
    return newest_ns;
}

size_t publisher_find_stale(struct process *process, uint32_t uid, uint64_t generation,
                            uint64_t time_ns, const uint64_t *frames, size_t depth,
                            struct memory_range exempt) {
    CLEANUP(mappings_unrefp) struct mappings *mappings = process_mappings(process);

    for (size_t i = 0; i < depth; i++) {
        uint64_t address =
            i && !(frames[i] & UNWIND_EXACT) ? frames[i] - 1 : frames[i] & ~UNWIND_EXACT;
        const struct mapping *real = mappings_find(mappings, address, time_ns);
        const struct mapping *believed;

        if (frames[i] == UNWIND_ELIDED || memory_range_holds(exempt, address) ||
            (real && real->from_ns <= generation))
            continue;
        believed = mappings_find(mappings, address, generation);
        if (!real || !believed ||
            process_binary(process, real, uid) != process_binary_if_used(process, believed) ||
            mapping_file_offset(real, address) != mapping_file_offset(believed, address))
            return i;
    }
    return depth;
}

struct publisher_statistics publisher_statistics(struct publisher *publisher) {
    LOCK_SCOPE(&publisher->mutex);
    struct publisher_statistics statistics = publisher->statistics;

    statistics.files = publisher->files.count;
    statistics.rows = publisher->arenas.used;
    statistics.row_capacity = publisher->arenas.capacity;
    return statistics;
}

int publisher_new(const struct publisher_tables *tables, struct publisher **publisher) {
    struct publisher *made = calloc(1, sizeof(*made));

    if (!made)
        return -ENOMEM;
    pthread_mutex_init(&made->mutex, NULL);
    made->tables = *tables;
    made->mappings.capacity = tables->mapping_capacity;
    made->arenas.source = tables->arenas;
    *publisher = made;
    return 0;
}

void publisher_free(struct publisher *publisher) {
    if (!publisher)
        return;
    sweep_before(publisher, UINT64_MAX, NULL);
    map_release(&publisher->publications);
    map_release(&publisher->files);
    vector_release(&publisher->mappings.taken);
    vector_release(&publisher->staged);
    pthread_mutex_destroy(&publisher->mutex);
    free(publisher);
}
