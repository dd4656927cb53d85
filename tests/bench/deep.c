/* Stays 64 calls deep: 56 functions in a row, then a recursion whose 256 paths take turns. */

static volatile unsigned long sink;

__attribute__((noinline)) static void work(void) {
    for (int i = 0; i < 2000; i++)
        sink += i;
}

static void turn(unsigned path, int depth);

__attribute__((noinline)) static void left(unsigned path, int depth) {
    turn(path, depth);
    sink += 1;
}

__attribute__((noinline)) static void right(unsigned path, int depth) {
    turn(path, depth);
    sink += 2;
}

__attribute__((always_inline)) static inline void turn(unsigned path, int depth) {
    if (!depth)
        work();
    else
        (path & 1 ? left : right)(path >> 1, depth - 1);
}

static void level_1_0(unsigned path) {
    turn(path, 8);
}

#define LEVEL(name, below)                                                                         \
    __attribute__((noinline)) static void name(unsigned path) {                                    \
        below(path);                                                                               \
        sink++;                                                                                    \
    }
#define EIGHT_LEVELS(n, next)                                                                      \
    LEVEL(level_##n##_1, level_##n##_0)                                                            \
    LEVEL(level_##n##_2, level_##n##_1)                                                            \
    LEVEL(level_##n##_3, level_##n##_2)                                                            \
    LEVEL(level_##n##_4, level_##n##_3)                                                            \
    LEVEL(level_##n##_5, level_##n##_4)                                                            \
    LEVEL(level_##n##_6, level_##n##_5)                                                            \
    LEVEL(level_##n##_7, level_##n##_6)                                                            \
    LEVEL(level_##next##_0, level_##n##_7)

EIGHT_LEVELS(1, 2)
EIGHT_LEVELS(2, 3)
EIGHT_LEVELS(3, 4)
EIGHT_LEVELS(4, 5)
EIGHT_LEVELS(5, 6)
EIGHT_LEVELS(6, 7)
EIGHT_LEVELS(7, 8)

int main(void) {
    for (unsigned path = 0;; path++)
        level_8_0(path);
}
