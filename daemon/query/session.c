#include "daemon/query/session.h"

#include "common/map.h"
#include "common/timespan.h"
#include "daemon/pmu/event.h"
#include "daemon/source/live/live.h"
#include "daemon/store/history.h"

#define DEFAULT_FREQUENCY_HZ 997

struct session_limits {
    unsigned count;        /* for each uid */
    uint64_t frequency_hz; /* 0: the kernel's own limit */
    uint64_t duration_ns;
    size_t bytes;
};

static const struct session_limits ordinary_limits = {2, 4000, 10 * NS_PER_MINUTE, 32 * MIB};
static const struct session_limits privileged_limits = {8, 0, NS_PER_HOUR, 256 * MIB};

struct sessions {
    pthread_mutex_t mutex; /* also guards each session's `bytes` and `stopped_because` */
    struct map by_id;
    uint32_t last_id;
};

struct session {
    struct sessions *sessions;
    struct live *live;
    const struct session_limits *limits;
    uint32_t id;
    uid_t uid;
    uint64_t start_ns;
    uint64_t deadline_ns;
    struct string_pool events;
    struct history *history;
    size_t bytes;
    const char *stopped_because;
};

struct sessions *sessions_new(void) {
    struct sessions *sessions = calloc(1, sizeof(*sessions));

    if (sessions)
        pthread_mutex_init(&sessions->mutex, NULL);
    return sessions;
}

void sessions_free(struct sessions *sessions) {
    if (!sessions)
        return;
    map_release(&sessions->by_id);
    pthread_mutex_destroy(&sessions->mutex);
    free(sessions);
}

void sessions_add_table(struct sessions *sessions, struct table *table) {
    struct session *session;
    LOCK_SCOPE(&sessions->mutex);

    session = map_get(&sessions->by_id, table->session);
    if (!session)
        return;
    session->bytes += table_bytes(table);
    history_add(session->history, table);
}

/* Marks one session that is past a limit as stopped, and says which. */
static struct live *take_overdue(struct sessions *sessions, uint32_t *id) {
    LOCK_SCOPE(&sessions->mutex);

    MAP_FOREACH (entry, &sessions->by_id) {
        struct session *session = entry->value;

        if (session->stopped_because)
            continue;
        if (session->bytes > session->limits->bytes)
            session->stopped_because = "memory";
        else if (clock_now_ns(CLOCK_MONOTONIC) > session->deadline_ns)
            session->stopped_because = "time";
        else
            continue;
        *id = session->id;
        return session->live;
    }
    return NULL;
}

void sessions_enforce_limits(struct sessions *sessions) {
    struct live *live;
    uint32_t id;

    /* Workers take the mutex, so it is not held while they are being told. */
    while ((live = take_overdue(sessions, &id)))
        live_session_stop(live, id);
}

void session_close(struct session *session) {
    if (!session)
        return;
    if (session->id) {
        live_session_stop(session->live, session->id);
        LOCK_SCOPE(&session->sessions->mutex);
        map_remove(&session->sessions->by_id, session->id);
    }
    if (session->history)
        history_free(session->history);
    string_pool_release(&session->events);
    free(session);
}
DEFINE_CLEANUP(struct session *, session_close)

struct history *session_history(const struct session *session) {
    return session->history;
}

uint64_t session_start_ns(const struct session *session) {
    return session->start_ns;
}

int session_event_names(const struct session *session, struct string_pool *names) {
    uint32_t id;

    for (size_t i = 1; i < string_pool_count(&session->events); i++)
        if (string_pool_add(names, string_pool_get(&session->events, i), &id) < 0)
            return -ENOMEM;
    return 0;
}

static int session_register(struct session *session, struct error *error) {
    struct sessions *sessions = session->sessions;
    unsigned count = 0;
    LOCK_SCOPE(&sessions->mutex);

    MAP_FOREACH (entry, &sessions->by_id)
        count += ((struct session *)entry->value)->uid == session->uid;
    if (count >= session->limits->count)
        return error_set(error, -EBUSY, "uid %u is at its limit of %u recordings at a time",
                         (unsigned)session->uid, session->limits->count);
    do
        sessions->last_id++;
    while (!sessions->last_id || map_get(&sessions->by_id, sessions->last_id));
    if (map_put(&sessions->by_id, sessions->last_id, session) < 0)
        return -ENOMEM;
    session->id = sessions->last_id;
    return 0;
}

