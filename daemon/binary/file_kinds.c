#include "daemon/binary/file_kinds.h"

#include "daemon/binary/copied/copied.h"
#include "daemon/binary/elf/symbols.h"
#include "daemon/binary/jit/jit.h"
#include "daemon/binary/kernel/symbols.h"

const struct file_kind_info file_kinds[FILE_KIND_COUNT] = {
    [FILE_UNKNOWN] = {.unnamed = UNNAMED_UNKNOWN},
    [FILE_LABEL] = {.unnamed = UNNAMED_AS_ITS_FILE},
    [FILE_ELF] = {.has_variables = true,
                  .lines_advice = " Build with -g, or install the debug symbols.",
                  .open = elf_open,
                  .lines = elf_lines,
                  .code = elf_code},
    [FILE_VDSO] = {.open = elf_open, .lines = elf_lines, .code = elf_code},
    /* It may yet turn out to be an ELF file. */
    [FILE_UNREAD] = {.has_variables = true, .open = elf_open_unread},
    [FILE_JIT] = {.unnamed = UNNAMED_UNKNOWN,
                  .names_on_demand = true,
                  .open = jit_open,
                  .code = jit_code},
    [FILE_PYTHON] = {.unnamed = UNNAMED_UNKNOWN},
    [FILE_JAVA] = {.unnamed = UNNAMED_UNKNOWN,
                   .open = copied_file_open,
                   .lines = copied_file_lines,
                   .code = copied_file_code},
    [FILE_JAVASCRIPT] = {.unnamed = UNNAMED_UNKNOWN,
                         .open = copied_file_open,
                         .lines = copied_file_lines,
                         .code = copied_file_code},
    [FILE_KERNEL] = {.open = kernel_open, .lines = kernel_image_lines, .code = kernel_image_code},
    [FILE_MODULE] = {.open = kernel_open, .code = kernel_running_code},
    [FILE_BPF] = {.open = kernel_open_program, .code = kernel_running_code},
};
