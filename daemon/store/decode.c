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

struct block_decoder {
    struct table *table;
    ZSTD_DCtx *zstd;
    struct buffer input;
    VECTOR(uint8_t) raw;
    VECTOR(struct event_units) units;
    VECTOR(uint32_t) callees;
    VECTOR(uint32_t) callee_starts; /* by frame; the root comes after the last frame */
    VECTOR(uint32_t) leaf_stacks;   /* by frame, where callers are not wanted */
    VECTOR(struct pending_node) todo;

    struct codec_wishes wishes;
    int error;

    /* Of the current part. Its own frames, stacks and waits come after these in the table. */
    struct cursor sections[SECTION_COUNT];
    uint32_t frames_before, stacks_before, waits_before;
    uint32_t last_task, last_wait;
};

struct block_decoder *block_decoder_new(void) {
    CLEANUP(block_decoder_freep) struct block_decoder *decoder = calloc(1, sizeof(*decoder));

    if (!decoder)
        return NULL;
    decoder->table = table_new(0, 1);
    decoder->zstd = ZSTD_createDCtx();
    return decoder->table && decoder->zstd ? TAKE_PTR(decoder) : NULL;
}

void block_decoder_free(struct block_decoder *decoder) {
    if (!decoder)
        return;
    table_unref(decoder->table);
    ZSTD_freeDCtx(decoder->zstd);
    buffer_release(&decoder->input);
    vector_release(&decoder->raw);
    vector_release(&decoder->units);
    vector_release(&decoder->callees);
    vector_release(&decoder->callee_starts);
    vector_release(&decoder->leaf_stacks);
    vector_release(&decoder->todo);
    free(decoder);
}

struct buffer *block_decoder_input(struct block_decoder *decoder) {
    buffer_truncate(&decoder->input, 0);
    return &decoder->input;
}

/* Leaves the table with its "none" entries alone, and all the memory in place. */
static void decoder_reset(struct block_decoder *decoder, struct codec_wishes wishes) {
    struct table *table = decoder->table;

    string_pool_release(&table->strings);
    table->files.count = table->frames.count = table->stacks.count = table->tasks.count = 1;
    table->events.count = table->waits.count = table->spreads.count = 1;
    table->covered.count = table->rows.count = table->counters.count = 0;
    decoder->units.count = decoder->todo.count = 0;
    decoder->wishes = wishes;
    decoder->error = 0;
}

/* The first error stays. After it, values are harmless and loops end. */
static bool require(struct block_decoder *decoder, bool condition) {
    if (!condition && !decoder->error)
        decoder->error = -EBADMSG;
    return condition;
}

static bool allocated(struct block_decoder *decoder, int result) {
    if (result < 0 && !decoder->error)
        decoder->error = -ENOMEM;
    return result >= 0;
}

static bool has_more(const struct block_decoder *decoder, enum section section) {
    return !decoder->error && decoder->sections[section].left;
}

__attribute__((noinline)) static uint64_t get_long(struct block_decoder *decoder,
                                                   enum section section, bool is_signed) {
    struct cursor *cursor = &decoder->sections[section];
    uint64_t value = is_signed ? (uint64_t)cursor_sleb128(cursor) : cursor_uleb128(cursor);

    require(decoder, !cursor->failed);
    return value;
}

/* For sections whose numbers nearly all take one byte. */
static inline uint64_t get(struct block_decoder *decoder, enum section section) {
    struct cursor *cursor = &decoder->sections[section];

    if (__builtin_expect(!cursor->left || *cursor->at >= 0x80, 0))
        return get_long(decoder, section, false);
    cursor->left--;
    return *cursor->at++;
}

