/* Who holds the monitors and the locks of java.util.concurrent that threads are waiting for. */

#include "daemon/runtime/locks.h"

#include "common/cleanup.h"
#include "daemon/runtime/hotspot/objects.h"

#define LOCKED_MAX 8
/* The monitor was made by a waiter, and its holder has not come by to put its name there. */
#define OWNER_ANONYMOUS 1
#define FIRST_WITH_HANDLES 16

/* Values of Thread.threadStatus. */
#define STATUS_PARKED 0x291
#define STATUS_PARKED_TIMED 0x2a1
#define STATUS_BLOCKED 0x401

struct java_thread {
    uint64_t address;
    uint64_t id; /* what a monitor calls it */
    struct memory_range stack;
    uint64_t locked[LOCKED_MAX]; /* the objects that it has locked without a monitor */
    size_t locked_count;
    struct thread_lock *asked;
};

struct search {
    const struct hotspot *vm;
    struct java_heap heap;
    VECTOR(struct java_thread) threads;
    struct java_field native, status, details, detailed_status, blocker, owner;
};

static uint64_t word(const struct search *search, uint64_t base, enum hotspot_item item) {
    return search->vm->items[item] ? memory_u64(search->vm->memory, base + search->vm->items[item])
                                   : 0;
}

static int add_thread(struct search *search, uint64_t address, const struct thread_locks *asked) {
    const uint64_t *items = search->vm->items;
    struct memory *memory = search->vm->memory;
    uint64_t size = word(search, address, THREAD_STACK_SIZE);
    struct java_thread thread = {
        .address = address,
        .id = items[THREAD_OWNER_ID] ? word(search, address, THREAD_OWNER_ID) : address,
        .stack = {word(search, address, THREAD_STACK_BASE) - size, size},
        .asked = thread_locks_find(
            asked, memory_u32(memory, word(search, address, THREAD_NATIVE) + items[NATIVE_TID])),
    };

    if (items[THREAD_LOCKED]) {
        /* The top is an offset in the thread. */
        uint64_t base = items[THREAD_LOCKED] + items[LOCKED_BASE];
        uint64_t top = memory_u32(memory, address + items[THREAD_LOCKED] + items[LOCKED_TOP]);

        thread.locked_count = top - base <= sizeof(thread.locked) ? (top - base) / 8 : 0;
        memory_copy(memory, address + base, thread.locked, sizeof(thread.locked));
    }
    return thread.asked ? vector_push(&search->threads, thread) : 0;
}

static int list_threads(struct search *search, const struct thread_locks *asked) {
    struct memory *memory = search->vm->memory;
    uint64_t list = word(search, 0, THREAD_LIST), array = word(search, list, LIST_THREADS);
    uint64_t count = list ? memory_u32(memory, list + search->vm->items[LIST_LENGTH]) : 0;
    uint64_t thread = list ? 0 : word(search, 0, FIRST_THREAD);
    size_t limit = 2 * asked->count; /* some may have started since */
    int result = 0;

    for (size_t i = 0; i < MIN(count, limit) && result == 0; i++)
        result = add_thread(search, memory_u64(memory, array + 8 * i), asked);
    for (size_t i = 0; thread && i < limit && result == 0; i++) {
        result = add_thread(search, thread, asked);
        thread = word(search, thread, THREAD_NEXT);
    }
    return result;
}

/* ZGC shifts the address in a handle up to just above the lowest of four bits that is set. */
static uint64_t object_of_monitor(const struct search *search, uint64_t monitor) {
    uint64_t object = memory_u64(search->vm->memory, word(search, monitor, MONITOR_OBJECT));

    return search->heap.uses_zgc ? object >> __builtin_ffsll((int64_t)object & 0xf000) : object;
}

static bool has_locked(const struct java_thread *thread, uint64_t object) {
    for (size_t i = 0; i < thread->locked_count; i++)
        if (thread->locked[i] == object)
            return true;
    return false;
}

/* The owner is a thread's id, an address on its stack, or found by the monitor's object. */
static const struct java_thread *holder_of_monitor(const struct search *search, uint64_t monitor) {
    uint64_t owner = word(search, monitor, MONITOR_OWNER), object = 0;
    uint64_t on_stack = search->vm->items[THREAD_OWNER_ID] ? 0 : owner;
    const struct java_thread *found = NULL;

    if (owner == OWNER_ANONYMOUS) {
        owner = 0;
        on_stack = word(search, monitor, MONITOR_STACK_LOCKER);
        object = object_of_monitor(search, monitor);
    }
    VECTOR_FOREACH (thread, &search->threads) {
        if (!(owner && thread->id == owner) && !memory_range_holds(thread->stack, on_stack) &&
            !(object && has_locked(thread, object)))
            continue;
        if (found)
            return NULL;
        found = thread;
    }
    return found;
}

