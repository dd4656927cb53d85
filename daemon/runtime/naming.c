/* Has frames named in the background, and puts what is known of them in a table. */

#include "daemon/runtime/runtimes_private.h"

/* Of one instance. Frames beyond them are asked for again at their sample's next try. */
#define JOBS_MAX 64
/* A job with this many frames takes no further sample's. */
#define JOB_FRAMES_MAX 256
#define DICTIONARY_SHARES_MAX 16
/* A read that takes longer holds no samples back. */
#define PATIENCE_NS (3 * NS_PER_SECOND)
#define RETRY_DOUBLINGS 13
/* A sample that has waited this long in its ring has others behind it, whose frames can join its.
 */
#define BATCHED_NS (20 * NS_PER_MS)
#define GATHER_NS (2 * NS_PER_MS)

struct naming {
    struct loader_job job;
    struct instance *instance;
    struct owner owner;
    uint32_t pid;
    uint32_t parent_pid; /* not 0: if the process has gone, its parent may have the same objects */
    bool gathers;
    int memory_fd;
    struct buffer request; /* a places_request */
    struct blob answer;
};

static uint64_t key_of(struct owner owner, const struct runtime_frame *frame) {
    return hash_pair(owner_key(owner), runtime_frame_key(frame));
}

static int ask_reader(struct reader *reader, void *userdata, struct error *error) {
    struct naming *naming = userdata;

    return reader_get_places(reader, &naming->request, naming->memory_fd, &naming->answer, error);
}

static int read_from(struct naming *naming, uint32_t pid) {
    AUTO_CLOSE int fd = naming->memory_fd = owner_open_memory(naming->owner, pid, NULL);
    struct flat places;

    if (fd < 0 ||
        owner_ask_reader(naming->instance->runtimes, naming->owner, ask_reader, naming, NULL) < 0)
        return -ESRCH;
    if (places_open(&places, naming->answer.bytes, naming->answer.size) == 0 && places.count)
        return 0;
    blob_release(&naming->answer);
    return -ENODATA;
}

static void close_request(struct naming *naming) {
    LOCK_SCOPE(&naming->instance->lock);
    if (naming->instance->queued == naming)
        naming->instance->queued = NULL;
}

static void naming_run(struct loader_job *job) {
    struct naming *naming = (struct naming *)job;

    if (naming->gathers)
        nanosleep(&(struct timespec){.tv_nsec = GATHER_NS}, NULL);
    close_request(naming);
    if (read_from(naming, naming->pid) < 0 && naming->parent_pid)
        read_from(naming, naming->parent_pid);
}

static void note_answer(struct naming *naming) {
    struct instance *instance = naming->instance;
    struct dictionary *dictionary = &instance->dictionary;
    const struct places_request *request = (const void *)naming->request.bytes;
    size_t count = (naming->request.size - sizeof(*request)) / sizeof(*request->frames);
    uint64_t now_ns = clock_now_ns(CLOCK_MONOTONIC);
    const struct place_record *records;
    struct flat places = {0};

    if (naming->answer.size)
        places_open(&places, naming->answer.bytes, naming->answer.size);
    records = places.records;

    LOCK_SCOPE(&instance->lock);
    instance->jobs--;
    for (size_t i = 0, first = 0, end = 0; i < count; i++, first = end) {
        struct dictionary_entry *entry =
            dictionary_ensure(dictionary, key_of(naming->owner, &request->frames[i]));

        while (end < places.count && records[end].frame == i)
            end++;
        if (!entry)
            continue;
        entry->asked_ns = 0;
        if (end > first &&
            dictionary_fill(dictionary, entry, &places, records + first, end - first) == 0)
            continue;
        entry->retry_ns = now_ns + (NS_PER_MS << entry->failures);
        entry->failures += entry->failures < RETRY_DOUBLINGS;
    }
}

static void naming_destroy(struct loader_job *job) {
    struct naming *naming = (struct naming *)job;

    close_request(naming);
    note_answer(naming);
    instance_unref(naming->instance);
    buffer_release(&naming->request);
    blob_release(&naming->answer);
    free(naming);
}

/* Under the instance's lock. */
static struct naming *naming_new(struct instance *instance, const struct sampled_process *sampled,
                                 size_t most_frames) {
    const struct process_identity *identity = process_identity(sampled->process);
    AUTO_FREE struct naming *naming = malloc(sizeof(*naming));
    size_t ancestor_count;
    const uint32_t *ancestors = process_ancestors(sampled->process, &ancestor_count);

    if (!naming)
        return NULL;
    *naming = (struct naming){
        .job = {.run = naming_run, .destroy = naming_destroy, .group = instance->id},
        .instance = instance,
        .owner = sampled->owner,
        .pid = identity->pid,
        .gathers = sampled->time_ns + BATCHED_NS < clock_now_ns(CLOCK_MONOTONIC),
    };
    if (runtime_table[instance->facts.kind]->shares_names && !identity->exec_count &&
        ancestor_count)
        naming->parent_pid = ancestors[0];
    buffer_reserve(&naming->request,
                   sizeof(instance->facts) + most_frames * sizeof(struct runtime_frame));
    buffer_append(&naming->request, &instance->facts, sizeof(instance->facts));
    if (naming->request.failed)
        return NULL;
    instance->references++;
    instance->jobs++;
    return TAKE_PTR(naming);
}

