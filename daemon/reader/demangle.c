#include "daemon/reader/demangle.h"

#include <libiberty/demangle.h>
#include <setjmp.h>
#include <string.h>

#include "common/text.h"

/* libiberty's stack use grows with the input, once its own limit of about 1,000 bytes is off. */
#define MANGLED_MAX (16 * KIB)
/* Back-references let a short name expand exponentially. */
#define DEMANGLED_MAX (64 * KIB)

struct sink {
    struct buffer *out;
    size_t limit;
    jmp_buf overflow;
};

typedef int demangler(const char *name, int options, demangle_callbackref write, void *userdata);

static void sink_write(const char *text, size_t size, void *userdata) {
    struct sink *sink = userdata;

    if (sink->out->size + size > sink->limit)
        longjmp(sink->overflow, 1);
    buffer_append(sink->out, text, size);
}

/* The callback interfaces keep their state on the stack, so jumping out of one is safe. */
static bool try_demangler(demangler *run, const char *name, struct buffer *out) {
    struct sink sink = {.out = out, .limit = out->size + DEMANGLED_MAX};

    if (setjmp(sink.overflow) == 0) {
        if (run(name, DMGL_NO_RECURSE_LIMIT, sink_write, &sink))
            return true;
    }
    buffer_truncate(sink.out, sink.limit - DEMANGLED_MAX);
    return false;
}

void demangle_append(struct buffer *out, const char *name) {
    size_t length = strcspn(name, "@");
    char bare[MANGLED_MAX];

    /* Without this test, a C function named `w` would be taken for the type wchar_t. */
    if ((text_starts_with(name, "_Z") || text_starts_with(name, "_R")) && length < sizeof(bare)) {
        memcpy(bare, name, length);
        bare[length] = 0;
        /* Rust's legacy names are valid C++ too, so Rust goes first. */
        if (try_demangler(rust_demangle_callback, bare, out) ||
            try_demangler(cplus_demangle_v3_callback, bare, out))
            return;
    }
    buffer_append(out, name, length ?: strlen(name));
}
