#pragma once

/* Reads /proc and the cgroup tree on threads of its own, and hands back plain data. Thread-safe. */

#include "daemon/process/cgroups.h"
#include "daemon/process/procfs.h"

enum probe_kind {
    PROBE_PROCESS,   /* scope.pid alone, with its arguments */
    PROBE_ARGUMENTS, /* only its arguments */
    PROBE_SCOPE,
    PROBE_CGROUPS,
};

struct probe {
    struct probe *next;
    enum probe_kind kind;
    struct process_scope scope; /* owns the cgroup's name */
    uint64_t begun_ns;
    uint64_t finished_ns;
    int result;
    snapshot_vector snapshots;
    cgroup_listing cgroups;
};

struct prober;

int prober_new(struct prober **out);
/* Does not wait for a thread that is stuck in a read: that thread cleans up after itself. */
void prober_free(struct prober *prober);

/* -EBUSY if too many processes are waiting. `scope` may be NULL. */
int prober_request(struct prober *prober, enum probe_kind kind, const struct process_scope *scope);
/* Takes the oldest result, if it was complete by `time_ns`. */
struct probe *prober_take(struct prober *prober, uint64_t time_ns);
void probe_free(struct probe *probe);
