#pragma once

/* The events that the kernel defines for every machine: hardware, software and cache. */

#include "common/macro.h"

struct generic_event {
    char name[40];
    const char *alias; /* or NULL */
    uint32_t type;
    uint64_t config;
};

/* False past the last one. */
bool generic_event_at(size_t position, struct generic_event *event);
/* By name or alias, ignoring case. */
bool generic_event_find(const char *name, struct generic_event *event);
