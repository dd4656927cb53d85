#pragma once

/*
 * Lines of fields, packed into one string of a reply. For thousands of records that is many times
 * faster than a JSON object for each. The format is private to profd and profctl.
 */

#include "common/buffer.h"

void fields_put_number(struct buffer *out, uint64_t value);
/* Makes the text printable. */
void fields_put_text(struct buffer *out, const char *text);
void fields_end_line(struct buffer *out);

/* Cuts the first line off `*rest`, in place, and returns it. NULL at the end. */
char *fields_next_line(char **rest);
/* Each steps past the first field of a line. At its end they give 0 and "". */
uint64_t fields_take_number(char **line);
const char *fields_take_text(char **line);
