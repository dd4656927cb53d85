/* Spends ARGV[1] milliseconds of CPU time, mostly in hot(), which has loops, inlines and a call. */

#include <stdlib.h>
#include <time.h>

volatile unsigned long total;

static inline __attribute__((always_inline)) unsigned long scramble(unsigned long value) {
    return value / (total | 3) + value * 31;
}

static inline __attribute__((always_inline)) unsigned long step(unsigned long value) {
    return scramble(value) ^ (value >> 7);
}

static __attribute__((noinline)) void helper(unsigned long value) {
    total += value;
}

static __attribute__((noinline, used)) void never_called(void) {
    total = 42;
}

static __attribute__((noinline)) void hot(unsigned long rounds) {
    unsigned long value = rounds;

    for (unsigned long i = 0; i < rounds; i++) {
        value = step(value + i);
        if (i % 1024 == 0)
            helper(value);
    }
    total = value;
}

int main(int argc, char **argv) {
    long wanted = argc > 1 ? strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000) : 0;

    while (clock() < wanted)
        hot(200000 + argc);
    return 0;
}
