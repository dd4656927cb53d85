#include "daemon/shard/resolve.h"

#include "common/protocol/lock_type.h"
#include "daemon/binary/binaries.h"
#include "daemon/binary/file_kinds.h"
#include "daemon/process/mapped_file.h"
#include "daemon/runtime/weave.h"

static bool is_kernel_address(uint64_t address) {
    return (int64_t)address < 0;
}

static const struct mapping *find_mapping(struct resolver *resolver, uint64_t address) {
    const struct mapping *mapping = resolver->last_mapping;

    if (!mapping || address < mapping->start || address >= mapping->end)
        mapping = mappings_find(resolver->mappings, address, resolver->sample->time_ns);
    if (mapping)
        resolver->last_mapping = mapping;
    return mapping;
}

/* NULL for no mapping, or without memory. */
static struct binary *binary_of(const struct resolver *resolver, const struct mapping *mapping) {
    return mapping ? process_binary(resolver->process, mapping, resolver->sample->uid) : NULL;
}

static bool find_code(void *userdata, uint64_t address, struct unwind_code *code) {
    const struct mapping *mapping = find_mapping(userdata, address);
    struct binary *binary = binary_of(userdata, mapping);

    if (binary)
        *code = (struct unwind_code){binary, mapping_file_offset(mapping, address)};
    return binary;
}

static void note_pending(struct resolver *resolver, const struct mapping *mapping,
                         struct binary **pending) {
    struct binary *binary = binary_of(resolver, mapping);
    uint64_t time_ns = resolver->sample->time_ns;

    if (!binary)
        return;
    if (binary_is_awaited(binary, time_ns) || process_is_in_doubt(resolver->process, time_ns))
        *pending = binary;
    resolver->code_stamp += binary_stamp(binary, time_ns);
}

/*
 * A walk that stops at a file which is still loading has not reached the callers' files, and those
 * may be gone by the time that it does. So whatever the stack points into starts loading now.
 */
static void load_callers(struct resolver *resolver, const struct binary *pending) {
    uint64_t turn = hash_pair(process_identity(resolver->process)->serial, (uintptr_t)pending);
    const struct unwind_copy *stack = resolver->sample->context->copies;

    if (turn == resolver->callers_loaded_for)
        return;
    resolver->callers_loaded_for = turn;
    for (size_t at = 0; at + sizeof(uint64_t) <= stack->size; at += sizeof(uint64_t)) {
        uint64_t word;

        memcpy(&word, stack->bytes + at, sizeof(word));
        binary_of(resolver, find_mapping(resolver, word));
    }
}

static bool is_user_wait(const struct sample_wait *wait) {
    return wait->type < LOCK_TYPE_COUNT && (LOCK_TYPE_BIT(wait->type) & LOCK_TYPES_USER);
}

static bool user_is_return(const struct resolver *resolver, size_t position) {
    return position && !(resolver->user[position] & SAMPLE_ADDRESS_EXACT);
}

/* Returns whether some of the names are still being read. */
static bool ask_for_names(struct resolver *resolver) {
    const struct runtime_stack *stack = resolver->sample->runtime;
    struct sampled_process sampled = sample_in(resolver->sample, resolver->process);

    if (!stack || !resolver->process)
        return false;
    resolver->instance = runtimes_find(resolver->runtimes, stack->instance);
    resolver->truncated |= !resolver->instance || stack->flags & RUNTIME_TRUNCATED;
    return resolver->instance && instance_ask(resolver->instance, &sampled, stack);
}

