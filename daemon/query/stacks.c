#include "daemon/query/stacks.h"

#include <inttypes.h>

#include "daemon/query/stack_cuts.h"

/* Each node costs the client about 150 bytes. Past this, stacks lose their callers. */
#define NODE_LIMIT 500000
#define OTHER_FRAME UINT32_MAX

struct builder {
    struct stacks *stacks;
    const struct request *request;
    const struct table *table;
    struct names *names;
    int32_t *stack_nodes; /* by table stack: its node plus one, or 0 if it has none yet */
    uint32_t *cuts;       /* likewise: the part of it that is shown; NULL if all is */
    VECTOR(uint32_t) climbed;
    uint64_t shortened; /* samples whose callers became [other] */
};

static void builder_release(struct builder *builder) {
    free(builder->stack_nodes);
    free(builder->cuts);
    vector_release(&builder->climbed);
}

/* What a frame is made of, should it be new. */
struct frame_parts {
    uint32_t key;
    uint32_t file;
    uint64_t offset;
    const struct name_place *places;
    size_t place_count;
};

static int fill_frame(struct builder *builder, struct stacks_frame *frame,
                      struct frame_parts parts) {
    struct stacks *stacks = builder->stacks;
    const struct table_file *stored = &stacks->fold.selection.table->files.items[parts.file];
    /* A source file is listed once, though the table has it for each of its functions. */
    struct stacks_file *file =
        set_ensure(&stacks->files, file_is_function(&stored->identity)
                                       ? (uint64_t)stored->identity.kind << 32 | stored->path
                                       : parts.file);

    if (!file || vector_reserve(&stacks->lines, parts.place_count) < 0)
        return -ENOMEM;
    *frame = (struct stacks_frame){parts.key, file - stacks->files.items, parts.offset,
                                   stacks->lines.count, parts.place_count};
    for (size_t i = 0; i < parts.place_count; i++) {
        const struct name_place *place = &parts.places[i];
        const struct name_symbol *symbol = names_symbol(builder->names, place->symbol);

        file->file = parts.file;
        file->dso = symbol->dso;
        stacks->lines.items[stacks->lines.count++] = (struct stacks_line){
            parts.key == OTHER_FRAME ? LABEL_OTHER : symbol->name,
            builder->request->addresses ? place->file : "", place->line, symbol->inlined};
    }
    return 0;
}

/* Moves *at to its child for a frame. */
static int descend(struct builder *builder, struct frame_parts parts, int32_t *at) {
    struct stacks *stacks = builder->stacks;
    struct stacks_frame *frame = set_ensure(&stacks->frames, parts.key);
    const struct stacks_node *node;

    if (!frame || (!frame->line_count && fill_frame(builder, frame, parts) < 0))
        return -ENOMEM;
    node = set_ensure(&stacks->nodes, {*at, frame - stacks->frames.items});
    if (!node)
        return -ENOMEM;
    *at = (int32_t)(node - stacks->nodes.items);
    return 0;
}

/* With addresses a frame of the table is one frame. Without, each function inlined there is one. */
static int descend_to_frame(struct builder *builder, uint32_t id, int32_t *at) {
    const struct table_frame *frame = &builder->table->frames.items[id];
    const struct name_place *places;
    size_t count = names_places(builder->names, id, &places);
    int r = 0;

    if (builder->request->addresses)
        return descend(
            builder,
            (struct frame_parts){id, frame->file, table_frame_lookup_offset(frame), places, count},
            at);
    while (r == 0 && count--) {
        const struct name_place *place = &places[count];
        const struct name_symbol *symbol = names_symbol(builder->names, place->symbol);

        r = descend(builder,
                    (struct frame_parts){place->symbol, symbol->file, symbol->start, place, 1}, at);
    }
    return r;
}

static int node_of_stack(struct builder *builder, uint32_t stack, int32_t *node) {
    const struct table_stack *stacks = builder->table->stacks.items;
    int r = 0;

    for (; r == 0 && stack && !builder->stack_nodes[stack]; stack = stacks[stack].parent)
        r = vector_push(&builder->climbed, stack);
    *node = builder->stack_nodes[stack] - 1;
    while (r == 0 && builder->climbed.count) {
        stack = builder->climbed.items[--builder->climbed.count];
        r = descend_to_frame(builder, stacks[stack].frame, node);
        builder->stack_nodes[stack] = *node + 1;
    }
    return r;
}

