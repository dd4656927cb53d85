#pragma once

/* The thread that walks through profd's history and sends it to Pyroscope. */

#include "client/exporter/exporter.h"

struct pusher;

int pusher_new(struct exporter *exporter, struct pusher **out, struct error *error);
/* Waits for the thread: make the exporter stop first. */
void pusher_free(struct pusher *pusher);
