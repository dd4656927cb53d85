/*
 * Tables are shared between users by the hash of a file's bytes, so the reader must parse exactly
 * the bytes that were hashed: it gets a private copy, made in the same pass. A file too large to
 * copy could change under the reader, so its hash covers its stamp instead, and it shares nothing
 * with other files. A recording's files and cache belong to one user, and need no copy.
 */

#include "daemon/binary/ingest.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "common/io.h"
#include "daemon/formats/symbols.h"

#define CHUNK_SIZE (64 * KIB)
#define MEMORY_COPY_MAX (32 * MIB)
#define SETTLED_S 2

struct source {
    struct binaries *binaries;
    int fd;
    uint64_t size;
    struct digest stamp;
    bool is_settled; /* any further change will show in the stamp, however coarse its times are */
    _Atomic uint64_t *progress_ns;
};

/* Hashes the first `size` bytes and writes them to `copy_fd`, if any. -ENOSPC if that fails. */
static int hash_and_copy(const struct source *source, uint64_t size, int copy_fd,
                         struct digest *digest) {
    blake2b_state state;
    AUTO_FREE uint8_t *chunk = malloc(CHUNK_SIZE);

    if (!chunk)
        return -ENOMEM;
    digest_begin_file(&state);
    for (uint64_t done = 0; done < size;) {
        ssize_t count = pread(source->fd, chunk, MIN(CHUNK_SIZE, size - done), (off_t)done);

        if (count <= 0)
            return count < 0 ? -errno : -ESTALE;
        if (!done && (count < SELFMAG || memcmp(chunk, ELFMAG, SELFMAG) != 0))
            return -ENOEXEC;
        if (copy_fd >= 0 && io_write_all(copy_fd, chunk, count) < 0)
            return -ENOSPC;
        if (loader_is_stopping(source->binaries->loader))
            return -ESHUTDOWN;
        blake2b_update(&state, chunk, count);
        done += count;
        if (source->progress_ns)
            *source->progress_ns = monotonic_ns();
    }
    return blake2b_final(&state, digest->bytes, DIGEST_SIZE);
}

/* Each of the next three returns -ENOSPC to pass the file on to the one after it. */
static int copy_to_cache(const struct source *source, struct file_copy *copy) {
    CLEANUP(cache_draft_release) struct cache_draft draft = {.fd = -1};
    struct cache *cache = source->binaries->cache;
    int r = cache_draft_start(cache, source->size, &draft) < 0
                ? -ENOSPC
                : hash_and_copy(source, source->size, draft.fd, &copy->digest);

    if (r < 0)
        return r;
    if (!cache_touch(cache, copy->digest, CACHE_CODE))
        cache_draft_commit(cache, &draft, copy->digest, CACHE_CODE);
    /* The reader must not be able to write to the cache. */
    copy->fd = file_reopen_regular(draft.fd);
    return MIN(copy->fd, 0);
}

static int copy_to_memory(const struct source *source, struct file_copy *copy) {
    AUTO_CLOSE int fd = -1;
    int r;

    if (source->size > MEMORY_COPY_MAX || (fd = memfd_create("profd-code", MFD_CLOEXEC)) < 0)
        return -ENOSPC;
    r = hash_and_copy(source, source->size, fd, &copy->digest);
    if (r >= 0)
        copy->fd = TAKE_FD(fd);
    return r;
}

static int use_in_place(const struct source *source, struct file_copy *copy) {
    bool is_whole = source->binaries->recording;
    int r = hash_and_copy(source, is_whole ? source->size : MIN(source->size, CHUNK_SIZE), -1,
                          &copy->digest);

    if (r < 0)
        return r;
    if (!is_whole)
        copy->digest = DIGEST("in place", PART_OF(source->stamp), PART_OF(copy->digest));
    copy->fd = fcntl(source->fd, F_DUPFD_CLOEXEC, 3);
    return copy->fd < 0 ? -errno : 0;
}

