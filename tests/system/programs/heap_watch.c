/*
 * A library to preload. Ten times a second it appends the bytes that malloc has handed out, and not
 * got back, to the file that HEAP_WATCH names.
 */

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int output_fd;

static void *watch(void *unused) {
    for (;; usleep(100000)) {
        struct mallinfo2 heap = mallinfo2();

        dprintf(output_fd, "%zu\n", heap.uordblks + heap.hblkhd);
    }
    return unused;
}

__attribute__((constructor)) static void start(void) {
    const char *path = getenv("HEAP_WATCH");
    sigset_t all, before;
    pthread_t thread;

    output_fd = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
    if (output_fd < 0)
        abort();
    unsetenv("LD_PRELOAD");
    /* The program's signals stay with its own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, watch, NULL) != 0)
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}
