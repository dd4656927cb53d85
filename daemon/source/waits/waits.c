/*
 * Loads and attaches the wait tracer. The programs are loaded when they are first wanted and stay
 * until the end, so decoders need no lock to reach their totals; only the links come and go.
 */

#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <sys/sysinfo.h>

#include "common/log.h"
#include "common/size.h"
#include "daemon/binary/binaries.h"
#include "daemon/source/kernel_btf.h"
#include "daemon/source/waits/adopt.h"
#include "daemon/source/waits/waits_private.h"

#include "bpf/waits.skel.h"

/* Threads that can be followed at once. */
#define WAITERS_BASE 16384
#define WAITERS_PER_GIB 256
/* Kept ready for threads that start before a worker has made more. */
#define WAITERS_SPARE_MIN 1024

int waits_new(const struct waits_config *config, struct waits **waits) {
    CLEANUP(waits_freep) struct waits *made = calloc(1, sizeof(*made));

    if (!made)
        return -ENOMEM;
    made->config = *config;
    made->cpu_count = config->cpu_count;
    pthread_mutex_init(&made->mutex, NULL);
    pthread_mutex_init(&made->scan_mutex, NULL);
    made->sleeps = sleeps_new();
    made->drains_ns = malloc(made->cpu_count * sizeof(*made->drains_ns));
    if (!made->sleeps || !made->drains_ns)
        return -ENOMEM;
    memset(made->drains_ns, 0xff, made->cpu_count * sizeof(*made->drains_ns));
    *waits = TAKE_PTR(made);
    return 0;
}

void waits_free(struct waits *waits) {
    if (!waits)
        return;
    mapped_arrays_release(&waits->mapped);
    waits_bpf__destroy(waits->programs);
    sleeps_free(waits->sleeps);
    vector_release(&waits->early_wakes);
    free(waits->drains_ns);
    pthread_mutex_destroy(&waits->scan_mutex);
    pthread_mutex_destroy(&waits->mutex);
    free(waits);
}

static struct address_range find_text(struct binaries *binaries, const char *start,
                                      const char *end) {
    struct address_range range;

    if (binaries_kernel_address(binaries, start, &range.start) &&
        binaries_kernel_address(binaries, end, &range.end))
        return range;
    return (struct address_range){0};
}

static int probe(struct waits *waits, struct error *error) {
    struct btf *kernel = btf__load_vmlinux_btf();

    if (!kernel)
        return error_set(error, -errno,
                         "cannot read " KERNEL_BTF_PATH ": %m; use a kernel built with "
                         "CONFIG_DEBUG_INFO_BTF=y");
    wait_support_probe(kernel, &waits->support);
    btf__free(kernel);
    if (waits->support.missing_sched_tracepoint)
        return error_set(error, -EOPNOTSUPP,
                         "the kernel has no tracepoint %s; use one built with CONFIG_TRACEPOINTS=y "
                         "and CONFIG_BPF_EVENTS=y",
                         waits->support.missing_sched_tracepoint);
    return 0;
}

/* Makes room for so many threads and for half as many again. Returns whether it made any. */
static bool reserve_waiters(struct waits *waits, struct waits_bpf *programs, size_t threads) {
    struct waiters *waiters = &waits->waiters;
    size_t wanted = MIN(threads + MAX(threads / 2, WAITERS_SPARE_MIN), waiters->limit);
    size_t before = waiters->count;
    struct waiter *chunk;

    while (waiters->count < wanted &&
           (chunk = mapped_arrays_add_inner(&waits->mapped, programs->maps.waiter_chunks,
                                            waiters->count / WAITERS_PER_CHUNK, sizeof(*chunk),
                                            WAITERS_PER_CHUNK))) {
        waiters_add_chunk(waiters, chunk);
        programs->bss->waiter_count = waiters->count;
    }
    return waiters->count > before;
}

