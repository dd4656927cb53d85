/*
 * The image's symbols are read once. Programs announce themselves through KSYMBOL records, except
 * those loaded before the events were opened or by a process outside the scope; modules never do.
 * For these the part of kallsyms after the image is read again, when /proc/modules has changed, or
 * at growing intervals while samples fall on addresses that nothing accounts for.
 */

#include <fcntl.h>
#include <malloc.h>
#include <stdarg.h>

#include "common/hash.h"
#include "common/io.h"
#include "common/text.h"
#include "daemon/binary/ingest.h"
#include "daemon/binary/kernel.h"
#include "daemon/binary/locate.h"

#define KALLSYMS_PATH "/proc/kallsyms"
#define MODULES_CHECK_NS NS_PER_SECOND
#define REREAD_MIN_NS (2 * NS_PER_SECOND)
#define REREAD_MAX_NS (10 * NS_PER_MINUTE)
#define PROGRAM_SIZE_GUESS (64 * KIB)

struct build_id {
    uint8_t bytes[FILE_BUILD_ID_SIZE];
    size_t size;
};

PRINTF_LIKE(3, 4) static void set_reason(struct kernel *kernel, int code, const char *format, ...) {
    va_list arguments;

    LOCK_SCOPE(&kernel->lock);
    va_start(arguments, format);
    errno = -code;
    vsnprintf(kernel->reason.message, sizeof(kernel->reason.message), format, arguments);
    va_end(arguments);
}

static struct build_id running_build_id(const char *module) {
    struct build_id id = {0};
    char path[192] = "/sys/kernel/notes";

    if (*module)
        snprintf(path, sizeof(path), "/sys/module/%.128s/notes/.note.gnu.build-id", module);
    id.size = build_id_read_notes(path, id.bytes);
    return id;
}

static int store_table(struct kernel *kernel, const struct kallsyms_group *group, uint64_t base,
                       const struct build_id *id, struct file_identity *identity) {
    CLEANUP(buffer_release) struct buffer table = {0};
    CLEANUP(blob_release) struct blob stored = {0};
    struct digester digester;
    struct digest digest;
    int r = kallsyms_write_table(group, base, &table);

    if (r < 0)
        return r;
    digester_start(&digester, "kernel");
    digester_add(&digester, id->bytes, id->size);
    digester_add(&digester, table.bytes, table.size);
    digest = digester_finish(&digester);
    *identity =
        identity_make(*group->owner ? FILE_MODULE : FILE_KERNEL, digest, id->bytes, id->size);
    if (cached_symbols(kernel->binaries, &digest, &stored) >= 0)
        return 0;
    return cache_put(kernel->binaries->cache, &digest, CACHE_SYMBOLS, table.bytes, table.size);
}

static void add_name(struct kernel_names *names, const struct kallsyms_group *group,
                     const struct kallsyms_entry *entry, uint64_t shift) {
    struct kernel_name name = {entry->address + shift, kallsyms_size(group, entry),
                               flat_add_string(&names->strings, kallsyms_name(group, entry))};

    if (!names->strings.failed)
        vector_push(&names->items, name);
}

/* `shift` is how far the kernel that made the samples lay from the one in `group`. */
static int publish_image(struct kernel *kernel, const struct kallsyms_group *group,
                         const struct build_id *id, uint64_t shift) {
    uint64_t base = kallsyms_address(group, "_text");
    AUTO_FREE struct kernel_image *image = calloc(1, sizeof(*image));
    struct digest digest;
    int r;

    if (!base)
        base = kallsyms_address(group, "_stext");
    if (!image || !base)
        return image ? -EACCES : -ENOMEM;
    r = store_table(kernel, group, base, id, &image->identity);
    digest = digest_of_identity(&image->identity);
    if (r < 0 || (r = cached_symbols(kernel->binaries, &digest, &image->blob)) < 0)
        return r;
    symbols_open(&image->symbols, image->blob.bytes, image->blob.size);
    image->start = base + shift;
    for (const struct kallsyms_entry *entry = group->first; entry < group->end; entry++) {
        if (entry->address - base < GIB)
            image->size = entry->address - base + kallsyms_size(group, entry);
        if (kallsyms_is_marker(kallsyms_name(group, entry)))
            add_name(&image->markers, group, entry, entry->address < base ? 0 : shift);
    }
    kernel->image = TAKE_PTR(image);
    return 0;
}

static int module_range(struct kernel *kernel, const struct kallsyms_group *group,
                        const struct build_id *id, struct kernel_range *range) {
    *range = (struct kernel_range){.until_ns = UINT64_MAX};
    if (!kallsyms_code_span(group, &range->start, &range->end))
        return -ENODATA;
    snprintf(range->place.path, sizeof(range->place.path), "[%s]", group->owner);
    return store_table(kernel, group, range->start, id, &range->place.identity);
}

static int compare_names(const void *a, const void *b) {
    return COMPARE(((const struct kernel_name *)a)->address,
                   ((const struct kernel_name *)b)->address);
}