int resolver_begin(struct resolver *resolver, const struct sample *sample, struct process *process,
                   struct binary **pending) {
    /* Every task is labelled with its build. */
    struct binary *program = process ? process_program(process, sample->uid) : NULL;

    *pending = NULL;
    resolver->sample = sample;
    resolver->process = process;
    resolver->mappings = process ? process_mappings(process) : NULL;
    resolver->last_mapping = NULL;
    resolver->code_stamp = 0;
    resolver->user = sample->user;
    resolver->user_sps = sample->user_sps;
    resolver->user_count = sample->user_count;
    resolver->truncated = sample->flags & SAMPLE_TRUNCATED;
    if (program && binary_is_awaited(program, sample->time_ns))
        *pending = program;
    if (sample->context) {
        unwind_finish(sample->context, sample->user, sample->user_sps, sample->user_count,
                      &(struct unwind_space){find_code, resolver}, &resolver->unwound);
        resolver->user = (const uint64_t *)resolver->unwound.trace.frames;
        resolver->user_sps = (const uint64_t *)resolver->unwound.trace.stack_pointers;
        resolver->user_count = resolver->unwound.trace.depth;
        resolver->truncated |= resolver->unwound.truncated;
        if (resolver->unwound.pending &&
            binary_is_awaited(resolver->unwound.pending, sample->time_ns)) {
            *pending = resolver->unwound.pending;
            load_callers(resolver, *pending);
        }
    }

    resolver->truncated |= resolver->user_count > UNWIND_LEAF_DEPTH &&
                           resolver->user[UNWIND_LEAF_DEPTH] == UNWIND_ELIDED;
    resolver->user_mappings.count = 0;
    if (vector_reserve(&resolver->user_mappings, resolver->user_count) < 0)
        return -ENOMEM;
    for (size_t i = 0; i < resolver->user_count; i++) {
        uint64_t address = resolver->user[i] & ~SAMPLE_ADDRESS_EXACT;
        const struct mapping *mapping =
            find_mapping(resolver, address - user_is_return(resolver, i));

        if (!i || mapping != resolver->user_mappings.items[i - 1])
            note_pending(resolver, mapping, pending);
        resolver->user_mappings.items[resolver->user_mappings.count++] = mapping;
    }
    for (size_t i = 0; i < sample->branch_count; i++)
        note_pending(resolver, find_mapping(resolver, sample->branches[i].from), pending);
    if (sample->wait && is_user_wait(sample->wait))
        note_pending(resolver, mappings_find_below(resolver->mappings, sample->wait->address),
                     pending);
    return ask_for_names(resolver) || *pending;
}

void resolver_end(struct resolver *resolver) {
    instance_unref(TAKE_PTR(resolver->instance));
    mappings_unref(TAKE_PTR(resolver->mappings));
}

void resolver_release(struct resolver *resolver) {
    resolver_end(resolver);
    vector_release(&resolver->user_mappings);
}

/* The rows of one sample in the making. Without memory, positions are 0 and `failed` is set. */
struct builder {
    struct resolver *resolver;
    struct window *window;
    struct table *table;
    const struct mapping *last_mapping;
    struct binary *last_binary;
    uint32_t last_mapping_file;
    uint32_t kernel_file; /* the kernel's own image, once seen */
    unsigned placeholders;
    bool failed;
};

static uint32_t add_frame(struct builder *builder, uint32_t file, uint64_t offset, uint32_t flags) {
    struct table_frame frame = {offset, file, flags};
    uint32_t id = 0;

    builder->failed |= table_add_frame(builder->table, frame, &id) < 0;
    return id;
}

static uint32_t kernel_frame(struct builder *builder, uint64_t address, bool is_return) {
    struct kernel_place place;
    uint32_t file = builder->kernel_file;

    binaries_kernel_resolve(builder->resolver->binaries, address,
                            builder->resolver->sample->time_ns, &place);
    if (place.identity.kind == FILE_UNKNOWN)
        return 0;
    if (!file || place.identity.kind != FILE_KERNEL)
        builder->failed |= table_add_file(builder->table, &place.identity, place.path, &file) < 0;
    if (place.identity.kind == FILE_KERNEL)
        builder->kernel_file = file;
    return add_frame(builder, file, place.offset, is_return ? FRAME_RETURN : 0);
}

static uint32_t user_frame(struct builder *builder, const struct mapping *mapping, uint64_t address,
                           uint32_t flags) {
    bool is_return = flags & FRAME_RETURN;
    uint64_t offset;

    if (!mapping)
        return 0;
    if (mapping != builder->last_mapping) {
        builder->last_binary = binary_of(builder->resolver, mapping);
        builder->failed |=
            !builder->last_binary || window_add_binary(builder->window, builder->last_binary,
                                                       &builder->last_mapping_file) < 0;
        builder->last_mapping = mapping;
    }
    if (!builder->last_binary)
        return 0;
    address -= is_return;
    offset = binary_frame_offset(builder->last_binary, mapping_file_offset(mapping, address),
                                 address, builder->resolver->sample->time_ns);
    return add_frame(builder, builder->last_mapping_file, offset + is_return, flags);
}

