#include "daemon/query/app_frames.h"

#include "daemon/query/name_match.h"
#include "daemon/table/merge.h"

/* clang-format off */
static const char *const native_sources[] = {
    "*/include/c++/*", "/usr/include/*-linux-*/c++/*", "/usr/include/*bits/*",
    "/usr/include/std*.h", "/usr/include/ctype.h", "*/lib/gcc/*/include/*",
    "*/lib/clang/*/include/*", "/rustc/*", "*/rustlib/src/rust/*", "/usr/src/rustc-*",
    "/usr/local/go/src/*", "/usr/lib/go*/src/*", "/usr/share/go*/src/*",
    "*/golang.org/toolchain@*", NULL,
};
/* clang-format on */

#define GLOBS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Each language's standard library. A list that is left out matches nothing. */
static const struct {
    const char *const *functions, *const *sources, *const *not_sources;
} standard_libraries[FRAME_KIND_COUNT] = {
    [FRAME_KIND_NATIVE] = {.sources = native_sources},
    [FRAME_KIND_PYTHON] = {.sources = GLOBS("*/lib*/python3*/*", "<frozen *>"),
                           .not_sources = GLOBS("*/site-packages/*", "*/dist-packages/*")},
    [FRAME_KIND_JAVA] = {.functions = GLOBS("java.*", "javax.*", "jdk.*", "sun.*")},
    [FRAME_KIND_JAVASCRIPT] = {.sources = GLOBS("node:*")},
};

static bool is_listed(const char *const *globs, const char *text) {
    return globs && name_matches_any(globs, text);
}

bool code_is_standard(enum frame_kind kind, const char *function, const char *source) {
    return is_listed(standard_libraries[kind].functions, function) ||
           (is_listed(standard_libraries[kind].sources, source) &&
            !is_listed(standard_libraries[kind].not_sources, source));
}

static bool is_folded(const struct table *table, const struct table_frame *frame) {
    const struct table_file *file = &table->files.items[frame->file];

    if (!(frame->flags & FRAME_INLINED))
        return frame->flags & FRAME_RUNTIME;
    return code_is_standard(file_frame_kind(&file->identity), table_string(table, file->function),
                            table_string(table, file->path));
}

static bool use_folded_stack(const struct table *from, const struct table_row *row,
                             struct table_key *key, void *folded) {
    key->stack = ((const uint32_t *)folded)[key->stack] ?: key->stack;
    return true;
}

int table_keep_app_frames(struct table **table, unsigned drop) {
    struct table *from = *table;
    size_t count = from->stacks.count;
    CLEANUP(table_unrefp) struct table *into = table_new(from->start_ns, from->tick_ns);
    AUTO_FREE uint32_t *folded = calloc(count, sizeof(*folded));
    struct merge_options options = {.drop = drop, .keep_row = use_folded_stack, .userdata = folded};

    if (!into || !folded)
        return -ENOMEM;
    for (size_t i = 1; i < count; i++) {
        struct table_stack stack = from->stacks.items[i];

        folded[i] = folded[stack.parent];
        if (!is_folded(from, &from->frames.items[stack.frame]) &&
            table_add_stack(from, folded[i], stack.frame, &folded[i]) < 0)
            return -ENOMEM;
    }
    if (table_merge(into, from, &options) < 0)
        return -ENOMEM;
    table_unref(from);
    *table = TAKE_PTR(into);
    return 0;
}
