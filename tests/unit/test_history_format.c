/* Every later version must read what format 1 wrote. Neither the store nor this table may change.
 */

#include <setjmp.h>
#include <signal.h>
#include <sqlite3.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/wait.h>

#include <cmocka.h>

#include "daemon/store/history.h"
#include "tests/unit/random_tables.h"

#define WRITTEN_AT_NS (1790000400 * NS_PER_SECOND)

extern const char format_1_sql[];
__asm__(".pushsection .rodata\n"
        "format_1_sql: .incbin \"tests/unit/history_format_1.sql\"\n"
        ".byte 0\n"
        ".popsection");

/* The store has one window of each age, and so a block of each level. */
static const struct {
    uint64_t age_ns;
    unsigned kept;
} windows[] = {
    {40 * NS_PER_DAY, DIGEST_ALL & ~(DIGEST_TIME | DETAIL_CPU | DETAIL_THREAD)},
    {NS_PER_DAY, DIGEST_ALL & ~(DIGEST_TIME | DETAIL_CPU | DETAIL_THREAD)},
    {2 * NS_PER_HOUR, DIGEST_ALL & ~(DIGEST_TIME | DETAIL_CPU)},
    {NS_PER_MINUTE, DIGEST_ALL},
};

static uint32_t add_frame(struct table *table, uint64_t offset, unsigned flags) {
    struct file_identity identity = {{0xaa, 0xbb}, {1, 2, 3, 4, 5, 6, 7, 8}, 8, FILE_ELF};
    struct table_frame frame = {.offset = offset, .flags = flags};
    uint32_t id;

    must(table_add_file(table, &identity, "/usr/bin/web", &frame.file));
    must(table_add_frame(table, frame, &id));
    return id;
}

static uint32_t add_stack(struct table *table, uint64_t outer, uint64_t leaf) {
    uint32_t stack;

    must(table_add_stack(table, 0, add_frame(table, outer, FRAME_RETURN), &stack));
    must(table_add_stack(table, stack, add_frame(table, 0x2000, FRAME_RETURN), &stack));
    must(table_add_stack(table, stack, add_frame(table, leaf, 0), &stack));
    return stack;
}

static uint32_t add_task(struct table *table, const char *comm, uint32_t pid, uint32_t uid) {
    struct table_task task = {.start_ns = pid * NS_PER_MS, .pid = pid, .tid = pid + 1, .uid = uid};
    uint32_t id;

    task.flags = uid ? 0 : TASK_PRIVATE;
    must(table_add_string(table, comm, &task.comm));
    must(table_add_string(table, "web --port 80", &task.cmdline));
    must(table_add_string(table, "/system.slice/web.service", &task.cgroup));
    must(table_add_string(table, "7 1", &task.ancestors));
    must(table_add_task(table, &task, &id));
    return id;
}

static struct table *known_window(uint64_t start_ns) {
    struct table *table = table_new(start_ns, NS_PER_SECOND);
    uint32_t web = add_task(table, "web", 200, 61001), cron = add_task(table, "cron", 100, 0);
    struct table_wait wait = {0xffff888000001000, 12, 0, add_frame(table, 0x9000, 0), cron, 0, 0};
    struct table_spread once = table_spread_of(700, 1), mixed = table_spread_of(50000, 2);
    uint32_t clock, lock, held;

    must(table_add_event(table, "cpu-clock", EVENT_SAMPLED, EVENT_NANOSECONDS, &clock));
    must(table_add_event(table, "lock", EVENT_LOCK, EVENT_NANOSECONDS, &lock));
    must(table_add_string(table, "mmap_lock", &wait.name));
    must(table_add_wait(table, &wait, &held));
    table_spread_merge(&mixed, &once);

    uint32_t hot = add_stack(table, 0x1000, 0x3000), cold = add_stack(table, 0x1100, 0x3400);
    const struct table_row rows[] = {
        {{0, clock, web, hot, 0, 0, 0}, 10, 100000000, {100000000}},
        {{4, clock, web, hot, 0, 1, 0}, 10, 100000000, {100000000}},
        {{9, clock, web, hot, 0, 1, 0}, 10, 100000000, {100000000}},
        {{9, clock, cron, hot, 0, 300, 0}, 1, 10000000, {10000000}},
        {{2, clock, cron, cold, 0, 1, ROW_TRUNCATED}, 9, 89999999, {90000001}},
        {{5, lock, web, cold, held, 0, 0}, 1, 700, {0}},
        {{6, lock, web, hot, held, 0, ROW_ESTIMATED}, 3, 100700, {0}},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        must(table_add_row(table, &rows[i], rows[i].count == 1 ? &once : &mixed));
    must(table_add_counter(table, 3, "lost:cpu-clock", 2));
    must(table_cover(table, start_ns, start_ns + WINDOW_NS));
    table_seal(table);
    return table;
}

struct reading {
    unsigned kept, kinds;
    uint64_t digest, covered_ns;
};

static int read_table(const struct table *table, void *userdata) {
    struct reading *reading = userdata;

    reading->digest += table_digest(table, reading->kept, reading->kinds);
    VECTOR_FOREACH (span, &table->covered)
        reading->covered_ns += span->end_ns - span->start_ns;
    return 0;
}

static void expect_window(struct history *history, uint64_t start_ns, uint64_t span_ns,
                          unsigned kept, unsigned kinds) {
    uint64_t since_ns = start_ns - start_ns % span_ns;
    struct history_request request = {.since_ns = since_ns,
                                      .until_ns = since_ns + span_ns,
                                      .detail = kept & DETAIL_ALL,
                                      .kinds = kinds,
                                      .step_ns = kept & DIGEST_TIME ? NS_PER_SECOND : 0};
    CLEANUP(table_unrefp) struct table *expected = known_window(start_ns);
    struct reading reading = {.kept = kept, .kinds = kinds};
    unsigned damaged;

    assert_int_equal(history_visit(history, &request, read_table, &reading, &damaged), 0);
    assert_int_equal(damaged, 0);
    assert_int_equal(reading.digest, table_digest(expected, kept, kinds));
    assert_int_equal(reading.covered_ns, WINDOW_NS);
}

static uint64_t read_clock(int clock, void *userdata) {
    return WRITTEN_AT_NS;
}

struct store {
    char directory[32], path[64];
};

static struct store make_old_store(void) {
    struct store store = {.directory = "/tmp/profd-format-XXXXXX"};
    sqlite3 *handle;

