/*
 * An attempt supposes a frame at one address, follows every path from there, and tracks what each
 * instruction does to the frame. A return, or a jump to code that has a rule, either proves the
 * supposition or refutes it. What is refuted is taken back: no rule is better than a wrong one.
 *
 * Symbols and the targets of calls are known to start functions, and come first. A sweep then finds
 * the rest. Each piece is either a function that is only called through a pointer, or a part of the
 * function before it: a case of a switch, or what follows a call that seemed not to return.
 *
 * In code that is optimised for size, the next function follows such a call without padding. A path
 * that runs on into it has one frame too many, which shows which call it was.
 */

#include "daemon/reader/infer.h"

#include "common/map.h"
#include "daemon/reader/gaps.h"
#include "daemon/reader/instruction_set.h"

/* About two seconds of work. */
#define INSTRUCTION_BUDGET 1500000
#define NEAR_DISTANCE_MAX (16 * KIB)
#define CALL_ALIGNMENT 16
#define INVALID_MAX 12
#define DEAD_ENDS_MAX 32 /* that one supposition may find */
#define INERT_RUN_BYTES 256

struct path {
    uint64_t address;
    struct frame_model model;
    bool stops_at_calls;
    uint32_t last_call; /* a position in `steps` plus one, or 0 */
};

struct step {
    struct unwind_span span; /* one instruction, or a run of inert ones */
    enum instruction_kind kind;
    uint64_t target;    /* of a direct call or jump, or 0 */
    int32_t depth;      /* of the stack pointer */
    uint32_t last_call; /* of the path that led here */
};

struct attempt {
    size_t first_step;
    bool is_proven, is_refuted;
    bool has_call, has_odd_call; /* an odd one has an unaligned stack, or loses the link */
    uint64_t dead_end; /* not 0: it is refuted, but perhaps only because the call before does not
                          return */
    struct path after_table; /* what follows the last indirect jump, if that has an address */
};

struct inference {
    const struct image *image;
    const struct architecture *architecture;
    const struct instruction_set *set;
    const struct rows *stated;
    struct unwind_span scope; /* no path leaves it */
    struct unwind_rule entry; /* holds at a function's first instruction */
    struct decoder decoder;
    VECTOR(struct step) steps;
    struct map visited;          /* by address, a position in `steps` plus one */
    struct map starts;           /* the addresses that start functions */
    VECTOR(uint64_t) unexplored; /* of those */
    struct map dead_ends;        /* the addresses that calls do not return to */
    VECTOR(struct path) paths;
    size_t budget;
    bool failed;
};

static const struct step *find_step(const struct inference *inference, uint64_t address) {
    size_t number = (uintptr_t)map_get(&inference->visited, address);

    return number ? &inference->steps.items[number - 1] : NULL;
}

/* NULL where there is no rule yet. */
static const struct unwind_rule *known_rule(const struct inference *inference, uint64_t address) {
    const struct step *step = find_step(inference, address);
    const struct unwind_rule *rule;
    uint64_t offset;

    if (step || !facts_address_to_offset(&inference->image->facts, address, &offset))
        return step ? &step->span.rule : NULL;
    rule = rows_find(inference->stated, offset);
    return rule->kind == UNWIND_GAP ? NULL : rule;
}

static void add_start(struct inference *inference, uint64_t address) {
    if (address && !known_rule(inference, address) && !map_get(&inference->starts, address))
        inference->failed |= map_put(&inference->starts, address, inference) < 0 ||
                             vector_push(&inference->unexplored, address) < 0;
}

static const struct step *call_before(const struct inference *inference, uint32_t last_call) {
    return last_call ? &inference->steps.items[last_call - 1] : NULL;
}

/* The path has `surplus` bytes too many on its stack. Blames its last call from such a frame. */
static void refute(const struct inference *inference, struct attempt *attempt,
                   const struct path *path, int64_t surplus) {
    const struct step *call = call_before(inference, path->last_call);

    while (call && call->depth > surplus + inference->entry.offset)
        call = call_before(inference, call->last_call);
    if (call && call->depth == surplus + inference->entry.offset)
        attempt->dead_end = call->span.end;
    attempt->is_refuted = true;
}

