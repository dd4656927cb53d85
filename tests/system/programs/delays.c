/*
 * Waits for known reasons: delays SCENE [ARGUMENT]
 *
 * Some scenes print JSON with the nanoseconds that their functions spent blocked. These come from
 * the thread's own clocks and scheduler statistics, so that they hold on a busy machine too.
 */

#include <fcntl.h>
#include <linux/perf_event.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* The empty statement keeps the last call from being a jump. */
#define FUNCTION(name, ...)                                                                        \
    static __attribute__((noinline)) void name(void) {                                             \
        __VA_ARGS__;                                                                               \
        asm volatile("");                                                                          \
    }
#define MUST(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
#define MEGABYTE (1024 * 1024)

pthread_mutex_t first_lock = PTHREAD_MUTEX_INITIALIZER, second_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t *table_lock = &first_lock;
static pthread_barrier_t barrier;
static atomic_bool done, flushes;
static int file, sockets[2];
static char byte, block[8 * MEGABYTE];
static const char *argument;
/* The scheduler counts some microseconds after a wake as CPU time, so timed waits are long. */
static size_t flush_bytes = MEGABYTE;

static long clock_ns(clockid_t clock) {
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static long queued_ns(void) {
    int fd = open("/proc/thread-self/schedstat", O_RDONLY);
    char text[128] = "";

    MUST(read(fd, text, sizeof(text) - 1) > 0 && close(fd) == 0);
    return strtol(text + strcspn(text, " "), NULL, 10);
}

/* CPU time leaves out what a hypervisor took, and can begin at a wake, well before the switch. */
static long on_cpu_ns(void) {
    static _Thread_local int fd = -1;
    struct perf_event_attr task_clock = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof(task_clock), .config = PERF_COUNT_SW_TASK_CLOCK};
    long count;

    if (fd < 0)
        fd = (int)syscall(SYS_perf_event_open, &task_clock, 0, -1, -1, 0);
    MUST(read(fd, &count, sizeof(count)) == sizeof(count));
    return count;
}

/* The time that the thread has been neither running nor runnable, from any start. */
static long blocked_ns(void) {
    long queued, off_cpu_ns;

    /* Reading its CPU clock often gets a thread preempted, and then the clocks do not agree. */
    do {
        queued = queued_ns();
        off_cpu_ns = -on_cpu_ns();
        off_cpu_ns += clock_ns(CLOCK_MONOTONIC);
    } while (queued != queued_ns());
    return off_cpu_ns - queued;
}

static __attribute__((noinline)) void time_blocked(long *sum_ns, void (*call)(void)) {
    long before_ns = blocked_ns();

    call();
    *sum_ns += blocked_ns() - before_ns;
}

static void spin_us(long length_us) {
    for (long until_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID) + length_us * 1000;
         clock_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns;)
        for (volatile int i = 0; i < 1000; i++)
            continue;
}

static void *run(void *function) {
    ((void (*)(void))function)();
    return NULL;
}

static pthread_t start(void (*function)(void)) {
    pthread_t thread;

    MUST(pthread_create(&thread, NULL, run, function) == 0);
    return thread;
}

static void keep_to_one_cpu(void) {
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
}

static void be_rival(void) {
    for (;; usleep(700))
        spin_us(300);
}

/* On an idle CPU, the scheduler may count no time at all between a wake and the thread's turn. */
static void queue_behind_a_rival(void) {
    keep_to_one_cpu();
    start(be_rival);
    MUST(sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0}) == 0);
}

static void open_file(void) {
    MUST((file = open(argument, O_RDWR | O_CREAT, 0600)) >= 0);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
}

/* clang-format off */
FUNCTION(compute, spin_us(8000))
FUNCTION(nap, usleep(6000))
FUNCTION(flush_log, MUST(pwrite(file, block, flush_bytes, 0) > 0 && fsync(file) == 0))
FUNCTION(ask_peer, MUST(write(sockets[0], &byte, 1) == 1 && read(sockets[0], &byte, 1) == 1))
FUNCTION(read_table, pthread_mutex_lock(table_lock); pthread_mutex_unlock(table_lock))
FUNCTION(answer, MUST(write(sockets[1], &byte, 1) == 1))
/* clang-format on */

/* Answers late, and keeps the lock for a while longer. */
static void be_peer(void) {
    while (read(sockets[1], &byte, 1) == 1) {
        pthread_mutex_lock(table_lock);
        usleep(4000);
        answer();
        usleep(10000);
        pthread_mutex_unlock(table_lock);
    }
}

