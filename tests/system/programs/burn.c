/* burn SECONDS [private | faults | switches]: does that, then uses CPU time in the function NAME.
 */

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#ifndef NAME
#define NAME burn
#endif

#define FAULTS 20000
#define SWITCHES 500

static volatile unsigned long sink;

static double cpu_seconds(void) {
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

__attribute__((noinline)) static void NAME(double seconds) {
    while (cpu_seconds() < seconds)
        for (int i = 0; i < 1000000; i++)
            sink += i;
}

__attribute__((noinline)) static void touch_pages(void) {
    size_t size = (size_t)FAULTS * 4096;
    volatile char *pages = mmap(NULL, size, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    madvise((void *)pages, size, MADV_NOHUGEPAGE);
    for (size_t at = 0; at < size; at += 4096)
        pages[at] = 1;
}

__attribute__((noinline)) static void take_naps(void) {
    for (int i = 0; i < SWITCHES; i++)
        sink += usleep(200);
}

int main(int argc, char **argv) {
    const char *mode = argc > 2 ? argv[2] : "";

    if (strcmp(mode, "private") == 0)
        prctl(PR_SET_DUMPABLE, 0);
    if (strcmp(mode, "faults") == 0)
        touch_pages();
    if (strcmp(mode, "switches") == 0)
        take_naps();
    NAME(strtod(argv[1], NULL));
    return 0;
}
