/* The process is assumed hostile once it has seen a file: nothing that it sends is believed. */

#include "daemon/formats/reader.h"
#include "daemon/formats/copied.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "common/clock.h"
#include "common/io.h"
#include "common/text.h"
#include "daemon/formats/holders.h"
#include "daemon/formats/jitdump.h"
#include "daemon/formats/lines.h"
#include "daemon/formats/protocol.h"
#include "daemon/formats/rows.h"
#include "daemon/formats/symbols.h"

#define IDLE_MARGIN_NS (2 * NS_PER_SECOND)
#define REAP_PATIENCE_NS NS_PER_SECOND
#define ERRNO_MAX 4095

struct reader {
    pid_t pid; /* 0 once it has been stopped */
    int socket_fd;
    uint64_t timeout_ns;
    uint64_t idle_since_ns;
};

/* The daemon's environment may hold secrets, so only what the program needs to run is passed. */
static const char *const inherited_variables[] = {
    "LD_LIBRARY_PATH=",
    "ASAN_OPTIONS=",
    "TSAN_OPTIONS=",
    "UBSAN_OPTIONS=",
};

static int prepare_descriptors(posix_spawn_file_actions_t *actions, int socket_fd) {
    int failed = posix_spawn_file_actions_adddup2(actions, socket_fd, PROTOCOL_SOCKET_FD);

    if (!failed)
        failed = posix_spawn_file_actions_addclosefrom_np(actions, STDERR_FILENO + 1);
    return -failed;
}

