#include "daemon/query/packed.h"

#include <string.h>

int packed_push(json_object *array, json_object *item) {
    const char *text = item ? json_serialize(item, NULL) : NULL;
    AUTO_FREE char *copy = text ? strdup(text) : NULL;
    AUTO_JSON json_object *holder = json_object_new_boolean(true);

    json_object_put(item);
    if (!copy || !holder)
        return -ENOMEM;
    json_object_set_serializer(holder, json_object_userdata_to_json_string, TAKE_PTR(copy),
                               json_object_free_userdata);
    json_push(array, TAKE_PTR(holder));
    return 0;
}
