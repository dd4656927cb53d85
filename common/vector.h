#pragma once

/* Growable arrays. A zeroed vector is empty. Growing moves the items. */

#include <stdlib.h>
#include <string.h>

#include "common/macro.h"

#define VECTOR(type)                                                                               \
    struct {                                                                                       \
        __typeof__(type) *items;                                                                   \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Reallocates the array that `items` points to, to hold at least `wanted`. 0 or -ENOMEM. */
int vector_grow(void *items, size_t *capacity, size_t wanted, size_t item_size);

/* Makes room for `extra` more items. 0 or -ENOMEM. */
#define vector_reserve(vector, extra)                                                              \
    ((vector)->capacity - (vector)->count >= (size_t)(extra)                                       \
         ? 0                                                                                       \
         : vector_grow(&(vector)->items, &(vector)->capacity, (vector)->count + (extra),           \
                       sizeof(*(vector)->items)))

/* Appends a value. 0 or -ENOMEM. */
#define vector_push(vector, ...)                                                                   \
    ({                                                                                             \
        int pushed_ = vector_reserve(vector, 1);                                                   \
        if (pushed_ == 0) {                                                                        \
            (vector)->items[(vector)->count] = (__VA_ARGS__);                                      \
            (vector)->count++;                                                                     \
        }                                                                                          \
        pushed_;                                                                                   \
    })

#define vector_sort(vector, compare)                                                               \
    ((vector)->count > 1                                                                           \
         ? qsort((vector)->items, (vector)->count, sizeof(*(vector)->items), (compare))            \
         : (void)0)

#define vector_bytes(vector) ((vector)->capacity * sizeof(*(vector)->items))

/* Frees any vector's array and leaves it empty. Works as CLEANUP(vector_release). */
static inline void vector_release(void *vector) {
    VECTOR(char) any;

    memcpy(&any, vector, sizeof(any));
    free(any.items);
    memset(vector, 0, sizeof(any));
}

/* Runs with `item` pointing to each item in turn. */
#define VECTOR_FOREACH(item, vector)                                                               \
    for (__typeof__(*(vector)->items) *(item) = (vector)->items;                                   \
         (item) && (item) < (vector)->items + (vector)->count; (item)++)

/* -1, 0 or 1, for comparison functions. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
