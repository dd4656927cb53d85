/* The table's records are words: the rows, and after the split the stamp and the rules. */

#include "daemon/formats/rows.h"

#include "common/cleanup.h"
#include "common/search.h"

#define WORD sizeof(struct unwind_row)

int rows_open(struct rows *rows, const void *bytes, size_t size) {
    const struct unwind_stamp *stamp;
    struct flat flat;

    if (flat_open(&flat, FLAT_ROWS, WORD, bytes, size) < 0 || flat.split + 2 > flat.count)
        return -EBADMSG;
    stamp = (const void *)((const struct unwind_row *)flat.records + flat.split);
    *rows = (struct rows){flat.records, flat.split, (const void *)(stamp + 1),
                          (flat.count - flat.split) / 2 - 1, *stamp};
    return 0;
}

int rows_write(const struct rows *rows, struct buffer *out) {
    CLEANUP(buffer_release) struct buffer words = {0};

    buffer_append(&words, rows->items, rows->count * WORD);
    buffer_append(&words, &rows->stamp, sizeof(rows->stamp));
    buffer_append(&words, rows->rules, rows->rule_count * sizeof(*rows->rules));
    if (words.failed)
        return -ENOMEM;
    return flat_write(
        &(struct flat){.records = words.bytes, .count = words.size / WORD, .split = rows->count},
        FLAT_ROWS, WORD, out);
}

const struct unwind_rule *rows_find_again(const struct rows *rows, uint64_t offset,
                                          uint32_t *hint) {
    static const struct unwind_rule gap;
    size_t below = *hint, position;

    if (!below || below >= rows->count || rows->items[below - 1].offset > offset ||
        rows->items[below].offset <= offset)
        *hint = below = COUNT_AT_MOST(rows->items, rows->count, offset, offset);
    position = below ? rows->items[below - 1].rule : 0;
    return position < rows->rule_count ? &rows->rules[position] : &gap;
}

const struct unwind_rule *rows_find(const struct rows *rows, uint64_t offset) {
    return rows_find_again(rows, offset, &(uint32_t){0});
}
