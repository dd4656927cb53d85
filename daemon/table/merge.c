#include "daemon/table/merge.h"

#include "daemon/table/program.h"

/* Each map gives a source position's position in `into`, plus one; 0 until it has been copied. */
struct merger {
    struct table *into;
    const struct table *from;
    const struct merge_options *options;
    uint32_t *files, *frames, *stacks, *tasks, *events, *waits;
    VECTOR(uint32_t) path;
    bool failed; /* out of memory; the copy functions then give position 0 */
};

static void merger_release(struct merger *merger) {
    free(merger->files);
    vector_release(&merger->path);
}

static uint32_t copy_string(struct merger *merger, uint32_t id) {
    const char *text = id == MERGE_STRING_OTHER ? LABEL_OTHER : table_string(merger->from, id);
    uint32_t copy = 0;

    merger->failed |= id && table_add_string(merger->into, text, &copy) < 0;
    return copy;
}

static uint32_t copy_file(struct merger *merger, uint32_t id) {
    const struct table_file *file = &merger->from->files.items[id];
    struct source_function function;
    uint32_t copy = 0;

    if (merger->files[id])
        return merger->files[id] - 1;
    function = table_function(merger->from, file);
    merger->failed |= table_add_function(merger->into, &file->identity, &function, &copy) < 0;
    merger->files[id] = copy + 1;
    return copy;
}

static bool frame_is_within(const struct table_frame *frame, struct table_frame start,
                            uint32_t size) {
    return frame->file == start.file && (frame->flags & ~FRAME_RETURN) == start.flags &&
           table_frame_lookup_offset(frame) - start.offset < size;
}

/* A stored table has its frames in order, so those that are rounded alike stand side by side. */
static void map_neighbours(struct merger *merger, uint32_t id, struct table_frame start,
                           uint32_t size) {
    const struct table_frame *frames = merger->from->frames.items;
    uint32_t mapped = merger->frames[id];

    for (size_t at = id; at-- && frame_is_within(&frames[at], start, size);)
        merger->frames[at] = mapped;
    for (size_t at = id;
         ++at < merger->from->frames.count && frame_is_within(&frames[at], start, size);)
        merger->frames[at] = mapped;
}

static uint32_t copy_frame(struct merger *merger, uint32_t id) {
    const struct merge_options *options = merger->options;
    struct table_frame frame, copied;
    uint32_t copy = 0, size;

    if (merger->frames[id])
        return merger->frames[id] - 1;
    frame = merger->from->frames.items[id];
    size = options->round_frame ? options->round_frame(merger->from, &frame, options->userdata) : 0;
    copied = (struct table_frame){frame.offset, copy_file(merger, frame.file), frame.flags};
    merger->failed |= table_add_frame(merger->into, copied, &copy) < 0;
    merger->frames[id] = copy + 1;
    if (size)
        map_neighbours(merger, id, frame, size);
    return copy;
}

static uint32_t copy_stack(struct merger *merger, uint32_t id) {
    const struct table_stack *stacks = merger->from->stacks.items;
    bool leaf_only = merger->options->drop & DETAIL_CALLERS;
    uint32_t copy;

    for (; id && !merger->stacks[id]; id = leaf_only ? 0 : stacks[id].parent)
        merger->failed |= vector_push(&merger->path, id) < 0;
    copy = id ? merger->stacks[id] - 1 : 0;
    while (merger->path.count) {
        id = merger->path.items[--merger->path.count];
        merger->failed |=
            table_add_stack(merger->into, copy, copy_frame(merger, stacks[id].frame), &copy) < 0;
        merger->stacks[id] = copy + 1;
    }
    return copy;
}

static uint32_t other_stack(struct merger *merger) {
    uint32_t frame, stack = 0;

    merger->failed |= table_add_label(merger->into, LABEL_OTHER, &frame) < 0 ||
                      table_add_stack(merger->into, 0, frame, &stack) < 0;
    return stack;
}

