#include "daemon/source/mapped_arrays.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <sys/mman.h>

#include "common/cleanup.h"

static void *add(struct mapped_arrays *arrays, int fd, size_t size) {
    void *address = vector_reserve(&arrays->items, 1) < 0
                        ? MAP_FAILED
                        : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (address == MAP_FAILED) {
        arrays->error = -errno;
        return NULL;
    }
    arrays->items.items[arrays->items.count++] = (struct iovec){address, size};
    arrays->bytes += size;
    return address;
}

void *mapped_arrays_add(struct mapped_arrays *arrays, const struct bpf_map *map) {
    return add(arrays, bpf_map__fd(map),
               (size_t)bpf_map__max_entries(map) * bpf_map__value_size(map));
}

void *mapped_arrays_add_inner(struct mapped_arrays *arrays, const struct bpf_map *outer,
                              uint32_t slot, uint32_t item_size, uint32_t count) {
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = BPF_F_MMAPABLE);
    AUTO_CLOSE int fd = bpf_map_create(BPF_MAP_TYPE_ARRAY, bpf_map__name(outer), sizeof(slot),
                                       item_size, count, &options);
    int r = fd < 0 ? fd : bpf_map_update_elem(bpf_map__fd(outer), &slot, &fd, BPF_ANY);

    if (r < 0) {
        arrays->error = r;
        return NULL;
    }
    return add(arrays, fd, (size_t)item_size * count);
}

void mapped_arrays_release(struct mapped_arrays *arrays) {
    VECTOR_FOREACH (item, &arrays->items)
        munmap(item->iov_base, item->iov_len);
    vector_release(&arrays->items);
    *arrays = (struct mapped_arrays){0};
}
