/*
 * The image's symbols are read once. Programs announce themselves through KSYMBOL records, except
 * those loaded before the events were opened or by a process outside the scope; modules never do.
 * For these the part of kallsyms after the image is read again, when /proc/modules has changed, or
 * at growing intervals while samples fall on addresses that nothing accounts for.
 */

#include "daemon/binary/kernel/running.h"

#include <fcntl.h>
#include <malloc.h>

#include "common/io.h"
#include "common/text.h"

#define MODULES_CHECK_NS NS_PER_SECOND
#define REREAD_MIN_NS (2 * NS_PER_SECOND)
#define REREAD_MAX_NS (10 * NS_PER_MINUTE)
#define PROGRAM_SIZE_GUESS (64 * KIB)

static bool is_same_code(const struct kernel_range *a, const struct kernel_range *b) {
    return a->start == b->start && a->until_ns == b->until_ns &&
           strcmp(a->place.path, b->place.path) == 0;
}

/* Replaces the ranges of the last reading, and says whether any are new. */
static bool replace_listed(struct kernel *kernel, struct kernel_range *fresh, size_t count) {
    uint64_t now_ns = monotonic_ns();
    bool changed = false;

    VECTOR_FOREACH (range, &kernel->ranges) {
        struct kernel_range *twin = NULL;

        for (size_t i = 0; i < count && !twin; i++)
            twin = is_same_code(range, &fresh[i]) ? &fresh[i] : NULL;
        if (twin && range->listed)
            *range = *twin;
        if (twin)
            twin->listed = false;
        else if (range->listed)
            range->until_ns = MIN(range->until_ns, now_ns);
    }
    kernel_ranges_forget_unloaded(&kernel->ranges, now_ns);
    for (size_t i = 0; fresh && i < count; i++)
        if (fresh[i].listed) {
            kernel_ranges_insert(&kernel->ranges, &fresh[i]);
            changed = true;
        }
    return changed;
}

static bool publish_listed(struct kernel *kernel, const struct kallsyms *kallsyms) {
    CLEANUP(vector_release) VECTOR(struct kernel_range) fresh = {0};
    struct kernel_names data = {0};
    struct kernel_range range;

    for (struct kallsyms_group group = {0}; kallsyms_next_group(kallsyms, &group);) {
        if (strcmp(group.owner, "bpf") == 0 || text_starts_with(group.owner, "__builtin__")) {
            for (const struct kallsyms_entry *entry = group.first; entry < group.end; entry++) {
                uint64_t gap = entry + 1 < group.end ? entry[1].address - entry->address : GIB;

                range = kernel_program_range(entry->address, MIN(gap, PROGRAM_SIZE_GUESS),
                                             kallsyms_name(&group, entry));
                range.end_is_guess = true;
                vector_push(&fresh, range);
            }
        } else if (*group.owner) {
            struct build_id id = kernel_running_build_id(group.owner);

            if (kernel_module_range(kernel, &group, &id, &range) >= 0)
                vector_push(&fresh, range);
            kernel_names_add_data(&data, &group);
        }
    }
    VECTOR_FOREACH (item, &fresh)
        item->listed = true;
    kernel_names_sort(&data);

    LOCK_SCOPE(&kernel->lock);
    kernel_names_release(&kernel->module_data);
    kernel->module_data = data;
    return replace_listed(kernel, fresh.items, fresh.count);
}

static int read_running(uint64_t position, struct kallsyms *kallsyms) {
    AUTO_CLOSE int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || (position && lseek(fd, (off_t)position, SEEK_SET) < 0))
        return -errno;
    return kallsyms_read(fd, kallsyms);
}

static void load_running(struct kernel *kernel) {
    CLEANUP(kallsyms_release) struct kallsyms kallsyms = {0};
    struct build_id id = kernel_running_build_id("");
    struct kallsyms_group group;
    int r;

    kernel->modules_hash = kernel_hash_modules();
    r = read_running(0, &kallsyms);
    if (r < 0) {
        kernel_set_reason(kernel, r, "cannot read " KALLSYMS_PATH ": %m");
        return;
    }
    r = kallsyms_find_group(&kallsyms, "", &group)
            ? kernel_publish_image(kernel, &group, &id, NULL, 0)
            : -EACCES;
    if (r == -EACCES) {
        kernel_explain_hidden(kernel);
    } else if (r < 0) {
        kernel_set_reason(kernel, r, "cannot keep the kernel's symbols: %m");
    } else {
        kernel->image_bytes = kallsyms.image_bytes;
        publish_listed(kernel, &kallsyms);
    }
}

