/* The main loop: signals, the tick, reloading, and talking to systemd. */

#include "daemon/daemon.h"

#include <grp.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/random.h>
#include <systemd/sd-daemon.h>

#include "common/log.h"
#include "daemon/binary/binaries.h"
#include "daemon/methods/session.h"
#include "daemon/methods/watch.h"
#include "daemon/pmu/event.h"
#include "daemon/pmu/pmus.h"
#include "daemon/source/live/live.h"
#include "daemon/store/totals.h"

#define TICK_US (NS_PER_SECOND / NS_PER_US)
/* Waking up costs more than all that a tick does, so there are fewer while nothing needs them. */
#define SLOW_TICK_US (5 * TICK_US)
#define TRIM_INTERVAL_NS (10 * NS_PER_SECOND)
#define TRIM_WORK_NS (50 * NS_PER_MS)

static int check_events(const struct config *config, char *const *member, struct pmus *pmus,
                        struct error *error) {
    CLEANUP(event_list_release) struct event_list list = {0};
    int r = *member ? event_list_parse(&list, pmus, *member, error) : 0;

    return r < 0 ? config_blame(config, member, r, error) : 0;
}

int daemon_check_config(const struct config *config, struct pmus *pmus, struct error *error) {
    int r = check_events(config, &config->events, pmus, error);

    return r < 0 ? r : check_events(config, &config->counted_events, pmus, error);
}

static void apply_access_and_logging(struct daemon *daemon) {
    const struct config *config = daemon->config;
    const struct group *group;

    log_set_level(config->log_level);
    daemon->server.rules = (struct access_rules){ACCESS_NO_GROUP, config->input != NULL};
    if (config->input && !config_is_set(config, &config->access_group))
        return;
    group = getgrnam(config->access_group);
    if (group)
        daemon->server.rules.group = group->gr_gid;
    else if (config_is_set(config, &config->access_group))
        log_warning("there is no group '%s', so only root sees the whole machine",
                    config->access_group);
}

static int reload(struct daemon *daemon, struct error *error) {
    CLEANUP(config_freep) struct config *next = NULL;
    int r = config_load(daemon->argc, daemon->argv, &next, error);

    pmus_flush(daemon->services.pmus);
    if (r >= 0)
        r = config_check_reload(daemon->config, next, error);
    if (r >= 0)
        r = daemon_check_config(next, daemon->services.pmus, error);
    if (r >= 0)
        r = daemon_reconfigure_live(daemon, next, error);
    if (r < 0)
        return r;
    config_free(daemon->config);
    daemon->config = TAKE_PTR(next);
    apply_access_and_logging(daemon);
    sd_event_source_set_time_relative(daemon->tick, TICK_US);
    return 0;
}

static int on_reload(sd_event_source *source, const struct signalfd_siginfo *signal,
                     void *userdata) {
    struct daemon *daemon = userdata;
    struct error error = {""};

    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64,
               clock_now_ns(CLOCK_MONOTONIC) / NS_PER_US);
    if (reload(daemon, &error) < 0) {
        log_error("reload failed, keeping the running configuration: %s", error.message);
        sd_notify(false, "READY=1\nSTATUS=Collecting; the last reload failed");
    } else {
        error.message[0] = 0;
        log_info("reloaded the configuration");
        sd_notify(false, "READY=1\nSTATUS=Collecting");
    }
    LOCK_SCOPE(&daemon->services.mutex);
    daemon->services.reload_failure = error;
    return 0;
}

/* What a query or a burst of new files has freed would otherwise stay resident for good. */
static void trim_after_work(struct daemon *daemon, uint64_t now_ns) {
    uint64_t cpu_ns;

    if (now_ns - daemon->trimmed_ns < TRIM_INTERVAL_NS)
        return;
    cpu_ns = clock_now_ns(CLOCK_PROCESS_CPUTIME_ID);
    if (cpu_ns - daemon->trimmed_cpu_ns < TRIM_WORK_NS)
        return;
    malloc_trim(0);
    daemon->trimmed_ns = now_ns;
    daemon->trimmed_cpu_ns = cpu_ns;
}

static bool has_sessions(struct services *services) {
    LOCK_SCOPE(&services->mutex);
    return services->sessions.count;
}

