#pragma once

#include "daemon/reader/image.h"

/* Fills `out` with the file's table of unwind rows. */
int unwind_table_write(struct image *image, struct buffer *out);
