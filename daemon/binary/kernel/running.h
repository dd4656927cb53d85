#pragma once

/* The running kernel. The first two read kallsyms, and may take 0.1 s. */

#include "daemon/binary/kernel/tables.h"

/* Reads the running kernel's symbols if they are missing and kernel.kptr_restrict has changed. */
void kernel_retry(struct kernel *kernel);
/* Catches up with modules, and with BPF programs as well if an address is not accounted for. */
void kernel_refresh(struct kernel *kernel, bool unaccounted, uint64_t time_ns);
/* Where the code with this identity lies in the running kernel. */
bool kernel_find_running(struct kernel *kernel, const struct file_identity *identity,
                         uint64_t *address);
void kernel_forget_unloaded(struct kernel *kernel, uint64_t now_ns);
/* Marks the tables of what is loaded as used. */
void kernel_touch(struct kernel *kernel);
