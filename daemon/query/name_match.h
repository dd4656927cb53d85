#pragma once

/* How an item of a filter picks names. */

#include <stdbool.h>

/* Whether `pattern` is `name`, with any byte written as \xNN as profctl shows it, or a glob of it.
 */
bool name_matches(const char *pattern, const char *name);
/* The same, and a C++ function may be named without its arguments. */
bool name_matches_symbol(const char *pattern, const char *name);
