#pragma once

/*
 * The daemon's handle on one profd-reader process, which serves one ELF file.
 *
 * Every call but reader_is_usable() blocks, up to the timeout. One thread at a time may use a
 * handle. Descriptors are lent: the handle keeps none, though the process holds the file until it
 * ends. Replies are sealed, and have passed their table's *_open(); the caller releases each blob,
 * and may write its bytes to a cache as they are.
 *
 * Errors: -ENOEXEC for a file that is not valid ELF, -ENODATA when it lacks what was asked for,
 * -ETIMEDOUT for a hang, and -EPIPE when the process crashed or was killed. After the last two the
 * handle is not usable; a new one may well succeed.
 */

#include "common/cleanup.h"
#include "common/error.h"
#include "daemon/formats/code.h"
#include "daemon/formats/facts.h"
#include "daemon/formats/runtime.h"

/* The process exits by itself after this long without a request. */
#define READER_IDLE_SECONDS 10

struct reader;

/* `program` is the path of profd-reader. `timeout_ns` bounds each request. */
int reader_start(const char *program, uint64_t timeout_ns, struct reader **reader,
                 struct error *error);
/* Ends the process and reaps it. */
void reader_free(struct reader *reader);
DEFINE_CLEANUP(struct reader *, reader_free)

/* False once the process has gone, or is about to leave for idleness. Free the handle then. */
bool reader_is_usable(const struct reader *reader);

enum reader_role {
    READER_MAIN,  /* the file itself, first; a memfd will do, as for the vDSO */
    READER_DEBUG, /* its separate debug file */
    READER_ALT,   /* the file that the altlink names: the debug file's link, if there is one */
    READER_SPLIT, /* a .dwo or .dwp file, after lines_wanted_file() has asked for one */
    READER_ROLE_COUNT,
};

/*
 * Hands a file over, and fills `facts` (which may be NULL) with that file's. A debug or alt file
 * that does not belong, by build-id or else by the debuglink's CRC, is refused with -ESTALE; after
 * any refusal another candidate may be tried. Each role but the last is filled once.
 */
int reader_attach(struct reader *reader, enum reader_role role, int fd, struct facts *facts,
                  struct error *error);

/* For rows_open(). Needs only the main file. A file without .eh_frame gives few rows or none. */
int reader_get_rows(struct reader *reader, struct blob *table, struct error *error);
/*
 * For symbols_open(), from all that is attached. It demangles every name, so it is slower than
 * rows: ask when names are first wanted, and cache it.
 */
int reader_get_symbols(struct reader *reader, struct blob *table, struct error *error);
/* For lines_open(). Sorted offsets are fastest. -ENODATA without DWARF. */
int reader_get_lines(struct reader *reader, const uint64_t *offsets, size_t count,
                     struct blob *table, struct error *error);
/* For code_open(): `size` bytes at a file offset. */
int reader_get_code(struct reader *reader, uint64_t offset, uint64_t size, enum code_syntax syntax,
                    struct blob *table, struct error *error);
/* The same for bytes that lie at `address`, as from /proc/kcore. Needs no file attached. */
int reader_decode(struct reader *reader, const void *bytes, size_t size, uint64_t address,
                  enum code_syntax syntax, struct blob *table, struct error *error);

/* A file whose `offset` a process has mapped at `address`. */
struct reader_mapping {
    int fd;
    int memory_fd; /* /proc/PID/mem; if negative, only the kind of runtime is found */
    uint64_t address;
    uint64_t offset;
};

/* These two need no file attached, and the process keeps no descriptor. See daemon/runtime. */
int reader_find_runtime(struct reader *reader, const struct reader_mapping *mapping,
                        struct runtime_facts *facts, struct error *error);
/* For places_open(). `request` holds a places_request. */
int reader_get_places(struct reader *reader, const struct buffer *request, int memory_fd,
                      struct blob *table, struct error *error);
/* For jitdump_open(). Needs no file attached, and keeps no hold on this one. -EBADMSG if it is
 * damaged. */
int reader_scan_jitdump(struct reader *reader, int fd, uint64_t position, struct blob *table,
                        struct error *error);
/* The same for one compiled frame, with a copy of its code for copied_open(). */
int reader_copy_code(struct reader *reader, const struct buffer *request, int memory_fd,
                     struct blob *table, struct error *error);
/* For holders_open(). `request` holds a holders_request. */
int reader_find_holders(struct reader *reader, const struct buffer *request, int memory_fd,
                        struct blob *table, struct error *error);