/* For those that mix lengths, where a branch on each byte would often be mispredicted. */
static inline uint64_t get_mixed(struct block_decoder *decoder, enum section section,
                                 bool is_signed) {
    struct cursor *cursor = &decoder->sections[section];
    uint32_t word, size, bits;

    if (__builtin_expect(cursor->left < sizeof(word), 0))
        return get_long(decoder, section, is_signed);
    memcpy(&word, cursor->at, sizeof(word));
    if (__builtin_expect(!(~word & 0x808080), 0))
        return get_long(decoder, section, is_signed);
    size = __builtin_ctz(~word & 0x808080) / 8 + 1;
    cursor->at += size;
    cursor->left -= size;
    bits = ((word & 0x7f) | (word >> 1 & 0x3f80) | (word >> 2 & 0x1fc000)) << (32 - 7 * size);
    return is_signed ? (uint64_t)(int64_t)((int32_t)bits >> (32 - 7 * size))
                     : bits >> (32 - 7 * size);
}

static inline uint64_t get_change(struct block_decoder *decoder, enum section section,
                                  uint64_t expected) {
    struct cursor *cursor = &decoder->sections[section];

    if (__builtin_expect(!cursor->left || *cursor->at >= 0x80, 0))
        return expected + get_long(decoder, section, true);
    cursor->left--;
    return expected + (*cursor->at++ ^ 0x40) - 0x40;
}

static inline uint32_t below(struct block_decoder *decoder, uint64_t value, uint64_t limit) {
    return require(decoder, value < limit) ? value : 0;
}

static uint32_t as_string(struct block_decoder *decoder, uint64_t value) {
    return below(decoder, value, string_pool_count(&decoder->table->strings));
}

/* The position in the table of what has a `number` in the current part. */
#define POSITION(decoder, items, number)                                                           \
    position_after(                                                                                \
        (decoder)->items##_before,                                                                 \
        below(decoder, number, (decoder)->table->items.count - (decoder)->items##_before))

static inline uint32_t position_after(uint32_t before, uint32_t number) {
    return number ? before + number : 0;
}

/* With "none". The root has this number. */
static inline uint32_t part_frame_count(const struct block_decoder *decoder) {
    return decoder->table->frames.count - decoder->frames_before;
}

/* Takes the sections of the head or of a part from `raw`. */
static void decode_directory(struct block_decoder *decoder, struct cursor raw) {
    struct cursor directory = raw;

    memset(decoder->sections, 0, sizeof(decoder->sections));
    while (cursor_uleb128(&raw))
        cursor_uleb128(&raw);
    for (uint64_t tag; (tag = cursor_uleb128(&directory));) {
        struct cursor section = cursor_split(&raw, cursor_uleb128(&directory));

        if (tag < SECTION_FIRST_OPTIONAL && require(decoder, tag < SECTION_COUNT))
            decoder->sections[tag] = section;
    }
    require(decoder, !raw.failed);
}

static void decode_header(struct block_decoder *decoder) {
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

        counter.tick = get(decoder, SECTION_COUNTERS) * !decoder->wishes.one_tick;
        counter.name = as_string(decoder, get(decoder, SECTION_COUNTERS));
        counter.value = get(decoder, SECTION_COUNTERS);
        allocated(decoder, vector_push(&table->counters, counter));
    }
}

static void decode_files(struct block_decoder *decoder) {
    struct cursor *cursor = &decoder->sections[SECTION_FILES];

    while (has_more(decoder, SECTION_FILES)) {
        struct table_file file = {0};
        struct file_identity *identity = &file.identity;
        bool has_hash = true;

        identity->kind = below(decoder, get(decoder, SECTION_FILES), FILE_KIND_COUNT);
        file.path = as_string(decoder, get(decoder, SECTION_FILES));
        if (file_is_function(identity)) {
            uint64_t line_and_code;

            file.function = as_string(decoder, get(decoder, SECTION_FILES));
            line_and_code = get(decoder, SECTION_FILES);
            file.first_line = line_and_code >> 1;
            has_hash = line_and_code & 1;
        }
        if (has_hash) {
            cursor_copy(cursor, identity->hash, FILE_HASH_SIZE);
            identity->build_id_size =
                below(decoder, get(decoder, SECTION_FILES), FILE_BUILD_ID_SIZE + 1);
            cursor_copy(cursor, identity->build_id, identity->build_id_size);
        }
        require(decoder, !cursor->failed);
        allocated(decoder, vector_push(&decoder->table->files, file));
    }
}

static void decode_frames(struct block_decoder *decoder) {
    struct table *table = decoder->table;

    allocated(decoder, vector_reserve(&table->frames, decoder->sections[SECTION_FRAME_FLAGS].left));
    while (has_more(decoder, SECTION_FRAMES)) {
        uint32_t file = below(decoder, get(decoder, SECTION_FRAMES), table->files.count);
        uint64_t count = get(decoder, SECTION_FRAMES), offset = 0;
        struct table_frame *frames = table->frames.items + table->frames.count;

        if (!require(decoder, count <= decoder->sections[SECTION_FRAME_FLAGS].left))
            return;
        for (size_t i = 0; i < count; i++) {
            offset += get_mixed(decoder, SECTION_FRAMES, false);
            frames[i] = (struct table_frame){offset, file, get(decoder, SECTION_FRAME_FLAGS)};
        }
        table->frames.count += count;
    }
}

static void decode_tasks(struct block_decoder *decoder) {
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
        /* Format 1 has no such section. */
        if (has_more(decoder, SECTION_TASK_BUILDS))
            task.build = as_string(decoder, get_change(decoder, SECTION_TASK_BUILDS, task.build));
        allocated(decoder, vector_push(&decoder->table->tasks, task));
    }
}

