#include <curl/curl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <systemd/sd-daemon.h>

#include "client/exporter/http.h"
#include "client/exporter/push.h"
#include "common/log.h"

#define EXIT_USAGE 2

static int serve(struct exporter *exporter, struct error *error) {
    struct pusher *pusher = NULL;
    struct http *http = NULL;
    sigset_t signals;
    int number, r = 0;

    exporter->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (exporter->stop_fd < 0 || curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        return error_set(error, -errno, "cannot start: %m");
    /* Each thread would otherwise keep an arena as large as its largest profile. */
    mallopt(M_ARENA_MAX, 2);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGINT);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);

    if (!exporter->settings.no_listen)
        r = http_new(exporter, &http, error);
    if (r == 0 && exporter->settings.push_url)
        r = pusher_new(exporter, &pusher, error);
    if (r == 0) {
        sd_notify(false, "READY=1");
        sigwait(&signals, &number);
    }
    eventfd_write(exporter->stop_fd, 1);
    pusher_free(pusher);
    http_free(http);
    curl_global_cleanup();
    closep(&exporter->stop_fd);
    return r;
}

int main(int argc, char **argv) {
    struct exporter exporter = {0};
    struct error error;
    int r = settings_parse(&exporter.settings, argc, argv, &error);

    if (r == 0 && exporter.settings.help)
        settings_print_help(stdout);
    else if (r == 0 && exporter.settings.version)
        puts("profd-exporter " PROFD_VERSION);
    else if (r == 0)
        r = serve(&exporter, &error);
    if (r < 0)
        log_error("%s", error.message);
    settings_release(&exporter.settings);
    return r == -EINVAL ? EXIT_USAGE : r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
