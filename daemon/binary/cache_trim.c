#include "daemon/binary/cache_trim.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/text.h"
#include "common/vector.h"

#define DRAFT_LIFETIME_NS (10 * NS_PER_MINUTE)

enum worth {
    WORTH_TIME,  /* can be made again */
    WORTH_CODE,  /* annotation needs it */
    WORTH_NAMES, /* every report needs it */
};

static const struct {
    const char *suffix;
    enum worth worth;
} kinds[CACHE_KIND_COUNT] = {
    [CACHE_FACTS] = {"facts", WORTH_NAMES},  [CACHE_SYMBOLS] = {"symbols", WORTH_NAMES},
    [CACHE_ALIAS] = {"alias", WORTH_NAMES},  [CACHE_JIT] = {"jit", WORTH_NAMES},
    [CACHE_ROWS] = {"rows", WORTH_CODE},     [CACHE_CODE] = {"code", WORTH_CODE},
    [CACHE_RESULT] = {"result", WORTH_TIME},
};

struct entry {
    struct cache_name name;
    uint64_t bytes;
    uint64_t used_ns;
    enum worth worth;
};

struct listing {
    VECTOR(struct entry) entries;
    uint64_t bytes;
    uint64_t names_bytes;
};

struct cache_name cache_name(const struct digest *digest, enum cache_kind kind) {
    struct cache_name name;
    char *at = name.text;

    for (size_t i = 0; i < DIGEST_SIZE; i++) {
        *at++ = "0123456789abcdef"[digest->bytes[i] >> 4];
        *at++ = "0123456789abcdef"[digest->bytes[i] & 15];
    }
    snprintf(at, sizeof(name.text) - 2 * DIGEST_SIZE, ".%s", kinds[kind].suffix);
    return name;
}

static int kind_of(const char *name) {
    if (strspn(name, "0123456789abcdef") != 2 * DIGEST_SIZE || name[2 * DIGEST_SIZE] != '.')
        return -1;
    for (int kind = 0; kind < CACHE_KIND_COUNT; kind++)
        if (strcmp(name + 2 * DIGEST_SIZE + 1, kinds[kind].suffix) == 0)
            return kind;
    return -1;
}

static int list_entries(int directory_fd, uint64_t retention_ns, struct listing *listing) {
    AUTO_CLOSE int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO_CLOSEDIR DIR *directory = fd < 0 ? NULL : fdopendir(fd);
    uint64_t now_ns = clock_now_ns(CLOCK_REALTIME);

    if (!directory)
        return -errno;
    (void)TAKE_FD(fd);
    for (struct dirent *found; (found = readdir(directory));) {
        bool draft = text_ends_with(found->d_name, CACHE_DRAFT_SUFFIX);
        uint64_t lifetime_ns = draft ? DRAFT_LIFETIME_NS : retention_ns;
        int kind = kind_of(found->d_name);
        struct entry entry = {0};
        struct stat status;

        if ((kind < 0 && !draft) ||
            fstatat(directory_fd, found->d_name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        entry.used_ns = status.st_mtim.tv_sec * NS_PER_SECOND + status.st_mtim.tv_nsec;
        if (lifetime_ns && now_ns > entry.used_ns && now_ns - entry.used_ns > lifetime_ns &&
            unlinkat(directory_fd, found->d_name, 0) == 0)
            continue;
        if (kind < 0)
            continue;
        memcpy(entry.name.text, found->d_name, strlen(found->d_name) + 1);
        entry.bytes = ALIGN_UP((uint64_t)status.st_size, 4 * KIB);
        entry.worth = kinds[kind].worth;
        listing->bytes += entry.bytes;
        listing->names_bytes += entry.worth == WORTH_NAMES ? entry.bytes : 0;
        if (vector_push(&listing->entries, entry) < 0)
            return -ENOMEM;
    }
    return 0;
}

static int compare_use(const void *a, const void *b) {
    return COMPARE(((const struct entry *)a)->used_ns, ((const struct entry *)b)->used_ns);
}

/* Removes entries of one worth, oldest first, until `excess` bytes are gone. */
static void remove_oldest(int directory_fd, struct listing *listing, enum worth worth,
                          int64_t excess) {
    VECTOR_FOREACH (entry, &listing->entries) {
        if (excess <= 0)
            return;
        if (entry->worth != worth || !entry->bytes ||
            unlinkat(directory_fd, entry->name.text, 0) < 0)
            continue;
        excess -= (int64_t)entry->bytes;
        listing->bytes -= entry->bytes;
        entry->bytes = 0;
    }
}

int cache_trim(int directory_fd, uint64_t budget_bytes, uint64_t retention_ns, uint64_t *bytes) {
    struct listing listing = {0};
    int r = list_entries(directory_fd, retention_ns, &listing);

    if (r == 0 && listing.bytes > budget_bytes) {
        /* Going a little below the budget spares a scan for each new file. */
        int64_t goal = (int64_t)(budget_bytes - budget_bytes / 16);

        vector_sort(&listing.entries, compare_use);
        /* Names go last, but years of them must not leave today's code without room. */
        remove_oldest(directory_fd, &listing, WORTH_NAMES,
                      (int64_t)listing.names_bytes - goal / 4 * 3);
        for (enum worth worth = WORTH_TIME; worth <= WORTH_NAMES; worth++)
            remove_oldest(directory_fd, &listing, worth, (int64_t)listing.bytes - goal);
    }
    if (r == 0)
        *bytes = listing.bytes;
    vector_release(&listing.entries);
    return r;
}
