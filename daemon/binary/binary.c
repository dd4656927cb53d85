/*
 * A binary's loader job is its only writer. It sets `known` before it points `identity` there, and
 * `dso` before `state`, so a thread that sees either atomic change also sees what it stands for.
 *
 * The kernel names a mapped file by device and inode, and a file can be rewritten in place. So each
 * mapping is checked against the file anew, unless a check that came after the mapping found that
 * the file had not changed since before it.
 *
 * A file may be removed at any moment, and most need only that check. So opening does not queue
 * behind reading: a job that finds a new file is submitted again, in a group of its own.
 */

#include "daemon/binary/binary.h"

#include "common/hash.h"
#include "daemon/binary/elf/debug_names.h"
#include "daemon/binary/ingest.h"
#include "daemon/binary/jit/jit.h"
#include "daemon/binary/locate.h"

#define DELETED_SUFFIX " (deleted)"
/* Files that wait, open, to be read. A further one is read by the thread that has opened it. */
#define OPEN_FILES_MAX 256
/* From load_live(): the file is open, and is to be read by the job's second run. */
#define LOAD_POSTPONED 1

struct binary {
    atomic_uint references;
    _Atomic enum binary_state state;
    _Atomic uint64_t progress_ns;
    _Atomic(const struct file_identity *) identity;
    atomic_bool provisional_was_used;
    enum file_kind kind;
    bool holds_generated_code;
    struct file_identity provisional;
    struct file_identity known;
    struct dso *dso;
    pthread_mutex_t lock;
    pthread_cond_t loaded;
    struct binary_mapping mapping;
    char path[];
};

struct load {
    struct loader_job job;
    struct binaries *binaries;
    struct binary *binary;
    struct dso *dso;
    struct file_copy copy;
    struct open_reader *reader;
    /* Of the mapped file, from when it was opened. */
    int fd;
    struct stat status;
    uint64_t root_id;
    uint64_t opened_ns;
    bool is_postponed;
    bool runs_again;
};

static enum file_kind kind_of_path(const char *path) {
    if (strcmp(path, "[vdso]") == 0)
        return FILE_VDSO;
    if (mapping_path_is_anonymous(path))
        return FILE_JIT;
    return path[0] == '[' ? FILE_UNREAD : FILE_ELF;
}

/* A 32-bit process has a vDSO other than ours, which is read from its memory. */
static bool is_foreign_vdso(const struct binary *binary) {
    return binary->kind == FILE_VDSO && binary->mapping.end && binary->mapping.end <= UINT32_MAX;
}

static uint64_t memo_key(const struct binary *binary) {
    const struct binary_mapping *mapping = &binary->mapping;

    if (binary->kind == FILE_VDSO)
        return is_foreign_vdso(binary) ? hash_pair(mapping->pid, mapping->process_start_ns) : 0;
    return digest_key(DIGEST("mapping", PART_U64(mapping->device), PART_OF(mapping->inode),
                             PART_OF(mapping->inode_generation)));
}

/* With `provisional`, it stands for this mapping alone, so that it can become an alias. */
static struct file_identity unread_identity(const struct binaries *binaries,
                                            const struct binary *binary, bool provisional) {
    const struct binary_mapping *mapping = &binary->mapping;
    struct digest digest =
        DIGEST("unread", PART_TEXT(binary->path), {mapping->build_id, mapping->build_id_size},
               PART_U64(memo_key(binary)));

    if (provisional)
        digest = DIGEST("provisional", PART_OF(digest), PART_OF(binaries->epoch),
                        PART_OF(mapping->pid), PART_OF(mapping->mapped_ns));
    return identity_make(FILE_UNREAD, digest, mapping->build_id, mapping->build_id_size);
}

static void settle(struct binary *binary, enum binary_state state) {
    binary->identity = &binary->known;
    LOCK_SCOPE(&binary->lock);
    binary->state = state;
    pthread_cond_broadcast(&binary->loaded);
}

static void succeed(struct binaries *binaries, struct binary *binary, struct dso *dso) {
    const struct facts_build_id *id = &dso->facts.build_id;

    if (dso->facts.flags & FACTS_DAMAGED)
        problems_add(&binaries->problems, binary->path, binary->mapping.uid,
                     "truncated or corrupt ELF file: its sections lie outside it");
    binary->known = identity_make(binary->kind, dso->digest, id->bytes, id->size);
    binary->dso = dso_ref(dso);
    settle(binary, BINARY_READY);
}

static void fail(struct binaries *binaries, struct binary *binary, const char *reason) {
    if (reason)
        problems_add(&binaries->problems, binary->path, binary->mapping.uid, reason);
    binary->known = unread_identity(binaries, binary, false);
    settle(binary, BINARY_FAILED);
}

