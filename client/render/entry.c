#include "client/render/entry.h"

#include <inttypes.h>
#include <pwd.h>

int entry_parse_sort(const char *text, json_object *target, struct error *error) {
    AUTO_JSON json_object *names = json_object_new_array();
    int r = option_split_list(text, names, error);

    for (size_t i = 0; r >= 0 && i < json_length(names); i++) {
        /* perf's key for what entries are always ordered by. */
        if (strcmp(json_text_at(names, i), "overhead") == 0)
            continue;
        r = sort_key_parse(json_text_at(names, i), error);
        if (r >= 0)
            json_push(json_ensure_array(target, "sort"), json_new_text(sort_keys[r].name));
    }
    return MIN(r, 0);
}

static void append_user(struct buffer *out, uint64_t uid) {
    const struct passwd *user = getpwuid(uid);

    if (user)
        buffer_append_text(out, user->pw_name);
    else
        buffer_printf(out, "%" PRIu64, uid);
}

void entry_append_key(struct buffer *out, const json_object *entry, enum sort_key key) {
    const char *member = sort_keys[key].member, *text = json_get_text(entry, member);
    uint64_t number = json_get_u64(entry, member);

    if (!json_get(entry, member)) {
        buffer_append_text(out, "-");
        return;
    }
    switch (key) {
    case SORT_PID:
    case SORT_TID:
        buffer_printf(out, "%" PRIu64 ":%s", number, json_get_text(entry, "comm"));
        break;
    case SORT_CPU:
        buffer_printf(out, "%03" PRIu64, number);
        break;
    case SORT_UID:
        append_user(out, number);
        break;
    case SORT_SYMBOL:
        buffer_printf(out, "[%c] %s%s", json_get_bool(entry, "kernel") ? 'k' : '.', text,
                      json_get_bool(entry, "inlined") ? " (inlined)" : "");
        break;
    default:
        buffer_append_text(out, *text ? text : "-");
    }
}

/* A key from a newer daemon is shown as the command. */
static enum sort_key key_at(const json_object *sort, size_t position) {
    int key = sort_key_parse(json_text_at(sort, position), NULL);

    return key < 0 ? SORT_COMM : (enum sort_key)key;
}

void entry_append_keys(struct buffer *out, const json_object *entry, const json_object *sort) {
    for (size_t i = 0; i < json_length(sort); i++) {
        if (i)
            buffer_append_byte(out, ' ');
        entry_append_key(out, entry, key_at(sort, i));
    }
}

void entry_add_columns(struct grid *grid, const json_object *sort) {
    for (size_t i = 0; i < json_length(sort); i++)
        grid_add_column(grid, sort_keys[key_at(sort, i)].title, GRID_LEFT);
}

void entry_add_cells(struct grid *grid, const json_object *entry, const json_object *sort) {
    CLEANUP(buffer_release) struct buffer text = {0};

    for (size_t i = 0; i < json_length(sort); i++) {
        buffer_truncate(&text, 0);
        entry_append_key(&text, entry, key_at(sort, i));
        grid_add_cell(grid, COLOUR_NONE, "%s", buffer_text(&text));
    }
}
