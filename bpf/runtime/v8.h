#pragma once

/*
 * V8's frames lie on the native stack, chained by frame pointers, so the native walk passes through
 * them by itself. Each says which function it runs. The address of its instruction only adds the
 * position, so a function is named even where that address is lost. This is for x86-64.
 */

#include "bpf/runtime/v8_heap.h"

/* Below the frame pointer. Without a context, a frame has its type there, shifted by one. */
#define V8_FRAME_CONTEXT 8
#define V8_FRAME_FUNCTION 16
#define V8_FRAME_BYTECODE 32
#define V8_FRAME_BYTECODE_OFFSET 40
#define V8_FIRST_WEBASSEMBLY_FRAME 4
#define V8_LAST_WEBASSEMBLY_FRAME 11

#define V8_REGISTER_FUNCTION REGISTER_LINK                 /* rdi, at a function's entry */
#define V8_REGISTER_BYTECODE (REGISTER_SAVED + 1)          /* r12, in the interpreter */
#define V8_REGISTER_BYTECODE_OFFSET (REGISTER_SCRATCH + 5) /* r9 */

#define V8_PUSH_FRAME 0xe5894855 /* push rbp; mov rbp, rsp */
#define V8_POP_FRAME 0x5de58b48  /* mov rsp, rbp; pop rbp */
#define V8_PUSH_BYTE 0x6a        /* the byte follows */
#define V8_EPILOGUE_BYTES 16

static __always_inline void v8_begin(struct v8_walk *v8) {
    __builtin_memset(v8, 0, __builtin_offsetof(struct v8_walk, bytes));
}

/* A word of the frame at the frame pointer, or 0 if it has not been pushed yet. */
static __always_inline __u64 v8_slot(struct walk *walk, __u64 below) {
    __u64 address = walk->registers.fp - below, word = 0;

    if (address >= walk->registers.sp)
        unwind_read(&walk->window, address, 8, &word);
    return word;
}

static __always_inline __u64 v8_frame_function(struct walk *walk) {
    return v8_slot(walk, V8_FRAME_CONTEXT) & 1 ? v8_slot(walk, V8_FRAME_FUNCTION) : 0;
}

/* Has the frame's step go by the frame pointer, whatever is at the top of the stack. */
static __always_inline void v8_trust_frame_pointer(struct unwind_registers *registers) {
    registers->flags |= UNWIND_PROBED;
    registers->return_depth = 0;
}

/* Whether four bytes of code are among the `count` before `address`. It has no branches. */
__noinline int v8_code_precedes(__u32 context, __u64 address, __u64 count, __u32 pattern) {
    V8_ENTER(context);
    __u64 found = 0, last = 0;

    bpf_probe_read_user(v8->bytes, sizeof(v8->bytes), (const void *)(address - sizeof(v8->bytes)));
    for (__u64 back = 1; back <= sizeof(v8->bytes); back++) {
        last = (__u32)(last << 8 | v8->bytes[sizeof(v8->bytes) - back]);
        found |= mask_if_at_most(last ^ pattern, 0) & mask_if_at_most(back, count);
    }
    return found != 0;
}

/*
 * The function of a leaf in compiled code, which may not have built its frame yet, or have left it.
 * A return address at the top of the stack does not prove that: it may be left from an older call.
 */
static __always_inline __u64 v8_leaf_function(__u32 context, struct walk *walk, __u64 offset) {
    struct unwind_registers *registers = &walk->registers;

    if (registers->return_depth) {
        if (offset < V8_LOOK_BACK_BYTES &&
            !v8_code_precedes(context, registers->ip, offset, V8_PUSH_FRAME))
            return registers->values[V8_REGISTER_FUNCTION];
        if (runtime_read(registers->sp - 8) == registers->fp &&
            v8_code_precedes(context, registers->ip, V8_EPILOGUE_BYTES, V8_POP_FRAME))
            return runtime_read(registers->sp - 8 - V8_FRAME_FUNCTION);
    }
    v8_trust_frame_pointer(registers);
    if (registers->fp - registers->sp < V8_FRAME_FUNCTION && offset < V8_LOOK_BACK_BYTES)
        return registers->values[V8_REGISTER_FUNCTION];
    return v8_frame_function(walk);
}

