/*
 * churn fork: starts short-lived copies of itself, without end.
 * churn dlopen LIBRARY: loads new copies of LIBRARY, runs their churn_work() and unloads them.
 * Built with -DLIBRARY -shared, it is that library.
 */

#ifdef LIBRARY

unsigned long churn_work(void);

unsigned long churn_work(void) {
    volatile unsigned long sum = 0;

    for (unsigned long i = 0; i < 3000000; i++)
        sum += i;
    return sum;
}

#else

#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/wait.h>
#include <unistd.h>

static int fork_storm(const char *self) {
    for (;;) {
        pid_t child = fork();

        if (child == 0)
            _exit(execl(self, self, "child", NULL));
        if (child < 0 || waitpid(child, NULL, 0) < 0)
            return 1;
    }
}

/* Each copy is a new inode, and every sixteenth has new content too. */
static int load_copy(int original, unsigned long round) {
    unsigned long (*work)(void);
    int copy = memfd_create("plugin", 0);
    off_t start = 0;
    char path[64];
    void *library;

    if (sendfile(copy, original, &start, 1 << 30) < 0 || dprintf(copy, "%lu", round / 16) < 0)
        return 1;
    snprintf(path, sizeof(path), "/proc/self/fd/%d", copy);
    library = dlopen(path, RTLD_NOW);
    work = library ? (unsigned long (*)(void))dlsym(library, "churn_work") : NULL;
    if (!work)
        return 1;
    work();
    return dlclose(library) || close(copy);
}

int main(int argc, char **argv) {
    int original;

    if (argc == 2)
        return strcmp(argv[1], "fork") == 0 ? fork_storm(argv[0]) : 0;
    original = argc == 3 ? open(argv[2], O_RDONLY) : -1;
    for (unsigned long round = 0; load_copy(original, round) == 0; round++)
        usleep(10000);
    return 1;
}

#endif
