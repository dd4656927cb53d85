/* members processes|threads COUNT: each works for half a millisecond a second, 20 times. */

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long cpu_us(void) {
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void *work(void *unused) {
    for (int round = 0; round < 20; round++) {
        for (long until_us = cpu_us() + 500; cpu_us() < until_us;)
            continue;
        sleep(1);
    }
    return unused;
}

int main(int argc, char **argv) {
    long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    pthread_t thread;

    for (long i = 0; i < count; i++) {
        if (strcmp(argv[1], "threads") == 0) {
            pthread_create(&thread, NULL, work, NULL);
        } else if (fork() == 0) {
            work(NULL);
            _exit(0);
        }
        usleep(1000000 / count);
    }
    while (wait(NULL) > 0)
        continue;
    pthread_exit(NULL);
}
