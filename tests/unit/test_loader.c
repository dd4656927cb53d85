#include <errno.h>
#include <semaphore.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/clock.h"
#include "daemon/binary/loader.h"

struct gated_job {
    struct loader_job job;
    sem_t *gate;
    sem_t *destroyed;
};

static void gated_run(struct loader_job *job) {
    if (((struct gated_job *)job)->gate)
        sem_wait(((struct gated_job *)job)->gate);
}

static void gated_destroy(struct loader_job *job) {
    sem_post(((struct gated_job *)job)->destroyed);
}

static void test_stalled_group_leaves_others_running(void **state) {
    static struct gated_job jobs[200], other;
    static sem_t gate, destroyed;
    struct loader *loader;

    sem_init(&gate, 0, 0);
    sem_init(&destroyed, 0, 0);
    assert_int_equal(loader_new(&loader), 0);
    for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
        jobs[i] = (struct gated_job){
            {.run = gated_run, .destroy = gated_destroy, .group = 1}, &gate, &destroyed};
        assert_int_equal(loader_submit(loader, &jobs[i].job), 0);
    }
    other.job = (struct loader_job){.run = gated_run, .destroy = gated_destroy, .group = 2};
    assert_int_equal(loader_call(loader, &other.job, NS_PER_MINUTE), 0);
    assert_in_range(loader_count_older(loader, 0), 1, LOADER_THREADS_PER_GROUP);
    for (size_t i = 0; i < ARRAY_SIZE(jobs); i++) {
        sem_post(&gate);
        sem_wait(&destroyed);
    }
    loader_free(loader);
}

static sem_t started, released;
static atomic_int serving_tid;

static void held_run(struct loader_job *job) {
    sem_post(&started);
    sem_wait(&released);
}

static void noted_run(struct loader_job *job) {
    serving_tid = gettid();
}

static void nothing_to_destroy(struct loader_job *job) {
}

/* The others can then leave, with the memory that malloc keeps for each. */
static void test_a_trickle_of_jobs_keeps_to_one_thread(void **state) {
    struct loader_job burst[16], single;
    struct loader *loader;
    int last_tid = 0;

    sem_init(&started, 0, 0);
    sem_init(&released, 0, 0);
    assert_int_equal(loader_new(&loader), 0);
    for (size_t i = 0; i < ARRAY_SIZE(burst); i++) {
        burst[i] = (struct loader_job){held_run, nothing_to_destroy, .group = i};
        assert_int_equal(loader_submit(loader, &burst[i]), 0);
        sem_wait(&started);
    }
    for (size_t i = 0; i < ARRAY_SIZE(burst); i++)
        sem_post(&released);
    /* A thread changes only when one of the burst's comes back late, which each does once. */
    for (size_t i = 0, changes = 0; i < 10 * ARRAY_SIZE(burst); i++, last_tid = serving_tid) {
        single = (struct loader_job){noted_run, nothing_to_destroy, .group = ARRAY_SIZE(burst)};
        assert_int_equal(loader_call(loader, &single, NS_PER_MINUTE), 0);
        changes += serving_tid != last_tid;
        assert_in_range(changes, 1, 3 * ARRAY_SIZE(burst));
    }
    assert_true(loader_free(loader));
}

/* A job that calls another, which runs until the loader stops. */
struct caller {
    struct loader_job job;
    struct loader_job called;
    struct loader *loader;
    atomic_bool calling;
    atomic_int called_runs;
    atomic_int called_destructions;
    int result;
};

static struct caller *caller_of(struct loader_job *called) {
    return (struct caller *)((char *)called - offsetof(struct caller, called));
}

static void called_run(struct loader_job *job) {
    caller_of(job)->called_runs++;
    while (!loader_is_stopping(caller_of(job)->loader))
        usleep(1000);
}

static void called_destroy(struct loader_job *job) {
    caller_of(job)->called_destructions++;
}

static void caller_run(struct loader_job *job) {
    struct caller *caller = (struct caller *)job;

    caller->calling = true;
    caller->result = loader_call(caller->loader, &caller->called, NS_PER_HOUR);
}

/* Returns what the call of a job behind a full group gives when the loader stops. */
static int stop_with_a_call_queued(void) {
    static struct caller callers[LOADER_THREADS_PER_GROUP + 1];
    struct caller *last = &callers[LOADER_THREADS_PER_GROUP];
    struct loader *loader;

    assert_int_equal(loader_new(&loader), 0);
    for (struct caller *caller = callers; caller <= last; caller++) {
        *caller = (struct caller){
            .job = {.run = caller_run, .destroy = nothing_to_destroy, .group = (uintptr_t)caller},
            .called = {.run = called_run, .destroy = called_destroy, .group = 1},
            .loader = loader,
        };
        assert_int_equal(loader_submit(loader, &caller->job), 0);
        while (caller == last ? !caller->calling : !caller->called_runs)
            usleep(1000);
    }
    assert_true(loader_free(loader));
    assert_int_equal(callers[0].result, 0);
    assert_int_equal(last->called_runs, 0);
    assert_int_equal(last->called_destructions, 1);
    return last->result;
}

static void test_stopping_cancels_a_queued_call(void **state) {
    int r;

    /* The loader can stop just before the call is queued. */
    while ((r = stop_with_a_call_queued()) == -ESHUTDOWN)
        ;
    assert_int_equal(r, -ECANCELED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_stalled_group_leaves_others_running),
        cmocka_unit_test(test_a_trickle_of_jobs_keeps_to_one_thread),
        cmocka_unit_test(test_stopping_cancels_a_queued_call),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
