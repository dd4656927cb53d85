/* Finds out which CPython a process runs, and where that keeps its fields. */

#include <errno.h>
#include <stdio.h>

#include "daemon/runtime/python/python.h"

#define MINOR_FIRST 8
#define MINOR_LAST 14
#define MINOR_SELF_DESCRIBING 13

/* Each version as it differs from the one before. `interpreters` and `gil` are in _PyRuntime. */
static struct python_layout layout_of(unsigned minor) {
    struct python_layout layout = {
        .minor = minor,
        .interpreters = 32,
        .gil = minor == 8 ? 1152 : 352,
        .gil_size = PYTHON_GIL_BYTES,
        .interpreter_threads = 8,
        .thread_next = 8,
        .thread_interpreter = 16,
        .thread_frame = 24,
        .thread_id = 176,
        .frame_size = 112,
        .frame_previous = 24,
        .frame_code = 32,
        .frame_globals = 48,
        .frame_position = 104,
        .code_first_line = 40,
        .code_file = 104,
        .code_name = 112,
        .code_lines = 120,
        .code_instructions = 128,
        .object_size = 16,
        .ascii_data = 48,
        .unicode_data = 72,
        .state_shift = 2,
    };

    if (minor >= 10)
        layout.frame_position = 96;
    if (minor >= 11) {
        layout.interpreters = 40;
        layout.gil = 360;
        layout.interpreter_threads = 16;
        layout.thread_frame = 0;
        layout.thread_cframe = 56;
        layout.thread_id = 152;
        layout.cframe_frame = 8;
        layout.cframe_previous = 16;
        layout.frame_size = 72;
        layout.frame_globals = 0;
        layout.frame_previous = 48;
        layout.frame_position = 56;
        layout.frame_mark = 68;
        layout.function_version = 128;
        layout.code_first_line = 72;
        layout.code_file = 112;
        layout.code_name = 128;
        layout.code_lines = 136;
        layout.code_instructions = 184;
    }
    if (minor >= 12) {
        layout.gil = 0;
        layout.interpreter_threads = 72;
        layout.interpreter_gil = 384;
        layout.thread_id = 136;
        layout.cframe_frame = 0;
        layout.frame_code = 0;
        layout.frame_previous = 8;
        layout.frame_mark = 70;
        layout.function_version = 0;
        layout.code_first_line = 68;
        layout.code_instructions = 192;
        layout.ascii_data = 40;
        layout.unicode_data = 56;
    }
    return layout;
}

/* From 3.13, _PyRuntime starts with 64-bit offsets. This says which of them is which. */
static const struct described_field {
    uint8_t at[2]; /* in 3.13 and 3.14; 0 if it is not there */
    uint8_t member;
    uint8_t member_size;
} described_fields[] = {
#define FIELD(name) offsetof(struct python_layout, name), sizeof((struct python_layout){0}.name)
    {{5, 5}, FIELD(interpreters)},        {{8, 8}, FIELD(interpreter_next)},
    {{9, 9}, FIELD(interpreter_threads)}, {{14, 15}, FIELD(interpreter_gil)},
    {{21, 24}, FIELD(thread_next)},       {{22, 25}, FIELD(thread_interpreter)},
    {{23, 26}, FIELD(thread_frame)},      {{24, 27}, FIELD(thread_id)},
    {{29, 32}, FIELD(frame_previous)},    {{30, 33}, FIELD(frame_code)},
    {{31, 34}, FIELD(frame_position)},    {{33, 36}, FIELD(frame_mark)},
    {{0, 38}, FIELD(frame_copy)},         {{35, 40}, FIELD(code_file)},
    {{37, 42}, FIELD(code_name)},         {{38, 43}, FIELD(code_lines)},
    {{39, 44}, FIELD(code_first_line)},   {{43, 48}, FIELD(code_instructions)},
    {{0, 49}, FIELD(code_copies)},        {{69, 79}, FIELD(object_size)},
    {{70, 80}, FIELD(ascii_data)},
};

