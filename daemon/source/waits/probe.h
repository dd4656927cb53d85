#pragma once

/* What the running kernel offers the wait tracer. */

#include "bpf/waits.h"
#include "common/macro.h"

struct wait_support {
    const char *missing_lock_tracepoint; /* its name, or NULL */
    const char *missing_sched_tracepoint;
    struct wait_constants constants;
};

struct btf;

void wait_support_probe(const struct btf *kernel, struct wait_support *support);
