#pragma once

/*
 * How to get from a frame to its caller on x86-64, condensed from .eh_frame.
 *
 * A file's rows are sorted by file offset, and each holds until the next. The last is UNWIND_GAP,
 * and so is whatever precedes the first. Look a return address up minus one, since a call may end
 * its function; look the sampled address, and the one that a signal interrupted, up as they are.
 *
 * The CFA is the caller's rsp. Unless a kind says otherwise, the return address is at CFA - 8.
 * rbx is followed because the dynamic linker's lazy-binding trampoline keeps its CFA there.
 * PLT stubs need no kind of their own: their expression is expanded into plain rows.
 */

#ifndef __bpf__
#include <linux/types.h>
#endif

enum unwind_kind {
    UNWIND_GAP,         /* no information: try the frame pointer */
    UNWIND_RSP,         /* CFA = rsp + distance */
    UNWIND_RBP,         /* CFA = rbp + distance */
    UNWIND_RBX,         /* CFA = rbx + distance */
    UNWIND_RSP_POINTER, /* CFA = *(rsp + distance) + 8: hand-written code that aligns its stack */
    UNWIND_REALIGNED,   /* CFA = *(rbp - distance), rbp = *rbp; rbx's slot counts from rbp */
    UNWIND_RDI_RETURN,  /* vfork: CFA = rsp + distance, and the return address is in rdi */
    UNWIND_SIGNAL,      /* the registers are in a ucontext, at rsp + UNWIND_SIGNAL_* */
    UNWIND_OUTERMOST,   /* the entry point or a thread's start: the stack is whole */
    UNWIND_UNSUPPORTED, /* a rule that rows cannot express: try the frame pointer */
    UNWIND_KIND_COUNT,
};

#define UNWIND_SIGNAL_RBP 120
#define UNWIND_SIGNAL_RBX 128
#define UNWIND_SIGNAL_RSP 160
#define UNWIND_SIGNAL_RIP 168

/* Any other slot N means that the caller's value is saved at CFA - 8 * N. */
#define UNWIND_SLOT_SAME 0
#define UNWIND_SLOT_LOST 31

#define UNWIND_DISTANCE_MAX (((1 << 18) - 1) * 8)

struct unwind_row {
    __u32 offset;
    __u32 rule; /* from the low bits: kind 4, rbp's slot 5, rbx's slot 5, distance in words 18 */
};

_Static_assert(sizeof(struct unwind_row) == 8, "rows are stored and shared with BPF");

static inline __u32 unwind_rule_make(__u32 kind, __u32 distance, __u32 rbp_slot, __u32 rbx_slot) {
    return kind | rbp_slot << 4 | rbx_slot << 9 | distance / 8 << 14;
}

static inline __u32 unwind_rule_kind(__u32 rule) {
    return rule & 15;
}

static inline __u32 unwind_rule_rbp_slot(__u32 rule) {
    return rule >> 4 & 31;
}

static inline __u32 unwind_rule_rbx_slot(__u32 rule) {
    return rule >> 9 & 31;
}

/* In bytes. */
static inline __u32 unwind_rule_distance(__u32 rule) {
    return (rule >> 14) * 8;
}
