#pragma once

#include "common/error.h"

/* Answers requests until the daemon hangs up or the socket's receive timeout passes. */
int service_run(int socket_fd);
/* `error` is read only if `code` is negative. */
int service_reply(int socket_fd, int code, const struct error *error);
