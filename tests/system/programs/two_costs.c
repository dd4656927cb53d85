/*
 * two_costs FIRST_US SECOND_US ROUNDS [PACE_US]: each round spends that much CPU time in two
 * functions. With a pace, rounds start that far apart, as a server's requests do.
 */

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#ifndef SECOND_NAME
#define SECOND_NAME untouched
#endif

static int64_t now_us(clockid_t clock) {
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

__attribute__((always_inline)) static inline void burn(int64_t cpu_us, int steps) {
    for (int64_t end_us = now_us(CLOCK_THREAD_CPUTIME_ID) + cpu_us;
         now_us(CLOCK_THREAD_CPUTIME_ID) < end_us;)
        for (volatile int step = 0; step < steps;)
            step = step + 1;
}

__attribute__((noinline)) static void tuned(int64_t cpu_us) {
    burn(cpu_us, 40000);
}

__attribute__((noinline)) static void SECOND_NAME(int64_t cpu_us) {
    burn(cpu_us, 40001);
}

int main(int argc, char **argv) {
    if (argc < 4)
        return 2;
    int64_t pace_us = argc > 4 ? atol(argv[4]) : 0, next_us = now_us(CLOCK_MONOTONIC);

    for (long round = atol(argv[3]); round > 0; round--) {
        tuned(atol(argv[1]));
        SECOND_NAME(atol(argv[2]));
        next_us += pace_us;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME,
                        &(struct timespec){next_us / 1000000, next_us % 1000000 * 1000}, NULL);
    }
    return 0;
}
