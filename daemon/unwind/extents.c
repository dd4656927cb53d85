#include "daemon/unwind/extents.h"

#include <errno.h>

int extents_take(struct extents *extents, uint32_t count, struct extent *extent) {
    struct extent *items;
    uint32_t first = 0;
    size_t at = 0;

    if (vector_reserve(&extents->taken, 1) < 0)
        return -ENOMEM;
    items = extents->taken.items;
    for (; at < extents->taken.count && items[at].first - first < count; at++)
        first = items[at].first + items[at].count;
    if (extents->capacity - first < count)
        return -ENOSPC;
    memmove(items + at + 1, items + at, (extents->taken.count++ - at) * sizeof(*items));
    items[at] = *extent = (struct extent){first, count};
    extents->used += count;
    return 0;
}

static int compare_extents(const void *a, const void *b) {
    return COMPARE(((const struct extent *)a)->first, ((const struct extent *)b)->first);
}

void extents_return(struct extents *extents, struct extent extent) {
    struct extent *found;

    if (!extent.count)
        return;
    found = bsearch(&extent, extents->taken.items, extents->taken.count, sizeof(extent),
                    compare_extents);
    assert(found);
    extents->taken.count--;
    memmove(found, found + 1,
            (extents->taken.items + extents->taken.count - found) * sizeof(extent));
    extents->used -= extent.count;
}
