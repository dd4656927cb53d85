#pragma once

/* The host tier: finishes a user stack from registers and a copy of the stack's bytes. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "bpf/architecture.h"
#include "bpf/unwind_row.h"
#include "bpf/unwind_trace.h"

struct binary;

struct unwind_copy {
    const uint8_t *bytes;
    uint64_t address;
    size_t size;
};

/* A task's user state, from which the host tier unwinds. */
struct unwind_context {
    struct unwind_registers registers; /* a caller's, if the BPF tier has walked part of the way */
    struct unwind_copy copies[2];      /* of its stack, and of another that its callers may be on */
    uint64_t precise_ip; /* not 0: stands for `ip` in the stack, as a precise event reports it */
};

/* The executable mapping that holds an address, at the time of the sample. */
struct unwind_code {
    struct binary *binary; /* borrowed */
    uint64_t offset;       /* of the address, in the binary */
};

struct unwind_space {
    /* False if no mapping holds `address`. */
    bool (*find)(void *userdata, uint64_t address, struct unwind_code *code);
    void *userdata;
};

struct unwind_stack {
    struct unwind_trace trace;
    bool truncated;
    /* The walk stopped at this binary, which is still loading: it may get further later. */
    struct binary *pending;
    uint32_t row_hints[4093]; /* by offset; they last from walk to walk */
};

/*
 * Gives a whole user stack: the `count` frames that are already `walked`, and then the rest. If
 * `walked_sps` is NULL, the stack pointers of those frames are 0.
 */
void unwind_finish(const struct unwind_context *context, const uint64_t *walked,
                   const uint64_t *walked_sps, size_t count, const struct unwind_space *space,
                   struct unwind_stack *stack);
/* The kind of rule for a binary's code where it has no rows. */
enum unwind_kind unwind_default_kind(const struct binary *binary);
