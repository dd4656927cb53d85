/* native MODE MILLISECONDS: spends that CPU time below code that is hard to unwind. */

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define KEPT __attribute__((noinline))

static volatile unsigned long sink;
static clock_t limit;

/* It changes every register that a caller may have its frame in. */
KEPT void spin(void) {
    for (int i = 0; i < 300000; i++)
#ifdef __x86_64__
        __asm__ volatile("xor %%ebx, %%ebx; xor %%r12d, %%r12d" : : : "rbx", "r12");
#else
        __asm__ volatile("");
#endif
}

int time_is_up(void) {
    return clock() >= limit;
}

KEPT void repeat(void (*work)(void)) {
    while (!time_is_up())
        work();
}

KEPT int compare(const void *a, const void *b) {
    return strcmp(a, b);
}

KEPT void sort_words(void) {
    static char words[4000][32];

    for (int i = 0; i < 4000; i++)
        for (int j = 0; j < 8; j++)
            words[i][j] = (char)('a' + (sink = sink * 1103515245 + 12345) / 65536 % 26);
    qsort(words, 4000, sizeof(*words), compare);
    sink++;
}

/* Larger than the most that is copied of a stack. */
KEPT void fill_large_frame(void) {
    char buffer[1 << 20];

    __asm__ volatile("" : : "r"(buffer));
    spin();
    sink++;
}

/* As in rustc, whose threads also have much local storage beyond their stacks. */
KEPT void fill_two_frames(void) {
    char buffer[48 << 10];

    __asm__ volatile("" : : "r"(buffer));
    fill_large_frame();
    sink++;
}

KEPT void handle(int number) {
    spin();
    sink++;
}

KEPT void take_signal(void) {
    signal(SIGUSR1, handle);
    raise(SIGUSR1);
    sink++;
}

KEPT void *run_thread(void *unused) {
    repeat(spin);
    return NULL;
}

KEPT void run_fiber(void) {
    repeat(spin);
    sink++;
}

#if defined(__x86_64__) && defined(__GLIBC__)

/* From handwritten.S. */
void bare_leaf(void), pushing_leaf(void), aligning(void), dispatching(void), frame_in_r12(void);
void frame_behind_index(void), unknowable(void), leave(void), misleading(void);
void aligning_twice(void), tabled(void), aligned_case(void), sharing(void), beyond_vectors(void);
void cramped(void);
void start_on(void *stack, void (*entry)(void), void (*return_address)(void));

#define CALLER_OF(callee)                                                                          \
    KEPT void call_##callee(void) {                                                                \
        callee();                                                                                  \
        sink++;                                                                                    \
    }

CALLER_OF(bare_leaf)
CALLER_OF(pushing_leaf)
CALLER_OF(aligning)
CALLER_OF(misleading)
CALLER_OF(dispatching)
CALLER_OF(frame_in_r12)
CALLER_OF(frame_behind_index)
CALLER_OF(unknowable)
CALLER_OF(aligning_twice)
CALLER_OF(tabled)
CALLER_OF(aligned_case)
CALLER_OF(sharing)
CALLER_OF(cramped)
CALLER_OF(beyond_vectors)

KEPT void misuse_frame_pointer(void) {
    static const char loop[] = "\x55\x6a\0\x48\x89\xfd" /* push %rbp; push $0; mov %rdi, %rbp */
                               "\xb9\xc0\xc6\x2d\0"     /* mov $3000000, %ecx */
                               "\xff\xc9\x75\xfc"       /* 1: dec %ecx; jnz 1b */
                               "\x58\x5d\xc3";          /* pop %rax; pop %rbp; ret */
    void (*generated)(const void *) = mmap(NULL, sizeof(loop), PROT_READ | PROT_WRITE | PROT_EXEC,
                                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const void *data[] = {NULL, (const void *)8};

    memcpy(generated, loop, sizeof(loop));
    while (!time_is_up())
        generated(data);
}

KEPT void run_and_leave(void) {
    run_fiber();
    leave();
    sink++;
}

static _Alignas(16) char stack[1 << 16];

KEPT void start_context(void) {
    static ucontext_t own, fiber;

    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof(stack)};
    fiber.uc_link = &own;
    makecontext(&fiber, run_fiber, 0);
    swapcontext(&own, &fiber);
}

KEPT void start_with_zero(void) {
    start_on(stack + sizeof(stack), run_and_leave, NULL);
}

KEPT void start_with_exit(void) {
    start_on(stack + sizeof(stack), run_fiber, leave);
}

#endif

KEPT void start_thread_and_join(void) {
    pthread_t thread;

    pthread_create(&thread, NULL, run_thread, NULL);
    pthread_join(thread, NULL);
}

#define MODE(function)                                                                             \
    { #function, function }

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*work)(void);
    } modes[] = {
        MODE(sort_words),
        MODE(fill_two_frames),
        MODE(take_signal),
        MODE(start_thread_and_join),
#if defined(__x86_64__) && defined(__GLIBC__)
        MODE(call_bare_leaf),
        MODE(call_pushing_leaf),
        MODE(call_aligning),
        MODE(call_misleading),
        MODE(call_dispatching),
        MODE(call_frame_in_r12),
        MODE(call_frame_behind_index),
        MODE(call_unknowable),
        MODE(call_aligning_twice),
        MODE(call_tabled),
        MODE(call_aligned_case),
        MODE(call_sharing),
        MODE(call_cramped),
        MODE(call_beyond_vectors),
        MODE(misuse_frame_pointer),
        MODE(start_context),
        MODE(start_with_zero),
        MODE(start_with_exit),
#endif
    };

    for (size_t i = 0; argc == 3 && i < sizeof(modes) / sizeof(*modes); i++) {
        if (strcmp(argv[1], modes[i].name) == 0) {
            limit = clock() + atol(argv[2]) * (CLOCKS_PER_SEC / 1000);
            repeat(modes[i].work);
            return 0;
        }
    }
    return 2;
}