static uint32_t copy_top(struct merger *merger, uint32_t id, unsigned count) {
    const struct table *from = merger->from;
    uint32_t caller, copy = 0;

    if (!id)
        return 0;
    caller = count > 1 ? copy_top(merger, table_caller_of(from, id), count - 1) : 0;
    merger->failed |= table_add_stack(merger->into, caller,
                                      copy_frame(merger, from->stacks.items[id].frame), &copy) < 0;
    return copy;
}

static uint32_t copy_program(struct merger *merger, uint32_t task) {
    char name[PROGRAM_NAME_SIZE];
    uint32_t copy = 0;

    program_name(table_string(merger->from, merger->from->tasks.items[task].cmdline), name);
    merger->failed |= table_add_string(merger->into, name, &copy) < 0;
    return copy;
}

static uint32_t copy_task(struct merger *merger, uint32_t id) {
    struct table_task task;
    uint32_t copy = 0;

    if (!id || merger->tasks[id])
        return id ? merger->tasks[id] - 1 : 0;
    task = merger->from->tasks.items[id];
    if (merger->options->drop & DETAIL_THREAD)
        task.tid = 0;
    if (merger->options->drop & DETAIL_PROCESS)
        task = (struct table_task){.uid = task.uid,
                                   .flags = task.flags,
                                   .comm = task.comm,
                                   .cgroup = task.cgroup,
                                   .build = task.build};
    if (merger->options->edit_task)
        merger->options->edit_task(merger->from, id, &task, merger->options->userdata);
    task.comm = copy_string(merger, task.comm);
    task.cmdline = merger->options->programs && merger->options->drop & DETAIL_PROCESS
                       ? copy_program(merger, id)
                       : copy_string(merger, task.cmdline);
    task.cgroup = copy_string(merger, task.cgroup);
    task.build = copy_string(merger, task.build);
    task.ancestors = copy_string(merger, task.ancestors);
    merger->failed |= table_add_task(merger->into, &task, &copy) < 0;
    merger->tasks[id] = copy + 1;
    return copy;
}

static uint32_t copy_event(struct merger *merger, uint32_t id) {
    const struct table_event *event = &merger->from->events.items[id];
    uint32_t copy = 0;

    if (merger->events[id])
        return merger->events[id] - 1;
    merger->failed |= table_add_event(merger->into, table_string(merger->from, event->name),
                                      event->kind, event->flags, &copy) < 0;
    merger->events[id] = copy + 1;
    return copy;
}

static uint32_t copy_wait(struct merger *merger, uint32_t id) {
    const struct merge_options *options = merger->options;
    struct table_wait wait;
    uint32_t copy = 0;

    if (!id || merger->waits[id])
        return id ? merger->waits[id] - 1 : 0;
    wait = merger->from->waits.items[id];
    if (wait.owner && options->keep_owner &&
        !options->keep_owner(merger->from, wait.owner, options->userdata))
        wait.owner = wait.owner_stack = 0;
    wait.name = copy_string(merger, wait.name);
    wait.symbol = wait.symbol ? copy_frame(merger, wait.symbol) : 0;
    wait.owner = copy_task(merger, wait.owner);
    wait.owner_stack = options->drop & DETAIL_CALLERS ? 0 : copy_stack(merger, wait.owner_stack);
    merger->failed |= table_add_wait(merger->into, &wait, &copy) < 0;
    merger->waits[id] = copy + 1;
    return copy;
}

static uint32_t copy_wait_type(struct merger *merger, uint32_t id) {
    const struct table_wait *whole = &merger->from->waits.items[id];
    struct table_wait wait = {
        .type = whole->type, .name = copy_string(merger, whole->name), .reason = whole->reason};
    uint32_t copy = 0;

    merger->failed |= table_add_wait(merger->into, &wait, &copy) < 0;
    return copy;
}

static uint32_t copy_tick(const struct merger *merger, uint32_t tick) {
    uint64_t start_ns = table_tick_start_ns(merger->from, tick);

    if (start_ns <= merger->into->start_ns || !merger->into->tick_ns)
        return 0;
    return MIN((start_ns - merger->into->start_ns) / merger->into->tick_ns, UINT32_MAX);
}

/* A row on its way: its key is in the source's positions at first, and then in the target's. */
struct moving_row {
    struct table_row row;
    const struct table_spread *spread;
    bool folded;
};

