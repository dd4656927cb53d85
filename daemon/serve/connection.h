#pragma once

#include "daemon/serve/server.h"

struct connection;

/* Takes `fd` over. A peer that is past its quota is told so and closed. */
int connection_start(struct server *server, int fd);
/* Asks its running query, if any, to give up. */
void connection_cancel(struct connection *connection);
/* Waits for its running query, if any. */
void connection_free(struct connection *connection);
