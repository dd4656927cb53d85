#include "daemon/binary/problems.h"

#include <string.h>

#include "common/log.h"

static void problem_release(struct problem *problem) {
    free(problem->path);
    free(problem->reason);
    *problem = (struct problem){0};
}

void problems_init(struct problems *problems) {
    *problems = (struct problems){0};
    pthread_mutex_init(&problems->lock, NULL);
}

void problems_release(struct problems *problems) {
    for (size_t i = 0; i < PROBLEMS_MAX; i++)
        problem_release(&problems->items[i]);
    pthread_mutex_destroy(&problems->lock);
}

static void problems_clear(struct problems *problems, const char *path, uid_t uid) {
    LOCK_SCOPE(&problems->lock);
    for (struct problem *item = problems->items; item < problems->items + PROBLEMS_MAX; item++)
        if (item->path && item->uid == uid && strcmp(item->path, path) == 0)
            problem_release(item);
}

void problems_add(struct problems *problems, const char *path, uid_t uid, const char *reason) {
    struct problem *oldest = problems->items;

    log_debug("No names for %s: %s", path, reason);
    problems_clear(problems, path, uid);
    LOCK_SCOPE(&problems->lock);
    for (size_t i = 1; i < PROBLEMS_MAX; i++)
        if (problems->items[i].serial < oldest->serial)
            oldest = &problems->items[i];
    problem_release(oldest);
    *oldest = (struct problem){strdup(path), strdup(reason), uid, ++problems->serial};
    if (!oldest->path || !oldest->reason)
        problem_release(oldest);
}

static bool is_visible(const struct problem *problem, const struct binary_viewer *viewer) {
    return problem->path && (viewer->sees_all || viewer->uid == problem->uid);
}

bool problems_find(struct problems *problems, const char *path, const struct binary_viewer *viewer,
                   struct error *reason) {
    const struct problem *latest = NULL;

    LOCK_SCOPE(&problems->lock);
    for (struct problem *item = problems->items; item < problems->items + PROBLEMS_MAX; item++)
        if (is_visible(item, viewer) && strcmp(item->path, path) == 0 &&
            (!latest || item->serial > latest->serial))
            latest = item;
    if (latest)
        error_format(reason, 0, "%s", latest->reason);
    return latest;
}

void problems_list(struct problems *problems, const struct binary_viewer *viewer,
                   json_object *array) {
    LOCK_SCOPE(&problems->lock);
    for (struct problem *item = problems->items; item < problems->items + PROBLEMS_MAX; item++) {
        json_object *entry = is_visible(item, viewer) ? json_push_object(array) : NULL;

        if (entry) {
            json_set_text(entry, "path", item->path);
            json_set_text(entry, "reason", item->reason);
        }
    }
}
