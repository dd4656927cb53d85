/*
 * The memory tracer. A write fault only leaves a note of its address. If the kernel then allocates
 * a page for that fault, the allocation says how large the page is and whether it is new or a copy.
 * Both hooks run for every fault on the machine, so they decide from the address alone.
 */

#include "bpf/memory.h"

#include "bpf/capture.h"

#include <linux/bpf_perf_event.h>

#define MEMORY_CONTEXT 0
#define SECOND_NS 1000000000ULL

#define GFP_MOVABLE 0x08
#define GFP_ZERO 0x100
#define VM_SHARED 0x08
#define X86_FAULT_WRITE 0x02
#define SIGKILL 9

#define FAULT_NOTES 1024
#define BUDGETS 1024
/* The stacks that a process gives in a second before the sample thins. Each doubling adds half. */
#define STACKS_PER_SECOND 256
/* Most processes end within a second and below this size, and one stack would cost them much. */
#define YOUNG_BYTES (2 * 1024 * 1024)
/* A huge page's blocks: 512 MiB, as with 64 KiB pages. */
#define HUGE_BLOCKS_MAX 1024

struct vm_area_struct {
    unsigned long vm_start;
    unsigned long vm_end;
    unsigned long vm_flags;
    unsigned long vm_pgoff;
    struct anon_vma *anon_vma;
    struct file *vm_file;
} RELOCATED;

/* A process's sizes were atomic counters until Linux 6.2. */
struct mm_rss_stat {
    struct {
        long counter;
    } RELOCATED count[MEMORY_PART_COUNT];
} RELOCATED;

struct mm_struct___atomic {
    struct mm_rss_stat rss_stat;
} RELOCATED;

struct percpu_counter {
    __s64 count;
} RELOCATED;

struct mm_struct___percpu {
    struct percpu_counter rss_stat[MEMORY_PART_COUNT];
} RELOCATED;

struct signal_struct___memory {
    int group_exit_code;
    struct mm_struct *oom_mm;
} RELOCATED;

struct task_struct___memory {
    unsigned long min_flt;
    unsigned long maj_flt;
    struct signal_struct___memory *signal;
} RELOCATED;

struct bpf_iter__task_vma {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
    struct vm_area_struct *vma;
} RELOCATED;

struct brief_touch {
    struct record_header header;
    struct memory_touch touch;
};

const volatile __u32 page_shift;

__u64 lost_records;

/* By thread id. Threads that share one lose a sample only if they fault at the same moment. */
static struct fault_note {
    __u64 stamp;
    __u64 address;
} __attribute__((aligned(CACHE_LINE_BYTES))) fault_notes[FAULT_NOTES];

/* By process id. Processes that share one thin each other's samples, which stay unbiased. */
static struct budget {
    __u32 second;
    __u32 touches;
} budgets[BUDGETS];

/* The same from the start of a thread's fault until it has been served. */
static __always_inline __u64 fault_stamp(struct task_struct *task) {
    const struct task_struct___memory *counts = (void *)task;

    return (counts->min_flt + counts->maj_flt) << 32 | (__u32)task->pid;
}

static __always_inline int note_fault(__u64 address) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 stamp = fault_stamp(task);
    struct fault_note *note = &fault_notes[stamp % FAULT_NOTES];

    note->stamp = stamp;
    note->address = address;
    return 0;
}

#if defined(__TARGET_ARCH_x86)
SEC("tp_btf/page_fault_user")
int BPF_PROG(profd_fault, __u64 address, void *registers, __u64 code) {
    return code & X86_FAULT_WRITE ? note_fault(address) : 0;
}

/* A system call that fills the program's buffer. */
SEC("tp_btf/page_fault_kernel")
int BPF_PROG(profd_fault_in, __u64 address, void *registers, __u64 code) {
    return code & X86_FAULT_WRITE ? note_fault(address) : 0;
}
#else
/* Without those tracepoints, the daemon attaches this to the event page-faults. */
SEC("perf_event")
int profd_fault(struct bpf_perf_event_data *ctx) {
    return note_fault(ctx->addr);
}
#endif