static bool pick_row(struct merger *merger, const struct table_row *row,
                     struct moving_row *moving) {
    const struct merge_options *options = merger->options;
    const struct table *from = merger->from;
    struct table_frame leaf;

    moving->row = *row;
    if (options->keep_row && !options->keep_row(from, row, &moving->row.key, options->userdata))
        return false;
    moving->folded = options->fold_row && options->fold_row(from, row, options->userdata);
    moving->spread =
        table_row_is_wait(from, row) && row->spread ? &from->spreads.items[row->spread] : NULL;

    if (options->round_frame)
        return true;
    leaf = from->frames.items[from->stacks.items[moving->row.key.stack].frame];
    if (merger->files[leaf.file]) {
        leaf.file = merger->files[leaf.file] - 1;
        table_expect_frame(merger->into, leaf);
    }
    return true;
}

/*
 * A query that rounds frames spends its time on cache misses, in symbol tables and in `into`. So it
 * first marks the frames and stacks that its rows want, and copies those in the order of `from`.
 */
#define WANTED UINT32_MAX
#define LOOK_AHEAD 12

static void mark_wanted(struct merger *merger) {
    const struct merge_options *options = merger->options;
    const struct table *from = merger->from;

    VECTOR_FOREACH (row, &from->rows) {
        struct table_key key = row->key;

        if (!options->keep_row || options->keep_row(from, row, &key, options->userdata))
            merger->stacks[key.stack] = WANTED;
    }
    for (size_t id = from->stacks.count; --id;) {
        merger->stacks[from->stacks.items[id].parent] |= merger->stacks[id];
        merger->frames[from->stacks.items[id].frame] |= merger->stacks[id];
    }
    merger->stacks[0] = 1;
}

static void copy_wanted_frames(struct merger *merger) {
    const struct merge_options *options = merger->options;
    const struct table *from = merger->from;
    struct table_frame start = {0};
    uint32_t size = 0;

    for (uint32_t next = 0; next < from->frames.count;) {
        struct table_frame copies[64];
        uint32_t ids[ARRAY_SIZE(copies)], count = 0;

        for (; next < from->frames.count && count < ARRAY_SIZE(copies); next++) {
            if (!merger->frames[next])
                continue;
            if (!frame_is_within(&from->frames.items[next], start, size)) {
                start = from->frames.items[next];
                size = options->round_frame(from, &start, options->userdata);
            }
            ids[count] = next;
            copies[count] =
                (struct table_frame){start.offset, copy_file(merger, start.file), start.flags};
            table_expect_frame(merger->into, copies[count++]);
        }
        for (uint32_t i = 0, copy = 0; i < count; i++) {
            merger->failed |= table_add_frame(merger->into, copies[i], &copy) < 0;
            merger->frames[ids[i]] = copy + 1;
        }
    }
}

static void copy_wanted_stacks(struct merger *merger) {
    const struct table_stack *stacks = merger->from->stacks.items;
    size_t count = merger->from->stacks.count;

    for (size_t id = 1; id < count; id++) {
        const struct table_stack *ahead = &stacks[MIN(id + LOOK_AHEAD, count - 1)];
        uint32_t copy = 0;

        if (!merger->stacks[id])
            continue;
        table_expect_stack(merger->into, merger->stacks[ahead->parent] - 1,
                           merger->frames[ahead->frame] - 1);
        merger->failed |= table_add_stack(merger->into, merger->stacks[stacks[id].parent] - 1,
                                          merger->frames[stacks[id].frame] - 1, &copy) < 0;
        merger->stacks[id] = copy + 1;
    }
}

static void copy_key(struct merger *merger, struct table_key *key, bool folded) {
    const struct event_kind_info *kind = &event_kinds[merger->from->events.items[key->event].kind];
    unsigned frames = kind->is_wait ? 0 : merger->options->sample_frames;
    bool bare = !kind->is_level && (folded || merger->options->bare_waits);

    key->tick = copy_tick(merger, key->tick);
    key->event = copy_event(merger, key->event);
    key->task = copy_task(merger, key->task);
    key->stack = folded   ? other_stack(merger)
                 : frames ? copy_top(merger, key->stack, frames)
                          : copy_stack(merger, key->stack);
    key->wait = (bare ? copy_wait_type : copy_wait)(merger, key->wait);
    if (merger->options->drop & DETAIL_CPU)
        key->cpu = TABLE_NO_CPU;
}

