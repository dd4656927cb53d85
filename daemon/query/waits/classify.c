/*
 * Frames are told apart by name, since their depth differs between kernels, libraries and perf
 * versions. Each distinct stack is walked once, from its leaf to the first frame of the program.
 */

#include "daemon/query/waits/classify.h"

#include "common/set.h"
#include "daemon/query/waits/roles.h"

#define NO_OPINION REASON_COUNT
/* A stripped library's locks have static functions between their named ones. */
#define UNNAMED_RUN_MAX 2

/* What is known of one stack. */
struct verdict {
    uint32_t site;
    uint8_t reason; /* that its names call for, or NO_OPINION */
    bool known;
};

struct known_role {
    struct role role;
    bool known;
};

struct changed_wait {
    struct {
        uint32_t wait, reason, of_lock;
    } key;
    uint32_t position;
};

struct wait_classes {
    struct table *table;
    struct names *names;
    VECTOR(struct known_role) roles; /* by symbol */
    struct verdict *verdicts;        /* by stack */
    SET(struct changed_wait) changed;
};

static const struct name_symbol *symbol_at(const struct wait_classes *classes, uint32_t stack) {
    return names_symbol(classes->names,
                        names_of_frame(classes->names, classes->table->stacks.items[stack].frame));
}

static struct role role_at(struct wait_classes *classes, uint32_t stack) {
    const struct table *table = classes->table;
    uint32_t frame = table->stacks.items[stack].frame, id = names_of_frame(classes->names, frame);
    const struct table_file *file = &table->files.items[table->frames.items[frame].file];
    struct known_role known =
        id < classes->roles.count ? classes->roles.items[id] : (struct known_role){0};

    if (file_is_label(&file->identity))
        return (struct role){.rank = RANK_KERNEL};
    if (!known.known)
        known = (struct known_role){
            role_of_symbol(names_symbol(classes->names, id), table_string(table, file->path)),
            true};
    while (classes->roles.count <= id && vector_push(&classes->roles, (struct known_role){0}) == 0)
        continue;
    if (id < classes->roles.count)
        classes->roles.items[id] = known;
    if (table->frames.items[frame].flags & FRAME_RUNTIME)
        known.role.rank = MIN(known.role.rank, RANK_RUNTIME);
    return known.role;
}

static bool is_unnamed_plumbing(struct wait_classes *classes, uint32_t stack) {
    const struct name_symbol *symbol = symbol_at(classes, stack), *caller = symbol;

    for (int i = 0; i < UNNAMED_RUN_MAX && !caller->resolved; i++) {
        stack = classes->table->stacks.items[stack].parent;
        caller = symbol_at(classes, stack);
    }
    return caller != symbol && caller->dso_id == symbol->dso_id &&
           role_at(classes, stack).claim == CLAIM_FIRM;
}

/* Which holds: the claim of the frames so far, or that of their caller. */
static struct role weigh_claims(struct role inner, struct role caller) {
    if (caller.claim == CLAIM_OWN_LOCK)
        return inner.reason == REASON_IDLE
                   ? (struct role){.claim = CLAIM_FIRM, .reason = REASON_LOCK}
                   : inner;
    if (inner.claim == CLAIM_FIRM)
        return caller.claim == CLAIM_FIRM && caller.reason == REASON_LOCK ? caller : inner;
    return caller.claim ? caller : inner;
}

static struct verdict judge_stack(struct wait_classes *classes, uint32_t stack) {
    struct verdict verdict = {.site = stack, .reason = NO_OPINION, .known = true};
    struct role claimed = {0};
    unsigned rank = RANK_KERNEL_LOCK;

