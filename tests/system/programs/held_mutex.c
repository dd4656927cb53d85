/* The main thread holds a mutex while another waits for it, twenty times over. */

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool started;

static void *wait_for_holder(void *result) {
    started = 1;
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    return result;
}

int main(void) {
    for (int round = 0; round < 20; round++) {
        pthread_t waiter;

        started = 0;
        pthread_mutex_lock(&mutex);
        if (pthread_create(&waiter, NULL, wait_for_holder, NULL) != 0)
            return 1;
        while (!started)
            usleep(1000);
        usleep(5000);
        pthread_mutex_unlock(&mutex);
        pthread_join(waiter, NULL);
    }
    return 0;
}
