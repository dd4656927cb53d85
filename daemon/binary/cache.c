/*
 * The mutex guards the fields and is never held across disk I/O. An entry's modification time is
 * the time of its last use. Between scans, `disk_bytes` may count a replaced entry twice.
 */

#include "daemon/binary/cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/cleanup.h"
#include "common/clock.h"
#include "common/io.h"
#include "common/log.h"
#include "common/vector.h"
#include "daemon/binary/cache_trim.h"

#define HELD_BYTES_MAX (64 * MIB)
#define HELD_COUNT_MAX 512
/* Copies of code leave this much of the disk to the history. */
#define DISK_RESERVE_BYTES (32 * MIB)
#define RETRY_NS (2 * NS_PER_SECOND)
#define SCAN_NS NS_PER_HOUR
#define TOUCH_SECONDS 60

/* An entry that the disk refused, in a memfd. */
struct held {
    struct digest digest;
    enum cache_kind kind;
    int fd;
    size_t size;
};

struct cache {
    pthread_mutex_t lock;
    char *path;
    uint64_t budget_bytes;
    uint64_t retention_ns;
    uint64_t disk_bytes;
    uint64_t drafts;
    uint64_t maintained_ns;
    uint64_t next_scan_ns;
    int write_error;
    VECTOR(struct held) held; /* least recently used first */
    size_t held_bytes;
};

/* Opened for each use, so that a directory that was removed or mounted over recovers. */
static int open_directory(struct cache *cache, bool create) {
    int fd, r;

    if (!cache->path)
        return -ENOENT;
    fd = open(cache->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0 || errno != ENOENT || !create)
        return fd < 0 ? -errno : fd;
    r = io_make_directories(cache->path, 0700);
    return r < 0 ? r : open_directory(cache, false);
}

static int note_write(struct cache *cache, int result, uint64_t bytes) {
    LOCK_SCOPE(&cache->lock);
    if (result < 0 && !cache->write_error && cache->path)
        log_warning_errno(result, "Cannot write to %s, so symbols stay in memory: %m", cache->path);
    cache->write_error = cache->path ? result : 0;
    cache->disk_bytes += result < 0 ? 0 : bytes;
    return result;
}

static void scan(struct cache *cache) {
    AUTO_CLOSE int directory_fd = open_directory(cache, false);
    uint64_t budget_bytes, retention_ns, before, bytes = 0;

    pthread_mutex_lock(&cache->lock);
    budget_bytes = cache->budget_bytes;
    /* A use is recorded only now and then, so a file in use may look this much older. */
    retention_ns = cache->retention_ns ? cache->retention_ns + NS_PER_HOUR : 0;
    before = cache->disk_bytes;
    cache->next_scan_ns = clock_now_ns(CLOCK_MONOTONIC) + SCAN_NS;
    pthread_mutex_unlock(&cache->lock);

    if (directory_fd >= 0 && cache_trim(directory_fd, budget_bytes, retention_ns, &bytes) < 0)
        return;
    LOCK_SCOPE(&cache->lock);
    cache->disk_bytes += bytes - before;
}

int cache_new(const char *directory, uint64_t budget_bytes, struct cache **out) {
    struct cache *cache = calloc(1, sizeof(*cache));

    if (!cache || (directory && !(cache->path = strdup(directory)))) {
        free(cache);
        return -ENOMEM;
    }
    pthread_mutex_init(&cache->lock, NULL);
    cache->budget_bytes = budget_bytes;
    scan(cache);
    *out = cache;
    return 0;
}

void cache_free(struct cache *cache) {
    if (!cache)
        return;
    VECTOR_FOREACH (held, &cache->held)
        close(held->fd);
    vector_release(&cache->held);
    pthread_mutex_destroy(&cache->lock);
    free(cache->path);
    free(cache);
}

static struct held *find_held(struct cache *cache, const struct digest *digest,
                              enum cache_kind kind) {
    VECTOR_FOREACH (held, &cache->held)
        if (held->kind == kind && digest_equal(&held->digest, digest))
            return held;
    return NULL;
}

static struct held unlist_held(struct cache *cache, struct held *held) {
    struct held taken = *held;

    memmove(held, held + 1, (cache->held.items + --cache->held.count - held) * sizeof(*held));
    return taken;
}

static void drop_held(struct cache *cache, struct held *held) {
    if (!held)
        return;
    cache->held_bytes -= held->size;
    close(unlist_held(cache, held).fd);
}

static int open_held(struct cache *cache, const struct digest *digest, enum cache_kind kind) {
    struct held *held, used;
    int fd;

    LOCK_SCOPE(&cache->lock);
    held = find_held(cache, digest, kind);
    if (!held)
        return -ENOENT;
    used = unlist_held(cache, held);
    cache->held.items[cache->held.count++] = used;
    fd = fcntl(used.fd, F_DUPFD_CLOEXEC, 3);
    return fd < 0 ? -errno : fd;
}

