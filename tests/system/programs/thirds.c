/*
 * Spends 60, 30 and 10% of its CPU time in three functions, for argv[1] milliseconds of it, or for
 * ever if that is 0. The callers are:
 *
 *     main > outer > sixty
 *     main > descend (4 deep) > thirty
 *     main > ten, with ten_inlined inside it
 */

#include <stdlib.h>
#include <time.h>

#define SEPARATE __attribute__((noinline))

static volatile unsigned long sink;

/* Each turn waits for the last one's multiplication, so it takes as long wherever it is placed. */
#define SPIN(count)                                                                                \
    for (unsigned long left = (count), value = left; left; left--) {                               \
        value = value * value + 1;                                                                 \
        __asm__ volatile("" : "+r"(value));                                                        \
    }

static SEPARATE void sixty(unsigned long turns) {
    SPIN(6 * turns)
}

static SEPARATE void thirty(unsigned long turns) {
    SPIN(3 * turns)
}

static inline __attribute__((always_inline)) void ten_inlined(unsigned long turns) {
    SPIN(turns)
}

static SEPARATE void ten(unsigned long turns) {
    ten_inlined(turns);
}

static SEPARATE void outer(unsigned long turns) {
    sixty(turns);
    sink++;
}

static SEPARATE void descend(int depth, unsigned long turns) {
    if (depth > 1)
        descend(depth - 1, turns);
    else
        thirty(turns);
    sink++;
}

int main(int argc, char **argv) {
    long wanted_ms = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    volatile int depth = 4;

    /* A round spans many samples, and rounds differ, so none keeps step with the sampling. */
    while (!wanted_ms || clock() / (CLOCKS_PER_SEC / 1000) < wanted_ms) {
        unsigned long turns = 500000 + random() % 500000;

        outer(turns);
        descend(depth, turns);
        ten(turns);
    }
    return 0;
}
