/* A real store on a real disk. Only the clock is ours, so that days pass in a moment. */

#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "daemon/store/history.h"
#include "tests/unit/random_tables.h"

/* On the hour. */
#define START_NS (1798207200 * NS_PER_SECOND)
#define BUSY_ROWS 4000
#define SAMPLED (1U << EVENT_SAMPLED)
#define KEPT_BY_MINUTES (DIGEST_ALL & ~DIGEST_TIME & ~DETAIL_CPU)
#define KEPT_BY_TEN_MINUTES (KEPT_BY_MINUTES & ~DETAIL_THREAD)

struct world {
    char directory[64];
    char path[96];
    struct history *history;
    struct history_limits limits;
    _Atomic uint64_t now_ns;
    uint64_t stepped_ns; /* what the wall clock has gained on CLOCK_BOOTTIME */
    uint64_t seed;
    uint64_t cache_bytes;
    VECTOR(struct table *) added;
};

struct seen {
    struct history_request request;
    unsigned digest_detail;
    uint64_t digest;
    uint64_t covered_ns;
    uint64_t earliest_ns;
    uint64_t coarsest_ns;
    unsigned tables;
    unsigned dropped;
    unsigned damaged;
    bool has_other;
};

static uint64_t read_clock(int clock, void *userdata) {
    const struct world *world = userdata;

    return world->now_ns - (clock == CLOCK_REALTIME ? 0 : START_NS + world->stepped_ns);
}

static uint64_t cache_bytes(void *userdata) {
    return ((struct world *)userdata)->cache_bytes;
}

static void trim_cache(void *userdata, uint64_t budget_bytes) {
    struct world *world = userdata;

    world->cache_bytes = MIN(world->cache_bytes, budget_bytes);
}

static void restart(struct world *world) {
    struct history_options options = {
        world->directory, world->limits, {cache_bytes, trim_cache, world}, read_clock, world,
    };

    history_free(world->history);
    assert_int_equal(history_new(&options, &world->history, NULL), 0);
}

