#include "common/tables/rows.h"

int rows_open(struct rows *rows, const void *bytes, size_t size) {
    struct flat flat;
    int result = flat_open(&flat, FLAT_ROWS, sizeof(struct unwind_row), bytes, size);

    if (result == 0)
        *rows = (struct rows){.items = flat.records, .count = flat.count};
    return result;
}

int rows_write(const struct rows *rows, struct buffer *out) {
    return flat_write(&(struct flat){.records = rows->items, .count = rows->count}, FLAT_ROWS,
                      sizeof(struct unwind_row), out);
}

uint32_t rows_find(const struct rows *rows, uint64_t offset) {
    size_t low = 0, high = rows->count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (rows->items[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? rows->items[low - 1].rule : UNWIND_GAP;
}