    assert_non_null(mkdtemp(store.directory));
    snprintf(store.path, sizeof(store.path), "%s/history.db", store.directory);
    assert_int_equal(sqlite3_open(store.path, &handle), SQLITE_OK);
    assert_int_equal(sqlite3_exec(handle, "PRAGMA synchronous = OFF", NULL, NULL, NULL), SQLITE_OK);
    assert_int_equal(sqlite3_exec(handle, format_1_sql, NULL, NULL, NULL), SQLITE_OK);
    assert_int_equal(sqlite3_exec(handle, "PRAGMA journal_mode = WAL", NULL, NULL, NULL),
                     SQLITE_OK);
    sqlite3_close(handle);
    return store;
}

/* Fails if a damaged file was set aside. */
static void remove_store(const struct store *store) {
    assert_int_equal(unlink(store->path), 0);
    assert_int_equal(rmdir(store->directory), 0);
}

static struct history *open_store(const struct store *store) {
    struct history_options options = {
        .state_directory = store->directory,
        .limits = {100 * NS_PER_DAY, GIB, 16 * MIB},
        .read_clock_ns = read_clock,
    };
    struct history *history = NULL;

    must(history_new(&options, &history, NULL));
    return history;
}

/* As it is found, and with all its summaries. */
static void expect_whole(const struct store *store) {
    struct history *history = open_store(store);

    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < ARRAY_SIZE(windows); i++) {
            uint64_t start_ns = WRITTEN_AT_NS - windows[i].age_ns;

            expect_window(history, start_ns, WINDOW_NS, windows[i].kept, ~0U);
            expect_window(history, start_ns, NS_PER_HOUR, DIGEST_LEAF, 1 << EVENT_SAMPLED);
            expect_window(history, start_ns, NS_PER_HOUR, DIGEST_LEAF | DETAIL_CALLERS,
                          1 << EVENT_SAMPLED);
        }
        history_maintain(history);
    }
    history_free(history);
}

static void test_format_1_is_still_read(void **state) {
    struct store store = make_old_store();

    expect_whole(&store);
    remove_store(&store);
}

/* A timer of the child's own keeps to the moment better than its parent could. */
static void convert_until_killed(const struct store *store, uint64_t delay_ns) {
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    pid_t child = fork();
    timer_t timer;
    int status;

    assert_true(child >= 0);
    if (!child) {
        must(timer_create(CLOCK_MONOTONIC, &event, &timer));
        must(timer_settime(timer, 0, &(struct itimerspec){.it_value = timespec_from_ns(delay_ns)},
                           NULL));
        struct history *history = open_store(store);

        history_maintain(history);
        history_free(history);
        raise(SIGKILL);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WTERMSIG(status), SIGKILL);
}

static void test_kills_amid_the_conversion_lose_nothing(void **state) {
    long kills = strtol(getenv("PROFD_KILLS") ?: "20", NULL, 10);
    struct store store = make_old_store();
    uint64_t start_ns = clock_now_ns(CLOCK_MONOTONIC), seed = 1, spans_ns[2];
    struct history *history = open_store(&store);

    /* Half of the kills are aimed at the opening, and half at that and the new summaries. */
    spans_ns[0] = clock_now_ns(CLOCK_MONOTONIC) - start_ns;
    history_maintain(history);
    history_free(history);
    spans_ns[1] = clock_now_ns(CLOCK_MONOTONIC) - start_ns;
    remove_store(&store);

    for (long round = 0; round < kills; round++) {
        store = make_old_store();
        convert_until_killed(&store, 1 + draw(&seed, spans_ns[round % 2]));
        expect_whole(&store);
        remove_store(&store);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_format_1_is_still_read),
        cmocka_unit_test(test_kills_amid_the_conversion_lose_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
