#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>

#include "common/cleanup.h"
#include "common/hash.h"
#include "common/protocol/packed.h"
#include "daemon/formats/facts.h"
#include "daemon/formats/rows.h"
#include "daemon/formats/symbols.h"

static void add(struct symbols_builder *builder, const char *name, uint64_t start, uint64_t size,
                uint32_t rank) {
    assert_int_equal(
        symbols_builder_add(builder, SYMBOL_CODE, &(struct symbol){name, start, size}, rank), 0);
}

static struct symbols finish(struct symbols_builder *builder, struct buffer *table) {
    struct symbols symbols;

    assert_int_equal(symbols_builder_write(builder, table), 0);
    assert_int_equal(symbols_open(&symbols, table->bytes, table->size), 0);
    return symbols;
}

static const char *name_at(const struct symbols *symbols, uint64_t position) {
    struct symbol symbol;

    return symbols_find(symbols, SYMBOL_CODE, position, &symbol) ? symbol.name : "(none)";
}

static void test_nested_symbol_leaves_the_outer_its_bounds(void **state) {
    CLEANUP(symbols_builder_release) struct symbols_builder builder = {0};
    CLEANUP(buffer_release) struct buffer table = {0};
    struct symbol symbol;

    add(&builder, "outer", 100, 100, 0);
    add(&builder, "inner", 120, 10, 0);
    struct symbols symbols = finish(&builder, &table);

    assert_string_equal(name_at(&symbols, 99), "(none)");
    assert_string_equal(name_at(&symbols, 129), "inner");
    assert_string_equal(name_at(&symbols, 200), "(none)");
    assert_true(symbols_find(&symbols, SYMBOL_CODE, 130, &symbol));
    assert_string_equal(symbol.name, "outer");
    assert_int_equal(symbol.start, 100);
    assert_int_equal(symbol.size, 100);
    assert_false(symbols_find(&symbols, SYMBOL_DATA, 130, &symbol));
}

static void test_sizeless_symbols_reach_the_next(void **state) {
    CLEANUP(symbols_builder_release) struct symbols_builder builder = {0};
    CLEANUP(buffer_release) struct buffer table = {0};

    add(&builder, "last", UINT64_MAX - 10, 0, 0);
    add(&builder, "second", 0x2000, 8, 0);
    add(&builder, "first", 0x10, 0, 0);
    struct symbols symbols = finish(&builder, &table);

    assert_string_equal(name_at(&symbols, 0x1fff), "first");
    assert_string_equal(name_at(&symbols, 0x2008), "(none)");
    assert_string_equal(name_at(&symbols, UINT64_MAX - 1), "last");
}

static void test_overlaps_match_painting_byte_by_byte(void **state) {
    enum {
        SPACE = 300,
        COUNT = 60,
        RANKS = 3
    };

    for (uint64_t seed = 1; seed <= 50; seed++) {
        CLEANUP(symbols_builder_release) struct symbols_builder builder = {0};
        CLEANUP(buffer_release) struct buffer table = {0};
        const char *owner[SPACE] = {0};
        uint32_t owner_rank[SPACE] = {0};
        char names[COUNT][8];

        for (unsigned i = 0; i < COUNT; i++) {
            uint64_t bits = hash_pair(seed, i), start = bits % 260, size = 1 + (bits >> 16) % 40;
            uint32_t rank = (bits >> 32) % RANKS;

            snprintf(names[i], sizeof(names[i]), "f%u", i);
            add(&builder, names[i], start, size, rank);
            for (uint64_t at = start; at < start + size; at++) {
                if (rank >= owner_rank[at]) {
                    owner[at] = names[i];
                    owner_rank[at] = rank;
                }
            }
        }
        struct symbols symbols = finish(&builder, &table);
        for (uint64_t at = 0; at < SPACE; at++)
            assert_string_equal(name_at(&symbols, at), owner[at] ?: "(none)");
    }
}

