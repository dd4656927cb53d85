#pragma once

/*
 * How to get from a frame to its caller. A rule says so for a stretch of code, in terms that hold
 * on every architecture. The CFA (canonical frame address) is the caller's stack pointer.
 *
 * A file's rows are sorted by file offset, and each names the rule that holds until the next. The
 * last is a gap, and so is whatever precedes the first. Look a return address up minus one, since a
 * call may end its function; look the sampled address, and an interrupted one, up as they are.
 */

#include "bpf/unwind_registers.h"

enum unwind_kind {
    UNWIND_GAP,           /* nothing is known: try the frame pointer, as a guess */
    UNWIND_PLAIN,         /* CFA = base + offset, and the return address is in the word below it */
    UNWIND_LINKED,        /* the same CFA, and the return address is in the register `other` */
    UNWIND_INDIRECT,      /* as plain, with CFA = *(base + offset + `other` words) + `adjust` */
    UNWIND_SIGNAL,        /* the architecture `other` has saved the registers at sp + offset */
    UNWIND_OUTERMOST,     /* the start of a program, a thread or a fiber: the stack is whole */
    UNWIND_FRAME_POINTER, /* code in which all but a leaf keep a frame pointer */
    UNWIND_GO_SYSTEM,     /* on Go's system stack: CFA = the goroutine's saved sp + offset */
    UNWIND_GO_CALLBACK,   /* on a goroutine that C has called, whose older part is at sp + offset */
    UNWIND_KIND_COUNT,
};

enum unwind_rule_flags {
    UNWIND_SLOTS_FROM_FP = 1 << 0, /* slots count from the word above fp, not from the CFA */
    UNWIND_ANY_STACK = 1 << 1,     /* the caller may be on another stack */
    UNWIND_STAMPED = 1 << 2,       /* in the BPF tier's cache: the file has an unwind_stamp */
    UNWIND_INFERRED = 1 << 3,      /* it was worked out from the instructions */
};

/* In `adjust` of a plain rule or a frame pointer's: the code is one of V8's builtins. */
enum unwind_v8_role {
    UNWIND_V8_BUILTIN = 1,
    UNWIND_V8_INTERPRETER, /* builds the frame of an interpreted function */
    UNWIND_V8_HANDLER,     /* runs one bytecode */
};

/* Any other slot N says that the caller's value is saved N words below the CFA. */
#define UNWIND_SLOT_SAME 0
#define UNWIND_SLOT_LOST 255
#define UNWIND_SLOTS (REGISTER_SCRATCH - REGISTER_FP)

/* Zeroed, it is a gap. */
struct unwind_rule {
    union {
        struct {
            __s32 offset;
            __s16 adjust; /* in a linked rule, the slots count from this many words below the CFA */
            __u8 kind : 4;
            __u8 flags : 4;
            __u8 base;
            __u8 other;               /* in an indirect rule, REGISTER_SP stands for no register */
            __u8 slots[UNWIND_SLOTS]; /* of the registers from REGISTER_FP on */
        };
        __u64 words[2];
    };
};

struct unwind_row {
    __u32 offset;
    __u32 rule; /* a position in the file's list of rules, where 0 is a gap */
};

/* A word that a library has in memory, and that another mapped in its place would not have. */
struct unwind_stamp {
    __s64 offset; /* where it is, counted like the code's file offsets */
    __u64 value;  /* 0: there is no stamp */
};

_Static_assert(sizeof(struct unwind_rule) == 16 && sizeof(struct unwind_row) == 8,
               "they are stored, and shared with BPF");
