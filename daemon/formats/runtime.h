#pragma once

/* What profd-reader finds out about a language's runtime in a live process. */

#include "bpf/runtime/frame.h"
#include "daemon/formats/flat.h"

struct memory_range {
    uint64_t start;
    uint64_t size;
};

static inline bool memory_range_holds(struct memory_range range, uint64_t address) {
    return address - range.start < range.size;
}

/* One runtime, as one process has loaded it. Plain data, compared as bytes. */
struct runtime_facts {
    uint64_t kind; /* enum runtime_kind */
    char version[32];
    struct memory_range code; /* the runtime's own machine code */
    /* If set, frames have no anchors: each is run by one native frame of this function. */
    struct memory_range evaluator;
    struct memory_range stepped; /* code that BPF steps out of by the layout, without rows */
    union runtime_layout layout; /* for BPF */
    uint64_t notes[256];         /* whatever else naming needs, in a struct of the runtime's own */
};

/* Checks a table and copies it out. -EBADMSG. */
int runtime_facts_open(struct runtime_facts *facts, const void *bytes, size_t size);
int runtime_facts_write(const struct runtime_facts *facts, struct buffer *out);

/* Asks for the places of some frames. */
struct places_request {
    struct runtime_facts facts;
    struct runtime_frame frames[];
};

/*
 * A function and a line, which hold from the position `start` until the next place's. Places with
 * one start are a chain of inlined calls, the innermost first.
 */
struct place_record {
    uint32_t frame; /* its position in the request; records are sorted by this and then `start` */
    uint32_t start;
    uint32_t name; /* strings; a place without a name is one that users should not see */
    uint32_t path;
    uint32_t first_line;
    uint32_t line;
};

#define PLACES_MAX (256 * 1024)
#define PLACE_TEXT_MAX 4096
#define PLACE_CHAIN_MAX 64

/* A frame that could not be read has no records. -EBADMSG, also for one past the limits above. */
int places_open(struct flat *places, const void *bytes, size_t size);
