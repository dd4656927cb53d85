/*
 * Waits in known ways, and prints what it measured of them as one JSON object: waiter SCENE ROUNDS
 *
 * Each figure comes from the waiting thread's own clock or scheduler statistics, so that it holds
 * on a busy machine too.
 */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline))
#define HOLD_MS 20

struct tally {
    uint64_t sleeps;
    uint64_t elapsed_ns;
    uint64_t queued_ns; /* of that, waiting for a CPU */
};

pthread_mutex_t ledger_mutex = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t inheriting_mutex;
struct {
    char before[64];
    pthread_rwlock_t lock;
} catalog = {.lock = PTHREAD_RWLOCK_INITIALIZER};

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t idle_condition = PTHREAD_COND_INITIALIZER;
static sem_t held, taken;
static atomic_int turn, finished;
static unsigned long rounds;
static struct tally tallies[3];

static uint64_t now_ns(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * UINT64_C(1000000000) + now.tv_nsec;
}

static uint64_t queued_ns(void) {
    int fd = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    char text[128] = "", *second;

    if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0 || !(second = strchr(text, ' ')))
        exit(1);
    close(fd);
    return strtoull(second, NULL, 10);
}

static uint64_t sleeps(void) {
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* Time counts only if the thread slept, and not if it was merely preempted. */
#define TIMED(tally, call)                                                                         \
    do {                                                                                           \
        uint64_t sleeps_before = sleeps(), start_ns = now_ns(), end_ns, slept;                     \
                                                                                                   \
        call;                                                                                      \
        end_ns = now_ns();                                                                         \
        slept = sleeps() - sleeps_before;                                                          \
        (tally)->sleeps += slept;                                                                  \
        (tally)->elapsed_ns += slept ? end_ns - start_ns : 0;                                      \
    } while (0)

static NOINLINE void post_entry(void) {
    TIMED(&tallies[0], pthread_mutex_lock(&ledger_mutex));
    pthread_mutex_unlock(&ledger_mutex);
}

static NOINLINE void inherit_priority(void) {
    TIMED(&tallies[1], pthread_mutex_lock(&inheriting_mutex));
    pthread_mutex_unlock(&inheriting_mutex);
}

static NOINLINE void read_catalog(void) {
    TIMED(&tallies[2], pthread_rwlock_rdlock(&catalog.lock));
    pthread_rwlock_unlock(&catalog.lock);
}

static NOINLINE void *await_work(void *unused) {
    pthread_mutex_lock(&idle_mutex);
    while (!finished)
        pthread_cond_wait(&idle_condition, &idle_mutex);
    pthread_mutex_unlock(&idle_mutex);
    return NULL;
}

static NOINLINE void *take_locks(void *unused) {
    for (unsigned long i = 0; i < rounds; i++) {
        sem_wait(&held);
        post_entry();
        inherit_priority();
        read_catalog();
        sem_post(&taken);
    }
    return NULL;
}

static NOINLINE void *hold_locks(void *unused) {
    for (unsigned long i = 0; i < rounds; i++) {
        pthread_mutex_lock(&ledger_mutex);
        pthread_mutex_lock(&inheriting_mutex);
        pthread_rwlock_wrlock(&catalog.lock);
        sem_post(&held);
        usleep(HOLD_MS * 1000);
        pthread_mutex_unlock(&ledger_mutex);
        usleep(HOLD_MS * 500);
        pthread_mutex_unlock(&inheriting_mutex);
        usleep(HOLD_MS * 500);
        pthread_rwlock_unlock(&catalog.lock);
        sem_wait(&taken);
    }
    return NULL;
}

static NOINLINE void run_pair(void *(*first)(void *), void *(*second)(void *)) {
    pthread_t threads[2];

    if (pthread_create(&threads[0], NULL, first, NULL) ||
        pthread_create(&threads[1], NULL, second, NULL) || pthread_join(threads[0], NULL) ||
        pthread_join(threads[1], NULL))
        exit(1);
}

static void keep_to_one_cpu(void) {
    cpu_set_t one;

    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
}

static void scene_locks(void) {
    pthread_mutexattr_t inheriting;
    pthread_t idler;

    /* A waiter for the inheriting mutex would spin, not sleep, while its owner had another CPU. */
    keep_to_one_cpu();
    pthread_mutexattr_init(&inheriting);
    pthread_mutexattr_setprotocol(&inheriting, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting_mutex, &inheriting);
    sem_init(&held, 0, 0);
    sem_init(&taken, 0, 0);
    pthread_create(&idler, NULL, await_work, NULL);
    run_pair(hold_locks, take_locks);
    pthread_mutex_lock(&idle_mutex);
    finished = 1;
    pthread_mutex_unlock(&idle_mutex);
    pthread_cond_signal(&idle_condition);
    pthread_join(idler, NULL);
}

static NOINLINE void nap(void) {
    TIMED(&tallies[0], usleep(HOLD_MS * 1000));
}

static NOINLINE void poll_nothing(int epoll) {
    struct epoll_event event;

    TIMED(&tallies[1], epoll_wait(epoll, &event, 1, HOLD_MS / 2));
}

static void scene_sleeps(void) {
    int epoll = epoll_create1(EPOLL_CLOEXEC);

    for (unsigned long i = 0; i < rounds; i++) {
        uint64_t before_ns = queued_ns(), between_ns;

        nap();
        between_ns = queued_ns();
        poll_nothing(epoll);
        tallies[0].queued_ns += between_ns - before_ns;
        tallies[1].queued_ns += queued_ns() - between_ns;
    }
}

static NOINLINE void *crowd_cpu(void *unused) {
    static atomic_int arrivals;
    struct tally *tally = &tallies[arrivals++];
    struct timespec used;

    do
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    while ((unsigned long)(used.tv_sec * 1000 + used.tv_nsec / 1000000) < rounds * HOLD_MS);
    tally->queued_ns = queued_ns();
    return NULL;
}

static void scene_crowd(void) {
    keep_to_one_cpu();
    run_pair(crowd_cpu, crowd_cpu);
}

static inline __attribute__((always_inline)) void await_turn(int mine, struct tally *tally) {
    while (turn != mine)
        TIMED(tally, syscall(SYS_futex, &turn, FUTEX_WAIT_PRIVATE, !mine, NULL, NULL, 0));
}

static void pass_turn(int to) {
    turn = to;
    syscall(SYS_futex, &turn, FUTEX_WAKE_PRIVATE, 1, NULL, NULL, 0);
}

/* Two callers that differ in nothing but their names: one waits often, and the other for long. */
static NOINLINE void wait_often(void) {
    await_turn(0, &tallies[0]);
}

static NOINLINE void wait_long(void) {
    await_turn(0, &tallies[1]);
}

static int is_long_round(unsigned long round) {
    return round % 5000 == 4999;
}

static NOINLINE void *serve_turns(void *unused) {
    for (unsigned long i = 0; i < rounds; i++) {
        await_turn(1, &tallies[2]);
        if (is_long_round(i))
            usleep(HOLD_MS * 1000);
        pass_turn(0);
    }
    return NULL;
}

static NOINLINE void *ask_turns(void *unused) {
    for (unsigned long i = 0; i < rounds; i++) {
        pass_turn(1);
        if (is_long_round(i))
            wait_long();
        else
            wait_often();
    }
    return NULL;
}

static void scene_turns(void) {
    keep_to_one_cpu();
    run_pair(ask_turns, serve_turns);
}

/* Sleeps 2,000 times a second, catching up after a delay. */
static NOINLINE void keep_pace(void) {
    uint64_t due_ns = now_ns();

    keep_to_one_cpu();
    for (unsigned long i = 0; i < rounds; i++) {
        struct timespec due;

        due_ns += 500000;
        due = (struct timespec){(time_t)(due_ns / 1000000000), (long)(due_ns % 1000000000)};
        TIMED(&tallies[0], syscall(SYS_futex, &turn, FUTEX_WAIT_BITSET_PRIVATE, 0, &due, NULL,
                                   FUTEX_BITSET_MATCH_ANY));
    }
}

static const struct {
    const char *name;
    void (*run)(void);
    const char *tallies[3];
} scenes[] = {
    {"locks", scene_locks, {"post_entry", "inherit_priority", "read_catalog"}},
    {"sleeps", scene_sleeps, {"nap", "poll_nothing"}},
    {"crowd", scene_crowd, {"first", "second"}},
    {"pace", keep_pace, {"keep_pace"}},
    {"turns", scene_turns, {"wait_often", "wait_long", "serve_turns"}},
};

int main(int argc, char **argv) {
    for (size_t i = 0; argc == 3 && i < sizeof(scenes) / sizeof(scenes[0]); i++) {
        if (strcmp(argv[1], scenes[i].name) != 0)
            continue;
        rounds = strtoul(argv[2], NULL, 10);
        scenes[i].run();
        printf("{\"pid\": %d", getpid());
        for (size_t j = 0; j < 3 && scenes[i].tallies[j]; j++)
            printf(", \"%s\": {\"sleeps\": %lu, \"elapsed_ns\": %lu, \"queued_ns\": %lu}",
                   scenes[i].tallies[j], tallies[j].sleeps, tallies[j].elapsed_ns,
                   tallies[j].queued_ns);
        puts("}");
        return 0;
    }
    fputs("usage: waiter locks|sleeps|crowd|pace|turns ROUNDS\n", stderr);
    return 2;
}
