#include "daemon/binary/binaries.h"

#include <fcntl.h>

#include "common/io.h"
#include "daemon/binary/jit/jit.h"
#include "daemon/binary/kernel/running.h"

#define DSO_IDLE_NS (60 * NS_PER_SECOND)
#define SWEEP_NS (10 * NS_PER_SECOND)
#define TOUCH_NS (10 * NS_PER_MINUTE)

static struct digest make_epoch(bool recording) {
    CLEANUP(buffer_release) struct buffer boot_id = {0};

    if (recording || io_read_file(AT_FDCWD, BOOT_ID_PATH, KIB, &boot_id) < 0)
        return DIGEST("epoch", PART_U64(clock_now_ns(CLOCK_REALTIME)));
    return DIGEST("epoch", PART_TEXT(boot_id.bytes));
}

static char *find_debug_directory(void) {
    const char *chosen = getenv("PERF_BUILDID_DIR"), *home = getenv("HOME");
    char *path;

    if (chosen && *chosen)
        return strdup(chosen);
    return home && asprintf(&path, "%s/.debug", home) >= 0 ? path : NULL;
}

int binaries_new(const struct binaries_options *options, struct binaries **out,
                 struct error *error) {
    CLEANUP(binaries_freep) struct binaries *binaries = calloc(1, sizeof(*binaries));
    uint64_t budget_bytes = options->disk_budget_bytes ? options->disk_budget_bytes : GIB / 2;

    if (!binaries)
        return error_set(error, -ENOMEM, "%m");
    binaries->recording = options->recording;
    binaries->epoch = make_epoch(options->recording);
    binaries->debug_directory = options->recording ? find_debug_directory() : NULL;
    pthread_mutex_init(&binaries->memos.lock, NULL);
    pthread_mutex_init(&binaries->dsos.lock, NULL);
    pthread_mutex_init(&binaries->problems.lock, NULL);
    pthread_mutex_init(&binaries->copying.lock, NULL);
    pthread_cond_init(&binaries->copying.ended, NULL);
    readers_init(&binaries->readers);
    roots_init(&binaries->roots, options->symfs);
    if (loader_new(&binaries->loader) < 0 ||
        cache_new(options->cache_directory, budget_bytes, &binaries->cache) < 0 ||
        jits_new(binaries) < 0 || kernel_new(binaries) < 0)
        return error_set(error, -ENOMEM, "%m");
    kernel_retry(binaries->kernel);
    *out = TAKE_PTR(binaries);
    return 0;
}

struct binaries *binaries_free(struct binaries *binaries) {
    if (!binaries)
        return NULL;
    jits_stop(binaries->jits);
    /* A loader that is stuck may wake up at any time, and then needs all of this. */
    if (!loader_free(binaries->loader))
        return NULL;
    kernel_free(binaries->kernel);
    dsos_sweep(&binaries->dsos, UINT64_MAX);
    map_release(&binaries->dsos.by_digest);
    map_release(&binaries->copying.stamps);
    jits_free(binaries->jits);
    cache_free(binaries->cache);
    readers_release(&binaries->readers);
    vector_release(&binaries->problems.all);
    free(binaries->debug_directory);
    free(binaries);
    return NULL;
}

/* Keeps the entries of files that are still mapped at the young end of the cache. */
static void touch_dso(struct dso *dso, void *userdata) {
    for (enum cache_kind kind = 0; kind < CACHE_KIND_COUNT; kind++)
        cache_touch(userdata, dso->digest, kind);
}

static void tidying_run(struct loader_job *job) {
    struct binaries *binaries = (struct binaries *)job;

    if (monotonic_ns() >= binaries->next_touch_ns) {
        binaries->next_touch_ns = monotonic_ns() + TOUCH_NS;
        dsos_visit(&binaries->dsos, touch_dso, binaries->cache);
        kernel_touch(binaries->kernel);
    }
    readers_sweep(&binaries->readers);
    kernel_retry(binaries->kernel);
    if (cache_wants_maintenance(binaries->cache))
        cache_maintain(binaries->cache);
}

static void tidying_destroy(struct loader_job *job) {
    ((struct binaries *)job)->is_tidying = false;
}

static void page_out_dso(struct dso *dso, void *userdata) {
    if (dso->has_rows)
        blob_page_out(&dso->rows_blob);
}

static void poll_dso(struct dso *dso, void *has_generated_code) {
    *(bool *)has_generated_code |= dso->jit != NULL;
    jit_poll(dso, NULL);
}

bool binaries_tick(struct binaries *binaries) {
    const struct kernel_image *image = binaries->kernel->image;
    uint64_t now_ns = monotonic_ns();
    bool sweeping = now_ns >= binaries->next_sweep_ns, has_generated_code = false;

    dsos_visit(&binaries->dsos, poll_dso, &has_generated_code);
    if (sweeping) {
        binaries->next_sweep_ns = now_ns + SWEEP_NS;
        dsos_visit(&binaries->dsos, page_out_dso, NULL);
        if (image)
            blob_page_out(&image->blob);
        /* A recording's dsos hold the only note of where its files were found. */
        if (!binaries->recording) {
            dsos_sweep(&binaries->dsos, now_ns - MIN(now_ns, DSO_IDLE_NS));
            kernel_forget_unloaded(binaries->kernel, now_ns);
        }
    }
    if (now_ns < binaries->next_touch_ns && !readers_have_parked(&binaries->readers) &&
        !cache_wants_maintenance(binaries->cache) &&
        !(sweeping && !binaries->recording && kernel_lacks_symbols(binaries->kernel, NULL)))
        return has_generated_code;
    if (atomic_exchange(&binaries->is_tidying, true))
        return true;
    binaries->tidying = (struct loader_job){.run = tidying_run, .destroy = tidying_destroy};
    loader_submit(binaries->loader, &binaries->tidying);
    return true;
}

uint64_t binaries_disk_bytes(struct binaries *binaries) {
    return cache_disk_bytes(binaries->cache);
}

void binaries_set_disk_budget(struct binaries *binaries, uint64_t bytes) {
    cache_set_budget(binaries->cache, bytes);
}

void binaries_set_retention(struct binaries *binaries, uint64_t retention_ns) {
    cache_set_retention(binaries->cache, retention_ns);
}

static void add_usage(struct dso *dso, void *userdata) {
    struct binaries_status *usage = userdata;

    if (dso->has_rows) {
        usage->files++;
        usage->mapped_bytes += dso->rows_blob.size;
    }
}

bool binaries_should_retry_reader(struct binaries *binaries, int result, unsigned attempt) {
    return readers_should_retry(&binaries->readers, result, attempt);
}

void binaries_status(struct binaries *binaries, const struct binary_viewer *viewer,
                     struct binaries_status *status) {
    *status = (struct binaries_status){0};
    status->has_kernel_symbols =
        !kernel_lacks_symbols(binaries->kernel, &status->kernel_symbols_reason);
    problems_list(&binaries->problems, viewer, NULL, &status->problems);
    if (!viewer->sees_all)
        return;
    dsos_visit(&binaries->dsos, add_usage, status);
    status->cache_bytes = cache_disk_bytes(binaries->cache);
    cache_get_error(binaries->cache, &status->cache_error);
    status->stalled = loader_count_older(binaries->loader, 3 * STALL_NS);
    status->reader_failures = binaries->readers.failures;
}
