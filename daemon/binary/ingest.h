#pragma once

/* From an open file to its identity and tables. All of it may block forever: for loaders only. */

#include "daemon/binary/internal.h"

/* A file's bytes and their hash. */
struct snapshot {
    int fd; /* profd's own copy, if one could be made; else the file itself */
    struct digest digest;
};

#define SNAPSHOT_EMPTY ((struct snapshot){.fd = -1})

static inline void snapshot_release(struct snapshot *snapshot) {
    closep(&snapshot->fd);
}

/* Hashes `fd` unless that was done before. `progress_ns`, if given, follows the clock meanwhile. */
int snapshot_take(struct binaries *binaries, int fd, _Atomic uint64_t *progress_ns,
                  struct snapshot *snapshot, struct error *error);
/* A descriptor for the running kernel's vDSO. */
int vdso_open(struct error *error);

/*
 * Gives the content its facts and rows, from the cache or else from a reader on `fd`, which is then
 * left in `*session`.
 */
int content_load_rows(struct binaries *binaries, struct content *content, int fd,
                      struct session **session, struct error *error);
/* Maps the file's own symbols, making them first if need be. `*session` is used, or started. */
int content_load_symbols(struct binaries *binaries, struct content *content, int fd,
                         struct session **session, struct blob *table, struct error *error);

/* These two only read the cache, and fail if the entry is missing or damaged. */
int cached_facts(struct binaries *binaries, const struct digest *digest, struct facts *facts);
int cached_symbols(struct binaries *binaries, const struct digest *digest, struct blob *table);
