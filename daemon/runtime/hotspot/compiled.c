/*
 * The methods and lines in a compiled method. It has a sorted list of *points* (PcDesc), each with
 * a chain of *scopes*: a method and a bytecode, and the scope that it was inlined into. A point
 * stands for the instructions before it. Unless the VM was asked for more, there is one only at
 * each call and safepoint.
 */

#include "common/cleanup.h"
#include "common/map.h"
#include "daemon/runtime/hotspot/hotspot.h"

#define POINTS_MAX (256 * 1024)
/* A scope's three numbers take at most this. */
#define SCOPE_BYTES 15

struct nmethod {
    const struct hotspot *vm;
    uint64_t address;
    uint32_t code; /* the position of its first instruction */
    uint64_t metadata;
    uint64_t scopes;
    uint64_t points;
    uint64_t point_count;
    uint8_t header[HOTSPOT_HEADER_BYTES];
    struct map methods; /* by their number in `metadata`; 0 is the one that was compiled */
    struct map frames;  /* `struct scope`, by its offset in `scopes` */
};

struct scope {
    const struct hotspot_method *method;
    uint32_t line;
    uint32_t caller;
};

static uint64_t field(const struct nmethod *nmethod, enum hotspot_item item, size_t size) {
    return hotspot_field(nmethod->header, sizeof(nmethod->header), nmethod->vm->items[item], size);
}

static bool free_method(uint64_t number, void *method, void *userdata) {
    hotspot_method_release(method);
    free(method);
    return true;
}

static bool free_scope(uint64_t offset, void *scope, void *userdata) {
    free(scope);
    return true;
}

static void nmethod_release(struct nmethod *nmethod) {
    map_remove_if(&nmethod->methods, free_method, NULL);
    map_release(&nmethod->methods);
    map_remove_if(&nmethod->frames, free_scope, NULL);
    map_release(&nmethod->frames);
}

/* Java 23 moved the points and the scopes out of the blob, and Java 25 the metadata. */
static bool find_tables(struct nmethod *nmethod) {
    const uint64_t *items = nmethod->vm->items;
    uint64_t base =
        items[NMETHOD_IMMUTABLE] ? field(nmethod, NMETHOD_IMMUTABLE, 8) : nmethod->address;
    uint64_t points = base + field(nmethod, NMETHOD_POINTS, 4), end;

    nmethod->code = items[BLOB_CODE_ADDRESS]
                        ? field(nmethod, BLOB_CODE_ADDRESS, 8) - nmethod->address
                        : field(nmethod, BLOB_CODE_OFFSET, 4);
    nmethod->scopes = items[NMETHOD_SCOPES_ADDRESS]
                          ? field(nmethod, NMETHOD_SCOPES_ADDRESS, 8)
                          : base + field(nmethod, NMETHOD_SCOPES_OFFSET, 4);
    end =
        items[NMETHOD_IMMUTABLE] ? nmethod->scopes : base + field(nmethod, NMETHOD_DEPENDENCIES, 4);
    if (items[BLOB_MUTABLE])
        nmethod->metadata =
            field(nmethod, BLOB_MUTABLE, 8) + field(nmethod, BLOB_MUTABLE_METADATA, 4);
    else if (items[NMETHOD_IMMUTABLE])
        nmethod->metadata = nmethod->address + field(nmethod, BLOB_DATA_OFFSET, 4) +
                            field(nmethod, NMETHOD_METADATA, 2);
    else
        nmethod->metadata = nmethod->address + field(nmethod, NMETHOD_METADATA, 4);
    nmethod->points = points;
    nmethod->point_count = (end - points) / MAX(items[SIZEOF_POINT], 1);
    return nmethod->point_count <= POINTS_MAX;
}

