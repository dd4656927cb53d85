/* Any text as an event list, against the sysfs tree that seeds_events.py leaves. */

#include "daemon/pmu/event.h"
#include "daemon/pmu/pmus.h"

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static struct pmus *pmus;

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    AUTO_FREE char *sysfs = NULL;

    if (asprintf(&sysfs, "%s-sysfs", (*argv)[*argc - 1]) < 0 || pmus_new(sysfs, &pmus) < 0)
        abort();
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(event_list_release) struct event_list list = {0};
    AUTO_FREE char *text = strndup((const char *)data, size);
    struct error error = {""};

    if (event_list_parse(&list, pmus, text, &error) < 0 && !*error.message)
        abort();
    VECTOR_FOREACH (event, &list.events)
        if (!*event->name || event->off_cpu != !event->parts.count)
            abort();
    return 0;
}