static void add_module_data(struct kernel_names *names, const struct kallsyms_group *group) {
    for (const struct kallsyms_entry *entry = group->first; entry < group->end; entry++)
        if ((entry->type | 0x20) == 'b' || (entry->type | 0x20) == 'd')
            add_name(names, group, entry, 0);
}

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
    kernel_forget_unloaded(kernel, now_ns);
    for (size_t i = 0; i < count; i++)
        if (fresh[i].listed) {
            kernel_insert_range(kernel, &fresh[i]);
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
            struct build_id id = running_build_id(group.owner);

            if (module_range(kernel, &group, &id, &range) >= 0)
                vector_push(&fresh, range);
            add_module_data(&data, &group);
        }
    }
    VECTOR_FOREACH (item, &fresh)
        item->listed = true;
    vector_sort(&data.items, compare_names);

    LOCK_SCOPE(&kernel->lock);
    kernel_names_release(&kernel->module_data);
    kernel->module_data = data;
    return replace_listed(kernel, fresh.items, fresh.count);
}

/* Over the names, states and addresses of the modules: the other columns change with use. */
static uint64_t hash_modules(void) {
    CLEANUP(buffer_release) struct buffer text = {0};
    uint64_t hash = 0;
    char *rest;

    if (io_read_file(AT_FDCWD, "/proc/modules", 16 * MIB, &text) < 0)
        return 0;
    rest = text.bytes;
    for (char *line; (line = strsep(&rest, "\n"));)
        for (unsigned column = 0; line; column++) {
            const char *word = strsep(&line, " ");

            if (column != 2 && column != 3)
                hash = hash_pair(hash, hash_bytes(word, strlen(word)));
        }
    return hash;
}

static int read_running(uint64_t position, struct kallsyms *kallsyms) {
    AUTO_CLOSE int fd = open(KALLSYMS_PATH, O_RDONLY | O_CLOEXEC);

    if (fd < 0 || (position && lseek(fd, (off_t)position, SEEK_SET) < 0))
        return -errno;
    return kallsyms_read(fd, kallsyms);
}

static int read_restriction(void) {
    CLEANUP(buffer_release) struct buffer text = {0};

    io_read_file(AT_FDCWD, "/proc/sys/kernel/kptr_restrict", KIB, &text);
    return (int)strtol(buffer_text(&text), NULL, 10);
}

static void explain_hidden(struct kernel *kernel) {
    if (read_restriction() >= 2)
        set_reason(kernel, 0,
                   "kernel.kptr_restrict=2 hides the addresses in " KALLSYMS_PATH
                   " from everybody; set it to 1");
    else
        set_reason(kernel, 0,
                   "the addresses in " KALLSYMS_PATH " are hidden: reading them takes CAP_SYSLOG, "
                   "or kernel.kptr_restrict=0 with kernel.perf_event_paranoid=1");
}

static void load_running(struct kernel *kernel) {
    CLEANUP(kallsyms_release) struct kallsyms kallsyms = {0};
    struct build_id id = running_build_id("");
    struct kallsyms_group group;
    int r;

    kernel->modules_hash = hash_modules();
    r = read_running(0, &kallsyms);
    if (r < 0) {
        set_reason(kernel, r, "cannot read " KALLSYMS_PATH ": %m");
        return;
    }
    r = kallsyms_find_group(&kallsyms, "", &group) ? publish_image(kernel, &group, &id, 0)
                                                   : -EACCES;
    if (r == -EACCES) {
        explain_hidden(kernel);
    } else if (r < 0) {
        set_reason(kernel, r, "cannot keep the kernel's symbols: %m");
    } else {
        kernel->image_bytes = kallsyms.image_bytes;
        publish_listed(kernel, &kallsyms);
    }
}

