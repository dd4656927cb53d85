#include "daemon/query/functions.h"

struct known_file {
    struct function_file opened;
    struct file_identity identity;
    char path[];
};

struct functions {
    const struct query *query;
    pthread_mutex_t mutex;
    VECTOR(struct known_file *) files;
    struct hash_index index;
};

struct functions *functions_new(const struct query *query) {
    struct functions *functions = calloc(1, sizeof(*functions));

    if (!functions)
        return NULL;
    functions->query = query;
    pthread_mutex_init(&functions->mutex, NULL);
    return functions;
}

void functions_free(struct functions *functions) {
    if (!functions)
        return;
    VECTOR_FOREACH (file, &functions->files) {
        symbol_file_close((*file)->opened.handle);
        free((*file)->opened.problem);
        free(*file);
    }
    vector_release(&functions->files);
    hash_index_release(&functions->index);
    pthread_mutex_destroy(&functions->mutex);
    free(functions);
}

static void open_symbols(const struct query *query, struct known_file *file) {
    struct binary_viewer viewer = {.uid = query->viewer.uid, .sees_all = query->viewer.sees_all};
    struct error error;

    error.message[0] = 0;
    if (symbol_file_open(query->services->binaries, &file->identity, file->path, &viewer,
                         &file->opened.handle, &error) < 0)
        file->opened.problem = strdup(error.message);
}

const struct function_file *functions_open(struct functions *functions, const struct table *table,
                                           uint32_t file) {
    static const struct function_file nameless;
    const struct file_identity *identity = &table->files.items[file].identity;
    const char *path = table_string(table, table->files.items[file].path);
    uint64_t hash = hash_bytes(identity, sizeof(*identity));
    AUTO_FREE struct known_file *known = NULL;

    if (identity->kind == FILE_UNKNOWN || identity->kind == FILE_LABEL)
        return &nameless;

    LOCK_SCOPE(&functions->mutex);
    HASH_INDEX_FOREACH (probe, &functions->index, hash) {
        const struct known_file *other = functions->files.items[probe.position];

        if (memcmp(&other->identity, identity, sizeof(*identity)) == 0 &&
            strcmp(other->path, path) == 0)
            return &other->opened;
    }

    known = calloc(1, sizeof(*known) + strlen(path) + 1);
    if (!known || vector_reserve(&functions->files, 1) < 0 ||
        hash_index_add(&functions->index, hash, functions->files.count) < 0)
        return NULL;
    known->identity = *identity;
    memcpy(known->path, path, strlen(path));
    open_symbols(functions->query, known);
    functions->files.items[functions->files.count] = TAKE_PTR(known);
    return &functions->files.items[functions->files.count++]->opened;
}

uint32_t functions_round_down(const struct function_file *file, struct table_frame *frame) {
    uint64_t start;
    uint32_t size = file->handle ? symbols_find_run(symbol_file_symbols(file->handle),
                                                    table_frame_lookup_offset(frame), &start)
                                 : 0;

    if (size)
        *frame = (struct table_frame){.offset = start, .file = frame->file};
    return size;
}
