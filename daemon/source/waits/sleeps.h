#pragma once

/* Brings together the stack of a thread that left a CPU, and the record of its return to one. */

#include "bpf/waits.h"
#include "daemon/shard/sample.h"

struct sleeps;

struct resume {
    struct wait_resume_payload payload;
    uint64_t time_ns;
    uint32_t cpu;
};

/* The calling worker. Its functions run under a lock of `sleeps`. */
struct sleeps_worker {
    /* Of `stack`, only the addresses, the context and the flags count. NULL if there is none. */
    void (*complete)(void *userdata, const struct resume *resume, const struct sample *stack);
    /* As in struct waits_decoder_config. */
    bool (*settle)(void *userdata, struct sample *sample);
    void *userdata;
};

struct sleeps *sleeps_new(void);
void sleeps_free(struct sleeps *sleeps);

/* These are thread-safe. Each resume is completed exactly once, by whichever worker can. */
void sleeps_add_stack(struct sleeps *sleeps, const struct sleeps_worker *worker, uint64_t stack_id,
                      const struct sample *stack);
void sleeps_add_resume(struct sleeps *sleeps, const struct sleeps_worker *worker,
                       const struct resume *resume);
/* The stack goes once the other workers have had time to use it. */
void sleeps_forget(struct sleeps *sleeps, uint64_t stack_id, uint64_t now_ns);
void sleeps_forget_all(struct sleeps *sleeps);
/* Call often. About once a second, one caller does the upkeep. */
void sleeps_sweep(struct sleeps *sleeps, const struct sleeps_worker *worker, uint64_t now_ns);
