#pragma once

/*
 * Pairs lock:contention_begin with lock:contention_end.
 *
 * A spinning wait stays on its CPU, in a slot fixed by its interrupt level; a sleeping one follows
 * its thread. A mutex is first spun on, with preemption off, so it too stays on its CPU until it
 * begins again in order to sleep. A begin takes its slot whatever is in it, so a missed end costs
 * one wait, which is counted. An end without a begin is ignored. The stack is taken at the end,
 * when the wait is known.
 *
 * The end runs with the lock held, so it must take no lock that can be contended. It takes only
 * that of this CPU's ring, to which no other CPU writes.
 */

#include "bpf/capture.h"
#include "bpf/lock_facts.h"
#include "bpf/waits_state.h"

#define LOCK_CONTEXT 0
/* A record costs far more than most spins last, so a load gets one for so much waiting. */
#define LOCK_WAIT_PER_RECORD_NS 500000
#define LOCKS_PER_LOAD_MIN 8
#define LOCKS_PER_LOAD_MAX 64
#define MUTEX_SPIN_FLAGS (LCB_F_MUTEX | LCB_F_SPIN)

/* Unlike samples, the waits of idle CPUs and their interrupts belong to the whole machine. */
static __always_inline bool lock_scope_contains(struct task_struct *task) {
    const struct settings *options = array_at(&settings, 0);

    return options &&
           (!(options->scope_by_pid || options->scope_cgroup_id) || scope_contains(task));
}

static __always_inline void count_missed(void) {
    struct wait_totals *totals = totals_here();

    if (totals)
        __sync_fetch_and_add(&totals->missed, 1);
}

static __always_inline void begin_spinning(struct wait_cpu *cpu, struct task_struct *task,
                                           __u64 address, __u32 lock_flags) {
    __u32 slot = (2 * interrupt_level(cpu, task) + (lock_flags == LCB_F_SPIN)) % SPIN_SLOTS;

    if (cpu->spinning & 1 << slot)
        count_missed();
    cpu->spinning |= 1 << slot;
    cpu->spins[slot] = (struct lock_wait){address, bpf_ktime_get_ns(), (__u64)task, lock_flags,
                                          task_switches(task)};
}

static __always_inline bool is_spinner(const struct wait_cpu *cpu, struct task_struct *task) {
    return cpu->spinner == (__u64)task && cpu->spinner_switches == task_switches(task);
}

/* False if this spin goes on with a wait that has slept. */
static __always_inline bool begin_mutex_spin(struct wait_cpu *cpu, struct task_struct *task,
                                             __u64 address) {
    if (!is_spinner(cpu, task)) {
        struct waiter *waiter = waiter_find(task);

        if (waiter && waiter->lock.address)
            return false;
        cpu->spinner = (__u64)task;
        cpu->spinner_switches = task_switches(task);
    }
    if (cpu->mutex.address)
        count_missed();
    cpu->mutex.start_ns = bpf_ktime_get_ns();
    cpu->mutex.address = address;
    cpu->mutex.lock_flags = MUTEX_SPIN_FLAGS;
    cpu->mutex.task = lock_owner(address, MUTEX_SPIN_FLAGS);
    return true;
}

static __always_inline void begin_sleeping(struct wait_cpu *cpu, struct task_struct *task,
                                           __u64 address, __u32 lock_flags) {
    bool has_spun = cpu->mutex.address == address && is_spinner(cpu, task);
    struct waiter *waiter = waiter_ensure(task);
    struct lock_wait *wait;

    if (has_spun && waiter)
        waiter->lock = cpu->mutex;
    if (has_spun)
        cpu->mutex.address = 0;
    cpu->spinner = 0;
    if (!waiter) {
        count_missed();
        return;
    }
    wait = &waiter->lock;
    /* A mutex begins again each time that it changes between spinning and sleeping. */
    if (wait->address != address || !(lock_flags & LCB_F_MUTEX) || wait->lock_flags == lock_flags ||
        wait->start_ns < locks_since_ns) {
        if (wait->address)
            count_missed();
        *wait = (struct lock_wait){.address = address, .start_ns = bpf_ktime_get_ns()};
    }
    wait->lock_flags = lock_flags;
    if (!wait->task)
        wait->task = lock_owner(address, lock_flags);
}

/* Empties the slots that wait for `address`, and returns the number of the one that ends now. */
__noinline int end_spinning(__u64 address) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    int found = -ENOENT;

    /* A slot that was left behind is most likely an interrupt's, so the lowest one wins. */
    for (int slot = 0; cpu && slot < SPIN_SLOTS; slot++) {
        struct lock_wait *wait = &cpu->spins[slot];

        if (wait->address != address)
            continue;
        if (found < 0 && wait->task == (__u64)task && wait->switches == task_switches(task))
            found = slot;
        else
            count_missed();
        wait->address = 0;
        cpu->spinning &= ~(1 << slot);
    }
    return found;
}

static __always_inline __u64 records_for(const struct wait_load *load) {
    __u64 records = LOCKS_PER_LOAD_MIN + load->wait_ns / LOCK_WAIT_PER_RECORD_NS;

    return records < LOCKS_PER_LOAD_MAX ? records : LOCKS_PER_LOAD_MAX;
}

