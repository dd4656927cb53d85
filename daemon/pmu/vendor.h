#pragma once

/* The CPU makers' event names, through libpfm4 where the build has it. */

#include <linux/perf_event.h>

#include "common/macro.h"

/* Sets the type and config words for a name such as inst_retired.any_p. */
bool vendor_event_encode(const char *name, struct perf_event_attr *attr);
void vendor_event_each(void (*visit)(const char *name, const char *description, void *userdata),
                       void *userdata);
