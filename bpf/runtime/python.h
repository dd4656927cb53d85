#pragma once

/*
 * CPython's frames are a chain in its heap, which starts at the thread's state. That is found in
 * the interpreters' lists by its pthread_t, so it does not matter which libc runs the thread, or
 * whether it holds the GIL.
 */

#include "bpf/runtime/state.h"
#include "bpf/task.h"

#define PYTHON_THREADS_MAX 4096
/* A pthread_t is the thread pointer, or lies this near below it. */
#define PYTHON_PTHREAD_BYTES 4096
/* From this `owner` up, a frame lies on the C stack and only marks a call of the evaluator. */
#define PYTHON_OWNER_SHIM 3
#define PYTHON_FINGERPRINT_FRAMES 6
/* From a code object's first line to its version. */
#define PYTHON_LINE_TO_VERSION 24

#define PYTHON_GILS_MAX 4
/* How far before the GIL's end its last holder's state and its condition variable are. */
#define PYTHON_GIL_HOLDER (PYTHON_GIL_BYTES - 8)
#define PYTHON_GIL_CONDITION (PYTHON_GIL_BYTES - 32)
#define MUSL_CONDITION_HEAD 8
#define MUSL_WAITER_WORD 20
#define MUSL_WAITER_DISTANCE 1024

static __always_inline __u64 python_word(const __u64 *record, __u8 offset) {
    return record[offset / 8];
}

static __always_inline __s32 python_int(const __u64 *record, __u8 offset) {
    return ((const __s32 *)record)[offset / 4];
}

static __always_inline __u8 python_mark(const struct python_walk *walk,
                                        const struct python_layout *layout) {
    return layout->frame_mark ? ((const __u8 *)walk->record)[layout->frame_mark] : 1;
}

static __always_inline bool python_is_shim(const struct python_walk *walk,
                                           const struct python_layout *layout) {
    return layout->minor >= 12 && python_mark(walk, layout) >= PYTHON_OWNER_SHIM;
}

/* Reads a thread's state. If it is the current thread's and has frames, sets `frame`. */
__noinline int python_try_thread(__u32 context, __u64 thread) {
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    struct python_walk *walk;

    if (!runtime || !layout)
        return -ENOENT;
    walk = &runtime->python;
    if (bpf_probe_read_user(walk->record, (layout->thread_id & 0xf8) + 8, (const void *)thread))
        return -EFAULT;
    if (walk->thread_pointer - python_word(walk->record, layout->thread_id) >= PYTHON_PTHREAD_BYTES)
        return 0;
    walk->cframe = layout->thread_cframe ? python_word(walk->record, layout->thread_cframe) : 0;
    walk->frame = layout->thread_frame ? python_word(walk->record, layout->thread_frame)
                                       : runtime_read(walk->cframe + layout->cframe_frame);
    return 0;
}