void kernel_retry(struct kernel *kernel) {
    int restriction;

    if (kernel->image || kernel->binaries->recording)
        return;
    restriction = read_restriction();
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
        uint64_t checked_ns = monotonic_ns(), hash = hash_modules();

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

static struct build_id recorded_build_id(const struct binary_mapping *mapping) {
    struct build_id id = {.size = MIN(mapping->build_id_size, FILE_BUILD_ID_SIZE)};

    memcpy(id.bytes, mapping->build_id, id.size);
    return id;
}

static bool is_running(const struct build_id *id, const char *module) {
    struct build_id running = running_build_id(module);

    return build_id_matches(id->bytes, id->size, running.bytes, running.size);
}

/* Takes `source` over. With `same_boot`, only the kernel's address vouches for the symbols. */
static int try_recorded(struct kernel *kernel, int source, const struct build_id *id,
                        const char *reference, uint64_t address, bool same_boot) {
    AUTO_CLOSE int fd = source;
    struct kallsyms_group group;
    uint64_t listed;

    kallsyms_release(&kernel->recorded);
    if (fd < 0 || kallsyms_read(fd, &kernel->recorded) < 0 ||
        !kallsyms_find_group(&kernel->recorded, "", &group))
        return -ENOENT;
    listed = kallsyms_address(&group, reference);
    if (!listed)
        return -EACCES;
    if (same_boot && listed != address)
        return -ENOENT;
    return publish_image(kernel, &group, id, address - listed);
}

/* Leaves only the modules' symbols, which are few. */
static void forget_image_entries(struct kallsyms *kallsyms) {
    struct kallsyms modules = {0};
    uint32_t owner = 0, copied_owner = 0;

    VECTOR_FOREACH (entry, &kallsyms->entries) {
        struct kallsyms_entry copy = *entry;

        if (!entry->owner)
            continue;
        if (entry->owner != owner)
            copied_owner =
                flat_add_string(&modules.strings, kallsyms->strings.bytes + entry->owner);
        owner = entry->owner;
        copy.owner = copied_owner;
        copy.name = flat_add_string(&modules.strings, kallsyms->strings.bytes + entry->name);
        if (modules.strings.failed || vector_push(&modules.entries, copy) < 0)
            break;
    }
    kallsyms_release(kallsyms);
    *kallsyms = modules;
}

static bool load_recorded_image(struct kernel *kernel, const struct binary_mapping *mapping,
                                uint64_t address) {
    const char *bracket = strchr(mapping->path, ']');
    const char *reference = bracket && bracket[1] ? bracket + 1 : "_text";
    struct build_id id = recorded_build_id(mapping);
    int r;

    if (!address) {
        set_reason(kernel, 0, "kernel.kptr_restrict hid the kernel's address from perf record");
        return false;
    }
    r = try_recorded(
        kernel, locate_in_debug_directory(kernel->binaries, id.bytes, id.size, "kallsyms", NULL),
        &id, reference, address, false);
    if (r < 0 && (!id.size || is_running(&id, ""))) {
        r = try_recorded(kernel, locate_own_file(KALLSYMS_PATH), &id, reference, address, !id.size);
        kernel->recorded_is_running = true;
    }
    if (r >= 0) {
        forget_image_entries(&kernel->recorded);
        malloc_trim(0);
        return true;
    }
    kallsyms_release(&kernel->recorded);
    if (r == -EACCES && kernel->recorded_is_running)
        explain_hidden(kernel);
    else
        set_reason(kernel, 0,
                   "the recording was made on another kernel, and ~/.debug has no kallsyms for it; "
                   "perf archive, run where it was made, packs what is needed");
    return false;
}

/* "/lib/modules/6.1/kernel/fs/fuse/virtio-fs.ko.xz" and "[virtio_fs]" both give "virtio_fs". */
static void module_name(const char *path, char *name, size_t size) {
    const char *base = text_base_name(path) + (path[0] == '[');

    snprintf(name, size, "%.*s", (int)strcspn(base, ".]"), base);
    for (char *dash = name; (dash = strchr(dash, '-'));)
        *dash = '_';
}

static bool load_recorded_module(struct kernel *kernel, const char *name,
                                 const struct binary_mapping *mapping, struct kernel_range *range) {
    struct build_id id = recorded_build_id(mapping);
    struct kallsyms_group group;
    struct kernel_range listed;

    if (!*name || !kallsyms_find_group(&kernel->recorded, name, &group) ||
        (kernel->recorded_is_running && id.size && !is_running(&id, name)) ||
        module_range(kernel, &group, &id, &listed) < 0)
        return false;
    range->place = listed.place;
    /* Data keeps its distance from the code only within one boot. */
    if (listed.start == mapping->start) {
        LOCK_SCOPE(&kernel->lock);
        add_module_data(&kernel->module_data, &group);
        vector_sort(&kernel->module_data.items, compare_names);
    }
    return true;
}

void binaries_kernel_recorded(struct binaries *binaries, const struct binary_mapping *mapping,
                              uint64_t page_offset) {
    struct kernel_range range = {
        .start = mapping->start, .end = mapping->end, .until_ns = UINT64_MAX};
    bool is_image = text_starts_with(mapping->path, "[kernel."), named;
    struct kernel *kernel = binaries->kernel;
    char name[128];

    pthread_mutex_lock(&kernel->read_lock);
    module_name(mapping->path, name, sizeof(name));
    named = is_image ? kernel->image || load_recorded_image(kernel, mapping, page_offset)
                     : load_recorded_module(kernel, name, mapping, &range);
    pthread_mutex_unlock(&kernel->read_lock);
    if (named && is_image)
        return;
    if (!named) {
        struct digester digester;

        snprintf(range.place.path, sizeof(range.place.path), "[%s]",
                 is_image ? "kernel.kallsyms" : name);
        digester_start(&digester, "kernel without symbols");
        digester_add_text(&digester, range.place.path);
        digester_add(&digester, mapping->build_id, recorded_build_id(mapping).size);
        range.place.identity =
            identity_make(is_image ? FILE_KERNEL : FILE_MODULE, digester_finish(&digester),
                          mapping->build_id, mapping->build_id_size);
    }
    /* The image's record may reach to the end of memory, and its length then wraps. */
    if (range.end < range.start)
        range.end = UINT64_MAX;
    LOCK_SCOPE(&kernel->lock);
    kernel_insert_range(kernel, &range);
}