static void decode_events(struct block_decoder *decoder) {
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
}

static void decode_waits(struct block_decoder *decoder) {
    struct table *table = decoder->table;

    for (struct table_wait wait = {0}; has_more(decoder, SECTION_WAITS);) {
        wait.address = get_change(decoder, SECTION_WAITS, wait.address);
        wait.type = get(decoder, SECTION_WAITS);
        wait.name = as_string(decoder, get(decoder, SECTION_WAITS));
        wait.symbol = POSITION(decoder, frames, get(decoder, SECTION_WAITS));
        wait.owner = below(decoder, get(decoder, SECTION_WAITS), table->tasks.count);
        allocated(decoder, vector_push(&table->waits, wait));
    }
}

/* Comes after the tree, whose nodes it names. Format 1 has no such section. */
static void decode_wait_details(struct block_decoder *decoder) {
    struct table *table = decoder->table;

    for (size_t i = decoder->waits_before + 1;
         i < table->waits.count && has_more(decoder, SECTION_WAIT_DETAILS); i++) {
        struct table_wait *wait = &table->waits.items[i];
        uint64_t node;

        wait->reason = below(decoder, get(decoder, SECTION_WAIT_DETAILS), REASON_COUNT);
        node = get(decoder, SECTION_WAIT_DETAILS);
        if (decoder->wishes.detail & DETAIL_CALLERS)
            wait->owner_stack = POSITION(decoder, stacks, node);
    }
}

static void decode_callees(struct block_decoder *decoder) {
    size_t frames = part_frame_count(decoder);
    /* In format 1, each count comes before its list. */
    enum section counts =
        has_more(decoder, SECTION_CALLEE_COUNTS) ? SECTION_CALLEE_COUNTS : SECTION_CALLEES;
    uint32_t first = 0, total = 0;

    if (decoder->error ||
        !allocated(decoder,
                   vector_reserve(&decoder->callee_starts, frames + 2)
                       ?: vector_reserve(&decoder->leaf_stacks, frames)
                       ?: vector_reserve(&decoder->callees, decoder->sections[SECTION_CALLEES].left)))
        return;
    uint32_t *callees = decoder->callees.items, *starts = decoder->callee_starts.items;

    memset(decoder->leaf_stacks.items, 0, frames * sizeof(*decoder->leaf_stacks.items));
    starts[0] = 0;
    for (size_t caller = 0; caller <= frames; starts[++caller] = total) {
        uint64_t count = get(decoder, counts);

        if (!count)
            continue;
        if (!require(decoder, count <= decoder->sections[SECTION_CALLEES].left) || decoder->error)
            return;
        uint32_t frame = first =
            below(decoder, first + get_mixed(decoder, SECTION_CALLEES, true), frames);

        for (callees[total++] = frame; --count; callees[total++] = frame)
            frame = below(decoder, get_mixed(decoder, SECTION_CALLEES, false) + frame + 1, frames);
    }
}

