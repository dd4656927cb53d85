/*
 * Most of a table is its tree of stacks, so the encoding is built around that. Frames are sorted,
 * which makes their offsets small differences. Each frame lists the frames that follow it anywhere
 * in the tree, and a node is a choice from its parent's list: usually the only one, which costs
 * nothing. Rows follow the order of the nodes, so they need not name their stack. Every field has a
 * section of its own, which gives zstd runs of like values.
 *
 * A query wants few kinds of rows, and most rows are waits. So after a head with what all share,
 * each set of kinds has a *part*, with a tree and a zstd frame of its own, that a reader can skip.
 * Many queries also want one service, so the programs with the most rows have parts of their own.
 */

#include <zstd.h>

#include "daemon/store/codec.h"
#include "daemon/store/part.h"

/* A smaller section is not worth entropy tables of its own. */
#define FLUSH_BYTES 512

DEFINE_CLEANUP(ZSTD_CCtx *, ZSTD_freeCCtx)

/* Items sorted by a small key: those with key k are from order[starts[k]] up to the next key's. */
struct grouping {
    uint32_t *order;
    uint32_t *starts;
};

/* Of the head, or of one part. */
struct encoder {
    const struct table *table;
    struct buffer sections[SECTION_COUNT]; /* section 0 is the directory of the others */
    uint32_t *frame_numbers;               /* by position in the table */
    uint32_t *node_numbers;                /* likewise: the order in which the nodes are written */
    uint32_t *callee_counts;               /* by frame number; the root's is last */
    uint32_t *choices;                     /* by node: its frame's place in its parent's list */
    const struct event_units *units;
    struct grouping children, rows; /* by node */
    uint32_t last_task, last_wait;
};

static void grouping_release(struct grouping *grouping) {
    free(grouping->order);
    free(grouping->starts);
}

static void encoder_release(struct encoder *encoder) {
    for (size_t i = 0; i < SECTION_COUNT; i++)
        buffer_release(&encoder->sections[i]);
    free(encoder->frame_numbers);
    free(encoder->node_numbers);
    free(encoder->callee_counts);
    free(encoder->choices);
    grouping_release(&encoder->children);
    grouping_release(&encoder->rows);
}

static void put(struct encoder *encoder, enum section section, uint64_t value) {
    buffer_append_uleb128(&encoder->sections[section], value);
}

/* Differences wrap around, so that every pair of values has one. */
static void put_change(struct encoder *encoder, enum section section, uint64_t value,
                       uint64_t expected) {
    buffer_append_sleb128(&encoder->sections[section], (int64_t)(value - expected));
}

/* A stable counting sort of `items`, or of 0 to count - 1 if that is NULL. */
static int group_by(const struct encoder *encoder, const uint32_t *items, size_t count,
                    uint32_t (*key_of)(const struct encoder *, uint32_t), size_t key_count,
                    struct grouping *out) {
    out->order = calloc(count + 1, sizeof(*out->order));
    out->starts = calloc(key_count + 2, sizeof(*out->starts));
    if (!out->order || !out->starts)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        out->starts[key_of(encoder, items ? items[i] : i) + 2]++;
    for (size_t key = 2; key < key_count + 2; key++)
        out->starts[key] += out->starts[key - 1];
    for (uint32_t i = 0; i < count; i++) {
        uint32_t item = items ? items[i] : i;

        out->order[out->starts[key_of(encoder, item) + 1]++] = item;
    }
    return 0;
}

static uint32_t frame_of_node(const struct encoder *encoder, uint32_t node) {
    const struct table *table = encoder->table;

    return node ? encoder->frame_numbers[table->stacks.items[node].frame] : table->frames.count;
}

static uint32_t parent_of_node(const struct encoder *encoder, uint32_t node) {
    return encoder->table->stacks.items[node].parent;
}

static uint32_t caller_of_node(const struct encoder *encoder, uint32_t node) {
    return frame_of_node(encoder, parent_of_node(encoder, node));
}