static int read_own_description(struct memory *memory, uint64_t runtime,
                                struct python_layout *layout, bool *is_free_threaded,
                                struct error *error) {
    uint64_t words[UINT8_MAX / 2];

    if (!memory_copy(memory, runtime, words, sizeof(words)) || memcmp(words, "xdebugpy", 8) != 0)
        return error_set(error, -EAGAIN, "_PyRuntime does not start with its table of offsets");
    *is_free_threaded = words[2];
    for (size_t i = 0; i < ARRAY_SIZE(described_fields); i++) {
        const struct described_field *field = &described_fields[i];
        size_t at = field->at[layout->minor - MINOR_SELF_DESCRIBING];

        if (at && field->member_size < 8 && words[at] >> 8 * field->member_size)
            return error_set(error, -ENOTSUP, "its structures are larger than profd expects");
        if (at)
            memcpy((char *)layout + field->member, &words[at], field->member_size);
    }
    layout->thread_cframe = 0;
    layout->frame_size = ALIGN_UP(MAX(layout->frame_mark, layout->frame_copy + 3) + 1, 8);
    layout->unicode_data = layout->ascii_data + 16;
    if (*is_free_threaded) {
        layout->gil_size += 8;
        layout->state_shift = layout->minor >= 14 ? 8 : 2;
    }
    return 0;
}

/* As PY_VERSION_HEX. Before 3.11 nothing states it, but each version exports something new. */
static uint32_t read_version(const struct exports *exports, struct memory *memory) {
    static const char *const first_exported_by[] = {
        [7] = "PyContext_New",
        [8] = "PyCode_NewWithPosOnlyArgs",
        [9] = "PyFrame_GetCode",
        [10] = "Py_NewRef",
    };
    const struct export *version = exports_find(exports, "Py_Version");

    if (version)
        return memory_u32(memory, version->address);
    for (unsigned minor = ARRAY_SIZE(first_exported_by) - 1; first_exported_by[minor]; minor--)
        if (exports_find(exports, first_exported_by[minor]))
            return 3 << 24 | minor << 16;
    return 0;
}

int python_inspect(const struct exports *exports, struct memory *memory,
                   struct runtime_facts *facts, struct error *error) {
    const struct export *evaluator = exports_find(exports, "_PyEval_EvalFrameDefault");
    const struct export *runtime = exports_find(exports, "_PyRuntime");
    uint32_t version = read_version(exports, memory);
    unsigned major = version >> 24, minor = version >> 16 & 0xff;
    struct python_layout *layout = &facts->layout.python;
    bool is_free_threaded = false;
    int result = 0;

    if (memory->failed)
        return error_set(error, -EAGAIN, "its version cannot be read");
    if (!runtime || !version)
        return error_set(error, -ENOTSUP, "it is older than 3.%d", MINOR_FIRST);
    if (major != 3 || minor < MINOR_FIRST || minor > MINOR_LAST)
        return error_set(error, -ENOTSUP, "it is version %u.%u, and profd knows 3.%d to 3.%d",
                         major, minor, MINOR_FIRST, MINOR_LAST);
    if (minor < MINOR_SELF_DESCRIBING && exports_find(exports, "_Py_ForgetReference"))
        return error_set(error, -ENOTSUP, "it was built with --with-trace-refs");

    *layout = layout_of(minor);
    if (minor >= MINOR_SELF_DESCRIBING)
        result = read_own_description(memory, runtime->address, layout, &is_free_threaded, error);
    layout->interpreters += runtime->address;
    layout->gil += layout->gil ? runtime->address : 0;
    layout->code_start = facts->code.start;
    layout->code_size = facts->code.size;
    if (minor < 11)
        facts->evaluator = (struct memory_range){evaluator->address, evaluator->size};
    snprintf(facts->version, sizeof(facts->version), "%u.%u%s", major, minor,
             is_free_threaded ? "t" : "");
    return result;
}