static int set_up(void **state) {
    struct world *world = *state = calloc(1, sizeof(*world));

    strcpy(world->directory, "/tmp/profd-history-?%-XXXXXX");
    assert_non_null(mkdtemp(world->directory));
    snprintf(world->path, sizeof(world->path), "%s/history.db", world->directory);
    world->limits = (struct history_limits){14 * NS_PER_DAY, GIB, 16 * MIB};
    world->now_ns = START_NS;
    restart(world);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

static int tear_down(void **state) {
    AUTO_FREE struct world *world = *state;

    history_free(world->history);
    VECTOR_FOREACH (table, &world->added)
        table_unref(*table);
    vector_release(&world->added);
    return nftw(world->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

static void add_window(struct world *world, uint64_t start_ns, size_t rows) {
    struct table *table = random_window(&world->seed, start_ns, rows);

    must(vector_push(&world->added, table));
    must(history_add(world->history, table));
}

/* Collects one window in every `every_ns`. */
static void run_for(struct world *world, uint64_t span_ns, uint64_t every_ns, size_t rows) {
    for (uint64_t end_ns = world->now_ns + span_ns; world->now_ns < end_ns;) {
        add_window(world, world->now_ns, rows);
        world->now_ns += every_ns;
        history_maintain(world->history);
    }
}

static void let_pass(struct world *world, uint64_t span_ns) {
    world->now_ns += span_ns;
    history_maintain(world->history);
}

static int see(const struct table *table, void *userdata) {
    struct seen *seen = userdata;
    uint32_t id;

    seen->digest += table_digest(table, seen->digest_detail, seen->request.kinds);
    VECTOR_FOREACH (span, &table->covered) {
        seen->covered_ns += span->end_ns - span->start_ns;
        seen->earliest_ns = MIN(seen->earliest_ns, span->start_ns);
    }
    seen->coarsest_ns = MAX(seen->coarsest_ns, table->tick_ns);
    seen->dropped |= table->dropped;
    seen->has_other |= string_pool_find(&table->strings, LABEL_OTHER, &id);
    seen->tables++;
    return 0;
}

static struct seen look_between(struct world *world, uint64_t since_ns, uint64_t until_ns,
                                unsigned detail, unsigned kinds) {
    struct seen seen = {
        .request = {since_ns, until_ns, detail & DETAIL_ALL, kinds,
                    detail & DIGEST_TIME ? NS_PER_SECOND : 0},
        .digest_detail = detail,
        .earliest_ns = UINT64_MAX,
    };

    must(history_visit(world->history, &seen.request, see, &seen, &seen.damaged));
    return seen;
}

static struct seen look(struct world *world, unsigned detail, unsigned kinds) {
    return look_between(world, 0, UINT64_MAX, detail, kinds);
}

/* Asserts that a visit shows exactly what was added in the span. */
static struct seen expect_between(struct world *world, uint64_t since_ns, uint64_t until_ns,
                                  unsigned detail, unsigned kinds) {
    struct seen seen = look_between(world, since_ns, until_ns, detail, kinds);
    uint64_t digest = 0;

    VECTOR_FOREACH (table, &world->added)
        if ((*table)->start_ns >= since_ns && (*table)->start_ns < until_ns)
            digest += table_digest(*table, detail, kinds);
    assert_int_equal(seen.digest, digest);
    assert_int_equal(seen.damaged, 0);
    return seen;
}

static struct seen expect_all(struct world *world, unsigned detail) {
    expect_between(world, 0, UINT64_MAX, detail & DIGEST_LEAF, SAMPLED);
    return expect_between(world, 0, UINT64_MAX, detail, ~0U);
}

static uint64_t status_number(struct world *world, const char *key) {
    AUTO_JSON json_object *status = history_status(world->history, true);

    return json_object_get_uint64(json_get(status, key));
}

/* Enough for everything, but not so much that minutes are kept for days. */
static void leave_less_room(struct world *world) {
    restart(world);
    world->limits.max_disk_bytes = 6 * status_number(world, "disk_bytes");
    history_set_limits(world->history, &world->limits);
}

static void run_sql(struct world *world, const char *sql) {
    sqlite3 *handle;

    assert_int_equal(sqlite3_open(world->path, &handle), SQLITE_OK);
    assert_int_equal(sqlite3_exec(handle, sql, NULL, NULL, NULL), SQLITE_OK);
    assert_true(sqlite3_changes(handle) > 0);
    sqlite3_close(handle);
}

static void test_recent_history_is_exact(void **state) {
    struct world *world = *state;

    run_for(world, 14 * NS_PER_MINUTE, WINDOW_NS, 40);
    assert_int_equal(expect_all(world, DIGEST_ALL).covered_ns, 14 * NS_PER_MINUTE);
    restart(world);
    expect_all(world, DIGEST_ALL);
    expect_between(world, START_NS + 3 * WINDOW_NS, START_NS + 70 * WINDOW_NS, DIGEST_LEAF,
                   SAMPLED);
}

static void test_roll_ups_preserve_totals(void **state) {
    struct world *world = *state;

    for (int round = 0; round < 30; round++) {
        run_for(world, NS_PER_MINUTE * (1 + draw(&world->seed, 20)), 3 * WINDOW_NS, 8);
        /* Late, into a period that is summarised or rolled up already. */
        add_window(
            world,
            START_NS + draw(&world->seed, (world->now_ns - START_NS) / WINDOW_NS) * WINDOW_NS, 8);
        let_pass(world, draw(&world->seed, 30) * NS_PER_MINUTE);
        if (round % 5 == 0) {
            restart(world);
            expect_all(world, KEPT_BY_TEN_MINUTES);
        }
    }
    uint64_t recent_ns = (world->now_ns - 5 * NS_PER_HOUR) / NS_PER_MINUTE * NS_PER_MINUTE;

    assert_int_equal(expect_between(world, recent_ns, UINT64_MAX, KEPT_BY_MINUTES, ~0U).dropped,
                     DETAIL_CPU);
    assert_int_equal(expect_all(world, KEPT_BY_MINUTES).coarsest_ns, NS_PER_MINUTE);
    leave_less_room(world);
    let_pass(world, NS_PER_MINUTE);
    assert_int_equal(expect_all(world, KEPT_BY_TEN_MINUTES).dropped, DETAIL_CPU | DETAIL_THREAD);
    expect_between(world, START_NS + 70 * NS_PER_MINUTE, recent_ns, DIGEST_LEAF, SAMPLED);

    world->limits = (struct history_limits){100 * NS_PER_DAY, GIB, 16 * MIB};
    restart(world);
    let_pass(world, 31 * NS_PER_DAY);
    assert_int_equal(expect_all(world, KEPT_BY_TEN_MINUTES).coarsest_ns, NS_PER_HOUR);
    restart(world);
    expect_all(world, KEPT_BY_TEN_MINUTES);
}

static void test_long_spans_read_summaries(void **state) {
    struct world *world = *state;

    run_for(world, 3 * NS_PER_HOUR, NS_PER_MINUTE, 10);
    let_pass(world, NS_PER_MINUTE);
    assert_int_equal(look(world, DIGEST_LEAF, SAMPLED).tables, 3);
    assert_int_equal(look(world, DETAIL_PROCESS, SAMPLED).tables, 180);

    run_sql(world, "UPDATE payloads SET bytes = x'00' WHERE id IN "
                   "(SELECT id FROM blocks WHERE summary AND level = 3)");
    assert_int_equal(expect_between(world, 0, UINT64_MAX, DIGEST_LEAF, SAMPLED).tables, 18);
    let_pass(world, NS_PER_MINUTE);
    assert_int_equal(expect_between(world, 0, UINT64_MAX, DIGEST_LEAF, SAMPLED).tables, 3);
}

static void test_busy_minutes_have_summaries_while_they_have_windows(void **state) {
    struct world *world = *state;

    run_for(world, 2 * NS_PER_MINUTE, WINDOW_NS, BUSY_ROWS);
    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    let_pass(world, WINDOW_NS);
    assert_int_equal(expect_between(world, 0, UINT64_MAX, DIGEST_LEAF, SAMPLED).tables, 2 + 6);
    assert_int_equal(
        expect_between(world, START_NS + WINDOW_NS, UINT64_MAX, DIGEST_LEAF, SAMPLED).tables,
        5 + 1 + 6);
    restart(world);
    expect_all(world, DIGEST_ALL);

    let_pass(world, 9 * NS_PER_MINUTE);
    assert_int_equal(expect_between(world, 0, UINT64_MAX, DIGEST_LEAF, SAMPLED).tables, 1);
    let_pass(world, 9 * NS_PER_MINUTE);
    restart(world);
    assert_int_equal(status_number(world, "blocks"), 3 + 1);
    expect_all(world, KEPT_BY_MINUTES);
}

struct trail {
    VECTOR(uint64_t) digests;
};

static int note_table(const struct table *table, void *userdata) {
    struct trail *trail = userdata;

    return vector_push(&trail->digests, table_digest(table, DIGEST_LEAF, SAMPLED));
}

static void test_lanes_share_out_what_one_visitor_would_see(void **state) {
    struct world *world = *state;
    cpu_set_t cpus;

    run_for(world, 12 * NS_PER_MINUTE, 2 * WINDOW_NS, BUSY_ROWS);
    add_window(world, START_NS + 3 * WINDOW_NS, 10);
    let_pass(world, WINDOW_NS);
    add_window(world, world->now_ns, 10);
    must(sched_getaffinity(0, sizeof(cpus), &cpus));

    for (int round = 0; round < 8; round++) {
        struct history_request request = {START_NS + round * 5 * WINDOW_NS, UINT64_MAX,
                                          round % 2 ? DETAIL_PROCESS : 0, SAMPLED, 0};
        struct trail alone = {0}, lanes[2] = {0};
        unsigned damaged;

        must(history_visit(world->history, &request, note_table, &alone, &damaged));
        must(history_visit_in_lanes(world->history, &request, note_table,
                                    (void *[]){&lanes[0], &lanes[1]}, 2, &damaged));
        if (round % 2)
            assert_int_equal(lanes[1].digests.count > 0, CPU_COUNT(&cpus) > 1);
        VECTOR_FOREACH (digest, &lanes[1].digests)
            must(vector_push(&lanes[0].digests, *digest));
        assert_int_equal(lanes[0].digests.count, alone.digests.count);
        assert_memory_equal(lanes[0].digests.items, alone.digests.items,
                            alone.digests.count * sizeof(uint64_t));
        vector_release(&alone.digests);
        vector_release(&lanes[0].digests);
        vector_release(&lanes[1].digests);
    }
}

static void test_a_damaged_block_costs_only_itself(void **state) {
    struct world *world = *state;

    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    run_sql(world, "UPDATE payloads SET bytes = substr(bytes, 1, 90) WHERE id = 1");
    let_pass(world, 9 * NS_PER_DAY);

    struct seen seen = look(world, KEPT_BY_TEN_MINUTES, ~0U);
    uint64_t digest = 0;

    for (size_t i = 1; i < world->added.count; i++)
        digest += table_digest(world->added.items[i], KEPT_BY_TEN_MINUTES, ~0U);
    assert_int_equal(seen.digest, digest);
    assert_int_equal(seen.damaged, 1);
    assert_int_equal(status_number(world, "damaged_blocks"), 1);
}

static void test_retention_by_age(void **state) {
    struct world *world = *state;

    world->limits.retention_ns = 95 * NS_PER_MINUTE;
    restart(world);
    run_for(world, 3 * NS_PER_HOUR, NS_PER_MINUTE, 5);

    uint64_t oldest_ns = world->now_ns - world->limits.retention_ns;

    assert_int_equal(look(world, DIGEST_LEAF, SAMPLED).earliest_ns, oldest_ns);
    assert_int_equal(look(world, DETAIL_ALL, ~0U).earliest_ns, oldest_ns);
    expect_between(world, oldest_ns, UINT64_MAX, DIGEST_LEAF, SAMPLED);
}

static void test_the_disk_limit_coarsens_and_then_evicts_the_oldest(void **state) {
    struct world *world = *state;
    const uint64_t limit_bytes = 512 * KIB;

    world->limits.max_disk_bytes = limit_bytes;
    world->cache_bytes = limit_bytes;
    restart(world);
    for (int hour = 0; hour < 20; hour++) {
        run_for(world, NS_PER_HOUR, 20 * NS_PER_MINUTE, 1200);
        assert_true(status_number(world, "disk_bytes") + world->cache_bytes <= limit_bytes);
    }
    struct seen seen = look(world, DIGEST_LEAF, ~0U);

    assert_in_range(world->cache_bytes, limit_bytes / 4, limit_bytes / 3);
    assert_in_range(seen.earliest_ns, START_NS + 1, world->now_ns - 6 * NS_PER_HOUR);
    assert_true(seen.has_other && (seen.dropped & DETAIL_CALLERS));
    assert_int_equal(expect_between(world, seen.earliest_ns, UINT64_MAX, DIGEST_LEAF, ~0U).digest,
                     seen.digest);
    assert_int_equal(look(world, DIGEST_LEAF, SAMPLED).earliest_ns, seen.earliest_ns);
}

static void test_a_reader_of_the_file_causes_no_eviction(void **state) {
    struct world *world = *state;
    sqlite3 *reader;

    world->limits.max_disk_bytes = 256 * KIB;
    restart(world);
    assert_int_equal(sqlite3_open(world->path, &reader), SQLITE_OK);
    assert_int_equal(sqlite3_exec(reader, "BEGIN; SELECT * FROM blocks", NULL, NULL, NULL),
                     SQLITE_OK);
    while (status_number(world, "disk_bytes") <= world->limits.max_disk_bytes &&
           world->added.count < 50)
        run_for(world, WINDOW_NS, WINDOW_NS, 10);
    sqlite3_close(reader);
    assert_true(world->added.count < 50);
    let_pass(world, WINDOW_NS);
    assert_true(status_number(world, "disk_bytes") <= world->limits.max_disk_bytes);
    expect_all(world, DIGEST_ALL);
}

static void test_a_leap_of_the_clock_expires_nothing_at_first(void **state) {
    struct world *world = *state;
    uint64_t leap_ns = 400 * NS_PER_DAY;

    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    world->stepped_ns += leap_ns;
    let_pass(world, leap_ns);
    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    restart(world);
    expect_all(world, DIGEST_ALL);
}

static void test_a_leap_is_believed_after_a_day(void **state) {
    struct world *world = *state;

    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    world->stepped_ns += 20 * NS_PER_DAY;
    let_pass(world, 20 * NS_PER_DAY);
    expect_all(world, DIGEST_ALL);
    let_pass(world, NS_PER_DAY);
    assert_int_equal(look(world, DETAIL_ALL, ~0U).tables, 0);
}

static void test_a_step_back_keeps_both_passes(void **state) {
    struct world *world = *state;

    run_for(world, 30 * NS_PER_MINUTE, 3 * WINDOW_NS, 5);
    world->now_ns -= 25 * NS_PER_MINUTE;
    world->stepped_ns -= 25 * NS_PER_MINUTE;
    run_for(world, NS_PER_HOUR, 3 * WINDOW_NS, 5);
    expect_all(world, KEPT_BY_MINUTES);
    assert_int_equal(status_number(world, "memory_bytes"), 0);
}

static void test_a_suspend_counts_towards_age(void **state) {
    struct world *world = *state;

    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    let_pass(world, 13 * NS_PER_DAY);
    run_for(world, NS_PER_MINUTE, WINDOW_NS, 10);
    assert_int_equal(expect_all(world, KEPT_BY_TEN_MINUTES).covered_ns, 2 * NS_PER_MINUTE);
    let_pass(world, 2 * NS_PER_DAY);
    assert_int_equal(look(world, DETAIL_ALL, ~0U).covered_ns, NS_PER_MINUTE);
}

static void test_memory_stays_bounded_while_writes_fail(void **state) {
    struct world *world = *state;
    struct rlimit usual;
    uint64_t most_bytes = 0;

    world->limits.max_memory_bytes = 128 * KIB;
    restart(world);
    getrlimit(RLIMIT_FSIZE, &usual);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, usual.rlim_max});
    for (int minute = 0; minute < 8; minute++) {
        run_for(world, NS_PER_MINUTE, 3 * WINDOW_NS, 1000);
        most_bytes = MAX(most_bytes, status_number(world, "memory_bytes"));
    }
    setrlimit(RLIMIT_FSIZE, &usual);

    assert_in_range(most_bytes, 1, world->limits.max_memory_bytes);
    assert_false(status_number(world, "writable"));
    assert_true(expect_all(world, 0).has_other);
    let_pass(world, WINDOW_NS);
    assert_true(status_number(world, "writable"));
    assert_int_equal(status_number(world, "memory_bytes"), 0);
    restart(world);
    expect_all(world, 0);
}

static void test_a_deleted_database_is_made_again(void **state) {
    struct world *world = *state;

    run_for(world, NS_PER_MINUTE, 2 * WINDOW_NS, 10);
    assert_int_equal(unlink(world->path), 0);
    run_for(world, NS_PER_MINUTE, 2 * WINDOW_NS, 10);
    restart(world);
    expect_between(world, START_NS + NS_PER_MINUTE, UINT64_MAX, DIGEST_ALL, ~0U);
}

struct watcher {
    struct world *world;
    uint64_t until_ns, digest;
    atomic_bool stop;
    atomic_uint visits, wrong;
};

static void *watch(void *argument) {
    struct watcher *watcher = argument;

    for (; !watcher->stop; watcher->visits++) {
        unsigned detail = watcher->visits % 2 ? DETAIL_PROCESS : 0;
        struct seen seen = {.request = {0, watcher->until_ns, detail, SAMPLED, 0},
                            .digest_detail = DIGEST_LEAF};

        must(history_visit(watcher->world->history, &seen.request, see, &seen, &seen.damaged));
        watcher->wrong += seen.digest != watcher->digest || seen.damaged;
    }
    return NULL;
}

static void test_visits_see_each_sample_once_while_it_moves(void **state) {
    struct world *world = *state;
    struct watcher watcher = {.world = world, .until_ns = START_NS + NS_PER_HOUR};
    pthread_t threads[2];

    for (uint64_t at_ns = START_NS; at_ns < watcher.until_ns; at_ns += 3 * WINDOW_NS)
        add_window(world, at_ns, 5);
    watcher.digest = look(world, DIGEST_LEAF, SAMPLED).digest;
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, watch, &watcher), 0);
    for (int step = 0; step < 90; step++) {
        for (unsigned visits = watcher.visits; watcher.visits == visits;)
            usleep(100);
        let_pass(world, 5 * NS_PER_MINUTE + (step == 60 ? 8 * NS_PER_DAY - 5 * NS_PER_HOUR : 0));
    }
    watcher.stop = true;
    for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
        pthread_join(threads[i], NULL);
    assert_int_equal(watcher.wrong, 0);
    assert_int_equal(look(world, DETAIL_PROCESS, SAMPLED).tables, 6);
}

