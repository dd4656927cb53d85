#pragma once

/* The memory tracer's BPF object: its hooks, and the two lists that it reads from the kernel. */

#include "bpf/memory.h"
#include "common/buffer.h"
#include "common/error.h"
#include "common/vector.h"

struct programs;

/* Zeroed, it is not loaded. */
struct tracer {
    struct memory_bpf *skeleton;
    VECTOR(struct bpf_link *) links; /* of the hooks */
};

/* Loads it the first time, and attaches its hooks. After a failure none is attached. */
int tracer_start(struct tracer *tracer, const struct programs *programs, struct error *error);
void tracer_stop(struct tracer *tracer);
void tracer_release(struct tracer *tracer);

/* These three need it loaded, and may run on another thread than the three above. */

/* Appends the struct memory_facts of every process in scope. One may come more than once. */
int tracer_list_processes(const struct tracer *tracer, struct buffer *out);
/* Appends the memory_area of each of a thread's areas. One call at a time; it may wait for the
 * process. */
int tracer_list_areas(const struct tracer *tracer, uint32_t tid, struct buffer *out);
/* The records that found their ring full, since it was loaded. */
uint64_t tracer_lost_records(const struct tracer *tracer);
