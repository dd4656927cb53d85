/* What a store shows as time passes: levels, summaries, retention and steps of the clock. */

#include "daemon/table/outline.h"
#include "tests/unit/history_world.h"

#define BUSY_ROWS 4000

/* Enough for everything, but not so much that minutes are kept for days. */
static void leave_less_room(struct world *world) {
    restart(world);
    world->limits.max_disk_bytes = 6 * status_of(world).disk_bytes;
    history_set_limits(world->history, &world->limits);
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

static unsigned tables_for_callers(struct world *world, uint64_t since_ns) {
    return expect_between(world, since_ns, UINT64_MAX, DIGEST_LEAF | DETAIL_CALLERS, SAMPLED)
        .tables;
}

static void test_callers_are_read_by_the_hour(void **state) {
    struct world *world = *state;

    run_for(world, 2 * NS_PER_HOUR, NS_PER_MINUTE, 10);
    let_pass(world, NS_PER_MINUTE);
    assert_int_equal(tables_for_callers(world, 0), 2);
    assert_int_equal(tables_for_callers(world, START_NS + 55 * NS_PER_MINUTE), 5 + 1);
    restart(world);
    assert_int_equal(tables_for_callers(world, 0), 2);

    add_window(world, START_NS, 10);
    assert_int_equal(tables_for_callers(world, 0), 2 + 1);
    let_pass(world, 9 * NS_PER_DAY);
    assert_int_equal(tables_for_callers(world, 0), 2 + 1);

    run_sql(world, "UPDATE payloads SET bytes = x'00' WHERE id IN "
                   "(SELECT id FROM blocks WHERE summary = 2)");
    assert_int_equal(tables_for_callers(world, 0), 12 + 1);
    let_pass(world, NS_PER_MINUTE);
    assert_int_equal(tables_for_callers(world, 0), 2 + 1);

    /* Each hour is left with a block and a summary, and so is the late window. */
    world->limits.retention_ns = 100 * NS_PER_DAY;
    restart(world);
    let_pass(world, 31 * NS_PER_DAY);
    assert_int_equal(status_of(world).blocks, 2 * (2 + 1));
    assert_int_equal(tables_for_callers(world, 0), 2 + 1);
}

static void test_stack_summaries_keep_within_memory(void **state) {
    struct world *world = *state;

    /* A roll-up may take 4 MiB: too little for the first ten minutes, or for all the others. */
    world->limits.max_memory_bytes = 4 * MIB;
    restart(world);
    run_for(world, 10 * NS_PER_MINUTE, 5 * NS_PER_MINUTE, 30000);
    run_for(world, 40 * NS_PER_MINUTE, 5 * NS_PER_MINUTE, 9000);
    let_pass(world, NS_PER_HOUR);
    assert_in_range(tables_for_callers(world, 0), 2 + 2, 2 + 4);
}

static void test_busy_minutes_have_summaries(void **state) {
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
    assert_int_equal(status_of(world).blocks, 3 + 2 + 1);
    expect_all(world, KEPT_BY_MINUTES);
}

struct outline_sums {
    uint64_t tick_ns; /* to which times are rounded */
    uint64_t sum, rows, coarsest_ns;
};

/* Sums what an outline must keep exactly: the weight by time, kind, command and reason. */
static int sum_outline(const struct table *table, void *userdata) {
    struct outline_sums *sums = userdata;

    VECTOR_FOREACH (row, &table->rows) {
        unsigned kind = table->events.items[row->key.event].kind;
        const char *comm = table_string(table, table->tasks.items[row->key.task].comm);
        uint64_t key = hash_pair(table_tick_start_ns(table, row->key.tick) / sums->tick_ns,
                                 kind << 8 | table->waits.items[row->key.wait].reason);

        if (OUTLINE_KINDS >> kind & 1)
            sums->sum += hash_pair(key, hash_bytes(comm, strlen(comm))) * row->weight;
    }
    sums->rows += table->rows.count;
    sums->coarsest_ns = MAX(sums->coarsest_ns, table->tick_ns);
    return 0;
}

static void expect_outline(struct world *world, uint64_t tick_ns) {
    struct history_request request = {.until_ns = UINT64_MAX,
                                      .detail = DETAIL_CALLERS,
                                      .kinds = OUTLINE_KINDS,
                                      .step_ns = NS_PER_SECOND};
    struct outline_sums whole = {.tick_ns = tick_ns}, outline = whole;
    unsigned damaged;

    must(history_visit(world->history, &request, sum_outline, &whole, &damaged));
    request.outline = true;
    must(history_visit(world->history, &request, sum_outline, &outline, &damaged));
    assert_int_equal(outline.sum, whole.sum);
    assert_int_equal(outline.coarsest_ns, tick_ns);
    assert_true(outline.rows && outline.rows < whole.rows);
}

static void test_an_outline_is_as_fine_as_its_blocks(void **state) {
    struct world *world = *state;

    run_for(world, 2 * NS_PER_MINUTE, WINDOW_NS, BUSY_ROWS);
    let_pass(world, WINDOW_NS);
    expect_outline(world, NS_PER_SECOND);
    let_pass(world, 20 * NS_PER_MINUTE);
    expect_outline(world, NS_PER_MINUTE);
    let_pass(world, 9 * NS_PER_DAY);
    expect_outline(world, 10 * NS_PER_MINUTE);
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
        struct history_request request = {.since_ns = START_NS + round * 5 * WINDOW_NS,
                                          .until_ns = UINT64_MAX,
                                          .detail = round % 2 ? DETAIL_PROCESS : 0,
                                          .kinds = SAMPLED};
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
        assert_true(status_of(world).disk_bytes + world->cache_bytes <= limit_bytes);
    }
    struct seen seen = look(world, DIGEST_LEAF, ~0U);

    assert_in_range(world->cache_bytes, limit_bytes / 4, limit_bytes / 3);
    assert_in_range(seen.earliest_ns, START_NS + 1, world->now_ns - 6 * NS_PER_HOUR);
    assert_true(seen.has_other && (seen.dropped & DETAIL_CALLERS));
    assert_int_equal(expect_between(world, seen.earliest_ns, UINT64_MAX, DIGEST_LEAF, ~0U).digest,
                     seen.digest);
    assert_int_equal(look(world, DIGEST_LEAF, SAMPLED).earliest_ns, seen.earliest_ns);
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
    assert_int_equal(status_of(world).memory_bytes, 0);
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
        struct seen seen = {
            .request = {.until_ns = watcher->until_ns, .detail = detail, .kinds = SAMPLED},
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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(test_recent_history_is_exact),
        TEST(test_roll_ups_preserve_totals),
        TEST(test_long_spans_read_summaries),
        TEST(test_callers_are_read_by_the_hour),
        TEST(test_stack_summaries_keep_within_memory),
        TEST(test_busy_minutes_have_summaries),
        TEST(test_an_outline_is_as_fine_as_its_blocks),
        TEST(test_lanes_share_out_what_one_visitor_would_see),
        TEST(test_retention_by_age),
        TEST(test_the_disk_limit_coarsens_and_then_evicts_the_oldest),
        TEST(test_a_leap_of_the_clock_expires_nothing_at_first),
        TEST(test_a_leap_is_believed_after_a_day),
        TEST(test_a_step_back_keeps_both_passes),
        TEST(test_a_suspend_counts_towards_age),
        TEST(test_visits_see_each_sample_once_while_it_moves),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
