#pragma once

/* The machine's PMUs, read lazily from sysfs. Any thread may call these. */

#include "common/cleanup.h"
#include "common/cpu_set.h"

struct pmus;

/* Reads nothing yet. `sysfs` is the mount point, usually /sys. */
int pmus_new(const char *sysfs, struct pmus **pmus);
void pmus_free(struct pmus *pmus);
DEFINE_CLEANUP(struct pmus *, pmus_free)

/* Forgets what was read. */
void pmus_flush(struct pmus *pmus);
