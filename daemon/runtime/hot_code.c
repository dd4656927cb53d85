/*
 * Copies the machine code of compiled functions that are hot, for annotation. A copy's name is that
 * of one compilation in one process, so the samples from before it was made refer to it too.
 */

#include "daemon/binary/copied/copied.h"
#include "daemon/runtime/runtimes_private.h"

#define HEAT_SLOTS 1024
/* Code is hot once it has this many samples within the span. */
#define HOT_SAMPLES 8
#define HOT_SPAN_S 60
/* If it is still hot after this long, the cache is told that its copy is in use. */
#define KEPT_SPAN_S 3600
/* Of a digest. History stores one for each compiled leaf, and they do not compress. */
#define NAME_BYTES 12

struct heat {
    uint64_t key;
    uint32_t since_s;
    uint32_t samples;
};

struct copying {
    struct loader_job job;
    struct runtimes *runtimes;
    struct owner owner;
    uint32_t pid;
    struct digest digest;
    struct buffer request; /* a places_request */
    int memory_fd;
    struct blob answer;
};

static int ask_reader(struct reader *reader, void *userdata, struct error *error) {
    struct copying *copying = userdata;

    return reader_copy_code(reader, &copying->request, copying->memory_fd, &copying->answer, error);
}

static void copying_run(struct loader_job *job) {
    struct copying *copying = (struct copying *)job;
    struct runtimes *runtimes = copying->runtimes;
    AUTO_CLOSE int fd = -1;

    if (copied_is_kept(runtimes->binaries, copying->digest))
        return;
    fd = copying->memory_fd = owner_open_memory(copying->owner, copying->pid, NULL);
    if (fd >= 0 && owner_ask_reader(runtimes, copying->owner, ask_reader, copying, NULL) == 0)
        copied_keep(runtimes->binaries, copying->digest, &copying->answer);
}

static void copying_destroy(struct loader_job *job) {
    struct copying *copying = (struct copying *)job;

    buffer_release(&copying->request);
    blob_release(&copying->answer);
    free(copying);
}

static void start_copying(struct instance *instance, const struct sampled_process *sampled,
                          const struct runtime_frame *frame, struct digest digest) {
    struct copying *copying = malloc(sizeof(*copying));

    if (!copying)
        return;
    *copying = (struct copying){
        .job = {.run = copying_run, .destroy = copying_destroy, .group = instance->id},
        .runtimes = instance->runtimes,
        .owner = sampled->owner,
        .pid = process_identity(sampled->process)->pid,
        .digest = digest,
    };
    buffer_append(&copying->request, &instance->facts, sizeof(instance->facts));
    buffer_append(&copying->request, frame, sizeof(*frame));
    loader_submit(instance->runtimes->loader, &copying->job);
}

/* Returns whether this sample has made the code hot. */
static bool add_heat(struct instance *instance, uint64_t key, uint32_t now_s) {
    LOCK_SCOPE(&instance->lock);
    struct heat *heat;

    instance->heat = instance->heat ?: calloc(HEAT_SLOTS, sizeof(*instance->heat));
    if (!instance->heat)
        return false;
    heat = &instance->heat[key % HEAT_SLOTS];
    if (heat->key != key ||
        now_s > heat->since_s + (heat->samples < HOT_SAMPLES ? HOT_SPAN_S : KEPT_SPAN_S))
        *heat = (struct heat){key, now_s, 0};
    return ++heat->samples == HOT_SAMPLES;
}

void instance_note_leaf(struct instance *instance, const struct sampled_process *sampled,
                        const struct runtime_frame *frame, uint8_t hash[FILE_HASH_SIZE]) {
    const struct process_identity *process = process_identity(sampled->process);
    struct digest digest = DIGEST("compiled code", PART_OF(sampled->owner), PART_OF(process->pid),
                                  PART_OF(process->start_ns), PART_OF(instance->facts.code),
                                  PART_OF(frame->detail), PART_OF(frame->stamp));

    memset(digest.bytes + NAME_BYTES, 0, DIGEST_SIZE - NAME_BYTES);
    memcpy(hash, digest.bytes, DIGEST_SIZE);
    if (add_heat(instance, digest_key(digest), sampled->time_ns / NS_PER_SECOND))
        start_copying(instance, sampled, frame, digest);
}