static uint32_t node_of_row(const struct encoder *encoder, uint32_t row) {
    return encoder->table->rows.items[row].key.stack;
}

static void encode_header(struct encoder *encoder) {
    const struct table *table = encoder->table;
    uint64_t last_ns = table->start_ns;

    put(encoder, SECTION_HEADER, table->start_ns);
    put(encoder, SECTION_HEADER, table->tick_ns);
    put(encoder, SECTION_HEADER, table->dropped);
    VECTOR_FOREACH (span, &table->covered) {
        put_change(encoder, SECTION_HEADER, span->start_ns, last_ns);
        put(encoder, SECTION_HEADER, span->end_ns - span->start_ns);
        last_ns = span->end_ns;
    }
    for (uint32_t id = 1; id < string_pool_count(&table->strings); id++) {
        const char *text = table_string(table, id);

        buffer_append(&encoder->sections[SECTION_STRINGS], text, strlen(text) + 1);
    }
    VECTOR_FOREACH (counter, &table->counters) {
        put(encoder, SECTION_COUNTERS, counter->tick);
        put(encoder, SECTION_COUNTERS, counter->name);
        put(encoder, SECTION_COUNTERS, counter->value);
    }
}

static void encode_files(struct encoder *encoder) {
    struct buffer *out = &encoder->sections[SECTION_FILES];

    for (size_t i = 1; i < encoder->table->files.count; i++) {
        const struct table_file *file = &encoder->table->files.items[i];
        size_t build_id_size = MIN(file->identity.build_id_size, FILE_BUILD_ID_SIZE);

        put(encoder, SECTION_FILES, file->identity.kind);
        put(encoder, SECTION_FILES, file->path);
        if (file_is_function(&file->identity)) {
            static const uint8_t no_code[FILE_HASH_SIZE];
            bool has_code = memcmp(file->identity.hash, no_code, FILE_HASH_SIZE);

            put(encoder, SECTION_FILES, file->function);
            put(encoder, SECTION_FILES, (uint64_t)file->first_line << 1 | has_code);
            if (!has_code)
                continue;
        }
        buffer_append(out, file->identity.hash, FILE_HASH_SIZE);
        put(encoder, SECTION_FILES, build_id_size);
        buffer_append(out, file->identity.build_id, build_id_size);
    }
}

struct numbered_frame {
    struct table_frame frame;
    uint32_t position;
};

static int compare_frames(const void *left, const void *right) {
    const struct table_frame *a = left, *b = right;

    return COMPARE(a->file, b->file) ?: COMPARE(a->offset, b->offset) ?: COMPARE(a->flags, b->flags);
}

static int encode_frames(struct encoder *encoder) {
    size_t count = encoder->table->frames.count;
    AUTO_FREE struct numbered_frame *sorted = calloc(count, sizeof(*sorted));

    encoder->frame_numbers = calloc(count, sizeof(*encoder->frame_numbers));
    if (!sorted || !encoder->frame_numbers)
        return -ENOMEM;
    for (uint32_t i = 0; i < count; i++)
        sorted[i] = (struct numbered_frame){encoder->table->frames.items[i], i};
    qsort(sorted + 1, count - 1, sizeof(*sorted), compare_frames);

    for (size_t first = 1, end = 1; first < count; first = end) {
        while (end < count && sorted[end].frame.file == sorted[first].frame.file)
            end++;
        put(encoder, SECTION_FRAMES, sorted[first].frame.file);
        put(encoder, SECTION_FRAMES, end - first);
        for (size_t i = first; i < end; i++) {
            uint64_t last_offset = i > first ? sorted[i - 1].frame.offset : 0;

            put(encoder, SECTION_FRAMES, sorted[i].frame.offset - last_offset);
            put(encoder, SECTION_FRAME_FLAGS, sorted[i].frame.flags);
            encoder->frame_numbers[sorted[i].position] = i;
        }
    }
    return 0;
}

