/*
 * A library whose frame has FRAME_WORDS words, each of which looks like a return address into
 * decoy(). Unwinding one build with another's rows finds such a word.
 */

#include <stdint.h>
#include <time.h>

#ifndef FRAME_WORDS
#define FRAME_WORDS 32
#endif

void decoy(void) {
    __asm__ volatile("nop; nop; nop");
}

void work(void) {
    volatile uintptr_t words[FRAME_WORDS];
    clock_t end = clock() + CLOCKS_PER_SEC / 4;

    while (clock() < end)
        for (int i = 0; i < 1000000; i++)
            words[i % FRAME_WORDS] = (uintptr_t)decoy + 2;
    (void)words[0];
}
