#pragma once

/* From the bytes of one Varlink call to the bytes of its replies. */

#include "common/buffer.h"
#include "daemon/query/query.h"

struct request {
    json_object *message;
    json_object *parameters; /* inside `message` */
    const struct method *method;
    bool more;
    bool oneway;
};

/*
 * Parses and checks a call, and answers it if that takes no query. Returns 1 if `request->method`
 * is to be run, 0 if `out` has the answer, and -EBADMSG if the bytes were no call: `out` then says
 * why, and the connection should end.
 */
int request_parse(struct request *request, const char *text, size_t size, struct buffer *out);
/* Runs the method and appends its replies or its error. */
void request_run(const struct request *request, struct query *query, struct buffer *out);
void request_release(struct request *request);

/* Appends the error of our interface that stands for `code`. */
void reply_append_error(struct buffer *out, int code, const char *message);
