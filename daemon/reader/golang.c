#include "daemon/reader/golang.h"

#define MAGIC_GO_1_18 0xfffffff0
#define MAGIC_GO_1_20 0xfffffff1

struct table_header {
    uint32_t magic;
    uint8_t padding[2];
    uint8_t instruction_alignment;
    uint8_t pointer_size;
    uint64_t function_count;
    uint64_t file_count;
    uint64_t text_address;
    uint64_t names_position;
    uint64_t unused_positions[3];
    uint64_t functions_position;
};

static struct cursor from_position(struct cursor cursor, uint64_t position) {
    cursor_bytes(&cursor, position);
    return cursor;
}

struct golang_walk golang_walk_over(const struct image *image) {
    struct section table, text;
    struct table_header header;

    if ((!image_find_section(image, ".gopclntab", &table) &&
         !image_find_section(image, ".data.rel.ro.gopclntab", &table)) ||
        !image_find_section(image, ".text", &text))
        return (struct golang_walk){0};

    struct cursor contents = section_contents(&table), start = contents;
    cursor_copy(&start, &header, sizeof(header));
    if ((header.magic != MAGIC_GO_1_18 && header.magic != MAGIC_GO_1_20) ||
        header.pointer_size != 8 || header.function_count > UINT32_MAX)
        return (struct golang_walk){0};

    /* Each entry is two 32-bit numbers, and half of one more marks where the last function ends. */
    struct cursor functions = from_position(contents, header.functions_position), rest = functions;
    return (struct golang_walk){
        .entries = cursor_split(&rest, header.function_count * 8 + 4),
        .functions = functions,
        .names = from_position(contents, header.names_position),
        .text_address = header.text_address ?: text.header.sh_addr,
    };
}

bool golang_next(struct golang_walk *walk, struct golang_function *function) {
    uint32_t start = cursor_u32(&walk->entries);
    struct cursor record = from_position(walk->functions, cursor_u32(&walk->entries));
    struct cursor following = walk->entries;
    uint32_t end = cursor_u32(&following);

    cursor_u32(&record);
    struct cursor name = from_position(walk->names, cursor_u32(&record));
    *function =
        (struct golang_function){cursor_string(&name), walk->text_address + start, end - start};
    return !following.failed && !record.failed && end >= start;
}
