#pragma once

/*
 * Futex waits and time off the CPU, from the scheduler's tracepoints.
 *
 * A user stack can be read only as its thread leaves the CPU, before the wait is known. So the
 * stack is sent then, under an id, and the daemon keeps it until a resume record brings the times.
 * Past the budget, a thread sends one stack for each site that it sleeps at, and its resumes, which
 * are drawn by their length, borrow those. All of this runs with interrupts off.
 */

#include "bpf/capture.h"
#include "bpf/waits_state.h"

#define SLEEP_CONTEXT 1

#define SYSCALL_FUTEX 202
#define SYSCALL_FUTEX_WAIT 455
#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_WAIT_BITSET 9
#define FUTEX_WAIT_REQUEUE_PI 11
#define FUTEX_LOCK_PI2 13
#define FUTEX_COMMAND_MASK 127
#define FUTEX_CLOCK_REALTIME 256
/* Lock words are small or have their top bit set. */
#define LOCK_WORD_MAX 3
#define TID_MAX (4 * 1024 * 1024)

#define FINGERPRINT_WORDS 32
/* So that a site that two callers share is not the first one's for ever. */
#define SITE_REFRESH_NS (SECOND_NS / 200)

/* The daemon changes these while the programs run. */
bool trace_futexes;
bool trace_off_cpu;

static __always_inline const struct pt_regs *user_registers(struct task_struct *task) {
    return (const void *)bpf_task_pt_regs(task);
}

static __always_inline bool is_in_futex_call(struct task_struct *task) {
    __u64 number = user_registers(task)->orig_rax;

    return number == SYSCALL_FUTEX || number == SYSCALL_FUTEX_WAIT;
}

/* The class of a sleep that may be on a futex. */
static __always_inline __u32 futex_class(const struct pt_regs *user) {
    __u32 command = user->orig_rax == SYSCALL_FUTEX ? user->rsi & FUTEX_COMMAND_MASK : FUTEX_WAIT;

    if (command == FUTEX_WAIT || command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2)
        return WAIT_CLASS_FUTEX;
    if (command == FUTEX_WAIT_BITSET || command == FUTEX_WAIT_REQUEUE_PI)
        return WAIT_CLASS_FUTEX_BITSET;
    return WAIT_CLASS_BLOCKED;
}

/* pthread_join() ends in a tail call, which leaves no name on the stack of a stripped libc. */
static __always_inline bool futex_is_join(const struct pt_regs *user) {
    __u32 expected = user->rdx;

    return user->orig_rax == SYSCALL_FUTEX &&
           (__u32)user->rsi == (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME) &&
           expected > LOCK_WORD_MAX && expected <= TID_MAX;
}

static __always_inline __u64 fingerprint_add(__u64 fingerprint, __u64 value) {
    return (fingerprint ^ fingerprint >> 29 ^ value) * 0x9e3779b97f4a7c15;
}

/*
 * Stands for the current stack at a fraction of its cost: where the thread entered the kernel, how
 * deep its stack is, and the words at the top of it that point into the program's own code.
 */
static __always_inline __u64 site_fingerprint(struct task_struct *task, __u32 state) {
    const struct mm_struct___waits *mm = (void *)task->mm;
    const struct pt_regs *user = user_registers(task);
    __u64 start = mm->start_code, size = mm->end_code - start;
    __u64 fingerprint = fingerprint_add(task->self_exec_id << 32 | state, user->orig_rax);
    __u64 *words = capture_payload(SLEEP_CONTEXT);

    /* Preemption strikes anywhere, and a site for each instruction would never be seen again. */
    if (state)
        fingerprint = fingerprint_add(fingerprint, user->rip);
    fingerprint = fingerprint_add(fingerprint, user->rsp);
    if (!words || bpf_probe_read_user(words, 8 * FINGERPRINT_WORDS, (const void *)user->rsp))
        return fingerprint;
    for (int i = 0; i < FINGERPRINT_WORDS; i++) {
        __u64 offset = words[i] - start;

        /* Without branches, each of which would double the verifier's work. */
        fingerprint =
            fingerprint_add(fingerprint, offset & mask_if_at_most(offset >> 1, size >> 1));
    }
    return fingerprint;
}

