#pragma once

/*
 * Which lock a sleep is on, and whether a futex is a lock at all.
 *
 * A lock has a key, under which its state is kept. That is its address, if the futex call has the
 * arguments of a lock or several threads have waited there. But Java, PostgreSQL and others give
 * each thread a word of its own to sleep on, whatever it waits for. The key is then the "place":
 * the stack's fingerprint, which is the same for threads that run the same code.
 *
 * Unless its arguments tell, a futex is a lock if those who wake its waiters have waited for it
 * themselves. An idle thread is only ever woken by others.
 */

#include "bpf/capture.h"
#include "bpf/runtime/waits.h"
#include "bpf/waits_reason.h"

#define SLEEP_CONTEXT 1
#define FINGERPRINT_WORDS 32

#define FUTEX_WAIT 0
#define FUTEX_LOCK_PI 6
#define FUTEX_WAIT_BITSET 9
#define FUTEX_WAIT_REQUEUE_PI 11
#define FUTEX_LOCK_PI2 13
#define FUTEX_COMMAND_MASK 127
#define FUTEX_PRIVATE_FLAG 128
#define FUTEX_CLOCK_REALTIME 256
#define FUTEX_TID_MASK 0x3fffffff

/* What most mutexes hold while they have waiters. glibc's rwlock also uses the next value. */
#define LOCK_WORD_CONTENDED 2
/* From the start of a lock, these hold its owner. */
#define LOCK_WORDS 5
#define FUTEX_WORDS 8192
#define STACK_DEPTH_MAX (256 * 1024 * 1024)

#define SCORE_FOR_LOCK 2
#define SCORE_MAX 6
#define SCORE_MIN (-1)

struct futex_word {
    __u32 key;
    __u32 only_tid; /* 0 once a second thread has waited here */
    __u32 expected;
    __u32 counts;
};

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, FUTEX_WORDS);
    __uint(key_size, sizeof(__u32));
    __uint(value_size, sizeof(struct futex_word));
} futex_words SEC(".maps");

static __always_inline __u64 mix(__u64 hash, __u64 value) {
    return stamp_add(hash, value);
}

static __always_inline __u32 key_of(__u64 hash) {
    return mix(hash, 0) >> 32 ?: 1;
}

/*
 * Stands for the current stack at a fraction of its cost, and is the same for all threads of a
 * program that are in the same calls: where the kernel was entered, how deep the stack is, and the
 * words at its top that point into the program's own code. Preemption strikes anywhere, so it has
 * one fingerprint.
 */
static __always_inline __u32 native_fingerprint(__u32 state) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct mm_struct___waits *mm = (void *)task->mm;
    const machine_registers *user = user_registers(task);
    __u64 start = mm->start_code, size = mm->end_code - start, sp = machine_sp(user), depth;
    __u64 hash = mix(mix(start ?: task->pid, task->real_cred->uid.val), (__u8)state);
    __u64 *words = capture_payload(SLEEP_CONTEXT);

    if (!state || task->flags & PF_KTHREAD)
        return key_of(hash);
    if (words && may_read_user() &&
        !bpf_probe_read_user(words, 8 * FINGERPRINT_WORDS, (const void *)sp)) {
#pragma unroll
        for (int i = 0; i < FINGERPRINT_WORDS; i++) {
            __u64 offset = words[i] - start;

            /* Without branches, each of which would double the verifier's work. */
            hash += (offset & mask_if_at_most(offset >> 1, size >> 1)) << i;
            OPAQUE(hash);
        }
    }
    depth = task->mm->start_stack - sp;
    if (depth > STACK_DEPTH_MAX)
        depth = machine_thread_pointer(task) - sp;
    hash = mix(mix(hash, machine_ip(user)), depth <= STACK_DEPTH_MAX ? depth : sp % 2048);
    return key_of(mix(hash, machine_syscall(user) << 1 |
                                BPF_CORE_READ_BITFIELD(task_waits(task), in_iowait)));
}

