#pragma once

/* Plays a recording's kernel records, in time order, into a process table and one shard. */

#include "daemon/source/perfdata/config.h"
#include "daemon/source/perfdata/contention.h"
#include "daemon/source/perfdata/order.h"
#include "daemon/source/perfdata/repeats.h"
#include "daemon/source/record.h"

/* Set the first three members and zero the rest. It owns the decoder's processes. */
struct replay {
    struct recording *recording;
    const struct perfdata_config *config;
    struct record_decoder decoder;
    struct shard *shard; /* made at the first sample, whose time may be needed for the clock */
    struct sample_scratch scratch;
    struct repeats repeats;  /* all of one second, and with no other record between them */
    bool has_generated_code; /* which may change without a record, so that no sample is a repeat */
    struct contention contention;
    struct map counter_values; /* a counter's id -> its value at the sample before */
    uint64_t now_ns;
    uint64_t advanced_ns;
    uint64_t lost_from_buffers;
};

void replay_release(struct replay *replay);

/* 0, -EBADMSG or -ENOMEM. */
int replay_record(struct replay *replay, const struct queued_record *record);
/* Hands on the last tables, and completes the recording's description. */
int replay_finish(struct replay *replay);
