/*
 * Looks up a BPF map of its own for some milliseconds of CPU time. The kernel runs no sampling
 * program during such a call. With a second argument, it takes a nap after every few calls.
 */

#include <linux/bpf.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char value[32 * 1024];

int main(int argc, char **argv) {
    long budget_ms = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    int naps = argc > 2;
    union bpf_attr attr;
    uint32_t key = 0;
    long fd;

    memset(&attr, 0, sizeof(attr));
    attr.map_type = BPF_MAP_TYPE_ARRAY;
    attr.key_size = sizeof(key);
    attr.value_size = sizeof(value);
    attr.max_entries = 1;
    fd = syscall(SYS_bpf, BPF_MAP_CREATE, &attr, sizeof(attr));
    if (fd < 0) {
        perror("bpf");
        return 1;
    }
    memset(&attr, 0, sizeof(attr));
    attr.map_fd = fd;
    attr.key = (uintptr_t)&key;
    attr.value = (uintptr_t)value;
    while (clock() / (CLOCKS_PER_SEC / 1000) < budget_ms) {
        for (int i = 0; i < (naps ? 20 : 1000); i++)
            syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &attr, sizeof(attr));
        /* Of even length, they would fall into step with a sampling clock. */
        if (naps)
            usleep(300 + random() % 400);
    }
    return 0;
}
