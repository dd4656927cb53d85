#pragma once

/* The parts of profd, wired together. All of this runs on the main thread. */

#include "daemon/config/config.h"
#include "daemon/methods/method.h"
#include "daemon/serve/server.h"

struct processes;

struct daemon {
    int argc; /* kept for reloading */
    char **argv;
    struct config *config;
    struct services services;
    struct processes *processes;
    int state_fd; /* holds the lock on the state directory */
    struct listener listener;
    struct server server;
    sd_event *loop;
    sd_event_source *tick;   /* NULL for a recording */
    uint64_t trimmed_ns;     /* when the heap was last trimmed */
    uint64_t trimmed_cpu_ns; /* and how much CPU time profd had used by then */
};

/* Serves until SIGTERM, and saves. */
int daemon_run(struct daemon *daemon, struct error *error);
/* Checks what config_load() cannot: the syntax of events. */
int daemon_check_config(const struct config *config, struct pmus *pmus, struct error *error);

/* daemon_source.c: where samples come from. */
int daemon_start_live(struct daemon *daemon, struct error *error);
int daemon_read_recording(struct daemon *daemon, struct error *error);
/* After a failure, everything runs as before. */
int daemon_reconfigure_live(struct daemon *daemon, const struct config *config,
                            struct error *error);
/* Stops sampling and saves what was sampled. */
void daemon_stop_source(struct daemon *daemon);
