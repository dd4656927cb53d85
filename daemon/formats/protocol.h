#pragma once

/*
 * Between profd and profd-reader, on a SOCK_SEQPACKET socket. A request carries a memfd for the
 * resulting table, then an input descriptor and one for a process's memory, if it has them. The
 * reply says only how it went. Both
 * programs come from one build, which the version confirms: a package upgrade can replace the
 * reader under a running daemon.
 */

#include "daemon/formats/flat.h"

#define PROTOCOL_VERSION (0x200 | FLAT_VERSION)
#define PROTOCOL_SOCKET_FD 0

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define READER_IS_SANITIZED 1
#elif defined(__has_feature)
#define READER_IS_SANITIZED (__has_feature(address_sanitizer) || __has_feature(thread_sanitizer))
#else
#define READER_IS_SANITIZED 0
#endif

enum protocol_verb {
    PROTOCOL_ATTACH, /* input: the file; `option` is its role */
    PROTOCOL_ROWS,
    PROTOCOL_SYMBOLS,
    PROTOCOL_LINES,   /* input: 64-bit file offsets */
    PROTOCOL_CODE,    /* `position` is a file offset and `option` the syntax */
    PROTOCOL_DECODE,  /* input: the bytes; `position` is their address and `option` the syntax */
    PROTOCOL_RUNTIME, /* input: a file, whose `offset` is mapped at `position`; maybe memory */
    PROTOCOL_PLACES,  /* input: a places_request; memory */
    PROTOCOL_COPY,    /* the same, with one frame */
    PROTOCOL_JITDUMP, /* input: the file; `position` is where to begin */
    PROTOCOL_HOLDERS, /* input: a holders_request; memory */
};

struct protocol_request {
    uint16_t version;
    uint16_t verb;
    uint32_t option;
    uint64_t position;
    uint64_t offset;
    uint64_t size; /* of the input, or of the range of code */
};

struct protocol_reply {
    int32_t code; /* 0 or a negative errno */
    char message[252];
};