static int on_tick(sd_event_source *source, uint64_t now_us, void *userdata) {
    struct daemon *daemon = userdata;
    bool is_eager = live_tick(daemon->services.live);

    is_eager |= binaries_tick(daemon->services.binaries);
    is_eager |= has_sessions(&daemon->services);
    sessions_enforce_limits(&daemon->services);
    trim_after_work(daemon, now_us * NS_PER_US);
    sd_event_source_set_time_relative(source, is_eager ? TICK_US : SLOW_TICK_US);
    return sd_event_source_set_enabled(source, SD_EVENT_ONESHOT);
}

/* Threads inherit the mask, so this comes before the first of them. */
static int watch_signals(struct daemon *daemon) {
    sigset_t signals;
    int r;

    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGHUP);
    /* If a worker started the reader that ends, it would make the BPF verifier give up here. */
    sigaddset(&signals, SIGCHLD);
    r = -pthread_sigmask(SIG_BLOCK, &signals, NULL);
    if (r >= 0)
        r = sd_event_add_signal(daemon->loop, NULL, SIGTERM, NULL, NULL);
    if (r >= 0)
        r = sd_event_add_signal(daemon->loop, NULL, SIGINT, NULL, NULL);
    if (r >= 0)
        r = sd_event_add_signal(daemon->loop, NULL, SIGHUP,
                                daemon->config->input ? NULL : on_reload,
                                daemon->config->input ? NULL : daemon);
    return r;
}

static int start_serving(struct daemon *daemon, bool one_connection) {
    int r = one_connection ? server_serve_one(&daemon->server, (int)daemon->config->connection_fd)
                           : server_listen(&daemon->server, daemon->listener.fd);

    if (r < 0 || daemon->config->input)
        return r;
    r = watch_new(&daemon->services, &daemon->services.watch)
            ?: sd_event_set_watchdog(daemon->loop, true);
    return r < 0 ? r
                 : sd_event_add_time_relative(daemon->loop, &daemon->tick, CLOCK_MONOTONIC, TICK_US,
                                              0, on_tick, daemon);
}

static int start(struct daemon *daemon, struct error *error) {
    const struct config *config = daemon->config;
    bool one_connection = config_is_set(config, &config->connection_fd);
    struct services *services = &daemon->services;
    int r;

    services->started_ns = clock_now_ns(CLOCK_MONOTONIC);
    pthread_mutex_init(&services->mutex, NULL);
    services->totals = totals_new();
    if (!services->totals || getentropy(services->address_key, sizeof(services->address_key)) < 0)
        return error_set(error, -errno, "cannot start: %m");
    r = sd_event_new(&daemon->loop);
    /* profctl's own daemon has nothing to save, and should die with it at ^C. */
    if (r >= 0 && !one_connection)
        r = watch_signals(daemon);
    if (r < 0)
        return error_set(error, r, "cannot set up the event loop: %m");
    daemon->server.loop = daemon->loop;
    daemon->server.services = services;
    apply_access_and_logging(daemon);

    r = config->input ? 0 : live_check_privilege(error);
    if (r >= 0 && !one_connection)
        r = listener_open(&daemon->listener, config->socket_path, error);
    if (r >= 0)
        r = config->input ? daemon_read_recording(daemon, error) : daemon_start_live(daemon, error);
    if (r < 0)
        return r;
    r = start_serving(daemon, one_connection);
    if (r < 0)
        return error_set(error, r, "cannot serve clients: %m");
    if (!one_connection)
        log_info("ready on %s", config->socket_path);
    sd_notify(false, "READY=1\nSTATUS=Collecting");
    return 0;
}

int daemon_run(struct daemon *daemon, struct error *error) {
    int r;

    daemon->state_fd = -1;
    daemon->listener = LISTENER_CLOSED;
    r = start(daemon, error);
    if (r >= 0) {
        r = sd_event_loop(daemon->loop);
        if (r < 0)
            error_format(error, r, "the event loop failed: %m");
        sd_notify(false, "STOPPING=1");
    }
    server_release(&daemon->server);
    watch_free(daemon->services.watch);
    daemon_stop_source(daemon);
    listener_close(&daemon->listener);
    totals_free(daemon->services.totals);
    source_description_release(&daemon->services.recording);
    sd_event_source_unref(daemon->tick);
    sd_event_unref(daemon->loop);
    return r;
}
