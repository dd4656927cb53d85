#include "daemon/process/process_private.h"

#include <string.h>

#include "daemon/binary/binaries.h"
#include "daemon/process/origin.h"

struct lineage {
    atomic_uint references;
    uint32_t pid;
    uint32_t depth;
    struct lineage *parent;
};

static struct lineage *lineage_ref(struct lineage *lineage) {
    if (lineage)
        atomic_fetch_add_explicit(&lineage->references, 1, memory_order_relaxed);
    return lineage;
}

static void lineage_unref(struct lineage *lineage) {
    while (lineage && atomic_fetch_sub(&lineage->references, 1) == 1) {
        struct lineage *parent = lineage->parent;

        free(lineage);
        lineage = parent;
    }
}

static int lineage_push(struct lineage **lineage, uint32_t pid) {
    struct lineage *link = malloc(sizeof(*link));

    if (!link)
        return -ENOMEM;
    *link = (struct lineage){1, pid, *lineage ? (*lineage)->depth + 1 : 1, *lineage};
    *lineage = link;
    return 0;
}

/*
 * A program that forks and exits in a loop would grow its chain without end. People ask about the
 * oldest ancestors and the nearest, so the quarter before the nearest ones is dropped.
 */
static int lineage_shorten(struct lineage **lineage) {
    uint32_t nearest[PROCESS_MAX_ANCESTORS / 4];
    struct lineage *whole = *lineage, *link = whole;
    int r = 0;

    for (size_t i = 0; i < 2 * ARRAY_SIZE(nearest); i++, link = link->parent)
        if (i < ARRAY_SIZE(nearest))
            nearest[i] = link->pid;
    *lineage = lineage_ref(link);
    for (size_t i = ARRAY_SIZE(nearest); r == 0 && i > 0; i--)
        r = lineage_push(lineage, nearest[i - 1]);
    lineage_unref(whole);
    return r;
}

int process_set_parent(struct process *process, uint32_t parent_pid, const struct process *parent) {
    if (parent_pid == 0 || parent_pid == UINT32_MAX)
        return 0;
    process->lineage = parent ? lineage_ref(parent->lineage) : NULL;
    if (process->lineage && process->lineage->depth == PROCESS_MAX_ANCESTORS &&
        lineage_shorten(&process->lineage) < 0)
        return -ENOMEM;
    return lineage_push(&process->lineage, parent_pid);
}

void process_copy_lineage(struct process *process, const struct process *from) {
    process->lineage = lineage_ref(from->lineage);
}

size_t process_ancestors(struct process *process, uint32_t pids[PROCESS_MAX_ANCESTORS]) {
    size_t count = 0;

    for (const struct lineage *link = process->lineage; link; link = link->parent)
        pids[count++] = link->pid;
    return count;
}

struct process *process_new(uint32_t pid, uint64_t start_ns, uint64_t born_ns) {
    struct process *process = malloc(sizeof(*process));

    if (process)
        *process = (struct process){
            .identity = {.pid = pid, .start_ns = start_ns},
            .born_ns = born_ns,
            .checked_ns = born_ns,
            .references = 1,
            .ended_ns = PROCESS_RUNNING,
            .lock = PTHREAD_MUTEX_INITIALIZER,
        };
    return process;
}

struct process *process_ref(struct process *process) {
    if (process)
        atomic_fetch_add_explicit(&process->references, 1, memory_order_relaxed);
    return process;
}

void process_unref(struct process *process) {
    if (!process || atomic_fetch_sub(&process->references, 1) > 1)
        return;
    MAP_FOREACH (entry, &process->threads)
        free(entry->value);
    map_release(&process->threads);
    mappings_unref(process->mappings);
    lineage_unref(process->lineage);
    binary_unref(process->jit);
    free(process->executable);
    free(process->command_line);
    pthread_mutex_destroy(&process->lock);
    free(process);
}

const struct process_identity *process_identity(const struct process *process) {
    return &process->identity;
}

struct mappings *process_mappings(struct process *process) {
    LOCK_SCOPE(&process->lock);

    return mappings_ref(process->mappings);
}

static struct binary *_Atomic *binary_slot(struct process *process, const struct mapping *mapping) {
    return mapping->origin->is_anonymous ? &process->jit : &mapping->origin->binary;
}

struct binary *process_binary_if_used(struct process *process, const struct mapping *mapping) {
    return mapping ? *binary_slot(process, mapping) : NULL;
}

static struct binary *process_get_binary(const struct process *process,
                                         const struct mapping *mapping, uint32_t uid) {
    const struct origin *origin = mapping->origin;
    const struct lineage *link = process->lineage;
    struct binary_mapping request = {
        .path = origin->path,
        .pid = process->identity.pid,
        .uid = uid,
        .process_start_ns = MAX(process->identity.start_ns, process->born_ns),
        .mapped_ns = origin->seen_ns,
        .start = origin->start,
        .end = origin->end,
        .device = origin->device,
        .inode = origin->inode,
        .inode_generation = origin->inode_generation,
        .build_id_size = origin->build_id_size,
    };

    memcpy(request.build_id, origin->build_id, sizeof(request.build_id));
    for (size_t i = 0; link && i < ARRAY_SIZE(request.relatives); i++, link = link->parent)
        request.relatives[i] = link->pid;
    return binaries_get(process->binaries, &request);
}

struct binary *process_binary(struct process *process, const struct mapping *mapping,
                              uint32_t uid) {
    struct binary *known = process_binary_if_used(process, mapping), *binary;

    if (known || !mapping)
        return known;
    binary = process_get_binary(process, mapping, uid);
    if (atomic_compare_exchange_strong(binary_slot(process, mapping), &known, binary))
        return binary;
    binary_unref(binary);
    return known;
}

