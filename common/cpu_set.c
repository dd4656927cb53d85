#include "common/cpu_set.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

static int parse_cpu(const char **at, unsigned long *cpu) {
    char *end;

    if (!isdigit((unsigned char)**at))
        return -EINVAL;
    *cpu = strtoul(*at, &end, 10);
    *at = end;
    return *cpu < CPU_SET_LIMIT ? 0 : -ERANGE;
}

int cpu_set_parse(struct cpu_set *set, const char *text) {
    while (*text && !isspace((unsigned char)*text)) {
        unsigned long first, last;
        int r = parse_cpu(&text, &first);

        if (r < 0)
            return r;
        last = first;
        if (*text == '-') {
            text++;
            r = parse_cpu(&text, &last);
        }
        if (r < 0 || last < first)
            return r < 0 ? r : -EINVAL;
        for (unsigned long cpu = first; cpu <= last; cpu++)
            set->words[cpu / 64] |= UINT64_C(1) << (cpu % 64);
        text += *text == ',';
    }
    while (isspace((unsigned char)*text))
        text++;
    return *text ? -EINVAL : 0;
}

bool cpu_set_is_empty(const struct cpu_set *set) {
    for (size_t i = 0; i < ARRAY_SIZE(set->words); i++)
        if (set->words[i])
            return false;
    return true;
}
