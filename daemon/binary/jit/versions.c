/*
 * Each page of addresses lists the pieces of functions in it, oldest first. A piece stays until
 * newer ones have covered all of it for longer than a sample can be late.
 *
 * A runtime may move on through its addresses for ever. An address that no piece holds has version
 * 0, so an old page with only that version is *retired*: one bit then says that it has been used.
 */

#include "daemon/binary/jit/versions.h"

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/hash.h"
#include "common/vector.h"

#define PAGE_SHIFT 14
#define PAGE_BYTES (UINT64_C(1) << PAGE_SHIFT)
#define PAGE_PIECES_MAX 4096
/* What a page takes beside its pieces, in pieces. */
#define PAGE_COST 8
#define FUNCTION_SIZE_MAX (16 * MIB)
#define LATE_NS (15 * NS_PER_SECOND)
#define VERSION_MAX INT16_MAX
/* A process with fewer pages retires none. */
#define RETIRING_PAGES_MIN 2048
#define PAGES_PER_WORD (8 * sizeof(uintptr_t))

struct piece {
    uint64_t from_ns;
    uint32_t hash;
    uint16_t first;
    uint16_t last;
    uint16_t version;
};

typedef VECTOR(struct piece) piece_vector;

static struct piece piece_in(const struct generated_function *function, uint64_t page) {
    uint64_t start = function->start & ~VERSION_MASK, base = page << PAGE_SHIFT;

    return (struct piece){function->from_ns, function->hash, MAX(start, base) - base,
                          MIN(start + function->size - base, PAGE_BYTES) - 1,
                          function->start >> VERSION_SHIFT};
}

static void drop_covered(struct versions *versions, piece_vector *pieces, uint64_t now_ns) {
    bool is_crowded = pieces->count >= PAGE_PIECES_MAX, covered[PAGE_BYTES] = {0};
    size_t first_kept = pieces->count;

    for (size_t i = pieces->count; i-- > 0;) {
        struct piece piece = pieces->items[i];
        size_t size = piece.last - piece.first + 1;

        if (memchr(covered + piece.first, false, size))
            pieces->items[--first_kept] = piece;
        if (is_crowded || piece.from_ns + LATE_NS < now_ns)
            memset(covered + piece.first, true, size);
    }
    pieces->count -= first_kept;
    *versions->room += first_kept;
    memmove(pieces->items, pieces->items + first_kept, pieces->count * sizeof(struct piece));
}

static int add_piece(struct versions *versions, uint64_t page, struct piece piece) {
    piece_vector *pieces = map_get(&versions->pages, page);

    if (!pieces) {
        pieces = calloc(1, sizeof(*pieces));
        if (!pieces || map_put(&versions->pages, page, pieces) < 0) {
            free(pieces);
            return -ENOSPC;
        }
        *versions->room -= PAGE_COST;
    }
    if (piece.version && pieces->count && pieces->count == pieces->capacity)
        drop_covered(versions, pieces, piece.from_ns);
    if (pieces->count >= PAGE_PIECES_MAX || vector_push(pieces, piece) < 0)
        return -ENOSPC;
    (*versions->room)--;
    return 0;
}

static void free_page(struct versions *versions, piece_vector *pieces) {
    *versions->room += PAGE_COST + pieces->count;
    vector_release(pieces);
    free(pieces);
}

struct retirement {
    struct versions *versions;
    uint64_t now_ns;
};

static bool retire_page(uint64_t page, void *value, void *userdata) {
    const struct retirement *retirement = userdata;
    struct versions *versions = retirement->versions;
    uintptr_t bits = (uintptr_t)map_get(&versions->retired, page / PAGES_PER_WORD);
    piece_vector *pieces = value;

    VECTOR_FOREACH (piece, pieces)
        if (piece->version || piece->from_ns + LATE_NS >= retirement->now_ns)
            return false;
    if (map_put(&versions->retired, page / PAGES_PER_WORD,
                (void *)(bits | (uintptr_t)1 << page % PAGES_PER_WORD)) < 0)
        return false;
    *versions->room -= !bits;
    free_page(versions, pieces);
    return true;
}

