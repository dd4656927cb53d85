#include "daemon/runtime/python/python.h"

#include "common/cleanup.h"

/* A character of one byte can take two in UTF-8. */
#define NAME_BYTES_MAX (PLACE_TEXT_MAX / 2)
#define LINE_TABLE_BYTES_MAX (4 * MIB)

static bool recognise(const struct exports *exports) {
    return exports_find(exports, "_PyEval_EvalFrameDefault") &&
           exports_find(exports, "PyCode_Type");
}

/* From 3.13, a made-up frame lies under each __init__() that the evaluator calls by itself. */
static bool is_made_up(const struct python_text *name, const struct python_text *file) {
    return strcmp(buffer_text(&file->contents), "__init__") == 0 && name->hash == file->hash;
}

static bool describe_object(const struct runtime_facts *facts, struct memory *memory,
                            const struct runtime_frame *frame, struct places *places) {
    CLEANUP(python_text_release) struct python_text name = {0}, file = {0}, lines = {0};
    CLEANUP(buffer_release) struct buffer qualified = {0};
    const struct python_layout *layout = &facts->layout.python;
    uint64_t code[PYTHON_STRUCT_BYTES / 8] = {0};
    const char *shown;
    uint32_t first_line;

    if (!memory_copy(memory, frame->object, code, layout->code_instructions) ||
        !python_read_string(layout, memory, code[layout->code_name / 8], NAME_BYTES_MAX, &name) ||
        !python_read_string(layout, memory, code[layout->code_file / 8], NAME_BYTES_MAX, &file) ||
        !python_read_bytes(layout, memory, code[layout->code_lines / 8], LINE_TABLE_BYTES_MAX,
                           &lines))
        return false;
    memcpy(&first_line, (const char *)code + (layout->code_first_line & ~3), sizeof(first_line));
    if ((python_stamp_names(name.hash, file.hash) ^
         python_stamp_lines(name.hash, first_line, lines.hash)) != frame->stamp)
        return false;

    if (is_made_up(&name, &file))
        shown = "";
    else if (layout->frame_globals && name.hash != python_module_hash() &&
             python_qualify(layout, memory, frame, &qualified))
        shown = buffer_text(&qualified);
    else
        shown = name.contents.size ? buffer_text(&name.contents) : "<unnamed>";
    places_set_function(places, shown, buffer_text(&file.contents), first_line);
    python_add_lines(layout->minor, &lines.contents, first_line, places);
    return true;
}

/* Its lines have gone with its code. */
static bool describe_ended_module(const struct runtime_facts *facts, struct memory *memory,
                                  const struct runtime_frame *frame, struct places *places) {
    CLEANUP(python_text_release) struct python_text file = {0};
    uint64_t address = frame->detail % (UINT64_C(1) << PYTHON_FILE_BITS) * 8;

    if (!python_read_string(&facts->layout.python, memory, address, NAME_BYTES_MAX, &file) ||
        (python_stamp_names(python_module_hash(), file.hash) ^ frame->detail >> PYTHON_FILE_BITS) !=
            frame->stamp)
        return false;
    places_set_function(places, "<module>", buffer_text(&file.contents), 1);
    places_add(places, 0, 0);
    return true;
}

static bool describe(const struct runtime_facts *facts, struct memory *memory,
                     const struct runtime_frame *frame, struct places *places) {
    return describe_object(facts, memory, frame, places) ||
           describe_ended_module(facts, memory, frame, places);
}

const struct runtime python_runtime = {
    .name = "Python",
    .placeholder = "[python]",
    .lock_name = "GIL",
    .file_kind = FILE_PYTHON,
    .shares_names = true,
    .is_portable = true,
    .dictionary_bytes = 768 * KIB,
    .recognise = recognise,
    .inspect = python_inspect,
    .describe = describe,
    .find_holders = python_find_holders,
};
