#include "daemon/binary/elf_session.h"

#include "daemon/binary/ingest.h"

/* Long enough to hash a large file. */
#define RECOVERY_NS (10 * NS_PER_SECOND)

struct recovery {
    struct loader_job job;
    struct binaries *binaries;
    struct content *content;
    char *path;
    struct snapshot snapshot;
};

/* Takes `candidate` over. */
static bool recover_from(struct recovery *recovery, int candidate) {
    AUTO_CLOSE int fd = candidate;

    if (fd >= 0 && snapshot_take(recovery->binaries, fd, NULL, &recovery->snapshot, NULL) >= 0 &&
        digest_equal(&recovery->snapshot.digest, &recovery->content->digest))
        return true;
    snapshot_release(&recovery->snapshot);
    return false;
}

static int open_under(struct binaries *binaries, uint64_t root_id, const char *path) {
    AUTO_CLOSE int root_fd = roots_open(&binaries->roots, root_id);

    if (strcmp(path, "[vdso]") == 0)
        return vdso_open(NULL);
    return root_fd < 0 ? root_fd : root_open_regular(root_fd, path);
}

static void recovery_run(struct loader_job *job) {
    struct recovery *recovery = (struct recovery *)job;
    uint64_t root_id;
    AUTO_FREE char *source = content_get_source(recovery->content, &root_id);

    if (source && recover_from(recovery, open_under(recovery->binaries, root_id, source)))
        return;
    if (!source || root_id != ROOT_OWN || strcmp(source, recovery->path) != 0)
        recover_from(recovery, open_under(recovery->binaries, ROOT_OWN, recovery->path));
}

static void recovery_destroy(struct loader_job *job) {
    struct recovery *recovery = (struct recovery *)job;

    snapshot_release(&recovery->snapshot);
    content_unref(recovery->content);
    free(recovery->path);
    free(recovery);
}

int elf_open_bytes(const struct subject *subject, bool *pins_mount, struct error *error) {
    struct binaries *binaries = subject->binaries;
    int fd = cache_open(binaries->cache, &subject->content->digest, CACHE_CODE);
    struct recovery *recovery;
    char *path;

    *pins_mount = false;
    if (fd >= 0)
        return fd;
    recovery = malloc(sizeof(*recovery));
    path = strdup(subject->path);
    if (!recovery || !path) {
        free(recovery);
        free(path);
        return error_set(error, -ENOMEM, "%m");
    }
    *recovery = (struct recovery){
        .job = {.run = recovery_run,
                .destroy = recovery_destroy,
                .group = digest_key(&subject->content->digest)},
        .binaries = binaries,
        .content = content_ref(subject->content),
        .path = path,
        .snapshot = SNAPSHOT_EMPTY,
    };
    if (loader_call(binaries->loader, &recovery->job, RECOVERY_NS) < 0)
        return error_set(error, -ESTALE, "%s does not answer", subject->path);
    fd = TAKE_FD(recovery->snapshot.fd);
    recovery_destroy(&recovery->job);
    if (fd < 0 && binaries->recording)
        return error_set(error, -ENOENT, "%s has been replaced or removed", subject->path);
    if (fd < 0)
        return error_set(error, -ENOENT,
                         "the code of %s was evicted from the cache, or did not fit, and the file "
                         "has been replaced or removed; a larger --max-disk keeps more",
                         subject->path);
    *pins_mount = file_pins_mount(binaries, fd);
    return fd;
}

int elf_session_start(const struct subject *subject, struct session **session,
                      struct error *error) {
    bool pins_mount;
    AUTO_CLOSE int fd = elf_open_bytes(subject, &pins_mount, error);
    int r = fd < 0 ? fd : session_new(&subject->binaries->readers, fd, session, error);

    if (r >= 0)
        (*session)->pins_mount = pins_mount;
    return r;
}

static int attach(const struct subject *subject, struct session *session, enum reader_role role,
                  const struct facts *facts, const char *linking_path, struct error *error) {
    CLEANUP(debug_candidates_release) struct debug_candidates candidates = {0};
    int r;

    debug_candidates_find(subject, role, facts, linking_path, &candidates);
    r = debug_candidates_attach(subject, role, &candidates, session, error);
    return r == -ENODATA ? 0 : r;
}

int elf_session_complete(const struct subject *subject, struct session *session,
                         struct error *error) {
    const struct facts *linking;
    int r = 0;

    if (!session->has_debug && !(session->facts.flags & FACTS_DWARF))
        r = attach(subject, session, READER_DEBUG, &session->facts, subject->path, error);
    linking = session->has_debug ? &session->debug_facts : &session->facts;
    if (r >= 0 && !session->has_alt && linking->altlink[0])
        r = attach(subject, session, READER_ALT, linking,
                   session->debug_path ? session->debug_path : subject->path, error);
    return r;
}
