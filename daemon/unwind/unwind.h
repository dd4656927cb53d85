#pragma once

/* The host tier: finishes a user stack from registers and a copy of the stack's bytes. */

#include "bpf/unwind_registers.h"
#include "daemon/shard/sample.h"

struct binary;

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

/* A list of user addresses as in `struct sample`. */
struct unwind_stack {
    __u64 addresses[UNWIND_DEPTH_MAX];
    size_t count;
    bool truncated;
    /* The walk stopped at this binary, which is still loading: it may get further later. */
    struct binary *pending;
};

/* Gives the whole user stack of a sample that has a context: `user`, and then the rest. */
void unwind_finish(const struct sample *sample, const struct unwind_space *space,
                   struct unwind_stack *stack);
