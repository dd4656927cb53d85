#pragma once

/* Lines and inline chains from DWARF. */

#include "daemon/reader/image.h"

struct source;

/* Both images must outlive the result. `alt`, dwz's shared file, may be NULL. */
int source_open(struct image *holder, struct image *alt, struct source **source,
                struct error *error);
void source_free(struct source *source);
DEFINE_CLEANUP(struct source *, source_free)

/* Fills `out` with a table of lines, for offsets in the file that `facts` describes. */
int source_write_lines(struct source *source, const struct facts *facts, const uint64_t *offsets,
                       size_t count, struct buffer *out, struct error *error);
