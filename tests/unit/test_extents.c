#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>

#include "common/hash.h"
#include "daemon/unwind/extents.h"

#include <cmocka.h>

#define CAPACITY 1000

static uint32_t longest_free_run(const bool *used) {
    uint32_t longest = 0;
    uint32_t run = 0;

    for (size_t i = 0; i < CAPACITY; i++) {
        run = used[i] ? 0 : run + 1;
        longest = MAX(longest, run);
    }
    return longest;
}

static void mark(bool *used, struct extent extent, bool value) {
    assert_in_range(extent.first + extent.count, 0, CAPACITY);
    for (uint32_t i = extent.first; i < extent.first + extent.count; i++) {
        assert_int_not_equal(used[i], value);
        used[i] = value;
    }
}

static void extents_never_overlap_and_fail_only_without_room(void **state) {
    struct extents extents = {.capacity = CAPACITY};
    struct extent held[32] = {0};
    bool used[CAPACITY] = {0};
    unsigned refusals = 0;

    for (uint64_t step = 0; step < 5000; step++) {
        struct extent *extent = &held[hash_pair(1, step) % ARRAY_SIZE(held)];
        uint32_t count = 1 + hash_pair(2, step) % 100;
        bool fits;

        mark(used, *extent, false);
        extents_return(&extents, *extent);
        *extent = (struct extent){0};
        fits = longest_free_run(used) >= count;
        assert_int_equal(extents_take(&extents, count, extent), fits ? 0 : -ENOSPC);
        assert_int_equal(extent->count, fits ? count : 0);
        mark(used, *extent, true);
        refusals += !fits;
    }
    assert_in_range(refusals, 100, 4900);
    for (size_t i = 0; i < ARRAY_SIZE(held); i++)
        extents_return(&extents, held[i]);
    assert_int_equal(extents.used, 0);
    assert_int_equal(extents_take(&extents, CAPACITY, &held[0]), 0);
    vector_release(&extents.taken);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(extents_never_overlap_and_fail_only_without_room),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
