#include "daemon/query/name_match.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

static bool starts_with_escape_of(const char *pattern, unsigned char byte) {
    return pattern[0] == '\\' && pattern[1] == 'x' && isxdigit((unsigned char)pattern[2]) &&
           isxdigit((unsigned char)pattern[3]) &&
           strtoul((char[]){pattern[2], pattern[3], 0}, NULL, 16) == byte;
}

/* What is left of `name` after `pattern`, or NULL if it does not start so. */
static const char *after_prefix(const char *pattern, const char *name) {
    for (; *pattern; name++) {
        if (*name == *pattern)
            pattern++;
        else if (*name && starts_with_escape_of(pattern, *name))
            pattern += strlen("\\xNN");
        else
            return NULL;
    }
    return name;
}

bool name_matches(const char *pattern, const char *name) {
    const char *rest = after_prefix(pattern, name);

    return (rest && !*rest) || (strpbrk(pattern, "*?") && fnmatch(pattern, name, 0) == 0);
}

bool name_matches_symbol(const char *pattern, const char *name) {
    const char *rest = after_prefix(pattern, name);

    return (rest && *rest == '(') || name_matches(pattern, name);
}