/* The path has come to code where `rule` holds. A loop within an attempt proves nothing. */
static void judge(const struct inference *inference, struct attempt *attempt,
                  const struct path *path, const struct unwind_rule *rule, bool can_prove) {
    const struct frame_model *model = &path->model;
    int32_t depth = model->depths[rule->base];

    if (rule->kind == UNWIND_INDIRECT && model->stored_at[rule->base] == rule->offset &&
        model->stored_depth == rule->adjust)
        attempt->is_proven |= can_prove;
    if (rule->kind != frame_entry_rule(model->architecture).kind || model->is_outermost)
        return;
    if (depth == rule->offset)
        attempt->is_proven |= can_prove;
    else if (depth != DEPTH_UNKNOWN || model->depths[REGISTER_SP] != DEPTH_UNKNOWN)
        refute(inference, attempt, path, (int64_t)depth - rule->offset);
}

static struct unwind_rule rule_of(const struct inference *inference,
                                  const struct frame_model *model, const struct decoded *decoded) {
    struct unwind_rule rule = frame_model_rule(model);

    if (decoded->kind == INSTRUCTION_RETURN)
        return inference->entry;
    if (inference->scope.rule.kind != UNWIND_GAP && rule.kind != UNWIND_INDIRECT &&
        model->depths[REGISTER_SP] == DEPTH_UNKNOWN)
        return inference->scope.rule;
    return rule;
}

/* A call that does not return is followed by padding, or by some other code. */
static bool goes_on_after_call(const struct inference *inference, uint64_t address) {
    return !map_get(&inference->starts, address) && !map_get(&inference->dead_ends, address) &&
           !known_rule(inference, address) &&
           (inference->scope.start ||
            !inference->set->is_padding(image_at_address(inference->image, address)));
}

/* A far jump leads to a function's cold part, where most calls do not return. */
static bool is_far(const struct step *jump) {
    return jump->target - jump->span.start + NEAR_DISTANCE_MAX > 2 * NEAR_DISTANCE_MAX;
}

/* A video codec has too many instructions for the disassembler, so inert ones are taken as one. */
static void decode(struct inference *inference, struct cursor code, uint64_t address,
                   const struct frame_model *model, struct decoded *decoded) {
    size_t run = inference->set->inert_size && !inference->scope.start
                     ? inference->set->inert_size(code, INERT_RUN_BYTES, model)
                     : 0;

    if (run)
        *decoded = (struct decoded){.size = run, .kind = INSTRUCTION_UNDECODED};
    else
        inference->set->decode(&inference->decoder, code, address, decoded);
}

/* Assembly may call without aligning its stack, and then go on into code that it shares. */
static bool joins_after_call(const struct inference *inference, const struct path *path) {
    const struct step *next = find_step(inference, path->address);

    return next && !map_get(&inference->starts, path->address) &&
           next->span.rule.kind == UNWIND_PLAIN &&
           path->model.depths[next->span.rule.base] == next->span.rule.offset;
}

/* Returns whether the path goes on. */
static bool take_call(const struct inference *inference, struct attempt *attempt, struct path *path,
                      int32_t depth) {
    const struct step *before = call_before(inference, path->last_call);
    bool is_unaligned = depth != DEPTH_UNKNOWN && depth % CALL_ALIGNMENT;

    /* A second function's frame on top of the first's spoils the alignment. */
    if (is_unaligned && before && before->depth > 0 && before->depth < depth &&
        before->depth % CALL_ALIGNMENT == 0 && !inference->scope.start) {
        refute(inference, attempt, path, before->depth - inference->entry.offset);
        return false;
    }
    path->last_call = inference->failed ? 0 : inference->steps.count;
    attempt->has_call = true;
    attempt->has_odd_call |=
        is_unaligned || (inference->architecture->calls_link &&
                         path->model.slots[REGISTER_LINK - REGISTER_FP] == UNWIND_SLOT_LOST);
    return !path->stops_at_calls &&
           (goes_on_after_call(inference, path->address) || joins_after_call(inference, path));
}

