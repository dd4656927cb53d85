#pragma once

/* The reader's half of the table of architectures, which bpf/architecture.h describes. */

#include "daemon/reader/decoder.h"
#include "daemon/reader/frame_model.h"
#include "daemon/reader/plt.h"

/* Code that is returned to without having made a call, and the rule that holds in it. */
struct trampoline {
    const char *bytes;
    size_t size;
    struct unwind_rule rule;
};

struct instruction_set {
    cs_arch capstone_architecture;
    cs_mode capstone_mode;
    /* `code` is not empty. What cannot be decoded still gets its right size, if that is known. */
    void (*decode)(struct decoder *decoder, struct cursor code, uint64_t address,
                   struct decoded *decoded);
    /*
     * Applies the instruction that was decoded last, in Intel syntax, to a frame whose return
     * address is on the stack. False for a trap. If this is NULL, no rules are inferred.
     */
    bool (*execute)(const struct decoder *decoder, struct frame_model *model);
    /*
     * The size of the instructions at `code` that are quickly seen to leave `model` alone, if there
     * is one. None of them begins at `limit` or beyond. This may be NULL.
     */
    size_t (*inert_size)(struct cursor code, size_t limit, const struct frame_model *model);
    /* Whether `code` starts with what assemblers put between functions. */
    bool (*is_padding)(struct cursor code);
    bool (*is_push)(struct cursor code);  /* or NULL */
    const char *frame_prologues[2];       /* two encodings of what sets up a frame pointer */
    const struct trampoline *trampolines; /* up to one of size 0 */
    bool (*plt_next)(struct plt_walk *walk, struct plt_stub *stub);
    /* The relocations that fill a GOT slot with a function's, a variable's or an ifunc's address.
     */
    uint32_t function_relocation, data_relocation, ifunc_relocation;
};

const struct instruction_set *instruction_set_get(enum architecture_id id);
