#pragma once

/* The formats of a recording's tracepoints, which say where their fields lie. */

#include <linux/perf_event.h>

#include "common/cursor.h"
#include "common/vector.h"

struct trace_field {
    uint32_t offset;
    uint32_t size; /* 0: the tracepoint has no such field */
};

enum tracepoint_role {
    TRACEPOINT_PLAIN,
    TRACEPOINT_CONTENTION_BEGIN,
    TRACEPOINT_CONTENTION_END,
};

struct tracepoint {
    char name[128]; /* "lock:contention_begin" */
    uint64_t id;
    enum tracepoint_role role;
    struct trace_field context; /* whether it fired in an interrupt */
    struct trace_field lock_address;
    struct trace_field lock_flags;
};

typedef VECTOR(struct tracepoint) tracepoint_vector;

/* Appends the tracepoints in perf's tracing data. 0, -EBADMSG or -ENOMEM. */
int tracing_parse(struct cursor *data, tracepoint_vector *tracepoints);
const struct tracepoint *tracepoint_find(const tracepoint_vector *tracepoints,
                                         const struct perf_event_attr *attr);
/* An unsigned field of a sample's raw data. Fails the cursor if it lies outside. */
uint64_t trace_field_read(struct trace_field field, struct cursor *raw);