static long python_search_threads(__u32 index, __u32 *context) {
    struct runtime_walk *runtime = array_at(&runtime_walks, *context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    struct python_walk *walk;

    if (!runtime || !layout)
        return 1;
    walk = &runtime->python;
    if (!walk->thread) {
        if (!walk->interpreter)
            return 1;
        walk->thread = runtime_read(walk->interpreter + layout->interpreter_threads);
        walk->interpreter = runtime_read(walk->interpreter + layout->interpreter_next);
        return 0;
    }
    if (python_try_thread(*context, walk->thread) || walk->frame)
        return 1;
    walk->thread = python_word(walk->record, layout->thread_next);
    return 0;
}

/* Sets `frame` to the current thread's innermost, if its state is where it was last found. */
static __always_inline bool python_recall_thread(__u32 context, struct python_walk *walk) {
    const __u64 *known = runtime_known_thread();

    walk->thread_pointer = machine_thread_pointer(bpf_get_current_task_btf());
    walk->frame = 0;
    if (known && *known)
        python_try_thread(context, *known);
    return walk->frame;
}

/* The same by a search, after python_recall_thread() has failed. */
__noinline int python_find_thread(__u32 context) {
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    __u64 *known = runtime_known_thread();
    struct python_walk *walk;

    if (!runtime || !layout || !known)
        return 0;
    walk = &runtime->python;
    walk->thread = 0;
    walk->interpreter = runtime_read(layout->interpreters);
    bpf_loop(PYTHON_THREADS_MAX, python_search_threads, &context, 0);
    if (walk->frame)
        *known = walk->thread;
    return walk->frame != 0;
}

/* The first `size` bytes of a word, for any `size`. Without branches, for the verifier's sake. */
static __always_inline __u64 python_keep_bytes(__u64 word, __s64 size) {
    __u64 beyond = ~0ULL << (8 * size & 63) & ~mask_if_at_most(8 + 64, size + 64);

    return word & ~beyond & mask_if_at_most(64, size + 64);
}

/*
 * Returns the hash of a string or of bytes, or 0. A read costs far more than its bytes, so the
 * first takes the header and, with luck, all of the contents.
 */
__noinline __u64 python_hash(struct python_walk *walk, const struct python_layout *layout,
                             __u64 object, __u32 is_string) {
    __u64 start, size, at, hash;
    const struct python_header *header;
    struct python_span span, tail;

    if (!walk || !layout)
        return 0;
    header = (const void *)walk->object;
    start = object + layout->object_size;
    size = walk->object_bytes <= PYTHON_SHORT_BYTES ? PYTHON_SHORT_BYTES : sizeof(walk->object);
    if (bpf_probe_read_user(walk->object, size, (const void *)start) &&
        bpf_probe_read_user(walk->object, size = sizeof(*header), (const void *)start))
        return 0;
    span = is_string ? python_string_span(layout, object, header)
                     : python_bytes_span(layout, object, header);
    tail = python_tail(span);
    at = tail.address - start;
    walk->object_bytes = at + tail.size;
    if (at + tail.size > size) {
        at = 0;
        if (bpf_probe_read_user(walk->object, tail.size % sizeof(walk->object),
                                (const void *)tail.address))
            return 0;
    }
    hash = stamp_add(0, span.size);
    /* The verifier has much less to do if the loop's end does not depend on the size. */
    for (__u64 i = 0; i < PYTHON_TAIL_BYTES; i += 8) {
        __u64 word = walk->object[(at + i) % sizeof(walk->object) / 8];

        hash = stamp_add(hash, python_keep_bytes(word, tail.size - i));
    }
    return hash | 1;
}

static __always_inline int python_read_code(struct python_walk *walk,
                                            const struct python_layout *layout, __u64 code) {
    __u64 last = (layout->code_copies ?: layout->code_lines) & 0xf8;

    return bpf_probe_read_user(walk->code, last + 8, (const void *)code);
}

/* Returns the stamp of the code object in `code`, or a negative errno. */
__noinline __s64 python_stamp_code(struct python_walk *walk, const struct python_layout *layout) {
    __u64 name, file, lines;

    if (!walk || !layout)
        return -ENOENT;
    name = python_hash(walk, layout, python_word(walk->code, layout->code_name), true);
    lines = python_hash(walk, layout, python_word(walk->code, layout->code_lines), false);
    file = python_hash(walk, layout, python_word(walk->code, layout->code_file), true);
    if (!(name & file & lines & 1))
        return -EFAULT;
    lines = python_stamp_lines(name, python_int(walk->code, layout->code_first_line), lines);
    if (name == python_module_hash())
        walk->detail = lines << PYTHON_FILE_BITS | python_word(walk->code, layout->code_file) / 8;
    return python_stamp_names(name, file) ^ lines;
}

/* For a code object without a version. A function's name nearly always has a hash of its own. */
static __always_inline __u64 python_hash_names(struct python_walk *walk,
                                               const struct python_layout *layout) {
    __u64 file = python_word(walk->code, layout->code_file);
    __u64 name = python_word(walk->code, layout->code_name);
    __u64 hash =
        runtime_read(name + layout->object_size + __builtin_offsetof(struct python_header, hash));

    if (hash == PYTHON_NO_HASH)
        hash = python_hash(walk, layout, name, true);
    if (file != walk->file)
        walk->file_hash = python_hash(walk, layout, file, true);
    walk->file = file;
    return stamp_add(stamp_add(0, hash), walk->file_hash);
}

/*
 * Returns the stamp of the code object of the frame in `record`, or a negative errno.
 *
 * Stamps are remembered, since each read is dear. From 3.12 no two code objects of a process have
 * the same version, and in 3.11 the functions that are called often have one. Without a version the
 * names are always looked at, and only a caller's line table is taken to be as it last was.
 */
static __always_inline __s64 python_find_stamp(struct runtime_walk *runtime,
                                               const struct python_layout *layout, __u64 code) {
    struct python_walk *walk = &runtime->python;
    __u64 key = 0, *known;
    bool is_read;
    __s64 stamp;

    if (layout->function_version)
        key = (__u32)runtime_read(walk->record[0] + layout->function_version);
    is_read = !key;
    if (is_read) {
        if (python_read_code(walk, layout, code))
            return -EFAULT;
        if (layout->minor >= 12)
            key = (__u32)python_int(walk->code, layout->code_first_line + PYTHON_LINE_TO_VERSION);
        if (!key && !runtime->stack.depth)
            return python_stamp_code(walk, layout);
        key = stamp_add(stamp_add(0, key ?: python_hash_names(walk, layout)),
                        (__u32)python_int(walk->code, layout->code_first_line));
        key = stamp_add(key + python_word(walk->code, layout->object_size),
                        python_word(walk->code, layout->code_lines));
    }
    key = stamp_add(stamp_add(walk->image_id, key), code);
    known = walk->stamps[key >> 56];
    key = (__u64)stamp_finish(key) << 32;
    stamp = known[0] ^ key;
    if (stamp >> 32)
        stamp = known[1] ^ key;
    if (stamp >> 32 == 0)
        return stamp;
    runtime->new_depth = runtime->stack.depth + 1;
    if (!is_read && python_read_code(walk, layout, code))
        return -EFAULT;
    stamp = python_stamp_code(walk, layout);
    if (stamp >= 0) {
        known[1] = known[0];
        known[0] = key | stamp;
    }
    return stamp;
}

/* Reads `frame` into `record`. From 3.11 its callers lie right below it, and come with it. */
static __always_inline int python_read_frame(struct python_walk *walk,
                                             const struct python_layout *layout) {
    __u64 at;

    if (!walk->frame)
        return -ENOENT;
    at = walk->frame - walk->frames_address;
    if (layout->minor >= 11 && at > PYTHON_CALLERS_BYTES) {
        /* The page below may not be there. */
        at = walk->frame % 4096 < PYTHON_CALLERS_BYTES ? walk->frame % 4096 : PYTHON_CALLERS_BYTES;
        walk->frames_address = walk->frame - at;
        if (bpf_probe_read_user(walk->frames, sizeof(walk->frames), (void *)walk->frames_address))
            at = walk->frames_address = ~0ULL >> 1;
    }
    OPAQUE(at);
    if (at > PYTHON_CALLERS_BYTES)
        return bpf_probe_read_user(walk->record, layout->frame_size, (const void *)walk->frame);
    for (int i = 0; i < PYTHON_FRAME_BYTES / 8; i++)
        walk->record[i] = (walk->frames + at / 8)[i];
    return 0;
}

/* In instructions of two bytes. A frame that has not begun is before its first. */
static __always_inline __u32 python_position(const struct python_walk *walk,
                                             const struct python_layout *layout, __u64 code) {
    __u64 start = code + layout->code_instructions;
    __s64 position = python_int(walk->record, layout->frame_position);

    if (layout->frame_copy)
        start = runtime_read(python_word(walk->code, layout->code_copies) + 8 +
                             8 * (__s64)python_int(walk->record, layout->frame_copy));
    if (layout->minor >= 11)
        position = python_word(walk->record, layout->frame_position) - start;
    if (layout->minor != 10)
        position >>= 1;
    return position < 0 ? 0 : position;
}

/* Returns 0 to go on. */
static long python_advance(__u32 index, __u32 *context) {
    struct runtime_walk *runtime = array_at(&runtime_walks, *context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    struct runtime_frame frame = {0};
    struct python_walk *walk;
    __u64 address, code;
    __s64 stamp;

    if (!runtime || !layout)
        return 1;
    walk = &runtime->python;
    address = walk->frame;
    if (python_read_frame(walk, layout))
        return 1;
    walk->frame = python_word(walk->record, layout->frame_previous);
    if (python_is_shim(walk, layout)) {
        struct runtime_frame *callee = runtime_last_frame(runtime);

        if (callee && !callee->anchor)
            callee->anchor = address;
        return 0;
    }
    if (layout->minor < 12 && python_mark(walk, layout) && walk->cframe) {
        frame.anchor = walk->cframe;
        walk->cframe = runtime_read(walk->cframe + layout->cframe_previous);
    }
    code = python_word(walk->record, layout->frame_code) & ~7ULL;
    walk->detail = python_word(walk->record, layout->frame_globals);
    stamp = python_find_stamp(runtime, layout, code);
    if (stamp >= 0) {
        frame.object = code;
        frame.detail = walk->detail;
        frame.stamp = stamp;
        frame.position = python_position(walk, layout, code);
    }
    return runtime_append(runtime, &frame) ? 1 : 0;
}

__noinline __u32 python_fingerprint(__u32 context) {
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    struct python_walk *walk;
    __u64 hash = 0;

    if (!runtime || !layout || !python_recall_thread(context, &runtime->python))
        return 0;
    walk = &runtime->python;
    for (int i = 0; i < PYTHON_FINGERPRINT_FRAMES && walk->frame; i++) {
        if (bpf_probe_read_user(walk->record, layout->frame_size, (const void *)walk->frame))
            break;
        /* A shim's fields are not all set. */
        if (!python_is_shim(walk, layout))
            hash = stamp_add(hash + python_word(walk->record, layout->frame_code),
                             python_int(walk->record, layout->frame_position));
        walk->frame = python_word(walk->record, layout->frame_previous);
    }
    return stamp_finish(hash);
}

/* musl's waiter sleeps on a word of its own, in a node that the condition variable lists first. */
static __always_inline bool python_is_in_gil(__u64 gil, __u64 size, __u64 futex, __u64 sp) {
    if (futex - sp < MUSL_WAITER_DISTANCE)
        return runtime_read(gil + size - PYTHON_GIL_CONDITION + MUSL_CONDITION_HEAD) ==
               futex - MUSL_WAITER_WORD;
    return futex - gil < size;
}

/* If the current system call waits for a GIL, sets the stack's `lock`. Returns whether it does. */
__noinline int python_find_gil(__u32 context) {
    const machine_registers *user = user_registers(bpf_get_current_task_btf());
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    __u64 interpreter;

    if (!runtime || !layout)
        return false;
    interpreter = runtime_read(layout->interpreters);
    for (int i = 0; i < PYTHON_GILS_MAX && interpreter; i++) {
        __u64 gil = layout->gil ?: runtime_read(interpreter + layout->interpreter_gil);

        if (python_is_in_gil(gil, layout->gil_size, machine_argument1(user), machine_sp(user))) {
            runtime->stack.lock = gil;
            return true;
        }
        interpreter = runtime_read(interpreter + layout->interpreter_next);
    }
    return false;
}

/* The id of the thread that holds the stack's `lock`, as it knows itself. 0 before 3.11. */
__noinline __u32 python_gil_owner(__u32 context) {
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);

    if (!runtime || !layout || layout->minor < 11)
        return 0;
    return runtime_read(runtime_read(runtime->stack.lock + layout->gil_size - PYTHON_GIL_HOLDER) +
                        layout->thread_id + sizeof(__u64));
}

static long python_look_for_code(__u32 index, __u32 *context) {
    struct runtime_walk *runtime = array_at(&runtime_walks, *context);
    const struct python_layout *layout = (const void *)runtime_layout(runtime);
    const struct walk *native = array_at(&walks, *context);
    __u64 position = index;

    OPAQUE(position);
    if (!runtime || !layout || !native || position >= UNWIND_DEPTH_MAX)
        return 1;
    runtime->python.may_search =
        (native->trace.frames[position] & ~UNWIND_EXACT) - layout->code_start < layout->code_size;
    return runtime->python.may_search ? 1 : 0;
}

/* A library's own threads may be many and busy, and must not search the lists at each sample. */
static __always_inline void python_capture(__u32 context, struct runtime_walk *runtime,
                                           const struct walk *native) {
    __u64 *known = runtime_known_thread();

    if ((__s32)machine_syscall(user_registers(bpf_get_current_task_btf())) >= 0)
        python_find_gil(context);
    if (!python_recall_thread(context, &runtime->python)) {
        runtime->python.may_search = true;
        if (native->end == WALK_WHOLE)
            bpf_loop(native->trace.depth, python_look_for_code, &context, 0);
        if (!runtime->python.may_search || !python_find_thread(context))
            return;
    }
    runtime->python.file = 0;
    runtime->new_depth = 1;
    runtime->python.frames_address = 0;
    touch_lines(runtime->python.stamps, sizeof(runtime->python.stamps), CACHE_LINE_BYTES);
    runtime->python.image_id = task_image_id(bpf_get_current_task_btf());
    bpf_loop(2 * RUNTIME_DEPTH_MAX, python_advance, &context, 0);
    if (runtime->python.frame)
        runtime->stack.flags |= RUNTIME_TRUNCATED;
    /* What was taken for the thread's state may have been freed. */
    if (known && (runtime->python.frame || !runtime->frames[0].object))
        *known = 0;
}