static void test_damaged_tables_do_not_open(void **state) {
    CLEANUP(symbols_builder_release) struct symbols_builder builder = {0};
    CLEANUP(buffer_release) struct buffer table = {0};
    struct rows rows;

    add(&builder, "name", 1, 1, 0);
    struct symbols symbols = finish(&builder, &table);

    for (size_t size = 0; size < table.size; size++)
        assert_int_equal(symbols_open(&symbols, table.bytes, size), -EBADMSG);
    assert_int_equal(rows_open(&rows, table.bytes, table.size), -EBADMSG);
    table.bytes[table.size - 1] = 'x';
    assert_int_equal(symbols_open(&symbols, table.bytes, table.size), -EBADMSG);
}

static void test_debuglink_cannot_name_a_path(void **state) {
    CLEANUP(buffer_release) struct buffer table = {0};
    struct facts facts = {.debuglink = "../../etc/passwd"};

    assert_int_equal(facts_write(&facts, &table), 0);
    assert_int_equal(facts_open(&facts, table.bytes, table.size), -EBADMSG);
}

static void test_rule_holds_until_the_next_row(void **state) {
    CLEANUP(buffer_release) struct buffer table = {0};
    struct unwind_rule rules[] = {{.kind = UNWIND_GAP}, {.kind = UNWIND_PLAIN, .offset = 24}};
    struct unwind_row items[] = {{0x10, 1}, {0x20, 2}, {0x30, 0}};
    struct rows rows = {items, ARRAY_SIZE(items), rules, ARRAY_SIZE(rules), {-1, 7}};

    assert_int_equal(rows_write(&rows, &table), 0);
    assert_int_equal(rows_open(&rows, table.bytes, table.size), 0);
    assert_int_equal(rows.stamp.value, 7);
    assert_int_equal(rows_find(&rows, 0xf)->kind, UNWIND_GAP);
    assert_int_equal(rows_find(&rows, 0x1f)->offset, 24);
    assert_int_equal(rows_find(&rows, 0x20)->kind, UNWIND_GAP);
    assert_int_equal(rows_find(&rows, UINT64_C(0x100000010))->kind, UNWIND_GAP);
    for (uint64_t offset = 0; offset <= 0x40; offset++)
        for (uint32_t hint = 0; hint <= ARRAY_SIZE(items) + 1; hint++)
            assert_ptr_equal(rows_find_again(&rows, offset, &(uint32_t){hint}),
                             rows_find(&rows, offset));
}

static void test_names_cannot_break_a_listing(void **state) {
    CLEANUP(buffer_release) struct buffer packed = {0};
    struct listing_line line = {
        .jumps_inside = true,
        .text = "jmp",
        .reference = "a\tb\nc",
        .inlined = "",
        .counts = (struct amount[]){{0}, {3, UINT64_MAX}},
    };
    struct amount counts[2] = {0};

    packed_listing_line(&(struct packed){.out = &packed}, &line, 2);
    struct packed rest = {.rest = packed.bytes};
    line = (struct listing_line){.counts = counts};
    assert_true(packed_listing_line(&rest, &line, 2));
    assert_true(line.jumps_inside);
    assert_int_equal(line.target, 0);
    assert_string_equal(line.reference, "a\\x09b\\x0ac");
    assert_int_equal(line.counts[1].period, UINT64_MAX);
    assert_false(packed_listing_line(&rest, &line, 2));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nested_symbol_leaves_the_outer_its_bounds),
        cmocka_unit_test(test_sizeless_symbols_reach_the_next),
        cmocka_unit_test(test_overlaps_match_painting_byte_by_byte),
        cmocka_unit_test(test_damaged_tables_do_not_open),
        cmocka_unit_test(test_debuglink_cannot_name_a_path),
        cmocka_unit_test(test_rule_holds_until_the_next_row),
        cmocka_unit_test(test_names_cannot_break_a_listing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
