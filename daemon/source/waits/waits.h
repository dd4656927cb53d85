#pragma once

/*
 * The wait tracer: kernel lock contention, futex waits, and time off the CPU. One `struct waits`
 * has the BPF programs, and each worker has a decoder for the RECORD_WAIT_* records of its ring.
 */

#include "common/error.h"
#include "daemon/shard/shard.h"
#include "daemon/source/description.h"

struct bpf_object;
struct waits;
struct waits_asker;
struct waits_decoder;

struct waits_config {
    struct binaries *binaries;
    unsigned cpu_count;
    /* Gives an object that is about to be loaded the maps of bpf/maps.h. */
    int (*prepare)(struct bpf_object *object, void *userdata);
    void *userdata;
};

/* Loads nothing yet. 0 or -ENOMEM. */
int waits_new(const struct waits_config *config, struct waits **waits);
/* Free the decoders first. */
void waits_free(struct waits *waits);
DEFINE_CLEANUP(struct waits *, waits_free)

/*
 * Starts and stops tracing; with both false, no more records come. `locks` stands for kernel locks
 * and futexes, and `sleeps` for all time off the CPU. What cannot be traced is logged and noted in
 * the status, and the rest runs. Thread-safe.
 */
void waits_configure(struct waits *waits, bool locks, bool sleeps);

/*
 * Adds a row for each sleep that is going on, which weighs its length so far. `config` is the
 * shard's. Thread-safe, and may take a few seconds.
 */
int waits_add_current(struct waits *waits, struct shard *shard, const struct shard_config *config,
                      const struct waits_asker *asker, uint64_t now_ns);

/* Says what is traced, and notes what is not. Thread-safe. */
void waits_describe(struct waits *waits, struct source_description *out);

struct waits_decoder_config {
    uint32_t cpu; /* the worker's ring */
    struct shard *shard;
    /*
     * Runs the host tier on a sample that has a context, pointing sample->user at all of the stack
     * until the next call, and clearing sample->context. Returns false if a file is still loading
     * and the stack is cut short for that.
     */
    bool (*settle)(void *userdata, struct sample *sample);
    void *userdata;
};

/* All of the below run on the worker's thread. */
int waits_decoder_new(struct waits *waits, const struct waits_decoder_config *config,
                      struct waits_decoder **decoder);
void waits_decoder_free(struct waits_decoder *decoder);

/* `sample` has the record's time, CPU, task and stacks. What comes of it goes into the shard. */
void waits_decode_stack(struct waits_decoder *decoder, const struct sample *sample,
                        const void *payload);
void waits_decode_brief(struct waits_decoder *decoder, uint64_t time_ns, uint32_t cpu,
                        const void *payload);
/*
 * Call in each round, before the shard is advanced or flushed, with the latest drain that was asked
 * for before the round. Adds the CPU's totals and losses, and now and then the sleeps that go on.
 */
void waits_decoder_poll(struct waits_decoder *decoder, uint64_t now_ns, uint64_t drain_ns);
