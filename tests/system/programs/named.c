/* Spends a few milliseconds of CPU time under each of many kinds of name. */

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#define PAGE 4096

#ifndef LONG_NAME
#define LONG_NAME "_ZN5outer5innerIiE4spinEv"
#endif

#define SPIN(identifier, label)                                                                    \
    void identifier(void) __asm__(label);                                                          \
    __attribute__((noinline)) void identifier(void) {                                              \
        for (volatile int i = 0; i < 200000 + __LINE__; i++) {                                     \
        }                                                                                          \
    }

SPIN(plain, "plain")
SPIN(letter, "w")
SPIN(cplusplus, "_ZN5space5Thing4workEiPKc")
SPIN(long_template, LONG_NAME)
SPIN(rust_legacy, "_ZN4demo6engine4turn17h0123456789abcdefE")
SPIN(rust_v0, "_RNvNtCs1234_4demo6engine5crank")
SPIN(aliased, "__internal_fetch")

__asm__(".weak fetch; .set fetch, __internal_fetch\n"
        ".set a_local, __internal_fetch\n"
        ".globl fetch_by_a_longer_name; .weak fetch_by_a_longer_name\n"
        ".set fetch_by_a_longer_name, __internal_fetch\n");

/* A function without a size, and in its loop a label that must not take its samples. */
void sizeless(void);
__asm__(".text; .globl sizeless, inner_label; .type sizeless, @function\n"
        "sizeless: .cfi_startproc; mov $500000, %eax\n"
        "inner_label: dec %eax; jnz inner_label; ret; .cfi_endproc\n");

static volatile size_t sink;

extern char __executable_start[], etext[];

/*
 * On some CPUs a timer never interrupts a stub's single jump. So this function, which has a page to
 * itself, drops the program's other code and makes the stub spend its time in a page fault.
 * Build with -fno-builtin, so that library calls stay calls.
 */
static __attribute__((noinline, aligned(PAGE))) void through_plt(void) {
    char *own = (char *)through_plt, *stub;

    __asm__("lea abs@plt(%%rip), %0" : "=r"(stub));
    char *from = stub > own ? own + PAGE : __executable_start, *to = stub > own ? etext : own;

    for (volatile int i = 0; i < 100; i++) {
        madvise(from, to - from, MADV_DONTNEED);
        sink = abs(i);
    }
    __asm__ volatile("jmp 1f; .fill 4096; 1:");
}

static __attribute__((noinline)) void in_libc(void) {
    static char text[64 * 1024];

    memset(text, 'x', sizeof(text) - 1);
    for (volatile int i = 0; i < 100; i++)
        sink = strlen(text + i);
}

static void run(void (*function)(void), long milliseconds) {
    for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
        function();
}

int main(int argc, char **argv) {
    void (*const functions[])(void) = {plain,       letter,  cplusplus, long_template,
                                       rust_legacy, rust_v0, aliased,   sizeless};
    const char *mode = argc > 1 ? argv[1] : "";

    if (strcmp(mode, "plt") == 0)
        run(through_plt, 100);
    else if (strcmp(mode, "libc") == 0)
        run(in_libc, 100);
    else
        for (size_t i = 0; i < sizeof(functions) / sizeof(*functions); i++)
            run(functions[i], 15);
    return 0;
}
