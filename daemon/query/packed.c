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

int packed_set_lines(json_object *reply, const char *key, struct buffer *lines) {
    AUTO_FREE char *text = buffer_take(lines);
    json_object *holder = text ? json_object_new_string("") : NULL;

    if (!holder)
        return -ENOMEM;
    json_object_set_userdata(holder, TAKE_PTR(text), json_object_free_userdata);
    json_set(reply, key, holder);
    return 0;
}

/* The lines are printable UTF-8, so only three characters need an escape. */
static void append_lines(struct buffer *out, const char *lines) {
    size_t size = strlen(lines);

    buffer_reserve(out, size + size / 8);
    buffer_append_byte(out, '"');
    for (const char *at = lines; *at;) {
        size_t plain = strcspn(at, "\n\"\\");

        buffer_append(out, at, plain);
        at += plain;
        if (*at) {
            buffer_append(out, (char[]){'\\', *at == '\n' ? 'n' : *at}, 2);
            at++;
        }
    }
    buffer_append_byte(out, '"');
}

static void append_value(struct buffer *out, json_object *value) {
    const char *text;
    size_t size;

    if (json_object_is_type(value, json_type_string) && json_object_get_userdata(value))
        append_lines(out, json_object_get_userdata(value));
    else if ((text = json_serialize(value, &size)))
        buffer_append(out, text, size);
    else
        out->failed = true;
}

void packed_append_object(struct buffer *out, json_object *object) {
    const char *separator = "";

    if (!object) {
        out->failed = true;
        return;
    }
    buffer_append_byte(out, '{');
    json_object_object_foreach (object, key, value) {
        buffer_printf(out, "%s\"%s\":", separator, key);
        append_value(out, value);
        separator = ",";
    }
    buffer_append_byte(out, '}');
}
