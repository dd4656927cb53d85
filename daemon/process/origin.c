#include "daemon/process/origin.h"

#include <string.h>

#include "common/hash.h"
#include "common/text.h"
#include "daemon/binary/binaries.h"

bool origin_path_is_anonymous(const char *path) {
    static const char *const prefixes[] = {
        "//anon", "/dev/zero", "/anon_hugepage", "/SYSV", "[heap]", "[stack", "[anon",
    };

    for (size_t i = 0; i < ARRAY_SIZE(prefixes); i++)
        if (text_starts_with(path, prefixes[i]))
            return true;
    return !*path;
}

struct origin *origin_new(const struct mapping_change *change, uint64_t seen_ns) {
    bool is_anonymous = origin_path_is_anonymous(change->path);
    const char *path = is_anonymous ? "//anon" : change->path;
    size_t path_size = strlen(path) + 1;
    struct origin *origin = malloc(sizeof(*origin) + path_size);

    if (!origin)
        return NULL;
    *origin = (struct origin){
        .start = change->start,
        .end = change->start + change->size,
        .seen_ns = seen_ns,
        .device = change->device,
        .inode = change->inode,
        .inode_generation = change->inode_generation,
        .references = 1,
        .build_id_size = MIN(change->build_id_size, FILE_BUILD_ID_SIZE),
        .is_anonymous = is_anonymous,
    };
    if (origin->build_id_size)
        memcpy(origin->build_id, change->build_id, origin->build_id_size);
    memcpy(origin->path, path, path_size);
    return origin;
}

struct origin *origin_intern(struct map *known, const struct mapping_change *change) {
    const uint64_t parts[] = {
        hash_bytes(change->path, strlen(change->path)),
        change->build_id_size ? hash_bytes(change->build_id, change->build_id_size) : 0,
        change->device,
        change->inode,
        change->inode_generation,
        change->start > UINT32_MAX, /* a 32-bit process has another vDSO */
    };
    uint64_t key = hash_bytes(parts, sizeof(parts));
    struct origin *origin = map_get(known, key);

    if (!origin) {
        origin = origin_new(change, 0);
        if (!origin || map_put(known, key, origin) < 0)
            return origin;
    }
    return origin_ref(origin);
}

struct origin *origin_ref(struct origin *origin) {
    atomic_fetch_add_explicit(&origin->references, 1, memory_order_relaxed);
    return origin;
}

void origin_unref(struct origin *origin) {
    if (!origin || atomic_fetch_sub(&origin->references, 1) > 1)
        return;
    binary_unref(origin->binary);
    free(origin);
}

/* Two mmaps of one inode do not count: the file may have been rewritten in place between them. */
bool origin_equal(const struct origin *a, const struct origin *b) {
    return a == b || (a->is_anonymous && b->is_anonymous);
}

/* On overlayfs, records and /proc give different devices and inodes for one file. */
bool origin_resembles(const struct origin *origin, const struct mapping_change *seen) {
    const char *name = text_base_name(origin->path);

    if (origin->is_anonymous)
        return origin_path_is_anonymous(seen->path);
    if (origin->device == seen->device && origin->inode)
        return origin->inode == seen->inode;
    return text_starts_with(text_base_name(seen->path), name);
}
