/* A Method's name, source file and lines. */

#include <ctype.h>

#include "common/cleanup.h"
#include "common/search.h"
#include "daemon/runtime/hotspot/hotspot.h"

#define NAME_BYTES_MAX (PLACE_TEXT_MAX / 2 - 16)
#define LINE_TABLE_BYTES_MAX (256 * KIB)
#define HAS_LINE_TABLE 1
/* In a line table: two numbers follow, in place of a step of one byte. */
#define LONG_STEP 0xff

/* A byte below 192 is the last. From Java 20 no byte is zero, and each stands for one less. */
uint32_t hotspot_number(const struct hotspot *vm, struct cursor *stream) {
    uint32_t excluded = vm->notes->release >= 20, sum = 0;

    for (int i = 0; i < 5; i++) {
        uint32_t byte = cursor_u8(stream);

        sum += (byte - excluded) << 6 * i;
        if (byte < 192)
            break;
    }
    return sum;
}

static uint32_t signed_number(const struct hotspot *vm, struct cursor *stream) {
    uint32_t number = hotspot_number(vm, stream);

    return number >> 1 ^ -(number & 1);
}

/* Java encodes each half of a surrogate pair on its own, in three bytes. UTF-8 does not. */
static void join_surrogates(struct buffer *text, size_t from) {
    uint8_t *bytes = (uint8_t *)text->bytes;
    size_t kept = from;

    for (size_t at = from; at < text->size;) {
        const uint8_t *pair = bytes + at;
        uint32_t point;

        if (text->size - at < 6 || pair[0] != 0xed || pair[1] >> 4 != 0xa || pair[3] != 0xed) {
            bytes[kept++] = bytes[at++];
            continue;
        }
        point = 0x10000 + ((pair[1] & 15) << 16 | (pair[2] & 63) << 10 | (pair[4] & 15) << 6 |
                           (pair[5] & 63));
        bytes[kept++] = 0xf0 | point >> 18;
        for (int shift = 12; shift >= 0; shift -= 6)
            bytes[kept++] = 0x80 | (point >> shift & 63);
        at += 6;
    }
    buffer_truncate(text, kept);
}

static bool append_symbol(const struct hotspot *vm, uint64_t symbol, struct buffer *text) {
    uint16_t size = memory_u16(vm->memory, symbol + vm->items[SYMBOL_LENGTH]);
    size_t from = text->size;

    if (!size ||
        !memory_append(vm->memory, symbol + vm->items[SYMBOL_BODY], MIN(size, NAME_BYTES_MAX),
                       NAME_BYTES_MAX, text) ||
        memchr(text->bytes + from, '\0', text->size - from))
        return false;
    join_surrogates(text, from);
    return true;
}

static bool append_constant(const struct hotspot *vm, uint64_t pool, uint16_t index,
                            struct buffer *text) {
    uint64_t entry = pool + vm->items[SIZEOF_POOL] + 8 * (uint64_t)index;

    return append_symbol(vm, memory_u64(vm->memory, entry) & ~UINT64_C(1), text);
}

/* The VM adds an address or a serial number to the names of the classes that it makes up. */
static void drop_serial(struct buffer *class) {
    const char *name = class->bytes;
    const char *address = strstr(name, "+0x") ?: strstr(name, "/0x");
    const char *lambda = strstr(name, "$$Lambda$");

    if (lambda && isdigit((unsigned char)lambda[strlen("$$Lambda$")]))
        buffer_truncate(class, lambda - name + strlen("$$Lambda"));
    else if (address)
        buffer_truncate(class, address - name);
}

/*
 * The path is the package's folder and the source file or, if the class names none, its own file.
 * The methods that link method handles have pools of their own, which lack that name.
 */
static bool read_path(const struct hotspot *vm, uint64_t class, const char *name,
                      struct buffer *path) {
    const uint64_t *items = vm->items;
    uint64_t pool = memory_u64(vm->memory, class + items[CLASS_POOL]);
    uint16_t source = memory_u16(vm->memory, items[POOL_SOURCE] ? pool + items[POOL_SOURCE]
                                                                : class + items[CLASS_SOURCE]);
    const char *last_slash = strrchr(name, '/');

    if (!source) {
        buffer_printf(path, "%s.class", name);
        return true;
    }
    buffer_append(path, name, last_slash ? last_slash + 1 - name : 0);
    return append_constant(vm, pool, source, path);
}

