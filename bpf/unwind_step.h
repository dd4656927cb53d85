#pragma once

/*
 * One step from a frame to its caller. Both tiers compile this file, each with its own way to read
 * memory, so they cannot disagree about a stack. A damaged rule gives a wrong step and no more.
 */

#include <stdbool.h>

#include "bpf/architecture.h"
#include "bpf/unwind_row.h"

#define UNWIND_INLINE static inline __attribute__((always_inline))

/* The includer defines these two. This reads an aligned word, writing `value` only on success. */
UNWIND_INLINE bool unwind_read(const void *memory, __u64 address, __u64 size, __u64 *value);
/* Whether a call may return to `address`. */
UNWIND_INLINE bool unwind_is_return(const void *memory, __u64 address);

/* Of a register that cannot be restored. It is not 0, which would mark the outermost frame. */
#define UNWIND_LOST_VALUE 1

enum unwind_outcome {
    UNWIND_CALLER, /* the registers are now the caller's, or those that a signal interrupted */
    UNWIND_ROOT,
    UNWIND_STUCK, /* the registers are spoiled */
};

/* In words: the fields of Go's `g`, a goroutine, and of its `m`, a thread. m.curg has moved. */
enum {
    GO_G_STACK_LOW = 0,
    GO_G_STACK_HIGH = 1,
    GO_G_M = 6,
    GO_G_SAVED_SP = 7,
    GO_G_SAVED_IP = 8,
    GO_M_G0 = 0,
    GO_M_CURG_FIRST = 23,
    GO_M_CURG_LAST = 25,
};

UNWIND_INLINE __u64 unwind_register(const struct unwind_registers *registers, __u64 number) {
    return registers->values[number % REGISTER_IP];
}

UNWIND_INLINE enum unwind_outcome unwind_return(struct unwind_registers *registers, __u64 ip,
                                                __u64 sp, __u32 flags) {
    registers->ip = ip & ~registers->signature_bits;
    registers->sp = sp;
    registers->flags = (registers->flags & UNWIND_LASTING) | flags;
    if (flags & UNWIND_RETURNED)
        registers->link = 0; /* no call preserves it */
    return ip > UNWIND_LOST_VALUE ? UNWIND_CALLER : UNWIND_STUCK;
}

/*
 * In an epilogue, a register that was already popped still has its slot, now below the stack
 * pointer, where a recording's copy does not reach. Its current value is then the right one.
 */
UNWIND_INLINE void unwind_restore(struct unwind_registers *registers,
                                  const struct unwind_rule *rule, __u64 top, const void *memory) {
    __u64 word = unwind_word_size(registers);

    if (rule->flags & UNWIND_SLOTS_FROM_FP)
        top = registers->fp + word;
    for (int i = 0; i < UNWIND_SLOTS; i++) {
        if (rule->slots[i] == UNWIND_SLOT_LOST)
            registers->values[REGISTER_FP + i] = UNWIND_LOST_VALUE;
        else if (rule->slots[i] != UNWIND_SLOT_SAME)
            unwind_read(memory, top - word * rule->slots[i], word,
                        &registers->values[REGISTER_FP + i]);
    }
}

UNWIND_INLINE enum unwind_outcome unwind_step_signal(struct unwind_registers *registers,
                                                     const struct unwind_rule *rule,
                                                     const void *memory) {
    const struct architecture *architecture = architecture_get(rule->other);
    __u64 context = registers->sp + rule->offset;

    for (int i = 0; i < REGISTER_COUNT; i++)
        if (!unwind_read(memory, context + architecture->registers[i].signal,
                         architecture->word_size, &registers->values[i]))
            return UNWIND_STUCK;
    return unwind_return(registers, registers->ip, registers->sp, 0);
}

/*
 * Sets `return_depth`. A leaf that has no frame, or has only just pushed the frame pointer, has its
 * return address at the top of the stack, and the frame pointer would lead past its caller.
 */
