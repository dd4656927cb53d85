/*
 * Runs 64 calls deep, through 60 different functions and along 64 paths: deep64 MILLISECONDS
 *
 * Build it with -O1 -fno-omit-frame-pointer.
 */

#include <stdlib.h>
#include <time.h>

#define NOINLINE __attribute__((noinline))

static volatile unsigned sink;

NOINLINE static void bottom(unsigned path) {
    for (unsigned i = 0; i < 2000; i++)
        sink += path;
}

#define LEVEL(name, callee)                                                                        \
    NOINLINE static void name(unsigned path) {                                                     \
        callee(path);                                                                              \
        sink++;                                                                                    \
    }

/* Ten levels, the last of which calls from one of two places. */
#define LEVELS(name, callee)                                                                       \
    NOINLINE static void name##9(unsigned path) {                                                  \
        if (path & 1) {                                                                            \
            callee(path >> 1);                                                                     \
            sink += 2;                                                                             \
        } else {                                                                                   \
            callee(path >> 1);                                                                     \
            sink ^= 3;                                                                             \
        }                                                                                          \
    }                                                                                              \
    LEVEL(name##8, name##9)                                                                        \
    LEVEL(name##7, name##8)                                                                        \
    LEVEL(name##6, name##7)                                                                        \
    LEVEL(name##5, name##6)                                                                        \
    LEVEL(name##4, name##5)                                                                        \
    LEVEL(name##3, name##4)                                                                        \
    LEVEL(name##2, name##3)                                                                        \
    LEVEL(name##1, name##2)                                                                        \
    LEVEL(name##0, name##1)

LEVEL(above_bottom, bottom)
LEVELS(level5, above_bottom)
LEVELS(level4, level50)
LEVELS(level3, level40)
LEVELS(level2, level30)
LEVELS(level1, level20)
LEVELS(level0, level10)

int main(int argc, char **argv) {
    long budget_ms = argc > 1 ? strtol(argv[1], NULL, 10) : 1000;
    struct timespec used;

    do {
        for (unsigned path = 0; path < 1024; path++)
            level00(path);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    } while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < budget_ms);
    return 0;
}
