#include "daemon/store/part.h"

#include "common/set.h"

/* Fewer are read in no time, and would not pay for listing their frames again. */
#define GROUP_LEAST_ROWS 2000

/* Waits of all kinds share their stacks, and so a part. */
static const unsigned kind_sets[PART_KIND_SETS - 1] = {1U << EVENT_SAMPLED, 1U << EVENT_MEMORY,
                                                       1U << EVENT_MEMORY_SIZE};

struct program {
    struct {
        uint32_t cgroup, build;
    } key;
    size_t rows;
    uint8_t group;
};

typedef SET(struct program) program_set;

static void programs_release(program_set *programs) {
    set_release(programs);
}

static struct program *largest_ungrouped(const program_set *programs) {
    struct program *largest = NULL;

    VECTOR_FOREACH (program, programs)
        if (!program->group && program->rows >= (largest ? largest->rows : GROUP_LEAST_ROWS))
            largest = program;
    return largest;
}

/* Returns the number of groups, or -ENOMEM. */
static int group_tasks(const struct table *whole, uint8_t *groups) {
    AUTO_FREE uint32_t *positions = calloc(whole->tasks.count, sizeof(*positions));
    CLEANUP(programs_release) program_set programs = {0};
    int count = 1;

    for (size_t i = 0; i < whole->tasks.count; i++) {
        const struct table_task *task = &whole->tasks.items[i];
        const struct program *program = set_ensure(&programs, {task->cgroup, task->build});

        if (!program || !positions)
            return -ENOMEM;
        positions[i] = program - programs.items;
    }
    if (!programs.items)
        return count;
    VECTOR_FOREACH (row, &whole->rows)
        programs.items[positions[row->key.task]].rows++;
    for (struct program *largest; count < CODEC_GROUPS && (largest = largest_ungrouped(&programs));)
        largest->group = count++;
    for (size_t task = 0; task < whole->tasks.count; task++)
        groups[task] = programs.items[positions[task]].group;
    return count;
}

unsigned part_kinds(unsigned number) {
    unsigned others = (1U << EVENT_KIND_COUNT) - 1;

    for (size_t i = 0; i < ARRAY_SIZE(kind_sets); i++)
        others &= ~kind_sets[i];
    return number / CODEC_GROUPS < ARRAY_SIZE(kind_sets) ? kind_sets[number / CODEC_GROUPS]
                                                         : others;
}

int partition_init(struct partition *partition, const struct table *whole) {
    uint8_t first_parts[EVENT_KIND_COUNT] = {0};
    int count;

    *partition = (struct partition){whole, .groups = calloc(whole->tasks.count, 1)};
    count = partition->groups ? group_tasks(whole, partition->groups) : -ENOMEM;
    if (count < 0)
        return count;
    partition->group_count = count;
    for (unsigned kind = 0; kind < EVENT_KIND_COUNT; kind++)
        while (!(part_kinds(first_parts[kind]) >> kind & 1))
            first_parts[kind] += CODEC_GROUPS;
    VECTOR_FOREACH (row, &whole->rows) {
        unsigned number = first_parts[whole->events.items[row->key.event].kind] +
                          partition->groups[row->key.task];

        if (vector_push(&partition->rows[number], row - whole->rows.items) < 0)
            return -ENOMEM;
    }
    return 0;
}

void partition_release(struct partition *partition) {
    free(partition->groups);
    for (size_t i = 0; i < PART_COUNT; i++)
        vector_release(&partition->rows[i]);
}

/* By position in the whole table: first whether an item is needed, then its place in the part. */
struct places {
    uint32_t *frames, *stacks, *waits;
};

static void mark_needs(const struct table *whole, const struct table *part, struct places places) {
    VECTOR_FOREACH (row, &part->rows)
        places.stacks[row->key.stack] = places.waits[row->key.wait] = true;
    places.frames[0] = places.stacks[0] = places.waits[0] = true;
    VECTOR_FOREACH (wait, &whole->waits)
        if (places.waits[wait - whole->waits.items])
            places.frames[wait->symbol] = places.stacks[wait->owner_stack] = true;
    for (size_t i = whole->stacks.count; i--;)
        if (places.stacks[i])
            places.stacks[whole->stacks.items[i].parent] =
                places.frames[whole->stacks.items[i].frame] = true;
}

#define TAKE_MARKED(items_)                                                                        \
    ({                                                                                             \
        int r_ = 0;                                                                                \
        for (size_t i = 0; i < whole->items_.count && r_ == 0; i++)                                \
            if (places.items_[i]) {                                                                \
                places.items_[i] = part->items_.count;                                             \
                r_ = vector_push(&part->items_, whole->items_.items[i]);                           \
            }                                                                                      \
        r_;                                                                                        \
    })

static void renumber(struct table *part, struct places places) {
    VECTOR_FOREACH (stack, &part->stacks)
        *stack = (struct table_stack){places.stacks[stack->parent], places.frames[stack->frame]};
    VECTOR_FOREACH (wait, &part->waits) {
        wait->symbol = places.frames[wait->symbol];
        wait->owner_stack = places.stacks[wait->owner_stack];
    }
    VECTOR_FOREACH (row, &part->rows) {
        row->key.stack = places.stacks[row->key.stack];
        row->key.wait = places.waits[row->key.wait];
    }
}

int part_take(const struct partition *partition, unsigned number, struct table *part) {
    const struct table *whole = partition->whole;
    AUTO_FREE uint32_t *all =
        calloc(whole->frames.count + whole->stacks.count + whole->waits.count, sizeof(*all));
    struct places places;

    *part = (struct table){.events = whole->events, .spreads = whole->spreads};
    if (!all || vector_reserve(&part->rows, partition->rows[number].count) < 0)
        return -ENOMEM;
    VECTOR_FOREACH (row, &partition->rows[number])
        part->rows.items[part->rows.count++] = whole->rows.items[*row];
    places = (struct places){all, all + whole->frames.count,
                             all + whole->frames.count + whole->stacks.count};
    mark_needs(whole, part, places);
    if (TAKE_MARKED(frames) < 0 || TAKE_MARKED(stacks) < 0 || TAKE_MARKED(waits) < 0)
        return -ENOMEM;
    renumber(part, places);
    return 0;
}

void part_release(struct table *part) {
    vector_release(&part->frames);
    vector_release(&part->stacks);
    vector_release(&part->waits);
    vector_release(&part->rows);
}
