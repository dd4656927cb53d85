#pragma once

/* What is known of a function's frame at one instruction, from the instructions that led there. */

#include "bpf/architecture.h"
#include "bpf/unwind_row.h"
#include "common/macro.h"

#define DEPTH_UNKNOWN INT32_MIN

/* A depth is how many bytes below the CFA a pointer into the stack is. */
struct frame_model {
    const struct architecture *architecture;
    int32_t depths[REGISTER_COUNT + 1]; /* the last takes the registers that are not followed */
    /*
     * Code that aligns its stack keeps a pointer of `stored_depth` there. It lies `stored_at` above
     * each register for which that is not DEPTH_UNKNOWN.
     */
    int32_t stored_depth;
    int32_t stored_at[REGISTER_COUNT + 1];
    uint8_t slots[UNWIND_SLOTS];
    bool has_made_system_call;
    bool is_outermost;
};

/* The rule that holds at a function's first instruction. */
static inline struct unwind_rule frame_entry_rule(const struct architecture *architecture) {
    if (architecture->calls_link)
        return (struct unwind_rule){.kind = UNWIND_LINKED, .other = REGISTER_LINK};
    return (struct unwind_rule){.kind = UNWIND_PLAIN, .offset = architecture->word_size};
}

/* The frame that a rule of that kind, or an indirect one, describes. */
static inline struct frame_model frame_model_from(const struct architecture *architecture,
                                                  const struct unwind_rule *rule) {
    struct frame_model model = {.architecture = architecture, .stored_depth = rule->adjust};

    for (size_t i = 0; i < ARRAY_SIZE(model.depths); i++)
        model.depths[i] = model.stored_at[i] = DEPTH_UNKNOWN;
    (rule->kind == UNWIND_INDIRECT ? model.stored_at : model.depths)[rule->base] = rule->offset;
    __builtin_memcpy(model.slots, rule->slots, sizeof(model.slots));
    return model;
}

/* A frame pointer is preferred, since it holds where callees pop their own arguments. */
static inline struct unwind_rule frame_model_rule(const struct frame_model *model) {
    int32_t word = model->architecture->word_size;
    struct unwind_rule entry = frame_entry_rule(model->architecture), rule = entry;

    if (model->is_outermost)
        return (struct unwind_rule){.kind = UNWIND_OUTERMOST};
    __builtin_memcpy(rule.slots, model->slots, sizeof(rule.slots));
    rule.flags = model->depths[REGISTER_SP] == DEPTH_UNKNOWN ? UNWIND_ANY_STACK : 0;
    if (model->slots[0] && model->depths[REGISTER_FP] == model->slots[0] * word) {
        rule.base = REGISTER_FP;
    } else if (rule.flags && model->stored_depth == (int16_t)model->stored_depth) {
        for (int base = REGISTER_SP; base <= REGISTER_FP; base++) {
            if (model->stored_at[base] == DEPTH_UNKNOWN)
                continue;
            rule.kind = UNWIND_INDIRECT;
            rule.base = base;
            rule.offset = model->stored_at[base];
            rule.adjust = (int16_t)model->stored_depth;
            return rule;
        }
    }
    while (rule.base < REGISTER_IP && model->depths[rule.base] == DEPTH_UNKNOWN)
        rule.base++;
    rule.offset = model->depths[rule.base];
    return rule.base == REGISTER_IP || (rule.base == REGISTER_SP && rule.offset < entry.offset)
               ? (struct unwind_rule){0}
               : rule;
}