static void encode_tasks(struct encoder *encoder) {
    const struct table *table = encoder->table;
    struct table_task last = {0};

    for (size_t i = 1; i < table->tasks.count; i++) {
        const struct table_task *task = &table->tasks.items[i];

        put_change(encoder, SECTION_TASKS, task->start_ns, last.start_ns);
        put_change(encoder, SECTION_TASKS, task->pid, last.pid);
        put(encoder, SECTION_TASKS, task->tid != 0);
        if (task->tid)
            put_change(encoder, SECTION_TASKS, task->tid, task->pid);
        put(encoder, SECTION_TASKS, task->uid);
        put(encoder, SECTION_TASKS, task->flags);
        put(encoder, SECTION_TASKS, task->comm);
        put(encoder, SECTION_TASKS, task->cgroup);
        put_change(encoder, SECTION_TASKS, task->cmdline, last.cmdline);
        put_change(encoder, SECTION_TASKS, task->ancestors, last.ancestors);
        put_change(encoder, SECTION_TASK_BUILDS, task->build, last.build);
        last = *task;
    }
}

/* Comes after the tree, whose nodes it names. */
static void encode_waits(struct encoder *encoder) {
    const struct table *table = encoder->table;
    uint64_t last_address = 0;

    for (size_t i = 1; i < table->waits.count; i++) {
        const struct table_wait *wait = &table->waits.items[i];

        put_change(encoder, SECTION_WAITS, wait->address, last_address);
        put(encoder, SECTION_WAITS, wait->type);
        put(encoder, SECTION_WAITS, wait->name);
        put(encoder, SECTION_WAITS, encoder->frame_numbers[wait->symbol]);
        put(encoder, SECTION_WAITS, wait->owner);
        put(encoder, SECTION_WAIT_DETAILS, wait->reason);
        put(encoder, SECTION_WAIT_DETAILS, encoder->node_numbers[wait->owner_stack]);
        last_address = wait->address;
    }
}

static int encode_events(struct encoder *encoder, struct event_units *usual) {
    const struct table *table = encoder->table;
    AUTO_FREE size_t *leads = calloc(table->events.count, sizeof(*leads));

    if (!leads || !usual)
        return -ENOMEM;
    /* A majority vote, since a mean would match no row once the rate has changed. */
    VECTOR_FOREACH (row, &table->rows) {
        struct event_units *units = &usual[row->key.event];
        size_t *lead = &leads[row->key.event];

        if (!row->count || table_row_is_wait(table, row))
            continue;
        if (!*lead)
            *units = (struct event_units){row->weight / row->count, row->cpu_ns / row->count};
        *lead = units->weight == row->weight / row->count ? *lead + 1 : *lead - 1;
    }
    usual[0] = (struct event_units){0};
    for (size_t i = 1; i < table->events.count; i++) {
        put(encoder, SECTION_EVENTS, table->events.items[i].name);
        put(encoder, SECTION_EVENTS, table->events.items[i].kind);
        put(encoder, SECTION_EVENTS, table->events.items[i].flags);
        put(encoder, SECTION_EVENTS, usual[i].weight);
        put(encoder, SECTION_EVENTS, usual[i].cpu_ns);
    }
    return 0;
}

/* `nodes` are those whose parent has the frame `caller`, sorted by their own frames. */
static void encode_callees_of(struct encoder *encoder, uint32_t caller, const uint32_t *nodes,
                              size_t count, uint32_t *last_first) {
    uint32_t distinct = 0;

    for (size_t i = 0; i < count; i++) {
        distinct += !i || frame_of_node(encoder, nodes[i]) != frame_of_node(encoder, nodes[i - 1]);
        encoder->choices[nodes[i]] = distinct - 1;
    }
    encoder->callee_counts[caller] = distinct;
    put(encoder, SECTION_CALLEE_COUNTS, distinct);
    for (size_t i = 0; i < count; i++) {
        uint32_t frame = frame_of_node(encoder, nodes[i]);

        if (!i) {
            put_change(encoder, SECTION_CALLEES, frame, *last_first);
            *last_first = frame;
        } else if (frame != frame_of_node(encoder, nodes[i - 1])) {
            put(encoder, SECTION_CALLEES, frame - frame_of_node(encoder, nodes[i - 1]) - 1);
        }
    }
}