static const struct hotspot_method *method_at(struct nmethod *nmethod, uint32_t number) {
    struct hotspot_method *method = map_get(&nmethod->methods, number);
    uint64_t address;

    if (method)
        return method;
    address = number
                  ? memory_u64(nmethod->vm->memory, nmethod->metadata + 8 * (uint64_t)(number - 1))
                  : field(nmethod, NMETHOD_METHOD, 8);
    method = calloc(1, sizeof(*method));
    if (!method || map_put(&nmethod->methods, number, method) < 0) {
        free(method);
        return NULL;
    }
    return hotspot_read_method(nmethod->vm, address, method) ? method : NULL;
}

/* The offset 0 stands for the start of the method that was compiled. */
static const struct scope *scope_at(struct nmethod *nmethod, uint32_t offset) {
    struct scope *scope = map_get(&nmethod->frames, offset);
    uint32_t caller = 0, number = 0, bytecode = 0;
    const struct hotspot_method *method;
    uint8_t bytes[SCOPE_BYTES];

    if (scope)
        return scope;
    if (offset) {
        struct cursor stream = cursor_over(bytes, sizeof(bytes));

        memory_copy(nmethod->vm->memory, nmethod->scopes + offset, bytes, sizeof(bytes));
        caller = hotspot_number(nmethod->vm, &stream);
        number = hotspot_number(nmethod->vm, &stream);
        /* It is stored plus one, since a method's entry has the index -1. */
        bytecode = hotspot_number(nmethod->vm, &stream);
        bytecode -= bytecode != 0;
    }
    method = method_at(nmethod, number);
    scope = method ? malloc(sizeof(*scope)) : NULL;
    if (!scope || map_put(&nmethod->frames, offset, scope) < 0) {
        free(scope);
        return NULL;
    }
    *scope = (struct scope){method, hotspot_line_at(method, bytecode), caller};
    return scope;
}

/* Innermost first. Returns how many there are, or 0. */
static size_t read_chain(struct nmethod *nmethod, uint32_t offset,
                         struct scope chain[PLACE_CHAIN_MAX]) {
    for (size_t count = 0; count < PLACE_CHAIN_MAX;) {
        const struct scope *scope = scope_at(nmethod, offset);

        if (!scope)
            break;
        chain[count++] = *scope;
        offset = scope->caller;
        if (!offset)
            return count;
    }
    return 0;
}

static void add_scopes(const struct scope *chain, size_t count, uint32_t position,
                       struct places *places) {
    for (const struct scope *scope = chain; scope < chain + count; scope++) {
        places_set_function(places, scope->method->name.bytes, scope->method->path.bytes,
                            scope->method->first_line);
        places_add(places, position, scope->line);
    }
}

static bool add_chain(struct nmethod *nmethod, uint32_t position, uint32_t offset,
                      struct places *places) {
    struct scope chain[PLACE_CHAIN_MAX];
    size_t count = read_chain(nmethod, offset, chain);

    add_scopes(chain, count, position, places);
    return count && !places->failed;
}

struct point {
    int64_t position;
    uint32_t scope;
};

/* Zeros, if there is no such point. */
static struct point point_at(const struct nmethod *nmethod, uint64_t index) {
    const uint64_t *items = nmethod->vm->items;
    uint64_t address = nmethod->points + index * items[SIZEOF_POINT];
    struct memory *memory = nmethod->vm->memory;

    if (index >= nmethod->point_count)
        return (struct point){0};
    return (struct point){nmethod->code +
                              (int64_t)(int32_t)memory_u32(memory, address + items[POINT_OFFSET]),
                          memory_u32(memory, address + items[POINT_SCOPE])};
}

