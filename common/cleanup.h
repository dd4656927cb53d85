#pragma once

/* Scope-based cleanup. A variable owns its resource until TAKE_PTR() or TAKE_FD() moves it out. */

#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CLEANUP(function) __attribute__((cleanup(function)))

/* Defines `function`p(), for use as CLEANUP(`function`p) on a `type` that is a pointer. */
#define DEFINE_CLEANUP(type, function)                                                             \
    static inline void function##p(__typeof__(type) *pointer) {                                    \
        if (*pointer)                                                                              \
            function(*pointer);                                                                    \
    }

#define TAKE_PTR(variable)                                                                         \
    ({                                                                                             \
        __typeof__(variable) taken_ = (variable);                                                  \
        (variable) = NULL;                                                                         \
        taken_;                                                                                    \
    })

#define TAKE_FD(variable)                                                                          \
    ({                                                                                             \
        int taken_ = (variable);                                                                   \
        (variable) = -1;                                                                           \
        taken_;                                                                                    \
    })

static inline void freep(void *pointer) {
    free(*(void **)pointer);
}

/* Closes *fd if it is open and marks it closed. Keeps errno. */
static inline void closep(int *fd) {
    int saved = errno;

    if (*fd >= 0)
        close(*fd);
    *fd = -1;
    errno = saved;
}

DEFINE_CLEANUP(FILE *, fclose)
DEFINE_CLEANUP(DIR *, closedir)
DEFINE_CLEANUP(pthread_mutex_t *, pthread_mutex_unlock)

#define AUTO_FREE CLEANUP(freep)
#define AUTO_CLOSE CLEANUP(closep)
#define AUTO_FCLOSE CLEANUP(fclosep)
#define AUTO_CLOSEDIR CLEANUP(closedirp)

/* Holds `mutex` until the end of the enclosing block. */
#define LOCK_SCOPE(mutex)                                                                          \
    CLEANUP(pthread_mutex_unlockp)                                                                 \
    __attribute__((unused)) pthread_mutex_t *held_ = (mutex);                                      \
    pthread_mutex_lock(held_)