static bool has_mapped_build_id(const struct binary_mapping *mapping, const struct facts *facts) {
    return !mapping->build_id_size || build_id_matches(mapping->build_id, mapping->build_id_size,
                                                       facts->build_id.bytes, facts->build_id.size);
}

static struct dso *find_loaded(struct binaries *binaries, const struct binary *binary,
                               const struct memo *memo) {
    struct dso *dso = dsos_get(&binaries->dsos, memo->dso, false);

    if (dso && dso->has_rows && has_mapped_build_id(&binary->mapping, &dso->facts))
        return dso;
    dso_unref(dso);
    return NULL;
}

/* The dso, if the file was checked after this mapping was made and had not changed since. */
static struct dso *find_checked(struct binaries *binaries, const struct binary *binary) {
    uint64_t mapped_ns = binary->mapping.mapped_ns;
    struct memo memo;

    if (binaries->recording || !mapped_ns ||
        !memos_find(&binaries->memos, memo_key(binary), &memo) || mapped_ns < memo.changed_ns ||
        mapped_ns > memo.seen_ns)
        return NULL;
    return find_loaded(binaries, binary, &memo);
}

static int load_file(struct load *load, int fd, struct error *error) {
    struct binary *binary = load->binary;
    int r;

    file_copy_release(&load->copy);
    open_reader_free(TAKE_PTR(load->reader));
    dso_unref(TAKE_PTR(load->dso));
    r = file_copy_make(load->binaries, fd, &binary->progress_ns, &load->copy, error);
    if (r < 0)
        return r;
    load->dso = dsos_get(&load->binaries->dsos, load->copy.digest, true);
    if (!load->dso)
        return error_set(error, -ENOMEM, "%m");
    binary->progress_ns = monotonic_ns() + TURN_PATIENCE_NS;
    r = dso_load_rows(load->binaries, load->dso, load->copy.fd, &load->reader, error);
    if (r >= 0 && !has_mapped_build_id(&binary->mapping, &load->dso->facts))
        return error_set(error, -ESTALE, "its build-id differs from that of the file that ran");
    return r;
}

/* Opens the mapped file, and sets `dso` if that is known already. */
static int open_live(struct load *load, struct error *error) {
    struct binaries *binaries = load->binaries;
    struct binary *binary = load->binary;
    struct memo last;
    bool is_known = memos_find(&binaries->memos, memo_key(binary), &last);

    load->opened_ns = monotonic_ns();
    load->root_id = ROOT_OWN;
    load->fd = is_foreign_vdso(binary) ? locate_in_memory(&binary->mapping, error)
               : binary->kind == FILE_VDSO
                   ? vdso_open(error)
                   : locate_mapped_file(binaries, &binary->mapping, &load->root_id, error);
    /* It is gone, but an earlier run of the same file has left its dso. */
    if (load->fd == -ENOENT && is_known && binary->mapping.inode_generation &&
        last.changed_ns <= binary->mapping.mapped_ns &&
        (load->dso = find_loaded(binaries, binary, &last)))
        return 0;
    if (load->fd < 0)
        return load->fd;
    if (fstat(load->fd, &load->status) < 0)
        return error_set(error, -errno, "cannot read it: %m");
    if (is_known && digest_equal(last.stamp, file_stamp(&load->status)))
        load->dso = find_loaded(binaries, binary, &last);
    return 0;
}

static bool was_written_since_opened(const struct load *load) {
    struct stat now;

    return fstat(load->fd, &now) < 0 || now.st_size != load->status.st_size ||
           memcmp(&now.st_mtim, &load->status.st_mtim, sizeof(now.st_mtim)) != 0;
}

static int load_live(struct load *load, struct error *error) {
    struct binaries *binaries = load->binaries;
    struct binary *binary = load->binary;
    int r = load->is_postponed ? 0 : open_live(load, error);
    struct memo memo = {.key = memo_key(binary), .seen_ns = load->opened_ns};

    if (r < 0 || load->fd < 0)
        return r;
    if (!load->dso && !load->is_postponed && binaries->open_files < OPEN_FILES_MAX)
        return LOAD_POSTPONED;
    if (load->is_postponed && was_written_since_opened(load))
        return error_set(error, -ESTALE, "it was written over before profd could read it");
    r = load->dso ? 0 : load_file(load, load->fd, error);
    if (r < 0)
        return r;

    memo.stamp = file_stamp(&load->status);
    memo.dso = load->dso->digest;
    if (binary->kind == FILE_VDSO)
        memo.seen_ns = UINT64_MAX;
    else
        memo.changed_ns = file_changed_ns(&load->status);
    memos_put(&binaries->memos, &memo);
    dso_set_source(load->dso, load->root_id, binary->path);
    return 0;
}

