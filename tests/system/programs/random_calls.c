/* Spins for ever at the end of 110 calls chosen at random, so that no two stacks are alike. */

#include <stdlib.h>

#define DEPTH 110

static volatile unsigned long sink;

static void step(int depth);

static __attribute__((noinline)) void spin(void) {
    for (int turn = 0; turn < 50000; turn++)
        sink++;
}

static __attribute__((noinline)) void left(int depth) {
    step(depth);
    sink += 1;
}

static __attribute__((noinline)) void right(int depth) {
    step(depth);
    sink += 2;
}

static inline __attribute__((always_inline)) void step(int depth) {
    if (!depth)
        spin();
    else
        (random() & 1 ? left : right)(depth - 1);
}

int main(void) {
    for (;;)
        step(DEPTH);
}