static void mix_waits(void) {
    long start_ns = clock_ns(CLOCK_MONOTONIC), sums_ns[4] = {0};

    queue_behind_a_rival();
    for (int i = 0; i < 60; i++) {
        compute();
        time_blocked(&sums_ns[0], nap);
        time_blocked(&sums_ns[1], flush_log);
        time_blocked(&sums_ns[2], ask_peer);
        time_blocked(&sums_ns[3], read_table);
    }
    printf("{\"tid\": %d, \"wall\": %ld, \"run-queue\": %ld, \"sleep\": %ld, \"disk\": %ld, "
           "\"network\": %ld, \"lock\": %ld}\n",
           gettid(), clock_ns(CLOCK_MONOTONIC) - start_ns, queued_ns(), sums_ns[0], sums_ns[1],
           sums_ns[2], sums_ns[3]);
}

static void scene_mix(void) {
    open_file();
    start(be_peer);
    pthread_join(start(mix_waits), NULL);
}

/* A service that begins to flush at SIGUSR1, beside a thread that is idle. */
static void begin_flushing(int number) {
    flushes = true;
}

static void scene_service(void) {
    open_file();
    flush_bytes = 4096;
    signal(SIGUSR1, begin_flushing);
    start((void (*)(void))pause);
    queue_behind_a_rival();
    for (puts("serving");; select(1, NULL, NULL, NULL, &(struct timeval){0, 2000})) {
        spin_us(100);
        for (int i = 0; i < 4 && flushes; i++)
            flush_log();
    }
}

FUNCTION(touch_pages, {
    volatile char *pages = mmap(NULL, sizeof(block), PROT_READ, MAP_SHARED, file, 0);

    madvise((void *)pages, sizeof(block), MADV_RANDOM);
    for (size_t at = 0; at < sizeof(block); at += sizeof(block) / 256)
        byte += pages[at];
})

static void scene_faults(void) {
    struct rusage usage;

    open_file();
    MUST(write(file, block, sizeof(block)) > 0 && fsync(file) == 0);
    posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
    touch_pages();
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"faults\": %ld}\n", usage.ru_majflt);
}

/* clang-format off */
FUNCTION(rebuild_table, pthread_mutex_lock(table_lock); usleep(30000); pthread_mutex_unlock(table_lock))
FUNCTION(keep_reading, while (!done) { read_table(); usleep(500); })
FUNCTION(keep_rebuilding, for (int i = 0; i < 25; i++) { rebuild_table(); usleep(5000); })
/* clang-format on */

static void scene_convoy(void) {
    for (int i = 0; i < 6; i++)
        start(keep_reading);
    keep_rebuilding();
}

FUNCTION(give_up, {
    long until_ns = clock_ns(CLOCK_REALTIME) + 60000000;

    MUST(pthread_mutex_timedlock(table_lock,
                                 &(struct timespec){until_ns / 1000000000, until_ns % 1000000000}));
})

static void hold_on_demand(void) {
    for (;;) {
        pthread_mutex_lock(table_lock);
        pthread_barrier_wait(&barrier);
        pthread_barrier_wait(&barrier);
        usleep(20000);
        pthread_mutex_unlock(table_lock);
        pthread_barrier_wait(&barrier);
    }
}

/* Gives up on the lock, and comes back later for a short wait. */
static void scene_impatient(void) {
    pthread_barrier_init(&barrier, NULL, 2);
    start(hold_on_demand);
    for (int i = 0; i < 5; i++) {
        pthread_barrier_wait(&barrier);
        give_up();
        nap();
        pthread_barrier_wait(&barrier);
        read_table();
        pthread_barrier_wait(&barrier);
    }
}

