#include "daemon/runtime/v8/v8.h"

#include "common/cleanup.h"

#define CODE_KIND_REGEXP 3
#define CODE_KIND_LAST_WEBASSEMBLY 8

static bool add_label(const char *name, struct places *places) {
    places_set_function(places, name, *name ? "[v8]" : "", 0);
    places_add(places, 0, 0);
    return true;
}

static bool is_webassembly(const struct v8_code *code) {
    return code->kind > CODE_KIND_REGEXP && code->kind <= CODE_KIND_LAST_WEBASSEMBLY;
}

static bool describe_other_code(const struct v8 *v8, const struct runtime_frame *frame,
                                struct places *places) {
    struct v8_code code;

    if (!v8_read_code(v8, frame->object & V8_ADDRESS_MASK, &code) || code.key >> 32 != frame->stamp)
        return false;
    if (code.kind == CODE_KIND_REGEXP)
        return add_label("(regular expression)", places);
    return is_webassembly(&code) && add_label("(WebAssembly)", places);
}

static bool is_current(const struct v8 *v8, const struct runtime_frame *frame) {
    memory_forget(v8->memory);
    return v8_read_stamp(v8, frame->object & V8_ADDRESS_MASK, frame->detail) == frame->stamp;
}

static bool read_function(const struct v8 *v8, const struct runtime_frame *frame,
                          struct v8_function *function) {
    return is_current(v8, frame) && v8_read_function(v8, frame->object & V8_ADDRESS_MASK, function);
}

static bool read_code(const struct v8 *v8, const struct runtime_frame *frame,
                      struct v8_code *code) {
    return v8_read_code(v8, frame->detail & V8_ADDRESS_MASK, code) && code->key == frame->detail;
}

static bool describe_function(const struct v8 *v8, const struct runtime_frame *frame,
                              struct places *places) {
    CLEANUP(v8_function_release) struct v8_function function = {0};
    struct v8_code code;

    /* A function that WebAssembly exports has no source. It is a builtin until it is hot. */
    if (frame->detail && read_code(v8, frame, &code) && is_webassembly(&code))
        return add_label("(WebAssembly)", places);
    if (!read_function(v8, frame, &function))
        return !frame->detail && !frame->position && is_current(v8, frame) &&
               !v8_function_bytecode(v8, frame->object & V8_ADDRESS_MASK) && add_label("", places);
    if (frame->detail
            ? read_code(v8, frame, &code) && v8_describe_code(v8, &function, &code, places)
            : v8_describe_bytecode(v8, &function, places))
        return is_current(v8, frame);
    /* The code has moved or gone, but whose it was is still certain. */
    places_set_function(places, function.name.bytes, function.path.bytes, function.first_line);
    places_add(places, 0, 0);
    return is_current(v8, frame);
}

static bool describe(const struct runtime_facts *facts, struct memory *memory,
                     const struct runtime_frame *frame, struct places *places) {
    struct v8 v8;

    if (!v8_open(&v8, facts, memory))
        return false;
    switch (frame->object & V8_TAG_MASK) {
    case V8_BYTECODE:
    case V8_COMPILED:
        return describe_function(&v8, frame, places);
    case V8_OTHER_CODE:
        return describe_other_code(&v8, frame, places);
    case V8_WEBASSEMBLY:
        return add_label("(WebAssembly)", places);
    case V8_HIDDEN:
        return add_label("", places);
    default:
        return false;
    }
}

static bool describe_code(const struct runtime_facts *facts, struct memory *memory,
                          const struct runtime_frame *frame, struct copied_header *header,
                          struct places *places) {
    CLEANUP(v8_function_release) struct v8_function function = {0};
    struct v8_code code;
    struct v8 v8;

    if (!v8_open(&v8, facts, memory) || !read_function(&v8, frame, &function) ||
        !read_code(&v8, frame, &code))
        return false;
    *header = (struct copied_header){.address = frame->detail & V8_ADDRESS_MASK, .size = code.size};
    return v8_describe_code(&v8, &function, &code, places);
}

const struct runtime v8_runtime = {
    .name = "V8",
    .placeholder = "[javascript]",
    .file_kind = FILE_JAVASCRIPT,
    .replaces_frames = true,
    .dictionary_bytes = 3 * MIB,
    .recognise = v8_recognise,
    .inspect = v8_inspect,
    .describe = describe,
    .describe_code = describe_code,
};
