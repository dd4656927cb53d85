/* The program on each sampled event, and the hooks that follow processes for it. */

#include "bpf/busy.h"
#include "bpf/capture.h"
#include "bpf/skipped.h"

#define SAMPLE_CONTEXT 0

struct exec_record {
    struct record_header header;
    struct exec_payload payload;
    char arguments[RECORD_ARGUMENTS_MAX];
};

MAPPED_ARRAY(sampler_cpus, struct sampler_cpu);
PER_CPU_ARRAY(exec_records, struct exec_record, 1);

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(__u32));
} group_counters SEC(".maps");

/* Puts what each member of the slot's group has gained in the payload, in place of branches. */
__noinline int read_group(__u32 index) {
    __u32 number = bpf_get_smp_processor_id();
    struct sampler_cpu *cpu = array_at(&sampler_cpus, number);
    struct sample_payload *payload = capture_payload(SAMPLE_CONTEXT);
    struct sampler_slot *slot;
    __u64 position = index;

    OPAQUE(position);
    if (!cpu || !payload)
        return 0;
    slot = &cpu->slots[position % SAMPLER_SLOTS];
    for (__u32 i = 0; i < GROUP_MEMBERS_MAX && i < slot->member_count; i++) {
        /* Debian's Linux 6.12 refuses bpf_perf_event_read_value() to this type of program. */
        __s64 count = bpf_perf_event_read(&group_counters, group_counter_key(number, index, i));

        if (count < 0)
            count = slot->member_values[i];
        ((__u64 *)payload->branches)[i] = count - slot->member_values[i];
        slot->member_values[i] = count;
    }
    return 0;
}

/*
 * What a sample weighs. A group's hardware leader is read like its members, since their ratio would
 * otherwise miss what it counts between an overflow and the interrupt.
 */
static __always_inline __u64 take_period(struct bpf_perf_event_data *ctx,
                                         struct sampler_slot *slot) {
    struct bpf_perf_event_value value;
    __u64 before = slot->own_value;

    if (!slot->member_count || !(slot->flags & SAMPLER_BUSY_TIME) ||
        bpf_perf_prog_read_value(ctx, &value, sizeof(value)))
        return ctx->sample_period;
    slot->own_value = value.counter;
    return value.counter - before;
}

static __always_inline long send_sample(struct bpf_perf_event_data *ctx, __u32 index,
                                        const struct sampler_slot *slot, __u64 time_ns,
                                        __u64 busy_ns, __u64 period) {
    struct sample_payload *payload = capture_payload(SAMPLE_CONTEXT);
    __u64 size = sizeof(*payload) + slot->member_count * sizeof(__u64);
    __u64 ip = machine_ip(&ctx->regs);
    bool in_kernel = (__s64)ip < 0;

    if (!payload)
        return -ENOENT;
    payload->period = period;
    payload->slot = index;
    payload->busy_ns = busy_ns;
    if (slot->flags & SAMPLER_BRANCHES) {
        long added = bpf_read_branch_records(ctx, payload->branches,
                                             RECORD_BRANCHES_MAX * sizeof(struct record_branch), 0);

        size += added > 0 ? added : 0;
    }
    OPAQUE(size);
    return capture_send_at(ctx, SAMPLE_CONTEXT, time_ns, RECORD_SAMPLE, size,
                           CAPTURE_USER | (in_kernel ? CAPTURE_KERNEL : 0), in_kernel ? 0 : ip);
}

SEC("perf_event")
int profd_sample(struct bpf_perf_event_data *ctx) {
    struct sampler_cpu *cpu = array_at(&sampler_cpus, bpf_get_smp_processor_id());
    __u64 index = bpf_get_attach_cookie(ctx) % SAMPLER_SLOTS;
    struct task_struct *task = bpf_get_current_task_btf();
    struct sampler_slot *slot;
    __u64 began_ns, ended_ns, busy_ns, period;

    if (!cpu)
        return 0;
    slot = &cpu->slots[index];
    busy_ns = slot->flags & SAMPLER_BUSY_TIME && task->pid ? busy_take(cpu, slot) : 0;
    period = take_period(ctx, slot);
    if (slot->member_count)
        read_group(index);
    if (!scope_contains(task) ||
        (slot->flags & SAMPLER_OWN_TASKS &&
         (task->real_cred->uid.val != slot->uid || task_is_private(task)))) {
        slot->mark = 0;
        return 0;
    }
    began_ns = bpf_ktime_get_ns();
    capture_warm_up(SAMPLE_CONTEXT, task);
    slot->taken++;
    if (send_sample(ctx, index, slot, began_ns, busy_ns, period))
        slot->dropped++;
    count_skipped(ctx, cpu, slot, task, busy_ns);
    ended_ns = bpf_ktime_get_ns();
    expect_next_tick(ctx, slot, ended_ns);
    cpu->run_ns += ended_ns - began_ns;
    return 0;
}

