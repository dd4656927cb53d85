/* A few seconds of a make-believe server: some arithmetic, a shared log file, a shared counter. */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define THREADS 3
#define SECONDS 3

static pthread_mutex_t totals_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t total;
static int log_fd;

__attribute__((noinline)) static uint64_t count_collatz_steps(uint64_t number) {
    uint64_t steps = 0;

    for (; number > 1; steps++)
        number = number % 2 ? 3 * number + 1 : number / 2;
    return steps;
}

__attribute__((noinline)) static void add_to_totals(uint64_t amount) {
    pthread_mutex_lock(&totals_lock);
    for (int round = 0; round < 4000; round++)
        total = (total ^ amount) * 1099511628211U;
    pthread_mutex_unlock(&totals_lock);
}

__attribute__((noinline)) static void write_log(void) {
    static const char record[32768] = "served";

    if (lseek(log_fd, 0, SEEK_SET) < 0 || write(log_fd, record, sizeof(record)) < 0)
        perror("log");
}

static void *serve(void *unused) {
    time_t end = time(NULL) + SECONDS;

    (void)unused;
    for (uint64_t request = 1; time(NULL) < end;) {
        uint64_t steps = 0;

        for (int i = 0; i < 100; i++)
            steps += count_collatz_steps(request++);
        add_to_totals(steps);
        write_log();
    }
    return NULL;
}

int main(void) {
    pthread_t threads[THREADS];

    log_fd = memfd_create("log", MFD_CLOEXEC);
    for (int i = 0; i < THREADS; i++)
        if (pthread_create(&threads[i], NULL, serve, NULL) != 0)
            return 1;
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    return total == 0;
}
