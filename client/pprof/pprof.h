#pragma once

/* Turns a reply of the Stacks method into a profile in pprof's format. */

#include "common/buffer.h"
#include "common/json.h"

/* Appends the whole of `reply`, gzipped. 0 or -ENOMEM; -EBADMSG if its indexes are out of range. */
int pprof_write(const json_object *reply, struct buffer *out);
