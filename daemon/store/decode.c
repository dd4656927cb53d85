/* The inverse of encode.c. A block comes from disk, so every count and position is checked. */

#include <zstd.h>
#include <zstd_errors.h>

#include "common/cursor.h"
#include "daemon/store/codec.h"

/* Nodes that are known from their parent's choices, and whose own shape is still to be read. */
struct pending_node {
    uint32_t frame;
    uint32_t parent;
};

struct decoder {
    struct table *table;
    struct codec_wishes wishes;
    struct cursor sections[SECTION_COUNT];
    int error;
    VECTOR(struct event_units) units;
    VECTOR(uint32_t) callees;
    uint32_t *callee_starts; /* by frame; the root comes after the last frame */
    uint32_t *leaf_stacks;   /* by frame, where callers are not wanted */
    VECTOR(struct pending_node) todo;
    uint32_t last_task, last_wait;
};

static void decoder_release(struct decoder *decoder) {
    table_unref(decoder->table);
    vector_release(&decoder->units);
    vector_release(&decoder->callees);
    vector_release(&decoder->todo);
    free(decoder->callee_starts);
    free(decoder->leaf_stacks);
}

/* The first error stays. After it, values are harmless and loops end. */
static bool require(struct decoder *decoder, bool condition) {
    if (!condition && !decoder->error)
        decoder->error = -EBADMSG;
    return condition;
}

static bool allocated(struct decoder *decoder, int result) {
    if (result < 0 && !decoder->error)
        decoder->error = -ENOMEM;
    return result >= 0;
}

static bool has_more(const struct decoder *decoder, enum section section) {
    return !decoder->error && decoder->sections[section].left;
}

static inline uint64_t get(struct decoder *decoder, enum section section) {
    struct cursor *cursor = &decoder->sections[section];

    if (cursor->left && *cursor->at < 0x80)
        return cursor_u8(cursor);
    uint64_t value = cursor_uleb128(cursor);

    require(decoder, !cursor->failed);
    return value;
}

static inline uint64_t get_change(struct decoder *decoder, enum section section,
                                  uint64_t expected) {
    struct cursor *cursor = &decoder->sections[section];

    if (cursor->left && *cursor->at < 0x40)
        return expected + cursor_u8(cursor);
    uint64_t value = expected + (uint64_t)cursor_sleb128(cursor);

    require(decoder, !cursor->failed);
    return value;
}

static inline uint32_t below(struct decoder *decoder, uint64_t value, uint64_t limit) {
    return require(decoder, value < limit) ? value : 0;
}

static uint32_t as_string(struct decoder *decoder, uint64_t value) {
    return below(decoder, value, string_pool_count(&decoder->table->strings));
}

static void decode_directory(struct decoder *decoder, struct cursor raw) {
    struct cursor directory = raw;

    while (cursor_uleb128(&raw))
        cursor_uleb128(&raw);
    for (uint64_t tag; (tag = cursor_uleb128(&directory));) {
        struct cursor section = cursor_split(&raw, cursor_uleb128(&directory));

        if (tag < SECTION_FIRST_OPTIONAL && require(decoder, tag < SECTION_COUNT))
            decoder->sections[tag] = section;
    }
    require(decoder, !raw.failed && !raw.left);
}

static void decode_header(struct decoder *decoder) {
    struct table *table = decoder->table;

    table->start_ns = get(decoder, SECTION_HEADER);
    table->tick_ns = get(decoder, SECTION_HEADER);
    table->dropped = get(decoder, SECTION_HEADER);
    require(decoder, table->tick_ns > 0);
    for (uint64_t last_ns = table->start_ns; has_more(decoder, SECTION_HEADER);) {
        uint64_t start_ns = get_change(decoder, SECTION_HEADER, last_ns);

        last_ns = start_ns + get(decoder, SECTION_HEADER);
        allocated(decoder, table_cover(table, start_ns, last_ns));
    }
    for (uint32_t expected = 1, id; has_more(decoder, SECTION_STRINGS); expected++) {
        const char *text = cursor_string(&decoder->sections[SECTION_STRINGS]);

        if (allocated(decoder, table_add_string(table, text, &id)))
            require(decoder, id == expected);
    }
    while (has_more(decoder, SECTION_COUNTERS)) {
        struct table_counter counter;

        counter.tick = get(decoder, SECTION_COUNTERS);
        counter.name = as_string(decoder, get(decoder, SECTION_COUNTERS));
        counter.value = get(decoder, SECTION_COUNTERS);
        allocated(decoder, vector_push(&table->counters, counter));
    }
}