void waits_keep_spare(struct waits *waits) {
    if (pthread_mutex_trylock(&waits->mutex) != 0)
        return;
    /* A thread that found no waiter may be stuck, and then it never asks again. */
    if (reserve_waiters(waits, waits->programs, waiters_in_use(&waits->waiters)) &&
        waits->programs->links.profd_switch)
        waits_adopt(waits->programs->progs.profd_adopt, 0);
    pthread_mutex_unlock(&waits->mutex);
}

static int load_programs(struct waits *waits, struct waits_bpf *programs) {
    uint32_t count = MIN(WAITERS_BASE + WAITERS_PER_GIB * size_of_memory_gib(), WAITERS_MAX) /
                     WAITERS_PER_CHUNK * WAITERS_PER_CHUNK;
    struct sysinfo machine = {0};
    bool locks = !waits->support.missing_lock_tracepoint;
    int r = waits->config.prepare(programs->obj, waits->config.userdata);

    if (r < 0)
        return r;
    programs->rodata->constants = waits->support.constants;
    programs->rodata->constants.waiter_buckets = count / WAITER_WAYS;
    bpf_map__set_max_entries(programs->maps.waiter_buckets, count / WAITER_WAYS);
    bpf_map__set_max_entries(programs->maps.free_waiters, count / 64);
    bpf_map__set_max_entries(programs->maps.waiter_chunks, count / WAITERS_PER_CHUNK);
    bpf_map__set_max_entries(programs->maps.lock_states, LOCK_STATES);
    bpf_map__set_max_entries(programs->maps.wait_totals, waits->cpu_count);
    bpf_program__set_autoload(programs->progs.profd_lock_begin, locks);
    bpf_program__set_autoload(programs->progs.profd_lock_end, locks);
    r = waits_bpf__load(programs);
    if (r < 0)
        return r;
    waits->totals = mapped_arrays_add(&waits->mapped, programs->maps.wait_totals);
    waits->waiters.buckets = mapped_arrays_add(&waits->mapped, programs->maps.waiter_buckets);
    waits->waiters.free = mapped_arrays_add(&waits->mapped, programs->maps.free_waiters);
    waits->waiters.locks = mapped_arrays_add(&waits->mapped, programs->maps.lock_states);
    waits->waiters.limit = count;
    waits->waiters.count = 0;
    sysinfo(&machine);
    if (!waits->mapped.error)
        reserve_waiters(waits, programs, machine.procs);
    return waits->mapped.error;
}

static int load(struct waits *waits, struct error *error) {
    LIBBPF_OPTS(bpf_object_open_opts, options, .btf_custom_path = KERNEL_BTF_PATH);
    struct binaries *binaries = waits->config.binaries;
    struct waits_bpf *programs;
    int r;

    if (waits->programs)
        return 0;
    r = probe(waits, error);
    if (r < 0)
        return r;
    programs = waits_bpf__open_opts(&options);
    r = programs ? load_programs(waits, programs) : -ENOMEM;
    if (r < 0) {
        mapped_arrays_release(&waits->mapped);
        waits_bpf__destroy(programs);
        return error_set(error, r, "cannot load the wait tracer: %m; %s",
                         r == -EPERM ? "profd needs CAP_BPF and CAP_PERFMON"
                                     : "PROFD_DEBUG=1 shows the verifier's log");
    }
    waits->programs = programs;
    waits->scheduler_text = find_text(binaries, "__sched_text_start", "__sched_text_end");
    waits->lock_text = find_text(binaries, "__lock_text_start", "__lock_text_end");
    waits->loaded = true;
    return 0;
}

static int set_link(struct bpf_link **link, const struct bpf_program *program, bool wanted,
                    struct error *error) {
    if (!wanted) {
        bpf_link__destroy(TAKE_PTR(*link));
        return 0;
    }
    if (!*link)
        *link = bpf_program__attach(program);
    if (!*link)
        return error_set(error, -errno, "cannot attach to the tracepoint %s: %m",
                         strchr(bpf_program__section_name(program), '/') + 1);
    return 0;
}