/* Takes one step. Returns whether the path goes on. */
static bool advance(struct inference *inference, struct attempt *attempt, struct path *path) {
    struct cursor code = image_at_address(inference->image, path->address);
    int32_t depth = path->model.depths[REGISTER_SP];
    struct decoded decoded;
    struct step step;

    if (code.left)
        decode(inference, code, path->address, &path->model, &decoded);
    if (!code.left || decoded.is_invalid) {
        attempt->is_refuted = true;
        return false;
    }
    step = (struct step){
        {path->address, path->address + decoded.size, rule_of(inference, &path->model, &decoded)},
        decoded.kind,
        decoded.reference == REFERENCE_CODE ? decoded.target : 0,
        depth,
        path->last_call};
    inference->failed |=
        vector_push(&inference->steps, step) < 0 ||
        map_put(&inference->visited, path->address, (void *)inference->steps.count) < 0;
    path->address = step.span.end;

    if (step.kind == INSTRUCTION_RETURN) {
        judge(inference, attempt, path, &inference->entry, true);
        return false;
    }
    if (step.kind != INSTRUCTION_UNDECODED &&
        !inference->set->execute(&inference->decoder, &path->model))
        return false;
    if (step.kind == INSTRUCTION_CALL && step.target != path->address)
        return take_call(inference, attempt, path, depth);
    if (step.kind == INSTRUCTION_JUMP && !step.target)
        attempt->after_table = *path;
    if (step.kind != INSTRUCTION_CALL && step.target)
        inference->failed |=
            vector_push(&inference->paths,
                        (struct path){step.target, path->model,
                                      path->stops_at_calls || is_far(&step), path->last_call}) < 0;
    return step.kind != INSTRUCTION_JUMP;
}

static void follow(struct inference *inference, struct attempt *attempt, struct path path) {
    while (path.address >= inference->scope.start && path.address < inference->scope.end) {
        const struct unwind_rule *known = known_rule(inference, path.address);

        if (known) {
            judge(inference, attempt, &path, known,
                  (uintptr_t)map_get(&inference->visited, path.address) <= attempt->first_step);
            return;
        }
        if (!inference->budget || inference->failed) {
            attempt->is_refuted = true;
            return;
        }
        inference->budget--;
        if (!advance(inference, attempt, &path))
            return;
    }
}

static void follow_all(struct inference *inference, struct attempt *attempt, struct path path) {
    inference->paths.count = 0;
    follow(inference, attempt, path);
    while (inference->paths.count && !attempt->is_refuted)
        follow(inference, attempt, inference->paths.items[--inference->paths.count]);
}

/* A function may build its frame and then only jump through a table. The first case comes next. */
static bool is_proven_by_case(struct inference *inference, struct attempt *attempt,
                              const struct unwind_rule *supposed) {
    struct unwind_rule at_jump;

    if (!attempt->after_table.address || !unwind_rule_equal(supposed, &inference->entry))
        return false;
    at_jump = frame_model_rule(&attempt->after_table.model);
    if (at_jump.base == supposed->base && at_jump.offset == supposed->offset)
        return false;
    follow_all(inference, attempt, attempt->after_table);
    return attempt->is_proven && !attempt->is_refuted;
}

static void take_back(struct inference *inference, const struct attempt *attempt) {
    while (inference->steps.count > attempt->first_step)
        map_remove(&inference->visited,
                   inference->steps.items[--inference->steps.count].span.start);
}

/* `is_expected` says that there is another reason to believe it. */
static bool is_plausible(const struct attempt *attempt, const struct unwind_rule *rule,
                         bool is_expected) {
    return attempt->has_call ? !attempt->has_odd_call && rule->kind != UNWIND_INDIRECT
                             : is_expected;
}

/* Keeps the rules that follow from `rule` at `address`, if they are proven or at least plausible.
 */