/* The lock is in the file ARGUMENT. Whoever makes it holds it, and others wait for it. */
static void scene_shared(void) {
    pthread_mutexattr_t shared;
    bool is_new;

    open_file();
    is_new = lseek(file, 0, SEEK_END) == 0;
    MUST(ftruncate(file, sizeof(*table_lock)) == 0);
    table_lock = mmap(NULL, sizeof(*table_lock), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (!is_new)
        keep_reading();
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(table_lock, &shared);
    for (puts("holding");;)
        keep_rebuilding();
}

/* clang-format off */
FUNCTION(write_little, while (!done) { MUST(pwrite(file, block, 1, 0) == 1); usleep(500); })
FUNCTION(write_much, for (int i = 0; i < 60; i++) MUST(pwrite(file, block, sizeof(block), 0) > 0))
/* clang-format on */

/* On one CPU, a waiter for the file's lock sleeps and does not spin. */
static void scene_inode(void) {
    open_file();
    keep_to_one_cpu();
    start(write_little);
    write_much();
}

/* clang-format off */
FUNCTION(lock_forward, pthread_mutex_lock(&first_lock); pthread_barrier_wait(&barrier);
         pthread_mutex_lock(&second_lock))
FUNCTION(lock_backward, pthread_mutex_lock(&second_lock); pthread_barrier_wait(&barrier);
         pthread_mutex_lock(&first_lock))
/* clang-format on */

/* A third thread is stuck behind the two, and is not part of their cycle. */
static void scene_deadlock(void) {
    pthread_barrier_init(&barrier, NULL, 3);
    start(lock_forward);
    start(lock_backward);
    pthread_barrier_wait(&barrier);
    puts("stuck");
    read_table();
}

/* For each SIGUSR1, 100 more threads get stuck. */
static void scene_throng(void) {
    sigset_t wanted;

    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    sigprocmask(SIG_BLOCK, &wanted, NULL);
    pthread_mutex_lock(table_lock);
    puts("holding");
    while (sigwaitinfo(&wanted, NULL) > 0)
        for (int i = 0; i < 100; i++)
            start(read_table);
}

/* So far from the system call, the callers are not part of a stack's fingerprint. */
FUNCTION(call_deeply, volatile char room[1024] = {0}; ask_peer(); byte += room[0])
FUNCTION(ask_quickly, byte = 0; call_deeply())
FUNCTION(ask_slowly, byte = 1; call_deeply())

static void echo(void) {
    for (char slowly; read(sockets[1], &slowly, 1) == 1; answer())
        if (slowly)
            usleep(500);
}

/* Far more waits than get a stack. One caller has most of them, and the other most of the time. */
static void scene_storm(void) {
    long start_ns = clock_ns(CLOCK_MONOTONIC);
    struct rusage usage;

    open_file();
    keep_to_one_cpu();
    start(echo);
    for (int i = 0; i < 12000; i++)
        (i % 4 ? ask_quickly : ask_slowly)();
    getrusage(RUSAGE_THREAD, &usage);
    printf("{\"sleeps\": %ld, \"off_cpu\": %ld}\n", usage.ru_nvcsw,
           clock_ns(CLOCK_MONOTONIC) - start_ns - clock_ns(CLOCK_THREAD_CPUTIME_ID));
}

static __attribute__((noinline)) void doze_below(size_t bytes, unsigned length_us) {
    volatile char room[bytes];

    room[0] = 0;
    usleep(length_us);
    byte += room[0];
}

FUNCTION(settle_down, for (int i = 0; i < 3000; i++) usleep(200))

/* Sleeps at more places than can get a stack, and then without a pause at one more. */
static void scene_sprawl(void) {
    long settled_ns;

    keep_to_one_cpu();
    for (size_t i = 1; i <= 1000; i++)
        doze_below(16 * i, 1);
    settled_ns = -blocked_ns();
    settle_down();
    printf("%ld\n", settled_ns + blocked_ns());
    /* The last of those sleeps are counted only once another program has taken over. */
    MUST(execlp("sleep", "sleep", "0.01", NULL) == 0);
}

FUNCTION(roam_quickly, for (size_t i = 1; i <= 40; i++) doze_below(16 * i, 1))
FUNCTION(roam_slowly, for (size_t i = 41; i <= 60; i++) doze_below(16 * i, 300))

/* Keeps coming back to more places than a thread has sites for. */
static void scene_roam(void) {
    long slow_ns = 0;

    keep_to_one_cpu();
    for (int i = 0; i < 250; i++) {
        roam_quickly();
        slow_ns -= blocked_ns();
        roam_slowly();
        slow_ns += blocked_ns();
    }
    printf("%ld\n", slow_ns);
}

static void scene_compute(void) {
    for (int i = 0; i < 25; i++)
        compute();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenes[] = {
        {"mix", scene_mix},           {"service", scene_service},
        {"faults", scene_faults},     {"convoy", scene_convoy},
        {"shared", scene_shared},     {"inode", scene_inode},
        {"deadlock", scene_deadlock}, {"storm", scene_storm},
        {"compute", scene_compute},   {"impatient", scene_impatient},
        {"sprawl", scene_sprawl},     {"throng", scene_throng},
        {"roam", scene_roam},
    };

    setlinebuf(stdout);
    argument = argv[2];
    for (size_t i = 0; i < sizeof(scenes) / sizeof(*scenes); i++)
        if (strcmp(argv[1], scenes[i].name) == 0) {
            scenes[i].run();
            return 0;
        }
    return 2;
}
