/* The BPF tier's tables, in plain memory, filled with this process's own files. */

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include "common/clock.h"
#include "daemon/binary/binaries.h"
#include "daemon/formats/rows.h"
#include "daemon/process/processes.h"
#include "daemon/unwind/publisher.h"

#include <cmocka.h>

#define START_NS NS_PER_HOUR
#define IMAGE_ID 77

struct code {
    uint64_t address;
    const struct rows *rows;
};

struct fixture {
    struct binaries *binaries;
    struct processes *processes;
    struct process *self;
    struct code own;
    struct code cmocka;
    struct publisher_tables tables;
    struct publisher *publisher;
    uint64_t *arenas[PUBLISHED_ARENAS];
};

static struct code load(struct process *process, uint64_t address) {
    CLEANUP(mappings_unrefp) struct mappings *mappings = process_mappings(process);
    struct binary *binary =
        process_binary(process, mappings_find_below(mappings, address), getuid());
    struct code code = {.address = address};

    assert_int_equal(binary_wait(binary, clock_now_ns(CLOCK_MONOTONIC) + NS_PER_MINUTE),
                     BINARY_READY);
    code.rows = binary_rows(binary);
    assert_true(code.rows->count > 0);
    return code;
}

static uint64_t *create_arena(void *userdata, uint32_t number, uint32_t word_count) {
    return ((struct fixture *)userdata)->arenas[number] = calloc(word_count, sizeof(uint64_t));
}

static void destroy_arena(void *userdata, uint32_t number, uint64_t *words, uint32_t word_count) {
    ((struct fixture *)userdata)->arenas[number] = NULL;
    free(words);
}

static size_t most_words(const struct code *code) {
    return code->rows->count * 17 / 16 + 1 + 2 * code->rows->rule_count;
}

/* There is room for the rows of either file, but not of both. */
static int set_up(void **state) {
    struct fixture *fixture = *state = calloc(1, sizeof(*fixture));
    struct publisher_tables *tables = &fixture->tables;
    struct error error;

    assert_int_equal(binaries_new(&(struct binaries_options){0}, &fixture->binaries, &error), 0);
    assert_int_equal(processes_new(fixture->binaries, PROCESSES_LIVE, &fixture->processes), 0);
    assert_int_equal(
        processes_scan(fixture->processes, &(struct process_scope){.pid = getpid()}, &error), 0);
    processes_advance(fixture->processes, clock_now_ns(CLOCK_MONOTONIC));
    fixture->self = processes_find(fixture->processes, getpid(), clock_now_ns(CLOCK_MONOTONIC));
    fixture->own = load(fixture->self, (uintptr_t)load);
    fixture->cmocka = load(fixture->self, (uintptr_t)__builtin_return_address(0));

    tables->mapping_capacity = 8;
    tables->arenas =
        (struct arena_source){create_arena, destroy_arena, fixture,
                              MAX(most_words(&fixture->own), most_words(&fixture->cmocka))};
    tables->buckets = calloc(PUBLISHED_BUCKETS, sizeof(*tables->buckets));
    tables->mappings = calloc(tables->mapping_capacity, sizeof(*tables->mappings));
    return publisher_new(tables, &fixture->publisher);
}

static int tear_down(void **state) {
    struct fixture *fixture = *state;

    publisher_free(fixture->publisher);
    free(fixture->tables.buckets);
    free(fixture->tables.mappings);
    process_unref(fixture->self);
    processes_free(fixture->processes);
    binaries_free(fixture->binaries);
    free(fixture);
    return 0;
}

static const struct published_process *own_slot(const struct fixture *fixture) {
    return fixture->tables.buckets[getpid() % PUBLISHED_BUCKETS].ways;
}

static const struct unwind_rule *
find_rule(const struct fixture *fixture, const struct published_mapping *mapping, uint64_t offset) {
    const struct unwind_row *rows = (const void *)fixture->arenas[mapping->arena];
    struct published_block block;

    assert_true(offset >> mapping->block_bits < mapping->block_count);
    memcpy(&block, rows + mapping->first_block + (offset >> mapping->block_bits), sizeof(block));
    return rows_find(
        &(struct rows){rows + block.first_row,
                       block.row_count,
                       (const void *)(rows + mapping->first_block + mapping->block_count),
                       SIZE_MAX,
                       {0}},
        offset);
}

