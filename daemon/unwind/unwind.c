#include "daemon/unwind/unwind.h"

#include <string.h>

#include "bpf/unwind_step.h"
#include "daemon/binary/binaries.h"

struct memory {
    const struct unwind_context *context;
    const struct unwind_space *space;
};

UNWIND_INLINE bool unwind_read(const void *memory, __u64 address, __u64 size, __u64 *value) {
    const struct unwind_context *context = ((const struct memory *)memory)->context;

    for (size_t i = 0; i < ARRAY_SIZE(context->copies) && address % size == 0; i++) {
        const struct unwind_copy *copy = &context->copies[i];
        uint64_t at = address - copy->address;

        if (at < copy->size && copy->size - at >= size) {
            *value = 0;
            memcpy(value, copy->bytes + at, size);
            return true;
        }
    }
    return false;
}

/* The code's bytes are not at hand, but a function's first instruction follows no call. */
UNWIND_INLINE bool unwind_is_return(const void *memory, __u64 address) {
    const struct memory *known = memory;
    const struct unwind_rule *rule;
    struct unwind_code code;

    if (!known->space->find(known->space->userdata, address, &code))
        return false;
    rule = rows_find(binary_rows(code.binary), code.offset);
    return rule->base != REGISTER_SP || !rule->offset ||
           (uint64_t)rule->offset > unwind_word_size(&known->context->registers);
}

enum unwind_kind unwind_default_kind(const struct binary *binary) {
    return binary_identity(binary)->kind == FILE_JIT ? UNWIND_FRAME_POINTER : UNWIND_GAP;
}

/* Goes on from the last frame in `stack`. Returns whether it reached the root. */
static bool walk(struct unwind_registers *registers, const struct memory *memory,
                 struct unwind_stack *stack) {
    struct unwind_trace *trace = &stack->trace;

    for (int step = 0; step < UNWIND_STEPS_MAX; step++) {
        enum unwind_outcome outcome;
        struct unwind_code code;
        struct unwind_rule rule;

        if (!memory->space->find(memory->space->userdata, unwind_instruction(registers), &code)) {
            /* A caller outside all code is a wrong guess, and no frame. */
            trace->depth -= trace->depth > 1;
            return false;
        }
        if (binary_state(code.binary) == BINARY_PENDING) {
            stack->pending = code.binary;
            return false;
        }
        rule = *rows_find_again(binary_rows(code.binary), code.offset,
                                &stack->row_hints[code.offset % ARRAY_SIZE(stack->row_hints)]);
        if (rule.kind == UNWIND_GAP)
            rule.kind = unwind_default_kind(code.binary);
        outcome = unwind_step(registers, &rule, memory);
        if (outcome != UNWIND_CALLER)
            return outcome == UNWIND_ROOT && !(registers->flags & UNWIND_GUESSED);
        if (trace->depth == UNWIND_DEPTH_MAX)
            unwind_trace_elide(trace);
        unwind_trace_append(trace, trace->depth, registers, true);
    }
    return false;
}

void unwind_finish(const struct unwind_context *context, const uint64_t *walked,
                   const uint64_t *walked_sps, size_t count, const struct unwind_space *space,
                   struct unwind_stack *stack) {
    struct unwind_registers registers = context->registers;
    struct unwind_trace *trace = &stack->trace;

    count = MIN(count, UNWIND_DEPTH_MAX - 1);
    for (size_t i = 0; i < count; i++) {
        trace->frames[i] = walked[i];
        trace->stack_pointers[i] = walked_sps ? walked_sps[i] : 0;
    }
    trace->frames[count] = context->precise_ip ?: registers.ip;
    if (count && !(registers.flags & UNWIND_RETURNED))
        trace->frames[count] |= UNWIND_EXACT;
    trace->stack_pointers[count] = registers.sp;
    trace->depth = count + 1;
    stack->pending = NULL;
    stack->truncated = !walk(&registers, &(struct memory){context, space}, stack);
}
