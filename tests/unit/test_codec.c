#include <setjmp.h>
#include <stdarg.h>
#include <zstd.h>

#include <cmocka.h>

#include "daemon/store/codec.h"
#include "daemon/store/thin.h"
#include "daemon/table/merge.h"
#include "tests/unit/random_tables.h"

#define START_NS (1798207200 * NS_PER_SECOND)
#define AUTO_TABLE CLEANUP(table_unrefp) struct table *
#define AUTO_BUFFER CLEANUP(buffer_release) struct buffer

static struct table *decoded(const struct buffer *bytes, struct codec_wishes wishes) {
    struct table *table = NULL;

    assert_int_equal(codec_decode(bytes->bytes, bytes->size, wishes, &table), 0);
    return table;
}

static uint64_t extremes(const struct table *table) {
    uint64_t sum = 0;

    VECTOR_FOREACH (spread, &table->spreads)
        sum += hash_pair(spread->min_ns, spread->max_ns);
    return sum;
}

static void test_round_trip_keeps_every_field(void **state) {
    for (uint64_t round = 0; round < 100; round++) {
        uint64_t seed = round;
        AUTO_TABLE table = random_window(&seed, START_NS, round * round / 2);
        AUTO_BUFFER bytes = {0};

        assert_int_equal(codec_encode(table, 1, &bytes), 0);
        AUTO_TABLE copy = decoded(&bytes, CODEC_EVERYTHING);

        assert_int_equal(table_digest(copy, DIGEST_ALL, ~0U), table_digest(table, DIGEST_ALL, ~0U));
        assert_int_equal(extremes(copy), extremes(table));
        assert_int_equal(copy->covered.count, 1);
        assert_memory_equal(copy->covered.items, table->covered.items, sizeof(struct table_span));
    }
}

static void test_waits_without_locks_keep_their_buckets(void **state) {
    AUTO_TABLE table = table_new(START_NS, NS_PER_SECOND);
    AUTO_BUFFER bytes = {0};
    uint64_t seed = 8;
    uint32_t event;

    must(table_add_event(table, "off-cpu", EVENT_OFF_CPU, EVENT_NANOSECONDS, &event));
    for (int i = 0; i < 600; i++) {
        uint64_t wait_ns = 1 + draw(&seed, UINT64_C(1) << draw(&seed, SPREAD_BUCKETS));
        struct table_row row = {{draw(&seed, 200), event, .cpu = 0}, draw(&seed, 3), wait_ns, {0}};
        /* A spread need not have as many waits as its row. */
        struct table_spread spread = table_spread_of(wait_ns, draw(&seed, 3));

        must(table_add_row(table, &row, &spread));
    }
    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    AUTO_TABLE copy = decoded(&bytes, CODEC_EVERYTHING);

    assert_int_equal(table_digest(copy, DIGEST_ALL, ~0U), table_digest(table, DIGEST_ALL, ~0U));
    VECTOR_FOREACH (spread, &copy->spreads)
        for (size_t i = 0; i < SPREAD_BUCKETS; i++)
            assert_true(!spread->buckets[i] ||
                        (spread->min_ns < 2ULL << i && spread->max_ns >= (1ULL << i) - !i));
}

static void test_asking_for_less_gives_less(void **state) {
    uint64_t seed = 1;
    unsigned sampled = 1 << EVENT_SAMPLED, kept = DIGEST_LEAF | DETAIL_THREAD | DETAIL_PROCESS;
    AUTO_TABLE table = random_window(&seed, START_NS, 5000);
    AUTO_BUFFER bytes = {0};

    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    AUTO_TABLE leaves = decoded(&bytes, (struct codec_wishes){.kinds = sampled, .one_tick = true});

    assert_int_equal(table_digest(leaves, kept, ~0U), table_digest(table, kept, sampled));
    assert_true(leaves->stacks.count <= leaves->frames.count);
    assert_int_equal(leaves->events.count, table->events.count);
}

static bool is_in_first_cgroup(const struct table *table, const struct table_task *task,
                               const void *userdata) {
    return strcmp(table_string(table, task->cgroup), "/a.slice") == 0;
}

static size_t rows_in_first_cgroup(const struct table *table) {
    size_t count = 0;

    VECTOR_FOREACH (row, &table->rows)
        count += is_in_first_cgroup(table, &table->tasks.items[row->key.task], NULL);
    return count;
}

static void test_a_busy_program_can_be_read_alone(void **state) {
    struct codec_wishes wishes = CODEC_EVERYTHING;
    uint64_t seed = 7;
    AUTO_TABLE table = random_window(&seed, START_NS, 40000);
    AUTO_BUFFER bytes = {0};

    wishes.tasks.passes = is_in_first_cgroup;
    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    AUTO_TABLE whole = decoded(&bytes, CODEC_EVERYTHING);
    AUTO_TABLE some = decoded(&bytes, wishes);

    assert_int_equal(table_digest(whole, DIGEST_ALL, ~0U), table_digest(table, DIGEST_ALL, ~0U));
    assert_in_range(some->rows.count, 1, whole->rows.count - 1);
    assert_int_equal(some->rows.count, rows_in_first_cgroup(whole));
    assert_int_equal(some->rows.count, rows_in_first_cgroup(some));
}