static void decode_files(struct decoder *decoder) {
    struct cursor *cursor = &decoder->sections[SECTION_FILES];

    while (has_more(decoder, SECTION_FILES)) {
        struct table_file file = {0};
        struct file_identity *identity = &file.identity;

        identity->kind = below(decoder, get(decoder, SECTION_FILES), FILE_KIND_COUNT);
        file.path = as_string(decoder, get(decoder, SECTION_FILES));
        cursor_copy(cursor, identity->hash, FILE_HASH_SIZE);
        identity->build_id_size =
            below(decoder, get(decoder, SECTION_FILES), FILE_BUILD_ID_SIZE + 1);
        cursor_copy(cursor, identity->build_id, identity->build_id_size);
        require(decoder, !cursor->failed);
        allocated(decoder, vector_push(&decoder->table->files, file));
    }
}

static void decode_frames(struct decoder *decoder) {
    struct table *table = decoder->table;

    allocated(decoder, vector_reserve(&table->frames, decoder->sections[SECTION_FRAME_FLAGS].left));
    while (has_more(decoder, SECTION_FRAMES)) {
        struct table_frame frame = {0};

        frame.file = below(decoder, get(decoder, SECTION_FRAMES), table->files.count);
        for (uint64_t left = get(decoder, SECTION_FRAMES); left && !decoder->error; left--) {
            frame.offset += get(decoder, SECTION_FRAMES);
            frame.flags = get(decoder, SECTION_FRAME_FLAGS);
            allocated(decoder, vector_push(&table->frames, frame));
        }
    }
}

static void decode_tasks(struct decoder *decoder) {
    for (struct table_task task = {0}; has_more(decoder, SECTION_TASKS);) {
        task.start_ns = get_change(decoder, SECTION_TASKS, task.start_ns);
        task.pid = get_change(decoder, SECTION_TASKS, task.pid);
        task.tid = get(decoder, SECTION_TASKS) ? get_change(decoder, SECTION_TASKS, task.pid) : 0;
        task.uid = get(decoder, SECTION_TASKS);
        task.flags = get(decoder, SECTION_TASKS);
        task.comm = as_string(decoder, get(decoder, SECTION_TASKS));
        task.cgroup = as_string(decoder, get(decoder, SECTION_TASKS));
        task.cmdline = as_string(decoder, get_change(decoder, SECTION_TASKS, task.cmdline));
        task.ancestors = as_string(decoder, get_change(decoder, SECTION_TASKS, task.ancestors));
        allocated(decoder, vector_push(&decoder->table->tasks, task));
    }
}

static void decode_events_and_waits(struct decoder *decoder) {
    struct table *table = decoder->table;

    allocated(decoder, vector_push(&decoder->units, (struct event_units){0}));
    while (has_more(decoder, SECTION_EVENTS)) {
        struct table_event event;
        struct event_units units;

        event.name = as_string(decoder, get(decoder, SECTION_EVENTS));
        event.kind = below(decoder, get(decoder, SECTION_EVENTS), EVENT_KIND_COUNT);
        event.flags = get(decoder, SECTION_EVENTS);
        units.weight = get(decoder, SECTION_EVENTS);
        units.cpu_ns = get(decoder, SECTION_EVENTS);
        allocated(decoder, vector_push(&table->events, event));
        allocated(decoder, vector_push(&decoder->units, units));
    }
    for (struct table_wait wait = {0}; has_more(decoder, SECTION_WAITS);) {
        wait.address = get_change(decoder, SECTION_WAITS, wait.address);
        wait.type = get(decoder, SECTION_WAITS);
        wait.name = as_string(decoder, get(decoder, SECTION_WAITS));
        wait.symbol = below(decoder, get(decoder, SECTION_WAITS), table->frames.count);
        wait.owner = below(decoder, get(decoder, SECTION_WAITS), table->tasks.count);
        allocated(decoder, vector_push(&table->waits, wait));
    }
}

