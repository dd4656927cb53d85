#pragma once

/*
 * The BPF tier: walks the current task's user stack as far as the published tables go.
 *
 * The state lives in a per-CPU map and the functions are global, so that the verifier checks each
 * once, whatever the depth.
 */

#include "bpf/runtime/hooks.h"

#define WARM_FRAMES_MAX 96

__noinline int walk_elide(__u32 context) {
    struct walk *walk = array_at(&walks, context);

    if (walk)
        unwind_trace_elide(&walk->trace);
    return 0;
}

/* Applies `walk->finder.rule`, and returns an unwind_outcome. */
__noinline int walk_step(__u32 context) {
    struct walk *walk = array_at(&walks, context);

    return walk ? unwind_step(&walk->registers, &walk->finder.rule, &walk->window) : UNWIND_STUCK;
}

/*
 * Most frames save no register, or save theirs right below the return address, all within one
 * window. This takes such a step as unwind_step() would, without the cost of its call and of its
 * cold code. It returns false, with the registers unchanged, for any other.
 */
static __always_inline bool walk_step_quickly(struct walk *walk) {
    struct unwind_registers *registers = &walk->registers;
    const struct unwind_rule *rule = &walk->finder.rule;
    __u64 cfa = unwind_register(registers, rule->base) + rule->offset;
    __u64 slots = rule->words[1] >> 8, ip = 0;

    if (rule->kind != UNWIND_PLAIN || rule->flags & UNWIND_SLOTS_FROM_FP ||
        unwind_calls_link(registers) || registers->flags & UNWIND_NARROW || cfa <= registers->sp ||
        !unwind_read(&walk->window, cfa - 8, 8, &ip) || ip <= UNWIND_LOST_VALUE)
        return false;
    if (slots) {
        if (cfa - walk->window.address < 64 || slots & 0xf8f8f8f8f8f8f8)
            return false;
        for (int i = 0; i < UNWIND_SLOTS; i++) {
            __u64 slot = rule->slots[i], saved = mask_if_at_most(1, slot);
            __u64 *value = &registers->values[REGISTER_FP + i];

            *value ^= (*value ^ window_word(&walk->window, cfa - 8 * slot)) & saved;
        }
    }
    unwind_return(registers, ip, cfa, UNWIND_RETURNED);
    return true;
}

/* Adds the caller that a step has reached to the trace. Returns 0 to go on. */
static __always_inline int walk_append(__u32 context, struct walk *walk, int outcome) {
    __u64 depth;

    if (outcome != UNWIND_CALLER) {
        if (outcome == UNWIND_ROOT && !(walk->registers.flags & UNWIND_GUESSED))
            walk->end = WALK_WHOLE;
        return 1;
    }
    if (walk->trace.depth == UNWIND_DEPTH_MAX)
        walk_elide(context);
    depth = walk->trace.depth;
    OPAQUE(depth);
    if (depth >= UNWIND_DEPTH_MAX)
        return 1;
    OPAQUE(depth);
    if (depth < 1)
        return 1;
    unwind_trace_append(&walk->trace, depth, &walk->registers, walk->runtime);
    return 0;
}

/* Returns 0 to go on. */
static long walk_advance(__u32 index, __u32 *context) {
    struct walk *walk = array_at(&walks, *context);
    int outcome;

    if (!walk)
        return 1;
    outcome = walk->runtime ? runtime_step(*context, walk) : RUNTIME_NOT_MINE;
    if (outcome == RUNTIME_NOT_MINE) {
        if (!find_rule(&walk->finder, unwind_instruction(&walk->registers), !index)) {
            walk->end = WALK_HANDED_OVER;
            return 1;
        }
        runtime_visit(*context, walk);
        outcome = walk->finder.rule.kind == UNWIND_OUTERMOST ? UNWIND_ROOT
                  : walk_step_quickly(walk)                  ? UNWIND_CALLER
                                                             : walk_step(*context);
    }
    return walk_append(*context, walk, outcome);
}

static __always_inline void walk_reset(struct walk *walk) {
    machine_read(user_registers(bpf_get_current_task_btf()), &walk->registers);
    walk->trace.frames[0] = walk->registers.ip;
    walk->trace.depth = 1;
    walk->window.size = 0;
    walk->window.next_size = WINDOW_BYTES_MIN;
    walk->end = WALK_HANDED_OVER;
    walk->finder.process.generation = 0;
    walk->runtime = RUNTIME_NONE;
}

/* The next walk is likely to have the last one's callers, so this fetches their cached rules. */
__noinline int walk_warm_up(__u32 context) {
    struct rule_cache *cache = array_at(&rule_caches, 0);
    struct walk *walk = array_at(&walks, context);
    __u64 key;

    if (!cache || !walk)
        return 0;
    touch_lines((const void *)cache_entry(cache, &walk->finder,
                                          machine_ip(user_registers(bpf_get_current_task_btf())),
                                          true, &key),
                sizeof(struct cached_rule), 16);
    for (__u32 i = 1; i < WARM_FRAMES_MAX && i < walk->trace.depth; i++)
        touch_lines(
            (const void *)cache_entry(cache, &walk->finder, walk->trace.frames[i] - 1, false, &key),
            sizeof(struct cached_rule), 16);
    return 0;
}

/* Fills the context's walk, with one frame at least. */
__noinline int walk_user_stack(__u32 context, __u32 pid, __u64 image_id, __u64 now_ns) {
    struct published_bucket *bucket = array_at(&unwind_buckets, pid % PUBLISHED_BUCKETS);
    struct walk *walk = array_at(&walks, context);
    volatile struct published_process *found = NULL;
    __u64 first_sp;
    __u32 serial;

    if (!walk || !bucket)
        return -ENOENT;
    walk_reset(walk);
    walk->runtime = runtime_begin(context, pid, image_id);
    if (walk->runtime)
        walk->trace.stack_pointers[0] = walk->registers.sp;
    for (int way = 0; way < PUBLISHED_WAYS && !found; way++)
        if (bucket->ways[way].pid == pid && bucket->ways[way].serial)
            found = &bucket->ways[way];
    if (!found)
        return 0;
    serial = found->serial;
    machine_barrier();
    if (!serial || found->pid != pid || found->image_id != image_id)
        return 0;
    walk->finder.process = *found;
    walk->finder.process.serial = serial;
    finder_begin(&walk->finder, now_ns);
    walk->end = WALK_TRUNCATED;
    first_sp = walk->registers.sp;
    walk->window.next_size += walk->last_span;
    bpf_loop(UNWIND_STEPS_MAX, walk_advance, &context, 0);
    walk->last_span = (walk->registers.sp - first_sp) & ~7U;
    machine_barrier();
    if (found->serial != serial)
        walk_reset(walk);
    return 0;
}