static int name_events(struct query *query, struct session *session, const char *events) {
    CLEANUP(event_list_release) struct event_list list = {0};
    int r = event_list_parse(&list, query->services->pmus, events, &query->error);
    uint32_t id;

    for (size_t i = 0; i < list.events.count && r >= 0; i++)
        r = string_pool_add(&session->events, list.events.items[i].name, &id);
    return r;
}

static int start_sampling(struct query *query, struct session *session, const char *events) {
    uint64_t frequency_hz = json_get_u64(query->parameters, "frequency");
    struct live_session_request request = {
        .id = session->id,
        .events = events,
        .frequency_hz = frequency_hz ? frequency_hz : DEFAULT_FREQUENCY_HZ,
        .restricted = !query->viewer.sees_all,
        .uid = query->viewer.uid,
        .max_frequency_hz = session->limits->frequency_hz,
    };

    return live_session_start(session->live, &request, query->services->pmus, &query->error);
}

/* Like the daemon's own default: cycles, or else the clock. */
static int start_default(struct query *query, struct session *session) {
    const char *event = "cycles";
    int r = start_sampling(query, session, event);

    if (r == -ENOENT || r == -EOPNOTSUPP)
        r = start_sampling(query, session, event = "cpu-clock");
    return r < 0 ? r : name_events(query, session, event);
}

static int session_start(struct query *query) {
    const struct session_limits *limits =
        query->viewer.sees_all ? &privileged_limits : &ordinary_limits;
    const char *events = json_get_text(query->parameters, "events");
    uint64_t duration_ns = json_get_u64(query->parameters, "duration");
    CLEANUP(session_closep) struct session *session = calloc(1, sizeof(*session));
    int r;

    if (!session)
        return -ENOMEM;
    if (duration_ns > limits->duration_ns)
        return error_set(&query->error, -EBUSY, "you may record for %s at most",
                         timespan_format(limits->duration_ns).text);
    *session = (struct session){
        .sessions = query->services->sessions,
        .live = query->services->live,
        .limits = limits,
        .uid = query->viewer.uid,
        .start_ns = clock_now_ns(CLOCK_REALTIME),
        .deadline_ns = clock_now_ns(CLOCK_MONOTONIC) + limits->duration_ns,
    };
    r = history_new(&(struct history_options){0}, &session->history, &query->error);
    if (r >= 0 && *events)
        r = name_events(query, session, events);
    if (r >= 0)
        r = session_register(session, &query->error);
    if (r >= 0)
        r = *events ? start_sampling(query, session, events) : start_default(query, session);
    if (r < 0)
        return r == -ERANGE ? -EBUSY : r;
    *query->session = TAKE_PTR(session);
    return 0;
}

static void session_stop(struct session *session, json_object *notes) {
    live_session_stop(session->live, session->id);
    LOCK_SCOPE(&session->sessions->mutex);
    if (session->stopped_because && *session->stopped_because)
        json_push_format(notes, "Recording stopped early, at its limit of %s.",
                         session->stopped_because);
    session->stopped_because = "";
}

static int record(struct query *query, json_object *reply) {
    json_object *events = json_ensure_array(reply, "events");
    json_object *notes = json_ensure_array(reply, "notes");
    const struct session *session;

    if (!query->services->live)
        return error_set(&query->error, -EINVAL, "recording takes a running profd, not a file");
    if (!json_get_bool(query->parameters, "stop")) {
        int r;

        session_close(TAKE_PTR(*query->session));
        r = session_start(query);
        if (r < 0)
            return r;
    } else if (*query->session) {
        session_stop(*query->session, notes);
    } else {
        return error_set(&query->error, -EINVAL, "this connection is not recording");
    }
    session = *query->session;
    for (size_t i = 1; i < string_pool_count(&session->events); i++)
        json_push_format(events, "%s", string_pool_get(&session->events, i));
    json_set_u64(reply, "max_duration", session->limits->duration_ns);
    return 0;
}

const struct method method_record = {
    .name = "Record",
    .parameters =
        (const struct parameter[]){
            {"events", PARAMETER_STRING},
            {"frequency", PARAMETER_INT},
            {"duration", PARAMETER_INT},
            {"stop", PARAMETER_BOOL},
            {0},
        },
    .run = record,
};
