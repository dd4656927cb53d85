#include <inttypes.h>

#include "common/text.h"
#include "daemon/query/names_private.h"

static bool list_matches(const struct names *names, struct texts patterns, const char *name) {
    for (size_t i = 0; i < patterns.count && !query_canceled(names->query); i++)
        if (name_matches_symbol(patterns.items[i], name))
            return true;
    return !patterns.count;
}

uint32_t names_add_string(struct names *names, const char *text) {
    uint64_t hash = hash_bytes(text, strlen(text));
    AUTO_FREE char *copy = NULL;

    HASH_INDEX_FOREACH (probe, &names->string_index, hash)
        if (strcmp(names->strings.items[probe.position], text) == 0)
            return probe.position;

    copy = strdup(text);
    if (!copy || vector_reserve(&names->strings, 1) < 0 ||
        hash_index_add(&names->string_index, hash, names->strings.count) < 0) {
        names->failed = true;
        return 0;
    }
    names->strings.items[names->strings.count] = TAKE_PTR(copy);
    return names->strings.count++;
}

uint32_t names_add_symbol(struct names *names, struct name_symbol symbol) {
    AUTO_FREE struct name_symbol *copy = NULL;
    uint64_t hash;

    symbol.name_id = names_add_string(names, symbol.name);
    hash = hash_pair(symbol.name_id, symbol.dso_id);
    HASH_INDEX_FOREACH (probe, &names->symbol_index, hash) {
        const struct name_symbol *known = names->symbols.items[probe.position];

        if (known->name_id == symbol.name_id && known->dso_id == symbol.dso_id &&
            known->inlined == symbol.inlined && known->kind == symbol.kind &&
            names->files[known->file].wanted == names->files[symbol.file].wanted)
            return probe.position;
    }

    copy = malloc(sizeof(*copy));
    if (names->failed || !copy || vector_reserve(&names->symbols, 1) < 0 ||
        hash_index_add(&names->symbol_index, hash, names->symbols.count) < 0) {
        names->failed = true;
        return 0;
    }
    symbol.name = names->strings.items[symbol.name_id];
    symbol.dso = names->strings.items[symbol.dso_id];
    symbol.wanted =
        names->files[symbol.file].wanted && list_matches(names, names->wanted_symbols, symbol.name);
    *copy = symbol;
    names->symbols.items[names->symbols.count] = TAKE_PTR(copy);
    return names->symbols.count++;
}

struct name_file *names_open_file(struct names *names, uint32_t position) {
    struct name_file *file = &names->files[position];
    const struct function_file *symbols;
    const char *path, *dso;

    if (file->opened)
        return file;
    path = table_string(names->table, names->table->files.items[position].path);
    dso = *text_base_name(path) ? text_base_name(path) : NAME_UNKNOWN;
    file->opened = true;
    file->dso_id = names_add_string(names, dso);
    file->wanted = list_matches(names, names->wanted_dsos, dso) ||
                   list_matches(names, names->wanted_dsos, path);
    symbols = functions_open(names->functions, names->table, position);
    names->failed |= !symbols;
    if (symbols) {
        file->handle = symbols->handle;
        file->problem = symbols->problem;
    }
    return file;
}

static uint32_t look_up(struct names *names, const struct table_frame *frame) {
    const struct table_file *stored = &names->table->files.items[frame->file];
    const struct file_identity *identity = &stored->identity;
    const struct name_file *file = names_open_file(names, frame->file);
    const char *dso = names->strings.items[file->dso_id];
    CLEANUP(buffer_release) struct buffer made_up = {0};
    struct name_symbol symbol = {
        .name = NAME_UNKNOWN,
        .dso_id = file->dso_id,
        .file = frame->file,
        .start = frame->offset,
        .kind = file_frame_kind(identity),
        .kernel = file_is_kernel(identity),
    };
    struct symbol found;
    struct name_function *function = NULL;
    uint32_t id;

    if (file_is_label(identity)) {
        symbol.name = dso;
        symbol.resolved = true;
    } else if (stored->function) {
        symbol.name = table_string(names->table, stored->function);
        symbol.start = stored->first_line;
        symbol.resolved = true;
    } else if (file->handle &&
               symbol_file_lookup(file->handle, table_frame_lookup_offset(frame), &found)) {
        /* Most frames are in a function that another has named already. */
        function = set_ensure(&names->known_functions, {frame->file, found.start});
        if (function && function->symbol)
            return function->symbol - 1;
        symbol.name = found.name;
        symbol.start = found.start;
        symbol.size = found.size;
        symbol.resolved = *found.name;
    }

    if (!symbol.resolved && file_kind_of(identity)->unnamed == UNNAMED_BY_OFFSET) {
        buffer_printf(&made_up, "%s+0x%" PRIx64, dso,
                      file->handle && !symbol.kernel
                          ? symbol_file_address(file->handle, symbol.start)
                          : symbol.start);
        symbol.name = buffer_text(&made_up);
        names->failed |= made_up.failed;
    }
    id = names_add_symbol(names, symbol);
    if (function)
        function->symbol = id + 1;
    return id;
}

