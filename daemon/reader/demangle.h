#pragma once

#include "common/buffer.h"

/*
 * Appends a symbol's name as people write it: C++ and Rust demangled, without parameters or hashes
 * as in perf, and without a symbol version. Any other name is appended as it is.
 */
void demangle_append(struct buffer *out, const char *name);
