/* Loads a BPF program that counts down, and runs it until the process is ended. */

#include <err.h>
#include <linux/bpf.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    static const struct bpf_insn instructions[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 2000},
        {.code = BPF_ALU64 | BPF_SUB | BPF_K, .imm = 1},
        {.code = BPF_JMP | BPF_JNE | BPF_K, .off = -2},
        {.code = BPF_JMP | BPF_EXIT},
    };
    static union bpf_attr load = {
        .prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
        .insn_cnt = sizeof(instructions) / sizeof(instructions[0]),
        .prog_name = "busy_program",
    };
    static const char packet[64];
    static union bpf_attr run;

    load.insns = (uintptr_t)instructions;
    load.license = (uintptr_t) "Dual MIT/GPL";
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
    if ((int)run.test.prog_fd < 0)
        err(1, "cannot load the program");
    run.test.data_in = (uintptr_t)packet;
    run.test.data_size_in = sizeof(packet);
    run.test.repeat = 1000;
    while (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) == 0)
        ;
    err(1, "cannot run the program");
}