/* A recording's daemon lasts for one command, so it keeps its memos in the cache. */
static bool find_digest(const struct source *source, struct digest *digest) {
    struct binaries *binaries = source->binaries;
    CLEANUP(blob_release) struct blob kept = {0};
    struct memo memo;

    if (memos_find(&binaries->memos, digest_key(source->stamp), &memo) &&
        digest_equal(memo.stamp, source->stamp))
        *digest = memo.dso;
    else if (binaries->recording &&
             cache_map(binaries->cache, source->stamp, CACHE_ALIAS, &kept) >= 0 &&
             kept.size == sizeof(*digest))
        memcpy(digest, kept.bytes, kept.size);
    else
        return false;
    return true;
}

static bool recall(const struct source *source, struct file_copy *copy) {
    struct binaries *binaries = source->binaries;

    if (!find_digest(source, &copy->digest))
        return false;
    copy->fd = binaries->recording ? fcntl(source->fd, F_DUPFD_CLOEXEC, 3)
                                   : cache_open(binaries->cache, copy->digest, CACHE_CODE);
    return copy->fd >= 0;
}

static int make_copy(const struct source *source, struct file_copy *copy, struct error *error) {
    struct binaries *binaries = source->binaries;
    int r = -ENOSPC;

    if (source->size < SELFMAG)
        r = -ENOEXEC;
    if (r == -ENOSPC && !binaries->recording)
        r = copy_to_cache(source, copy);
    if (r == -ENOSPC && !binaries->recording)
        r = copy_to_memory(source, copy);
    if (r == -ENOSPC)
        r = use_in_place(source, copy);
    if (r == -ENOEXEC)
        return error_set(error, r, "it is not an ELF file");
    if (r == -ESTALE)
        return error_set(error, r, "it was cut short while profd read it");
    if (r < 0)
        return error_set(error, r, "cannot read it: %m");
    memos_put(&binaries->memos, &(struct memo){.key = digest_key(source->stamp),
                                               .seen_ns = monotonic_ns(),
                                               .dso = copy->digest,
                                               .stamp = source->stamp});
    if (binaries->recording && source->is_settled)
        cache_put(binaries->cache, source->stamp, CACHE_ALIAS, &copy->digest, sizeof(copy->digest));
    return 0;
}

int file_copy_make(struct binaries *binaries, int fd, _Atomic uint64_t *progress_ns,
                   struct file_copy *copy, struct error *error) {
    struct source source = {.binaries = binaries, .fd = fd, .progress_ns = progress_ns};
    struct stat status;
    int r;

    if (fstat(fd, &status) < 0)
        return error_set(error, -errno, "cannot read it: %m");
    source.size = status.st_size;
    source.stamp = file_stamp(&status);
    source.is_settled = status.st_ctime + SETTLED_S < time(NULL);

    /* Processes that start together map the same file, and the others can recall the first's copy.
     */
    pthread_mutex_lock(&binaries->copying.lock);
    while (map_get(&binaries->copying.stamps, digest_key(source.stamp))) {
        if (progress_ns)
            *progress_ns = monotonic_ns() + TURN_PATIENCE_NS;
        pthread_cond_wait(&binaries->copying.ended, &binaries->copying.lock);
    }
    map_put(&binaries->copying.stamps, digest_key(source.stamp), binaries);
    pthread_mutex_unlock(&binaries->copying.lock);

    r = recall(&source, copy) ? 0 : make_copy(&source, copy, error);

    LOCK_SCOPE(&binaries->copying.lock);
    map_remove(&binaries->copying.stamps, digest_key(source.stamp));
    pthread_cond_broadcast(&binaries->copying.ended);
    return r;
}

int vdso_open(struct error *error) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)getauxval(AT_SYSINFO_EHDR);
    AUTO_CLOSE int fd = memfd_create("profd-vdso", MFD_CLOEXEC);
    int r = fd < 0 ? -errno : header ? 0 : -ENOENT;

    /* The section headers come last. */
    if (r == 0)
        r = io_write_all(fd, header, header->e_shoff + header->e_shnum * header->e_shentsize);
    return r < 0 ? error_set(error, r, "cannot copy the vDSO: %m") : TAKE_FD(fd);
}