/* Samples at nearby instructions often become one row, and are cheaper to add as that. */
static bool join_rows(const struct table *table, struct table_row *row,
                      const struct table_row *next) {
    if (row->key.stack != next->key.stack || memcmp(&row->key, &next->key, sizeof(row->key)) != 0 ||
        table_row_is_wait(table, row))
        return false;
    row->count += next->count;
    row->weight += next->weight;
    row->cpu_ns += next->cpu_ns;
    return true;
}

/* A large target misses the cache at each step, so rows take the steps in batches. */
static void copy_rows(struct merger *merger) {
    const struct table *from = merger->from;
    struct moving_row batch[32];

    for (size_t next = 0; next < from->rows.count;) {
        size_t count = 0, distinct = 0;

        while (next < from->rows.count && count < ARRAY_SIZE(batch))
            count += pick_row(merger, &from->rows.items[next++], &batch[count]);
        for (size_t i = 0; i < count; i++)
            copy_key(merger, &batch[i].row.key, batch[i].folded);
        for (size_t i = 0; i < count; i++)
            if (!distinct || !join_rows(merger->into, &batch[distinct - 1].row, &batch[i].row)) {
                table_expect_row(merger->into, &batch[i].row.key);
                batch[distinct++] = batch[i];
            }
        for (size_t i = 0; i < distinct; i++)
            merger->failed |= table_add_row(merger->into, &batch[i].row, batch[i].spread) < 0;
    }
}

static int merger_init(struct merger *merger, const struct merge_options *options) {
    static const struct merge_options everything;
    const struct table *from = merger->from;

    merger->options = options ? options : &everything;
    merger->files = calloc(from->files.count + from->frames.count + from->stacks.count +
                               from->tasks.count + from->events.count + from->waits.count,
                           sizeof(uint32_t));
    if (!merger->files)
        return -ENOMEM;
    merger->frames = merger->files + from->files.count;
    merger->stacks = merger->frames + from->frames.count;
    merger->tasks = merger->stacks + from->stacks.count;
    merger->events = merger->tasks + from->tasks.count;
    merger->waits = merger->events + from->events.count;
    return 0;
}

int table_copy_stacks(struct table *into, const struct table *from, uint32_t *stacks,
                      size_t count) {
    CLEANUP(merger_release) struct merger merger = {.into = into, .from = from};

    if (merger_init(&merger, NULL) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        stacks[i] = copy_stack(&merger, stacks[i]);
    return merger.failed ? -ENOMEM : 0;
}

int table_copy_events(struct table *into, const struct table *from) {
    uint32_t id;

    VECTOR_FOREACH (event, &from->events)
        if (table_add_event(into, table_string(from, event->name), event->kind, event->flags, &id) <
            0)
            return -ENOMEM;
    return 0;
}

int table_merge(struct table *into, const struct table *from, const struct merge_options *options) {
    CLEANUP(merger_release) struct merger merger = {.into = into, .from = from};

    if (merger_init(&merger, options) < 0)
        return -ENOMEM;
    options = merger.options;
    into->dropped |= from->dropped | options->drop;
    if (options->round_frame && !(options->drop & DETAIL_CALLERS) && !options->sample_frames) {
        mark_wanted(&merger);
        copy_wanted_frames(&merger);
        copy_wanted_stacks(&merger);
    }
    copy_rows(&merger);
    VECTOR_FOREACH (counter, &from->counters)
        if (!options->keep_counter || options->keep_counter(from, counter, options->userdata))
            merger.failed |=
                table_add_counter(into, copy_tick(&merger, counter->tick),
                                  table_string(from, counter->name), counter->value) < 0;
    if (!options->skip_coverage)
        VECTOR_FOREACH (span, &from->covered)
            merger.failed |= table_cover(into, span->start_ns, span->end_ns) < 0;
    return merger.failed ? -ENOMEM : 0;
}