static int hold(struct cache *cache, const struct digest *digest, enum cache_kind kind,
                const void *bytes, size_t size) {
    AUTO_CLOSE int fd = memfd_create("profd-cache", MFD_CLOEXEC);
    int r = fd < 0 ? -errno : io_write_all(fd, bytes, size);

    if (r < 0)
        return r;
    LOCK_SCOPE(&cache->lock);
    drop_held(cache, find_held(cache, digest, kind));
    while (cache->held.count &&
           (cache->held.count >= HELD_COUNT_MAX || cache->held_bytes + size > HELD_BYTES_MAX))
        drop_held(cache, cache->held.items);
    if (vector_push(&cache->held, (struct held){*digest, kind, -1, size}) < 0)
        return -ENOMEM;
    cache->held_bytes += size;
    cache->held.items[cache->held.count - 1].fd = TAKE_FD(fd);
    return 0;
}

int cache_open(struct cache *cache, const struct digest *digest, enum cache_kind kind) {
    AUTO_CLOSE int fd = open_held(cache, digest, kind), directory_fd = -1;
    struct stat status;

    if (fd >= 0)
        return TAKE_FD(fd);
    directory_fd = open_directory(cache, false);
    if (directory_fd < 0)
        return -ENOENT;
    fd = openat(directory_fd, cache_name(digest, kind).text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    /* Entries are not synced, so a power cut can leave an empty one. */
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || !status.st_size)
        return -ENOENT;
    if (llabs(time(NULL) - status.st_mtime) > TOUCH_SECONDS)
        futimens(fd, NULL);
    return TAKE_FD(fd);
}

bool cache_has(struct cache *cache, const struct digest *digest, enum cache_kind kind) {
    AUTO_CLOSE int fd = cache_open(cache, digest, kind);

    return fd >= 0;
}

int cache_map(struct cache *cache, const struct digest *digest, enum cache_kind kind,
              struct blob *blob) {
    AUTO_CLOSE int fd = cache_open(cache, digest, kind);

    return fd < 0 ? fd : blob_map(fd, blob);
}