__noinline __u32 stack_fingerprint(__u32 state) {
    return (native_fingerprint(state) + (state ? runtime_fingerprint(SLEEP_CONTEXT) : 0)) ?: 1;
}

static __always_inline __u32 futex_operation(struct task_struct *task, __u32 call) {
    return call == CALL_FUTEX ? machine_argument2(user_registers(task)) : FUTEX_WAIT_BITSET;
}

static __always_inline __u32 futex_expected(const machine_registers *user, __u32 call) {
    return call == CALL_FUTEX ? machine_argument3(user) : machine_argument2(user);
}

static __always_inline __u32 futex_key(struct task_struct *task, __u64 address, __u32 operation) {
    return key_of(mix(address, operation & FUTEX_PRIVATE_FLAG ? task->tgid : 0));
}

static __always_inline __u32 futex_flags(__u32 operation) {
    return operation & FUTEX_PRIVATE_FLAG ? WAIT_FUTEX : WAIT_FUTEX | WAIT_SHARED;
}

static __always_inline bool is_futex_wait(struct task_struct *task) {
    __u32 call = call_of(task), command = futex_operation(task, call) & FUTEX_COMMAND_MASK;
    __u32 waits = 1 << FUTEX_WAIT | 1 << FUTEX_LOCK_PI | 1 << FUTEX_WAIT_BITSET |
                  1 << FUTEX_WAIT_REQUEUE_PI | 1 << FUTEX_LOCK_PI2;

    return (call == CALL_FUTEX || call == CALL_FUTEX_WAIT) && command < 32 && waits >> command & 1;
}

static __always_inline __u16 *lock_mark_place(struct waiter *waiter, __u32 key) {
    return &waiter->known_locks[key % KNOWN_LOCKS];
}

static __always_inline void waiter_note_lock(struct waiter *waiter, __u32 key) {
    *lock_mark_place(waiter, key) = key >> 16;
}

static __always_inline bool waiter_knows_lock(struct waiter *waiter, __u32 key) {
    return *lock_mark_place(waiter, key) == key >> 16;
}

static __always_inline struct lock_state *lock_state_of(__u32 key) {
    struct lock_state *state = array_at(&lock_states, key % LOCK_STATES);

    if (state && state->key != key)
        *state = (struct lock_state){.key = key};
    return state;
}

static __always_inline __u32 futex_reason(const struct sleep *sleep,
                                          const struct lock_state *state) {
    if (sleep->evidence == EVIDENCE_NONE)
        return state->score > 0 ? REASON_LOCK : REASON_IDLE;
    return sleep->evidence == EVIDENCE_LOCK_WORD ? REASON_LOCK : REASON_IDLE;
}

/* Notes the current thread at a word, and returns whether it is the only one that has been. */
static __always_inline bool word_visit(struct futex_word *word, __u32 key, __u32 tid,
                                       __u32 expected) {
    if (word->key != key)
        *word = (struct futex_word){key, tid, expected, false};
    if (word->only_tid != tid)
        word->only_tid = 0;
    if (word->expected != expected || expected == LOCK_WORD_CONTENDED)
        word->counts = word->expected != expected && expected >= LOCK_WORD_CONTENDED;
    word->expected = expected;
    return word->only_tid;
}

/*
 * A word with an owner's id has a top bit set while it has waiters. glibc gives a clock in every
 * call but its mutex's, and its words that count are under the locks of other runtimes.
 */
static __always_inline __u32 futex_evidence(__u32 operation, __u32 expected, bool counts) {
    __u32 command = operation & FUTEX_COMMAND_MASK;

    if (command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2 ||
        (expected > FUTEX_TID_MASK && expected != -1U))
        return EVIDENCE_LOCK_WORD;
    if (operation & FUTEX_CLOCK_REALTIME)
        return expected - LOCK_WORD_CONTENDED <= 1 ? EVIDENCE_LOCK_WORD : EVIDENCE_NONE;
    if (counts)
        return EVIDENCE_COUNTER;
    return expected == LOCK_WORD_CONTENDED ? EVIDENCE_LOCK_WORD : EVIDENCE_NONE;
}

