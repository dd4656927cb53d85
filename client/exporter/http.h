#pragma once

/* The HTTP server: a thread for each connection, since a profile takes as long as it covers. */

#include "client/exporter/exporter.h"

struct http;

int http_new(const struct exporter *exporter, struct http **out, struct error *error);
/* Waits for the threads: make the exporter stop first. */
void http_free(struct http *http);