static void test_each_kind_can_be_read_alone(void **state) {
    uint64_t seed = 6;
    AUTO_TABLE table = random_window(&seed, START_NS, 2000);
    AUTO_BUFFER bytes = {0};

    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    for (unsigned kinds = 1; kinds < 1U << EVENT_KIND_COUNT; kinds <<= 1) {
        AUTO_TABLE copy = decoded(&bytes, (struct codec_wishes){DETAIL_ALL, .kinds = kinds});

        assert_int_equal(table_digest(copy, DIGEST_ALL, ~0U),
                         table_digest(table, DIGEST_ALL, kinds));
        assert_true(copy->stacks.count < table->stacks.count);
    }
}

static bool has_pid(const struct table *table, const struct table_task *task, const void *pid) {
    return task->pid == *(const uint32_t *)pid;
}

static void test_a_block_without_a_wanted_task_gives_all_but_rows(void **state) {
    uint64_t seed = 5;
    AUTO_TABLE table = random_window(&seed, START_NS, 500);
    uint32_t pid = table->tasks.items[table->tasks.count - 1].pid;
    struct codec_wishes wishes = CODEC_EVERYTHING;
    AUTO_BUFFER bytes = {0};

    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    wishes.tasks = (struct task_test){has_pid, &pid};
    AUTO_TABLE with = decoded(&bytes, wishes);
    pid = UINT32_MAX;
    AUTO_TABLE without = decoded(&bytes, wishes);

    assert_int_equal(table_digest(with, DIGEST_ALL, ~0U), table_digest(table, DIGEST_ALL, ~0U));
    assert_int_equal(without->rows.count, 0);
    assert_int_equal(without->events.count, table->events.count);
    assert_true(table->counters.count > 0);
    assert_int_equal(without->counters.count, table->counters.count);
    assert_memory_equal(without->covered.items, table->covered.items, sizeof(struct table_span));
}

static void test_no_flipped_bit_changes_the_answer(void **state) {
    uint64_t seed = 2;
    AUTO_TABLE table = random_window(&seed, START_NS, 30);
    AUTO_BUFFER bytes = {0};

    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    for (size_t at = 0; at < bytes.size; at++) {
        AUTO_TABLE copy = NULL;

        assert_int_equal(codec_decode(bytes.bytes, at, CODEC_EVERYTHING, &copy), -EBADMSG);
        bytes.bytes[at] ^= 1 << at % 7;
        if (codec_decode(bytes.bytes, bytes.size, CODEC_EVERYTHING, &copy) == 0)
            assert_int_equal(table_digest(copy, DIGEST_ALL, ~0U),
                             table_digest(table, DIGEST_ALL, ~0U));
        bytes.bytes[at] ^= 1 << at % 7;
    }
}

static int decode_with_section(const struct buffer *bytes, uint8_t tag) {
    char raw[65536] = {(char)tag, 0}, packed[65536];
    size_t head = ZSTD_findFrameCompressedSize(bytes->bytes, bytes->size);
    size_t size = ZSTD_decompress(raw + 2, sizeof(raw) - 2, bytes->bytes, head);
    AUTO_TABLE table = NULL;

    assert_false(ZSTD_isError(size));
    size = ZSTD_compress(packed, sizeof(packed), raw, size + 2, 1);
    memcpy(packed + size, bytes->bytes + head, bytes->size - head);
    return codec_decode(packed, size + bytes->size - head, CODEC_EVERYTHING, &table);
}

static void test_only_optional_sections_are_skipped(void **state) {
    uint64_t seed = 3;
    AUTO_TABLE table = random_window(&seed, START_NS, 30);
    AUTO_BUFFER bytes = {0};

    assert_int_equal(codec_encode(table, 1, &bytes), 0);
    assert_int_equal(decode_with_section(&bytes, SECTION_FIRST_OPTIONAL), 0);
    assert_int_equal(decode_with_section(&bytes, SECTION_FIRST_OPTIONAL - 1), -EBADMSG);
}

static void test_thinning_keeps_totals_and_leaves(void **state) {
    uint64_t seed = 4;
    AUTO_TABLE window = random_window(&seed, START_NS, 20000);
    AUTO_TABLE table = table_new(START_NS, NS_PER_HOUR);

    assert_int_equal(table_merge(table, window, NULL), 0);
    for (uint64_t threshold = 4; threshold < 2000; threshold *= 4) {
        size_t stacks = table->stacks.count;

        assert_int_equal(table_thin(&table, threshold), 0);
        assert_true(table->stacks.count < stacks);
        assert_int_equal(table_digest(table, DIGEST_LEAF, ~0U),
                         table_digest(window, DIGEST_LEAF, ~0U));
    }
    assert_int_equal(table->dropped, DETAIL_CALLERS | DETAIL_PROCESS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_round_trip_keeps_every_field),
        cmocka_unit_test(test_waits_without_locks_keep_their_buckets),
        cmocka_unit_test(test_asking_for_less_gives_less),
        cmocka_unit_test(test_a_busy_program_can_be_read_alone),
        cmocka_unit_test(test_each_kind_can_be_read_alone),
        cmocka_unit_test(test_a_block_without_a_wanted_task_gives_all_but_rows),
        cmocka_unit_test(test_no_flipped_bit_changes_the_answer),
        cmocka_unit_test(test_only_optional_sections_are_skipped),
        cmocka_unit_test(test_thinning_keeps_totals_and_leaves),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
