#include "daemon/reader/gaps.h"

#include "daemon/reader/instruction_set.h"

/* About a third of a second of inference. */
#define FOLLOWED_SIZE_MAX (1 * MIB)
/*
 * Without frame pointers, only the functions that call alloca() have such a prologue. Where most
 * parts of a file have many, a part with few merely has long functions.
 */
#define PART_SIZE (64 * KIB)
#define PROLOGUES_MANY 48
#define PROLOGUES_FEW 4

static int list_within(const struct image *image, const struct rows *rows, uint64_t address,
                       uint64_t size, unwind_spans *gaps) {
    const struct instruction_set *set = instruction_set_get(image->architecture);
    uint64_t first, from;

    if (!facts_address_to_offset(&image->facts, address, &first) || first > image->size)
        return 0;
    size = MIN(size, image->size - first);
    from = first;
    for (size_t i = 0; i <= rows->count && from < first + size; i++) {
        uint64_t to = MIN(i < rows->count ? rows->items[i].offset : UINT64_MAX, first + size);
        struct unwind_span gap = {.start = address + from - first, .end = address + to - first};

        if (from < to && (!i || !rows->items[i - 1].rule) &&
            (to - from >= FUNCTION_ALIGNMENT ||
             !set->is_padding(image_at_address(image, gap.start))) &&
            (vector_bytes(gaps) > FLAT_SIZE_MAX || vector_push(gaps, gap) < 0))
            return -ENOMEM;
        from = MAX(from, to);
    }
    return 0;
}

int gaps_list(const struct image *image, const struct rows *rows, unwind_spans *gaps) {
    const struct facts *facts = &image->facts;
    bool has_sections = false;
    int result = 0;

    if (!instruction_set_get(image->architecture)->execute)
        return 0;
    IMAGE_FOREACH_SECTION(section, image) {
        has_sections = true;
        if (section.header.sh_flags & SHF_EXECINSTR)
            result = result
                         ?: list_within(image, rows, section.header.sh_addr, section.header.sh_size,
                                        gaps);
    }
    for (size_t i = 0; !has_sections && i < facts->segment_count; i++)
        if (facts->segments[i].flags & PF_X)
            result = result
                         ?: list_within(image, rows, facts->segments[i].address,
                                        facts->segments[i].file_size, gaps);
    return result;
}

/* Stops at PROLOGUES_MANY. */
static int count_prologues(struct cursor code, const char *prologue) {
    const uint8_t *next;
    int count = 0;

    for (; count < PROLOGUES_MANY && code.left &&
           (next = memmem(code.at, code.left, prologue, strlen(prologue)));
         count++)
        cursor_bytes(&code, next + 1 - code.at);
    return count;
}

/* Appends spans for the parts of `gaps` that have a few prologues. Sums those that have many. */
static int find_parts(const struct image *image, const unwind_spans *gaps, unwind_spans *spans,
                      uint64_t *certain_size) {
    const char *const *prologues = instruction_set_get(image->architecture)->frame_prologues;
    struct unwind_rule rule = {.kind = UNWIND_FRAME_POINTER};
    const uint8_t *scanned = NULL;

    VECTOR_FOREACH (gap, gaps) {
        for (uint64_t at = gap->start; at < gap->end; at += PART_SIZE) {
            struct cursor code = image_at_address(image, at);
            int count;

            code.left = MIN(code.left, MIN(gap->end - at, PART_SIZE));
            count = count_prologues(code, prologues[0]);
            if (count < PROLOGUES_MANY)
                count = MAX(count, count_prologues(code, prologues[1]));
            image_follow_scan(image, code.at, &scanned);
            *certain_size += count == PROLOGUES_MANY ? code.left : 0;
            if (count >= PROLOGUES_FEW && unwind_spans_add(spans, at, at + code.left, rule) < 0)
                return -ENOMEM;
        }
    }
    return 0;
}

static uint64_t size_of(const unwind_spans *spans) {
    uint64_t size = 0;

    VECTOR_FOREACH (span, spans)
        size += span->end - span->start;
    return size;
}

int gaps_find_frame_pointers(const struct image *image, const struct rows *rows,
                             unwind_spans *spans) {
    CLEANUP(vector_release) unwind_spans gaps = {0};
    size_t count = spans->count;
    uint64_t certain_size = 0;
    int result = gaps_list(image, rows, &gaps);

    if (result < 0 || size_of(&gaps) <= FOLLOWED_SIZE_MAX)
        return result;
    result = find_parts(image, &gaps, spans, &certain_size);
    if (certain_size <= size_of(&gaps) / 2)
        spans->count = count;
    return result;
}
