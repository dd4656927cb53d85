/* A history from its start to its end, and the thread that maintains it. */

#include <malloc.h>

#include "common/clock.h"
#include "common/log.h"
#include "daemon/store/database.h"
#include "daemon/store/store.h"

/* Late pieces that come within this time of each other share a block. */
#define GATHER_NS (250 * NS_PER_MS)

uint64_t history_clock_ns(const struct history *history, int clock) {
    return history->read_clock_ns ? history->read_clock_ns(clock, history->clock_userdata)
                                  : clock_now_ns(clock);
}

struct history_limits history_limits(struct history *history) {
    LOCK_SCOPE(&history->mutex);
    struct history_limits limits = history->limits;

    limits.max_disk_bytes = MIN(limits.max_disk_bytes, history->room_bytes);
    return limits;
}

void history_save(struct history *history, bool all) {
    pthread_mutex_lock(&history->packing_mutex);
    int r = pack_pieces(history, all);

    pthread_mutex_unlock(&history->packing_mutex);
    if (r < 0)
        log_warning_errno(r, "Cannot pack samples for history, will try again: %m");
    if (disk_save(history) < 0) {
        LOCK_SCOPE(&history->packing_mutex);
        pack_squeeze(history);
    }
}

static int roll_up(struct history *history) {
    /* Once the last window of the minute before is saved. */
    uint64_t minute = (history_clock_ns(history, CLOCK_REALTIME) - WINDOW_GRACE_NS) / NS_PER_MINUTE;
    int r = 0, jobs = 0;

    if (minute == history->rolled_minute)
        return 0;
    history->rolled_minute = minute;
    while (!history->stopping &&
           (r = rollup_summarize(history) ?: rollup_coarsen(history, false) ?: rollup_summarize_stacks(history)) > 0)
        jobs++;
    /* A roll-up's tables are far larger than anything that stays. */
    if (jobs)
        malloc_trim(0);
    return r;
}

void history_maintain(struct history *history) {
    if (!history->directory)
        return;
    disk_connect(history, NULL);
    history_save(history, false);

    int r = retention_expire(history);

    if (r == 0 && history->writable)
        r = roll_up(history);
    if (history->writable)
        r = retention_fit_disk(history) ?: r;
    if (r < 0 && r != -ECANCELED && history->writable)
        log_warning_errno(r, "Cannot roll up or expire history, will try again: %m");
}

static void sleep_until_needed(struct history *history) {
    uint64_t window_ns = levels[LEVEL_WINDOW].period_ns;
    uint64_t wait_ns = window_ns - (clock_now_ns(CLOCK_REALTIME) - WINDOW_GRACE_NS) % window_ns;
    struct timespec deadline = timespec_from_ns(clock_now_ns(CLOCK_MONOTONIC) + wait_ns);
    bool timed_out = false;

    LOCK_SCOPE(&history->mutex);
    while (!history->stopping && !history->has_work && !timed_out)
        timed_out =
            pthread_cond_clockwait(&history->wake, &history->mutex, CLOCK_MONOTONIC, &deadline);
    deadline = timespec_from_ns(clock_now_ns(CLOCK_MONOTONIC) + GATHER_NS);
    while (!history->stopping && !pack_is_urgent(history) && !timed_out)
        timed_out =
            pthread_cond_clockwait(&history->wake, &history->mutex, CLOCK_MONOTONIC, &deadline);
    history->has_work = false;
}

static void *run_thread(void *argument) {
    struct history *history = argument;

    pthread_setname_np(pthread_self(), "profd-history");
    for (sleep_until_needed(history); !history->stopping; sleep_until_needed(history))
        history_maintain(history);
    return NULL;
}

static void history_destroy(struct history *history) {
    database_close(history->database);
    VECTOR_FOREACH (piece, &history->pieces)
        table_unref(piece->table);
    vector_release(&history->pieces);
    block_list_release(&history->unsaved);
    block_list_release(&history->saved);
    block_list_release(&history->retired);
    free(history->directory);
    free(history);
}

DEFINE_CLEANUP(struct history *, history_destroy)

int history_new(const struct history_options *options, struct history **out, struct error *error) {
    CLEANUP(history_destroyp) struct history *history = malloc(sizeof(*history));

    if (!history)
        return error_set(error, -ENOMEM, "cannot start history: %m");
    *history = (struct history){
        .limits = options->limits,
        .cache = options->cache,
        .read_clock_ns = options->read_clock_ns,
        .clock_userdata = options->clock_userdata,
        .room_bytes = UINT64_MAX,
        .has_work = true,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .packing_mutex = PTHREAD_MUTEX_INITIALIZER,
        .database_mutex = PTHREAD_MUTEX_INITIALIZER,
        .wake = PTHREAD_COND_INITIALIZER,
    };
    if (options->state_directory && !(history->directory = strdup(options->state_directory)))
        return error_set(error, -ENOMEM, "cannot start history: %m");
    if (history->directory) {
        int r = disk_connect(history, error);

        if (r == -EPROTONOSUPPORT)
            return r;
        retention_start(history);
        history->has_thread = !history->read_clock_ns;
        if (history->has_thread &&
            (r = -pthread_create(&history->thread, NULL, run_thread, history)) < 0)
            return error_set(error, r, "cannot start history's thread: %m");
    }
    *out = TAKE_PTR(history);
    return 0;
}

void history_wake(struct history *history) {
    history->has_work = true;
    pthread_cond_signal(&history->wake);
}

void history_free(struct history *history) {
    if (!history)
        return;
    pthread_mutex_lock(&history->mutex);
    history->stopping = true;
    history_wake(history);
    pthread_mutex_unlock(&history->mutex);
    if (history->has_thread)
        pthread_join(history->thread, NULL);

    if (history->directory) {
        disk_connect(history, NULL);
        history_save(history, true);
        if (history->unsaved.count || history->pieces.count)
            log_error("%zu blocks of history could not be saved and are lost: %s",
                      history->unsaved.count + history->pieces.count, history->problem.message);
        else if (history->writable)
            disk_tidy(history, true);
    }
    history_destroy(history);
}

void history_set_limits(struct history *history, const struct history_limits *limits) {
    LOCK_SCOPE(&history->mutex);
    history->limits = *limits;
    history_wake(history);
}

static int add_piece(struct history *history, const struct piece *piece, bool *overflowing) {
    bool late = piece_is_due(piece, history_clock_ns(history, CLOCK_REALTIME));

    LOCK_SCOPE(&history->mutex);
    if (vector_push(&history->pieces, *piece) < 0)
        return -ENOMEM;
    table_ref(piece->table);
    history->piece_bytes += piece->bytes;
    if (!history->directory)
        return 0;
    if (late || pack_is_urgent(history))
        history_wake(history);
    *overflowing = history->piece_bytes + history->unsaved_bytes > history->limits.max_memory_bytes;
    return 0;
}

int history_add(struct history *history, struct table *table) {
    bool overflowing = false;
    int r = add_piece(history, &(struct piece){table, table_end_ns(table), table_bytes(table)},
                      &overflowing);

    /* The thread has not kept up, so it may hang on the disk. Memory must stay bounded even so. */
    if (overflowing && pthread_mutex_trylock(&history->packing_mutex) == 0) {
        pack_pieces(history, true);
        pack_squeeze(history);
        pthread_mutex_unlock(&history->packing_mutex);
    }
    return r;
}