static bool suppose(struct inference *inference, uint64_t address, const struct unwind_rule *rule,
                    bool stops_at_calls, bool is_expected) {
    struct path path = {address, frame_model_from(inference->architecture, rule), stops_at_calls,
                        0};
    uint64_t dead_ends[DEAD_ENDS_MAX];
    struct attempt attempt;
    size_t count = 0;

    for (;;) {
        attempt = (struct attempt){.first_step = inference->steps.count};
        follow_all(inference, &attempt, path);
        if (!attempt.dead_end || count == DEAD_ENDS_MAX || inference->scope.start)
            break;
        dead_ends[count++] = attempt.dead_end;
        inference->failed |= map_put(&inference->dead_ends, attempt.dead_end, inference) < 0;
        take_back(inference, &attempt);
    }
    while (count)
        map_remove(&inference->dead_ends, dead_ends[--count]);
    if (attempt.is_refuted || !(attempt.is_proven || map_get(&inference->starts, address) ||
                                is_plausible(&attempt, rule, is_expected) ||
                                is_proven_by_case(inference, &attempt, rule))) {
        take_back(inference, &attempt);
        return false;
    }
    for (size_t i = attempt.first_step; i < inference->steps.count; i++)
        if (inference->steps.items[i].kind == INSTRUCTION_CALL)
            add_start(inference, inference->steps.items[i].target);
    return true;
}

static void explore_starts(struct inference *inference) {
    while (inference->unexplored.count) {
        uint64_t address = inference->unexplored.items[--inference->unexplored.count];

        if (!suppose(inference, address, &inference->entry, false, true))
            suppose(inference, address, &inference->entry, true, true);
    }
}

/* `rules` are those of a function's start, of the last call and of the last indirect jump. */
static void explore_piece(struct inference *inference, uint64_t address,
                          const struct unwind_rule rules[3]) {
    /* Code that ends in nothing but indirect jumps is most likely like its neighbour. */
    bool follows_tail_call = unwind_rule_equal(&rules[2], &inference->entry);

    for (int i = 0; i < 6; i++) {
        const struct unwind_rule *rule = &rules[i % 3];

        if ((rule->kind == inference->entry.kind || rule->kind == UNWIND_INDIRECT) &&
            (i % 3 == 0 || !unwind_rule_equal(rule, rule - 1)) &&
            suppose(inference, address, rule, i >= 3, i % 3 == 0 && follows_tail_call))
            break;
    }
    explore_starts(inference);
}

/*
 * Steps over a piece that got no rules, to where the next may start. Text holds tables of constants
 * too, and the more `invalid` instructions there have been, the faster it goes.
 */
static uint64_t skip_piece(struct inference *inference, uint64_t address, uint64_t end,
                           unsigned *invalid) {
    struct decoded decoded = {.kind = INSTRUCTION_PLAIN};

    while (address < end && decoded.kind != INSTRUCTION_RETURN &&
           decoded.kind != INSTRUCTION_JUMP && decoded.kind != INSTRUCTION_CALL &&
           !find_step(inference, address) && inference->budget) {
        struct cursor code = image_at_address(inference->image, address);

        if (!code.left)
            return end;
        inference->budget--;
        decode(inference, code, address, NULL, &decoded);
        address += decoded.size;
        if (decoded.is_invalid) {
            *invalid += *invalid < INVALID_MAX;
            return ALIGN_UP(address, (uint64_t)FUNCTION_ALIGNMENT << *invalid / 2);
        }
    }
    return address;
}

static void sweep_gap(struct inference *inference, uint64_t address, uint64_t end) {
    struct unwind_rule rules[3] = {inference->entry, inference->entry, inference->entry};
    unsigned invalid = 0, alignment = inference->architecture->instruction_alignment;
    bool follows_call = false;

    while (address < end && inference->budget && !inference->failed) {
        struct cursor code = image_at_address(inference->image, address);
        const struct step *step;
        bool is_zero;

        if (code.left < alignment)
            return;
        is_zero = memcmp(code.at, &(uint32_t){0}, alignment) == 0;
        /* The rest of a function would pass for a new one, if it ran on into the next. */
        if (follows_call && !find_step(inference, address) &&
            rules[1].kind == inference->entry.kind && !inference->set->is_padding(code) &&
            suppose(inference, address, &rules[1], false, false))
            explore_starts(inference);
        if (!is_zero && !find_step(inference, address))
            explore_piece(inference, address, rules);
        step = find_step(inference, address);
        follows_call = step && step->kind == INSTRUCTION_CALL;
        if (follows_call) {
            rules[1] = step->span.rule;
            invalid = 0;
        }
        if (step && step->kind == INSTRUCTION_JUMP && !step->target)
            rules[2] = step->span.rule;
        address = step      ? step->span.end
                  : is_zero ? address + alignment
                            : skip_piece(inference, address, end, &invalid);
    }
}