static struct table_spread even_spread(const struct table_row *row) {
    return table_spread_of(row->weight / MAX(row->count, 1), row->count);
}

static void decode_extremes(struct block_decoder *decoder, enum section section,
                            struct table_spread *spread) {
    spread->min_ns = get_mixed(decoder, section, false);
    spread->max_ns = spread->min_ns + get_mixed(decoder, section, false);
}

static void decode_format_1_spread(struct block_decoder *decoder, const struct table_row *row,
                                   struct table_spread *spread) {
    uint64_t used = get(decoder, SECTION_ROW_SPREADS);

    *spread = used ? (struct table_spread){0} : even_spread(row);
    if (!require(decoder, used <= 1ULL << SPREAD_BUCKETS) || !used--)
        return;
    decode_extremes(decoder, SECTION_ROW_SPREADS, spread);
    for (; used; used &= used - 1)
        spread->buckets[__builtin_ctzll(used)] = get(decoder, SECTION_ROW_SPREADS);
}

static void decode_spread(struct block_decoder *decoder, const struct table_row *row,
                          struct table_spread *spread) {
    uint32_t form =
        below(decoder, get(decoder, SECTION_SPREAD_FORMS), SPREAD_FROM + SPREAD_BUCKETS);
    uint64_t left = row->count, used;

    *spread = form == SPREAD_EVEN ? even_spread(row) : (struct table_spread){0};
    if (form < SPREAD_FROM)
        return;
    used = (get_mixed(decoder, SECTION_SPREAD_MASKS, false) << 1 | 1) << (form - SPREAD_FROM);
    if (!require(decoder, used < 1ULL << SPREAD_BUCKETS))
        return;
    spread->min_ns = used & -used;
    for (; used & (used - 1); used &= used - 1)
        left -= spread->buckets[__builtin_ctzll(used)] = get(decoder, SECTION_SPREAD_COUNTS);
    spread->buckets[__builtin_ctzll(used)] = get_change(decoder, SECTION_SPREAD_RESTS, left);
    spread->max_ns = 2 * used - 1;
    if (event_kinds[decoder->table->events.items[row->key.event].kind].has_lock)
        decode_extremes(decoder, SECTION_SPREAD_EXTREMES, spread);
}

static bool wishes_for_kind(const struct block_decoder *decoder, enum event_kind kind) {
    return decoder->wishes.kinds >> kind & 1;
}

/* A bit for each group of tasks. */
static unsigned wished_groups(struct block_decoder *decoder) {
    const struct task_test *test = &decoder->wishes.tasks;
    unsigned groups = 0;

    VECTOR_FOREACH (task, &decoder->table->tasks) {
        unsigned group = has_more(decoder, SECTION_TASK_GROUPS)
                             ? below(decoder, get(decoder, SECTION_TASK_GROUPS), CODEC_GROUPS)
                             : 0;

        if (!(groups >> group & 1) &&
            (!test->passes || test->passes(decoder->table, task, test->userdata)))
            groups |= 1U << group;
    }
    return groups;
}

static void decode_wait_row(struct block_decoder *decoder, struct table_row *row) {
    struct table *table = decoder->table;
    uint64_t wait = get_change(decoder, SECTION_ROW_WAITS, decoder->last_wait);
    bool has_spread = table_row_is_wait(table, row) && !decoder->wishes.no_spreads;

    decoder->last_wait = wait;
    row->key.wait = POSITION(decoder, waits, wait);
    if (has_spread && allocated(decoder, vector_reserve(&table->spreads, 1))) {
        row->spread = table->spreads.count++;
        (has_more(decoder, SECTION_ROW_SPREADS) ? decode_format_1_spread : decode_spread)(
            decoder, row, &table->spreads.items[row->spread]);
    }
    if (wishes_for_kind(decoder, table->events.items[row->key.event].kind))
        allocated(decoder, vector_push(&table->rows, *row));
    else if (row->spread)
        table->spreads.count--;
}