static int compare_lines(const void *a, const void *b) {
    const struct hotspot_line *first = a, *second = b;

    return COMPARE(first->start, second->start) ?: COMPARE(first->line, second->line);
}

/* A ConstMethod. Its bytecodes follow it, and then its table of lines. */
struct const_method {
    uint64_t address;
    uint8_t bytes[HOTSPOT_CONST_METHOD_BYTES];
};

static struct const_method read_const_method(const struct hotspot *vm, uint64_t method) {
    struct const_method header = {.address =
                                      memory_u64(vm->memory, method + vm->items[METHOD_CONST])};

    memory_copy(vm->memory, header.address, header.bytes, sizeof(header.bytes));
    return header;
}

static uint64_t field(const struct hotspot *vm, const struct const_method *header,
                      enum hotspot_item item, size_t size) {
    return hotspot_field(header->bytes, sizeof(header->bytes), vm->items[item], size);
}

static bool read_lines(const struct hotspot *vm, const struct const_method *header,
                       struct hotspot_method *method) {
    uint64_t size = 8 * field(vm, header, CONST_WORDS, 4);
    uint64_t start = vm->items[SIZEOF_CONST] + field(vm, header, CONST_CODE_SIZE, 2);
    CLEANUP(buffer_release) struct buffer table = {0};
    struct hotspot_line line = {0};
    struct cursor stream;

    if (!(field(vm, header, CONST_FLAGS, 1) & HAS_LINE_TABLE))
        return true;
    if (size < start ||
        !memory_append(vm->memory, header->address + start, MIN(size - start, LINE_TABLE_BYTES_MAX),
                       LINE_TABLE_BYTES_MAX, &table))
        return false;
    stream = cursor_over(table.bytes, table.size);
    for (uint8_t step; (step = cursor_u8(&stream));) {
        line.start += step == LONG_STEP ? signed_number(vm, &stream) : step >> 3;
        line.line += step == LONG_STEP ? signed_number(vm, &stream) : step & 7;
        if (vector_push(&method->lines, line) < 0)
            return false;
    }
    vector_sort(&method->lines, compare_lines);
    method->first_line = hotspot_line_at(method, 0);
    return !stream.failed;
}

bool hotspot_read_method(const struct hotspot *vm, uint64_t address,
                         struct hotspot_method *method) {
    const uint64_t *items = vm->items;
    struct memory *memory = vm->memory;
    struct const_method header = read_const_method(vm, address);
    uint64_t pool = field(vm, &header, CONST_POOL, 8);
    uint64_t class = memory_u64(memory, pool + items[POOL_CLASS]);
    uint64_t class_name = memory_u64(memory, class + items[CLASS_NAME]);
    uint16_t name_index = field(vm, &header, CONST_NAME, 2);

    if (!append_symbol(vm, class_name, &method->name))
        return false;
    drop_serial(&method->name);
    if (!read_path(vm, class, method->name.bytes, &method->path))
        return false;
    for (char *slash = method->name.bytes; (slash = strchr(slash, '/'));)
        *slash = '.';
    buffer_append_byte(&method->name, '.');
    if (!append_constant(vm, pool, name_index, &method->name) || !read_lines(vm, &header, method))
        return false;
    method->class_name = class_name;
    method->const_method = header.address;
    method->name_index = name_index;
    method->code_size = field(vm, &header, CONST_CODE_SIZE, 2);
    return !memory->failed && !method->path.failed;
}

void hotspot_method_release(struct hotspot_method *method) {
    buffer_release(&method->name);
    buffer_release(&method->path);
    vector_release(&method->lines);
}

uint32_t hotspot_line_at(const struct hotspot_method *method, uint32_t bytecode) {
    size_t count = COUNT_AT_MOST(method->lines.items, method->lines.count, start, bytecode);

    return count ? method->lines.items[count - 1].line : method->first_line;
}
