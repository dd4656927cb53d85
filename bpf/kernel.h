#pragma once

/* The few kernel types that the programs read. libbpf relocates each field against the BTF. */

#include <linux/bpf.h>
#include <linux/errno.h>
#include <linux/types.h>
#include <stdbool.h>

#include <asm/ptrace.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>

#define RELOCATED __attribute__((preserve_access_index))

/* Hides a value from the compiler, so that a bound stays where the verifier can see it. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

/* The address of a member, or NULL. The compiler must not work it out before the test. */
#define MEMBER_OF(pointer, member)                                                                 \
    ({                                                                                             \
        __typeof__(pointer) whole_ = (pointer);                                                    \
        __typeof__(&whole_->member) member_ = NULL;                                                \
        if (whole_) {                                                                              \
            OPAQUE(whole_);                                                                        \
            member_ = &whole_->member;                                                             \
        }                                                                                          \
        member_;                                                                                   \
    })

/*
 * The verifier checks such a function apart from its callers, and assumes nothing of its result. As
 * it is weak, nor does the compiler, which would otherwise drop tests that the verifier needs.
 */
#undef __noinline
#define __noinline __attribute__((noinline, weak))

#define PF_EXITING 0x00000004
#define PF_IO_WORKER 0x00000010
#define PF_USER_WORKER 0x00004000
#define PF_KTHREAD 0x00200000

typedef struct {
    __u32 val;
} RELOCATED kuid_t;

typedef struct {
    __u32 val;
} RELOCATED kgid_t;

struct cred {
    kuid_t uid;
    kuid_t suid;
    kuid_t euid;
    kgid_t gid;
    kgid_t egid;
} RELOCATED;

struct pid_namespace;

struct upid {
    int nr;
    struct pid_namespace *ns;
} RELOCATED;

struct pid {
    unsigned int level;
    struct upid numbers[1];
} RELOCATED;

struct kernfs_node {
    __u64 id;
} RELOCATED;

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
} RELOCATED;

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
} RELOCATED;

struct css_set {
    struct cgroup *dfl_cgrp;
} RELOCATED;

struct mm_struct {
    unsigned long start_stack;
    unsigned long arg_start;
    unsigned long arg_end;
    unsigned long env_end;
} RELOCATED;

struct task_struct {
    unsigned int flags;
    unsigned int in_execve : 1;
    int pid;
    int tgid;
    struct mm_struct *mm;
    struct task_struct *real_parent;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    const struct cred *real_cred;
    struct css_set *cgroups;
    __u64 start_time;
    __u64 self_exec_id;
    char comm[16];
} RELOCATED;

struct bpf_iter_meta {
    struct seq_file *seq;
    __u64 seq_num;
} RELOCATED;

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
} RELOCATED;

/* Dumpability has lived in a word of the mm, in a bitmap there, and in the task's exec state. */

struct mm_struct___word {
    unsigned long flags;
} RELOCATED;

struct mm_struct___bitmap {
    struct {
        unsigned long __mm_flags[1];
    } RELOCATED flags;
} RELOCATED;

enum task_dumpable {
    TASK_DUMPABLE_OWNER = 1
};

struct task_exec_state {
    enum task_dumpable dumpable;
} RELOCATED;

struct task_struct___exec_state {
    struct task_exec_state *exec_state;
} RELOCATED;
