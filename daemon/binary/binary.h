#pragma once

/*
 * A binary is a handle on the code behind one executable mapping. It exists at once, while the file
 * is found and read in the background. Thread-safe; nothing here touches a path on the caller's
 * thread.
 */

#include "common/cleanup.h"
#include "daemon/binary/mapping.h"
#include "daemon/formats/rows.h"

struct binaries;
struct binary;

/*
 * Returns a reference to the code behind any executable mapping, and starts loading it; NULL only
 * without memory. Call it at the first sample that needs the mapping, and keep the result with the
 * mapping. Anonymous memory gives the process's FILE_JIT binary, so a forked child must get its
 * own.
 */
struct binary *binaries_get(struct binaries *binaries, const struct binary_mapping *mapping);
struct binary *binary_ref(struct binary *binary);
/* Accepts NULL and returns NULL. */
struct binary *binary_unref(struct binary *binary);
DEFINE_CLEANUP(struct binary *, binary_unref)

/* A binary leaves BINARY_PENDING once, and never changes after that. */
enum binary_state {
    BINARY_PENDING,
    BINARY_READY,
    BINARY_FAILED, /* it has an identity still, but no rows; the reason is in the status */
};

/* One atomic load. */
enum binary_state binary_state(const struct binary *binary);
/*
 * Waits until the binary is no longer pending, or until `deadline_ns` on CLOCK_MONOTONIC. Returns
 * at once if its file has stalled (it has not answered for seconds).
 */
enum binary_state binary_wait(struct binary *binary, uint64_t deadline_ns);
/* Whether its file is still being read, and has not stalled. */
bool binary_is_loading(const struct binary *binary, uint64_t now_ns);
/* Whether a sample from that time should be held back until more has been read. */
bool binary_is_awaited(const struct binary *binary, uint64_t time_ns);
/* True once a memfd has turned out to hold no ELF file: use the process's FILE_JIT binary. */
bool binary_holds_generated_code(const struct binary *binary);
/* Tells a FILE_JIT binary of the jitdump file that its process has mapped. */
void binary_add_jitdump(struct binary *binary, const struct binary_mapping *mapping);

/* A frame's offset, from that of its mapping's file. For a return address, pass the one before. */
uint64_t binary_frame_offset(const struct binary *binary, uint64_t file_offset, uint64_t address,
                             uint64_t time_ns);
/* Equal stamps mean that binary_frame_offset() gives equal answers. */
uint64_t binary_stamp(const struct binary *binary, uint64_t time_ns);

/*
 * Results live as long as the reference. While pending, the identity is a provisional
 * FILE_UNREAD; symbol_file_open() still finds names for it if loading succeeds later.
 */
const struct file_identity *binary_identity(const struct binary *binary);
/* For tables: the path without " (deleted)", "[vdso]", or "/tmp/perf-PID.map". */
const char *binary_path(const struct binary *binary);
/* Shared by binaries of one identity. Empty unless ready. */
const struct rows *binary_rows(const struct binary *binary);