static int load_recorded(struct load *load, struct error *error) {
    const struct binary_mapping *mapping = &load->binary->mapping;
    CLEANUP(buffer_release) struct buffer path = {0};
    bool is_vdso = load->binary->kind == FILE_VDSO;
    AUTO_CLOSE int fd =
        is_vdso ? vdso_open(error) : locate_sampled_file(load->binaries, mapping->path);
    int r = fd < 0 ? error_set(error, fd, "cannot open it: %m") : load_file(load, fd, error);

    if (r < 0) {
        closep(&fd);
        fd = locate_in_debug_directory(load->binaries, mapping->build_id, mapping->build_id_size,
                                       is_vdso ? "vdso" : "elf", &path);
        if (fd < 0 || load_file(load, fd, NULL) < 0)
            return r;
    }
    dso_set_source(load->dso, path.size ? ROOT_OWN : roots_of_recording(&load->binaries->roots),
                   path.size ? path.bytes : mapping->path);
    return 0;
}

/*
 * Names are made at once: the cache keeps them longer than the code that they come from. Those from
 * a debug file are made for nobody in particular, so only if everybody may see them.
 */
static void keep_names(struct load *load) {
    CLEANUP(blob_release) struct blob table = {0}, debug_table = {0};
    const struct binary *binary = load->binary;
    struct dso_view view = {load->binaries, load->dso, binary->path, {.uid = (uid_t)-1}};
    struct error error;

    if (load->copy.fd < 0)
        return;
    if (dso_load_symbols(load->binaries, load->dso, load->copy.fd, &load->reader, &table, &error) <
        0)
        problems_add(&load->binaries->problems, binary->path, binary->mapping.uid, error.message);
    else if (!load->binaries->recording)
        debug_names_load(&view, &load->dso->facts, TAKE_PTR(load->reader), &debug_table);
}

static void load_run(struct loader_job *job) {
    struct load *load = (struct load *)job;
    struct binaries *binaries = load->binaries;
    struct binary *binary = load->binary;
    struct error error = {""};
    int r;

    binary->progress_ns = monotonic_ns();
    /* In a storm of processes, one ahead in the queue has usually checked the file. */
    load->dso = find_checked(binaries, binary);
    r = load->dso ? 0 : (binaries->recording ? load_recorded : load_live)(load, &error);
    if (r == LOAD_POSTPONED) {
        load->is_postponed = load->runs_again = true;
        binaries->open_files++;
        binary->progress_ns = monotonic_ns() + TURN_PATIENCE_NS;
        return;
    }
    closep(&load->fd);
    if (r >= 0) {
        succeed(binaries, binary, load->dso);
    } else if (load->dso && r != -ESTALE && !binaries->recording) {
        /* The code is known, and a query may have more luck with a reader. */
        problems_add(&binaries->problems, binary->path, binary->mapping.uid, error.message);
        binary->known = identity_make(binary->kind, load->dso->digest, NULL, 0);
        settle(binary, BINARY_FAILED);
    } else {
        binary->holds_generated_code =
            !load->dso && (text_starts_with(binary->path, "/memfd:") ||
                           (r == -ENOEXEC && text_starts_with(binary->path, "/dev/shm/")));
        fail(binaries, binary,
             binary->holds_generated_code && r == -ENOEXEC ? NULL : error.message);
        return;
    }
    if (binary->provisional_was_used)
        cache_put(binaries->cache, digest_of_identity(&binary->provisional), CACHE_ALIAS,
                  &binary->known, sizeof(binary->known));
    if (r >= 0)
        keep_names(load);
}

static void load_destroy(struct loader_job *job) {
    struct load *load = (struct load *)job;

    if (load->runs_again) {
        load->runs_again = false;
        *job = (struct loader_job){.run = job->run, .destroy = job->destroy, .group = ~job->group};
        loader_submit(load->binaries->loader, job);
        return;
    }
    load->binaries->open_files -= load->is_postponed;
    closep(&load->fd);
    if (load->binary->state == BINARY_PENDING)
        fail(load->binaries, load->binary, "too many files were waiting to be read");
    open_reader_free(load->reader);
    file_copy_release(&load->copy);
    dso_unref(load->dso);
    binary_unref(load->binary);
    free(load);
}

static void start_loading(struct binaries *binaries, struct binary *binary) {
    const struct binary_mapping *mapping = &binary->mapping;
    CLEANUP(dso_unrefp) struct dso *dso = find_checked(binaries, binary);
    struct load *load;

    if (dso) {
        succeed(binaries, binary, dso);
        return;
    }
    load = malloc(sizeof(*load));
    if (!load) {
        fail(binaries, binary, "out of memory");
        return;
    }
    binary->provisional = unread_identity(binaries, binary, true);
    binary->identity = &binary->provisional;
    *load = (struct load){
        .job = {.run = load_run,
                .destroy = load_destroy,
                .group = hash_pair(mapping->device, mapping->uid)},
        .binaries = binaries,
        .binary = binary_ref(binary),
        .copy = FILE_COPY_EMPTY,
        .fd = -1,
    };
    loader_submit(binaries->loader, &load->job);
}