/* Sends the current stack, and returns its id or 0. */
static __always_inline __u64 send_sleep_stack(void *ctx, struct wait_cpu *cpu) {
    struct wait_sleep_payload *payload = capture_payload(SLEEP_CONTEXT);
    __u32 here = bpf_get_smp_processor_id();
    __u64 id = ++cpu->stacks_sent << 16 | here;

    if (!payload)
        return 0;
    *payload = (struct wait_sleep_payload){.kind = WAIT_PAYLOAD_SLEEP, .stack_id = id};
    return capture_send(ctx, SLEEP_CONTEXT, here, RECORD_WAIT_STACK, sizeof(*payload),
                        CAPTURE_USER | (trace_off_cpu ? CAPTURE_KERNEL : 0))
               ? 0
               : id;
}

__noinline int forget_stack(__u64 stack_id) {
    struct {
        struct record_header header;
        struct wait_forget_payload payload;
    } record = {.payload = {.kind = WAIT_PAYLOAD_FORGET, .stack_id = stack_id}};

    if (stack_id)
        ring_send_brief(bpf_get_smp_processor_id(), &record.header, RECORD_WAIT_BRIEF,
                        sizeof(record.payload), false);
    return 0;
}

/* The position of the current task's site with this fingerprint, or SLEEP_SITES. */
static __always_inline __u64 site_find(const struct waiter *waiter, __u64 fingerprint) {
    __u64 position = 0;

    while (position < SLEEP_SITES && waiter->sites[position].fingerprint != fingerprint)
        position++;
    return position;
}

static __always_inline __u64 borrow_stack(void *ctx, struct wait_cpu *cpu, struct waiter *waiter,
                                          __u64 fingerprint, __u64 now_ns) {
    __u64 position = site_find(waiter, fingerprint), id;
    struct sleep_site *site;

    if (position == SLEEP_SITES) {
        if (!budget_charge(&cpu->site_budget, now_ns)) {
            /* A refusal costs nothing, or a crowd of threads would never get their sites. */
            cpu->site_budget = now_ns + SECOND_NS;
            return 0;
        }
        position = waiter->sleep.next_site++;
    } else if (now_ns - cpu->refreshed_ns < SITE_REFRESH_NS) {
        return waiter->sites[position].stack_id;
    }
    OPAQUE(position);
    site = &waiter->sites[position % SLEEP_SITES];
    cpu->refreshed_ns = now_ns;
    id = send_sleep_stack(ctx, cpu);
    if (id) {
        forget_stack(site->stack_id);
        *site = (struct sleep_site){fingerprint, id};
    }
    return id;
}

/* The current task's class of sleep, or 0 if it is not to be followed. */
__noinline int sleep_class(__u32 state) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct settings *options = array_at(&settings, 0);
    __u32 class = state ? WAIT_CLASS_BLOCKED : WAIT_CLASS_PREEMPTED;

    /* The daemon's sleeps would wake it up again. */
    if (!options || !scope_contains(task) || task_pid(task, options) == constants.own_pid)
        return 0;
    /* Kernel threads sleep for want of work, unless they wait for something without fail. */
    if (task->flags & PF_KTHREAD)
        return trace_off_cpu && (!state || state == TASK_UNINTERRUPTIBLE) ? class : 0;
    if (trace_futexes && state & TASK_INTERRUPTIBLE && is_in_futex_call(task))
        class = futex_class(user_registers(task));
    return trace_off_cpu || class < WAIT_CLASS_BLOCKED ? class : 0;
}

static __always_inline void begin_sleep(void *ctx, struct task_struct *task, __u32 state) {
    const struct pt_regs *user = user_registers(task);
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    __u32 class = sleep_class(state), flags = trace_off_cpu ? WAIT_OFF_CPU : 0;
    bool futex = class < WAIT_CLASS_BLOCKED;
    struct waiter *waiter;
    __u64 now_ns;

    if (!cpu || !class)
        return;
    waiter = waiter_ensure(task);
    if (!waiter) {
        struct wait_totals *totals = totals_here();

        if (totals) {
            __sync_fetch_and_add(&totals->lost_locks, futex);
            totals->lost_off_cpu += trace_off_cpu;
        }
        return;
    }
    if (futex)
        flags |= WAIT_FUTEX | (futex_is_join(user) ? WAIT_JOIN : 0);
    now_ns = bpf_ktime_get_ns();
    if (budget_charge(futex ? &cpu->futex_budget : &cpu->sleep_budget, now_ns)) {
        waiter->sleep.stack_id = send_sleep_stack(ctx, cpu);
    } else {
        flags |= WAIT_BORROWED;
        waiter->sleep.stack_id =
            borrow_stack(ctx, cpu, waiter, site_fingerprint(task, state), now_ns);
    }
    waiter->sleep.start_ns = now_ns;
    waiter->sleep.woken_ns = state ? 0 : now_ns;
    waiter->sleep.futex = user->rdi;
    waiter->sleep.switches = task_switches(task);
    waiter->sleep.flags = flags | (state ? 0 : WAIT_PREEMPTED);
    waiter->sleep.class = class;
}

