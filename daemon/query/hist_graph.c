#include "daemon/query/hist_graph.h"

#include "daemon/query/packed.h"

/* More than anyone reads. */
#define GRAPH_ITEM_LIMIT 150000

/* Where an entry's samples meet the forest. */
struct anchor {
    uint32_t node;
    uint32_t next; /* of the same group */
    struct amount amount;
};

/* A node of the graph being built. Branch 0 is above the roots. */
struct branch {
    uint32_t parent;
    uint32_t symbol;
    uint32_t depth;
    uint32_t first_child; /* 0: none */
    uint32_t next_sibling;
    struct amount amount;
};

struct visit {
    uint32_t node;
    uint32_t branch;
    struct amount amount;
};

typedef VECTOR(struct visit) visits;

struct graphs {
    const struct hist *hist;
    const struct names *names;
    struct graph_options options;
    uint32_t *first_anchors; /* by group */
    VECTOR(struct anchor) anchors;
    size_t item_count;
    bool cut;

    VECTOR(struct branch) branches;
    struct hash_index index;
    visits level, next_level;
};

static struct amount self_of(const struct hist *hist, const struct hist_node *node) {
    struct amount self = node->total;

    for (uint32_t at = node->first_child; at != HIST_NONE;
         at = hist->nodes.items[at].next_sibling) {
        self.samples -= hist->nodes.items[at].total.samples;
        self.period -= hist->nodes.items[at].total.period;
    }
    return self;
}

int graphs_new(const struct hist *hist, const struct names *names, struct graph_options options,
               struct graphs **out) {
    CLEANUP(graphs_freep) struct graphs *graphs = calloc(1, sizeof(*graphs));

    if (!graphs)
        return -ENOMEM;
    *graphs = (struct graphs){.hist = hist, .names = names, .options = options};
    graphs->first_anchors = calloc(hist->entries.count + 1, sizeof(*graphs->first_anchors));
    /* Anchor 0 ends the lists. */
    if (!graphs->first_anchors || vector_push(&graphs->anchors, (struct anchor){0}) < 0)
        return -ENOMEM;

    for (uint32_t i = 0; i < hist->nodes.count; i++) {
        const struct hist_node *node = &hist->nodes.items[i];
        struct anchor anchor = {.node = i};

        if (node->group == HIST_NONE || (options.children && !node->outermost))
            continue;
        anchor.amount = options.children ? node->total : self_of(hist, node);
        if (!anchor.amount.samples)
            continue;
        anchor.next = graphs->first_anchors[node->group];
        graphs->first_anchors[node->group] = graphs->anchors.count;
        if (vector_push(&graphs->anchors, anchor) < 0)
            return -ENOMEM;
    }
    *out = TAKE_PTR(graphs);
    return 0;
}

void graphs_free(struct graphs *graphs) {
    if (!graphs)
        return;
    free(graphs->first_anchors);
    vector_release(&graphs->anchors);
    vector_release(&graphs->branches);
    vector_release(&graphs->level);
    vector_release(&graphs->next_level);
    hash_index_release(&graphs->index);
    free(graphs);
}

/* Adds `amount` to the child of *at that has the node's symbol, and moves *at there. */
static int extend(struct graphs *graphs, uint32_t *at, uint32_t node, struct amount amount) {
    struct branch branch = {
        .parent = *at,
        .symbol = graphs->hist->nodes.items[node].symbol,
        .depth = graphs->branches.items[*at].depth + 1,
        .amount = amount,
    };
    uint64_t hash = hash_pair(branch.parent, branch.symbol);

    HASH_INDEX_FOREACH (probe, &graphs->index, hash) {
        struct branch *known = &graphs->branches.items[probe.position];

        if (known->parent == branch.parent && known->symbol == branch.symbol) {
            amount_add(&known->amount, amount);
            *at = probe.position;
            return 0;
        }
    }
    *at = graphs->branches.count;
    return vector_push(&graphs->branches, branch) < 0 ? -ENOMEM
                                                      : hash_index_add(&graphs->index, hash, *at);
}

/* The chain from its root down to the anchor. */
static int add_chain(struct graphs *graphs, const struct anchor *anchor) {
    const struct hist_node *nodes = graphs->hist->nodes.items;
    uint32_t at = 0;
    int r = 0;

    for (uint32_t node = anchor->node; r == 0 && node != HIST_NONE; node = nodes[node].parent)
        r = vector_push(&graphs->level, (struct visit){.node = node});
    while (r == 0 && graphs->level.count)
        r = extend(graphs, &at, graphs->level.items[--graphs->level.count].node, anchor->amount);
    return r;
}

