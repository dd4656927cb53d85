#pragma once

/* The listening socket, and the guarantee that one daemon has it. */

#include "common/error.h"

struct listener {
    int fd;
    int lock_fd;
    char *path; /* set if we made the socket, and are to remove it */
};

#define LISTENER_CLOSED ((struct listener){.fd = -1, .lock_fd = -1})

/* Takes the socket that systemd passed, or else makes one at `path` that anyone may connect to. */
int listener_open(struct listener *listener, const char *path, struct error *error);
void listener_close(struct listener *listener);