__noinline int v8_probe_leaf(__u32 context) {
    struct walk *walk = array_at(&walks, context);

    if (walk)
        unwind_probe_leaf(&walk->registers, &walk->window);
    return 0;
}

static __always_inline bool v8_marks_webassembly(__u64 marker) {
    return marker >= 2 * V8_FIRST_WEBASSEMBLY_FRAME && marker <= 2 * V8_LAST_WEBASSEMBLY_FRAME;
}

static __always_inline bool v8_begins_webassembly(__u64 code) {
    return (__u32)code == V8_PUSH_FRAME && (__u8)(code >> 32) == V8_PUSH_BYTE &&
           v8_marks_webassembly((__u8)(code >> 40));
}

/* Whether the leaf is about to push a type of WebAssembly's, or has just left one behind. */
__noinline int v8_borders_webassembly(__u64 ip, __u64 sp) {
    __u64 before = runtime_read(ip - 4);

    if ((__u32)before == V8_POP_FRAME)
        return v8_marks_webassembly(runtime_read(sp - 8 - V8_FRAME_CONTEXT));
    if ((__u32)(before >> 8) == V8_POP_FRAME)
        return v8_marks_webassembly(runtime_read(sp - V8_FRAME_CONTEXT));
    return v8_begins_webassembly(before) || v8_begins_webassembly(runtime_read(ip - 1)) ||
           v8_begins_webassembly(runtime_read(ip));
}

/* Fills in `frame` for code that V8 has generated. Returns 0 if it is not that after all. */
__noinline int v8_read_generated(__u32 context, struct runtime_frame *frame) {
    V8_ENTER(context);
    struct walk *walk = array_at(&walks, context);
    __u64 address, function;

    if (!walk || !frame)
        return 0;
    if (v8_marks_webassembly(v8_slot(walk, V8_FRAME_CONTEXT))) {
        v8_trust_frame_pointer(&walk->registers);
        frame->object = V8_WEBASSEMBLY;
        return 1;
    }
    address = unwind_instruction(&walk->registers);
    if (!v8_find_code(context, address)) {
        frame->object = V8_WEBASSEMBLY;
        return !(walk->registers.flags & UNWIND_RETURNED) &&
               v8_borders_webassembly(walk->registers.ip, walk->registers.sp);
    }
    if (walk->registers.flags & UNWIND_RETURNED)
        function = v8_frame_function(walk);
    else
        function = v8_leaf_function(context, walk, address - v8->code_start);
    if (!v8_read_function(context, function, frame)) {
        frame->object = V8_OTHER_CODE | v8->code_start;
        frame->stamp = v8->code_key >> 32;
        return 1;
    }
    frame->object |= V8_COMPILED;
    frame->detail = v8->code_key;
    frame->stamp = v8_stamp(v8->script_id, v8->number, v8->code_key);
    frame->position = address - v8->code_start;
    return 1;
}

/* The interpreter saves its position only before a call. */
static __always_inline __u32 v8_bytecode_position(const struct v8_layout *layout,
                                                  struct v8_walk *v8, struct walk *walk) {
    __u64 bytecode = v8->bytecode, saved = v8_slot(walk, V8_FRAME_BYTECODE_OFFSET);

    v8->bytecode = 0;
    if (bytecode && bytecode == v8_slot(walk, V8_FRAME_BYTECODE) &&
        v8->bytecode_offset + 1 - layout->bytecode_start < runtime_read(bytecode - 1 + 8) >>
            V8_SMI_SHIFT)
        return v8->bytecode_offset;
    return (__u32)saved ? 0 : saved >> V8_SMI_SHIFT;
}