static void retire_pages(struct versions *versions, uint64_t now_ns) {
    if (versions->pages.count < MAX(RETIRING_PAGES_MIN, 2 * versions->pages_after_retiring))
        return;
    map_remove_if(&versions->pages, retire_page, &(struct retirement){versions, now_ns});
    versions->pages_after_retiring = versions->pages.count;
}

/* A retired page comes back as one piece. */
static const piece_vector *recall_page(struct versions *versions, uint64_t page) {
    uintptr_t bits = (uintptr_t)map_get(&versions->retired, page / PAGES_PER_WORD);

    if (bits >> page % PAGES_PER_WORD & 1 && !map_get(&versions->pages, page))
        add_piece(versions, page, (struct piece){.last = PAGE_BYTES - 1});
    return map_get(&versions->pages, page);
}

int versions_add(struct versions *versions, struct generated_function *function) {
    uint64_t first = (function->start & ~VERSION_MASK) >> PAGE_SHIFT;
    uint64_t last = ((function->start & ~VERSION_MASK) + function->size - 1) >> PAGE_SHIFT;
    bool is_repeated = true;
    int highest = -1, r;

    /* No function is so large: this stands for a whole region. */
    if (function->size > FUNCTION_SIZE_MAX)
        return 0;
    LOCK_SCOPE(&versions->lock);
    retire_pages(versions, function->from_ns);
    for (uint64_t page = first; page <= last; page++) {
        const piece_vector *pieces = recall_page(versions, page);
        const struct piece new = piece_in(function, page), *latest = NULL;

        for (size_t i = 0; pieces && i < pieces->count; i++)
            if (pieces->items[i].first <= new.last &&new.first <= pieces->items[i].last) {
                latest = &pieces->items[i];
                highest = MAX(highest, latest->version);
            }
        is_repeated &= latest && latest->hash == new.hash && latest->first == new.first &&
                       latest->last == new.last;
    }
    if (is_repeated)
        return -EEXIST;
    r = *versions->room > 0 ? 0 : -ENOSPC;
    if (!(function->start & VERSION_MASK) && highest >= 0)
        function->start |= (uint64_t)MIN(highest + (r == 0), VERSION_MAX) << VERSION_SHIFT;
    for (uint64_t page = first; r == 0 && page <= last; page++)
        r = add_piece(versions, page, piece_in(function, page));
    if (function->start & VERSION_MASK) {
        versions->latest_overwrite_ns = MAX(versions->latest_overwrite_ns, function->from_ns);
        versions->overwrites++;
    }
    return r;
}

/* Code may run before it is announced, so a sample from before every piece gets the first. */
uint64_t versions_offset(struct versions *versions, uint64_t address, uint64_t time_ns) {
    const struct piece *found = NULL;
    const piece_vector *pieces;

    if (!versions->overwrites)
        return address;
    LOCK_SCOPE(&versions->lock);
    pieces = map_get(&versions->pages, address >> PAGE_SHIFT);
    for (size_t i = pieces ? pieces->count : 0; i-- > 0 && !(found && found->from_ns <= time_ns);)
        if (pieces->items[i].first <= address % PAGE_BYTES &&
            address % PAGE_BYTES <= pieces->items[i].last)
            found = &pieces->items[i];
    return found ? address | (uint64_t)found->version << VERSION_SHIFT : address;
}

uint64_t versions_stamp(const struct versions *versions, uint64_t time_ns) {
    uint64_t latest_ns = versions->latest_overwrite_ns;

    return hash_pair(versions->overwrites, MIN(time_ns, latest_ns));
}

void versions_clear(struct versions *versions) {
    LOCK_SCOPE(&versions->lock);
    MAP_FOREACH (entry, &versions->pages)
        free_page(versions, entry->value);
    map_release(&versions->pages);
    *versions->room += versions->retired.count;
    map_release(&versions->retired);
    versions->pages_after_retiring = 0;
}
