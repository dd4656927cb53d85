#include "common/fields.h"

#include <string.h>

#include "common/text.h"

/* DEL: no printable text holds it, and unlike a tab it passes through JSON without an escape. */
#define SEPARATOR '\x7f'

/* Zero, the commonest value, is an empty field. */
void fields_put_number(struct buffer *out, uint64_t value) {
    char text[24], *end = text + sizeof(text), *start = end;

    if (!value) {
        buffer_append_byte(out, SEPARATOR);
        return;
    }
    for (*--start = SEPARATOR; value; value /= 10)
        *--start = '0' + value % 10;
    buffer_append(out, start, end - start);
}

void fields_put_text(struct buffer *out, const char *text) {
    if (*text)
        text_append_printable(out, text);
    buffer_append_byte(out, SEPARATOR);
}

void fields_end_line(struct buffer *out) {
    buffer_append_byte(out, '\n');
}

char *fields_next_line(char **rest) {
    char *line = *rest, *end = strchr(line, '\n');

    if (!end)
        return NULL;
    *end = 0;
    *rest = end + 1;
    return line;
}

uint64_t fields_take_number(char **line) {
    uint64_t value = 0;
    char *at = *line;

    for (; *at && *at != SEPARATOR; at++)
        value = value * 10 + (*at & 0xf);
    *line = at + (*at != 0);
    return value;
}

const char *fields_take_text(char **line) {
    char *text = *line, *end = *text == SEPARATOR ? text : strchrnul(text, SEPARATOR);

    *line = end + (*end != 0);
    *end = 0;
    return text;
}
