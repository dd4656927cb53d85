/*
 * Provokes waits of one kind: contend TYPE SECONDS [THREADS [PAUSE_US]]
 *
 * Threads are spread over the allowed CPUs. It prints "ready" once they run, and "OPERATIONS
 * SECONDS" when the time is up or SIGTERM arrives. PAUSE_US is a sleep after every 64 operations.
 * With $CONTEND_FILE, several processes can fight over one file.
 */

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <linux/i2c-dev.h>
#include <linux/i2c.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 64
#define BLOCK_SIZE 4096
#define REGION_SIZE (64 * BLOCK_SIZE)
#define NOINLINE __attribute__((noinline))

struct worker {
    pthread_t thread;
    void (*step)(struct worker *worker);
    unsigned index;
    int own_fd;
    unsigned long operations;
} __attribute__((aligned(64)));

pthread_mutex_t contended_mutex = PTHREAD_MUTEX_INITIALIZER;
static int shared_fd;
static int shared_word;
static char *shared_region;
static unsigned pause_us;
static atomic_bool stopping;

static void check(int succeeded, const char *what) {
    if (!succeeded) {
        perror(what);
        exit(1);
    }
}

/* Every call takes the futex hash bucket's spinlock, finds the wrong value and returns. */
static NOINLINE void fight_spinlock(struct worker *worker) {
    check(syscall(SYS_futex, &shared_word, FUTEX_WAIT, 1, NULL, NULL, 0) < 0, "futex");
}

/* The position of a shared descriptor is behind a mutex. */
static NOINLINE void fight_mutex(struct worker *worker) {
    char block[BLOCK_SIZE];

    check(lseek(shared_fd, 0, SEEK_SET) == 0, "lseek");
    check(read(shared_fd, block, sizeof(block)) >= 0, "read");
}

static NOINLINE void fight_inode(struct worker *worker) {
    check(pwrite(shared_fd, shared_region, REGION_SIZE, 0) > 0, "pwrite");
}

static NOINLINE void fight_mmap_lock(struct worker *worker) {
    unsigned char resident[REGION_SIZE / BLOCK_SIZE];
    void *region;

    if (worker->index % 2) {
        check(mincore(shared_region, REGION_SIZE, resident) == 0, "mincore");
        return;
    }
    region = mmap(NULL, REGION_SIZE, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    check(region != MAP_FAILED && munmap(region, REGION_SIZE) == 0, "mmap");
}

static NOINLINE void fight_rwlock(struct worker *worker) {
    if (worker->index % 2)
        check(fcntl(shared_fd, F_GETOWN) != -1, "F_GETOWN");
    else
        check(fcntl(shared_fd, F_SETOWN, getpid()) == 0, "F_SETOWN");
}

/* Taking a file lock reads a per-CPU semaphore, which a reader of /proc/locks writes. */
static NOINLINE void fight_percpu_semaphore(struct worker *worker) {
    char text[64];
    int fd;

    if (worker->index % 2) {
        check(flock(worker->own_fd, LOCK_EX) == 0 && flock(worker->own_fd, LOCK_UN) == 0, "flock");
        return;
    }
    fd = open("/proc/locks", O_RDONLY | O_CLOEXEC);
    check(fd >= 0 && read(fd, text, sizeof(text)) >= 0, "/proc/locks");
    close(fd);
}

/* An I2C bus is behind an rtmutex. Needs `modprobe i2c-stub chip_addr=0x50` and $I2C_DEVICE. */
static NOINLINE void fight_rtmutex(struct worker *worker) {
    union i2c_smbus_data data;
    struct i2c_smbus_ioctl_data request = {I2C_SMBUS_READ, 0, I2C_SMBUS_BYTE_DATA, &data};

    check(ioctl(shared_fd, I2C_SMBUS, &request) == 0, "I2C_SMBUS");
}

static NOINLINE void fight_siglock(struct worker *worker) {
    sigset_t pending;

    check(sigpending(&pending) == 0, "sigpending");
}

/* More pages than a CPU keeps for itself come from their zone, and go back to it. */
static NOINLINE void fight_zone_lock(struct worker *worker) {
    check(fallocate(worker->own_fd, 0, 0, 64 * REGION_SIZE) == 0, "fallocate");
    check(ftruncate(worker->own_fd, 0) == 0, "ftruncate");
}

static NOINLINE void fight_futex(struct worker *worker) {
    pthread_mutex_lock(&contended_mutex);
    for (volatile int i = 0; i < 2000; i++)
        continue;
    check(pthread_mutex_unlock(&contended_mutex) == 0, "pthread_mutex_unlock");
}

static const struct {
    const char *name;
    void (*step)(struct worker *worker);
} workloads[] = {
    {"spinlock", fight_spinlock}, {"mutex", fight_mutex},
    {"rwsem:W", fight_inode},     {"rwsem:R", fight_mmap_lock},
    {"rwsem", fight_mmap_lock},   {"mmap_lock", fight_mmap_lock},
    {"rwlock", fight_rwlock},     {"pcpu-sem", fight_percpu_semaphore},
    {"rtmutex", fight_rtmutex},   {"futex", fight_futex},
    {"siglock", fight_siglock},   {"zone_lock", fight_zone_lock},
};

static void pin_to_nth_cpu(unsigned n) {
    cpu_set_t allowed, one;

    check(sched_getaffinity(0, sizeof(allowed), &allowed) == 0, "sched_getaffinity");
    n %= CPU_COUNT(&allowed);
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && n-- == 0)
            CPU_SET(cpu, &one);
    check(sched_setaffinity(0, sizeof(one), &one) == 0, "sched_setaffinity");
}

