#pragma once

/*
 * What the wait tracer's programs and the daemon share.
 *
 * A "sleep" is any time that a thread spends off the CPU, blocked or runnable. Its user stack can
 * be read only as it leaves the CPU, before the length is known. So a stack is sent then, under an
 * id, and the times that belong to that id are added up in a "site" in the thread's `struct
 * waiter`. A site serves one sleep or, when sleeps are too many for a stack each, all of a thread's
 * sleeps at one place.
 *
 * A site's sums only grow, and the daemon counts what they have gained since it last saw them. It
 * sees them in records, and by reading the waiters in mapped memory about once a second. So the
 * order does not matter, no sleep is left out, and a long one counts while it lasts.
 */

#include "bpf/record.h"
#include "bpf/wait_reason.h"

/* Waits for kernel locks are counted by the flags of lock:contention_begin, up to this. */
#define WAIT_CLASS_OTHER_LOCK 34
#define WAIT_CLASS_COUNT 35

enum wait_lock_name {
    WAIT_NAME_NONE,
    WAIT_NAME_MMAP_LOCK,
    WAIT_NAME_SIGLOCK,
    WAIT_NAME_RQ_LOCK,
    WAIT_NAME_ZONE_LOCK,
    WAIT_NAME_COUNT,
};

/* What a sleep in a system call means. The daemon has the table from numbers to these. */
enum wait_call {
    CALL_OTHER,
    CALL_FUTEX,
    CALL_FUTEX_WAIT, /* the newer call that only waits */
    CALL_READ,       /* these two go by the kind of file */
    CALL_WRITE,
    CALL_POLL,
    CALL_SELECT,
    CALL_FILE, /* works on files by name, or flushes them */
    CALL_FCNTL,
    CALL_LOCK,
    CALL_SLEEP,
    CALL_IDLE,
};

#define WAIT_CALLS_MAX 512

/* Every payload begins with one of these, as a __u32. */
enum wait_payload_kind {
    WAIT_PAYLOAD_LOCK,  /* stack record: a kernel lock was acquired */
    WAIT_PAYLOAD_STACK, /* stack record: a thread leaves the CPU, or wakes another */
    WAIT_PAYLOAD_SITE,  /* brief record: a sleep has ended, or a site is given up */
    WAIT_PAYLOAD_WAKE,  /* brief record: who ended a sleep */
};

enum wait_flags {
    WAIT_IN_IRQ = 1 << 0,
    WAIT_FUTEX = 1 << 1,
    WAIT_KERNEL_LOCK = 1 << 2,
    WAIT_PREEMPTED = 1 << 3,
    WAIT_BORROWED = 1 << 4,   /* the site's stack was taken at one sleep, and stands for many */
    WAIT_SERVES = 1 << 5,     /* on a socket where a long silence is likely a client's, and idle */
    WAIT_SHARED = 1 << 6,     /* other processes may use the futex */
    WAIT_HAS_WAKE = 1 << 7,   /* a wake record refers to the site's stack */
    WAIT_STACK_CUT = 1 << 8,  /* the stack went into a crowded ring, and may lack its callers */
    WAIT_USED_AGAIN = 1 << 9, /* since site_to_replace() last passed it */
};

struct wait_lock_payload {
    __u32 kind;
    __u32 lock_flags;
    __u64 address;
    __u64 wait_ns;
    __u32 scale; /* how many waits this one stands for */
    __u16 flags;
    __u16 name;
    struct task_facts owner; /* tid 0: not known */
};

struct wait_stack_payload {
    __u32 kind;
    __u32 keep_s; /* how much longer than usual records may refer to it */
    __u64 stack_id;
    /* Of a record without frames: a recent stack on this CPU that has the same, or else the ip. */
    __u64 same_as_id;
    __u64 user_ip;
};

struct sleep_sums {
    __u64 count;
    __u64 blocked_ns;
    __u64 queued_ns;
    __u64 throttled_ns;
};

struct sleep_site {
    __u64 stack_id; /* 0: the site is not in use */
    __u64 address;  /* of the futex or the kernel lock */
    struct sleep_sums sums;
    __u32 most_us; /* the most time that a recent offer stood for: see site_offer() */
    __u16 flags;
    __u8 reason;
    __u8 lock_flags;
};

/* A thread may well sleep there for days, and nothing is wrong. */
static inline int site_is_dormant(const struct sleep_site *site) {
    return site->reason == REASON_IDLE || site->reason == REASON_SLEEP || site->flags & WAIT_SERVES;
}

struct wait_site_payload {
    __u32 kind;
    __u32 scale; /* for the spread of lengths: how many sleeps the last one stands for, or 0 */
    __u64 last_ns;
    struct sleep_site site;
};

/* A task that ended a sleep or held a lock, and for how many such its stack stands. */
struct wait_party {
    __u64 stack_id; /* 0: an interrupt */
    __u64 scale;    /* 0: it is not recorded */
};

struct wait_wake_payload {
    __u32 kind;
    __u32 timed_out_us; /* of earlier sleeps on the lock, for which the holder is charged too */
    __u64 wait_ns;
    struct wait_party waker;
    struct wait_party holder;
    struct sleep_site site;
};

struct lock_wait {
    __u64 address; /* 0: none */
    __u64 start_ns;
    __u64 task; /* of a spinning wait, the waiter; otherwise the lock's owner */
    __u32 lock_flags;
    __u32 switches;
};

