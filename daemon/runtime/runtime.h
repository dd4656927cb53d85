#pragma once

/*
 * The table of runtimes. A frame of a language takes this path:
 *
 *  1. At a process's first sample, profd-reader looks at the dynamic symbols of each file that it
 *     has mapped. If `recognise` knows one, `inspect` finds the runtime's structures in the
 * process. The result is an *instance*, which is published to BPF. (examine.c)
 *  2. With each stack, BPF captures runtime_frames: an object's address, a stamp and a position. A
 *     record with a frame that is new soon wakes its worker. (bpf/runtime/)
 *  3. The worker keeps the sample back while `describe` reads names and lines from the process, in
 *     profd-reader, and checks the stamp. The instance remembers them. (naming.c, dictionary.c)
 *  4. The frames take their places among the native ones, by their anchors (weave.c), and go into
 *     the table of samples with their names. So they outlive the process, go into history, and are
 *     seen only by those who may see the sample. A frame that was not read is a counted
 * placeholder.
 *  5. If a compiled function is the leaf of several samples, its machine code is copied to the
 *     cache, for annotation. (hot_code.c)
 *
 * To add a runtime:
 *  1. Add it to `enum runtime_kind`, and what BPF must know of it to `union runtime_layout`, both
 * in bpf/runtime/frame.h. Its scratch space goes in `struct runtime_walk`.
 *  2. Write bpf/runtime/NAME.h, which calls runtime_push() for each frame, and call it from
 *     bpf/runtime/hooks.h: from runtime_step() if its frames are on the native stack, or else from
 *     runtime_end().
 *  3. Write its row in a folder of its own here, list that in meson.build and runtime.c, and give
 * it a kind of file as daemon/binary/file_kinds.h says.
 *  4. Fuzz `inspect` and `describe`: tests/fuzz/fuzz_runtime.c needs only seeds.
 *  5. Describe it in profd-runtimes(7).
 */

#include "common/error.h"
#include "daemon/formats/copied.h"
#include "daemon/runtime/exports.h"
#include "daemon/runtime/memory.h"
#include "daemon/runtime/places.h"
#include "daemon/table/file.h"

struct thread_locks;

struct runtime {
    const char *name;
    const char *placeholder; /* stands for the file of a frame that was not read */
    const char *lock_name;   /* of the lock in a runtime_stack, or NULL if there are many */
    enum file_kind file_kind;
    /* Its frames are native frames too, and stand in for those whose stack pointer they have. */
    bool replaces_frames;
    /* Stamps are hashes of contents, so processes with equal facts can share an instance. */
    bool shares_names;
    /* What describes a frame stays as it is while the stamp holds, so frames can share reads. */
    bool never_moves;
    /* `inspect` runs again whenever the process has mapped more code. */
    bool follows_mappings;
    /* It reads nothing that differs between architectures. Otherwise it is off but on x86-64. */
    bool is_portable;
    size_t dictionary_bytes; /* for each process */

    /* These run in profd-reader's sandbox. All that they read is foreign input. */

    bool (*recognise)(const struct exports *exports);
    /*
     * Fills in `facts`, whose `kind` and `code` are set. -EAGAIN if the runtime has not got far
     * enough yet. After any other error the process keeps its native stacks, and users see why.
     */
    int (*inspect)(const struct exports *exports, struct memory *memory,
                   struct runtime_facts *facts, struct error *error);
    /*
     * Adds the places of all positions in the frame's object or, with RUNTIME_BY_POSITION, of the
     * frame's own. They are dropped unless it returns true, which needs the stamp to match.
     */
    bool (*describe)(const struct runtime_facts *facts, struct memory *memory,
                     const struct runtime_frame *frame, struct places *places);
    /* For a frame with RUNTIME_COMPILED: says where its code is, and adds the places of all of it.
     */
    bool (*describe_code)(const struct runtime_facts *facts, struct memory *memory,
                          const struct runtime_frame *frame, struct copied_header *code,
                          struct places *places);
    /* Fills in the answer for each thread that waits for one of its locks. May be NULL. */
    void (*find_holders)(const struct runtime_facts *facts, struct memory *memory,
                         const struct thread_locks *threads);
};

/* NULL for RUNTIME_NONE. */
extern const struct runtime *const runtime_table[RUNTIME_KIND_COUNT];

enum runtime_kind runtime_recognise(const struct exports *exports);
/* Answers a places_request of `size` bytes, with a table for places_open(). */
int runtime_describe(const struct places_request *request, size_t size, int memory_fd,
                     struct buffer *out);
/* The same for a request with one frame, with a copy for copied_open(). */
int runtime_copy_code(const struct places_request *request, size_t size, int memory_fd,
                      struct buffer *out);
