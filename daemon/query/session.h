#pragma once

/* On-demand sampling for one connection. */

#include "daemon/query/query.h"

/* Stops sampling and forgets the samples. Accepts NULL. */
void session_free(struct session *session);
