#include "common/vector.h"

#include <errno.h>

int vector_grow(void *items, size_t *capacity, size_t wanted, size_t item_size) {
    size_t grown = MAX(MAX(wanted, *capacity * 2), 8);
    void *array;

    /* Callers grow only when they lack room, so a smaller `wanted` has wrapped around. */
    if (wanted <= *capacity)
        return -ENOMEM;
    memcpy(&array, items, sizeof(array));
    array = reallocarray(array, grown, item_size);
    if (!array)
        return -ENOMEM;
    memcpy(items, &array, sizeof(array));
    *capacity = grown;
    return 0;
}
