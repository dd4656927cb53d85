#pragma once

#include "common/macro.h"

#define CPU_SET_LIMIT 8192

struct cpu_set {
    uint64_t words[CPU_SET_LIMIT / 64];
};

/* Adds a list such as "0-3,8". White space at the end is allowed. -EINVAL or -ERANGE. */
int cpu_set_parse(struct cpu_set *set, const char *text);
bool cpu_set_is_empty(const struct cpu_set *set);

static inline bool cpu_set_has(const struct cpu_set *set, unsigned cpu) {
    return cpu < CPU_SET_LIMIT && (set->words[cpu / 64] >> (cpu % 64) & 1);
}
