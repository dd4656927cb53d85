/* The versions of generated code, in a process that keeps moving on to new addresses. */

#include <setjmp.h>
#include <stdarg.h>

#include "common/clock.h"
#include "daemon/binary/jit/versions.h"

#include <cmocka.h>

#define ROOM (1 << 20)
#define FUNCTIONS 300000
#define BASE UINT64_C(0x100000000000)
#define STRIDE (8 * KIB)
#define STEP_NS (10 * NS_PER_MS)

/* Returns its offset. */
static uint64_t add(struct versions *versions, uint64_t address, uint64_t from_ns) {
    struct generated_function function = {address, 64, from_ns, from_ns / STEP_NS};

    assert_int_equal(versions_add(versions, &function), 0);
    return function.start;
}

static void test_old_addresses_take_little_room_and_keep_their_names(void **state) {
    _Atomic int64_t room = ROOM;
    struct versions versions = {&room, .lock = PTHREAD_MUTEX_INITIALIZER};
    uint64_t now_ns = 0;

    for (uint64_t i = 0; i < FUNCTIONS; i++) {
        assert_int_equal(add(&versions, BASE + i * STRIDE, now_ns += STEP_NS), BASE + i * STRIDE);
        assert_true(room > ROOM - ROOM / 20);
    }
    for (uint64_t i = 0; i < FUNCTIONS; i += 997) {
        uint64_t address = BASE + i * STRIDE, offset = add(&versions, address, now_ns += STEP_NS);

        assert_int_equal(offset, address | UINT64_C(1) << VERSION_SHIFT);
        assert_int_equal(versions_offset(&versions, address + 8, now_ns), offset + 8);
        assert_int_equal(versions_offset(&versions, address + 8, now_ns - 1), address + 8);
        assert_int_equal(versions_offset(&versions, address + STRIDE, now_ns), address + STRIDE);
    }
    /* Pages with a later version outlast any number of new ones. */
    for (uint64_t i = FUNCTIONS; i < FUNCTIONS + FUNCTIONS / 10; i++)
        add(&versions, BASE + i * STRIDE, now_ns += STEP_NS);
    assert_int_equal(versions_offset(&versions, BASE, now_ns), BASE | UINT64_C(1) << VERSION_SHIFT);
    versions_clear(&versions);
    assert_int_equal(room, ROOM);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_old_addresses_take_little_room_and_keep_their_names)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
