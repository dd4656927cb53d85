#pragma once

/* The frames that a walk has found, leaf first. Both tiers fill it with the same code. */

#include <stdbool.h>

#include "bpf/unwind_registers.h"

/* A deeper stack keeps UNWIND_LEAF_DEPTH frames, UNWIND_ELIDED, and 64 or more at its root. */
#define UNWIND_DEPTH_MAX 640
#define UNWIND_LEAF_DEPTH 512
#define UNWIND_ELIDE_STEP 64
/* A walk gives up after this many frames. */
#define UNWIND_STEPS_MAX 16384

/* Marks a caller's address that does not follow a call. */
#define UNWIND_EXACT (1ULL << 63)
/* Stands for frames that were left out. */
#define UNWIND_ELIDED UNWIND_EXACT

struct unwind_trace {
    __u64 depth;
    __u64 frames[UNWIND_DEPTH_MAX];
    /* Frame i owns the stack from its own pointer up to that of frame i + 1. */
    __u64 stack_pointers[UNWIND_DEPTH_MAX];
};

/* Makes room in a full trace. */
static inline void unwind_trace_elide(struct unwind_trace *trace) {
    for (int i = UNWIND_LEAF_DEPTH + 1; i < UNWIND_DEPTH_MAX - UNWIND_ELIDE_STEP; i++) {
        trace->frames[i] = trace->frames[i + UNWIND_ELIDE_STEP];
        trace->stack_pointers[i] = trace->stack_pointers[i + UNWIND_ELIDE_STEP];
    }
    trace->frames[UNWIND_LEAF_DEPTH] = UNWIND_ELIDED;
    trace->depth = UNWIND_DEPTH_MAX - UNWIND_ELIDE_STEP;
}

/*
 * Appends the frame that a step has reached to `depth` others, 0 < depth < UNWIND_DEPTH_MAX. Around
 * a signal, neither the trampoline's address nor the interrupted one follows a call.
 */
static inline void unwind_trace_append(struct unwind_trace *trace, __u64 depth,
                                       const struct unwind_registers *registers,
                                       bool with_stack_pointer) {
    trace->frames[depth] = registers->ip;
    if (with_stack_pointer)
        trace->stack_pointers[depth] = registers->sp;
    if (!(registers->flags & UNWIND_RETURNED)) {
        trace->frames[depth] |= UNWIND_EXACT;
        trace->frames[depth - 1] |= depth > 1 ? UNWIND_EXACT : 0;
    }
    trace->depth = depth + 1;
}
