/* A library to preload. It keeps replacing a page of code that never runs, as plug-ins come and go.
 */

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE 4096

static void *remap(void *unused) {
    int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    void *page = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (off_t offset = 0;; offset ^= PAGE) {
        if (mmap(page, PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fd, offset) != page)
            abort();
        usleep(100000);
    }
    return unused;
}

__attribute__((constructor)) static void start(void) {
    pthread_t thread;

    if (pthread_create(&thread, NULL, remap, NULL) != 0)
        abort();
}
