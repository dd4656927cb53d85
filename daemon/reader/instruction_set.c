#include "daemon/reader/instruction_set.h"

#include "daemon/reader/arm64/arm64.h"
#include "daemon/reader/x86_64/x86.h"

#define TRAMPOLINE(bytes, ...)                                                                     \
    {                                                                                              \
        bytes, sizeof(bytes) - 1, {                                                                \
            __VA_ARGS__                                                                            \
        }                                                                                          \
    }

static const struct trampoline x86_64_trampolines[] = {
    /* mov $15, %rax; syscall */
    TRAMPOLINE("\x48\xc7\xc0\x0f\0\0\0\x0f\x05", .kind = UNWIND_SIGNAL,
               .other = ARCHITECTURE_X86_64),
    /* Where makecontext()'s function returns to: mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi
     */
    TRAMPOLINE("\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff", .kind = UNWIND_OUTERMOST),
    /* Boost.Context: push %rbp; jmp *%rbx; then xor %rdi, %rdi and a call, or endbr64 first */
    TRAMPOLINE("\x55\xff\xe3\x48\x31\xff\xe8", .kind = UNWIND_OUTERMOST),
    TRAMPOLINE("\x55\xff\xe3\xf3\x0f\x1e\xfa\x48\x31\xff", .kind = UNWIND_OUTERMOST),
    {0},
};

static const struct trampoline i386_trampolines[] = {
    /* pop %eax; mov $119, %eax; int $0x80 */
    TRAMPOLINE("\x58\xb8\x77\0\0\0\xcd\x80", .kind = UNWIND_SIGNAL, .other = ARCHITECTURE_I386,
               .offset = 4),
    /* mov $173, %eax; int $0x80 */
    TRAMPOLINE("\xb8\xad\0\0\0\xcd\x80", .kind = UNWIND_SIGNAL, .other = ARCHITECTURE_I386,
               .offset = 160),
    {0},
};

static const struct trampoline arm64_trampolines[] = {
    /* mov x8, #139; svc #0 */
    TRAMPOLINE("\x68\x11\x80\xd2\x01\0\0\xd4", .kind = UNWIND_SIGNAL, .other = ARCHITECTURE_ARM64),
    {0},
};

const struct instruction_set *instruction_set_get(enum architecture_id id) {
    static const struct instruction_set rows[ARCHITECTURE_COUNT] = {
        [ARCHITECTURE_X86_64] = {CS_ARCH_X86,
                                 CS_MODE_64,
                                 x86_decode,
                                 x86_execute,
                                 x86_inert_size,
                                 x86_is_padding,
                                 x86_is_push,
                                 {"\x55\x48\x89\xe5", "\x55\x48\x8b\xec"},
                                 x86_64_trampolines,
                                 x86_plt_next,
                                 R_X86_64_JUMP_SLOT,
                                 R_X86_64_GLOB_DAT,
                                 R_X86_64_IRELATIVE},
        [ARCHITECTURE_I386] = {CS_ARCH_X86,
                               CS_MODE_32,
                               x86_decode,
                               x86_execute,
                               NULL,
                               x86_is_padding,
                               x86_is_push,
                               {"\x55\x89\xe5", "\x55\x8b\xec"},
                               i386_trampolines,
                               x86_plt_next,
                               R_386_JMP_SLOT,
                               R_386_GLOB_DAT,
                               R_386_IRELATIVE},
        /* Its prologues save x29 and x30 in a frame of 16 or 32 bytes. */
        [ARCHITECTURE_ARM64] = {CS_ARCH_ARM64,
                                CS_MODE_ARM,
                                arm64_decode,
                                arm64_execute,
                                NULL,
                                arm64_is_padding,
                                NULL,
                                {"\xfd\x7b\xbf\xa9", "\xfd\x7b\xbe\xa9"},
                                arm64_trampolines,
                                arm64_plt_next,
                                R_AARCH64_JUMP_SLOT,
                                R_AARCH64_GLOB_DAT,
                                R_AARCH64_IRELATIVE},
    };

    return &rows[id];
}