/* `last` is the node's previous row, or NULL. Returns the row that the next one may add to. */
static inline struct table_row *decode_row(struct block_decoder *decoder, uint32_t stack,
                                           struct table_row *last) {
    struct table *table = decoder->table;
    uint64_t moved = get_change(decoder, SECTION_ROW_TASKS, decoder->last_task);
    uint32_t task = decoder->last_task = below(decoder, moved, table->tasks.count);
    uint32_t event = below(decoder, get(decoder, SECTION_ROW_EVENTS), table->events.count);
    uint16_t flags = get(decoder, SECTION_ROW_FLAGS);
    uint32_t tick = decoder->wishes.one_tick ? 0 : get(decoder, SECTION_ROW_TICKS);
    uint16_t cpu =
        decoder->wishes.detail & DETAIL_CPU ? get(decoder, SECTION_ROW_CPUS) - 1 : TABLE_NO_CPU;
    uint64_t count = get(decoder, SECTION_ROW_COUNTS);
    const struct event_units *units = &decoder->units.items[event];
    uint64_t weight = get_change(decoder, SECTION_ROW_WEIGHTS, count * units->weight);
    enum event_kind kind = table->events.items[event].kind;
    struct table_key key = {tick, event, task, stack, .cpu = cpu, .flags = flags};

    if (event_kind_is_wait(kind) || event_kinds[kind].is_level) {
        decode_wait_row(decoder, &(struct table_row){key, count, weight, {0}});
        return NULL;
    }
    uint64_t cpu_ns = get_change(decoder, SECTION_ROW_CPU_TIMES, count * units->cpu_ns);

    if (last && last->key.task == task && last->key.event == event && last->key.tick == tick &&
        last->key.cpu == cpu && last->key.flags == flags) {
        last->count += count;
        last->weight += weight;
        last->cpu_ns += cpu_ns;
        return last;
    }
    if (!wishes_for_kind(decoder, kind) ||
        !allocated(decoder,
                   vector_push(&table->rows, (struct table_row){key, count, weight, {cpu_ns}})))
        return NULL;
    return &table->rows.items[table->rows.count - 1];
}

/* The node's position among the table's stacks, or 0 if it is not needed there. */
static uint32_t place_node(struct block_decoder *decoder, struct pending_node node, bool has_rows) {
    struct table *table = decoder->table;
    bool leaf_only = !(decoder->wishes.detail & DETAIL_CALLERS);

    if (node.frame == part_frame_count(decoder) || (leaf_only && !has_rows))
        return 0;
    if (leaf_only && decoder->leaf_stacks.items[node.frame])
        return decoder->leaf_stacks.items[node.frame];
    if (!allocated(decoder, vector_push(&table->stacks,
                                        (struct table_stack){
                                            leaf_only ? 0 : node.parent,
                                            position_after(decoder->frames_before, node.frame),
                                        })))
        return 0;
    if (leaf_only)
        decoder->leaf_stacks.items[node.frame] = table->stacks.count - 1;
    return table->stacks.count - 1;
}

static void decode_node(struct block_decoder *decoder, struct pending_node node) {
    uint64_t shape = get(decoder, SECTION_NODE_SHAPES);
    uint64_t children = shape / SHAPE_RADIX, rows = shape % SHAPE_RADIX;
    uint32_t next = decoder->callee_starts.items[node.frame];
    uint32_t end = decoder->callee_starts.items[node.frame + 1];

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
            next += below(decoder, get_mixed(decoder, SECTION_NODE_CHOICES, false), spare + 1);
        decoder->todo.items[decoder->todo.count++] =
            (struct pending_node){decoder->callees.items[next++], stack};
    }
    for (struct table_row *last = NULL; rows && !decoder->error; rows--)
        last = decode_row(decoder, stack, last);
}

