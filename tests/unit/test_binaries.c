#include <fcntl.h>
#include <ftw.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>

#include <cmocka.h>

#include "common/io.h"
#include "daemon/binary/binaries.h"
#include "daemon/binary/jit/jit.h"
#include "daemon/binary/jit/perf_map.h"
#include "daemon/binary/kernel/kallsyms.h"
#include "daemon/binary/shared.h"
#include "daemon/binary/symbol_file.h"

static int make_directory(void **state) {
    *state = strdup("/tmp/profd-test-XXXXXX");
    return *state && mkdtemp(*state) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    return remove(path);
}

static int remove_directory(void **state) {
    AUTO_FREE char *path = *state;

    return nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put_aged(struct cache *cache, const char *directory, uint8_t id, enum cache_kind kind,
                     time_t age_seconds) {
    static const char bytes[99 * KIB];
    struct timespec times[2] = {{.tv_nsec = UTIME_OMIT}, {.tv_sec = time(NULL) - age_seconds}};
    AUTO_CLOSE int fd = open(directory, O_PATH | O_CLOEXEC);
    struct digest digest = {{id}};

    assert_int_equal(cache_put(cache, digest, kind, bytes, sizeof(bytes)), 0);
    assert_int_equal(utimensat(fd, cache_name(digest, kind).text, times, 0), 0);
}

static bool has(struct cache *cache, uint8_t id, enum cache_kind kind) {
    return cache_touch(cache, (struct digest){{id}}, kind);
}

static void test_trim_drops_old_code_before_names(void **state) {
    struct cache *cache;

    assert_int_equal(cache_new(*state, MIB, &cache), 0);
    put_aged(cache, *state, 1, CACHE_SYMBOLS, 9000);
    put_aged(cache, *state, 2, CACHE_CODE, 8000);
    put_aged(cache, *state, 3, CACHE_CODE, 7000);
    put_aged(cache, *state, 4, CACHE_CODE, 6000);
    put_aged(cache, *state, 5, CACHE_RESULT, 0);
    assert_int_equal(cache_disk_bytes(cache), 500 * KIB);
    assert_true(has(cache, 2, CACHE_CODE));

    cache_set_budget(cache, 350 * KIB);
    assert_true(cache_wants_maintenance(cache));
    cache_maintain(cache);
    assert_int_equal(cache_disk_bytes(cache), 300 * KIB);
    assert_false(has(cache, 5, CACHE_RESULT) || has(cache, 3, CACHE_CODE));
    assert_true(has(cache, 1, CACHE_SYMBOLS) && has(cache, 2, CACHE_CODE));
    assert_false(cache_wants_maintenance(cache));
    cache_free(cache);
}

static void test_retention(void **state) {
    struct cache *cache;

    assert_int_equal(cache_new(*state, MIB, &cache), 0);
    put_aged(cache, *state, 1, CACHE_SYMBOLS, 3 * 86400);
    put_aged(cache, *state, 2, CACHE_SYMBOLS, 86400);
    cache_set_retention(cache, 2 * NS_PER_DAY);
    cache_maintain(cache);
    assert_false(has(cache, 1, CACHE_SYMBOLS));
    assert_true(has(cache, 2, CACHE_SYMBOLS));
    cache_free(cache);
}

static void test_unusable_directory_recovers(void **state) {
    AUTO_FREE char *path = NULL;
    struct cache *cache;

    assert_true(asprintf(&path, "%s/cache", (char *)*state) > 0);
    assert_int_equal(mknod(path, S_IFREG | 0600, 0), 0);
    assert_int_equal(cache_new(path, MIB, &cache), 0);
    assert_int_equal(cache_put(cache, (struct digest){{1}}, CACHE_SYMBOLS, "x", 1), 0);
    assert_true(cache_get_error(cache, NULL) && has(cache, 1, CACHE_SYMBOLS));

    assert_int_equal(unlink(path), 0);
    cache_maintain(cache);
    assert_false(cache_get_error(cache, NULL));
    cache_free(cache);
    assert_int_equal(cache_new(path, MIB, &cache), 0);
    assert_true(has(cache, 1, CACHE_SYMBOLS));
    cache_free(cache);
}

static void test_unused_dsos_are_swept(void **state) {
    struct dsos dsos = {.lock = PTHREAD_MUTEX_INITIALIZER};
    struct dso *held = dsos_get(&dsos, (struct digest){{1}}, true);

    dso_unref(dsos_get(&dsos, (struct digest){{2}}, true));
    dsos_sweep(&dsos, UINT64_MAX);
    assert_null(dsos_get(&dsos, (struct digest){{2}}, false));
    assert_ptr_equal(dsos_get(&dsos, (struct digest){{1}}, false), held);
    dso_unref(held);
    dso_unref(held);
    dsos_sweep(&dsos, UINT64_MAX);
    assert_int_equal(dsos.by_digest.count, 0);
    map_release(&dsos.by_digest);
}

static const char *name_at(const struct buffer *table, enum symbol_space space, uint64_t position) {
    struct symbols symbols;
    struct symbol symbol;

    assert_int_equal(symbols_open(&symbols, table->bytes, table->size), 0);
    return symbols_find(&symbols, space, position, &symbol) ? symbol.name : "-";
}

static void test_perf_map_lines(void **state) {
    static const char text[] = "1000 100 old one\nnonsense\n2000 0 empty\n-1 10 negative\n"
                               "0x1080 0x10 new\r\nffffffffffffffff 10 wraps\n3000 8 last";
    static const char earlier[] = "1000 8 replaced\n4000 8 unsampled\n5000 8 first\n";
    static const struct wanted_address wanted[] = {{0x1000}, {0x1088}, {0x2000},    {0x3007},
                                                   {0x5000}, {0x5000}, {UINT64_MAX}};
    CLEANUP(perf_map_search_release) struct perf_map_search search = {0};
    CLEANUP(buffer_release) struct buffer table = {0};

    assert_int_equal(
        perf_map_search_init(&search, (struct address_list){wanted, ARRAY_SIZE(wanted)}), 0);
    assert_int_equal(perf_map_search_text(&search, text, strlen(text)), 0);
    assert_int_equal(perf_map_search_text(&search, earlier, strlen(earlier)), 0);
    assert_int_equal(search.lines_kept, 4);
    assert_int_equal(symbols_builder_write(&search.builder, &table), 0);
    assert_string_equal(name_at(&table, SYMBOL_CODE, 0x5000), "first");
    assert_string_equal(name_at(&table, SYMBOL_CODE, 0x1000), "old one");
    assert_string_equal(name_at(&table, SYMBOL_CODE, 0x1088), "new");
    assert_string_equal(name_at(&table, SYMBOL_CODE, 0x2000), "-");
    assert_string_equal(name_at(&table, SYMBOL_CODE, 0x3007), "last");
    assert_string_equal(name_at(&table, SYMBOL_CODE, UINT64_MAX), "-");
}

static uint64_t write_image_table(unsigned slide, struct buffer *table) {
    CLEANUP(kallsyms_release) struct kallsyms kallsyms = {0};
    AUTO_CLOSE int fd = memfd_create("kallsyms", MFD_CLOEXEC);
    struct kallsyms_group group;

    dprintf(fd,
            "0000000000031000 A runqueues\nffffffff%x000000 T _text\n"
            "ffffffff%x000100 T _raw_spin_lock\nffffffff%x000100 T __lock_text_start\n"
            "ffffffff%x000200 d tasklist_lock\nffffffffc0001000 t work\t[brd]\n",
            slide, slide, slide, slide);
    lseek(fd, 0, SEEK_SET);
    assert_int_equal(kallsyms_read(fd, &kallsyms), 0);
    assert_true(kallsyms_find_group(&kallsyms, "", &group));
    assert_int_equal(kallsyms_write_table(&group, kallsyms_address(&group, "_text"), table), 0);
    return kallsyms_hash(&group, kallsyms_address(&group, "_text"));
}

static void test_kernel_table_is_the_same_for_every_boot(void **state) {
    CLEANUP(buffer_release) struct buffer one = {0}, other = {0};

    assert_int_equal(write_image_table(0x81, &one), write_image_table(0x9c, &other));
    assert_int_equal(one.size, other.size);
    assert_memory_equal(one.bytes, other.bytes, one.size);
    assert_string_equal(name_at(&one, SYMBOL_CODE, 0x1ff), "_raw_spin_lock");
    assert_string_equal(name_at(&one, SYMBOL_CODE, 0x200), "-");
    assert_string_equal(name_at(&one, SYMBOL_DATA, 0x200), "tasklist_lock");
}

static void test_a_burst_of_programs_gives_its_memory_back(void **state) {
    CLEANUP(vector_release) kernel_ranges ranges = {0};

    for (uint64_t i = 0; i < 1000; i++) {
        struct kernel_range range = kernel_program_range(64 * i, 64, "bpf_prog_a");

        range.until_ns = i == 500 ? UINT64_MAX : 1;
        kernel_ranges_insert(&ranges, &range);
    }
    kernel_ranges_forget_unloaded(&ranges, NS_PER_MINUTE);
    assert_in_range(ranges.capacity, 1, 8);
    assert_non_null(kernel_ranges_find(&ranges, 64 * 500, NS_PER_MINUTE));
}

static void test_programs_in_turn_at_one_address(void **state) {
    const uint64_t address = 0xffffffffc0100000;
    CLEANUP(binaries_freep) struct binaries *binaries = NULL;
    CLEANUP(symbol_file_closep) struct symbol_file *file = NULL;
    struct kernel_place place;
    struct symbol symbol;

    assert_int_equal(binaries_new(&(struct binaries_options){.recording = true}, &binaries, NULL),
                     0);
    binaries_kernel_ksymbol(binaries, address, 64, "bpf_prog_a", false, 100);
    binaries_kernel_ksymbol(binaries, address, 64, "bpf_prog_a", true, 200);
    binaries_kernel_ksymbol(binaries, address, 32, "bpf_prog_b", false, 300);
    binaries_kernel_resolve(binaries, address + 8, 250, &place);
    assert_int_equal(place.identity.kind, FILE_UNKNOWN);
    binaries_kernel_resolve(binaries, address + 8, 350, &place);
    assert_string_equal(place.path, "bpf_prog_b");
    binaries_kernel_resolve(binaries, address + 40, 150, &place);
    assert_int_equal(symbol_file_open(binaries, &place.identity, place.path,
                                      &(struct binary_viewer){0}, (struct address_list){0}, &file,
                                      NULL),
                     0);
    assert_true(symbol_file_lookup(file, place.offset, &symbol));
    assert_string_equal(symbol.name, "bpf_prog_a");
    assert_int_equal(symbol.size, 64);
}

#define IN_DIRECTORY(test) cmocka_unit_test_setup_teardown(test, make_directory, remove_directory)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_DIRECTORY(test_trim_drops_old_code_before_names),
        IN_DIRECTORY(test_retention),
        IN_DIRECTORY(test_unusable_directory_recovers),
        cmocka_unit_test(test_unused_dsos_are_swept),
        cmocka_unit_test(test_perf_map_lines),
        cmocka_unit_test(test_kernel_table_is_the_same_for_every_boot),
        cmocka_unit_test(test_a_burst_of_programs_gives_its_memory_back),
        cmocka_unit_test(test_programs_in_turn_at_one_address),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