/* A waiter's last site serves one sleep at a time, and the others are borrowed. */
#define BORROWED_SITES 14
#define OWN_SITE BORROWED_SITES
#define KNOWN_LOCKS 16
#define LENGTH_CLASSES 8

enum lock_evidence {
    EVIDENCE_NONE,
    EVIDENCE_LOCK_WORD, /* the futex call has the arguments of a lock, or it is the kernel's */
    EVIDENCE_COUNTER,   /* the word counts, as a barrier's or a condition variable's does */
};

struct sleep {
    __u64 start_ns; /* 0: none */
    __u64 woken_ns;
    __u64 ran_ns;         /* the run time of the thread so far */
    __u64 queued_ns;      /* and its time in run queues */
    __u64 throttle_queue; /* the address of its cgroup's queue, and that one's time throttled */
    __u64 throttle_ns;
    __u32 switches;
    __u32 lock_key;  /* see waits_locks.h; 0 if the sleep is on no futex or lock */
    __u32 owner_tid; /* of the lock or the thread waited for, in the waiter's pid namespace */
    __u8 site;
    __u8 offers_to; /* the borrowed site that may take this sleep's own stack, or OWN_SITE */
    __u8 evidence;
    __u8 key_is_place : 1;
    __u8 throttled : 1;
    __u8 on_runtime_lock : 1;
    __u8 on_gil : 1;
    __u8 adopted : 1; /* it began before tracing did, at the waiter's `since_ns` */
};

struct waiter {
    __u32 sequence;   /* odd while the sleep and the sites do not agree */
    __u16 next_site;  /* counts on, so the first round is over at BORROWED_SITES */
    __u16 capture_ns; /* how much longer its latest stack made that sleep */
    struct sleep sleep;
    __u32 fingerprints[BORROWED_SITES];
    __u16 unoffered[LENGTH_CLASSES]; /* see site_offer() */
    struct lock_wait lock;
    __u32 inner_tid; /* the id that the thread knows itself by */
    __u32 inner_namespace;
    __u64 since_ns; /* when a wait began that is older than its current sleep */
    /* Its recent sleeps on one lock that timed out, for which no holder has been charged yet. */
    struct {
        __u64 until_ns;
        __u64 stack_id; /* of the latest */
        __u32 lock_key;
        __u32 wait_us;
    } timed_out;
    __u16 known_locks[KNOWN_LOCKS]; /* marks of the keys that it has waited on */
    struct sleep_site sites[BORROWED_SITES + 1];
} __attribute__((aligned(64)));

#define RETRY_NS 1000000
#define RUNTIME_RETRY_NS 1000000000

/*
 * Whether the current sleep goes on with those that have timed out. A thread that comes back later
 * has given up, and meets another holder. But none gives up on a runtime's own lock, however
 * long it has to wait for a CPU.
 */
static inline int waiter_retries(const struct waiter *waiter) {
    return waiter->timed_out.wait_us && waiter->timed_out.lock_key == waiter->sleep.lock_key &&
           waiter->sleep.start_ns - waiter->timed_out.until_ns <
               (waiter->sleep.on_runtime_lock ? RUNTIME_RETRY_NS : RETRY_NS);
}

#define WAITERS_PER_CHUNK 512
#define WAITER_WAYS 16

/* A way in use has the number of a waiter, and in its lower half the id of that one's thread. */
struct waiter_bucket {
    __u64 ways[WAITER_WAYS];
};

/* A lock was let go at `until_ns`, and the time before at `from_ns`. */
struct lock_release {
    __u64 from_ns;
    __u64 until_ns;
    __u64 stack_id;
    __u32 scale;
    __u32 by_waiter : 1; /* the releasing thread has itself waited for this lock */
    __u32 wait_us : 31;  /* of the thread that it woke, by which `scale` was drawn */
};

#define LOCK_STATES 4096
#define LOCK_RELEASES 4

/* At `key` % LOCK_STATES, until another lock takes the place. */
struct lock_state {
    __u32 key;
    __u32
        owner_tid; /* fresher than a waiter's, since the lock may change hands while that sleeps */
    __u32 asker_tid; /* see waits_gil.h */
    __s16 score;     /* above 0, it behaves as a lock */
    __u16 next_release;
    __u64 released_ns;
    struct lock_release releases[LOCK_RELEASES]; /* the latest that ended a long hold */
};

/* Only ever grow. One CPU writes them and its worker reads them. */
struct wait_totals {
    struct {
        __u64 count;
        __u64 wait_ns;
    } classes[WAIT_CLASS_COUNT];
    __u64 missed;      /* lock waits that could not be timed */
    __u64 lost_locks;  /* waits, futexes' too, that did not fit into the ring */
    __u64 lost_sleeps; /* sleeps that did not, or whose thread there was no room to follow */
} __attribute__((aligned(64)));

/* Set before the programs are loaded. */
struct wait_constants {
    __s64 preempt_count_distance; /* from a CPU's run queue to its preempt count */
    __u32 hardirq_shift;          /* where hard interrupts are in that count; 0: not known */
    __u32 own_pid;
    __u32 waiter_buckets;
    __u8 calls[WAIT_CALLS_MAX]; /* enum wait_call, by number */
};
