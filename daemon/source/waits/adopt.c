#include "daemon/source/waits/adopt.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <stdatomic.h>

#include "common/cleanup.h"
#include "common/clock.h"

/* Gives a worker the time to take each stack from its ring. */
#define PAUSE_US 500

/* The descriptor of the iterator that is running, or -1. */
static atomic_int running = -1;

static void *run(void *unused) {
    char adopted;

    for (ssize_t r; (r = read(running, &adopted, 1)) > 0 || (r < 0 && errno == EAGAIN);)
        usleep(PAUSE_US);
    close(atomic_exchange(&running, -1));
    return NULL;
}

int waits_adopt(const struct bpf_program *iterator, uint64_t patience_ns) {
    struct timespec deadline = timespec_from_ns(clock_now_ns(CLOCK_REALTIME) + patience_ns);
    AUTO_CLOSE int link = bpf_link_create(bpf_program__fd(iterator), 0, BPF_TRACE_ITER, NULL);
    int r = link < 0 ? link : running >= 0 ? -EBUSY : bpf_iter_create(link);
    pthread_t thread;

    if (r < 0)
        return r;
    running = r;
    r = -pthread_create(&thread, NULL, run, NULL);
    if (r < 0)
        close(atomic_exchange(&running, -1));
    else if (pthread_timedjoin_np(thread, NULL, &deadline) != 0)
        pthread_detach(thread);
    return r;
}