static void decode_callees(struct decoder *decoder) {
    size_t frames = decoder->table->frames.count;
    uint32_t first = 0;

    decoder->callee_starts = calloc(frames + 2, sizeof(*decoder->callee_starts));
    decoder->leaf_stacks = calloc(frames, sizeof(*decoder->leaf_stacks));
    allocated(decoder, decoder->callee_starts && decoder->leaf_stacks ? 0 : -ENOMEM);
    for (size_t caller = 0; caller <= frames && !decoder->error; caller++) {
        uint64_t count = get(decoder, SECTION_CALLEES);

        for (uint32_t i = 0, frame = 0; i < count && !decoder->error; i++) {
            if (i)
                frame = below(decoder, get(decoder, SECTION_CALLEES) + frame + 1, frames);
            else
                frame = first = below(decoder, get_change(decoder, SECTION_CALLEES, first), frames);
            allocated(decoder, vector_push(&decoder->callees, frame));
        }
        decoder->callee_starts[caller + 1] = decoder->callees.count;
    }
}

static struct table_spread decode_spread(struct decoder *decoder, const struct table_row *row) {
    uint64_t used = get(decoder, SECTION_ROW_SPREADS);
    struct table_spread spread = {0};

    if (!used--)
        return table_spread_of(row->weight / MAX(row->count, 1), row->count);
    spread.min_ns = get(decoder, SECTION_ROW_SPREADS);
    spread.max_ns = spread.min_ns + get(decoder, SECTION_ROW_SPREADS);
    for (size_t i = 0; i < SPREAD_BUCKETS; i++)
        if (used >> i & 1)
            spread.buckets[i] = get(decoder, SECTION_ROW_SPREADS);
    return spread;
}

static bool wishes_for_row(const struct decoder *decoder, const struct table_row *row) {
    return decoder->wishes.kinds >> decoder->table->events.items[row->key.event].kind & 1;
}

static void decode_wait_row(struct decoder *decoder, struct table_row *row) {
    struct table *table = decoder->table;
    uint64_t wait = get_change(decoder, SECTION_ROW_WAITS, decoder->last_wait);
    struct table_spread spread = decode_spread(decoder, row);

    row->key.wait = decoder->last_wait = below(decoder, wait, table->waits.count);
    row->spread = table->spreads.count;
    if (wishes_for_row(decoder, row) && allocated(decoder, vector_push(&table->spreads, spread)))
        allocated(decoder, vector_push(&table->rows, *row));
}

static void decode_row(struct decoder *decoder, uint32_t stack) {
    struct table *table = decoder->table;
    struct table_row row = {.key.stack = stack};
    uint64_t task = get_change(decoder, SECTION_ROW_TASKS, decoder->last_task);

    row.key.task = decoder->last_task = below(decoder, task, table->tasks.count);
    row.key.event = below(decoder, get(decoder, SECTION_ROW_EVENTS), table->events.count);
    row.key.flags = get(decoder, SECTION_ROW_FLAGS);
    if (!decoder->wishes.one_tick)
        row.key.tick = get(decoder, SECTION_ROW_TICKS);
    row.key.cpu =
        decoder->wishes.detail & DETAIL_CPU ? get(decoder, SECTION_ROW_CPUS) - 1 : TABLE_NO_CPU;
    row.count = get(decoder, SECTION_ROW_COUNTS);

    const struct event_units *units = &decoder->units.items[row.key.event];

    row.weight = get_change(decoder, SECTION_ROW_WEIGHTS, row.count * units->weight);
    if (table_row_is_wait(table, &row)) {
        decode_wait_row(decoder, &row);
        return;
    }
    row.cpu_ns = get_change(decoder, SECTION_ROW_CPU_TIMES, row.count * units->cpu_ns);

    size_t count = table->rows.count;

    if (count && memcmp(&table->rows.items[count - 1].key, &row.key, sizeof(row.key)) == 0) {
        struct table_row *last = &table->rows.items[count - 1];

        last->count += row.count;
        last->weight += row.weight;
        last->cpu_ns += row.cpu_ns;
    } else if (wishes_for_row(decoder, &row)) {
        allocated(decoder, vector_push(&table->rows, row));
    }
}

