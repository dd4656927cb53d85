#pragma once

/*
 * perf's side-band records, which the kernel's buffers and perf.data files share. A record is
 * contiguous, starts with its perf_event_header, may be unaligned, and is not trusted.
 *
 * A live dummy event should set sample_id_all, PERF_SAMPLE_TID | PERF_SAMPLE_TIME, mmap, mmap2,
 * comm, comm_exec, task, ksymbol and cgroup, and not build_id, which displaces the inode.
 */

#include "daemon/process/processes.h"

struct record_decoder {
    struct processes *processes;
    struct binaries *binaries; /* gets the kernel's symbols as they come and go */
    uint64_t sample_type;      /* of the event, if it has sample_id_all; otherwise 0 */
    uint64_t lost_records;     /* the sum of the LOST records so far */
};

/* The time in a side-band record's trailer, to merge buffers by. 0 if it has none. */
uint64_t record_time_ns(uint64_t sample_type, const void *record, size_t size);

/*
 * Applies MMAP, MMAP2, COMM, FORK, EXIT, KSYMBOL, CGROUP and LOST, and ignores other types.
 * Returns 0, -EBADMSG or -ENOMEM. A decoder belongs to one thread at a time.
 */
int record_apply(struct record_decoder *decoder, const void *bytes, size_t size);

/* The parts of a record, for a source that has more to add to it or to do with it. */

struct mmap_record {
    struct task_change task;
    struct mapping_change mapping; /* points into the record */
    bool is_executable;
    bool is_kernel;
    bool is_guest;
};

/* Decodes an MMAP or MMAP2 record. 0 or -EBADMSG. */
int record_decode_mmap(uint64_t sample_type, const void *bytes, size_t size,
                       struct mmap_record *mmap);
