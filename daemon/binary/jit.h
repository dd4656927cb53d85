#pragma once

/* The names of a process's generated code, copied from its perf map so that they outlive it. */

#include "common/tables/symbols.h"
#include "daemon/binary/binaries.h"
#include "daemon/binary/content.h"

#define JIT_MAP_PATH "/tmp/perf-%d.map"

/* A reference to the content that stands for the mapping's process, or NULL. Never blocks. */
struct content *jit_attach(struct binaries *binaries, const struct binary_mapping *mapping);
void jit_free(struct jit *jit);
/* Has a loader look for new lines, if that is due. Never blocks. */
void jit_poll(struct binaries *binaries, struct content *content);
/* Fills the empty buffer `table` with a symbols table of all lines up to now. For queries. */
int jit_load_symbols(struct binaries *binaries, const struct digest *digest, struct buffer *table,
                     struct error *error);

/* Adds the lines "START SIZE name". Others are skipped; for a reused address the later one wins. */
int jit_parse(const char *text, size_t size, struct symbols_builder *builder);
