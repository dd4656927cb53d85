#pragma once

/* The x86-64 registers that unwinding follows from frame to frame. */

#include <linux/types.h>

#define UNWIND_DEPTH_MAX 128

/* In a list of frames, marks a caller's address that does not follow a call. */
#define UNWIND_EXACT (1ULL << 63)

enum unwind_register_flags {
    UNWIND_RETURNED = 1 << 0, /* `ip` is a return address, and `di` is no longer known */
    UNWIND_CHAINED = 1 << 1,  /* the frame was reached by a frame pointer */
};

struct unwind_registers {
    __u64 ip;
    __u64 sp;
    __u64 bp;
    __u64 bx;
    __u64 di;
    __u64 flags;
};
