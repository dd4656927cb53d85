#pragma once

/* What sort of code a frame is in, as users see it. daemon/binary/file_kinds.h says how to add one.
 */

#include <stdbool.h>

enum frame_kind {
    FRAME_KIND_NATIVE,
    FRAME_KIND_KERNEL,
    FRAME_KIND_JIT,
    FRAME_KIND_PYTHON,
    FRAME_KIND_JAVA,
    FRAME_KIND_JAVASCRIPT,
    FRAME_KIND_COUNT,
};

struct frame_kind_info {
    const char *name;      /* in replies */
    const char *suffix;    /* after a symbol in folded stacks */
    const char *otlp_type; /* OpenTelemetry's profile.frame.type, or "" */
    char mark;             /* before a symbol in a report, as in "[k] schedule" */
    bool is_language;      /* a runtime has named it, and its file is a source file */
};

static const struct frame_kind_info frame_kinds[FRAME_KIND_COUNT] = {
    [FRAME_KIND_NATIVE] = {"native", "", "native", '.', false},
    [FRAME_KIND_KERNEL] = {"kernel", "_[k]", "kernel", 'k', false},
    [FRAME_KIND_JIT] = {"jit", "", "", '.', false},
    [FRAME_KIND_PYTHON] = {"python", "_[p]", "cpython", 'p', true},
    [FRAME_KIND_JAVA] = {"java", "_[j]", "jvm", 'j', true},
    [FRAME_KIND_JAVASCRIPT] = {"javascript", "_[j]", "v8js", 'j', true},
};
