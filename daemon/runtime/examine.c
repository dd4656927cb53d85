/*
 * Looks for a runtime among a process's files. It does not wait for their unwind tables, which take
 * longer to make than a short script runs. Only a process that has a runtime has its memory opened.
 */

#include "daemon/binary/locate.h"
#include "daemon/process/mapped_file.h"
#include "daemon/runtime/runtimes_private.h"

#define RETRY_FIRST_NS (5 * NS_PER_MS)
#define RETRY_DOUBLINGS 12
/* From this many on, users are told why. */
#define RETRIES_UNTOLD 5
/* So many are made without waiting for a sample, which may stay in its ring for a second. */
#define PROMPT_RETRIES 7
/* A runtime is hardly ever in so little code. Such files wait, so that they delay no other. */
#define SMALL_CODE_BYTES (512 * KIB)
#define SMALL_CODE_DELAY_NS NS_PER_SECOND

struct examination {
    struct loader_job job;
    struct runtimes *runtimes;
    uint64_t serial;
    struct owner owner;
    struct mapped_file *file;
    struct binary_mapping described;
    struct reader_mapping asked;
    struct runtime_facts facts;
};

/* A reader's word about a file counts only for the owner whose input it has read. */
static uint64_t file_key(struct owner owner, const struct mapped_file *file) {
    const struct binary_mapping *described = &file->described;
    const uint64_t parts[] = {
        owner_key(owner),
        described->device,
        described->inode,
        described->inode_generation,
        described->end - described->start,
        hash_bytes(file->path, strlen(file->path)),
    };

    return hash_bytes(parts, sizeof(parts));
}

static uint64_t place_key(struct owner owner, const struct mapped_file *file, uint64_t address) {
    return hash_pair(file_key(owner, file), address);
}

/*
 * Under the lock: whether the file has been examined for another process. If that had a runtime
 * which shares names at the same address, as after a fork, this one joins it.
 */
static bool recall(struct runtimes *runtimes, struct watched *watched, struct owner owner,
                   const struct mapped_file *file, uint64_t address) {
    uintptr_t id = (uintptr_t)map_get(&runtimes->shared_files, place_key(owner, file, address));
    const struct instance *instance = runtimes->instances[id % RUNTIME_INSTANCES];
    struct runtime_facts facts;

    if (!instance || instance->id != id)
        return map_get(&runtimes->plain_files, file_key(owner, file));
    facts = instance->facts; /* attaching may end the instance */
    watched_attach(runtimes, watched, owner, file->path, &facts);
    watched->is_settled = watched->instance;
    return true;
}

static bool is_needed(const struct examination *examination) {
    struct runtimes *runtimes = examination->runtimes;
    LOCK_SCOPE(&runtimes->lock);
    struct watched *watched = map_get(&runtimes->watched, examination->serial);

    return watched && !watched->is_settled &&
           !recall(runtimes, watched, examination->owner, examination->file,
                   examination->asked.address);
}

static int ask(struct reader *reader, void *userdata, struct error *error) {
    struct examination *examination = userdata;

    return reader_find_runtime(reader, &examination->asked, &examination->facts, error);
}

static int inspect(struct examination *examination, struct error *error) {
    struct runtimes *runtimes = examination->runtimes;
    uint64_t root_id;
    AUTO_CLOSE int fd =
        locate_mapped_file(runtimes->binaries, &examination->described, &root_id, error);
    AUTO_CLOSE int memory_fd = -1;
    int result;

    if (fd < 0)
        return fd;
    examination->asked.fd = fd;
    result = owner_ask_reader(runtimes, examination->owner, ask, examination, error);
    if (result < 0 || examination->facts.kind == RUNTIME_NONE)
        return result == -ENOEXEC ? 0 : result;
    memory_fd = owner_open_memory(examination->owner, examination->described.pid, error);
    if (memory_fd < 0)
        return memory_fd;
    examination->asked.memory_fd = memory_fd;
    return owner_ask_reader(runtimes, examination->owner, ask, examination, error);
}

/* Returns how long to wait before the next try, or 0 if that is left to a later sample. */
static uint64_t examine(struct examination *examination) {
    const struct runtime_facts *facts = &examination->facts;
    struct runtimes *runtimes = examination->runtimes;
    const char *path = examination->file->path;
    struct owner owner = examination->owner;
    struct watched *watched;
    struct error error = {""};
    uint64_t delay_ns;
    bool may_pass;
    int result;

    if (!is_needed(examination))
        return 0;
    examination->asked.memory_fd = -1;
    result = inspect(examination, &error);

    LOCK_SCOPE(&runtimes->lock);
    if (facts->kind == RUNTIME_NONE && result == 0)
        map_put(&runtimes->plain_files, file_key(owner, examination->file), runtimes);
    watched = map_get(&runtimes->watched, examination->serial);
    if (!watched || watched->is_settled || facts->kind == RUNTIME_NONE)
        return 0;
    if (result == 0) {
        watched_attach(runtimes, watched, owner, path, facts);
        watched->is_settled = !runtime_table[facts->kind]->follows_mappings;
        if (watched->instance && runtime_table[watched->instance->facts.kind]->shares_names &&
            watched->instance->facts.code.start == facts->code.start)
            map_put(&runtimes->shared_files,
                    place_key(owner, examination->file, examination->asked.address),
                    (void *)(uintptr_t)watched->instance->id);
        return 0;
    }
    may_pass = result != -ENOTSUP && result != -EACCES;
    if (!may_pass || watched->retries >= RETRIES_UNTOLD)
        watched_refuse(runtimes, watched, owner, path, facts->kind, error.message, may_pass);
    delay_ns = RETRY_FIRST_NS << MIN(watched->retries, RETRY_DOUBLINGS);
    if (watched->retries++ < PROMPT_RETRIES && result == -EAGAIN)
        return delay_ns;
    if (result != -ENOTSUP)
        watched->retry_ns = clock_now_ns(CLOCK_MONOTONIC) + delay_ns;
    return 0;
}