static int create_draft(struct cache *cache, struct cache_draft *draft) {
    AUTO_CLOSE int directory_fd = open_directory(cache, true);
    uint64_t number;

    if (directory_fd < 0)
        return directory_fd;
    pthread_mutex_lock(&cache->lock);
    number = cache->drafts++;
    pthread_mutex_unlock(&cache->lock);
    snprintf(draft->name, sizeof(draft->name), "%" PRIx64 "-%x-%x" CACHE_DRAFT_SUFFIX,
             clock_now_ns(CLOCK_REALTIME), (unsigned)getpid(), (unsigned)number);
    draft->fd = openat(directory_fd, draft->name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return draft->fd < 0 ? -errno : 0;
}

int cache_draft_start(struct cache *cache, uint64_t size, struct cache_draft *draft) {
    struct statvfs disk;
    bool fits;
    int r;

    pthread_mutex_lock(&cache->lock);
    fits = size <= cache->budget_bytes / 2;
    pthread_mutex_unlock(&cache->lock);
    if (!fits)
        return -EFBIG;
    r = create_draft(cache, draft);
    if (r < 0)
        return note_write(cache, r, 0);
    if (fstatvfs(draft->fd, &disk) == 0 && disk.f_blocks &&
        disk.f_bavail * disk.f_frsize <
            size + MIN(DISK_RESERVE_BYTES, disk.f_blocks * disk.f_frsize / 4)) {
        cache_draft_discard(cache, draft);
        closep(&draft->fd);
        return -ENOSPC;
    }
    return 0;
}

void cache_draft_discard(struct cache *cache, const struct cache_draft *draft) {
    AUTO_CLOSE int directory_fd = open_directory(cache, false);

    if (directory_fd >= 0)
        unlinkat(directory_fd, draft->name, 0);
}

int cache_draft_commit(struct cache *cache, const struct cache_draft *draft,
                       const struct digest *digest, enum cache_kind kind) {
    AUTO_CLOSE int directory_fd = open_directory(cache, false);
    struct stat status;

    if (directory_fd < 0)
        return note_write(cache, directory_fd, 0);
    if (fstat(draft->fd, &status) < 0 ||
        renameat(directory_fd, draft->name, directory_fd, cache_name(digest, kind).text) < 0) {
        int r = -errno;

        cache_draft_discard(cache, draft);
        return note_write(cache, r, 0);
    }
    return note_write(cache, 0, ALIGN_UP((uint64_t)status.st_size, 4 * KIB));
}

static int write_entry(struct cache *cache, const struct digest *digest, enum cache_kind kind,
                       const void *bytes, size_t size) {
    struct cache_draft draft = {.fd = -1};
    int r = create_draft(cache, &draft);
    AUTO_CLOSE int fd = draft.fd;

    if (r < 0)
        return note_write(cache, r, 0);
    r = io_write_all(fd, bytes, size);
    if (r >= 0)
        return cache_draft_commit(cache, &draft, digest, kind);
    cache_draft_discard(cache, &draft);
    return note_write(cache, r, 0);
}

/* What a trim would remove at once is of more use in memory. */
static bool suits_budget(struct cache *cache, size_t size) {
    LOCK_SCOPE(&cache->lock);
    return size <= cache->budget_bytes / 2;
}

int cache_put(struct cache *cache, const struct digest *digest, enum cache_kind kind,
              const void *bytes, size_t size) {
    int r = suits_budget(cache, size) ? write_entry(cache, digest, kind, bytes, size) : -EFBIG;

    return r < 0 && kind != CACHE_RESULT ? hold(cache, digest, kind, bytes, size) : r;
}

int cache_append(struct cache *cache, const struct digest *digest, enum cache_kind kind,
                 const void *bytes, size_t size, uint64_t *total_size) {
    AUTO_CLOSE int directory_fd = open_directory(cache, true), fd = -1;
    struct stat status;
    int r;

    if (directory_fd < 0)
        return note_write(cache, directory_fd, 0);
    fd = openat(directory_fd, cache_name(digest, kind).text,
                O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
    if (fd < 0 || fstat(fd, &status) < 0)
        return note_write(cache, -errno, 0);
    if (!suits_budget(cache, status.st_size + size))
        return -EFBIG;
    r = io_write_all(fd, bytes, size);
    if (r < 0 && ftruncate(fd, status.st_size) < 0)
        r = -errno;
    if (r >= 0)
        *total_size = status.st_size + size;
    return note_write(cache, MIN(r, 0), size);
}

void cache_set_budget(struct cache *cache, uint64_t bytes) {
    LOCK_SCOPE(&cache->lock);
    cache->budget_bytes = bytes;
}

void cache_set_retention(struct cache *cache, uint64_t retention_ns) {
    LOCK_SCOPE(&cache->lock);
    if (cache->retention_ns != retention_ns)
        cache->next_scan_ns = 0;
    cache->retention_ns = retention_ns;
}

uint64_t cache_disk_bytes(struct cache *cache) {
    LOCK_SCOPE(&cache->lock);
    return cache->disk_bytes;
}

bool cache_get_error(struct cache *cache, struct error *error) {
    LOCK_SCOPE(&cache->lock);
    if (cache->write_error)
        error_format(error, cache->write_error, "cannot write to %s: %m", cache->path);
    return cache->write_error;
}

static struct held *first_writable(struct cache *cache) {
    VECTOR_FOREACH (held, &cache->held)
        if (cache->path && held->size <= cache->budget_bytes / 2)
            return held;
    return NULL;
}

static bool wants_scan(struct cache *cache) {
    LOCK_SCOPE(&cache->lock);
    return cache->disk_bytes > cache->budget_bytes ||
           clock_now_ns(CLOCK_MONOTONIC) >= cache->next_scan_ns;
}

bool cache_wants_maintenance(struct cache *cache) {
    bool scan_due = wants_scan(cache);

    LOCK_SCOPE(&cache->lock);
    if (cache->write_error && clock_now_ns(CLOCK_MONOTONIC) - cache->maintained_ns < RETRY_NS)
        return false;
    return scan_due || cache->write_error || first_writable(cache);
}

/* Returns whether it is worth going on. */
static bool flush_one(struct cache *cache) {
    CLEANUP(blob_release) struct blob blob = {0};
    struct held *held, copy = {0};

    pthread_mutex_lock(&cache->lock);
    held = first_writable(cache);
    if (held && blob_map(held->fd, &blob) >= 0)
        copy = *held;
    pthread_mutex_unlock(&cache->lock);
    if (!blob.bytes || write_entry(cache, &copy.digest, copy.kind, blob.bytes, blob.size) < 0)
        return false;
    LOCK_SCOPE(&cache->lock);
    drop_held(cache, find_held(cache, &copy.digest, copy.kind));
    return true;
}

static void probe_disk(struct cache *cache) {
    struct cache_draft draft = {.fd = -1};
    int r = create_draft(cache, &draft);
    AUTO_CLOSE int fd = draft.fd;

    if (r >= 0) {
        r = io_write_all(fd, "", 1);
        cache_draft_discard(cache, &draft);
    }
    note_write(cache, MIN(r, 0), 0);
}

void cache_maintain(struct cache *cache) {
    if (cache_get_error(cache, NULL))
        probe_disk(cache);
    while (flush_one(cache))
        ;
    if (wants_scan(cache))
        scan(cache);
    LOCK_SCOPE(&cache->lock);
    cache->maintained_ns = clock_now_ns(CLOCK_MONOTONIC);
}