/* The index of the first point after `position`. */
static uint64_t find_point(const struct nmethod *nmethod, int64_t position) {
    uint64_t low = 0, high = nmethod->point_count;

    while (low < high) {
        uint64_t middle = low + (high - low) / 2;

        if (point_at(nmethod, middle).position <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* The prologue, and whatever follows the last point, belong to the compiled method itself. */
static bool add_points(struct nmethod *nmethod, uint32_t start, uint32_t end,
                       struct places *places) {
    int64_t body = nmethod->code + (int64_t)(int16_t)field(nmethod, BLOB_FRAME_COMPLETE, 2);
    int64_t position = start, last_scope = -1;

    if (position < body) {
        if (!add_chain(nmethod, position, 0, places))
            return false;
        position = body;
    }
    for (uint64_t i = find_point(nmethod, position); position < end && i < nmethod->point_count;
         i++) {
        struct point point = point_at(nmethod, i);

        if (point.position <= position)
            continue;
        if (point.scope != last_scope && !add_chain(nmethod, position, point.scope, places))
            return false;
        last_scope = point.scope;
        position = point.position;
    }
    return position >= end || add_chain(nmethod, position, 0, places);
}

/*
 * A call of an intrinsic or of the VM may have no point, and the next one may be in a method that
 * makes no such call. It gets the methods that the points on both sides share.
 */
static bool add_call(struct nmethod *nmethod, uint32_t position, struct places *places) {
    uint64_t index = find_point(nmethod, position);
    struct point after = point_at(nmethod, index);
    struct scope first[PLACE_CHAIN_MAX], second[PLACE_CHAIN_MAX], *a, *b;
    size_t first_count, second_count;

    if (after.position == position + INT64_C(1))
        return add_chain(nmethod, position, after.scope, places);
    first_count = read_chain(nmethod, point_at(nmethod, index - 1).scope, first);
    second_count = read_chain(nmethod, after.scope, second);
    if (!first_count || !second_count)
        return false;
    a = first + first_count - 1;
    b = second + second_count - 1;
    for (; a > first && b > second && a->line == b->line && a[-1].method == b[-1].method; b--)
        a--;
    if (a->line != b->line)
        b->line = 0;
    add_scopes(b, second + second_count - b, position, places);
    return true;
}

/*
 * Reads the header with `copy`. Before Java 20, code outlives its classes for a while. It then has
 * no method, and its scopes point to whatever has taken their place.
 */
static bool is_current(struct nmethod *nmethod, const struct runtime_frame *frame,
                       __typeof__(memory_copy) *copy) {
    const uint64_t *items = nmethod->vm->items;
    uint64_t block_size = nmethod->vm->layout->block_header_size;
    uint64_t size = MIN(items[SIZEOF_NMETHOD], sizeof(nmethod->header));
    uint8_t block[UINT8_MAX + sizeof(nmethod->header)];

    copy(nmethod->vm->memory, nmethod->address - block_size, block, block_size + size);
    memcpy(nmethod->header, block + block_size, size);
    return field(nmethod, NMETHOD_COMPILE_ID, 4) == frame->stamp &&
           field(nmethod, NMETHOD_METHOD, 8) &&
           field(nmethod, BLOB_HEADER_SIZE, 2) == items[SIZEOF_NMETHOD] &&
           hotspot_field(block, block_size, items[BLOCK_USED], 1) == 1 &&
           !nmethod->vm->memory->failed;
}

bool hotspot_describe_compiled(const struct hotspot *vm, const struct runtime_frame *frame,
                               uint32_t start, uint32_t end, struct places *places) {
    CLEANUP(nmethod_release) struct nmethod nmethod = {vm, .address = frame->detail};

    return is_current(&nmethod, frame, memory_copy) && find_tables(&nmethod) &&
           (frame->object & RUNTIME_BY_POSITION ? add_call(&nmethod, frame->position, places)
                                                : add_points(&nmethod, start, end, places)) &&
           is_current(&nmethod, frame, memory_copy_anew);
}

/* The stubs that follow the instructions are left out. */
bool hotspot_describe_code(const struct hotspot *vm, const struct runtime_frame *frame,
                           struct copied_header *code, struct places *places) {
    CLEANUP(nmethod_release) struct nmethod nmethod = {vm, .address = frame->detail};
    uint32_t end;

    if (!is_current(&nmethod, frame, memory_copy) || !find_tables(&nmethod))
        return false;
    end = field(&nmethod, NMETHOD_STUBS, 4);
    *code = (struct copied_header){nmethod.address, nmethod.code, end - nmethod.code};
    return add_points(&nmethod, nmethod.code, end, places) &&
           is_current(&nmethod, frame, memory_copy_anew);
}
