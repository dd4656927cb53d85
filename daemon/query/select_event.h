#pragma once

#include "daemon/query/select.h"

/* The history that a filter asks about: the daemon's, or the connection's session's. */
struct history *select_history(const struct query *query, const struct filter *filter);

/* Sets the selection's `event` and `event_kind` from the name in the filter, or the default. */
int select_event(struct query *query, const struct filter *filter, struct selection *selection);