/* Each window depends on its time alone, so the parent can tell what the store should hold. */
static struct table *window_at(uint64_t start_ns) {
    return random_window(&(uint64_t){start_ns}, start_ns, 4);
}

__attribute__((noreturn)) static void collect_until_killed(struct world *world, int progress_fd) {
    restart(world);
    for (;;) {
        CLEANUP(table_unrefp) struct table *table = window_at(world->now_ns);

        must(history_add(world->history, table));
        let_pass(world, NS_PER_MINUTE);
        must((int)write(progress_fd, "", 1));
    }
}

/* Returns how many windows the child had saved. */
static size_t collect_and_kill(struct world *world) {
    size_t saved = 0;
    int progress[2], status;
    char byte;

    assert_int_equal(pipe(progress), 0);
    pid_t child = fork();

    assert_true(child >= 0);
    if (!child)
        collect_until_killed(world, progress[1]);
    close(progress[1]);
    for (size_t wanted = draw(&world->seed, 4); saved < wanted; saved++)
        assert_int_equal(read(progress[0], &byte, 1), 1);
    usleep(draw(&world->seed, 2000));
    kill(child, SIGKILL);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WTERMSIG(status), SIGKILL);
    while (read(progress[0], &byte, 1) == 1)
        saved++;
    close(progress[0]);
    return saved;
}