struct binary *binaries_get(struct binaries *binaries, const struct binary_mapping *mapping) {
    const char *path = mapping->path;
    enum file_kind kind = kind_of_path(path);
    struct binary *binary;
    char map_path[32];
    size_t length;

    if (kind == FILE_JIT) {
        snprintf(map_path, sizeof(map_path), JIT_MAP_PATH, mapping->pid);
        path = map_path;
    }
    length = strlen(path) - (text_ends_with(path, DELETED_SUFFIX) ? strlen(DELETED_SUFFIX) : 0);
    binary = calloc(1, sizeof(*binary) + length + 1);
    if (!binary)
        return NULL;
    memcpy(binary->path, path, length);
    binary->references = 1;
    binary->progress_ns = monotonic_ns() + TURN_PATIENCE_NS;
    binary->kind = kind;
    binary->mapping = *mapping;
    binary->mapping.path = binary->path;
    binary->mapping.build_id_size = MIN(mapping->build_id_size, sizeof(mapping->build_id));
    pthread_mutex_init(&binary->lock, NULL);
    pthread_cond_init(&binary->loaded, NULL);

    if (kind == FILE_JIT && (binary->dso = jit_attach(binaries, mapping))) {
        binary->known = identity_make(FILE_JIT, binary->dso->digest, NULL, 0);
        settle(binary, BINARY_READY);
    } else if (kind == FILE_JIT || kind == FILE_UNREAD ||
               (is_foreign_vdso(binary) && binaries->recording)) {
        fail(binaries, binary, NULL);
    } else {
        start_loading(binaries, binary);
    }
    return binary;
}

struct binary *binary_ref(struct binary *binary) {
    atomic_fetch_add(&binary->references, 1);
    return binary;
}

struct binary *binary_unref(struct binary *binary) {
    if (!binary || atomic_fetch_sub(&binary->references, 1) > 1)
        return NULL;
    dso_unref(binary->dso);
    free(binary);
    return NULL;
}

enum binary_state binary_state(const struct binary *binary) {
    return binary->state;
}

static struct dso *jit_of(const struct binary *binary) {
    return binary->kind == FILE_JIT ? binary->dso : NULL;
}

enum binary_state binary_wait(struct binary *binary, uint64_t deadline_ns) {
    if (jit_of(binary) && !jit_catch_up(binary->dso))
        return BINARY_PENDING;
    if (binary->state != BINARY_PENDING)
        return binary->state;
    LOCK_SCOPE(&binary->lock);
    while (binary->state == BINARY_PENDING) {
        uint64_t stall_ns = binary->progress_ns + STALL_NS, until_ns = MIN(deadline_ns, stall_ns);
        struct timespec until = timespec_from_ns(until_ns);

        if (monotonic_ns() >= until_ns)
            break;
        pthread_cond_clockwait(&binary->loaded, &binary->lock, CLOCK_MONOTONIC, &until);
    }
    return binary->state;
}

bool binary_is_loading(const struct binary *binary, uint64_t now_ns) {
    return binary->state == BINARY_PENDING && now_ns < binary->progress_ns + STALL_NS;
}

bool binary_is_awaited(const struct binary *binary, uint64_t time_ns) {
    if (jit_of(binary))
        return jit_is_behind(binary->dso, time_ns);
    return binary->state == BINARY_PENDING && binary_is_loading(binary, monotonic_ns());
}

bool binary_holds_generated_code(const struct binary *binary) {
    return binary->state == BINARY_FAILED && binary->holds_generated_code;
}

void binary_add_jitdump(struct binary *binary, const struct binary_mapping *mapping) {
    if (jit_of(binary))
        jit_add_dump(binary->dso, mapping);
}

uint64_t binary_frame_offset(const struct binary *binary, uint64_t file_offset, uint64_t address,
                             uint64_t time_ns) {
    return jit_of(binary) ? versions_offset(jit_versions(binary->dso), address, time_ns)
                          : file_offset;
}

uint64_t binary_stamp(const struct binary *binary, uint64_t time_ns) {
    return jit_of(binary) ? versions_stamp(jit_versions(binary->dso), time_ns) : 0;
}

const struct file_identity *binary_identity(const struct binary *binary) {
    /* The flag goes up before the second look, so that the loader cannot miss a use. */
    if (binary->identity == &binary->provisional)
        ((struct binary *)binary)->provisional_was_used = true;
    return binary->identity;
}

const char *binary_path(const struct binary *binary) {
    return binary->path;
}

const struct rows *binary_rows(const struct binary *binary) {
    static const struct rows none;

    return binary->state == BINARY_READY && binary->dso->has_rows ? &binary->dso->rows : &none;
}
