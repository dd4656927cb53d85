#pragma once

/* Naming it keeps libbpf from searching modules' BTF, which takes CAP_SYS_ADMIN. */
#define KERNEL_BTF_PATH "/sys/kernel/btf/vmlinux"
