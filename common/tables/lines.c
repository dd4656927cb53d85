#include "common/tables/lines.h"

int lines_open(struct lines *lines, const void *bytes, size_t size) {
    return flat_open(&lines->flat, FLAT_LINES, sizeof(struct lines_record), bytes, size);
}

size_t lines_get(const struct lines *lines, size_t query, struct source_frame *frames,
                 size_t capacity) {
    const struct lines_record *records = lines->flat.records;
    size_t low = 0, high = lines->flat.count, count = 0;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (records[middle].query < query)
            low = middle + 1;
        else
            high = middle;
    }
    for (; low < lines->flat.count && records[low].query == query && count < capacity; low++)
        frames[count++] = (struct source_frame){
            .function = flat_string(&lines->flat, records[low].function),
            .file = flat_string(&lines->flat, records[low].file),
            .line = records[low].line,
        };
    return count;
}
