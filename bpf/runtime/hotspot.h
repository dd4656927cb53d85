#pragma once

/*
 * HotSpot's frames lie on the native stack, so the native walk asks here for each step that starts
 * in the code cache. This is for x86-64.
 */

#include "bpf/runtime/hotspot_compiled.h"
#include "bpf/runtime/hotspot_waits.h"

static __always_inline void hotspot_begin(struct hotspot_walk *java) {
    __builtin_memset(java, 0, __builtin_offsetof(struct hotspot_walk, frame));
}

/* Steps out of a compiled caller that the walk has met before, or returns RUNTIME_NOT_MINE. */
__noinline int hotspot_step_again(__u32 context) {
    HOTSPOT_ENTER(context, RUNTIME_NOT_MINE);
    const struct runtime_frame *same = runtime_find_caller(runtime_, registers->ip - 1);

    if (!same || !(same->object & RUNTIME_BY_POSITION))
        return RUNTIME_NOT_MINE;
    java->frame = *same;
    java->frame.anchor = registers->sp;
    if (runtime_append(runtime_, &java->frame))
        return RUNTIME_NOT_MINE;
    /* Its size is the distance to the frame after it, which may be this one. */
    return hotspot_leave(walk, registers->sp + (same[1].anchor - same->anchor) - 8);
}

/* An enum unwind_outcome, or RUNTIME_NOT_MINE. */
__noinline int hotspot_step(__u32 context) {
    HOTSPOT_ENTER(context, RUNTIME_NOT_MINE);
    __u64 address = unwind_instruction(registers);
    bool is_top = hotspot_is_top(registers);
    int outcome;

    if (!hotspot_is_code(layout, address))
        return RUNTIME_NOT_MINE;
    if (!java->has_begun && !is_top)
        hotspot_note_thread(context);
    java->has_begun = true;
    java->frame = (struct runtime_frame){.anchor = registers->sp};
    if (hotspot_is_interpreter(layout, address)) {
        if (is_top && (hotspot_step_entering(context) == UNWIND_CALLER ||
                       hotspot_step_leaving(context) == UNWIND_CALLER))
            return UNWIND_CALLER;
        return hotspot_step_interpreted(context);
    }
    if (!is_top && (outcome = hotspot_step_again(context)) != RUNTIME_NOT_MINE)
        return outcome;
    if (!hotspot_find_blob(context, address))
        return UNWIND_STUCK;
    if (HOTSPOT_FIELD(__u16, java->header, layout->blob_header_size) == layout->nmethod_size)
        return hotspot_step_compiled(context);
    outcome = hotspot_step_stub(context);
    return outcome == HOTSPOT_ODD ? hotspot_step_odd_stub(context) : outcome;
}