static __always_inline void account_lock_wait(void *ctx, struct wait_cpu *cpu,
                                              const struct lock_wait *wait, __u64 address,
                                              __u32 flags, __u64 owner) {
    __u64 now_ns = bpf_ktime_get_ns(), wait_ns = now_ns - wait->start_ns;
    struct wait_totals *totals = totals_here();
    struct wait_lock_payload *payload;
    __u64 class = wait->lock_flags;
    __u32 scale;
    bool calm;

    OPAQUE(class);
    if (class > WAIT_CLASS_OTHER_LOCK)
        class = WAIT_CLASS_OTHER_LOCK;
    if (!totals || wait->start_ns < locks_since_ns)
        return;
    if ((__s64)wait_ns < 0)
        wait_ns = 0;
    totals->classes[class].count++;
    totals->classes[class].wait_ns += wait_ns;
    load_add(&cpu->loads[class], now_ns, wait_ns);
    calm = budget_charge(&cpu->lock_budget, now_ns, LOCKS_PER_SECOND, LOCKS_PER_BURST) &&
           ring_has_room();
    scale = records_draw(&cpu->records, &cpu->loads[class], now_ns, wait_ns, calm,
                         records_for(&cpu->loads[class]));
    if (!scale)
        return;

    payload = capture_payload(LOCK_CONTEXT);
    if (!payload)
        return;
    *payload = (struct wait_lock_payload){
        .kind = WAIT_PAYLOAD_LOCK,
        .lock_flags = wait->lock_flags,
        .address = address,
        .wait_ns = wait_ns,
        .scale = scale,
        .flags = flags,
        .name = lock_name(address, wait->lock_flags),
    };
    if (owner)
        owner_describe(owner, wait->start_ns, &payload->owner);
    if (capture_send(ctx, LOCK_CONTEXT, RECORD_WAIT_STACK, sizeof(*payload),
                     CAPTURE_KERNEL | (flags & WAIT_IN_IRQ ? 0 : CAPTURE_USER)))
        __sync_fetch_and_add(&totals->lost_locks, scale);
}

/*
 * The kernel does not run a program inside itself, so an interrupt that comes during one of the two
 * would show only half of its wait. `busy` makes both halves go unseen.
 */
static __always_inline bool lock_program_enter(struct wait_cpu *cpu) {
    if (cpu->busy)
        return false;
    cpu->busy = true;
    barrier();
    return true;
}

static __always_inline void lock_program_leave(struct wait_cpu *cpu) {
    barrier();
    cpu->busy = false;
}

SEC("tp_btf/contention_begin")
int BPF_PROG(profd_lock_begin, void *lock, unsigned int lock_flags) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);

    if (!cpu || !lock_scope_contains(task))
        return 0;
    if (!lock_program_enter(cpu)) {
        count_missed();
        return 0;
    }
    if ((lock_flags & (LCB_F_SPIN | LCB_F_MUTEX)) == LCB_F_SPIN)
        begin_spinning(cpu, task, (__u64)lock, lock_flags);
    else if (lock_flags != MUTEX_SPIN_FLAGS || !begin_mutex_spin(cpu, task, (__u64)lock))
        begin_sleeping(cpu, task, (__u64)lock, lock_flags);
    lock_program_leave(cpu);
    return 0;
}

/* Where programs can be preempted, this may be a task whose begin was seen. */
__noinline int end_unseen(__u64 address) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct waiter *waiter = waiter_find(task);

    if (waiter && waiter->lock.address == address)
        waiter->lock.address = 0;
    if (lock_scope_contains(task))
        count_missed();
    return 0;
}

/* It has no need to ask for the scope, outside which no wait has begun. */
SEC("tp_btf/contention_end")
int BPF_PROG(profd_lock_end, void *lock) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct wait_cpu *cpu = array_at(&wait_cpus, 0);
    __u64 address = (__u64)lock, owner = 0;
    struct lock_wait wait;
    __u32 flags = 0;
    int slot;

    if (!cpu)
        return 0;
    if (!lock_program_enter(cpu)) {
        end_unseen(address);
        return 0;
    }
    slot = cpu->spinning ? end_spinning(address) : -ENOENT;
    if (slot >= 0) {
        wait = cpu->spins[(__u32)slot % SPIN_SLOTS];
        flags = slot >= 2 ? WAIT_IN_IRQ : 0;
    } else if (cpu->mutex.address == address && is_spinner(cpu, task)) {
        wait = cpu->mutex;
        owner = wait.task;
        cpu->mutex.address = 0;
    } else {
        struct waiter *waiter = waiter_find(task);

        if (!waiter || waiter->lock.address != address) {
            lock_program_leave(cpu);
            return 0;
        }
        wait = waiter->lock;
        owner = wait.task;
        waiter->lock.address = 0;
    }
    account_lock_wait(ctx, cpu, &wait, address, flags, owner);
    lock_program_leave(cpu);
    return 0;
}