UNWIND_INLINE void unwind_probe_leaf(struct unwind_registers *registers, const void *memory) {
    __u64 word = unwind_word_size(registers), depth = word, top = 0;

    if (registers->flags & (UNWIND_RETURNED | UNWIND_PROBED) || unwind_calls_link(registers))
        return;
    if (unwind_read(memory, registers->sp, word, &top) && top == registers->fp &&
        unwind_read(memory, registers->sp + word, word, &top))
        depth += word;
    registers->flags |= UNWIND_PROBED;
    registers->return_depth = top && unwind_is_return(memory, top) ? depth : 0;
}

/*
 * The ABI marks the outermost frame with a zero frame pointer. A chain that has held for a step may
 * lead to another stack; before that, fp may be any number.
 */
UNWIND_INLINE enum unwind_outcome unwind_step_frame_pointer(struct unwind_registers *registers,
                                                            const void *memory) {
    __u64 word = unwind_word_size(registers), frame = registers->fp, ip = 0;
    bool is_leaf = !(registers->flags & UNWIND_RETURNED);

    unwind_probe_leaf(registers, memory);
    if (registers->flags & UNWIND_PROBED && registers->return_depth) {
        unwind_read(memory, registers->sp + registers->return_depth - word, word, &ip);
        return unwind_return(registers, ip, registers->sp + registers->return_depth,
                             UNWIND_RETURNED);
    }
    if (!frame)
        return registers->flags & UNWIND_CHAINED ? UNWIND_ROOT : UNWIND_STUCK;
    /* With a link register, Go keeps the frame pointer a word below the stack pointer. */
    if (frame + 2 * word == registers->sp ||
        (frame + (unwind_calls_link(registers) ? word : 0) < registers->sp &&
         !(registers->flags & UNWIND_CHAINED)) ||
        !unwind_read(memory, frame, word, &registers->fp) ||
        !unwind_read(memory, frame + word, word, &ip))
        return UNWIND_STUCK;
    /* Another address in the link register is left from a call, or is a frameless leaf's caller. */
    if (unwind_calls_link(registers) && is_leaf &&
        (registers->link ^ ip) & ~registers->signature_bits)
        registers->flags |= UNWIND_GUESSED;
    return unwind_return(registers, ip, frame + 2 * word, UNWIND_RETURNED | UNWIND_CHAINED);
}

/*
 * With a link register, a frame pointer may be anywhere in its frame, so a step by it leaves sp too
 * low. The caller's own frame pointer then gives its CFA, if its rule says where that points.
 */
UNWIND_INLINE __u64 unwind_cfa_after_chain(const struct unwind_registers *registers,
                                           const struct unwind_rule *rule) {
    __u8 slot = rule->slots[0];

    if ((rule->kind != UNWIND_PLAIN && rule->kind != UNWIND_LINKED) || slot != rule->slots[1] + 1)
        return 0;
    return registers->fp + 8 * (slot + (rule->kind == UNWIND_LINKED ? rule->adjust : 0));
}

/* Sets `found` to the goroutine that Go's thread `m` is working for, or to 0. */
UNWIND_INLINE bool unwind_find_goroutine(const void *memory, __u64 m, __u64 *found) {
    for (int field = GO_M_CURG_FIRST; field <= GO_M_CURG_LAST; field++) {
        __u64 its_m = 0;

        if (!unwind_read(memory, m + 8 * field, 8, found))
            return false;
        if (*found && unwind_read(memory, *found + 8 * GO_G_M, 8, &its_m) && its_m == m)
            return true;
    }
    *found = 0;
    return true;
}