static int encode_callees(struct encoder *encoder) {
    size_t nodes = encoder->table->stacks.count, callers = encoder->table->frames.count + 1;
    CLEANUP(grouping_release) struct grouping by_frame = {0}, by_caller = {0};
    uint32_t last_first = 0;

    encoder->choices = calloc(nodes, sizeof(*encoder->choices));
    encoder->callee_counts = calloc(callers, sizeof(*encoder->callee_counts));
    /* The root sorts last by frame, and the later sorts leave it out. */
    if (!encoder->choices || !encoder->callee_counts ||
        group_by(encoder, NULL, nodes, frame_of_node, callers, &by_frame) < 0 ||
        group_by(encoder, by_frame.order, nodes - 1, caller_of_node, callers, &by_caller) < 0 ||
        group_by(encoder, by_frame.order, nodes - 1, parent_of_node, nodes, &encoder->children) < 0)
        return -ENOMEM;
    for (uint32_t caller = 0; caller < callers; caller++)
        encode_callees_of(encoder, caller, by_caller.order + by_caller.starts[caller],
                          by_caller.starts[caller + 1] - by_caller.starts[caller], &last_first);
    return 0;
}

static void encode_spread(struct encoder *encoder, const struct table_row *row) {
    const struct table_spread *spread = &encoder->table->spreads.items[row->spread];
    struct table_spread even = table_spread_of(row->weight / MAX(row->count, 1), row->count);
    bool has_extremes = event_kinds[encoder->table->events.items[row->key.event].kind].has_lock;
    uint64_t used = 0, left = row->count;

    if (memcmp(spread->buckets, even.buckets, sizeof(even.buckets)) == 0 &&
        (!has_extremes || (spread->min_ns == even.min_ns && spread->max_ns == even.max_ns))) {
        put(encoder, SECTION_SPREAD_FORMS, SPREAD_EVEN);
        return;
    }
    for (size_t i = 0; i < SPREAD_BUCKETS; i++)
        used |= (uint64_t)(spread->buckets[i] != 0) << i;
    put(encoder, SECTION_SPREAD_FORMS, used ? SPREAD_FROM + __builtin_ctzll(used) : SPREAD_EMPTY);
    if (!used)
        return;
    put(encoder, SECTION_SPREAD_MASKS, used >> __builtin_ctzll(used) >> 1);
    for (; used & (used - 1); used &= used - 1) {
        put(encoder, SECTION_SPREAD_COUNTS, spread->buckets[__builtin_ctzll(used)]);
        left -= spread->buckets[__builtin_ctzll(used)];
    }
    put_change(encoder, SECTION_SPREAD_RESTS, spread->buckets[__builtin_ctzll(used)], left);
    if (has_extremes) {
        put(encoder, SECTION_SPREAD_EXTREMES, spread->min_ns);
        put(encoder, SECTION_SPREAD_EXTREMES, spread->max_ns - spread->min_ns);
    }
}

