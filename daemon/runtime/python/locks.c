/*
 * Who holds the threading.Lock or RLock that a thread is waiting for. An RLock names its owner. A
 * Lock does not, but a thread inside `with lock:` has the lock on a frame's stack of values.
 *
 * A running frame does not say how high that stack is, and dead values lie above the live ones. So
 * only those count that the frame's innermost exception handler would keep.
 */

#include "daemon/runtime/locks.h"

#include "common/cleanup.h"
#include "common/cursor.h"
#include "common/text.h"
#include "daemon/runtime/python/python.h"

#define STATES_PER_THREAD 16
#define SHIMS_MAX 8 /* in a row */
#define SHIM_OWNER 3
#define FRAMES_MAX 1024
#define VALUES_MAX 256
#define WITHS_MAX 16384
#define NAMES_MAX 4096
#define BLOCKS_MAX 20
#define BLOCK_BYTES 12
#define HANDLER_TABLE_BYTES_MAX MIB
#define REFERENCE_TAGS UINT64_C(3)

/* Before 3.11. */
enum {
    OLD_FRAME_VALUES = 64,
    OLD_CODE_STACK_SIZE = 32,
    OLD_CODE_NAMES = 64,
};

enum sort {
    OTHER,
    LOCK,
    RLOCK,
    BUILT_IN,
    METHOD,
    UNBOUND
};

struct python_thread {
    uint64_t id; /* its pthread_t */
    uint64_t frame;
    struct thread_lock *asked;
};

struct frame {
    uint64_t address, code, locals, values;
};

/* A `with` statement that a thread is inside. */
struct with {
    uint64_t object;
    const struct python_thread *thread;
    unsigned depth; /* of its frame, from the innermost */
};

struct search {
    const struct python_layout *layout;
    struct memory *memory;
    VECTOR(struct python_thread) threads;
    VECTOR(struct with) withs;
    bool has_withs, has_failed;
    uint64_t last_lock; /* most waiters wait for the same */
    const struct python_thread *last_holder;
};

static uint64_t word(const struct search *search, uint64_t address) {
    return memory_u64(search->memory, address);
}

/* One of the words that follow an object's header. */
static uint64_t member(const struct search *search, uint64_t object, unsigned index) {
    return word(search, object + search->layout->object_size + 8 * (uint64_t)index);
}

static uint64_t reference(const struct search *search, uint64_t array, uint64_t index) {
    return word(search, array + 8 * index) & ~REFERENCE_TAGS;
}

static enum sort sort_of(const struct search *search, uint64_t object) {
    static const struct {
        const char *name;
        enum sort sort;
    } sorts[] = {
        {"_thread.lock", LOCK}, {"_thread.RLock", RLOCK}, {"builtin_function_or_method", BUILT_IN},
        {"method", METHOD},     {"function", UNBOUND},    {"method_descriptor", UNBOUND},
    };
    uint64_t type = object ? word(search, object + search->layout->object_size - 8) : 0;
    char name[32];

    if (type && memory_string(search->memory, member(search, type, 1), name, sizeof(name)))
        for (size_t i = 0; i < ARRAY_SIZE(sorts); i++)
            if (strcmp(name, sorts[i].name) == 0)
                return sorts[i].sort;
    return OTHER;
}

/* Steps to the caller, or from a zeroed `frame` to the thread's innermost. */
static bool next_frame(const struct search *search, const struct python_thread *thread,
                       struct frame *frame) {
    const struct python_layout *layout = search->layout;
    uint64_t at =
        frame->address ? word(search, frame->address + layout->frame_previous) : thread->frame;

    for (int i = 0; at && i < SHIMS_MAX && layout->minor >= 12 &&
                    memory_u8(search->memory, at + layout->frame_mark) >= SHIM_OWNER;
         i++) /* it only marks a call of the evaluator */
        at = word(search, at + layout->frame_previous);
    if (!at || !search->memory->ration)
        return false;
    frame->address = at;
    frame->code = reference(search, at + layout->frame_code, 0);
    if (layout->minor < 11) {
        frame->locals = at + layout->frame_position + 16 + BLOCKS_MAX * BLOCK_BYTES;
        frame->values = word(search, at + OLD_FRAME_VALUES);
    } else {
        uint64_t count = memory_u32(search->memory, frame->code + layout->code_first_line + 4);

        frame->locals = at + layout->frame_size;
        frame->values = frame->locals + 8 * count;
    }
    return true;
}

/* Six bits at a time, the highest first. */
static uint32_t handler_number(struct cursor *table) {
    uint32_t number = 0;
    uint8_t byte;

    do {
        byte = cursor_u8(table);
        number = number << 6 | (byte & 63);
    } while (byte & 64);
    return number;
}

