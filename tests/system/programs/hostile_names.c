/*
 * Spins for argv[1] milliseconds of CPU time under each further argument as its thread's name. The
 * test renames `placeholder` in the symbol table.
 */

#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>

static __attribute__((noinline)) void placeholder(void) {
    for (volatile int turn = 0; turn < 200000; turn++)
        continue;
}

int main(int argc, char **argv) {
    for (int i = 2; i < argc; i++) {
        clock_t end = clock() + strtol(argv[1], NULL, 10) * (CLOCKS_PER_SEC / 1000);

        if (prctl(PR_SET_NAME, argv[i]) < 0)
            return 1;
        while (clock() < end)
            placeholder();
    }
    return 0;
}