uint32_t names_of_frame(struct names *names, uint32_t frame) {
    if (!names->frame_symbols[frame])
        names->frame_symbols[frame] = look_up(names, &names->table->frames.items[frame]) + 1;
    return names->frame_symbols[frame] - 1;
}

uint32_t names_of_leaf(struct names *names, const struct table_row *row) {
    return names_of_frame(names, names->table->stacks.items[row->key.stack].frame);
}

const struct name_symbol *names_symbol(const struct names *names, uint32_t symbol) {
    return names->symbols.items[symbol];
}

struct symbol_file *names_symbol_file(struct names *names, uint32_t file) {
    return names_open_file(names, file)->handle;
}

const char *names_string(const struct names *names, uint32_t id) {
    return names->strings.items[id];
}

static void mark_wanted_stacks(struct names *names) {
    const struct table *table = names->table;

    names->wanted_stacks = calloc(table->stacks.count, sizeof(*names->wanted_stacks));
    names->failed |= !names->wanted_stacks;
    for (size_t i = 1; names->wanted_stacks && i < table->stacks.count; i++) {
        const struct table_stack *stack = &table->stacks.items[i];

        names->wanted_stacks[i] = names->wanted_stacks[stack->parent] ||
                                  names_symbol(names, names_of_frame(names, stack->frame))->wanted;
    }
}

bool names_want_row(struct names *names, const struct table_row *row) {
    if (query_canceled(names->query))
        return false;
    if (!names->wanted_dsos.count && !names->wanted_symbols.count)
        return true;
    /* Every wait ends in the scheduler or in the lock's code, and most touches in memset(), so
     * the leaf tells nothing. */
    if (!table_row_is_wait(names->table, row) && !table_row_is_level(names->table, row))
        return names_symbol(names, names_of_leaf(names, row))->wanted;
    if (names->wants_all_waits)
        return true;
    if (!names->wanted_stacks && !names->failed)
        mark_wanted_stacks(names);
    return names->wanted_stacks && names->wanted_stacks[row->key.stack];
}

void names_want_all_waits(struct names *names) {
    names->wants_all_waits = true;
}

void names_count_row(struct names *names, const struct table_row *row,
                     struct selection_totals *totals) {
    const struct name_symbol *leaf = names_symbol(names, names_of_leaf(names, row));

    selection_totals_add(totals, names->table, row);
    if (!leaf->resolved) {
        totals->unresolved += row->count;
        names->files[leaf->file].unresolved += row->count;
    }
}

int names_new(const struct query *query, const struct filter *filter,
              const struct selection *selection, struct names **out) {
    CLEANUP(names_freep) struct names *names = calloc(1, sizeof(*names));
    const struct table *table = selection->table;

    if (!names)
        return -ENOMEM;
    names->query = query;
    names->table = table;
    names->functions = selection->functions;
    names->frames = filter->frames;
    names->wanted_dsos = filter->dsos;
    names->wanted_symbols = filter->symbols;
    names->files = calloc(table->files.count, sizeof(*names->files));
    names->frame_symbols = calloc(table->frames.count, sizeof(*names->frame_symbols));
    if (!names->files || !names->frame_symbols)
        return -ENOMEM;

    /* These come first, so that they get id 0. */
    names_add_string(names, NAME_UNKNOWN);
    if (!names->failed)
        names_of_frame(names, 0);
    if (names->failed)
        return -ENOMEM;
    *out = TAKE_PTR(names);
    return 0;
}

void names_free(struct names *names) {
    if (!names)
        return;
    VECTOR_FOREACH (string, &names->strings)
        free(*string);
    VECTOR_FOREACH (symbol, &names->symbols)
        free(*symbol);
    vector_release(&names->strings);
    vector_release(&names->symbols);
    vector_release(&names->places);
    hash_index_release(&names->string_index);
    hash_index_release(&names->symbol_index);
    set_release(&names->known_functions);
    free(names->files);
    free(names->frame_symbols);
    free(names->wanted_stacks);
    free(names->frame_places);
    free(names);
}