#define PART_PAGES(mm, part)                                                                       \
    (bpf_core_type_exists(struct mm_rss_stat)                                                      \
         ? BPF_CORE_READ((struct mm_struct___atomic *)(mm), rss_stat.count[part].counter)          \
         : BPF_CORE_READ((struct mm_struct___percpu *)(mm), rss_stat[part].count))

/* The counters lag, and so may be below zero. */
static __always_inline __u64 pages_to_bytes(__s64 pages) {
    return pages > 0 ? pages << page_shift : 0;
}

static __always_inline void describe_process(struct task_struct *task, struct memory_facts *facts) {
    struct mm_struct *mm = task->mm;

    task_describe(task, &facts->task);
    __builtin_memcpy(facts->task.comm, task->group_leader->comm, sizeof(facts->task.comm));
    facts->start_ns = task->group_leader->start_time;
    facts->exec_id = task->self_exec_id;
    facts->bytes[MEMORY_FILE] = pages_to_bytes(PART_PAGES(mm, MEMORY_FILE));
    facts->bytes[MEMORY_ANONYMOUS] = pages_to_bytes(PART_PAGES(mm, MEMORY_ANONYMOUS));
    facts->bytes[MEMORY_SWAP] = pages_to_bytes(PART_PAGES(mm, MEMORY_SWAP));
    facts->bytes[MEMORY_SHARED] = pages_to_bytes(PART_PAGES(mm, MEMORY_SHARED));
}

/* Whether a page holds a sampled address of this level or more. */
__noinline int is_sampled(__u64 address, __u64 size, __u64 salt, __u32 level) {
    __u64 block = address >> MEMORY_BLOCK_SHIFT;

    return memory_block_choice(block, salt) - address < size &&
           memory_block_reaches(block, salt, level);
}

__noinline int any_is_sampled(__u64 address, __u64 size, __u64 salt, __u32 level) {
    if (size <= MEMORY_BLOCK_BYTES)
        return is_sampled(address, size, salt, level);
    for (__u64 at = 0; at < size && at < HUGE_BLOCKS_MAX * MEMORY_BLOCK_BYTES;
         at += MEMORY_BLOCK_BYTES)
        if (is_sampled(address + at, MEMORY_BLOCK_BYTES, salt, level))
            return 1;
    return 0;
}

/* It depends only on how many touches came before, so that it says nothing about this one. */
static __always_inline __u32 spend_budget(__u32 pid, __u64 now_ns) {
    struct budget *budget = &budgets[pid % BUDGETS];
    __u32 second = now_ns / SECOND_NS, spent, level = 0;

    if (budget->second != second)
        *budget = (struct budget){second, 0};
    spent = budget->touches++ / STACKS_PER_SECOND;
#pragma unroll
    for (int i = 0; i < 16; i++)
        level += ((spent >> i) + 0x7fffffff) >> 31;
    return level;
}

static long find_origin(struct task_struct *task, struct vm_area_struct *area,
                        struct memory_touch *touch) {
    if (area->vm_flags & VM_SHARED || (area->vm_file && touch->size >> page_shift > 1))
        touch->size = 0;
    touch->heap = (__u64)BPF_CORE_READ(area, anon_vma);
    touch->origin = (area->vm_pgoff << page_shift) + touch->address - area->vm_start;
    return 0;
}

/* Fills the payload, and returns whether there is something to send. */
__noinline int describe_touch(__u64 address, __u64 size, __u32 flags) {
    struct memory_touch *payload = capture_payload(MEMORY_CONTEXT);
    struct task_struct *task = bpf_get_current_task_btf();
    struct memory_touch touch = {.address = address, .size = size, .flags = flags};
    __u64 now_ns = bpf_ktime_get_ns();

    if (!payload || !scope_contains(task))
        return 0;
    describe_process(task, &touch.process);
    if (!touch.process.task.pid || touch.process.task.flags & ~FACT_PRIVATE ||
        (now_ns - touch.process.start_ns < SECOND_NS &&
         touch.process.bytes[MEMORY_ANONYMOUS] + size < YOUNG_BYTES))
        return 0;
    bpf_find_vma(task, address, find_origin, &touch, 0);
    if (!touch.size)
        return 0;
    touch.least_level = spend_budget(touch.process.task.pid, now_ns);
    *payload = touch;
    return 1;
}