SEC("tp_btf/sched_switch")
int BPF_PROG(profd_idle, bool preempted, struct task_struct *previous, struct task_struct *next) {
    struct sampler_cpu *cpu = array_at(&sampler_cpus, bpf_get_smp_processor_id());

    if (cpu && !(previous->pid && next->pid))
        busy_follow_switch(cpu, !previous->pid, !next->pid);
    return 0;
}

/* Every new process takes its parent's bit, so that a pid used again needs no hook at exit. */
SEC("tp_btf/sched_process_fork")
int BPF_PROG(profd_fork, struct task_struct *parent, struct task_struct *child) {
    const struct settings *options = array_at(&settings, 0);
    __u64 *word;
    __u64 bit;
    __u32 pid;

    if (!options || child->pid != child->tgid)
        return 0;
    pid = task_pid(child, options);
    word = array_at(&scope_pids, pid / 64);
    bit = 1ULL << pid % 64;
    if (!word)
        return 0;
    if (scope_has_pid(task_pid(parent, options)))
        __sync_fetch_and_or(word, bit);
    else if (*word & bit)
        __sync_fetch_and_and(word, ~bit);
    return 0;
}

/* A short process is gone before its command line could be read from /proc. */
SEC("tp_btf/sched_process_exec")
int BPF_PROG(profd_exec, struct task_struct *task) {
    const struct settings *options = array_at(&settings, 0);
    struct exec_record *record = array_at(&exec_records, 0);
    __u64 size;

    if (!options || !record || !scope_contains(task))
        return 0;
    size = task->mm->arg_end - task->mm->arg_start;
    if (size > RECORD_ARGUMENTS_MAX)
        size = RECORD_ARGUMENTS_MAX;
    if (bpf_probe_read_user(record->arguments, size, (const void *)task->mm->arg_start))
        size = 0;
    record->payload.pid = task_pid(task, options);
    record->payload.parent_pid = task_pid(task->real_parent, options);
    record->payload.arguments_size = size;
    record->payload.flags = task_is_private(task) ? FACT_PRIVATE : 0;
    size = (size + 7) & ~7ULL;
    OPAQUE(size);
    if (size <= RECORD_ARGUMENTS_MAX)
        ring_send_brief(&record->header, RECORD_EXEC, sizeof(record->payload) + size,
                        options->scope_by_pid && record->payload.flags);
    return 0;
}

/* A CPU loses its events when it goes offline, even if it is back before the daemon looks. */
SEC("tp_btf/cpuhp_exit")
int BPF_PROG(profd_hotplug, unsigned int number) {
    struct sampler_cpu *cpu = array_at(&sampler_cpus, number);
    struct settings *options = array_at(&settings, 0);

    if (cpu && options) {
        __sync_fetch_and_add(&cpu->hotplug_steps, 1);
        __sync_fetch_and_add(&options->hotplug_steps, 1);
    }
    return 0;
}

/* The daemon runs this once, on its own thread, to say which pid namespace it is in. */
SEC("raw_tp")
int profd_locate(void *ctx) {
    struct pid *pid = BPF_CORE_READ((struct task_struct *)bpf_get_current_task(), thread_pid);
    struct settings *options = array_at(&settings, 0);
    struct upid *number;

    if (!options)
        return 0;
    options->pid_level = BPF_CORE_READ(pid, level);
    number = (void *)pid + bpf_core_field_offset(pid->numbers) +
             (__u64)options->pid_level * bpf_core_type_size(struct upid);
    options->pid_namespace = (__u64)BPF_CORE_READ(number, ns);
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
