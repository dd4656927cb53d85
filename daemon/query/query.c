#include "daemon/query/query.h"

#include <blake2.h>

#include "common/clock.h"
#include "daemon/query/ledger.h"
#include "daemon/source/live/live.h"

/* Long enough to read a large new file; a stalled one is not waited for at all. */
#define DRAIN_LIMIT_NS (8 * NS_PER_SECOND)

uint64_t query_kernel_address(const struct query *query, uint64_t address) {
    const struct services *services = query->services;
    uint64_t hash = 0;

    if (query->viewer.sees_kernel || !address)
        return address;
    blake2b((uint8_t *)&hash, &address, services->address_key, sizeof(hash), sizeof(address),
            sizeof(services->address_key));
    return hash;
}

void query_add_warnings(const struct query *query, json_object *reply) {
    AUTO_JSON json_object *source = NULL;

    if (query->services->live)
        return;
    source = ledger_source(query->services->ledger);
    if (json_length(json_get(source, "notes")))
        json_set(reply, "warnings", json_object_get(json_get(source, "notes")));
}

int query_drain(struct query *query) {
    if (query->drained || !query->services->live)
        return 0;
    query->drained = true;
    return live_drain(query->services->live, clock_now_ns(CLOCK_MONOTONIC) + DRAIN_LIMIT_NS);
}
