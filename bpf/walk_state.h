#pragma once

/* The state of a walk of a user stack, and how it reads that stack. */

#include "bpf/machine.h"
#include "bpf/unwind_step.h"
#include "bpf/unwind_trace.h"
#include "bpf/walk_rules.h"

/* Programs interrupt each other, though never themselves: each needs a context of its own. */
#define CAPTURE_CONTEXTS 3

/* A read of user memory costs far more than its bytes, and a frame needs several words. */
#define WINDOW_BYTES 4096ULL
#define WINDOW_BYTES_MIN 384
/* What a frame has saved lies below the word that is asked for first. */
#define WINDOW_LEAD_BYTES 128

#define CACHE_LINE_BYTES 64
#define PAGE_BYTES 4096

enum walk_end {
    WALK_HANDED_OVER, /* the last frame is in code that is not published */
    WALK_WHOLE,
    WALK_TRUNCATED,
};

/* The last words that were read, all from one page. */
struct window {
    __u64 address;
    __u64 size;      /* in bytes; 0 if there are none */
    __u64 next_size; /* the most that the next read takes: a shallow stack needs few bytes */
    __u64 words[WINDOW_BYTES / 8];
};

struct walk {
    struct unwind_registers registers; /* of the last frame */
    struct rule_finder finder;
    __u32 end;
    __u32 runtime;             /* the process's enum runtime_kind */
    __u32 last_span;           /* how many bytes of stack the last walk went through */
    struct unwind_trace trace; /* with stack pointers only if the process has a runtime */
    struct window window;
};

PER_CPU_ARRAY(walks, struct walk, CAPTURE_CONTEXTS);

/* Starts the cache misses that would otherwise come one after the other. */
static __always_inline void touch_lines(const void *start, __u32 size, __u32 step) {
#pragma unroll
    for (__u32 at = 0; at < size; at += step)
        (void)((const volatile __u8 *)start)[at];
}

static __always_inline __u64 window_word(const struct window *window, __u64 address) {
    return window->words[(address - window->address) % WINDOW_BYTES / 8];
}

/* Returns 0 on failure. */
__noinline int window_read(struct window *window, __u64 address, __u64 size, __u64 *value) {
    if (!window || !value || address & (size - 1))
        return 0;
    if (address - window->address >= window->size) {
        __u64 at = address % PAGE_BYTES & -CACHE_LINE_BYTES, length;

        at = (at - WINDOW_LEAD_BYTES) & mask_if_at_most(WINDOW_LEAD_BYTES, at);
        length = PAGE_BYTES - at;
        if (length > window->next_size)
            length = window->next_size;
        OPAQUE(length);
        if (length > WINDOW_BYTES)
            return 0;
        window->next_size = WINDOW_BYTES;
        window->address = (address & -PAGE_BYTES) + at;
        window->size = 0;
        if (bpf_probe_read_user(window->words, length, (const void *)window->address))
            return 0;
        window->size = length;
    }
    *value = window_word(window, address) >> address % 8 * 8 & ~0ULL >> (8 - size) * 8;
    return 1;
}

UNWIND_INLINE bool unwind_read(const void *memory, __u64 address, __u64 size, __u64 *value) {
    struct window *window = (struct window *)memory;

    /*
     * Where returns are mitigated, a call costs more than all the rest of a read. The shift puts an
     * unaligned address out of range, without another branch for the verifier.
     */
    if (size != 8 || ((address - window->address) | address << 61) >= window->size)
        return window_read(window, address, size, value);
    *value = window_word(window, address);
    return true;
}

UNWIND_INLINE bool unwind_is_return(const void *memory, __u64 address) {
    return machine_follows_call(address);
}
