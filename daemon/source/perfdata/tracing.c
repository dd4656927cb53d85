#include "daemon/source/perfdata/tracing.h"

#include "common/cleanup.h"

static uint64_t number_after(const char *text, const char *label) {
    const char *at = strstr(text, label);

    return at ? strtoull(at + strlen(label), NULL, 10) : 0;
}

/* Finds a line such as "field:unsigned int flags;\toffset:16;\tsize:4;" by its " flags;". */
static struct trace_field format_field(const char *format, const char *declaration_end) {
    const char *at = strstr(format, declaration_end);
    uint64_t size = at ? number_after(at, "size:") : 0;

    if (!size || size > sizeof(uint64_t))
        return (struct trace_field){0};
    return (struct trace_field){number_after(at, "offset:"), size};
}

static int format_parse(const char *system, struct cursor text, tracepoint_vector *tracepoints) {
    AUTO_FREE char *format = strndup(text.left ? (const char *)text.at : "", text.left);
    struct tracepoint tracepoint = {0};
    char name[64];

    if (!format)
        return -ENOMEM;
    if (sscanf(format, "name: %63s", name) != 1)
        return -EBADMSG;
    snprintf(tracepoint.name, sizeof(tracepoint.name), "%.63s:%s", system, name);
    tracepoint.id = number_after(format, "\nID:");
    tracepoint.context = format_field(format, " common_flags;");
    tracepoint.lock_address = format_field(format, " lock_addr;");
    tracepoint.lock_flags = format_field(format, " flags;");
    if (tracepoint.lock_address.size && strcmp(tracepoint.name, "lock:contention_begin") == 0)
        tracepoint.role = TRACEPOINT_CONTENTION_BEGIN;
    if (tracepoint.lock_address.size && strcmp(tracepoint.name, "lock:contention_end") == 0)
        tracepoint.role = TRACEPOINT_CONTENTION_END;
    return vector_push(tracepoints, tracepoint);
}

static int system_parse(const char *system, struct cursor *data, tracepoint_vector *tracepoints) {
    int r = 0;

    for (uint32_t count = cursor_u32(data); count && r == 0; count--)
        r = format_parse(system, cursor_split(data, cursor_u64(data)), tracepoints);
    return r == 0 && data->failed ? -EBADMSG : r;
}

int tracing_parse(struct cursor *data, tracepoint_vector *tracepoints) {
    static const char magic[10] = "\027\010\104tracing";
    const void *start = cursor_bytes(data, sizeof(magic));
    int r;

    if (!start || memcmp(start, magic, sizeof(magic)) != 0)
        return -EBADMSG;
    cursor_string(data);                      /* the version */
    cursor_bytes(data, 2 + sizeof(uint32_t)); /* byte order, size of a long, size of a page */
    for (int i = 0; i < 2; i++) {
        cursor_string(data); /* "header_page", "header_event" */
        cursor_bytes(data, cursor_u64(data));
    }
    r = system_parse("ftrace", data, tracepoints);
    for (uint32_t count = cursor_u32(data); count && r == 0; count--)
        r = system_parse(cursor_string(data), data, tracepoints);
    return r;
}

const struct tracepoint *tracepoint_find(const tracepoint_vector *tracepoints,
                                         const struct perf_event_attr *attr) {
    VECTOR_FOREACH (tracepoint, tracepoints)
        if (attr->type == PERF_TYPE_TRACEPOINT && tracepoint->id == attr->config)
            return tracepoint;
    return NULL;
}

uint64_t trace_field_read(struct trace_field field, struct cursor *raw) {
    struct cursor cursor = *raw;
    uint64_t value = 0;

    cursor_bytes(&cursor, field.offset);
    cursor_copy(&cursor, &value, field.size);
    if (cursor.failed)
        cursor_fail(raw);
    return value;
}
