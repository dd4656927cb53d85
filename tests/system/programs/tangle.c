/* Two threads wait for two mutexes: in a deadlock, or until something lets them go on. */

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static const char *mode;
static pthread_mutex_t *mutexes;
static pthread_barrier_t held;
static sem_t signalled;

static bool is(const char *name) {
    return strcmp(mode, name) == 0;
}

static void introduce(const char *suffix) {
    char path[64] = "";

    if (readlink("/proc/thread-self", path, sizeof(path) - 1) > 0)
        dprintf(1, "%s%s %s\n", mode, suffix, strrchr(path, '/') + 1);
}

static void *cross(void *own) {
    pthread_mutex_t *other = own == mutexes ? mutexes + 1 : mutexes;

    introduce(own == mutexes ? "0" : "1");
    pthread_mutex_lock(own);
    pthread_barrier_wait(&held);
    if (is("timed") && own == mutexes)
        pthread_mutex_timedlock(other, &(struct timespec){.tv_sec = time(NULL) + 1000000});
    else
        pthread_mutex_lock(other);
    return NULL;
}

static void on_signal(int number) {
    sem_post(&signalled);
}

int main(int argc, char **argv) {
    pthread_mutexattr_t attributes;
    pthread_t threads[2];
    int ready[2] = {-1, -1};
    char byte;

    mode = argv[1];
    mutexes = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, is("shared"));
    pthread_barrier_init(&held, NULL, 2);
    sem_init(&signalled, 0, 0);
    for (int i = 0; i < 2; i++)
        pthread_mutex_init(&mutexes[i], &attributes);
    if (is("shared") && pipe(ready) == 0 && fork() != 0) {
        /* The child holds the mutexes. */
        if (read(ready[0], &byte, 1) != 1)
            return 1;
    } else if (is("shared") || is("signal") || is("computing")) {
        introduce("");
        pthread_mutex_lock(&mutexes[0]);
        pthread_mutex_lock(&mutexes[1]);
        if (is("shared"))
            return write(ready[1], "", 1) + pause();
    }
    for (int i = 0; i < 2; i++)
        pthread_create(&threads[i], NULL, cross, &mutexes[i]);
    if (is("signal")) {
        signal(SIGUSR1, on_signal);
        sem_wait(&signalled);
    }
    while (is("computing"))
        sched_yield();
    if (is("orphans"))
        pthread_exit(NULL);
    return pthread_join(threads[0], NULL);
}