static void decode_tree(struct block_decoder *decoder) {
    allocated(decoder,
              vector_reserve(&decoder->table->rows, decoder->sections[SECTION_ROW_EVENTS].left));
    allocated(decoder,
              vector_push(&decoder->todo, (struct pending_node){part_frame_count(decoder), 0}));
    while (decoder->todo.count && !decoder->error)
        decode_node(decoder, decoder->todo.items[--decoder->todo.count]);
    require(decoder, !has_more(decoder, SECTION_NODE_SHAPES));
    require(decoder, !has_more(decoder, SECTION_ROW_COUNTS));
}

static void decode_part(struct block_decoder *decoder) {
    const struct table *table = decoder->table;

    if (!has_more(decoder, SECTION_NODE_SHAPES))
        return;
    decoder->frames_before = table->frames.count - 1;
    decoder->stacks_before = table->stacks.count - 1;
    decoder->waits_before = table->waits.count - 1;
    decoder->last_task = decoder->last_wait = 0;
    decode_frames(decoder);
    decode_waits(decoder);
    decode_callees(decoder);
    decode_tree(decoder);
    decode_wait_details(decoder);
}

/* Steps over the next zstd frame. */
static struct cursor next_frame(struct block_decoder *decoder, struct cursor *frames) {
    struct cursor frame =
        cursor_split(frames, ZSTD_findFrameCompressedSize(frames->at, frames->left));

    require(decoder, !frames->failed);
    return frame;
}

/* Replaces the sections by those in a frame. */
static void open_frame(struct block_decoder *decoder, struct cursor frame) {
    unsigned long long size = ZSTD_getFrameContentSize(frame.at, frame.left);
    size_t result;

    if (decoder->error || !require(decoder, size && size <= CODEC_MAX_RAW_BYTES) ||
        !allocated(decoder, vector_reserve(&decoder->raw, size)))
        return;
    result = ZSTD_decompressDCtx(decoder->zstd, decoder->raw.items, size, frame.at, frame.left);
    if (allocated(decoder, -(ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation)) &&
        require(decoder, result == size))
        decode_directory(decoder, cursor_over(decoder->raw.items, size));
}

static void decode_parts(struct block_decoder *decoder, struct cursor frames, unsigned groups) {
    uint64_t parts[EVENT_KIND_COUNT * CODEC_GROUPS];
    size_t count = 0;

    while (has_more(decoder, SECTION_PARTS) && require(decoder, count < ARRAY_SIZE(parts)))
        parts[count++] = get(decoder, SECTION_PARTS);
    /* In format 1 the head is the only part. */
    decode_part(decoder);
    for (size_t i = 0; i < count; i++) {
        struct cursor frame = next_frame(decoder, &frames);

        if (parts[i] / CODEC_GROUPS & decoder->wishes.kinds &&
            groups >> parts[i] % CODEC_GROUPS & 1) {
            open_frame(decoder, frame);
            decode_part(decoder);
        }
    }
    require(decoder, !frames.left);
}

int block_decoder_run(struct block_decoder *decoder, const void *bytes, size_t size,
                      struct codec_wishes wishes, const struct table **table) {
    struct cursor frames = cursor_over(bytes, size);
    unsigned groups;

    decoder_reset(decoder, wishes);
    open_frame(decoder, next_frame(decoder, &frames));
    if (decoder->error)
        return decoder->error;
    decode_header(decoder);
    decode_tasks(decoder);
    decode_events(decoder);
    groups = wishes.kinds ? wished_groups(decoder) : 0;
    if (groups) {
        decode_files(decoder);
        decode_parts(decoder, frames, groups);
    }
    if (!decoder->error)
        *table = decoder->table;
    return decoder->error;
}

int codec_decode(const void *bytes, size_t size, struct codec_wishes wishes, struct table **table) {
    CLEANUP(block_decoder_freep) struct block_decoder *decoder = block_decoder_new();
    const struct table *decoded;
    int r = decoder ? block_decoder_run(decoder, bytes, size, wishes, &decoded) : -ENOMEM;

    if (r < 0)
        return r;
    table_seal(decoder->table);
    *table = TAKE_PTR(decoder->table);
    return 0;
}