uint64_t process_generation(const struct process *process) {
    return process->generation;
}

bool process_has_ended(const struct process *process) {
    return process->ended_ns != PROCESS_RUNNING;
}

int process_copy_program(struct process *process, const struct process *from, uint64_t time_ns) {
    process->executable_start = from->executable_start;
    process->vdso_start = from->vdso_start;
    process->checked_ns = from->checked_ns;
    process->checked_mapping_count = from->checked_mapping_count;
    process->generation = 1;
    if (from->executable && !(process->executable = strdup(from->executable)))
        return -ENOMEM;
    if (from->command_line && !(process->command_line = strdup(from->command_line)))
        return -ENOMEM;
    return mappings_inherit(from->mappings, time_ns, &process->mappings);
}

static void comm_copy(char to[PROCESS_COMM_SIZE], const char *from) {
    size_t size = strnlen(from, PROCESS_COMM_SIZE - 1);

    memcpy(to, from, size);
    memset(to + size, 0, PROCESS_COMM_SIZE - size);
}

static int process_put_thread(struct process *process, uint32_t tid, const char *comm,
                              uint64_t time_ns, bool starts) {
    LOCK_SCOPE(&process->lock);
    struct thread *thread = map_get(&process->threads, tid);

    if (!thread) {
        thread = calloc(1, sizeof(*thread));
        if (!thread || map_put(&process->threads, tid, thread) < 0) {
            free(thread);
            return -ENOMEM;
        }
        process->running_threads++;
    } else if (thread->has_exited && starts) {
        thread->has_exited = false;
        process->running_threads++;
    }
    if (comm && (time_ns >= thread->seen_ns || !thread->comm[0])) {
        comm_copy(thread->comm, comm);
        if (tid == process->identity.pid)
            comm_copy(process->comm, comm);
    }
    thread->seen_ns = MAX(thread->seen_ns, time_ns);
    return 0;
}

int process_start_thread(struct process *process, uint32_t tid, const char *comm,
                         uint64_t time_ns) {
    return process_put_thread(process, tid, comm, time_ns, true);
}

int process_name_thread(struct process *process, uint32_t tid, const char *comm, uint64_t time_ns) {
    return process_put_thread(process, tid, comm, time_ns, false);
}

void process_end_thread(struct process *process, uint32_t tid, bool keep_name) {
    LOCK_SCOPE(&process->lock);
    struct thread *thread = map_get(&process->threads, tid);

    if (!thread || thread->has_exited)
        return;
    thread->has_exited = true;
    process->running_threads--;
    if (!keep_name)
        free(map_remove(&process->threads, tid));
}

struct thread_purge {
    struct process *process;
    uint64_t before_ns;
};

static bool thread_is_purged(uint64_t tid, void *value, void *userdata) {
    const struct thread_purge *purge = userdata;
    struct thread *thread = value;

    if (thread->seen_ns >= purge->before_ns)
        return false;
    purge->process->running_threads -= !thread->has_exited;
    free(thread);
    return true;
}

void process_drop_threads(struct process *process, uint64_t time_ns) {
    LOCK_SCOPE(&process->lock);

    map_remove_if(&process->threads, thread_is_purged, &(struct thread_purge){process, time_ns});
}

bool process_comm(struct process *process, uint32_t tid, char comm[PROCESS_COMM_SIZE]) {
    LOCK_SCOPE(&process->lock);
    const struct thread *thread = map_get(&process->threads, tid);
    bool is_known = thread && thread->comm[0];

    memcpy(comm, is_known ? thread->comm : process->comm, PROCESS_COMM_SIZE);
    return is_known;
}

int process_set_arguments(struct process *process, const char *arguments, size_t size) {
    LOCK_SCOPE(&process->lock);
    char *text;

    /* A program that rewrites its title pads it with NULs or spaces. */
    size = MIN(size, PROCESS_MAX_COMMAND_LINE - 1);
    while (size && (arguments[size - 1] == '\0' || arguments[size - 1] == ' '))
        size--;
    if (!size)
        return 0;
    text = malloc(size + 1);
    if (!text)
        return -ENOMEM;
    for (size_t i = 0; i < size; i++)
        text[i] = arguments[i] ? arguments[i] : ' ';
    text[size] = '\0';
    free(process->command_line);
    process->command_line = text;
    process->command_line_is_own = true;
    return 0;
}

bool process_command_line(struct process *process, char text[PROCESS_MAX_COMMAND_LINE]) {
    LOCK_SCOPE(&process->lock);
    const char *best = process->command_line ?: process->executable ?: process->comm;
    size_t size = strnlen(best, PROCESS_MAX_COMMAND_LINE - 1);

    memcpy(text, best, size);
    text[size] = '\0';
    return process->command_line_is_own;
}

int process_set_executable(struct process *process, const char *path, uint64_t start) {
    LOCK_SCOPE(&process->lock);
    char *copy = strdup(path);

    if (!copy)
        return -ENOMEM;
    free(process->executable);
    process->executable = copy;
    process->executable_start = start;
    return 0;
}

int process_add_mapping(struct process *process, const struct mapping *mapping) {
    LOCK_SCOPE(&process->lock);
    int r = mappings_add(&process->mappings, mapping);

    process->generation += r != 0;
    return r;
}

int process_remove_mappings(struct process *process, uint64_t start, uint64_t end,
                            uint64_t time_ns) {
    LOCK_SCOPE(&process->lock);
    int r = mappings_remove(&process->mappings, start, end, time_ns);

    process->generation += r != 0;
    return r;
}

int process_expire_mappings(struct process *process, uint64_t before_ns) {
    LOCK_SCOPE(&process->lock);

    return mappings_expire(&process->mappings, before_ns);
}