static uint32_t any_frame(struct builder *builder, uint64_t address) {
    if (is_kernel_address(address))
        return kernel_frame(builder, address, false);
    return user_frame(builder, find_mapping(builder->resolver, address), address, 0);
}

static uint32_t push(struct builder *builder, uint32_t stack, uint32_t frame) {
    builder->failed |= table_add_stack(builder->table, stack, frame, &stack) < 0;
    return stack;
}

static uint32_t push_label(struct builder *builder, uint32_t stack, const char *label) {
    uint32_t frame = 0;

    builder->failed |= table_add_label(builder->table, label, &frame) < 0;
    return push(builder, stack, frame);
}

static const char *root_label(const struct resolver *resolver) {
    uint32_t flags = resolver->sample->flags;

    if (flags & SAMPLE_IN_IRQ)
        return LABEL_IRQ;
    if (resolver->user_count)
        return NULL;
    if (flags & SAMPLE_IN_EXEC)
        return LABEL_EXEC;
    return flags & SAMPLE_IN_EXIT ? LABEL_EXIT : NULL;
}

/* V8 maps its builtins a second time, near the code that it generates. */
static bool is_runtimes_own(const struct resolver *resolver, const struct mapping *mapping,
                            uint64_t address) {
    struct memory_range code = instance_facts(resolver->instance)->code;
    const struct mapping *own;

    if (memory_range_holds(code, address))
        return true;
    own = mappings_find(resolver->mappings, code.start, resolver->sample->time_ns);
    return own && mapping && !mapping->file->is_anonymous &&
           own->file->described.inode == mapping->file->described.inode &&
           own->file->described.device == mapping->file->described.device;
}

static uint32_t push_user(struct builder *builder, uint32_t stack, size_t position) {
    const struct resolver *resolver = builder->resolver;
    uint64_t address = resolver->user[position] & ~SAMPLE_ADDRESS_EXACT;
    uint32_t flags = user_is_return(resolver, position) ? FRAME_RETURN : 0;

    if (resolver->user[position] == UNWIND_ELIDED)
        return push_label(builder, stack, LABEL_ELIDED);
    if (resolver->instance &&
        is_runtimes_own(resolver, resolver->user_mappings.items[position], address))
        flags |= FRAME_RUNTIME;
    return push(builder, stack,
                user_frame(builder, resolver->user_mappings.items[position], address, flags));
}

/* Sets one process's stacks apart from all others. */
static uint64_t callers_seed(const struct builder *builder) {
    const struct resolver *resolver = builder->resolver;

    return hash_pair(
        hash_pair((uintptr_t)resolver->instance, process_identity(resolver->process)->serial),
        mappings_version(resolver->mappings, resolver->sample->time_ns) + resolver->code_stamp);
}

/* Pushes the item at `position` of a woven stack or, without an `order`, of a native one. */
static uint32_t push_item(struct builder *builder, uint32_t stack, const uint16_t *order,
                          size_t position) {
    const struct resolver *resolver = builder->resolver;
    struct sampled_process sampled;
    int result;

    if (!order || !(order[position] & WEAVE_RUNTIME))
        return push_user(builder, stack, order ? order[position] : position);
    sampled = sample_in(resolver->sample, resolver->process);
    result = instance_add_frame(
        resolver->instance, &sampled,
        &runtime_stack_frames(resolver->sample->runtime)[order[position] & ~WEAVE_RUNTIME],
        !position, builder->table, &stack);
    builder->failed |= result < 0;
    builder->placeholders += result > 0;
    return stack;
}

/*
 * Pushes the items from `count` - 1 down to `first`, which `keys` tell apart.
 *
 * Callers repeat far more often than leaves do, and one hash of them all costs less than interning
 * three frames. A program that contrives a collision only confuses its own stacks. Callers that are
 * new still begin as the last new ones did.
 */
