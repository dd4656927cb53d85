#pragma once

/* Both fail with -ENOEXEC on corrupt input, and with -EFBIG on a result too large to be honest. */

#include "common/buffer.h"
#include "common/cursor.h"

/* The result must be exactly `size` bytes. The caller frees it. */
int decompress_zstd(struct cursor packed, uint64_t size, void **bytes);
int decompress_xz(struct cursor packed, struct buffer *out);
