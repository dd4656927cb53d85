#pragma once

/* What the wait tracer asks of the runtimes. It may do so while the context captures no stack. */

#include "bpf/runtime/hooks.h"

/* Spares most processes three calls, which some CPUs' mitigations make slow. */
static __always_inline bool runtime_may_know(__u32 pid) {
    const struct runtime_tables *tables = array_at(&runtime_tables, 0);
    __u64 bucket = pid, found = 0;

    OPAQUE(bucket);
    for (int way = 0; tables && way < RUNTIME_WAYS; way++)
        found |= mask_if_at_most(tables->processes[bucket % RUNTIME_BUCKETS][way].pid ^ pid, 0);
    return found;
}

static __always_inline int runtime_begin_current(__u32 context) {
    const struct settings *options = array_at(&settings, 0);
    struct task_struct *task = bpf_get_current_task_btf();

    if (!options || task->flags & PF_KTHREAD || !may_read_user() ||
        !(runtime_may_know(task_pid(task, options)) ||
          (task->group_leader->flags & PF_FORKNOEXEC &&
           runtime_may_know(task_pid(task->group_leader->real_parent, options)))))
        return RUNTIME_NONE;
    return runtime_begin(context, task_pid(task, options), task_image_id(task));
}

/* A hash of the calls that the current thread is in, where its native stack does not tell. Or 0. */
static __always_inline __u32 runtime_fingerprint(__u32 context) {
    int kind = runtime_begin_current(context);

    if (kind == RUNTIME_HOTSPOT)
        return hotspot_fingerprint(context);
    return kind == RUNTIME_PYTHON ? python_fingerprint(context) : 0;
}

/* The address of the runtime's lock that the current futex call is for, or 0. */
static __always_inline __u64 runtime_find_lock(__u32 context, __u32 *owner_tid) {
    const struct runtime_walk *runtime = array_at(&runtime_walks, context);
    int kind = runtime_begin_current(context);

    if (kind == RUNTIME_HOTSPOT)
        return hotspot_find_monitor(context);
    if (!runtime || kind != RUNTIME_PYTHON || !python_find_gil(context))
        return 0;
    *owner_tid = python_gil_owner(context);
    return runtime->stack.lock;
}

/* Whose lock runtime_find_lock() has found. */
static __always_inline int runtime_last_kind(__u32 context) {
    const struct runtime_walk *runtime = array_at(&runtime_walks, context);

    return runtime ? runtime->stack.kind : RUNTIME_NONE;
}