static uint32_t add_callers(struct builder *builder, const uint16_t *order, const uint64_t *keys,
                            size_t first, size_t count) {
    struct window *window = builder->window;
    uint64_t seed = callers_seed(builder);
    uint64_t key = hash_pair(seed, hash_bytes(keys + first, (count - first) * sizeof(*keys)));
    uint32_t stack = (uintptr_t)map_get(&window->stack_by_callers, key);
    size_t same = 0;

    if (stack)
        return stack;
    for (; window->path_seed == seed && same < window->path.count && count > first &&
           window->path.items[same].key == keys[count - 1];
         count--)
        stack = window->path.items[same++].stack;
    window->path_seed = seed;
    window->path.count = same;
    while (count-- > first) {
        stack = push_item(builder, stack, order, count);
        builder->failed |= !builder->failed && !builder->placeholders &&
                           vector_push(&window->path, (struct path_step){keys[count], stack}) < 0;
    }
    if (stack && !builder->failed && !builder->placeholders)
        map_put(&window->stack_by_callers, key, (void *)(uintptr_t)stack);
    return stack;
}

/* The callers are those of the language's innermost frame. */
static uint32_t add_woven_stack(struct builder *builder) {
    const struct resolver *resolver = builder->resolver;
    const struct runtime_stack *runtime = resolver->sample->runtime;
    struct weave_input input = {resolver->user, resolver->user_sps, resolver->user_count,
                                runtime_stack_frames(runtime), runtime->depth};
    uint16_t order[UNWIND_DEPTH_MAX + RUNTIME_DEPTH_MAX];
    uint64_t keys[ARRAY_SIZE(order)];
    size_t count = runtime_weave(instance_facts(resolver->instance), &input, order), inner = 0;
    uint32_t stack;

    while (inner < count && !(order[inner++] & WEAVE_RUNTIME))
        continue;
    for (size_t i = inner; i < count; i++) {
        const struct runtime_frame *frame =
            order[i] & WEAVE_RUNTIME ? &input.frames[order[i] & ~WEAVE_RUNTIME] : NULL;

        keys[i] = frame ? runtime_frame_key(frame) + frame->position : resolver->user[order[i]];
    }
    stack = add_callers(builder, order, keys, inner, count);
    while (inner--)
        stack = push_item(builder, stack, order, inner);
    instance_count_frames(resolver->instance, runtime->depth, builder->placeholders);
    return stack;
}

static uint32_t add_stack(struct builder *builder) {
    const struct resolver *resolver = builder->resolver;
    const struct sample *sample = resolver->sample;
    const char *label = root_label(resolver);
    uint32_t stack = 0;

    if (label) {
        stack = push_label(builder, stack, label);
    } else if (resolver->instance) {
        stack = add_woven_stack(builder);
    } else if (resolver->user_count) {
        if (resolver->user_count > 1 && resolver->process)
            stack = add_callers(builder, NULL, resolver->user, 1, resolver->user_count);
        stack = push_user(builder, stack, 0);
    }
    for (size_t i = sample->kernel_count; i-- > 0;)
        stack = push(
            builder, stack,
            kernel_frame(builder, sample->kernel[i], i || (sample->flags & SAMPLE_KERNEL_RETURNS)));
    return stack ? stack : push(builder, 0, 0);
}

static uint32_t add_sampled_task(struct builder *builder) {
    static const struct sample interrupt = {.uid = TABLE_NO_UID, .comm = LABEL_IRQ};
    bool in_interrupt = builder->resolver->sample->flags & SAMPLE_IN_IRQ;
    const struct sample *sample = in_interrupt ? &interrupt : builder->resolver->sample;
    struct process *process = in_interrupt ? NULL : builder->resolver->process;
    struct table_task task = {.pid = sample->pid, .tid = sample->tid, .uid = sample->uid};
    char comm[SAMPLE_COMM_SIZE + 1] = "";
    uint32_t id = 0;

    memcpy(comm, sample->comm, SAMPLE_COMM_SIZE);
    if (!*comm && process)
        process_comm(process, task.tid, comm);
    task.flags = sample->flags & SAMPLE_PRIVATE || task.uid == TABLE_NO_UID ? TASK_PRIVATE : 0;
    builder->failed |= window_add_task(builder->window, task, comm, process, sample, &id) < 0;
    return id;
}

static void add_owner(struct builder *builder, struct table_wait *part) {
    struct resolver *owner = builder->resolver->owner;
    struct builder other = {.resolver = owner, .window = builder->window, .table = builder->table};

    part->owner = add_sampled_task(&other);
    if (owner->user_count || owner->sample->kernel_count)
        part->owner_stack = add_stack(&other);
    builder->failed |= other.failed;
}

