#pragma once

/*
 * Everything that profd knows about code: files, JIT maps, the vDSO and the kernel. All functions
 * are thread-safe. This header is the side that collection uses, and nothing in it touches a path
 * on the caller's thread. Queries use symbol_file.h.
 *
 * The files beside this one find, identify and cache code of any kind. debug/ finds debug files,
 * and elf/, jit/ and kernel/ each serve their own kinds of file and know nothing of each other.
 */

#include "daemon/binary/binary.h"
#include "daemon/binary/kernel/kernel.h"
#include "daemon/binary/problems.h"

struct binaries_options {
    /* Created if missing. NULL, or one that cannot be written, keeps tables in memory. */
    const char *cache_directory;
    uint64_t disk_budget_bytes;
    /* Mappings come from a recording: files are found by path and build-id, never by process. */
    bool recording;
    const char *symfs; /* not NULL: a recording's paths lie under it. It must outlive the result. */
};

/* Unless `recording` is set, this reads the kernel's symbols, which takes about 0.1 s. */
int binaries_new(const struct binaries_options *options, struct binaries **out,
                 struct error *error);
/* Every binary and symbol file must have been released. Does not wait for a stalled loader. */
struct binaries *binaries_free(struct binaries *binaries);
DEFINE_CLEANUP(struct binaries *, binaries_free)

/*
 * Call every few seconds, from any thread, and after one if it returns true. Never blocks: the work
 * goes to a loader.
 */
bool binaries_tick(struct binaries *binaries);
/* Bytes in the cache directory. */
uint64_t binaries_disk_bytes(struct binaries *binaries);
/* Sets the cache's budget. Ticks keep to it, dropping code before symbols and old before new. */
void binaries_set_disk_budget(struct binaries *binaries, uint64_t bytes);
/* Drops from the cache what has not been used for this long. 0, the default, sets no limit. */
void binaries_set_retention(struct binaries *binaries, uint64_t retention_ns);
/* readers_should_retry(), for readers that are kept elsewhere and count in the same status. */
bool binaries_should_retry_reader(struct binaries *binaries, int result, unsigned attempt);

struct binaries_status {
    bool has_kernel_symbols;
    struct error kernel_symbols_reason;
    problem_vector
        problems; /* of files that the viewer's processes mapped; the caller releases it */

    /* Only for a viewer who sees all. */
    uint64_t files;
    uint64_t mapped_bytes;
    uint64_t cache_bytes;
    struct error cache_error; /* "" while the disk takes writes */
    uint64_t stalled;
    uint64_t reader_failures;
};

void binaries_status(struct binaries *binaries, const struct binary_viewer *viewer,
                     struct binaries_status *status);
