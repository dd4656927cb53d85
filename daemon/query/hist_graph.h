#pragma once

/* The call graph under each entry of a hist. */

#include "daemon/query/hist.h"

struct graph_options {
    bool callee_first;   /* from the entry up to its callers; otherwise callers come first */
    bool children;       /* the hist has children: graphs hold all samples that pass the entry */
    uint64_t min_period; /* lighter branches are left out */
};

struct graphs;

/* `hist` must have kept its nodes, and must outlive the result. 0 or -ENOMEM. */
int graphs_new(const struct hist *hist, const struct names *names, struct graph_options options,
               struct graphs **out);
void graphs_free(struct graphs *graphs);
DEFINE_CLEANUP(struct graphs *, graphs_free)

/*
 * Appends a group's graph to `array`, depth first and the heaviest branch first. The list is flat,
 * with a "depth" in each item, since JSON parsers limit nesting. Items are packed. 0 or -ENOMEM.
 */
int graphs_describe(struct graphs *graphs, uint32_t group, json_object *array);
/* Whether branches were left out because the graphs together grew too large. */
bool graphs_were_cut(const struct graphs *graphs);
