#include "common/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void error_format(struct error *error, int code, const char *format, ...) {
    struct error formatted;
    va_list arguments;

    if (!error)
        return;
    errno = abs(code);
    va_start(arguments, format);
    vsnprintf(formatted.message, sizeof(formatted.message), format, arguments);
    va_end(arguments);
    *error = formatted;
}