    for (; stack && rank < RANK_PROGRAM; stack = classes->table->stacks.items[stack].parent) {
        struct role role = role_at(classes, stack);

        if (role.rank >= RANK_SYSTEM && is_unnamed_plumbing(classes, stack))
            continue;
        if (claimed.claim == CLAIM_INTERPRETER_LOCK && role.rank >= RANK_LIBRARY)
            claimed = role.rank == RANK_PROGRAM &&
                              frame_kinds[symbol_at(classes, stack)->kind].is_language
                          ? (struct role){.claim = CLAIM_WEAK, .reason = REASON_LOCK}
                          : (struct role){.claim = CLAIM_BEHAVIOUR};
        claimed = weigh_claims(claimed, role);
        if (role.rank > rank) {
            rank = role.rank;
            verdict.site = stack;
        }
    }
    if (claimed.claim == CLAIM_WEAK || claimed.claim == CLAIM_FIRM)
        verdict.reason = claimed.reason;
    return verdict;
}

static struct verdict verdict_of(struct wait_classes *classes, uint32_t stack) {
    if (!classes->verdicts[stack].known)
        classes->verdicts[stack] = judge_stack(classes, stack);
    return classes->verdicts[stack];
}

static uint32_t site_of(struct wait_classes *classes, uint32_t stack, bool in_kernel) {
    const struct table_stack *nodes = classes->table->stacks.items;

    if (!in_kernel)
        return verdict_of(classes, stack).site;
    while (nodes[stack].parent && role_at(classes, stack).rank == RANK_KERNEL_LOCK)
        stack = nodes[stack].parent;
    return stack;
}

static bool row_has_lock(const struct table *table, const struct table_row *row) {
    return event_kinds[table->events.items[row->key.event].kind].has_lock;
}

uint32_t wait_row_site(struct wait_classes *classes, const struct table_row *row) {
    const struct table *table = classes->table;

    return site_of(classes, row->key.stack,
                   row_has_lock(table, row) &&
                       !table_wait_is_futex(&table->waits.items[row->key.wait]));
}

static unsigned reason_of(struct wait_classes *classes, const struct table_row *row) {
    const struct table *table = classes->table;
    struct table_wait wait = table->waits.items[row->key.wait];
    unsigned named;

    /* History of format 1 has types and kinds, but no reasons. */
    if (!wait.reason && table->events.items[row->key.event].kind == EVENT_RUN_QUEUE)
        wait.reason = REASON_RUN_QUEUE;
    else if (!wait.reason && (wait.type || row_has_lock(table, row)))
        wait.reason = wait.type == LOCK_CONDVAR ? REASON_IDLE : REASON_LOCK;
    named = table_wait_is_open(&wait) ? verdict_of(classes, row->key.stack).reason : NO_OPINION;
    return named == NO_OPINION ? wait.reason : named;
}

static int classify_row(struct wait_classes *classes, struct table_row *row) {
    struct table *table = classes->table;
    struct changed_wait *changed = set_ensure(
        &classes->changed, {row->key.wait, reason_of(classes, row), row_has_lock(table, row)});
    struct table_wait wait = table->waits.items[row->key.wait];

    if (!changed)
        return -ENOMEM;
    if (!changed->position) {
        wait.reason = changed->key.reason;
        wait.owner_stack =
            site_of(classes, wait.owner_stack, changed->key.of_lock && !table_wait_is_futex(&wait));
        if (table_wait_is_futex(&wait))
            wait.type = wait.reason == REASON_LOCK ? LOCK_FUTEX : LOCK_CONDVAR;
        if (vector_push(&table->waits, wait) < 0)
            return -ENOMEM;
        changed->position = table->waits.count - 1;
    }
    row->key.wait = changed->position;
    return 0;
}

int wait_classes_new(struct table *table, struct names *names, struct wait_classes **classes) {
    struct wait_classes *made = *classes = calloc(1, sizeof(*made));

    if (!made)
        return -ENOMEM;
    made->table = table;
    made->names = names;
    made->verdicts = calloc(table->stacks.count, sizeof(*made->verdicts));
    return made->verdicts ? 0 : -ENOMEM;
}

int wait_classes_apply(struct wait_classes *classes) {
    VECTOR_FOREACH (row, &classes->table->rows)
        if (table_row_is_wait(classes->table, row) && classify_row(classes, row) < 0)
            return -ENOMEM;
    return 0;
}

void wait_classes_free(struct wait_classes *classes) {
    if (!classes)
        return;
    free(classes->verdicts);
    vector_release(&classes->roles);
    set_release(&classes->changed);
    free(classes);
}