/*
 * A robust or an inheriting mutex has its owner's id in the word. glibc's other mutexes and its
 * rwlocks have it close by. 0: not known.
 */
static __always_inline __u32 lock_word_owner(const __u32 words[LOCK_WORDS], __u64 address,
                                             __u32 operation, __u32 expected) {
    __u32 command = operation & FUTEX_COMMAND_MASK;

    if (command == FUTEX_WAIT_BITSET && !(operation & FUTEX_CLOCK_REALTIME))
        return 0;
    /* There musl's rwlock counts its readers, and its plain mutex holds EBUSY. */
    if (operation == (FUTEX_WAIT | FUTEX_PRIVATE_FLAG) && expected > FUTEX_TID_MASK &&
        (!(address & 4) || (expected & FUTEX_TID_MASK) == EBUSY))
        return 0;
    if (command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2 || expected > FUTEX_TID_MASK)
        return (address & 4 ? words[1] : words[0]) & FUTEX_TID_MASK;
    return words[2] ?: command == FUTEX_WAIT ? 0 : words[4];
}

/* The thread that the current futex wait is for, or 0. pthread_join() expects its id. */
__noinline int futex_owner(__u64 address, __u32 operation, __u32 expected, __u32 evidence) {
    __u32 words[LOCK_WORDS];

    if (evidence != EVIDENCE_LOCK_WORD)
        return operation == (FUTEX_WAIT_BITSET | FUTEX_CLOCK_REALTIME) ? expected : 0;
    if (!may_read_user() ||
        bpf_probe_read_user(words, sizeof(words), (const void *)(address & ~7ULL)))
        return 0;
    return lock_word_owner(words, address, operation, expected);
}

static __always_inline void waiter_learn_id(struct waiter *waiter, struct task_struct *task) {
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *number = (void *)pid + bpf_core_field_offset(pid->numbers) +
                          (__u64)BPF_CORE_READ(pid, level) * bpf_core_type_size(struct upid);

    waiter->inner_tid = BPF_CORE_READ(number, nr);
    waiter->inner_namespace = key_of((__u64)BPF_CORE_READ(number, ns));
}

/* Fills in the lock of the current task's sleep. Gives a reason, and above it wait flags. */
__noinline int begin_futex_wait(struct waiter *waiter) {
    struct task_struct *task = bpf_get_current_task_btf();
    const machine_registers *user = user_registers(task);
    __u32 call = call_of(task), operation = futex_operation(task, call);
    __u32 expected = futex_expected(user, call);
    __u32 key = futex_key(task, machine_argument1(user), operation);
    struct futex_word *word = array_at(&futex_words, key % FUTEX_WORDS);
    struct lock_state *state;
    struct sleep *sleep;
    __u64 runtime_lock;
    bool alone;

    if (!word || !waiter)
        return REASON_OTHER;
    sleep = &waiter->sleep;
    alone = word_visit(word, key, task->pid, expected);
    sleep->evidence = futex_evidence(operation, expected, word->counts);
    sleep->owner_tid = futex_owner(machine_argument1(user), operation, expected, sleep->evidence);
    runtime_lock = runtime_find_lock(SLEEP_CONTEXT, &sleep->owner_tid);
    if (runtime_lock) {
        key = key_of(mix(runtime_lock, task->tgid));
        sleep->evidence = EVIDENCE_LOCK_WORD;
        sleep->on_runtime_lock = true;
        sleep->on_gil = runtime_last_kind(SLEEP_CONTEXT) == RUNTIME_PYTHON;
    }
    waiter_note_lock(waiter, key);
    if (alone && sleep->evidence == EVIDENCE_NONE) {
        key = stack_fingerprint(TASK_INTERRUPTIBLE);
        sleep->key_is_place = true;
        waiter_note_lock(waiter, key);
    }
    state = lock_state_of(key);
    if (!state)
        return REASON_OTHER;
    sleep->lock_key = key;
    state->owner_tid = sleep->owner_tid;
    return futex_reason(sleep, state) | futex_flags(operation) << REASON_FLAGS_SHIFT;
}