static void test_a_hundred_kills_amid_writes_and_roll_ups(void **state) {
    struct world *world = *state;
    uint64_t digest = 0, windows = 0;

    world->limits.retention_ns = 100 * NS_PER_DAY;

    for (int round = 0; round < 100; round++) {
        history_free(TAKE_PTR(world->history));
        uint64_t saved = windows + collect_and_kill(world);

        restart(world);
        struct seen seen = look(world, KEPT_BY_TEN_MINUTES, ~0U);

        assert_in_range(seen.covered_ns / WINDOW_NS, saved, saved + 1);
        for (; windows < seen.covered_ns / WINDOW_NS; windows++) {
            CLEANUP(table_unrefp) struct table *table = window_at(world->now_ns);

            digest += table_digest(table, KEPT_BY_TEN_MINUTES, ~0U);
            world->now_ns += NS_PER_MINUTE;
        }
        assert_int_equal(seen.digest, digest);
        assert_int_equal(look(world, 0, SAMPLED).covered_ns, seen.covered_ns);
        world->now_ns += round % 10 ? 10 * NS_PER_MINUTE : 5 * NS_PER_DAY;
    }
}

#define TEST(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_recent_history_is_exact),
        TEST(test_roll_ups_preserve_totals),
        TEST(test_long_spans_read_summaries),
        TEST(test_busy_minutes_have_summaries_while_they_have_windows),
        TEST(test_lanes_share_out_what_one_visitor_would_see),
        TEST(test_a_damaged_block_costs_only_itself),
        TEST(test_retention_by_age),
        TEST(test_the_disk_limit_coarsens_and_then_evicts_the_oldest),
        TEST(test_a_reader_of_the_file_causes_no_eviction),
        TEST(test_a_leap_of_the_clock_expires_nothing_at_first),
        TEST(test_a_leap_is_believed_after_a_day),
        TEST(test_a_step_back_keeps_both_passes),
        TEST(test_a_suspend_counts_towards_age),
        TEST(test_memory_stays_bounded_while_writes_fail),
        TEST(test_a_deleted_database_is_made_again),
        TEST(test_visits_see_each_sample_once_while_it_moves),
        TEST(test_a_hundred_kills_amid_writes_and_roll_ups),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
