#ifdef HAVE_LIBPFM
/* It defines its own perf_event_attr unless the kernel's has come first. */
#include <linux/perf_event.h>
#include <perfmon/pfmlib_perf_event.h>
#endif

#include "daemon/pmu/vendor.h"

#ifdef HAVE_LIBPFM

#include <dlfcn.h>
#include <string.h>

#include "common/cleanup.h"

/* libpfm4 keeps global state and has no locks of its own. */
static pthread_mutex_t pfm_mutex = PTHREAD_MUTEX_INITIALIZER;
static void *library;

#define PFM(function) ((__typeof__(&pfm_##function))dlsym(library, "pfm_" #function))

/* Its tables take 2 MB as soon as it is loaded, and most hosts never need them. */
static bool load_library(void) {
    library = library ?: dlopen("libpfm.so.4", RTLD_NOW);
    return library && PFM(initialize)() == PFM_SUCCESS;
}

bool vendor_event_encode(const char *name, struct perf_event_attr *attr) {
    struct perf_event_attr encoded = {.size = sizeof(encoded)};
    pfm_perf_encode_arg_t argument = {.attr = &encoded, .size = sizeof(argument)};
    LOCK_SCOPE(&pfm_mutex);

    /* The low types are the kernel's own events, which have their usual names only. */
    if (!load_library() ||
        PFM(get_os_event_encoding)(name, PFM_PLM0 | PFM_PLM3, PFM_OS_PERF_EVENT, &argument) !=
            PFM_SUCCESS ||
        encoded.type < PERF_TYPE_RAW)
        return false;
    attr->type = encoded.type;
    attr->config = encoded.config;
    attr->config1 = encoded.config1;
    attr->config2 = encoded.config2;
    return true;
}

static void visit_event(int position,
                        void (*visit)(const char *name, const char *description, void *userdata),
                        void *userdata) {
    pfm_event_info_t event = {.size = sizeof(event)};
    bool has_masks = false;

    if (PFM(get_event_info)(position, PFM_OS_NONE, &event) != PFM_SUCCESS)
        return;
    for (int i = 0; i < event.nattrs; i++) {
        pfm_event_attr_info_t mask = {.size = sizeof(mask)};
        char name[256];

        if (PFM(get_event_attr_info)(position, i, PFM_OS_NONE, &mask) != PFM_SUCCESS ||
            mask.type != PFM_ATTR_UMASK)
            continue;
        snprintf(name, sizeof(name), "%s.%s", event.name, mask.name);
        visit(name, mask.desc, userdata);
        has_masks = true;
    }
    if (!has_masks)
        visit(event.name, event.desc, userdata);
}

void vendor_event_each(void (*visit)(const char *name, const char *description, void *userdata),
                       void *userdata) {
    LOCK_SCOPE(&pfm_mutex);

    if (!load_library())
        return;
    for (pfm_pmu_t id = PFM_PMU_NONE; id < PFM_PMU_MAX; id++) {
        pfm_pmu_info_t pmu = {.size = sizeof(pmu)};

        if (PFM(get_pmu_info)(id, &pmu) != PFM_SUCCESS || !pmu.is_present ||
            pmu.type != PFM_PMU_TYPE_CORE)
            continue;
        for (int at = pmu.first_event; at >= 0; at = PFM(get_event_next)(at))
            visit_event(at, visit, userdata);
    }
}

#else

bool vendor_event_encode(const char *name, struct perf_event_attr *attr) {
    return false;
}

void vendor_event_each(void (*visit)(const char *name, const char *description, void *userdata),
                       void *userdata) {
}

#endif