static void encode_row(struct encoder *encoder, const struct table_row *row) {
    const struct event_units *units = &encoder->units[row->key.event];

    put(encoder, SECTION_ROW_EVENTS, row->key.event);
    put_change(encoder, SECTION_ROW_TASKS, row->key.task, encoder->last_task);
    encoder->last_task = row->key.task;
    put(encoder, SECTION_ROW_FLAGS, row->key.flags);
    put(encoder, SECTION_ROW_TICKS, row->key.tick);
    put(encoder, SECTION_ROW_CPUS, (uint16_t)(row->key.cpu + 1));
    put(encoder, SECTION_ROW_COUNTS, row->count);
    put_change(encoder, SECTION_ROW_WEIGHTS, row->weight, row->count * units->weight);
    if (!table_row_is_wait(encoder->table, row) && !table_row_is_level(encoder->table, row)) {
        put_change(encoder, SECTION_ROW_CPU_TIMES, row->cpu_ns, row->count * units->cpu_ns);
        return;
    }
    put_change(encoder, SECTION_ROW_WAITS, row->key.wait, encoder->last_wait);
    encoder->last_wait = row->key.wait;
    if (table_row_is_wait(encoder->table, row))
        encode_spread(encoder, row);
}

/* Ticks and CPUs come last, so that a reader which wants neither finds equal rows side by side. */
static int compare_rows(const void *left, const void *right, void *rows) {
    const struct table_key *a = &((const struct table_row *)rows)[*(const uint32_t *)left].key;
    const struct table_key *b = &((const struct table_row *)rows)[*(const uint32_t *)right].key;

    return COMPARE(a->event, b->event)   ?: COMPARE(a->task, b->task)
           ?: COMPARE(a->wait, b->wait)  ?: COMPARE(a->flags, b->flags)
           ?: COMPARE(a->tick, b->tick)  ?: COMPARE(a->cpu, b->cpu);
}

static void encode_node(struct encoder *encoder, uint32_t node) {
    const uint32_t *children = encoder->children.order + encoder->children.starts[node];
    uint32_t child_count = encoder->children.starts[node + 1] - encoder->children.starts[node];
    uint32_t *rows = encoder->rows.order + encoder->rows.starts[node];
    uint32_t row_count = encoder->rows.starts[node + 1] - encoder->rows.starts[node];
    uint32_t callees = encoder->callee_counts[frame_of_node(encoder, node)];

    put(encoder, SECTION_NODE_SHAPES,
        (uint64_t)child_count * SHAPE_RADIX + MIN(row_count, SHAPE_MANY_ROWS));
    if (row_count >= SHAPE_MANY_ROWS)
        put(encoder, SECTION_NODE_SHAPES, row_count - SHAPE_MANY_ROWS);
    for (uint32_t i = 0, next = 0; i < child_count; i++) {
        if (callees - next > child_count - i)
            put(encoder, SECTION_NODE_CHOICES, encoder->choices[children[i]] - next);
        next = encoder->choices[children[i]] + 1;
    }
    if (row_count > 1)
        qsort_r(rows, row_count, sizeof(*rows), compare_rows, encoder->table->rows.items);
    for (uint32_t i = 0; i < row_count; i++)
        encode_row(encoder, &encoder->table->rows.items[rows[i]]);
}

static int encode_tree(struct encoder *encoder) {
    const struct table *table = encoder->table;
    const struct grouping *children = &encoder->children;
    CLEANUP(vector_release) VECTOR(uint32_t) todo = {0};

    encoder->node_numbers = calloc(table->stacks.count, sizeof(*encoder->node_numbers));
    if (!encoder->node_numbers ||
        group_by(encoder, NULL, table->rows.count, node_of_row, table->stacks.count,
                 &encoder->rows) < 0 ||
        vector_push(&todo, 0) < 0)
        return -ENOMEM;
    for (uint32_t number = 0; todo.count; number++) {
        uint32_t node = todo.items[--todo.count];

        encoder->node_numbers[node] = number;
        encode_node(encoder, node);
        for (uint32_t i = children->starts[node]; i < children->starts[node + 1]; i++)
            if (vector_push(&todo, children->order[i]) < 0)
                return -ENOMEM;
    }
    return 0;
}

static int feed(ZSTD_CCtx *context, const struct buffer *in, ZSTD_EndDirective directive,
                ZSTD_outBuffer *out) {
    ZSTD_inBuffer input = {in->bytes, in->size, 0};
    size_t left;

    do {
        left = ZSTD_compressStream2(context, out, &input, directive);
        if (ZSTD_isError(left) || out->pos == out->size)
            return -ENOMEM;
    } while (input.pos < input.size || (left && directive != ZSTD_e_continue));
    return 0;
}

