#pragma once

/*
 * The inside of `struct runtimes`, for this folder alone.
 *
 * Whatever may block runs as a loader's job. A job holds no process, and finds it again by its
 * serial, so one that stalls keeps nothing else from being freed. `runtimes->lock` is never taken
 * under an instance's.
 */

#include "common/clock.h"
#include "common/map.h"
#include "daemon/binary/loader.h"
#include "daemon/binary/readers.h"
#include "daemon/runtime/dictionary.h"
#include "daemon/runtime/runtime.h"
#include "daemon/runtime/runtimes.h"

#define REPORTS_MAX 128

struct report {
    struct runtime_report shown; /* but for the counts below */
    _Atomic uint64_t frames, placeholders;
    unsigned users; /* processes and instances; without any it may be replaced */
    uint64_t used_ns;
    bool may_pass; /* its problem, which is then shown only while some process has it */
};

/* One running copy of a runtime: a process's, or that of processes that share names. */
struct instance {
    /* Fixed. */
    struct runtimes *runtimes;
    struct report *report; /* or NULL */
    uint32_t id;
    uint32_t uid;
    struct runtime_facts facts;

    atomic_uint references;
    atomic_uint processes;
    uint64_t left_ns; /* when the last of them ended; under `runtimes->lock` */

    pthread_mutex_t lock;
    struct dictionary dictionary;
    struct heat *heat; /* of its compiled code, or NULL */
    unsigned jobs;
    struct naming *queued; /* a job that has not begun, and so can take more frames; or NULL */
};

/* A process that has been sampled. */
struct watched {
    struct process *process;
    uint64_t image_id;
    uint64_t noticed_ns;
    uint64_t generation; /* of the mappings that were examined */
    uint64_t retry_ns;   /* not 0: they are to be examined again from then on */
    unsigned retries;
    unsigned jobs;
    bool is_settled; /* it has a runtime, which will not be inspected again */
    struct report *report;
    struct instance *instance;
    struct runtime_process *published;
};

struct runtimes {
    struct binaries *binaries;
    struct loader *loader;
    struct readers readers;
    pthread_mutex_t turn; /* at a reader; it guards nothing */

    pthread_mutex_t lock;
    struct runtime_tables *tables;
    struct map watched;      /* by the process's serial */
    struct map plain_files;  /* the keys of files that hold no runtime */
    struct map shared_files; /* the ids of instances that share names, by file and address */
    uint64_t forget_ns;      /* when those, and the frames that BPF takes as seen, are forgotten */
    struct instance *instances[RUNTIME_INSTANCES];
    uint32_t last_id;
    struct report reports[REPORTS_MAX];
};

/* Under the lock: records what inspecting the file at `path` has found, and tells BPF. */
void watched_attach(struct runtimes *runtimes, struct watched *watched, struct owner owner,
                    const char *path, const struct runtime_facts *facts);
void watched_refuse(struct runtimes *runtimes, struct watched *watched, struct owner owner,
                    const char *path, enum runtime_kind kind, const char *problem, bool may_pass);

/*
 * For a compiled frame that a sample has interrupted: sets `hash` to the name of its machine
 * code, and has that copied once it is hot.
 */
void instance_note_leaf(struct instance *instance, const struct sampled_process *sampled,
                        const struct runtime_frame *frame, uint8_t hash[FILE_HASH_SIZE]);

/* These may block. */

/* Opens a process's memory, unless `owner` could not. */
int owner_open_memory(struct owner owner, uint32_t pid, struct error *error);
/* Calls `ask` with a reader that has seen no other owner's input. */
int owner_ask_reader(struct runtimes *runtimes, struct owner owner,
                     int (*ask)(struct reader *, void *, struct error *), void *userdata,
                     struct error *error);

static inline uint64_t owner_key(struct owner owner) {
    return (uint64_t)owner.is_private << 32 | owner.uid;
}
