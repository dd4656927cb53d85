#pragma once

/*
 * Facts about a task, and whether it is in scope. A `task` is a pointer that the verifier knows as
 * one: a tracepoint's argument, or bpf_get_current_task_btf().
 */

#include "bpf/maps.h"
#include "bpf/record.h"

#define CGROUP_DEPTH_MAX 32

/* The thread's id in profd's pid namespace, or 0 if it has none there. */
static __always_inline __u32 task_tid(struct task_struct *task, const struct settings *options) {
    struct pid *pid;
    struct upid *number;

    if (!options->pid_level)
        return task->pid;
    pid = task->thread_pid;
    if (pid->level < options->pid_level)
        return 0;
    number = (void *)BPF_CORE_READ(task, thread_pid) + bpf_core_field_offset(pid->numbers) +
             (__u64)options->pid_level * bpf_core_type_size(struct upid);
    return (__u64)BPF_CORE_READ(number, ns) == options->pid_namespace ? BPF_CORE_READ(number, nr)
                                                                      : 0;
}

static __always_inline __u32 task_pid(struct task_struct *task, const struct settings *options) {
    return options->pid_level ? task_tid(task->group_leader, options) : (__u32)task->tgid;
}

static __always_inline bool scope_has_pid(__u32 pid) {
    __u64 *word = array_at(&scope_pids, pid / 64);

    return pid && word && *word >> pid % 64 & 1;
}

static __always_inline bool task_is_under_cgroup(struct task_struct *task, __u64 id) {
    struct cgroup_subsys_state *state = &task->cgroups->dfl_cgrp->self;

    for (int depth = 0; depth < CGROUP_DEPTH_MAX && state; depth++) {
        if (state->cgroup->kn->id == id)
            return true;
        state = state->parent;
    }
    return false;
}

/* Ask before reading anything else of a task. The idle task is never in scope. */
static __always_inline bool scope_contains(struct task_struct *task) {
    const struct settings *options = array_at(&settings, 0);

    if (!options || !task->pid)
        return false;
    if (options->scope_by_pid && !scope_has_pid(task_pid(task, options)))
        return false;
    return !options->scope_cgroup_id || task_is_under_cgroup(task, options->scope_cgroup_id);
}

static __always_inline bool task_is_dumpable(struct task_struct *task) {
    struct task_struct___exec_state *with_state = (void *)task;
    struct mm_struct___bitmap *with_bitmap = (void *)task->mm;
    struct mm_struct___word *with_word = (void *)task->mm;

    /* A read through a null pointer gives zero, which is "no". */
    if (bpf_core_field_exists(with_state->exec_state))
        return with_state->exec_state->dumpable == TASK_DUMPABLE_OWNER;
    if (bpf_core_field_exists(with_word->flags))
        return (with_word->flags & 3) == TASK_DUMPABLE_OWNER;
    if (bpf_core_field_exists(with_bitmap->flags.__mm_flags))
        return (with_bitmap->flags.__mm_flags[0] & 3) == TASK_DUMPABLE_OWNER;
    return false;
}

/* Whether the task must be hidden even from its real uid. */
static __always_inline bool task_is_private(struct task_struct *task) {
    const struct cred *cred = task->real_cred;
    __u32 uid = cred->uid.val;

    return (cred->euid.val ^ uid) | (cred->suid.val ^ uid) | (cred->egid.val ^ cred->gid.val) ||
           !task_is_dumpable(task);
}

static __always_inline void task_describe(struct task_struct *task, struct task_facts *facts) {
    const struct settings *options = array_at(&settings, 0);
    __u32 kernel_flags = task->flags;

    facts->pid = options ? task_pid(task, options) : 0;
    facts->tid = options ? task_tid(task, options) : 0;
    facts->uid = task->real_cred->uid.val;
    facts->cgroup_id = task->cgroups->dfl_cgrp->kn->id;
    __builtin_memcpy(facts->comm, task->comm, sizeof(facts->comm));
    facts->flags = !facts->pid || task_is_private(task) ? FACT_PRIVATE : 0;
    if (kernel_flags & (PF_KTHREAD | PF_IO_WORKER | PF_USER_WORKER))
        facts->flags |= FACT_KERNEL_THREAD;
    else if (kernel_flags & PF_EXITING)
        facts->flags |= FACT_EXITING;
    else if (BPF_CORE_READ_BITFIELD(task, in_execve) || !task->mm)
        facts->flags |= FACT_IN_EXEC;
}

/* Differs between any two programs that had one pid: by exec, or because the pid was used again. */
static __always_inline __u64 task_image_id(struct task_struct *task) {
    return task->group_leader->start_time + task->self_exec_id * 0x9e3779b97f4a7c15;
}
