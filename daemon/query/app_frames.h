#pragma once

/* The frames that FRAMES_APP folds into their callers: those that are not the program's own. */

#include "common/protocol/frame_kind.h"
#include "daemon/table/table.h"

/* Whether a function, from this source file, belongs to its language's standard library. */
bool code_is_standard(enum frame_kind kind, const char *function, const char *source);

/*
 * Replaces an unsealed table by one whose stacks lack a runtime's native frames, and the inlined
 * functions of its standard library. Then it drops the DETAIL_* in `drop`.
 */
int table_keep_app_frames(struct table **table, unsigned drop);
