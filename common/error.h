#pragma once

#include "common/macro.h"

/* Why something failed, in words for the user. It travels beside a negative errno. */
struct error {
    char message[1024];
};

/* Fills `error`, which may be NULL. `%m` prints `code`; arguments may point into `error`. */
PRINTF_LIKE(3, 4) void error_format(struct error *error, int code, const char *format, ...);

/* error_format() as an expression whose value is `code`, a negative errno. */
#define error_set(error, code, ...)                                                                \
    ({                                                                                             \
        int error_code_ = (code);                                                                  \
        error_format((error), error_code_, __VA_ARGS__);                                           \
        error_code_;                                                                               \
    })