/* A file's variables follow its code, so the mapping below a futex says whose it may be. */
static uint32_t lock_symbol(struct builder *builder, const struct sample_wait *wait) {
    const struct mapping *below;
    const struct binary *binary;

    if (!is_user_wait(wait))
        return kernel_frame(builder, wait->address, false);
    below = mappings_find_below(builder->resolver->mappings, wait->address);
    binary = binary_of(builder->resolver, below);
    if (!binary || !file_kind_of(binary_identity(binary))->has_variables)
        return 0;
    return user_frame(builder, below, wait->address, 0);
}

static uint32_t add_wait(struct builder *builder, const struct sample_wait *wait) {
    struct table_wait part = {.address = wait->address, .type = wait->type, .reason = wait->reason};
    uint32_t id = 0;

    part.symbol = wait->address ? lock_symbol(builder, wait) : 0;
    if (wait->owner)
        add_owner(builder, &part);
    builder->failed |= table_add_string(builder->table, wait->name, &part.name) < 0 ||
                       table_add_wait(builder->table, &part, &id) < 0;
    return id;
}

static uint16_t row_flags(const struct resolver *resolver) {
    const uint32_t no_user = SAMPLE_IN_IRQ | SAMPLE_IN_EXEC | SAMPLE_IN_EXIT | SAMPLE_KERNEL_THREAD;
    uint32_t flags = resolver->sample->flags;

    return (resolver->truncated ? ROW_TRUNCATED : 0) |
           (flags & SAMPLE_ESTIMATED ? ROW_ESTIMATED : 0) | (flags & SAMPLE_GUEST ? ROW_GUEST : 0) |
           (flags & SAMPLE_MAY_GIVE_UP ? ROW_MAY_GIVE_UP : 0) |
           (flags & SAMPLE_STUCK ? ROW_STUCK : 0) |
           ((flags & no_user) && !resolver->user_count ? ROW_NO_USER : 0);
}

/* The code between a branch's target and the next branch ran once, in that branch's cycles. */
static void add_branch_rows(struct builder *builder, struct table_key key) {
    const struct sample *sample = builder->resolver->sample;

    key.flags = 0;
    builder->failed |=
        table_add_event(builder->table, sample->event->name, EVENT_BRANCH, 0, &key.event) < 0;
    for (size_t i = 0; i < sample->branch_count && !builder->failed; i++) {
        const struct sample_branch *end = &sample->branches[i];
        struct table_row row = {.key = key, .count = 1, .weight = end->cycles};

        if (!end->cycles)
            continue;
        row.key.stack = 0;
        if (i + 1 < sample->branch_count)
            row.key.stack = push(builder, 0, any_frame(builder, sample->branches[i + 1].to));
        row.key.stack = push(builder, row.key.stack, any_frame(builder, end->from));
        builder->failed |= table_add_row(builder->table, &row, NULL) < 0;
    }
}

int resolver_add_rows(struct resolver *resolver, struct window *window, uint32_t tick) {
    struct builder builder = {.resolver = resolver, .window = window, .table = window->table};
    const struct sample *sample = resolver->sample;
    const struct sample_event *event = sample->event;
    const struct table_spread *spread = sample->wait ? sample->wait->spread : NULL;
    struct table_row row = {
        .key = {.tick = tick, .cpu = MIN(sample->cpu, TABLE_NO_CPU), .flags = row_flags(resolver)},
        .count = sample->count,
        .weight = sample->weight,
        .cpu_ns = sample->cpu_ns,
    };
    struct table_spread even;

    if (resolver->user_count && !resolver->user_mappings.items[0] && resolver->process)
        processes_report_miss(resolver->processes, resolver->process, sample->time_ns);
    if (event_kind_is_wait(event->kind) && !spread) {
        even = table_spread_of(sample->weight / MAX(sample->count, 1), sample->count);
        spread = &even;
    }
    row.key.task = add_sampled_task(&builder);
    row.key.stack = add_stack(&builder);
    row.key.wait = sample->wait ? add_wait(&builder, sample->wait) : 0;
    if (sample->serial)
        builder.failed |=
            table_add_wait(builder.table, &(struct table_wait){.address = sample->serial},
                           &row.key.wait) < 0;
    if (builder.failed ||
        table_add_event(builder.table, event->name, event->kind, event->flags, &row.key.event) <
            0 ||
        table_add_row(builder.table, &row, spread) < 0)
        return -ENOMEM;
    if (sample->branch_count)
        add_branch_rows(&builder, row.key);
    return 0;
}
