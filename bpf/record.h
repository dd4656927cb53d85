#pragma once

/*
 * What the BPF programs write to the per-CPU rings. Every record is a multiple of 8 bytes.
 *
 * A brief record is a record_header and a payload. A stack record is a stack_record followed by the
 * payload, the kernel's frames, the user's frames, with STACK_RUNTIME a stack pointer for each of
 * those and a runtime_stack and, with STACK_COPIED, a stack_copy. Frames are leaf first. All but
 * the first of each list are return addresses, unless marked UNWIND_EXACT.
 */

#include <linux/types.h>

#include "bpf/unwind_trace.h"

enum record_kind {
    RECORD_SAMPLE,       /* stack record with a sample_payload */
    RECORD_EXEC,         /* brief record with an exec_payload */
    RECORD_WAIT_STACK,   /* stack record whose payload belongs to the wait tracer */
    RECORD_WAIT_BRIEF,   /* brief record whose payload belongs to the wait tracer */
    RECORD_MEMORY_STACK, /* these two with a memory_touch */
    RECORD_MEMORY_BRIEF,
};

struct record_header {
    __u64 time_ns; /* CLOCK_MONOTONIC */
    __u16 kind;
    __u16 payload_size;
    __u32 cpu;
};

enum task_fact_flags {
    FACT_PRIVATE = 1 << 0, /* setuid, non-dumpable, or not known to be neither */
    FACT_KERNEL_THREAD = 1 << 1,
    FACT_IN_EXEC = 1 << 2,
    FACT_EXITING = 1 << 3,
};

struct task_facts {
    __u32 pid; /* in profd's pid namespace; 0 for a task outside it */
    __u32 tid;
    __u32 uid;
    __u32 flags;
    __u64 cgroup_id;
    char comm[16];
};

#define RECORD_KERNEL_DEPTH_MAX 127
#define RECORD_BRANCHES_MAX 32
#define RECORD_PAYLOAD_MAX 784
#define RECORD_TITLE_MAX 128
#define RECORD_ARGUMENTS_MAX 1024

enum stack_flags {
    STACK_COPIED = 1 << 0,    /* the host tier goes on from the last user frame */
    STACK_TRUNCATED = 1 << 1, /* the user frames end before their root */
    STACK_RUNTIME = 1 << 2,   /* there are frames of a language */
};

struct stack_record {
    struct record_header header;
    struct task_facts task;
    __u64 image_id;   /* tells this program from others that had the pid */
    __u64 generation; /* of the published mappings that were walked; 0 if none were */
    __u32 flags;
    __u16 kernel_depth;
    __u16 user_depth;
    /* The start of the process's arguments, which a program may overwrite with a title. */
    __u64 arguments_size; /* of them all; 0 if they were not read */
    char title[RECORD_TITLE_MAX];
};

/*
 * The bytes of the user's stack follow, to the end of the record. Unreadable pages are zero.
 * Before them come `other_size` bytes of its far end, or of another stack.
 */
struct stack_copy {
    struct unwind_registers registers;
    __u64 address;
    __u64 other_address;
    __u64 other_size;
};

#define STACK_COPY_MAX (128 * 1024)
#define OTHER_COPY_SIZE (8 * 1024)
/*
 * A far end holds the thread's local storage too, so more of it is copied. The copy of the near end
 * is shorter by as much.
 */
#define FAR_COPY_SIZE (64 * 1024)

struct record_branch {
    __u64 from;
    __u64 to;
    __u64 flags; /* the bit fields of perf_branch_entry */
};

/* Branches, latest first, fill the rest of the payload; or a word for each member of a group. */
struct sample_payload {
    __u64 period;
    __u64 slot : 8;     /* which event */
    __u64 busy_ns : 56; /* with SAMPLER_BUSY_TIME, the CPU time that it stands for */
    struct record_branch branches[];
};

/* The arguments, separated by NULs, fill the rest of the payload. */
struct exec_payload {
    __u32 pid;
    __u32 arguments_size;
    __u32 flags; /* task_fact_flags */
    __u32 parent_pid;
};
