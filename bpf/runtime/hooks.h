#pragma once

/* Where the walk of a user stack calls the runtimes. See daemon/runtime/runtime.h. */

#include "bpf/runtime/hotspot.h"
#include "bpf/runtime/python.h"
#include "bpf/runtime/v8.h"
#include "bpf/task.h"

#define PF_FORKNOEXEC 0x00000040
#define HOTSPOT_NAMING_DELAY_NS 1000000000
#define V8_NAMING_DELAY_NS 100000000

/* Returns the id of the process's instance, or 0. */
static __always_inline __u32 runtime_find_process(__u32 pid, __u64 image_id) {
    const struct runtime_tables *tables = array_at(&runtime_tables, 0);
    __u64 bucket = pid;

    OPAQUE(bucket);
    for (int way = 0; tables && pid && way < RUNTIME_WAYS; way++) {
        const volatile struct runtime_process *process =
            &tables->processes[bucket % RUNTIME_BUCKETS][way];

        if (process->pid == pid && process->image_id == image_id)
            return process->instance;
    }
    return 0;
}

/* Until the daemon has looked at a forked process, it goes by its parent's instance. */
static __always_inline __u32 runtime_find_parent(void) {
    const struct settings *options = array_at(&settings, 0);
    struct task_struct *leader = bpf_get_current_task_btf()->group_leader;
    struct task_struct *parent = leader->real_parent;

    if (!options || !(leader->flags & PF_FORKNOEXEC) ||
        parent->self_exec_id != leader->self_exec_id)
        return 0;
    return runtime_find_process(task_pid(parent, options), task_image_id(parent));
}

/* Starts the context's runtime_walk. Returns the kind of the current process's runtime. */
__noinline int runtime_begin(__u32 context, __u32 pid, __u64 image_id) {
    const struct runtime_tables *tables = array_at(&runtime_tables, 0);
    __u32 id = runtime_find_process(pid, image_id) ?: runtime_find_parent();
    const struct runtime_instance *instance;
    struct runtime_walk *runtime;

    if (!id || !tables || !pid || !(runtime = array_at(&runtime_walks, context)))
        return RUNTIME_NONE;
    instance = &tables->instances[id % RUNTIME_INSTANCES];
    runtime->stack = (struct runtime_stack){.instance = id, .kind = instance->kind};
    runtime->new_depth = RUNTIME_DEPTH_MAX;
    if (instance->kind == RUNTIME_HOTSPOT)
        hotspot_begin(&runtime->hotspot);
    else if (instance->kind == RUNTIME_V8)
        v8_begin(&runtime->v8);
    return instance->id == id ? instance->kind : RUNTIME_NONE;
}

/*
 * Runs for each frame of a process with a runtime, before any table is consulted. A runtime that
 * knows the frame pushes it, moves `walk->registers` to its caller and returns an unwind_outcome.
 */
static __always_inline int runtime_step(__u32 context, struct walk *walk) {
    if (walk->runtime == RUNTIME_HOTSPOT)
        return hotspot_step(context);
    return RUNTIME_NOT_MINE;
}

/* Runs for each of the other frames, once its rule has been found. */
static __always_inline void runtime_visit(__u32 context, struct walk *walk) {
    if (walk->runtime == RUNTIME_V8)
        v8_visit(context, walk);
}

/*
 * Whether the daemon should hurry to read a stack's new names. Reading many at once is far cheaper,
 * and compiled code keeps coming, so that may wait for a small part of its owner's age. HotSpot's
 * belongs to the process and never moves. V8's belongs to a thread, and Python's is freed at once.
 */
static __always_inline bool runtime_is_urgent(const struct runtime_stack *stack, __u64 now_ns) {
    const struct task_struct *task = bpf_get_current_task_btf();
    const struct wakeup *last = array_at(&last_wakeups, 0);
    __u64 age_ns = now_ns - task->start_time, most_ns = V8_NAMING_DELAY_NS;

    if (!(stack->flags & RUNTIME_UNSEEN))
        return false;
    if (stack->kind == RUNTIME_PYTHON || !last)
        return true;
    if (stack->kind == RUNTIME_HOTSPOT) {
        age_ns = now_ns - task->group_leader->start_time;
        most_ns = HOTSPOT_NAMING_DELAY_NS;
    }
    return now_ns - last->time_ns >= age_ns / 64 || now_ns - last->time_ns >= most_ns;
}

/* Runs after the walk of a process with a runtime, however that has ended. Returns whether there
 * is anything to send. */
static __always_inline bool runtime_end(__u32 context, const struct walk *walk) {
    struct runtime_walk *runtime = array_at(&runtime_walks, context);

    if (!runtime)
        return 0;
    if (walk->runtime == RUNTIME_PYTHON)
        python_capture(context, runtime, walk);
    else if (walk->runtime == RUNTIME_V8 && walk->end == WALK_HANDED_OVER)
        v8_follow(context);
    runtime_mark_unseen(runtime);
    return runtime->stack.depth || runtime->stack.lock ||
           (walk->runtime == RUNTIME_HOTSPOT && runtime->hotspot.has_begun);
}