/* Fills in the directory, and appends one zstd frame. */
static int compress_sections(ZSTD_CCtx *context, struct buffer *sections, struct buffer *out) {
    size_t raw_size = 0, size_before = out->size;
    bool failed = false;

    for (size_t i = 1; i < SECTION_COUNT; i++)
        if (sections[i].size) {
            buffer_append_uleb128(sections, i);
            buffer_append_uleb128(sections, sections[i].size);
        }
    buffer_append_uleb128(sections, 0);
    for (size_t i = 0; i < SECTION_COUNT; i++) {
        raw_size += sections[i].size;
        failed |= sections[i].failed;
    }
    if (raw_size > CODEC_MAX_RAW_BYTES)
        return -EFBIG;

    ZSTD_outBuffer output = {.size = ZSTD_compressBound(raw_size) + KIB};
    int r = 0;

    output.dst = buffer_extend(out, output.size);
    if (failed || !output.dst)
        return -ENOMEM;
    ZSTD_CCtx_setPledgedSrcSize(context, raw_size);
    for (size_t i = 0; i < SECTION_COUNT && r == 0; i++)
        r = feed(context, &sections[i],
                 sections[i].size < FLUSH_BYTES ? ZSTD_e_continue : ZSTD_e_flush, &output);
    r = r ?: feed(context, &(struct buffer){0}, ZSTD_e_end, &output);
    buffer_truncate(out, size_before + output.pos);
    return r;
}

static int encode_part(struct encoder *head, const struct partition *partition, unsigned number,
                       ZSTD_CCtx *context, struct buffer *out) {
    CLEANUP(part_release) struct table part = {0};
    CLEANUP(encoder_release) struct encoder encoder = {&part, .units = head->units};

    put(head, SECTION_PARTS, part_kinds(number) * CODEC_GROUPS + number % CODEC_GROUPS);
    if (part_take(partition, number, &part) < 0 || encode_frames(&encoder) < 0 ||
        encode_callees(&encoder) < 0 || encode_tree(&encoder) < 0)
        return -ENOMEM;
    encode_waits(&encoder);
    return compress_sections(context, encoder.sections, out);
}

static int encode_parts(struct encoder *head, ZSTD_CCtx *context, struct buffer *out) {
    CLEANUP(partition_release) struct partition partition = {0};
    int r = partition_init(&partition, head->table);

    if (partition.group_count > 1)
        buffer_append(&head->sections[SECTION_TASK_GROUPS], partition.groups,
                      head->table->tasks.count);
    for (unsigned number = 0; number < PART_COUNT && r == 0; number++)
        if (partition.rows[number].count)
            r = encode_part(head, &partition, number, context, out);
    return r;
}

int codec_encode(const struct table *table, int compression_level, struct buffer *out) {
    AUTO_FREE struct event_units *units = calloc(table->events.count, sizeof(*units));
    CLEANUP(encoder_release) struct encoder head = {table, .units = units};
    CLEANUP(ZSTD_freeCCtxp) ZSTD_CCtx *context = ZSTD_createCCtx();
    CLEANUP(buffer_release) struct buffer parts = {0};
    int r;

    if (!context)
        return -ENOMEM;
    ZSTD_CCtx_setParameter(context, ZSTD_c_compressionLevel, compression_level);
    ZSTD_CCtx_setParameter(context, ZSTD_c_checksumFlag, 1);
    encode_header(&head);
    encode_files(&head);
    encode_tasks(&head);
    r = encode_events(&head, units) ?: encode_parts(&head, context, &parts) ?: compress_sections(context, head.sections, out);
    buffer_append(out, parts.bytes, parts.size);
    return r ?: out->failed ? -ENOMEM : 0;
}