/* Looks as BPF would. */
static bool can_walk(const struct fixture *fixture, const struct code *code) {
    const struct published_process *slot = own_slot(fixture);

    if (!slot->serial || slot->pid != (uint32_t)getpid() || slot->image_id != IMAGE_ID)
        return false;
    for (size_t i = 0; i < slot->mapping_count; i++) {
        const struct published_mapping *mapping =
            &fixture->tables.mappings[slot->first_mapping + i];

        if (code->address < mapping->start || code->address >= mapping->end)
            continue;
        for (size_t row = 0; row + 1 < code->rows->count; row++) {
            const struct unwind_row *wanted = &code->rows->items[row];

            assert_memory_equal(find_rule(fixture, mapping, wanted->offset),
                                &code->rows->rules[wanted->rule], sizeof(struct unwind_rule));
            assert_memory_equal(find_rule(fixture, mapping, wanted[1].offset - 1),
                                &code->rows->rules[wanted->rule], sizeof(struct unwind_rule));
        }
        return true;
    }
    return false;
}

static void offer(struct fixture *fixture, const struct code *code, uint64_t time_ns) {
    publisher_offer(fixture->publisher, fixture->self, getuid(), IMAGE_ID, code->address, time_ns);
}

static void what_is_in_use_keeps_its_room(void **state) {
    struct fixture *fixture = *state;
    uint32_t serial;

    offer(fixture, &fixture->own, START_NS);
    serial = own_slot(fixture)->serial;
    offer(fixture, &fixture->own, START_NS + 1);
    offer(fixture, &fixture->cmocka, START_NS + 2);
    assert_true(can_walk(fixture, &fixture->own));
    assert_false(can_walk(fixture, &fixture->cmocka));
    assert_int_equal(own_slot(fixture)->serial, serial);
    assert_int_equal(publisher_statistics(fixture->publisher).refusals, 1);
}

static void distrust(struct fixture *fixture, uint64_t now_ns) {
    publisher_distrust(fixture->publisher, getpid(), own_slot(fixture)->generation, now_ns);
}

static void only_a_second_replacement_keeps_a_process_out(void **state) {
    struct fixture *fixture = *state;

    offer(fixture, &fixture->own, START_NS);
    distrust(fixture, START_NS);
    assert_false(can_walk(fixture, &fixture->own));
    offer(fixture, &fixture->own, START_NS + 1);
    publisher_distrust(fixture->publisher, getpid(), own_slot(fixture)->generation - 1,
                       START_NS + 2);
    assert_true(can_walk(fixture, &fixture->own));

    distrust(fixture, START_NS + 3);
    offer(fixture, &fixture->own, START_NS + NS_PER_SECOND);
    assert_false(can_walk(fixture, &fixture->own));
}

static void idle_rows_make_room(void **state) {
    struct fixture *fixture = *state;

    offer(fixture, &fixture->own, START_NS);
    distrust(fixture, START_NS);
    assert_false(can_walk(fixture, &fixture->own));

    offer(fixture, &fixture->cmocka, START_NS + NS_PER_MINUTE);
    assert_true(can_walk(fixture, &fixture->cmocka));
    assert_false(can_walk(fixture, &fixture->own));
    assert_int_equal(publisher_statistics(fixture->publisher).evictions, 1);
}

static void what_is_unused_expires(void **state) {
    struct fixture *fixture = *state;

    offer(fixture, &fixture->own, START_NS);
    publisher_touch(fixture->publisher, getpid(), START_NS + 4 * NS_PER_MINUTE);
    publisher_expire(fixture->publisher, START_NS + 8 * NS_PER_MINUTE);
    assert_true(can_walk(fixture, &fixture->own));

    publisher_expire(fixture->publisher, START_NS + 10 * NS_PER_MINUTE);
    assert_false(can_walk(fixture, &fixture->own));
    assert_int_equal(publisher_statistics(fixture->publisher).rows, 0);
    assert_null(fixture->arenas[0]);
    assert_int_equal(publisher_statistics(fixture->publisher).processes, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(what_is_in_use_keeps_its_room, set_up, tear_down),
        cmocka_unit_test_setup_teardown(only_a_second_replacement_keeps_a_process_out, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(idle_rows_make_room, set_up, tear_down),
        cmocka_unit_test_setup_teardown(what_is_unused_expires, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