SEC("tp_btf/mm_page_alloc")
int BPF_PROG(profd_page, void *page, unsigned int order, unsigned int gfp) {
    __u64 stamp, size, address, salt;
    struct memory_touch *touch;
    struct task_struct *task;
    struct fault_note *note;
    struct capture *capture;
    long result;

    if (!(gfp & GFP_MOVABLE))
        return 0;
    task = bpf_get_current_task_btf();
    stamp = fault_stamp(task);
    note = &fault_notes[stamp % FAULT_NOTES];
    if (note->stamp != stamp || !page)
        return 0;
    size = 1ULL << (order + page_shift);
    address = note->address & -size;
    salt = task->group_leader->start_time;
    if (!order && memory_block_choice(address >> MEMORY_BLOCK_SHIFT, salt) - address >= size)
        return 0;
    note->stamp = 0;
    capture = array_at(&captures, MEMORY_CONTEXT);
    if (!capture || !any_is_sampled(address, size, salt, 0) ||
        !describe_touch(address, size, order || gfp & GFP_ZERO ? 0 : TOUCH_COPY))
        return 0;
    touch = (void *)capture->body;
    if (any_is_sampled(address, size, salt, touch->least_level))
        result =
            capture_send(ctx, MEMORY_CONTEXT, RECORD_MEMORY_STACK, sizeof(*touch), CAPTURE_USER);
    else /* the record's end is free to be a header */
        result = ring_send_brief((struct record_header *)touch - 1, RECORD_MEMORY_BRIEF,
                                 sizeof(*touch), false);
    if (result)
        __sync_fetch_and_add(&lost_records, 1);
    return 0;
}

/* Not on oom:mark_victim, which older kernels give only a number. */
SEC("tp_btf/sched_process_exit")
int BPF_PROG(profd_victim, struct task_struct *task) {
    const struct signal_struct___memory *signal = ((struct task_struct___memory *)task)->signal;
    struct brief_touch record = {.touch.flags = TOUCH_KILL};

    if (!signal->oom_mm || signal->group_exit_code != SIGKILL || !scope_contains(task))
        return 0;
    describe_process(task, &record.touch.process);
    if (ring_send_brief(&record.header, RECORD_MEMORY_BRIEF, sizeof(record.touch), true))
        __sync_fetch_and_add(&lost_records, 1);
    return 0;
}

/* Writes the memory_facts of each process, by its main thread or, if that has ended, the others. */
SEC("iter/task")
int profd_sizes(struct bpf_iter__task *ctx) {
    struct task_struct *task = ctx->task;
    struct memory_facts facts = {0};

    if (!task || !task->mm || (task->pid != task->tgid && task->group_leader->mm) ||
        !scope_contains(task))
        return 0;
    describe_process(task, &facts);
    /* After vfork(), the memory is the parent's. */
    if (facts.task.pid && !(facts.task.flags & FACT_KERNEL_THREAD) &&
        BPF_CORE_READ(task, mm) != BPF_CORE_READ(task, real_parent, mm))
        bpf_seq_write(ctx->meta->seq, &facts, sizeof(facts));
    return 0;
}

static __u64 listed_until;

/*
 * Writes the memory_area of each of a task's mappings that has had anonymous pages. A list of one
 * thread never ends if the kernel had to pause in it: each further read starts there again.
 */
SEC("iter/task_vma")
int profd_areas(struct bpf_iter__task_vma *ctx) {
    struct vm_area_struct *area = ctx->vma;
    struct task_struct *task = ctx->task;
    struct memory_area record;

    if (!ctx->meta->seq_num)
        listed_until = 0;
    if (!task || !area || !area->anon_vma || area->vm_end <= listed_until)
        return 0;
    record = (struct memory_area){
        .heap = (__u64)BPF_CORE_READ(area, anon_vma),
        .origin = area->vm_pgoff << page_shift,
        .start = area->vm_start,
        .size = area->vm_end - area->vm_start,
        .start_ns = task->group_leader->start_time,
        .exec_id = task->self_exec_id,
    };
    if (!bpf_seq_write(ctx->meta->seq, &record, sizeof(record)))
        listed_until = record.start + record.size;
    return 0;
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
