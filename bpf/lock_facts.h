#pragma once

/* What can be told of a kernel lock from its address: its name, and who holds it. */

#include "bpf/task.h"
#include "bpf/waits.h"
#include "bpf/waits_kernel.h"

static __always_inline bool lock_is_rwsem(__u32 lock_flags) {
    return lock_flags == LCB_F_READ || lock_flags == LCB_F_WRITE;
}

/* Each test below supposes the structure around the lock, and looks for a pointer back to it. */

static __always_inline bool lock_is_mmap_lock(__u64 address, struct task_struct *task) {
    struct mm_struct___waits *mm =
        (void *)(address - bpf_core_field_offset(struct mm_struct___waits, mmap_lock));

    if ((void *)mm == (void *)task->mm)
        return true;
    return bpf_core_field_exists(mm->owner) && (void *)BPF_CORE_READ(mm, owner, mm) == (void *)mm;
}

static __always_inline bool lock_is_rq_lock(__u64 address) {
    struct rq *rq = (void *)(address - bpf_core_field_offset(struct rq, __lock));

    return bpf_core_field_exists(rq->cfs.rq) && BPF_CORE_READ(rq, cfs.rq) == rq;
}

static __always_inline bool lock_is_zone_lock(__u64 address) {
    struct zone *zone = (void *)(address - bpf_core_field_offset(struct zone, lock));
    __u64 distance = (__u64)zone - (__u64)BPF_CORE_READ(zone, zone_pgdat) -
                     bpf_core_field_offset(struct pglist_data, node_zones);

    return distance < bpf_core_field_size(struct pglist_data, node_zones) &&
           distance % bpf_core_type_size(struct zone) == 0;
}

__noinline int lock_name(__u64 address, __u32 lock_flags) {
    struct task_struct *task = bpf_get_current_task_btf();

    if (lock_is_rwsem(lock_flags))
        return lock_is_mmap_lock(address, task) ? WAIT_NAME_MMAP_LOCK : WAIT_NAME_NONE;
    if (lock_flags != LCB_F_SPIN)
        return WAIT_NAME_NONE;
    if (address - bpf_core_field_offset(struct sighand_struct, siglock) ==
        (__u64)task_more(task)->sighand)
        return WAIT_NAME_SIGLOCK;
    if (lock_is_rq_lock(address))
        return WAIT_NAME_RQ_LOCK;
    return lock_is_zone_lock(address) ? WAIT_NAME_ZONE_LOCK : WAIT_NAME_NONE;
}

/* The address of the task that holds a mutex or an rwsem (of readers, the last to come), or 0. */
static __always_inline __u64 lock_owner(__u64 address, __u32 lock_flags) {
    __u64 owner = 0;

    if (lock_flags & LCB_F_MUTEX && bpf_core_field_exists(struct mutex, owner))
        address += bpf_core_field_offset(struct mutex, owner);
    else if (lock_is_rwsem(lock_flags) && bpf_core_field_exists(struct rw_semaphore, owner))
        address += bpf_core_field_offset(struct rw_semaphore, owner);
    else
        return 0;
    bpf_probe_read_kernel(&owner, sizeof(owner), (const void *)address);
    return owner & ~LOCK_OWNER_FLAGS;
}

/* The verifier does not know an owner as a task, so what bpf/task.h loads is probed here. */

static __always_inline __u32 owner_tid(struct task_struct *owner, const struct settings *options) {
    struct pid *pid = BPF_CORE_READ(owner, thread_pid);
    struct upid *number = (void *)pid + bpf_core_field_offset(pid->numbers) +
                          (__u64)options->pid_level * bpf_core_type_size(struct upid);

    if (BPF_CORE_READ(pid, level) < options->pid_level ||
        (options->pid_level && (__u64)BPF_CORE_READ(number, ns) != options->pid_namespace))
        return 0;
    return BPF_CORE_READ(number, nr);
}

__noinline int owner_is_under_cgroup(__u64 address, __u64 id) {
    struct cgroup *cgroup = BPF_CORE_READ((struct task_struct *)address, cgroups, dfl_cgrp);

    for (int depth = 0; depth < CGROUP_DEPTH_MAX && cgroup; depth++) {
        if (BPF_CORE_READ(cgroup, kn, id) == id)
            return true;
        cgroup = BPF_CORE_READ(cgroup, self.parent, cgroup);
    }
    return false;
}

static __always_inline bool owner_is_dumpable(struct task_struct *owner) {
    struct task_struct___exec_state *with_state = (void *)owner;
    struct mm_struct___bitmap *with_bitmap = (void *)BPF_CORE_READ(owner, mm);
    struct mm_struct___word *with_word = (void *)with_bitmap;

    if (bpf_core_field_exists(with_state->exec_state))
        return BPF_CORE_READ(with_state, exec_state, dumpable) == TASK_DUMPABLE_OWNER;
    if (bpf_core_field_exists(with_word->flags))
        return (BPF_CORE_READ(with_word, flags) & 3) == TASK_DUMPABLE_OWNER;
    if (bpf_core_field_exists(with_bitmap->flags.__mm_flags))
        return (BPF_CORE_READ(with_bitmap, flags.__mm_flags[0]) & 3) == TASK_DUMPABLE_OWNER;
    return false;
}

/*
 * Describes the task that was at `address` at `seen_ns`. Nothing has kept it alive since, so one
 * that has exited, or whose memory is now a younger task's, stays unknown. So does one out of
 * scope.
 */
__noinline int owner_describe(__u64 address, __u64 seen_ns, struct task_facts *facts) {
    const struct settings *options = array_at(&settings, 0);
    struct task_struct *owner = (void *)address;
    const struct cred *cred;
    __u32 pid;

    if (!options || !facts || BPF_CORE_READ(task_more(owner), exit_state) ||
        BPF_CORE_READ(owner, start_time) > seen_ns)
        return -ESRCH;
    pid = owner_tid(BPF_CORE_READ(owner, group_leader), options);
    if (!pid || (options->scope_by_pid && !scope_has_pid(pid)) ||
        (options->scope_cgroup_id && !owner_is_under_cgroup(address, options->scope_cgroup_id)))
        return -ESRCH;

    cred = BPF_CORE_READ(owner, real_cred);
    facts->pid = pid;
    facts->tid = owner_tid(owner, options);
    facts->uid = BPF_CORE_READ(cred, uid.val);
    bpf_core_read(facts->comm, sizeof(facts->comm), &owner->comm);
    if (BPF_CORE_READ(cred, euid.val) != facts->uid ||
        BPF_CORE_READ(cred, suid.val) != facts->uid ||
        BPF_CORE_READ(cred, egid.val) != BPF_CORE_READ(cred, gid.val) || !owner_is_dumpable(owner))
        facts->flags = FACT_PRIVATE;
    return 0;
}
