/*
 * A program to record with perf: recorded MILLISECONDS
 *
 * It recurses, reaches one leaf by two ways, faults pages in, and has a thread and a child.
 */

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define REGION_SIZE (1 << 16)

static _Thread_local volatile unsigned long sink;
static long budget_ms;

NOINLINE static void leaf(unsigned rounds) {
    for (unsigned i = 0; i < rounds; i++)
        if (i % 3)
            sink += i;
        else
            sink ^= sink >> 3;
}

NOINLINE static void recurse(unsigned depth) {
    if (depth)
        recurse(depth - 1);
    else
        leaf(60000);
    for (unsigned i = 0; i < 3000; i++)
        sink++;
}

NOINLINE static void direct(void) {
    leaf(30000);
    sink++;
}

NOINLINE static void fault(void) {
    char *region =
        mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    for (size_t at = 0; region != MAP_FAILED && at < REGION_SIZE; at += 4096)
        region[at] = 1;
    munmap(region, REGION_SIZE);
    sink++;
}

NOINLINE static void *work(void *name) {
    struct timespec used;

    if (name)
        prctl(PR_SET_NAME, name);
    do {
        recurse(6);
        direct();
        fault();
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < budget_ms);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;

    budget_ms = argc > 1 ? strtol(argv[1], NULL, 10) : 100;
    if (fork() == 0) {
        work("child");
        return 0;
    }
    pthread_create(&thread, NULL, work, "helper");
    work(NULL);
    pthread_join(thread, NULL);
    return wait(NULL) < 0;
}
