#pragma once

/* What the decoders share with the tracer. */

#include "daemon/source/mapped_arrays.h"
#include "daemon/source/waits/probe.h"
#include "daemon/source/waits/waiters.h"
#include "daemon/source/waits/waits.h"

struct address_range {
    uint64_t start;
    uint64_t end;
};

/* A wake record whose stacks have not all come. */
struct early_wake {
    struct wait_wake_payload payload;
    uint64_t time_ns;
    unsigned tries;
};

struct waits {
    struct waits_config config;
    struct sleeps *sleeps;
    uint32_t cpu_count;

    /* Set once, before `loaded`. */
    atomic_bool loaded;
    struct address_range scheduler_text, lock_text; /* empty without the kernel's symbols */
    const volatile struct wait_totals *totals;      /* by CPU */
    struct waiters waiters;

    /* Which rows are wanted. These stay as they were when tracing stops, for the last records. */
    atomic_bool wants_futexes, wants_sleeps;
    _Atomic uint64_t started_ns;
    _Atomic uint64_t stopped_ns; /* UINT64_MAX while sleeps are timed */

    pthread_mutex_t scan_mutex; /* for these four */
    VECTOR(struct early_wake) early_wakes;
    uint64_t *drains_ns; /* by CPU: the latest drain that its worker has read for, or UINT64_MAX */
    uint64_t next_sweep_ns;
    size_t sleepers; /* at the last scan */

    pthread_mutex_t mutex; /* for what follows */
    struct waits_bpf *programs;
    struct mapped_arrays mapped;
    struct wait_support support;
    bool locks_wanted, sleeps_wanted;
    struct error problem; /* why something is wanted and not traced */
};

/* Adds waiters if few are left. Thread-safe, once `loaded`. */
void waits_keep_spare(struct waits *waits);
