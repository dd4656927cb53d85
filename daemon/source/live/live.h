#pragma once

/*
 * Live collection: BPF programs on per-CPU events, and a worker with a shard for each CPU. Every
 * function but live_new() and live_free() may be called on any thread.
 */

#include <sys/types.h>

#include "common/error.h"
#include "daemon/shard/shard.h"
#include "daemon/source/description.h"
#include "daemon/source/live/session_request.h"

struct live;
struct pmus;
struct waits_asker;

/* What can change while profd runs. */
struct live_settings {
    const char *events;         /* in perf's syntax; NULL: cycles, else cpu-clock */
    const char *counted_events; /* NULL: none */
    uint64_t frequency_hz;
    bool locks;
    bool waits; /* the event off-cpu turns this on too */
    bool memory;
};

struct live_config {
    struct live_settings settings;
    uint32_t pid;              /* 0: no such scope */
    const char *cgroup;        /* a directory, or a path below the root; NULL: no such scope */
    struct shard_config shard; /* for every worker. live_new() scans its process table. */
};

/* What live_new() would say about missing capabilities, without doing anything. */
int live_check_privilege(struct error *error);

/* Collection is running when this returns. `pmus` is used during the call only. */
int live_new(const struct live_config *config, struct pmus *pmus, struct live **live,
             struct error *error);
/* Stops sampling, and hands everything that was sampled to the sink. */
void live_free(struct live *live);
DEFINE_CLEANUP(struct live *, live_free)

/* Events that stay the same are not touched. After a failure, everything runs as before. */
int live_reconfigure(struct live *live, const struct live_settings *settings, struct pmus *pmus,
                     struct error *error);

/*
 * Waits until all that was sampled before the call has reached the sink. At `deadline_ns`, on
 * CLOCK_MONOTONIC, it gives up with -ETIMEDOUT: some samples then wait for a file or a worker.
 */
int live_drain(struct live *live, uint64_t deadline_ns);

/* After a drain: waits, until the deadline at most, for the sink to have every process's memory. */
void live_look_at_memory(struct live *live, uint64_t deadline_ns);

/*
 * Call every few seconds, and after one if it returns true. It follows CPU hotplug, reads counted
 * events, expires processes and evicts unwind tables, and waits for no worker.
 */
bool live_tick(struct live *live);

/* Gives `sink` a table of the waits that are going on. Call it after a drain. 0 or -ENOMEM. */
int live_current_waits(struct live *live, const struct waits_asker *asker,
                       void (*sink)(struct table *table, void *userdata), void *userdata);

/* Fills a zeroed `out`. */
void live_describe(struct live *live, struct source_description *out);

/* -EPERM, -ERANGE, -EBUSY (too many events are open) or an event's own error. */
int live_session_start(struct live *live, const struct live_session_request *request,
                       struct pmus *pmus, struct error *error);
/* Closes the session's events. A live_drain() after this gets its last samples. */
void live_session_stop(struct live *live, uint32_t id);