/* The address of a java.lang.Thread's JavaThread. A virtual thread has none. */
static uint64_t native_of(struct search *search, uint64_t object) {
    uint64_t field = java_field_in(&search->heap, object, &search->native);

    return field ? memory_u64(search->vm->memory, field) : 0;
}

static uint64_t object_of(struct search *search, const struct java_thread *thread) {
    uint64_t object = word(search, thread->address, THREAD_OBJECT);

    if (search->vm->notes->release >= FIRST_WITH_HANDLES)
        object = memory_u64(search->vm->memory, object);
    return native_of(search, object) == thread->address ? object : 0;
}

static uint32_t status_of(struct search *search, uint64_t object) {
    const struct java_heap *heap = &search->heap;
    uint64_t field = java_field_in(heap, object, &search->status)
                         ?: java_field_in(heap, java_follow(heap, object, &search->details),
                                          &search->detailed_status);

    return field ? memory_u32(search->vm->memory, field) : 0;
}

static void note_monitor(const struct search *search, const struct java_thread *waiter,
                         uint64_t monitor) {
    const struct java_thread *holder = holder_of_monitor(search, monitor);
    struct thread_lock *asked = waiter->asked;

    if (holder == waiter) /* it has just got it */
        return;
    asked->holder = holder ? holder->asked->tid : 0;
    asked->lock = monitor;
    asked->limit = LIMIT_NONE;
    snprintf(asked->name, sizeof(asked->name), "monitor");
}

/* Latches and semaphores are of the same class, but never have an owner. */
static void note_blocker(struct search *search, struct thread_lock *asked, uint64_t blocker,
                         enum wait_limit limit) {
    uint64_t owner = java_follow(&search->heap, blocker, &search->owner);
    uint64_t native = native_of(search, owner);

    if (!owner)
        return;
    VECTOR_FOREACH (thread, &search->threads)
        if (thread->address == native)
            asked->holder = thread->asked->tid;
    asked->lock = blocker;
    asked->limit = limit;
    java_name_class(&search->heap, blocker, asked->name, sizeof(asked->name));
}

static void find_holder(struct search *search, const struct java_thread *waiter) {
    uint64_t monitor = word(search, waiter->address, THREAD_MONITOR);
    uint64_t object = monitor ? 0 : object_of(search, waiter);
    uint32_t status = status_of(search, object);

    /* It has been notified in Object.wait(), and needs the monitor back. */
    if (status == STATUS_BLOCKED)
        monitor = word(search, waiter->address, THREAD_WAITED);
    if (monitor)
        note_monitor(search, waiter, monitor);
    else if (status == STATUS_PARKED || status == STATUS_PARKED_TIMED)
        note_blocker(search, waiter->asked, java_follow(&search->heap, object, &search->blocker),
                     status == STATUS_PARKED ? LIMIT_NONE : LIMIT_SET);
}

void hotspot_find_holders(const struct runtime_facts *facts, struct memory *memory,
                          const struct thread_locks *threads) {
    const struct hotspot_notes *notes = (const struct hotspot_notes *)facts->notes;
    const struct hotspot vm = {&facts->layout.hotspot, notes, notes->items, memory};
    struct search search = {
        .vm = &vm,
        .heap = java_heap_of(&vm),
        .native = {"java/lang/Thread", .name = "eetop"},
        .status = {"java/lang/Thread", .name = "threadStatus"},
        .details = {"java/lang/Thread", .name = "holder"},
        .detailed_status = {"java/lang/Thread$FieldHolder", .name = "threadStatus"},
        .blocker = {"java/lang/Thread", .name = "parkBlocker"},
        .owner = {"java/util/concurrent/locks/AbstractOwnableSynchronizer",
                  .name = "exclusiveOwnerThread"},
    };

    if (list_threads(&search, threads) == 0)
        VECTOR_FOREACH (thread, &search.threads)
            if (thread->asked->futex)
                find_holder(&search, thread);
    vector_release(&search.threads);
}
