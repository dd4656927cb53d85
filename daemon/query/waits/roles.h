#pragma once

/*
 * What a function's name tells of a wait. To teach profd another lock, thread pool or runtime, add
 * its functions to a list in roles.c.
 */

#include "daemon/query/names.h"

/* How near code is to the program. A wait's site is its innermost frame of the highest rank. */
enum role_rank {
    RANK_KERNEL_LOCK, /* the tracer, and the code of the kernel's locks */
    RANK_KERNEL,
    RANK_PLUMBING, /* libc, and the code of locks and other ways to wait */
    RANK_RUNTIME,  /* the native code of a runtime or a standard library */
    RANK_LIBRARY,  /* a language's standard library */
    RANK_SYSTEM,   /* the system's other shared libraries, such as SQLite and OpenSSL */
    RANK_PROGRAM,
};

enum role_claim {
    CLAIM_NONE,
    /* A primitive that other things are built on. A caller's claim replaces this one. */
    CLAIM_WEAK,
    /* The same, for one that serves locks and idle threads alike: the wait's behaviour decides. */
    CLAIM_BEHAVIOUR,
    /* As CLAIM_BEHAVIOUR, but a lock if the program's own interpreted code is the caller. */
    CLAIM_INTERPRETER_LOCK,
    /* Holds unless a lock is the caller. A mutex inside a wait for a condition is a lock too. */
    CLAIM_FIRM,
    /* The program's own lock. What would be an idle wait inside it is a wait for that lock. */
    CLAIM_OWN_LOCK,
};

struct role {
    uint8_t rank;
    uint8_t claim;
    uint8_t reason; /* that a weak or a firm claim gives */
};

/* `path` is that of the symbol's file. */
struct role role_of_symbol(const struct name_symbol *symbol, const char *path);
