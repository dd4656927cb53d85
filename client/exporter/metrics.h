#pragma once

#include "client/exporter/exporter.h"

/* Appends Prometheus's text format. `counters` is a reply of Counters, or NULL if profd is down. */
void metrics_write(const struct exporter *exporter, const json_object *counters,
                   struct buffer *out);
