#pragma once

/*
 * Prepares a walk for the host tier, which has only the registers and copies of two stretches of
 * memory: the current stack, and a little of its far end or of another that the callers may be on.
 */

#include "bpf/record.h"
#include "bpf/walk_state.h"

#define COPY_CHUNK 1024
#define COPY_SHORT (16 * 1024)
#define RED_ZONE 128
#define STACK_SPAN_MAX (256 * 1024 * 1024)
#define CHAIN_LINKS_MAX 32
#define USER_ADDRESS_MIN (64 * 1024)
#define USER_ADDRESS_MAX (1ULL << 56)

struct copy_plan {
    __u64 address; /* these three are the end of a stack_copy */
    __u64 other_address;
    __u64 other_size;
    __u64 size; /* how much is in use from `address` up */
};

/*
 * The main thread's stack ends at start_stack; glibc and musl put a thread's control block right
 * above its stack. A coroutine's end is not known.
 */
static __always_inline __u64 stack_size_above(struct task_struct *task, __u64 address) {
    __u64 to_start = task->mm->start_stack - address;
    __u64 to_thread = machine_thread_pointer(task) - address;
    __u64 size = to_start < to_thread ? to_start : to_thread;

    return size > STACK_SPAN_MAX ? COPY_SHORT : size;
}

/* The end of the stack of Go's `g`, if the walk is on it, or else 0. */
static __always_inline __u64 go_stack_end(struct walk *walk, __u64 g) {
    __u64 low = 0, high = 0;

    window_read(&walk->window, g + 8 * GO_G_STACK_LOW, 8, &low);
    window_read(&walk->window, g + 8 * GO_G_STACK_HIGH, 8, &high);
    return walk->registers.sp - low < high - low ? high : 0;
}

/* Uses what Go knows, if `g` is one of its goroutines. Returns 0 if it is not. */
__noinline int hand_over_go(struct walk *walk, struct copy_plan *plan, __u64 g) {
    __u64 m = 0, g0 = 0, word = 0, end;

    if (!walk || !plan || !g || !window_read(&walk->window, g + 8 * GO_G_M, 8, &m) ||
        !window_read(&walk->window, m + 8 * GO_M_G0, 8, &g0) ||
        !window_read(&walk->window, g0 + 8 * GO_G_M, 8, &word) || word != m)
        return 0;
    if (go_stack_end(walk, g0)) {
        if (!walk->registers.resume_sp && unwind_find_goroutine(&walk->window, m, &word)) {
            walk->registers.resume_sp = UNWIND_RESUME_NOWHERE;
            if (word)
                window_read(&walk->window, word + 8 * GO_G_SAVED_SP, 8, &walk->registers.resume_sp);
        }
        if (walk->registers.resume_sp != UNWIND_RESUME_NOWHERE)
            plan->other_address = walk->registers.resume_sp;
    } else if ((end = go_stack_end(walk, g))) {
        plan->size = end - plan->address;
    }
    return 1;
}

/* Follows frame pointers to the first frame that is on another stack. */
__noinline int hand_over_chain(struct walk *walk, struct copy_plan *plan) {
    __u64 frame, caller = 0;

    if (!walk || !plan)
        return 0;
    frame = walk->registers.fp;
    for (int i = 0; i < CHAIN_LINKS_MAX && frame - plan->address < plan->size; i++)
        if (!window_read(&walk->window, frame, 8, &frame))
            return 0;
    if (frame && frame - plan->address >= plan->size &&
        window_read(&walk->window, frame + 8, 8, &caller) && machine_follows_call(caller))
        plan->other_address = frame;
    return 0;
}

/*
 * Generated code may keep anything in its frame pointer. Where that has led to what is certainly no
 * return address, this ends the walk: the host tier would only drop that frame too.
 */
__noinline int hand_over_spare(struct walk *walk) {
    __u64 ip, code;

    if (!walk || walk->runtime || !(walk->registers.flags & UNWIND_CHAINED))
        return 0;
    ip = walk->registers.ip;
    /* Code that a forked process has not run itself cannot be read. */
    if (ip - USER_ADDRESS_MIN < USER_ADDRESS_MAX &&
        (bpf_probe_read_user(&code, sizeof(code), (const void *)(ip - sizeof(code))) ||
         machine_follows_call(ip)))
        return 0;
    walk->trace.depth--;
    walk->end = WALK_TRUNCATED;
    return 0;
}

/* C code may have reused Go's register. The goroutine is then usually in the last TLS word. */
__noinline int hand_over(struct walk *walk, struct copy_plan *plan) {
    __u64 g = 0;

    if (!walk || !plan)
        return 0;
    unwind_probe_leaf(&walk->registers, &walk->window);
    plan->address = (walk->registers.sp - RED_ZONE) & -COPY_CHUNK;
    plan->size = stack_size_above(bpf_get_current_task_btf(), plan->address);
    plan->other_address = 0;
    if (!hand_over_go(walk, plan, walk->registers.values[REGISTER_GOROUTINE]) &&
        window_read(&walk->window, machine_thread_pointer(bpf_get_current_task_btf()) - 8, 8, &g))
        hand_over_go(walk, plan, g);
    if (!plan->other_address)
        hand_over_chain(walk, plan);
    if (plan->other_address)
        plan->other_address = (plan->other_address - RED_ZONE) & -COPY_CHUNK;
    return 0;
}