static void examination_run(struct loader_job *job) {
    for (uint64_t delay_ns; (delay_ns = examine((struct examination *)job));) {
        struct timespec delay = timespec_from_ns(delay_ns);

        nanosleep(&delay, NULL);
    }
}

static void examination_destroy(struct loader_job *job) {
    struct examination *examination = (struct examination *)job;
    struct runtimes *runtimes = examination->runtimes;
    struct watched *watched;

    pthread_mutex_lock(&runtimes->lock);
    watched = map_get(&runtimes->watched, examination->serial);
    if (watched)
        watched->jobs--;
    pthread_mutex_unlock(&runtimes->lock);
    mapped_file_unref(examination->file);
    free(examination);
}

static struct examination *examination_new(struct runtimes *runtimes,
                                           const struct sampled_process *sampled,
                                           const struct mapping *mapping) {
    const struct process_identity *identity = process_identity(sampled->process);
    struct examination *examination = malloc(sizeof(*examination));

    if (!examination)
        return NULL;
    *examination = (struct examination){
        .job = {.run = examination_run,
                .destroy = examination_destroy,
                .group = hash_pair(mapping->file->described.device, sampled->owner.uid)},
        .runtimes = runtimes,
        .serial = identity->serial,
        .owner = sampled->owner,
        .file = mapped_file_ref(mapping->file),
        .described = mapping->file->described,
        .asked = {.address = mapping->start, .offset = mapping->offset},
    };
    examination->described.pid = (pid_t)identity->pid;
    examination->described.uid = sampled->owner.uid;
    return examination;
}

static struct watched *watch(struct runtimes *runtimes, struct process *process) {
    uint64_t serial = process_identity(process)->serial;
    struct watched *watched = map_get(&runtimes->watched, serial);

    if (watched)
        return watched;
    watched = calloc(1, sizeof(*watched));
    if (!watched || map_put(&runtimes->watched, serial, watched) < 0) {
        free(watched);
        return NULL;
    }
    watched->process = process_ref(process);
    watched->generation = UINT64_MAX;
    return watched;
}

typedef VECTOR(struct examination *) examinations;

static void plan(struct runtimes *runtimes, const struct sampled_process *sampled,
                 uint64_t image_id, examinations *planned) {
    LOCK_SCOPE(&runtimes->lock);
    struct watched *watched = watch(runtimes, sampled->process);
    uint64_t generation = process_generation(sampled->process);
    CLEANUP(mappings_unrefp) struct mappings *mappings = NULL;
    const struct mapping *mapping;
    size_t count;

    if (!watched || watched->is_settled || watched->jobs ||
        (watched->generation == generation &&
         (!watched->retry_ns || sampled->time_ns < watched->retry_ns)))
        return;
    watched->noticed_ns = watched->noticed_ns ?: sampled->time_ns;
    watched->image_id = image_id;
    watched->generation = generation;
    watched->retry_ns = 0;
    mappings = process_mappings(sampled->process);
    for (mapping = mappings_current(mappings, &count); count--; mapping++) {
        const struct mapped_file *file = mapping->file;
        struct examination *examination;

        if (watched->is_settled || file->is_anonymous || *file->path != '/' ||
            recall(runtimes, watched, sampled->owner, file, mapping->start))
            continue;
        if (mapping->end - mapping->start < SMALL_CODE_BYTES &&
            sampled->time_ns < watched->noticed_ns + SMALL_CODE_DELAY_NS) {
            watched->retry_ns = watched->noticed_ns + SMALL_CODE_DELAY_NS;
            continue;
        }
        if (vector_reserve(planned, 1) < 0 ||
            !(examination = examination_new(runtimes, sampled, mapping)))
            continue;
        planned->items[planned->count++] = examination;
        watched->jobs++;
    }
}

void runtimes_notice(struct runtimes *runtimes, const struct sampled_process *sampled,
                     uint64_t image_id) {
    CLEANUP(vector_release) examinations planned = {0};

    if (!process_has_ended(sampled->process))
        plan(runtimes, sampled, image_id, &planned);
    VECTOR_FOREACH (examination, &planned)
        loader_submit(runtimes->loader, &(*examination)->job);
}
