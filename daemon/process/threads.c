#include "daemon/process/threads.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>

#include "common/cleanup.h"
#include "common/io.h"
#include "common/text.h"

#define SIGNAL_BIT(number) (UINT64_C(1) << ((number)-1))
/*
 * Handlers that say nothing of a program: a thread raises these by running, libcs use 32 to 34
 * between threads, and every Python catches Ctrl-C.
 */
#define USUAL_SIGNALS                                                                              \
    (SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGBUS) |         \
     SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGSYS) |         \
     SIGNAL_BIT(32) | SIGNAL_BIT(33) | SIGNAL_BIT(34) | SIGNAL_BIT(SIGINT))

static int read_file(uint32_t pid, uint32_t tid, const char *name, struct buffer *text) {
    char path[64];

    snprintf(path, sizeof(path), "/proc/%u/task/%u/%s", pid, tid, name);
    return io_read_file(AT_FDCWD, path, MIB, text);
}

static const char *field(const struct buffer *status, const char *label) {
    const char *found = strstr(buffer_text(status), label);

    return found ? found + strlen(label) : "";
}

static uint32_t last_number(const char *line, uint32_t otherwise) {
    const char *tab = memrchr(line, '\t', strcspn(line, "\n"));

    return tab ? strtoul(tab, NULL, 10) : otherwise;
}

/* The call comes first: the kernel gives it only for a thread that is off its CPU. */
static int read_thread(uint32_t pid, uint32_t tid, struct thread_state *thread) {
    CLEANUP(buffer_release) struct buffer call = {0}, status = {0};
    int result = read_file(pid, tid, "syscall", &call);
    uint64_t address, operation, timeout;
    long number;

    if (result < 0 || (result = read_file(pid, tid, "status", &status)) < 0)
        return result;
    *thread = (struct thread_state){
        .tid = tid,
        .inner_tid = last_number(field(&status, "\nNSpid:"), tid),
        .uid = strtoul(field(&status, "\nUid:"), NULL, 10),
        .siblings = strtoul(field(&status, "\nThreads:"), NULL, 10),
        .switches = strtoull(field(&status, "\nvoluntary_ctxt_switches:"), NULL, 10) +
                    strtoull(field(&status, "\nnonvoluntary_ctxt_switches:"), NULL, 10),
        .caught_signals = strtoull(field(&status, "\nSigCgt:"), NULL, 16),
        .has_ended = *field(&status, "\nState:\t") == 'Z',
    };
    if (*field(&status, "\nState:\t") == 'S' &&
        sscanf(buffer_text(&call), "%ld %" SCNx64 " %" SCNx64 " %*s %" SCNx64, &number, &address,
               &operation, &timeout) == 4 &&
        number == SYS_futex) {
        thread->futex = address;
        thread->is_timed = timeout;
        thread->is_shared = !(operation & FUTEX_PRIVATE_FLAG);
    }
    return 0;
}

static int compare_inner_tids(const void *left, const void *right) {
    const struct thread_state *a = left, *b = right;

    return COMPARE(a->inner_tid, b->inner_tid);
}

int threads_read(uint32_t pid, size_t limit, thread_states *threads) {
    AUTO_CLOSEDIR DIR *directory = NULL;
    char path[32];

    snprintf(path, sizeof(path), "/proc/%u/task", pid);
    directory = opendir(path);
    if (!directory)
        return -errno;
    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct thread_state thread;
        uint64_t tid;
        int result;

        if (text_parse_u64(entry->d_name, 10, &tid) < 0)
            continue;
        if (threads->count == limit)
            return -E2BIG;
        result = read_thread(pid, tid, &thread) ?: vector_push(threads, thread);
        if (result < 0 && result != -ENOENT && result != -ESRCH)
            return result;
    }
    vector_sort(threads, compare_inner_tids);
    return 0;
}

static bool is_unchanged(const struct thread_state *before, const struct thread_state *now) {
    return now->futex == before->futex && now->is_timed == before->is_timed &&
           now->switches == before->switches;
}

bool thread_is_still(uint32_t pid, const struct thread_state *thread) {
    struct thread_state now;

    return thread->futex && read_thread(pid, thread->tid, &now) == 0 && is_unchanged(thread, &now);
}

/* A call can be shared although its memory is not, as in glibc's pthread_join(). */
static bool have_private_futexes(uint32_t pid, const thread_states *threads) {
    AUTO_FCLOSE FILE *maps = NULL;
    AUTO_FREE char *line = NULL;
    size_t capacity = 0, left = 0;
    char path[64];

    VECTOR_FOREACH (thread, threads)
        if (thread->is_shared && !left++)
            snprintf(path, sizeof(path), "/proc/%u/task/%u/maps", pid, thread->tid);
    maps = left ? fopen(path, "re") : NULL;
    while (maps && left && getline(&line, &capacity, maps) > 0) {
        uint64_t start, end;
        char sharing;

        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*3c%c", &start, &end, &sharing) != 3)
            return false;
        VECTOR_FOREACH (thread, threads)
            left -= thread->is_shared && sharing == 'p' && thread->futex - start < end - start;
    }
    return !left;
}

bool threads_are_stuck(uint32_t pid, const thread_states *threads) {
    struct thread_state now;

    VECTOR_FOREACH (thread, threads)
        if (!thread->has_ended &&
            (!thread->futex || thread->is_timed || thread->caught_signals & ~USUAL_SIGNALS))
            return false;
    VECTOR_FOREACH (thread, threads)
        if (read_thread(pid, thread->tid, &now) < 0 || !is_unchanged(thread, &now) ||
            now.siblings != threads->count)
            return false;
    return threads->count && have_private_futexes(pid, threads);
}