int cached_facts(struct binaries *binaries, struct digest digest, struct facts *facts) {
    CLEANUP(blob_release) struct blob blob = {0};
    int r = cache_map(binaries->cache, digest, CACHE_FACTS, &blob);

    return r < 0 ? r : facts_open(facts, blob.bytes, blob.size);
}

int cached_symbols(struct binaries *binaries, struct digest digest, struct blob *table) {
    struct symbols symbols;
    int r = cache_map(binaries->cache, digest, CACHE_SYMBOLS, table);

    if (r >= 0 && (r = symbols_open(&symbols, table->bytes, table->size)) < 0)
        blob_release(table);
    return r;
}

/* Has a reader make a table, and maps it from the cache, where it takes no memory of ours. */
static int build_table(struct binaries *binaries, struct dso *dso, int fd, enum cache_kind kind,
                       struct open_reader **reader, struct blob *table, struct error *error) {
    struct blob stored = {0};
    unsigned attempt = 0;
    struct error reason;
    bool entered;
    int r;

    if (dso->defect)
        return error_set(error, -ENOEXEC, "%s", dso->defect);
    entered = readers_enter(&binaries->readers);
    do {
        r = *reader ? 0 : open_reader_new(&binaries->readers, fd, reader, &reason);
        if (r >= 0)
            r = (kind == CACHE_ROWS ? reader_get_rows : reader_get_symbols)((*reader)->process,
                                                                            table, &reason);
        if (r < 0)
            open_reader_free(TAKE_PTR(*reader));
    } while (readers_should_retry(&binaries->readers, r, attempt++));
    if (entered)
        sem_post(&binaries->readers.builders);

    if (r == -ENOEXEC || r == -ETIMEDOUT)
        dso->defect = strdup(reason.message);
    if (r < 0)
        return error_set(error, r, "%s", reason.message);
    if (cache_put(binaries->cache, dso->digest, kind, table->bytes, table->size) >= 0 &&
        cache_map(binaries->cache, dso->digest, kind, &stored) >= 0) {
        blob_release(table);
        *table = stored;
    }
    return 0;
}

static bool map_cached_rows(struct binaries *binaries, struct dso *dso) {
    struct blob *blob = &dso->rows_blob;

    if (cached_facts(binaries, dso->digest, &dso->facts) >= 0 &&
        cache_map(binaries->cache, dso->digest, CACHE_ROWS, blob) >= 0 &&
        rows_open(&dso->rows, blob->bytes, blob->size) >= 0)
        return true;
    blob_release(blob);
    return false;
}

int dso_load_rows(struct binaries *binaries, struct dso *dso, int fd, struct open_reader **reader,
                  struct error *error) {
    CLEANUP(buffer_release) struct buffer facts = {0};
    struct blob *blob = &dso->rows_blob;
    int r;

    if (dso->has_rows)
        return 0;
    LOCK_SCOPE(&dso->build_lock);
    if (!dso->has_rows && !map_cached_rows(binaries, dso)) {
        r = build_table(binaries, dso, fd, CACHE_ROWS, reader, blob, error);
        if (r < 0)
            return r;
        dso->facts = (*reader)->facts;
        if (facts_write(&dso->facts, &facts) >= 0)
            cache_put(binaries->cache, dso->digest, CACHE_FACTS, facts.bytes, facts.size);
        r = rows_open(&dso->rows, blob->bytes, blob->size);
        if (r < 0) {
            blob_release(blob);
            return error_set(error, r, "its unwind table is damaged");
        }
    }
    dso->has_rows = true;
    return 0;
}

int dso_load_symbols(struct binaries *binaries, struct dso *dso, int fd,
                     struct open_reader **reader, struct blob *table, struct error *error) {
    LOCK_SCOPE(&dso->build_lock);
    /* If a reader had to make the rows anew, the names may be from an older reader too. */
    if (!*reader && cached_symbols(binaries, dso->digest, table) >= 0)
        return 0;
    return build_table(binaries, dso, fd, CACHE_SYMBOLS, reader, table, error);
}