/* The node's position among the table's stacks, or 0 if it is not needed there. */
static uint32_t place_node(struct decoder *decoder, struct pending_node node, bool has_rows) {
    struct table *table = decoder->table;
    bool leaf_only = !(decoder->wishes.detail & DETAIL_CALLERS);

    if (node.frame == table->frames.count || (leaf_only && !has_rows))
        return 0;
    if (leaf_only && decoder->leaf_stacks[node.frame])
        return decoder->leaf_stacks[node.frame];
    if (!allocated(decoder, vector_push(&table->stacks, (struct table_stack){
                                                            leaf_only ? 0 : node.parent,
                                                            node.frame,
                                                        })))
        return 0;
    if (leaf_only)
        decoder->leaf_stacks[node.frame] = table->stacks.count - 1;
    return table->stacks.count - 1;
}

static void decode_node(struct decoder *decoder, struct pending_node node) {
    uint64_t shape = get(decoder, SECTION_NODE_SHAPES);
    uint64_t children = shape / SHAPE_RADIX, rows = shape % SHAPE_RADIX;
    uint32_t next = decoder->callee_starts[node.frame];
    uint32_t end = decoder->callee_starts[node.frame + 1];

    if (rows == SHAPE_MANY_ROWS)
        rows += get(decoder, SECTION_NODE_SHAPES);
    uint32_t stack = place_node(decoder, node, rows > 0);

    if (!require(decoder, children <= end - next) ||
        !require(decoder,
                 decoder->todo.count + children <= decoder->sections[SECTION_NODE_SHAPES].left) ||
        !allocated(decoder, vector_reserve(&decoder->todo, children)))
        return;
    for (; children; children--) {
        uint32_t spare = end - next - children;

        if (spare)
            next += below(decoder, get(decoder, SECTION_NODE_CHOICES), spare + 1);
        decoder->todo.items[decoder->todo.count++] =
            (struct pending_node){decoder->callees.items[next++], stack};
    }
    for (; rows && !decoder->error; rows--)
        decode_row(decoder, stack);
}

static void decode_tree(struct decoder *decoder) {
    struct table *table = decoder->table;

    allocated(decoder, vector_reserve(&table->rows, decoder->sections[SECTION_ROW_EVENTS].left));
    allocated(decoder, vector_push(&decoder->todo, (struct pending_node){table->frames.count, 0}));
    while (decoder->todo.count && !decoder->error)
        decode_node(decoder, decoder->todo.items[--decoder->todo.count]);
    require(decoder, !has_more(decoder, SECTION_NODE_SHAPES));
    require(decoder, !has_more(decoder, SECTION_ROW_COUNTS));
}

int codec_decode(const void *bytes, size_t size, struct codec_wishes wishes, struct table **table) {
    CLEANUP(decoder_release) struct decoder decoder = {.wishes = wishes};
    unsigned long long raw_size = ZSTD_getFrameContentSize(bytes, size);

    if (!raw_size || raw_size > CODEC_MAX_RAW_BYTES)
        return -EBADMSG;
    AUTO_FREE void *raw = malloc(raw_size);

    decoder.table = table_new(0, 1);
    if (!raw || !decoder.table)
        return -ENOMEM;
    size_t result = ZSTD_decompress(raw, raw_size, bytes, size);

    if (result != raw_size)
        return ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation ? -ENOMEM : -EBADMSG;

    decode_directory(&decoder, cursor_over(raw, raw_size));
    decode_header(&decoder);
    decode_files(&decoder);
    decode_frames(&decoder);
    decode_tasks(&decoder);
    decode_events_and_waits(&decoder);
    decode_callees(&decoder);
    decode_tree(&decoder);
    if (decoder.error)
        return decoder.error;
    table_seal(decoder.table);
    *table = TAKE_PTR(decoder.table);
    return 0;
}