/* Queues the visit's caller, or its callees, for the next level. */
static int step_outwards(struct graphs *graphs, const struct visit *visit) {
    const struct hist_node *nodes = graphs->hist->nodes.items, *node = &nodes[visit->node];
    int r = 0;

    if (graphs->options.callee_first && node->parent != HIST_NONE)
        return vector_push(&graphs->next_level,
                           (struct visit){node->parent, visit->branch, visit->amount});
    if (graphs->options.callee_first)
        return 0;
    for (uint32_t at = node->first_child; r == 0 && at != HIST_NONE; at = nodes[at].next_sibling)
        r = vector_push(&graphs->next_level, (struct visit){at, visit->branch, nodes[at].total});
    return r;
}

/* A level at a time, so that a branch's weight is known, and a light one is not followed. */
static int grow_outwards(struct graphs *graphs) {
    while (graphs->level.count) {
        visits done = graphs->level;

        VECTOR_FOREACH (visit, &done)
            if (extend(graphs, &visit->branch, visit->node, visit->amount) < 0)
                return -ENOMEM;
        VECTOR_FOREACH (visit, &done)
            if (graphs->branches.items[visit->branch].amount.period >= graphs->options.min_period &&
                step_outwards(graphs, visit) < 0)
                return -ENOMEM;
        done.count = 0;
        graphs->level = graphs->next_level;
        graphs->next_level = done;
    }
    return 0;
}

/* Lightest first, and then by name backwards: the lists are linked from their ends. */
static int compare_branches(const void *first, const void *second, void *userdata) {
    const struct graphs *graphs = userdata;
    const struct branch *a = &graphs->branches.items[*(const uint32_t *)first];
    const struct branch *b = &graphs->branches.items[*(const uint32_t *)second];

    if (a->amount.period != b->amount.period)
        return COMPARE(a->amount.period, b->amount.period);
    return strcmp(names_symbol(graphs->names, b->symbol)->name,
                  names_symbol(graphs->names, a->symbol)->name);
}

static int link_heavy_branches(struct graphs *graphs) {
    AUTO_FREE uint32_t *heavy = calloc(graphs->branches.count, sizeof(*heavy));
    struct branch *branches = graphs->branches.items;
    size_t count = 0;

    if (!heavy)
        return -ENOMEM;
    for (uint32_t i = 1; i < graphs->branches.count; i++)
        if (branches[i].amount.samples && branches[i].amount.period >= graphs->options.min_period)
            heavy[count++] = i;
    qsort_r(heavy, count, sizeof(*heavy), compare_branches, graphs);
    for (size_t i = 0; i < count; i++) {
        struct branch *parent = &branches[branches[heavy[i]].parent];

        branches[heavy[i]].next_sibling = parent->first_child;
        parent->first_child = heavy[i];
    }
    return 0;
}

static json_object *describe_branch(const struct graphs *graphs, const struct branch *branch) {
    json_object *item = json_object_new_object();
    const struct name_symbol *symbol = names_symbol(graphs->names, branch->symbol);

    json_set_u64(item, "depth", branch->depth - 1);
    json_set_text(item, "symbol", symbol->name);
    json_set_text(item, "dso", symbol->dso);
    if (symbol->inlined)
        json_set_bool(item, "inlined", true);
    json_set_u64(item, "samples", branch->amount.samples);
    json_set_u64(item, "period", branch->amount.period);
    return item;
}

static int describe_branches(struct graphs *graphs, json_object *array) {
    const struct branch *branches = graphs->branches.items;

    for (uint32_t at = branches[0].first_child; at;) {
        graphs->cut = graphs->item_count++ == GRAPH_ITEM_LIMIT;
        if (graphs->cut)
            return 0;
        if (packed_push(array, describe_branch(graphs, &branches[at])) < 0)
            return -ENOMEM;
        if (branches[at].first_child) {
            at = branches[at].first_child;
            continue;
        }
        while (at && !branches[at].next_sibling)
            at = branches[at].parent;
        at = branches[at].next_sibling;
    }
    return 0;
}

int graphs_describe(struct graphs *graphs, uint32_t group, json_object *array) {
    const struct hist_entry *entry = &graphs->hist->entries.items[group];
    const struct graph_options *options = &graphs->options;
    int r;

    if (graphs->cut ||
        (options->children ? entry->children : entry->self).period < options->min_period)
        return 0;

    hash_index_release(&graphs->index);
    graphs->branches.count = 0;
    r = vector_push(&graphs->branches, (struct branch){0});
    for (uint32_t at = graphs->first_anchors[group]; r == 0 && at;
         at = graphs->anchors.items[at].next) {
        const struct anchor *anchor = &graphs->anchors.items[at];

        if (options->children || options->callee_first)
            r = vector_push(&graphs->level, (struct visit){anchor->node, 0, anchor->amount});
        else
            r = add_chain(graphs, anchor);
    }
    if (r == 0)
        r = grow_outwards(graphs);
    if (r == 0)
        r = link_heavy_branches(graphs);
    return r < 0 ? r : describe_branches(graphs, array);
}

bool graphs_were_cut(const struct graphs *graphs) {
    return graphs->cut;
}