static void add_symbols(struct inference *inference, const struct section *table) {
    Elf_Data *symbols = elf_getdata(table->handle, NULL);
    GElf_Sym symbol;

    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
        const char *name;

        if (GELF_ST_TYPE(symbol.st_info) != STT_FUNC || symbol.st_shndx == SHN_UNDEF ||
            known_rule(inference, symbol.st_value))
            continue;
        /* A function's cold part has a symbol, but is entered by a jump. */
        name = elf_strptr(inference->image->elf, table->header.sh_link, symbol.st_name);
        if (!name || !strstr(name, ".cold"))
            add_start(inference, symbol.st_value);
    }
}

static int compare_sizes(const void *left, const void *right) {
    const struct unwind_span *a = left, *b = right;

    return COMPARE(a->end - a->start, b->end - b->start) ?: COMPARE(a->start, b->start);
}

static void explore_all(struct inference *inference) {
    CLEANUP(vector_release) unwind_spans gaps = {0};

    IMAGE_FOREACH_SECTION(section, inference->image)
    if (section.header.sh_type == SHT_DYNSYM || section.header.sh_type == SHT_SYMTAB)
        add_symbols(inference, &section);
    explore_starts(inference);
    inference->failed |= gaps_list(inference->image, inference->stated, &gaps) < 0;
    /* The code of a language with stacks of its own would use up the budget before libc's turn. */
    vector_sort(&gaps, compare_sizes);
    VECTOR_FOREACH (gap, &gaps)
        sweep_gap(inference, gap->start, gap->end);
}

static int infer(const struct image *image, const struct rows *stated, struct unwind_span scope,
                 unwind_spans *spans) {
    struct inference inference = {
        .image = image,
        .architecture = architecture_get(image->architecture),
        .set = instruction_set_get(image->architecture),
        .stated = stated,
        .scope = scope,
        .entry = frame_entry_rule(architecture_get(image->architecture)),
        .budget = INSTRUCTION_BUDGET,
    };

    if (!inference.set->execute)
        return 0;
    inference.failed = !decoder_open(&inference.decoder, inference.set->capstone_architecture,
                                     inference.set->capstone_mode, CODE_INTEL);
    if (!inference.failed && scope.start) {
        add_start(&inference, scope.start);
        explore_starts(&inference);
    } else if (!inference.failed) {
        explore_all(&inference);
    }
    VECTOR_FOREACH (step, &inference.steps) {
        if (step->span.rule.kind == UNWIND_PLAIN && !scope.start)
            step->span.rule.flags |= UNWIND_INFERRED;
        inference.failed |=
            unwind_spans_add(spans, step->span.start, step->span.end, step->span.rule) < 0;
    }

    decoder_release(&inference.decoder);
    vector_release(&inference.steps);
    map_release(&inference.visited);
    map_release(&inference.starts);
    map_release(&inference.dead_ends);
    vector_release(&inference.unexplored);
    vector_release(&inference.paths);
    return inference.failed ? -ENOMEM : 0;
}

int infer_gaps(const struct image *image, const struct rows *stated, unwind_spans *spans) {
    return infer(image, stated, (struct unwind_span){.end = UINT64_MAX}, spans);
}

int infer_switcher(const struct image *image, struct unwind_span function, unwind_spans *spans) {
    return function.start ? infer(image, &(struct rows){0}, function, spans) : 0;
}