/* What is still in use is read again. While a job runs, samples are waiting for its answer. */
static void empty_if_full(struct instance *instance) {
    size_t shares = MIN(MAX(instance->processes, 1), DICTIONARY_SHARES_MAX);
    size_t limit = shares * runtime_table[instance->facts.kind]->dictionary_bytes;

    if (dictionary_bytes(&instance->dictionary) > (instance->jobs ? 2 * limit : limit))
        dictionary_release(&instance->dictionary);
}

/* The first failure may have been in the midst of a collection, so its samples get a second try. */
static bool is_lacking(const struct dictionary_entry *entry, uint64_t time_ns) {
    return !entry || (!entry->place_count && !entry->asked_ns &&
                      (entry->retry_ns <= time_ns || entry->failures == 1));
}

/* The job for a sample's frames, with room for them, or NULL. Sets `made` if it is a new one. */
static struct naming *find_job(struct instance *instance, const struct sampled_process *sampled,
                               size_t depth, struct naming **made) {
    struct naming *queued = instance->queued;

    if (queued && queued->pid == process_identity(sampled->process)->pid &&
        owner_key(queued->owner) == owner_key(sampled->owner) &&
        queued->request.size < JOB_FRAMES_MAX * sizeof(struct runtime_frame)) {
        buffer_reserve(&queued->request, depth * sizeof(struct runtime_frame));
        return queued->request.failed ? NULL : queued;
    }
    if (instance->jobs >= JOBS_MAX)
        return NULL;
    empty_if_full(instance);
    return instance->queued = *made = naming_new(instance, sampled, depth);
}

static bool plan(struct instance *instance, const struct sampled_process *sampled,
                 const struct runtime_stack *stack, struct naming **made) {
    LOCK_SCOPE(&instance->lock);
    struct naming *naming = NULL;
    bool waits = false;

    for (size_t i = 0; i < stack->depth; i++) {
        const struct runtime_frame *frame = &runtime_stack_frames(stack)[i];
        uint64_t key = key_of(sampled->owner, frame);
        struct dictionary_entry *entry = dictionary_find(&instance->dictionary, key);

        if (!frame->object)
            continue;
        if (!is_lacking(entry, sampled->time_ns)) {
            waits |=
                entry->asked_ns && clock_now_ns(CLOCK_MONOTONIC) < entry->asked_ns + PATIENCE_NS;
            continue;
        }
        waits = true;
        naming = naming ?: find_job(instance, sampled, stack->depth, made);
        if (naming && (entry = dictionary_ensure(&instance->dictionary, key))) {
            entry->asked_ns = clock_now_ns(CLOCK_MONOTONIC);
            buffer_append(&naming->request, frame, sizeof(*frame));
        }
    }
    return waits;
}

bool instance_ask(struct instance *instance, const struct sampled_process *sampled,
                  const struct runtime_stack *stack) {
    struct naming *naming = NULL;
    bool waits = plan(instance, sampled, stack, &naming);

    if (naming)
        loader_submit(instance->runtimes->loader, &naming->job);
    for (size_t i = 0; stack->flags & RUNTIME_UNSEEN && i < stack->depth; i++) {
        uint64_t bit = runtime_seen_bit(instance->id, &runtime_stack_frames(stack)[i]);

        __atomic_fetch_or(&instance->runtimes->tables->seen[bit / 64], 1ULL << bit % 64,
                          __ATOMIC_RELAXED);
    }
    return waits;
}

static int push(struct table *table, const struct file_identity *identity,
                const struct source_function *function, struct table_frame frame, uint32_t *stack) {
    uint32_t id;

    return table_add_function(table, identity, function, &frame.file)
               ?: table_add_frame(table, frame, &id) ?: table_add_stack(table, *stack, id, stack);
}

int instance_add_frame(struct instance *instance, const struct sampled_process *sampled,
                       const struct runtime_frame *frame, bool is_leaf, struct table *table,
                       uint32_t *stack) {
    const struct runtime *runtime = runtime_table[instance->facts.kind];
    struct source_function placeholder = {.path = runtime->placeholder};
    struct file_identity plain = {.kind = runtime->file_kind}, compiled = plain;
    const struct dictionary *dictionary = &instance->dictionary;
    const struct dictionary_place *chain;

    is_leaf &= frame->object & RUNTIME_COMPILED && sampled->process;
    if (is_leaf)
        instance_note_leaf(instance, sampled, frame, compiled.hash);

    LOCK_SCOPE(&instance->lock);
    size_t count =
        dictionary_chain(dictionary, dictionary_find(dictionary, key_of(sampled->owner, frame)),
                         frame->position, &chain);
    int result = 0;

    if (!count)
        return push(table, &plain, &placeholder, (struct table_frame){0}, stack) ?: 1;
    for (size_t i = count; result == 0 && i--;) {
        struct source_function function = dictionary_function(dictionary, &chain[i]);
        bool has_code = is_leaf && !i;
        struct table_frame added = {
            .offset = SOURCE_OFFSET(chain[i].line, has_code ? frame->position : 0),
            .flags = i + 1 < count ? FRAME_INLINED : 0};

        if (*function.path == '[')
            added.flags |= FRAME_RUNTIME;
        if (*function.name)
            result = push(table, has_code ? &compiled : &plain, &function, added, stack);
    }
    return result;
}