/* Keeps the stack's leaf, so that each function's own share stays exact. */
static int node_below_other(struct builder *builder, uint32_t stack, int32_t *node) {
    struct frame_parts other = {OTHER_FRAME, 0, 0, &(struct name_place){.file = ""}, 1};

    return descend(builder, other, node)
               ?: descend_to_frame(builder, builder->table->stacks.items[stack].frame, node);
}

static int add_row(struct builder *builder, const struct table_row *row) {
    struct stacks *stacks = builder->stacks;
    enum lock_type type =
        stacks->fold.has_locks ? wait_row_type(builder->table, row) : LOCK_UNKNOWN;
    uint32_t stack = builder->cuts ? builder->cuts[row->key.stack] : row->key.stack, labels;
    int32_t node = STACKS_NO_NODE;
    struct stacks_sum *sum;
    int r;

    if (!names_want_row(builder->names, row))
        return 0;
    fold_count(&stacks->fold, row);
    if (stacks->nodes.count < NODE_LIMIT || !stack || builder->stack_nodes[stack]) {
        r = node_of_stack(builder, stack, &node);
    } else {
        builder->shortened += row->count;
        r = node_below_other(builder, stack, &node);
    }
    if (r < 0 || keys_group_of_row(stacks->fold.keys, row, &labels) < 0)
        return -ENOMEM;
    sum = set_ensure(&stacks->sums, {node, labels, lock_type_shown(type)});
    if (!sum)
        return -ENOMEM;
    amount_add(&sum->amount, (struct amount){row->count, row->weight});
    sum->time_ns += table_row_is_wait(builder->table, row) ? row->weight : row->cpu_ns;
    return 0;
}

static int compare_heaviest_first(const void *first, const void *second) {
    const struct table_row *a = *(const struct table_row *const *)first;
    const struct table_row *b = *(const struct table_row *const *)second;

    return COMPARE(b->weight, a->weight) ?: COMPARE(a, b);
}

/* The heaviest go first, in case the nodes run out. */
static int add_rows(struct stacks *stacks, const struct request *request) {
    const struct table *table = stacks->fold.selection.table;
    struct string_pool *notes = &stacks->fold.selection.notes;
    AUTO_FREE const struct table_row **rows = calloc(table->rows.count + 1, sizeof(*rows));
    CLEANUP(builder_release)
    struct builder builder = {stacks, request, table, stacks->fold.names,
                              .stack_nodes = calloc(table->stacks.count, sizeof(int32_t))};
    int r = 0;

    if (!rows || !builder.stack_nodes)
        return -ENOMEM;
    /* A lock's type would show under the wrong caller. */
    if (request->percent_limit > 0 && !stacks->fold.has_locks) {
        builder.cuts = calloc(table->stacks.count, sizeof(*builder.cuts));
        if (!builder.cuts ||
            stack_cuts_find(&stacks->fold, request->percent_limit, builder.cuts) < 0)
            return -ENOMEM;
    }
    for (size_t i = 0; i < table->rows.count; i++)
        rows[i] = &table->rows.items[i];
    qsort(rows, table->rows.count, sizeof(*rows), compare_heaviest_first);
    for (size_t i = 0; r == 0 && i < table->rows.count; i++)
        r = add_row(&builder, rows[i]);

    if (builder.shortened)
        notes_add(notes,
                  "There are too many distinct stacks: the rarest, with %" PRIu64
                  " samples, have " LABEL_OTHER " for their callers. Filter to see them.",
                  builder.shortened);
    return r;
}

int stacks_fold(struct query *query, struct stacks *stacks) {
    const struct request *request = query->request;
    struct fold_options options = {request->keys, .callers = true,
                                   .at_sites = event_kind_info_of(request->filter.event)->has_lock,
                                   .lines = request->addresses, .inlines = request->inlines};

    if (request->keys.sources & KEY_FROM_CODE)
        return error_set(&query->error, -EINVAL,
                         "dso, sym, srcline and kind belong to frames, and cannot be labels");
    return fold_open(&stacks->fold, query, &request->filter, options)
               ?: add_rows(stacks, request) ?: fold_finish(&stacks->fold);
}

void stacks_release(struct stacks *stacks) {
    set_release(&stacks->files);
    vector_release(&stacks->lines);
    set_release(&stacks->frames);
    set_release(&stacks->nodes);
    set_release(&stacks->sums);
    fold_release(&stacks->fold);
}