static int spawn(const char *program, int socket_fd, pid_t *pid) {
    char *arguments[] = {"profd-reader", NULL};
    char *environment[ARRAY_SIZE(inherited_variables) + 1] = {0};
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    size_t count = 0;

    for (char **entry = environ; entry && *entry; entry++)
        for (size_t i = 0; i < ARRAY_SIZE(inherited_variables); i++)
            if (count < ARRAY_SIZE(inherited_variables) &&
                text_starts_with(*entry, inherited_variables[i]))
                environment[count++] = *entry;

    /* In a group of its own, it outlives a Ctrl-C long enough for the daemon to save. */
    sigemptyset(&none);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawn_file_actions_init(&actions);

    int result = prepare_descriptors(&actions, socket_fd);
    if (result == 0)
        result = -posix_spawn(pid, program, &actions, &attributes, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return result;
}

int reader_start(const char *program, uint64_t timeout_ns, struct reader **reader,
                 struct error *error) {
    AUTO_FREE struct reader *started = calloc(1, sizeof(*started));
    int pair[2];

    if (!started || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
        return error_set(error, -errno, "cannot start %s: %m", program);

    AUTO_CLOSE int ours = pair[0];
    int result = spawn(program, pair[1], &started->pid);
    close(pair[1]);
    if (result < 0)
        return error_set(error, result, "cannot start %s: %m", program);

    started->socket_fd = TAKE_FD(ours);
    started->timeout_ns = timeout_ns;
    started->idle_since_ns = clock_now_ns(CLOCK_MONOTONIC);
    *reader = TAKE_PTR(started);
    return 0;
}

/* Returns the wait status. A process stuck on a stalled mount is abandoned, not waited for. */
static int reader_stop(struct reader *reader) {
    int status = 0;

    if (!reader->pid)
        return 0;
    kill(reader->pid, SIGKILL);
    closep(&reader->socket_fd);
    for (uint64_t pause_ns = 100 * NS_PER_US;
         waitpid(reader->pid, &status, WNOHANG) == 0 && pause_ns < REAP_PATIENCE_NS;
         pause_ns *= 2) {
        struct timespec pause = timespec_from_ns(pause_ns);

        nanosleep(&pause, NULL);
    }
    reader->pid = 0;
    return status;
}

void reader_free(struct reader *reader) {
    if (!reader)
        return;
    reader_stop(reader);
    free(reader);
}

bool reader_is_usable(const struct reader *reader) {
    struct pollfd waiting = {.fd = reader->socket_fd, .events = POLLIN};
    uint64_t idle_ns = clock_now_ns(CLOCK_MONOTONIC) - reader->idle_since_ns;

    return reader->pid && idle_ns < READER_IDLE_SECONDS * NS_PER_SECOND - IDLE_MARGIN_NS &&
           poll(&waiting, 1, 0) == 0;
}

/* The descriptors that go with a request. There is memory only with an input. */
struct inputs {
    int input_fd;
    int memory_fd;
};

#define INPUT(fd) ((struct inputs){(fd), -1})

static int send_request(struct reader *reader, struct protocol_request *request, int output_fd,
                        struct inputs inputs) {
    int fds[] = {output_fd, inputs.input_fd, inputs.memory_fd};
    size_t fds_size = (1 + (inputs.input_fd >= 0) + (inputs.memory_fd >= 0)) * sizeof(int);
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fds))] = {0};
    struct iovec part = {request, sizeof(*request)};
    struct msghdr message = {
        .msg_iov = &part,
        .msg_iovlen = 1,
        .msg_control = control,
        .msg_controllen = CMSG_SPACE(fds_size),
    };
    struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(fds_size), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};

    request->version = PROTOCOL_VERSION;
    memcpy(control, &header, sizeof(header));
    memcpy(control + CMSG_LEN(0), fds, fds_size);
    return sendmsg(reader->socket_fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

static int report_death(struct reader *reader, struct error *error) {
    int status = reader_stop(reader);

    if (WIFSIGNALED(status))
        return error_set(error, -EPIPE, "profd-reader died of signal %d (%s)", WTERMSIG(status),
                         sigdescr_np(WTERMSIG(status)) ?: "unknown");
    return error_set(error, -EPIPE, "profd-reader exited with status %d", WEXITSTATUS(status));
}

static int receive_reply(struct reader *reader, struct error *error) {
    uint64_t deadline_ns = clock_now_ns(CLOCK_MONOTONIC) + reader->timeout_ns;
    struct pollfd waiting = {.fd = reader->socket_fd, .events = POLLIN};
    struct protocol_reply reply;
    int ready;

    do {
        uint64_t now_ns = clock_now_ns(CLOCK_MONOTONIC);
        struct timespec left = timespec_from_ns(deadline_ns - MIN(now_ns, deadline_ns));

        ready = ppoll(&waiting, 1, &left, NULL);
    } while (ready < 0 && errno == EINTR);
    if (ready == 0) {
        reader_stop(reader);
        return error_set(error, -ETIMEDOUT, "profd-reader gave no answer in %.1f s",
                         (double)reader->timeout_ns / NS_PER_SECOND);
    }

    /* A process that left with our request unread resets the socket, ahead of its last words. */
    ssize_t size = recv(reader->socket_fd, &reply, sizeof(reply), MSG_DONTWAIT);
    if (size < 0 && errno == ECONNRESET)
        size = recv(reader->socket_fd, &reply, sizeof(reply), MSG_DONTWAIT);
    if (size != sizeof(reply) || reply.code > 0 || reply.code < -ERRNO_MAX)
        return report_death(reader, error);

    reader->idle_since_ns = clock_now_ns(CLOCK_MONOTONIC);
    reply.message[sizeof(reply.message) - 1] = 0;
    return reply.code < 0 ? error_set(error, reply.code, "%s", reply.message) : 0;
}

static int check_table(enum protocol_verb verb, const struct blob *table) {
    switch (verb) {
    case PROTOCOL_ATTACH:
        return facts_open(&(struct facts){0}, table->bytes, table->size);
    case PROTOCOL_ROWS:
        return rows_open(&(struct rows){0}, table->bytes, table->size);
    case PROTOCOL_SYMBOLS:
        return symbols_open(&(struct symbols){0}, table->bytes, table->size);
    case PROTOCOL_LINES:
        return lines_open(&(struct lines){0}, table->bytes, table->size);
    case PROTOCOL_RUNTIME:
        return runtime_facts_open(&(struct runtime_facts){0}, table->bytes, table->size);
    case PROTOCOL_HOLDERS:
        return holders_open(&(struct flat){0}, table->bytes, table->size);
    case PROTOCOL_PLACES:
        return places_open(&(struct flat){0}, table->bytes, table->size);
    case PROTOCOL_JITDUMP:
        return jitdump_open(&(struct flat){0}, table->bytes, table->size);
    case PROTOCOL_COPY:
        return copied_open(&(struct copied){0}, table->bytes, table->size);
    default:
        return code_open(&(struct code){0}, table->bytes, table->size);
    }
}

static int call(struct reader *reader, struct protocol_request request, struct inputs inputs,
                struct blob *table, struct error *error) {
    struct blob mapped = {0};

    if (!reader->pid)
        return error_set(error, -EPIPE, "profd-reader has stopped");

    AUTO_CLOSE int output_fd = memfd_create("profd-table", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    int result = output_fd < 0 ? -errno : send_request(reader, &request, output_fd, inputs);
    if (result < 0 && result != -EPIPE && result != -ECONNRESET)
        return error_set(error, result, "cannot ask profd-reader: %m");
    result = receive_reply(reader, error);
    if (result < 0)
        return result;

    /* The seals keep the process from changing the table after it has been checked. */
    if (fcntl(output_fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK | F_SEAL_GROW) < 0)
        return error_set(error, -errno, "cannot seal profd-reader's table: %m");
    result = blob_map(output_fd, &mapped);
    if (result < 0)
        return error_set(error, result, "cannot map profd-reader's table: %m");
    if (check_table(request.verb, &mapped) < 0) {
        blob_release(&mapped);
        return error_set(error, -EBADMSG, "profd-reader sent a malformed table");
    }
    *table = mapped;
    return 0;
}

static int call_with_bytes(struct reader *reader, struct protocol_request request,
                           const void *bytes, int memory_fd, struct blob *table,
                           struct error *error) {
    AUTO_CLOSE int input_fd = memfd_create("profd-request", MFD_CLOEXEC);
    int result = input_fd < 0 ? -errno : io_write_all(input_fd, bytes, request.size);

    if (result < 0)
        return error_set(error, result, "cannot ask profd-reader: %m");
    return call(reader, request, (struct inputs){input_fd, memory_fd}, table, error);
}

int reader_attach(struct reader *reader, enum reader_role role, int fd, struct facts *facts,
                  struct error *error) {
    CLEANUP(blob_release) struct blob table = {0};
    struct stat status;

    if (fstat(fd, &status) < 0)
        return error_set(error, -errno, "cannot examine the file: %m");

    struct protocol_request request = {
        .verb = PROTOCOL_ATTACH, .option = role, .size = status.st_size};
    int result = call(reader, request, INPUT(fd), &table, error);
    return result == 0 && facts ? facts_open(facts, table.bytes, table.size) : result;
}

int reader_get_rows(struct reader *reader, struct blob *table, struct error *error) {
    return call(reader, (struct protocol_request){.verb = PROTOCOL_ROWS}, INPUT(-1), table, error);
}

int reader_get_symbols(struct reader *reader, struct blob *table, struct error *error) {
    return call(reader, (struct protocol_request){.verb = PROTOCOL_SYMBOLS}, INPUT(-1), table,
                error);
}

int reader_get_lines(struct reader *reader, const uint64_t *offsets, size_t count,
                     struct blob *table, struct error *error) {
    struct protocol_request request = {.verb = PROTOCOL_LINES, .size = count * sizeof(*offsets)};

    return call_with_bytes(reader, request, offsets, -1, table, error);
}

int reader_get_code(struct reader *reader, uint64_t offset, uint64_t size, enum code_syntax syntax,
                    struct blob *table, struct error *error) {
    struct protocol_request request = {
        .verb = PROTOCOL_CODE, .option = syntax, .position = offset, .size = size};

    return call(reader, request, INPUT(-1), table, error);
}

int reader_decode(struct reader *reader, const void *bytes, size_t size, uint64_t address,
                  enum code_syntax syntax, struct blob *table, struct error *error) {
    struct protocol_request request = {
        .verb = PROTOCOL_DECODE, .option = syntax, .position = address, .size = size};

    return call_with_bytes(reader, request, bytes, -1, table, error);
}

int reader_find_runtime(struct reader *reader, const struct reader_mapping *mapping,
                        struct runtime_facts *facts, struct error *error) {
    CLEANUP(blob_release) struct blob table = {0};
    struct protocol_request request = {
        .verb = PROTOCOL_RUNTIME, .position = mapping->address, .offset = mapping->offset};
    struct stat status;

    if (fstat(mapping->fd, &status) < 0)
        return error_set(error, -errno, "cannot examine the file: %m");
    request.size = status.st_size;
    return call(reader, request, (struct inputs){mapping->fd, mapping->memory_fd}, &table, error)
               ?: runtime_facts_open(facts, table.bytes, table.size);
}

int reader_get_places(struct reader *reader, const struct buffer *request, int memory_fd,
                      struct blob *table, struct error *error) {
    struct protocol_request header = {.verb = PROTOCOL_PLACES, .size = request->size};

    return call_with_bytes(reader, header, request->bytes, memory_fd, table, error);
}

int reader_scan_jitdump(struct reader *reader, int fd, uint64_t position, struct blob *table,
                        struct error *error) {
    off_t size = lseek(fd, 0, SEEK_END);
    struct protocol_request request = {
        .verb = PROTOCOL_JITDUMP, .position = position, .size = MAX(size, 0)};

    return call(reader, request, (struct inputs){fd, -1}, table, error);
}

int reader_copy_code(struct reader *reader, const struct buffer *request, int memory_fd,
                     struct blob *table, struct error *error) {
    struct protocol_request header = {.verb = PROTOCOL_COPY, .size = request->size};

    return call_with_bytes(reader, header, request->bytes, memory_fd, table, error);
}

int reader_find_holders(struct reader *reader, const struct buffer *request, int memory_fd,
                        struct blob *table, struct error *error) {
    struct protocol_request header = {.verb = PROTOCOL_HOLDERS, .size = request->size};

    return call_with_bytes(reader, header, request->bytes, memory_fd, table, error);
}