/* Before 3.11 a frame has a stack of handlers. From then on its code has a table of them. */
static uint32_t count_kept_values(const struct search *search, const struct frame *frame) {
    const struct python_layout *layout = search->layout;
    struct memory *memory = search->memory;
    CLEANUP(python_text_release) struct python_text bytes = {0};
    uint64_t position = frame->address + layout->frame_position;
    uint64_t start = frame->code + layout->code_instructions;
    struct cursor table;

    if (layout->minor < 11) {
        uint64_t blocks = memory_u32(memory, position + 8);

        return blocks && blocks <= BLOCKS_MAX
                   ? memory_u32(memory, position + 16 + blocks * BLOCK_BYTES - 4)
                   : 0;
    }
    if (layout->frame_copy)
        start = reference(search, word(search, frame->code + layout->code_copies) + 8,
                          memory_u32(memory, frame->address + layout->frame_copy));
    position = (word(search, position) - start) / 2;
    if (!python_read_bytes(layout, memory, member(search, frame->code, 3), HANDLER_TABLE_BYTES_MAX,
                           &bytes))
        return 0;
    for (table = cursor_over(bytes.contents.bytes, bytes.contents.size); !table.failed;) {
        uint32_t entry[4]; /* its start, size, target, and twice its height */

        for (size_t i = 0; i < ARRAY_SIZE(entry); i++)
            entry[i] = handler_number(&table);
        if (!table.failed && position - entry[0] < entry[1])
            return entry[3] / 2;
    }
    return 0;
}

/* `with` keeps a bound __exit__(), or from 3.14 the function and then its object. */
static uint64_t object_of_with(const struct search *search, const struct frame *frame,
                               uint32_t index) {
    uint64_t value = reference(search, frame->values, index);
    enum sort sort = sort_of(search, value);
    char name[16];

    if (search->layout->minor >= 14)
        return sort == UNBOUND ? reference(search, frame->values, index + 1) : 0;
    if (sort == BUILT_IN &&
        memory_string(search->memory, word(search, member(search, value, 0)), name, sizeof(name)))
        return strcmp(name, "__exit__") == 0 ? member(search, value, 1) : 0;
    return sort == METHOD ? member(search, value, 1) : 0;
}

static void list_withs(struct search *search, const struct python_thread *thread) {
    struct frame frame = {0};

    for (unsigned depth = 0; depth < FRAMES_MAX && next_frame(search, thread, &frame); depth++) {
        uint32_t count = count_kept_values(search, &frame);

        for (uint32_t i = 0; i + (search->layout->minor >= 14) < MIN(count, VALUES_MAX); i++) {
            struct with with = {object_of_with(search, &frame, i), thread, depth};

            if (with.object &&
                (search->withs.count == WITHS_MAX || vector_push(&search->withs, with) < 0))
                search->has_failed = true;
        }
    }
}

static bool mentions_release(const struct search *search, uint64_t code) {
    const struct python_layout *layout = search->layout;
    uint64_t names =
        layout->minor < 11 ? word(search, code + OLD_CODE_NAMES) : member(search, code, 2);
    uint64_t count = member(search, names, 0);
    char name[16];

    for (unsigned i = 0; i < MIN(count, NAMES_MAX) && search->memory->ration; i++) {
        uint64_t string = member(search, names, i + (layout->minor >= 14 ? 2 : 1));

        memory_string(search->memory, string + layout->ascii_data, name, sizeof(name));
        if (strcmp(name, "release") == 0 || strcmp(name, "_release_save") == 0)
            return true;
    }
    return count > NAMES_MAX;
}

static bool is_inside(const struct search *search, const struct python_thread *thread,
                      uint64_t object) {
    VECTOR_FOREACH (with, &search->withs)
        if (with->thread == thread && with->object == object)
            return true;
    return false;
}

/*
 * A thread can let go inside the statement, as Condition.wait() does. But a condition that has a
 * `with` of its own lets go of that one's lock, as in Event.wait() and Queue.get().
 */
static bool may_have_released(const struct search *search, const struct with *with) {
    struct frame frame = {0};

    for (unsigned depth = 0; depth <= with->depth; depth++) {
        uint64_t self;

        if (!next_frame(search, with->thread, &frame))
            return true;
        self = reference(search, frame.locals, 0);
        if (mentions_release(search, frame.code) && (depth == with->depth || self == with->object ||
                                                     !is_inside(search, with->thread, self)))
            return true;
    }
    return false;
}

static const struct python_thread *holder_of_lock(struct search *search, uint64_t lock) {
    const struct with *found = NULL;

    if (!search->has_withs)
        VECTOR_FOREACH (thread, &search->threads)
            list_withs(search, thread);
    search->has_withs = true;
    VECTOR_FOREACH (with, &search->withs) {
        if (with->object != lock || may_have_released(search, with))
            continue;
        if (found)
            return NULL;
        found = with;
    }
    return found && !search->has_failed ? found->thread : NULL;
}