static void *work(void *argument) {
    struct worker *worker = argument;

    pin_to_nth_cpu(worker->index);
    while (!atomic_load_explicit(&stopping, memory_order_relaxed)) {
        worker->step(worker);
        if (++worker->operations % 64 == 0 && pause_us)
            usleep(pause_us);
    }
    return NULL;
}

static void open_shared(void (*step)(struct worker *worker)) {
    const char *bus = getenv("I2C_DEVICE"), *file = getenv("CONTEND_FILE");

    shared_region = mmap(NULL, REGION_SIZE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    check(shared_region != MAP_FAILED, "mmap");
    if (step == fight_rtmutex) {
        shared_fd = open(bus ? bus : "", O_RDWR | O_CLOEXEC);
        check(shared_fd >= 0 && ioctl(shared_fd, I2C_SLAVE, 0x50) == 0, "$I2C_DEVICE");
    } else if (file) {
        shared_fd = open(file, O_RDWR | O_CLOEXEC);
    } else if (step == fight_mutex) {
        /* Unlike a memfd, a file that was opened by name has its position locked. */
        shared_fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
    } else {
        shared_fd = memfd_create("contend", MFD_CLOEXEC);
    }
    check(shared_fd >= 0, "open");
}

static double now_seconds(void) {
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int main(int argc, char **argv) {
    static struct worker workers[MAX_THREADS];
    void (*step)(struct worker * worker) = NULL;
    unsigned long threads = argc > 3 ? strtoul(argv[3], NULL, 10) : 4, operations = 0;
    double seconds = argc > 2 ? strtod(argv[2], NULL) : 0, start;
    struct timespec limit = {(time_t)seconds, (long)((seconds - (double)(time_t)seconds) * 1e9)};
    sigset_t signals;

    for (size_t i = 0; argc > 2 && i < sizeof(workloads) / sizeof(workloads[0]); i++)
        if (strcmp(argv[1], workloads[i].name) == 0)
            step = workloads[i].step;
    if (!step || threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: contend TYPE SECONDS [THREADS [PAUSE_US]]\ntypes:");
        for (size_t i = 0; i < sizeof(workloads) / sizeof(workloads[0]); i++)
            fprintf(stderr, " %s", workloads[i].name);
        fputc('\n', stderr);
        return 2;
    }
    pause_us = argc > 4 ? strtoul(argv[4], NULL, 10) : 0;
    open_shared(step);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    start = now_seconds();
    for (unsigned i = 0; i < threads; i++) {
        workers[i] = (struct worker){.step = step, .index = i, .own_fd = memfd_create("own", 0)};
        check(pthread_create(&workers[i].thread, NULL, work, &workers[i]) == 0, "pthread_create");
    }
    puts("ready");
    fflush(stdout);
    TEMP_FAILURE_RETRY(sigtimedwait(&signals, NULL, &limit));
    stopping = 1;
    for (unsigned i = 0; i < threads; i++) {
        pthread_join(workers[i].thread, NULL);
        operations += workers[i].operations;
    }
    printf("%lu %.6f\n", operations, now_seconds() - start);
    return 0;
}
