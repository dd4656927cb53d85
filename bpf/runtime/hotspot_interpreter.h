#pragma once

/*
 * HotSpot's interpreted frames. They have a frame pointer, below which lie the caller's stack
 * pointer, the Method and, during a call, the current bytecode.
 */

#include "bpf/runtime/hotspot_code.h"

/* In bytes below the frame pointer. */
#define HOTSPOT_CALLER_SP_SLOT 8
#define HOTSPOT_METHOD_SLOT 24
#define HOTSPOT_INTERPRETED_BYTES_MIN 64
/* With all the locals that a method can have. */
#define HOTSPOT_FRAME_BYTES_MAX (1024 * 1024)

/* pop %r13, with which the interpreter takes the return address after `leave`. */
#define HOTSPOT_POP_RETURN 0x5d41

/*
 * Fills in the frame if `method` is a Method, and returns whether it is. The position is that of
 * the first of two pointers which is in its bytecodes.
 */
__noinline int hotspot_read_method(__u32 context, __u64 method, __u64 bytecode,
                                   __u64 saved_bytecode) {
    HOTSPOT_ENTER(context, 0);
    __u64 const_method = runtime_read(method + layout->method_const), pool, code;
    __u16 code_size;

    if (bpf_probe_read_user(java->const_method, sizeof(java->const_method),
                            (const void *)const_method))
        return 0;
    pool = HOTSPOT_FIELD(__u64, java->const_method, layout->const_pool);
    if (pool != java->pool || !pool) {
        __u64 name = runtime_read(runtime_read(pool + layout->pool_class) + layout->class_name);
        __u64 first_word = runtime_read(name);

        if (!first_word)
            return 0;
        java->pool = pool;
        java->class_stamp = hotspot_class_stamp(layout, name, first_word);
    }
    code = const_method + layout->const_size;
    code_size = HOTSPOT_FIELD(__u16, java->const_method, layout->const_code_size);
    if (bytecode - code >= code_size)
        bytecode = saved_bytecode;
    java->frame.object = HOTSPOT_INTERPRETED | method;
    java->frame.position = bytecode - code < code_size ? bytecode - code : 0;
    java->frame.stamp = hotspot_method_stamp(
        java->class_stamp, const_method,
        HOTSPOT_FIELD(__u16, java->const_method, layout->const_name), code_size);
    return 1;
}

/*
 * While a method's frame is being built, registers hold the Method and the caller's stack pointer,
 * and the return address moves about. Returns UNWIND_STUCK, with nothing changed, at other times.
 */
__noinline int hotspot_step_entering(__u32 context) {
    HOTSPOT_ENTER(context, UNWIND_STUCK);
    __u64 sp = registers->sp, fp = registers->fp, caller_sp = registers->values[HOTSPOT_BYTECODE];
    __u64 ip;

    if (caller_sp - sp > HOTSPOT_FRAME_BYTES_MAX)
        return UNWIND_STUCK;
    ip = hotspot_stack(walk, sp);
    if (fp - sp < caller_sp - sp) {
        ip = hotspot_stack(walk, fp + 8);
        fp = hotspot_stack(walk, fp);
    } else if (ip == fp) {
        ip = hotspot_stack(walk, sp + 8);
    }
    if (!hotspot_is_code(layout, ip))
        ip = registers->values[HOTSPOT_RESULT];
    if (!hotspot_is_code(layout, ip) ||
        !hotspot_read_method(context, registers->values[HOTSPOT_METHOD], 0, 0))
        return UNWIND_STUCK;
    runtime_push(context, &java->frame);
    registers->fp = fp;
    return unwind_return(registers, ip, caller_sp, UNWIND_RETURNED);
}

/* The same for a frame that has just been removed. Its method is no longer known. */
__noinline int hotspot_step_leaving(__u32 context) {
    HOTSPOT_ENTER(context, UNWIND_STUCK);
    __u64 ip = registers->values[HOTSPOT_BYTECODE], caller_sp = registers->values[HOTSPOT_METHOD];

    if (caller_sp - registers->sp > HOTSPOT_FRAME_BYTES_MAX)
        return UNWIND_STUCK;
    if ((__u16)runtime_read(registers->ip) == HOTSPOT_POP_RETURN)
        ip = hotspot_stack(walk, registers->sp);
    if (!hotspot_is_code(layout, ip) || !hotspot_find_blob(context, registers->ip))
        return UNWIND_STUCK;
    hotspot_push_stub(context, layout, java, registers);
    return unwind_return(registers, ip, caller_sp, UNWIND_RETURNED);
}

__noinline int hotspot_step_interpreted(__u32 context) {
    HOTSPOT_ENTER(context, UNWIND_STUCK);
    __u64 fp = registers->fp, method, bytecode, caller_sp;
    bool is_top = hotspot_is_top(registers);

    if (fp - registers->sp > HOTSPOT_FRAME_BYTES_MAX) {
        runtime_push(context, &java->frame);
        return UNWIND_STUCK;
    }
    method = is_top && fp - registers->sp < HOTSPOT_METHOD_SLOT
                 ? registers->values[HOTSPOT_METHOD]
                 : hotspot_stack(walk, fp - HOTSPOT_METHOD_SLOT);
    bytecode = hotspot_stack(walk, fp - 8 * layout->bytecode_slot);
    if (!is_top && hotspot_is_archived(layout, method) && hotspot_is_archived(layout, bytecode)) {
        java->frame.object = HOTSPOT_ARCHIVED | method;
        java->frame.position = bytecode - layout->archive_start;
    } else {
        hotspot_read_method(context, method, is_top ? registers->values[HOTSPOT_BYTECODE] : 0,
                            bytecode);
    }
    runtime_push(context, &java->frame);
    caller_sp = hotspot_stack(walk, fp - HOTSPOT_CALLER_SP_SLOT);
    if (!java->frame.object || caller_sp - fp > HOTSPOT_FRAME_BYTES_MAX)
        return UNWIND_STUCK;
    registers->fp = hotspot_stack(walk, fp);
    return unwind_return(registers, hotspot_stack(walk, fp + 8), caller_sp, UNWIND_RETURNED);
}
