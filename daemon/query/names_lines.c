#include "daemon/formats/lines.h"
#include "daemon/query/app_frames.h"
#include "daemon/query/names_private.h"

struct wanted_frame {
    uint32_t file;
    uint32_t frame;
    uint64_t offset;
};

static int compare_wanted(const void *first, const void *second) {
    const struct wanted_frame *a = first, *b = second;

    return a->file != b->file ? COMPARE(a->file, b->file) : COMPARE(a->offset, b->offset);
}

static int add_places(struct names *names, uint32_t frame, const struct source_frame *sources,
                      size_t count, bool inlines) {
    uint32_t real = names_of_frame(names, frame);

    if (!inlines)
        count = MIN(count, 1);
    if (vector_reserve(&names->places, count) < 0)
        return -ENOMEM;
    names->frame_places[frame] = (struct place_range){names->places.count, count};

    for (size_t i = 0; i < count; i++) {
        struct name_place place = {real, sources[i].line,
                                   names_string(names, names_add_string(names, sources[i].file))};

        if (i + 1 < count) {
            struct name_symbol inlined = *names_symbol(names, real);

            inlined.resolved = *sources[i].function;
            inlined.name = inlined.resolved ? sources[i].function : NAME_UNKNOWN;
            inlined.inlined = true;
            place.symbol = names_add_symbol(names, inlined);
        }
        names->places.items[names->places.count++] = place;
    }
    return 0;
}

/* Leaves out the inlined functions of a standard library. Returns how many sources remain. */
static size_t keep_app_sources(struct source_frame *sources, size_t count) {
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (i + 1 == count || !code_is_standard(FRAME_KIND_NATIVE, "", sources[i].file))
            sources[kept++] = sources[i];
    return kept;
}

/* All of `frames` are in one file. One without DWARF leaves them without lines. */
static int load_file(struct names *names, const struct wanted_frame *frames, size_t count,
                     bool inlines) {
    struct symbol_file *handle = names_symbol_file(names, frames->file);
    AUTO_FREE uint64_t *offsets = calloc(count, sizeof(*offsets));
    CLEANUP(blob_release) struct blob blob = {0};
    struct error error;
    struct lines lines;
    int r = 0;

    if (!offsets)
        return -ENOMEM;
    for (size_t i = 0; i < count; i++)
        offsets[i] = frames[i].offset;
    if (!handle || symbol_file_lines(handle, offsets, count, &blob, &error) < 0 ||
        lines_open(&lines, blob.bytes, blob.size) < 0)
        return 0;

    for (size_t i = 0; r == 0 && i < count; i++) {
        struct source_frame sources[LINES_DEPTH_MAX];
        size_t depth = lines_get(&lines, i, sources, ARRAY_SIZE(sources));

        if (names->frames == FRAMES_APP)
            depth = keep_app_sources(sources, depth);
        r = add_places(names, frames[i].frame, sources, depth, inlines);
    }
    return r;
}

/* Fills `wanted`, which has room for every frame, and returns how many there are. */
static size_t gather_frames(const struct table *table, bool callers, struct wanted_frame *wanted) {
    size_t count = 0;

    VECTOR_FOREACH (row, &table->rows) {
        uint32_t leaf = table->stacks.items[row->key.stack].frame;

        wanted[leaf].frame = leaf;
    }
    for (uint32_t i = 1; i < table->frames.count; i++) {
        const struct table_frame *frame = &table->frames.items[i];

        if (callers || wanted[i].frame)
            wanted[count++] =
                (struct wanted_frame){frame->file, i, table_frame_lookup_offset(frame)};
    }
    qsort(wanted, count, sizeof(*wanted), compare_wanted);
    return count;
}

int names_load_lines(struct names *names, bool callers, bool inlines) {
    const struct table *table = names->table;
    AUTO_FREE struct wanted_frame *wanted = calloc(table->frames.count, sizeof(*wanted));
    size_t count, end;
    int r = 0;

    names->frame_places = calloc(table->frames.count, sizeof(*names->frame_places));
    if (!wanted || !names->frame_places)
        return -ENOMEM;
    count = gather_frames(table, callers, wanted);
    for (size_t first = 0; r == 0 && first < count; first = end) {
        for (end = first; end < count && wanted[end].file == wanted[first].file; end++)
            continue;
        r = query_canceled(names->query) ? -ECANCELED
                                         : load_file(names, wanted + first, end - first, inlines);
    }
    return r;
}

size_t names_places(struct names *names, uint32_t frame, const struct name_place **places) {
    const struct table_frame *stored = &names->table->frames.items[frame];
    const struct table_file *file = &names->table->files.items[stored->file];

    if (names->frame_places && names->frame_places[frame].count) {
        *places = names->places.items + names->frame_places[frame].first;
        return names->frame_places[frame].count;
    }
    names->only_place = (struct name_place){.symbol = names_of_frame(names, frame), .file = ""};
    if (names->frame_places && file->function) {
        names->only_place.file = table_string(names->table, file->path);
        names->only_place.line = SOURCE_LINE(stored->offset);
    }
    *places = &names->only_place;
    return 1;
}