static __always_inline void end_sleep(struct task_struct *task, struct sleep *sleep) {
    struct {
        struct record_header header;
        struct wait_resume_payload payload;
    } record;
    __u64 now_ns = bpf_ktime_get_ns(), start_ns = sleep->start_ns, woken_ns = sleep->woken_ns;
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    struct wait_totals *totals = totals_here();
    __u64 class = sleep->class;
    __u32 scale = 1;

    sleep->start_ns = 0;
    OPAQUE(class);
    /* A count that has moved on means that the sleep ended while its kind was not traced. */
    if (!cpu || !totals || class >= WAIT_CLASS_COUNT || sleep->switches != task_switches(task))
        return;
    if (now_ns < start_ns)
        now_ns = start_ns;
    if (woken_ns < start_ns || woken_ns > now_ns)
        woken_ns = now_ns;
    totals->classes[class].count++;
    totals->classes[class].wait_ns += now_ns - start_ns;
    load_add(&cpu->loads[class], now_ns, now_ns - start_ns);
    if (sleep->flags & WAIT_BORROWED)
        scale = load_draw(&cpu->loads[class], now_ns - start_ns);
    if (!scale)
        return;

    record.payload = (struct wait_resume_payload){
        .kind = WAIT_PAYLOAD_RESUME,
        .flags = sleep->flags,
        .stack_id = sleep->stack_id,
        .user_ip = user_registers(task)->rip,
        .futex = sleep->futex,
        .blocked_ns = woken_ns - start_ns,
        .queued_ns = now_ns - woken_ns,
        .scale = scale,
    };
    task_describe(task, &record.payload.task);
    if (!ring_send_brief(bpf_get_smp_processor_id(), &record.header, RECORD_WAIT_BRIEF,
                         sizeof(record.payload), false))
        return;
    if (sleep->flags & WAIT_FUTEX)
        __sync_fetch_and_add(&totals->lost_locks, scale);
    if (sleep->flags & WAIT_OFF_CPU)
        totals->lost_off_cpu += scale;
}

__noinline int forget_current_waiter(void) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct waiter *waiter = waiter_find(task);
    __u64 key = (__u64)task;

    if (!waiter)
        return 0;
    for (int i = 0; i < SLEEP_SITES; i++)
        forget_stack(waiter->sites[i].stack_id);
    bpf_map_delete_elem(&waiters, &key);
    return 0;
}

/* With only futexes to trace, most switches cost two looks at a system call's number. */
SEC("tp_btf/sched_switch")
int BPF_PROG(profd_switch, bool preempted, struct task_struct *previous, struct task_struct *next) {
    __u32 state = preempted ? 0 : task_more(previous)->__state;
    struct waiter *waiter;

    if (state & TASK_DEAD)
        forget_current_waiter();
    else if (trace_off_cpu || (state && is_in_futex_call(previous)))
        begin_sleep(ctx, previous, state);

    if (!next->pid || !(trace_off_cpu || is_in_futex_call(next)))
        return 0;
    waiter = waiter_find(next);
    if (waiter && waiter->sleep.start_ns)
        end_sleep(next, &waiter->sleep);
    return 0;
}

/* Attached only for off-CPU time, where it parts the time blocked from that in the run queue. */
SEC("tp_btf/sched_wakeup")
int BPF_PROG(profd_wakeup, struct task_struct *task) {
    struct waiter *waiter = waiter_find(task);

    if (waiter && waiter->sleep.start_ns && !waiter->sleep.woken_ns)
        waiter->sleep.woken_ns = bpf_ktime_get_ns();
    return 0;
}
