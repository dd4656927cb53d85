#include "daemon/query/packed.h"

#include <string.h>

/* A value that serialises as `text`, which it takes over. NULL without memory. */
static json_object *hold_text(char *text) {
    json_object *holder = text ? json_object_new_boolean(true) : NULL;

    if (holder)
        json_object_set_serializer(holder, json_object_userdata_to_json_string, text,
                                   json_object_free_userdata);
    else
        free(text);
    return holder;
}

int packed_push(json_object *array, json_object *item) {
    const char *text = item ? json_serialize(item, NULL) : NULL;
    json_object *holder = hold_text(text ? strdup(text) : NULL);

    json_object_put(item);
    if (!holder)
        return -ENOMEM;
    json_push(array, holder);
    return 0;
}

/* The lines are printable UTF-8, so only three characters need an escape. */
int packed_set_lines(json_object *reply, const char *key, const struct buffer *lines) {
    CLEANUP(buffer_release) struct buffer quoted = {0};
    json_object *holder;

    /* Growing by steps would touch twice the memory. */
    buffer_extend(&quoted, lines->size + lines->size / 16);
    buffer_truncate(&quoted, 0);
    buffer_append_byte(&quoted, '"');
    for (const char *at = buffer_text(lines); *at;) {
        size_t plain = strcspn(at, "\n\"\\");

        buffer_append(&quoted, at, plain);
        at += plain;
        if (*at) {
            buffer_append(&quoted, (char[]){'\\', *at == '\n' ? 'n' : *at}, 2);
            at++;
        }
    }
    buffer_append_byte(&quoted, '"');
    holder = lines->failed ? NULL : hold_text(buffer_take(&quoted));
    if (!holder)
        return -ENOMEM;
    json_set(reply, key, holder);
    return 0;
}