/* Fills in `frame` for a builtin. Returns 0 if no function is to be shown for it. */
__noinline int v8_read_builtin(__u32 context, __u32 role, struct runtime_frame *frame) {
    V8_ENTER(context);
    struct walk *walk = array_at(&walks, context);

    if (!walk || !frame)
        return 0;
    if (role == UNWIND_V8_HANDLER && !(walk->registers.flags & UNWIND_RETURNED)) {
        v8->bytecode = walk->registers.values[V8_REGISTER_BYTECODE];
        v8->bytecode_offset = walk->registers.values[V8_REGISTER_BYTECODE_OFFSET];
        /* Until it builds a frame, a handler runs in its function's. */
        if (walk->registers.return_depth == 8)
            v8_trust_frame_pointer(&walk->registers);
    }
    if (walk->registers.return_depth ||
        !v8_read_function(context, v8_frame_function(walk), frame)) {
        frame->object = V8_HIDDEN;
        return role == UNWIND_V8_HANDLER;
    }
    frame->object |= V8_BYTECODE;
    frame->stamp = v8_stamp(v8->script_id, v8->number, 0);
    if (role == UNWIND_V8_BUILTIN)
        frame->anchor = walk->registers.fp + 17; /* its caller, whose address it has moved aside */
    else
        frame->position = v8_bytecode_position(layout, v8, walk);
    return 1;
}

/* Captures the walk's current frame. `role` is 0 for code that is in no file. Returns 0 to go on.
 */
__noinline int v8_capture(__u32 context, __u32 role) {
    struct walk *walk = array_at(&walks, context);
    struct runtime_walk *runtime = array_at(&runtime_walks, context);
    const struct runtime_frame *same = NULL;
    struct runtime_frame *frame;

    if (!walk || !runtime)
        return 1;
    frame = &runtime->v8.frame;
    *frame = (struct runtime_frame){.anchor = walk->registers.sp};
    if (walk->registers.flags & UNWIND_RETURNED) {
        walk->registers.return_depth = 0;
        same = role ? NULL : runtime_find_caller(runtime, walk->registers.ip - 1);
    } else {
        v8_probe_leaf(context);
    }
    if (same) {
        *frame = *same;
        frame->anchor = walk->registers.sp;
    } else if (!(role ? v8_read_builtin(context, role, frame)
                      : v8_read_generated(context, frame))) {
        return 0;
    }
    return runtime_append(runtime, frame) ? 1 : 0;
}

/* For a frame whose rule has been found. */
static __always_inline void v8_visit(__u32 context, struct walk *walk) {
    const struct unwind_rule *rule = &walk->finder.rule;

    if (rule->kind == UNWIND_FRAME_POINTER) {
        v8_capture(context, rule->adjust);
    } else if (rule->kind == UNWIND_PLAIN && rule->adjust) {
        v8_trust_frame_pointer(&walk->registers);
        v8_capture(context, rule->adjust);
    }
}

static long v8_follow_step(__u32 index, __u32 *context) {
    V8_ENTER(*context);
    struct walk *walk = array_at(&walks, *context);
    struct unwind_registers *registers = MEMBER_OF(walk, registers);
    __u64 frame;
    __u32 role;

    if (!walk)
        return 1;
    frame = registers->fp;
    /* Without the file's rules, the interpreter is known by what it keeps in its frame. */
    role = (__u32)v8_slot(walk, V8_FRAME_BYTECODE_OFFSET) || !(registers->flags & UNWIND_RETURNED)
               ? UNWIND_V8_BUILTIN
               : UNWIND_V8_INTERPRETER;
    if (registers->ip - layout->text_start >= layout->text_size &&
        (v8_frame_function(walk) || !index) && v8_find_code(*context, registers->ip - 1))
        role = 0;
    if (v8_capture(*context, role))
        return 1;
    if (registers->return_depth) {
        registers->sp += registers->return_depth;
    } else {
        if (frame < registers->sp || !window_read(&walk->window, frame, 8, &registers->fp))
            return 1;
        registers->sp = frame + 16;
    }
    registers->flags = UNWIND_RETURNED;
    return window_read(&walk->window, registers->sp - 8, 8, &registers->ip) ? 0 : 1;
}

/*
 * The host tier finishes a walk that is handed over, but from a copy of the stack it can name no
 * function. So this follows the frame pointers on, which Node's C++ keeps too.
 */
__noinline int v8_follow(__u32 context) {
    V8_ENTER(context);
    struct walk *walk = array_at(&walks, context);

    if (!walk)
        return 0;
    v8->handed_over = walk->registers;
    bpf_loop(UNWIND_DEPTH_MAX, v8_follow_step, &context, 0);
    walk->registers = v8->handed_over;
    return 0;
}
