#pragma once

/* The part of the machine that profd is limited to. */

#include "daemon/process/procfs.h"
#include "daemon/source/live/programs.h"
#include "daemon/source/live/sideband.h"

struct scope {
    uint32_t pid;           /* or 0 */
    char *cgroup_directory; /* or NULL */
    uint64_t cgroup_id;
};

/* Checks that both exist. `cgroup` may be NULL. */
int scope_init(struct scope *scope, uint32_t pid, const char *cgroup, struct error *error);
void scope_release(struct scope *scope);

/* Appends the threads that are now under the scope's pid. */
int scope_list_threads(const struct scope *scope, pid_vector *tids, struct error *error);
/* Marks and follows what is under the scope's pid already. The hook on fork must be attached. */
int scope_adopt_tasks(const struct scope *scope, struct programs *programs,
                      struct sideband *sideband, struct error *error);
