/* Keeps what is read for one owner of samples apart from all others. */

#include <fcntl.h>
#include <sys/stat.h>

#include "daemon/binary/binaries.h"
#include "daemon/runtime/runtimes_private.h"

#define TURN_WAIT_NS (10 * NS_PER_MS)

/*
 * Since the sample, the pid may have gone to another process, or this one may have run a setuid
 * program. The descriptor stays with one address space, and the file belongs to the user who may
 * read that, or else to root. So its owner is looked up after it has been opened.
 */
int owner_open_memory(struct owner owner, uint32_t pid, struct error *error) {
    AUTO_CLOSE int directory_fd = -1, fd = -1;
    struct stat status;
    char path[32];

    snprintf(path, sizeof(path), "/proc/%u", pid);
    directory_fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    fd = directory_fd < 0 ? -1 : openat(directory_fd, "mem", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || fstatat(directory_fd, "mem", &status, 0) < 0)
        return error_set(error, -errno, "cannot read its memory: %m%s",
                         errno == EACCES || errno == EPERM
                             ? "; profd needs CAP_SYS_PTRACE and CAP_DAC_READ_SEARCH"
                             : "");
    if (!owner.is_private && owner.uid && status.st_uid != owner.uid)
        return error_set(error, -ESRCH, "it has changed its user");
    return TAKE_FD(fd);
}

static int ask_any_reader(struct runtimes *runtimes, struct owner owner,
                          int (*ask)(struct reader *, void *, struct error *), void *userdata,
                          struct error *error) {
    struct digest key = DIGEST("owner", PART_OF(owner));
    unsigned attempt = 0;
    int result;

    do {
        struct open_reader *reader = readers_unpark(&runtimes->readers, key);

        result = reader ? 0 : open_reader_new(&runtimes->readers, -1, &reader, error);
        if (result < 0)
            return result;
        reader->key = key;
        result = ask(reader->process, userdata, error);
        readers_park(&runtimes->readers, reader);
    } while (binaries_should_retry_reader(runtimes->binaries, result, attempt++));
    return result;
}

/* Another reader costs more than most requests do, so they take turns unless one is slow. */
int owner_ask_reader(struct runtimes *runtimes, struct owner owner,
                     int (*ask)(struct reader *, void *, struct error *), void *userdata,
                     struct error *error) {
    struct timespec deadline = timespec_from_ns(clock_now_ns(CLOCK_REALTIME) + TURN_WAIT_NS);
    bool has_turn = pthread_mutex_timedlock(&runtimes->turn, &deadline) == 0;
    int result = ask_any_reader(runtimes, owner, ask, userdata, error);

    if (has_turn)
        pthread_mutex_unlock(&runtimes->turn);
    return result;
}