void kernel_retry(struct kernel *kernel) {
    int restriction;

    if (kernel->image || kernel->binaries->recording)
        return;
    restriction = (int)io_read_number(RESTRICTION_PATH);
    LOCK_SCOPE(&kernel->read_lock);
    if (restriction == kernel->restriction)
        return;
    kernel->restriction = restriction;
    load_running(kernel);
    malloc_trim(0);
}

static bool modules_need_check(const struct kernel *kernel, bool unaccounted, uint64_t time_ns) {
    return time_ns > kernel->modules_checked_ns + (unaccounted ? 0 : MODULES_CHECK_NS);
}

void kernel_refresh(struct kernel *kernel, bool unaccounted, uint64_t time_ns) {
    CLEANUP(kallsyms_release) struct kallsyms kallsyms = {0};
    bool reread;

    time_ns = MIN(time_ns, monotonic_ns());
    if (!modules_need_check(kernel, unaccounted, time_ns) &&
        !(unaccounted && time_ns >= kernel->next_reread_ns))
        return;
    LOCK_SCOPE(&kernel->read_lock);
    reread = unaccounted && time_ns >= kernel->next_reread_ns;
    if (modules_need_check(kernel, unaccounted, time_ns)) {
        uint64_t checked_ns = monotonic_ns(), hash = kernel_hash_modules();

        reread |= hash != kernel->modules_hash;
        kernel->modules_hash = hash;
        kernel->modules_checked_ns = checked_ns;
    }
    if (!reread)
        return;
    /* A sysctl may have hidden the addresses since: what is known then stays. */
    if (read_running(kernel->image_bytes, &kallsyms) >= 0 &&
        (!kallsyms.entries.count || kallsyms.entries.items[kallsyms.entries.count - 1].address) &&
        publish_listed(kernel, &kallsyms))
        kernel->reread_interval_ns /= 2;
    kernel->reread_interval_ns = MIN(2 * kernel->reread_interval_ns + REREAD_MIN_NS, REREAD_MAX_NS);
    kernel->next_reread_ns = monotonic_ns() + kernel->reread_interval_ns;
}

bool kernel_find_running(struct kernel *kernel, const struct file_identity *identity,
                         uint64_t *address) {
    const struct kernel_image *image = kernel->image;

    if (kernel->binaries->recording || !image)
        return false;
    if (memcmp(&image->identity, identity, sizeof(*identity)) == 0) {
        *address = image->start;
        return true;
    }
    LOCK_SCOPE(&kernel->lock);
    VECTOR_FOREACH (range, &kernel->ranges)
        if (range->until_ns == UINT64_MAX &&
            memcmp(&range->place.identity, identity, sizeof(*identity)) == 0) {
            *address = range->start;
            return true;
        }
    return false;
}

void kernel_forget_unloaded(struct kernel *kernel, uint64_t now_ns) {
    LOCK_SCOPE(&kernel->lock);
    kernel_ranges_forget_unloaded(&kernel->ranges, now_ns);
}

void kernel_touch(struct kernel *kernel) {
    CLEANUP(vector_release) VECTOR(struct digest) modules = {0};
    const struct kernel_image *image = kernel->image;
    struct cache *cache = kernel->binaries->cache;
    struct digest digest;

    if (!image)
        return;
    digest = digest_of_identity(&image->identity);
    if (!cache_touch(cache, digest, CACHE_SYMBOLS))
        cache_put(cache, digest, CACHE_SYMBOLS, image->blob.bytes, image->blob.size);

    pthread_mutex_lock(&kernel->lock);
    VECTOR_FOREACH (range, &kernel->ranges)
        if (range->place.identity.kind == FILE_MODULE &&
            vector_push(&modules, digest_of_identity(&range->place.identity)) < 0)
            break;
    pthread_mutex_unlock(&kernel->lock);
    VECTOR_FOREACH (module, &modules)
        cache_touch(cache, *module, CACHE_SYMBOLS);
}