static const struct python_thread *holder_of_rlock(const struct search *search, uint64_t lock) {
    uint64_t owner = member(search, lock, 1);

    VECTOR_FOREACH (thread, &search->threads)
        if (thread->id == owner)
            return thread;
    return NULL;
}

static bool is_lock(const struct search *search, uint64_t object) {
    enum sort sort = sort_of(search, object);

    return sort == LOCK || sort == RLOCK;
}

/*
 * A lock begins with a mutex or points to a semaphore. The waiter for a mutex sleeps on a semaphore
 * of its own, which follows the mutex's address. Any other has the lock among its values.
 */
static uint64_t awaited_lock(const struct search *search, const struct python_thread *thread) {
    const struct python_layout *layout = search->layout;
    uint64_t futex = thread->asked->futex, object, count;
    struct frame frame = {0};

    if (layout->minor >= 13 &&
        is_lock(search, object = word(search, futex - 8) - layout->object_size))
        return object;
    if (!next_frame(search, thread, &frame))
        return 0;
    count =
        memory_u32(search->memory, frame.code + (layout->minor < 11 ? OLD_CODE_STACK_SIZE
                                                                    : layout->code_first_line - 4));
    for (size_t i = 0; i < MIN(count, VALUES_MAX); i++) {
        object = reference(search, frame.values, i);
        if (sort_of(search, object) == BUILT_IN)
            object = member(search, object, 1);
        if (is_lock(search, object) && member(search, object, 0) == futex)
            return object;
    }
    return 0;
}

/* Before 3.11 only libc knows a thread's id. The others of these places hold no small number. */
static struct thread_lock *find_thread(const struct search *search, uint64_t state,
                                       const struct thread_locks *asked) {
    /* In musl's and in glibc's pthread_t, on arm64 and on x86-64. */
    static const uint16_t places[] = {32, 48, 208, 720};
    uint64_t id = state + search->layout->thread_id;
    struct thread_lock *found =
        search->layout->minor >= 11 ? thread_locks_find(asked, word(search, id + 8)) : NULL;

    for (size_t i = 0; !found && i < ARRAY_SIZE(places); i++)
        found = thread_locks_find(asked, memory_u32(search->memory, word(search, id) + places[i]));
    return found;
}

static void list_threads(struct search *search, const struct thread_locks *asked) {
    const struct python_layout *layout = search->layout;
    uint64_t interpreter = word(search, layout->interpreters), state = 0;

    for (size_t i = 0; i < STATES_PER_THREAD * asked->count && (state || interpreter); i++) {
        struct python_thread thread;

        if (!state) {
            state = word(search, interpreter + layout->interpreter_threads);
            interpreter = word(search, interpreter + layout->interpreter_next);
            continue;
        }
        thread.id = word(search, state + layout->thread_id);
        thread.frame =
            word(search, layout->thread_frame
                             ? state + layout->thread_frame
                             : word(search, state + layout->thread_cframe) + layout->cframe_frame);
        thread.asked = thread.frame ? find_thread(search, state, asked) : NULL;
        search->has_failed |= thread.asked && vector_push(&search->threads, thread) < 0;
        state = word(search, state + layout->thread_next);
    }
    search->has_failed |= state || interpreter;
}

/* That module puts a thread to sleep on a Lock when it waits for a condition or a thread. */
static bool is_in_threading(const struct search *search, const struct python_thread *thread) {
    CLEANUP(python_text_release) struct python_text file = {0};
    struct frame frame = {0};

    return !next_frame(search, thread, &frame) ||
           !python_read_string(search->layout, search->memory,
                               word(search, frame.code + search->layout->code_file), PLACE_TEXT_MAX,
                               &file) ||
           text_ends_with(buffer_text(&file.contents), "threading.py");
}

static void find_holder(struct search *search, const struct python_thread *waiter) {
    uint64_t lock = awaited_lock(search, waiter);
    bool is_reentrant = sort_of(search, lock) == RLOCK;

    if (!lock)
        return;
    if (lock != search->last_lock)
        search->last_holder =
            is_reentrant ? holder_of_rlock(search, lock) : holder_of_lock(search, lock);
    search->last_lock = lock;
    if (!search->last_holder && is_in_threading(search, waiter))
        return;
    waiter->asked->holder = search->last_holder ? search->last_holder->asked->tid : 0;
    waiter->asked->lock = lock;
    snprintf(waiter->asked->name, sizeof(waiter->asked->name), is_reentrant ? "RLock" : "Lock");
}

void python_find_holders(const struct runtime_facts *facts, struct memory *memory,
                         const struct thread_locks *threads) {
    struct search search = {.layout = &facts->layout.python, .memory = memory};

    list_threads(&search, threads);
    VECTOR_FOREACH (thread, &search.threads)
        if (thread->asked->futex && memory->ration)
            find_holder(&search, thread);
    vector_release(&search.threads);
    vector_release(&search.withs);
}
