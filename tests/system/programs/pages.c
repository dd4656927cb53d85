/*
 * pages SCENARIO: touches memory in a known way. At each step it prints "step N", and waits for
 * SIGUSR1. The functions first(), second() and third() touch what they are given.
 */

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define MIB (1L << 20)
#define SIZE (64 * MIB)
#define HUGE_PAGE (2 * MIB)
#define APART __attribute__((noinline))

static char *volatile last;

/* Each writes another byte, or the compiler would make them one. */
#define TOUCHER(name)                                                                              \
    APART void name(char *start, long size) {                                                      \
        last = memset(start, __LINE__, size);                                                      \
    }

TOUCHER(prepare)
TOUCHER(first)
TOUCHER(second)
TOUCHER(third)

static void step(void) {
    static int number;
    sigset_t signals;

    sigemptyset(&signals);
    sigaddset(&signals, SIGUSR1);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    dprintf(STDOUT_FILENO, "step %d\n", ++number);
    sigwait(&signals, &(int){0});
}

/* At `start`, or else anywhere on the boundary of a huge page. */
static char *map(char *start, long size, int advice) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;

    if (!start) {
        start = mmap(NULL, size + HUGE_PAGE, PROT_NONE, flags, -1, 0);
        start += -(long)start & (HUGE_PAGE - 1);
    }
    if (mmap(start, size, PROT_READ | PROT_WRITE, flags | MAP_FIXED, -1, 0) == MAP_FAILED)
        abort();
    madvise(start, size, advice);
    return start;
}

static char *map_small(char *start, long size) {
    return map(start, size, MADV_NOHUGEPAGE);
}

/* Keeps SIZE, and touches sixteen times as much that it does not keep. */
static void churn(void) {
    char *kept = map_small(NULL, SIZE), *scratch = map_small(NULL, MIB / 2);

    for (long at = 0; at < SIZE; at += MIB / 32) {
        first(kept + at, MIB / 32);
        second(map_small(scratch, MIB / 2), MIB / 2);
        usleep(1000);
    }
}

static void huge(void) {
    char *kept = map(NULL, SIZE, MADV_HUGEPAGE), *scratch = map(NULL, HUGE_PAGE, MADV_HUGEPAGE);

    for (long at = 0; at < SIZE; at += HUGE_PAGE) {
        second(scratch, HUGE_PAGE);
        madvise(scratch, HUGE_PAGE, MADV_DONTNEED);
        first(kept + at, HUGE_PAGE);
    }
}

static char *first_step(void) {
    char *start = map_small(NULL, SIZE);

    first(start, SIZE);
    step();
    return start;
}

static void reused(void) {
    second(map_small(first_step(), SIZE), SIZE);
}

static void released(void) {
    char *start = first_step();

    madvise(start + SIZE / 2, SIZE / 2, MADV_DONTNEED);
}

/* Its last touch has a size from before it frees all, and is checked before it ends. */
static void ending(void) {
    char *start = first_step();

    second(map_small(NULL, MIB), MIB);
    munmap(start, SIZE);
    sleep(3);
    _exit(0);
}

/* The same among more mappings than the kernel lists at once, as a thousand threads have. */
static void scattered(void) {
    for (int i = 0; i < 1000; i++)
        prepare(map_small(NULL, 1), 1);
    released();
}

static void moved(void) {
    char *start = first_step();
    char *end =
        mremap(start, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map_small(NULL, 2 * SIZE));

    second(map_small(start, SIZE), SIZE);
    third(end + SIZE, SIZE);
    mremap(end, 2 * SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map_small(NULL, 2 * SIZE));
}

/* The child copies the pages. The parent then writes to its own, of which a second child has
 * copies. */
static void forked(void) {
    char *start = first_step();
    int done[2];

    if (pipe(done) < 0)
        abort();
    for (int child = 0; child < 2; child++)
        if (!fork()) {
            second(start, child ? 0 : SIZE);
            close(done[1]);
            pause();
        }
    close(done[1]);
    if (read(done[0], done, 1) != 0)
        abort();
    third(start, SIZE);
}

static void swapped(void) {
    char *start = first_step();

    madvise(start, SIZE, MADV_PAGEOUT);
    step();
    second(start, SIZE);
}

APART void filled(void) {
    if (read(open("/dev/zero", O_RDONLY), map_small(NULL, SIZE), SIZE) != SIZE)
        abort();
}

/* Reading maps no page of its own, and a shared mapping is nobody's alone. */
static void sparse(void) {
    char *start = map_small(NULL, MIB * MIB);

    for (long part = 0; part < 4; part++)
        first(start + part * MIB * MIB / 4, SIZE / 4);
    last = memchr(start + SIZE, 1, SIZE);
    second(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), SIZE);
}

/* 2.5 MiB a second. */
static void steady(void) {
    char *start = map_small(NULL, 5 * SIZE);

    for (long at = 0; at < 5 * SIZE; at += MIB / 4) {
        first(start + at, MIB / 4);
        usleep(100000);
    }
}

static void warmed(void) {
    second(map_small(NULL, 2 * SIZE), 2 * SIZE);
    steady();
}

static void greedy(void) {
    for (first_step();; second(map_small(NULL, MIB), MIB))
        continue;
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {
        {"churn", churn},         {"huge", huge},     {"reused", reused},   {"released", released},
        {"moved", moved},         {"forked", forked}, {"swapped", swapped}, {"filled", filled},
        {"sparse", sparse},       {"steady", steady}, {"greedy", greedy},   {"ending", ending},
        {"scattered", scattered}, {"warmed", warmed},
    };

    /* The first pages of a young process are not sampled. */
    prepare(map_small(NULL, 4 * MIB), 4 * MIB);
    for (size_t i = 0; argc == 2 && i < sizeof(scenarios) / sizeof(*scenarios); i++)
        if (strcmp(argv[1], scenarios[i].name) == 0) {
            scenarios[i].run();
            dprintf(STDOUT_FILENO, "done\n");
            pause();
        }
    return 2;
}