static int trace_sleeps(struct waits *waits, bool futexes, bool sleeps, struct error *error) {
    struct waits_bpf *programs = waits->programs;
    bool wanted = futexes || sleeps, was_on = programs->links.profd_switch;
    int r;

    /* While the switch program was away, nothing removed the threads that exited. */
    if (wanted && !was_on) {
        waiters_clear(&waits->waiters);
        waits->started_ns = clock_now_ns(CLOCK_MONOTONIC);
        waits->stopped_ns = UINT64_MAX;
    }
    if (wanted) {
        waits->wants_futexes = programs->bss->trace_futexes = futexes;
        waits->wants_sleeps = programs->bss->trace_sleeps = sleeps;
    } else if (was_on) {
        waits->stopped_ns = clock_now_ns(CLOCK_MONOTONIC);
    }
    r = set_link(&programs->links.profd_waking, programs->progs.profd_waking, wanted, error)
            ?: set_link(&programs->links.profd_switch, programs->progs.profd_switch, wanted, error);
    if (r == 0 && wanted && !was_on &&
        (errno = -waits_adopt(programs->progs.profd_adopt, NS_PER_SECOND)))
        log_warning("Threads that are stuck already are not seen: %m.");
    return r;
}

/* The end is attached for as long as the begin is, so that no wait is left open. */
static int trace_locks(struct waits *waits, bool wanted, struct error *error) {
    struct waits_bpf *programs = waits->programs;
    int r = 0;

    if (wanted && waits->support.missing_lock_tracepoint)
        return error_set(
            error, -EOPNOTSUPP,
            "the kernel has no tracepoint %s; use Linux 6.1 or later, or set --no-locks",
            waits->support.missing_lock_tracepoint);
    if (wanted && !programs->links.profd_lock_begin)
        programs->bss->locks_since_ns = clock_now_ns(CLOCK_MONOTONIC);
    if (wanted)
        r = set_link(&programs->links.profd_lock_end, programs->progs.profd_lock_end, true, error);
    if (r >= 0)
        r = set_link(&programs->links.profd_lock_begin, programs->progs.profd_lock_begin, wanted,
                     error);
    if (r < 0 || !wanted)
        bpf_link__destroy(TAKE_PTR(programs->links.profd_lock_end));
    return r;
}

void waits_configure(struct waits *waits, bool locks, bool sleeps) {
    LOCK_SCOPE(&waits->mutex);
    struct error problem = {0};
    int r = locks || sleeps ? load(waits, &problem) : 0;

    if (r >= 0 && waits->programs)
        r = trace_sleeps(waits, locks, sleeps, &problem) ?: trace_locks(waits, locks, &problem);
    if (r < 0)
        log_warning("Some waits are not traced: %s.", problem.message);
    waits->locks_wanted = locks;
    waits->sleeps_wanted = sleeps;
    waits->problem = problem;
}

void waits_describe(struct waits *waits, struct source_description *out) {
    LOCK_SCOPE(&waits->mutex);
    const struct waits_bpf *programs = waits->programs;
    bool switches = programs && programs->links.profd_switch;

    out->live.traces_locks = programs && programs->links.profd_lock_begin;
    out->live.traces_futexes = switches && waits->wants_futexes;
    out->live.traces_off_cpu = switches && waits->wants_sleeps;
    out->live.bpf_memory_bytes += waits->mapped.bytes;
    if (!waits->sleeps_wanted)
        source_description_note(out, "Time off the CPU is not traced, because of --no-waits.");
    if (!waits->locks_wanted)
        source_description_note(out, "Locks and futexes are not traced, because of --no-locks.");
    if (*waits->problem.message)
        source_description_note(out, "%s are not traced: %s.", switches ? "Kernel locks" : "Waits",
                                waits->problem.message);
    else if (switches && !waits->support.constants.hardirq_shift)
        source_description_note(out, "Lock waits and wake-ups inside interrupts count as the "
                                     "interrupted task's: the kernel lacks CONFIG_FAIR_GROUP_SCHED "
                                     "or BTF for per-CPU data.");
}
