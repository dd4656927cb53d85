#pragma once

#include <asm/perf_regs.h>

#include "common/cursor.h"
#include "daemon/shard/sample.h"

/* Starts a context from the registers that `mask` lists. False if an essential one is missing. */
static inline bool registers_read(uint64_t mask, struct cursor values,
                                  struct sample_context *context) {
    uint64_t registers[PERF_REG_X86_IP + 1] = {0};

    for (size_t number = 0; number < ARRAY_SIZE(registers); number++)
        if (mask >> number & 1)
            registers[number] = cursor_u64(&values);
    *context = (struct sample_context){
        .ip = registers[PERF_REG_X86_IP],
        .sp = registers[PERF_REG_X86_SP],
        .bp = registers[PERF_REG_X86_BP],
        .bx = registers[PERF_REG_X86_BX],
        .di = registers[PERF_REG_X86_DI],
    };
    return context->ip && context->sp;
}
