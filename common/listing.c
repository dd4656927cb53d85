#include "common/listing.h"

#include <string.h>

#include "common/text.h"

/* DEL: no printable text holds it, and unlike a tab it passes through JSON without an escape. */
#define SEPARATOR '\x7f'

/* Zero, the commonest value, is an empty field. */
static void put_number(struct buffer *out, uint64_t value) {
    char digits[24];
    size_t at = sizeof(digits);

    digits[--at] = SEPARATOR;
    for (; value; value /= 10)
        digits[--at] = '0' + value % 10;
    buffer_append(out, digits + at, sizeof(digits) - at);
}

static void put_text(struct buffer *out, const char *text) {
    if (*text)
        text_append_printable(out, text);
    buffer_append_byte(out, SEPARATOR);
}

void listing_append(struct buffer *out, const struct listing_line *line, size_t event_count) {
    put_number(out, line->offset);
    put_number(out, line->kind);
    put_number(out, line->jumps_inside ? line->target + 1 : 0);
    put_number(out, line->jumps);
    put_text(out, line->text);
    put_text(out, line->reference);
    put_number(out, line->file);
    put_number(out, line->line);
    put_text(out, line->inlined);
    put_number(out, line->ipc_millionths);
    put_number(out, line->cycles);
    for (size_t i = 0; i < event_count; i++) {
        put_number(out, line->counts[i].samples);
        put_number(out, line->counts[i].period);
    }
    buffer_append_byte(out, '\n');
}

static const char *take_text(char **fields) {
    char *text = *fields, *end = strchrnul(text, SEPARATOR);

    *fields = end + (*end != 0);
    *end = 0;
    return text;
}

static uint64_t take_number(char **fields) {
    uint64_t value = 0;
    char *at = *fields;

    for (; *at && *at != SEPARATOR; at++)
        value = value * 10 + (*at & 0xf);
    *fields = at + (*at != 0);
    return value;
}

bool listing_next(char **rest, struct listing_line *line) {
    char *fields = *rest, *end = strchr(fields, '\n');

    if (!end)
        return false;
    *end = 0;
    *rest = end + 1;

    *line = (struct listing_line){.offset = take_number(&fields)};
    uint64_t kind = take_number(&fields), target = take_number(&fields);
    line->kind = kind < INSTRUCTION_KIND_COUNT ? kind : INSTRUCTION_PLAIN;
    line->jumps_inside = target != 0;
    line->target = target ? target - 1 : 0;
    line->jumps = take_number(&fields);
    line->text = take_text(&fields);
    line->reference = take_text(&fields);
    line->file = take_number(&fields);
    line->line = take_number(&fields);
    line->inlined = take_text(&fields);
    line->ipc_millionths = take_number(&fields);
    line->cycles = take_number(&fields);
    for (size_t i = 0; *fields && i < LISTING_EVENTS_MAX; i++) {
        line->counts[i].samples = take_number(&fields);
        line->counts[i].period = take_number(&fields);
    }
    return true;
}
