#pragma once

/* Why files have no names, for the status. It keeps the latest few, since history
 * still holds their samples. Thread-safe. */

#include "daemon/binary/binaries.h"

#define PROBLEMS_MAX 64

struct problem {
    char *path;
    char *reason;
    uid_t uid;
    uint64_t serial;
};

struct problems {
    pthread_mutex_t lock;
    uint64_t serial;
    struct problem items[PROBLEMS_MAX];
};

void problems_init(struct problems *problems);
void problems_release(struct problems *problems);
/* `uid` is that of the process that mapped `path`. */
void problems_add(struct problems *problems, const char *path, uid_t uid, const char *reason);
/* Copies the latest reason that the viewer may see, if there is one. */
bool problems_find(struct problems *problems, const char *path, const struct binary_viewer *viewer,
                   struct error *reason);
void problems_list(struct problems *problems, const struct binary_viewer *viewer,
                   json_object *array);
