/*
 * churn fork: starts short-lived copies of itself, without end.
 * churn dlopen LIBRARY: loads new copies of LIBRARY, runs their churn_work() and unloads them.
 * churn jit: writes new code at new addresses, lists it in a perf map, runs it and unmaps it.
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

static int jit_storm(void) {
    /* mov $3000000, %ecx; 1: dec %ecx; jnz 1b; ret */
    static const unsigned char loop[] = {0xb9, 0xc0, 0xc6, 0x2d, 0, 0xff, 0xc9, 0x75, 0xfc, 0xc3};
    char path[64];
    int map;

    snprintf(path, sizeof(path), "/tmp/perf-%d.map", getpid());
    map = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    for (unsigned long round = 0;; round++) {
        void *code = mmap((void *)(0x100000000000 + round * 8192), 4096, PROT_WRITE | PROT_EXEC,
                          MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        if (code == MAP_FAILED ||
            dprintf(map, "%lx %zx jitted_%lu\n", (unsigned long)code, sizeof(loop), round) < 0)
            return 1;
        memcpy(code, loop, sizeof(loop));
        ((void (*)(void))code)();
        munmap(code, 4096);
        usleep(10000);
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

    if (argc == 2 && strcmp(argv[1], "jit") == 0)
        return jit_storm();
    if (argc == 2)
        return strcmp(argv[1], "fork") == 0 ? fork_storm(argv[0]) : 0;
    original = argc == 3 ? open(argv[2], O_RDONLY) : -1;
    for (unsigned long round = 0; load_copy(original, round) == 0; round++)
        usleep(10000);
    return 1;
}

#endif