/* An offset of 0 is for a stack that is being grown: the return address is saved beside the sp. */
UNWIND_INLINE enum unwind_outcome unwind_step_go_system(struct unwind_registers *registers,
                                                        const struct unwind_rule *rule,
                                                        const void *memory) {
    __u64 sp = registers->resume_sp, m = 0, g = 0, ip = 0;

    registers->resume_sp = 0;
    if (sp == UNWIND_RESUME_NOWHERE)
        return UNWIND_ROOT;
    if (!sp) {
        if (!unwind_read(memory, registers->values[REGISTER_GOROUTINE] + 8 * GO_G_M, 8, &m) ||
            !unwind_find_goroutine(memory, m, &g))
            return UNWIND_STUCK;
        if (!g)
            return UNWIND_ROOT; /* the scheduler has put it aside */
        unwind_read(memory, g + 8 * GO_G_SAVED_SP, 8, &sp);
    }
    sp += rule->offset;
    /* With a link register, Go saves the return address at the bottom of the frame. */
    unwind_read(memory,
                g && !rule->offset ? g + 8 * GO_G_SAVED_IP
                                   : sp - (unwind_calls_link(registers) ? rule->offset : 8),
                8, &ip);
    return unwind_return(registers, ip, sp, UNWIND_RETURNED);
}

/* Applies the rule that holds at unwind_instruction(). */
UNWIND_INLINE enum unwind_outcome unwind_step(struct unwind_registers *registers,
                                              const struct unwind_rule *rule, const void *memory) {
    __u64 word = unwind_word_size(registers), ip = 0;
    __u64 cfa = unwind_register(registers, rule->base) + rule->offset;

    if (unwind_calls_link(registers) && registers->flags & UNWIND_CHAINED &&
        rule->base == REGISTER_SP)
        cfa = unwind_cfa_after_chain(registers, rule);
    switch (rule->kind) {
    case UNWIND_PLAIN:
    case UNWIND_LINKED:
        break;
    case UNWIND_INDIRECT:
        if (rule->other != REGISTER_SP)
            cfa += word * unwind_register(registers, rule->other);
        if (!unwind_read(memory, cfa, word, &cfa))
            return UNWIND_STUCK;
        cfa += rule->adjust;
        break;
    case UNWIND_SIGNAL:
        if (unwind_calls_link(registers) && registers->flags & UNWIND_CHAINED)
            return UNWIND_STUCK;
        return unwind_step_signal(registers, rule, memory);
    case UNWIND_OUTERMOST:
        return UNWIND_ROOT;
    case UNWIND_GO_SYSTEM:
        return unwind_step_go_system(registers, rule, memory);
    case UNWIND_GO_CALLBACK:
        registers->resume_sp = cfa;
        registers->flags = (registers->flags & ~UNWIND_PROBED) | UNWIND_RETURNED | UNWIND_CHAINED;
        return unwind_step_frame_pointer(registers, memory);
    default:
        registers->flags |= rule->kind == UNWIND_FRAME_POINTER ? 0 : UNWIND_GUESSED;
        return unwind_step_frame_pointer(registers, memory);
    }

    /* Only a leaf can do without stack, so every walk makes progress. */
    if (cfa < registers->sp + (rule->kind != UNWIND_LINKED || registers->flags & UNWIND_RETURNED) &&
        !(rule->flags & UNWIND_ANY_STACK))
        return UNWIND_STUCK;
    /* A saved return address that cannot be read must not leave the register's value in force. */
    if (unwind_calls_link(registers) && rule->slots[REGISTER_LINK - REGISTER_FP])
        registers->link = 0;
    unwind_restore(registers, rule, cfa - (rule->kind == UNWIND_LINKED ? word * rule->adjust : 0),
                   memory);
    if (rule->kind == UNWIND_LINKED)
        ip = unwind_register(registers, rule->other);
    else if (!unwind_read(memory, cfa - word, word, &ip))
        return UNWIND_STUCK;
    /* Libraries of coroutines give the first function no return address. A wrong rule finds zeros
     * too. */
    if (!ip && rule->kind == UNWIND_PLAIN && !(rule->flags & UNWIND_INFERRED) &&
        registers->flags & UNWIND_RETURNED)
        return UNWIND_ROOT;
    return unwind_return(registers, ip, cfa, UNWIND_RETURNED);
}
