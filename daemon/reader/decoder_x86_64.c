/*
 * capstone 4 does not know much of AVX-512, nor the newer system instructions. Their lengths
 * follow from the encoding alone, so they are measured here and shown as bytes, and the
 * instructions after them stay aligned.
 */

#include <capstone.h>

#include "daemon/reader/decoder.h"

#define INSTRUCTION_SIZE_MAX 15
#define LOWEST_ADDRESS 0x10000

struct decoder {
    csh handle;
    cs_insn *instruction;
    char bytes_text[INSTRUCTION_SIZE_MAX * 5 + 1];
};

int decoder_new(enum code_syntax syntax, struct decoder **decoder) {
    CLEANUP(decoder_freep) struct decoder *made = calloc(1, sizeof(*made));

    if (!made || cs_open(CS_ARCH_X86, CS_MODE_64, &made->handle) != CS_ERR_OK)
        return -ENOMEM;
    cs_option(made->handle, CS_OPT_DETAIL, CS_OPT_ON);
    cs_option(made->handle, CS_OPT_SYNTAX,
              syntax == CODE_INTEL ? CS_OPT_SYNTAX_INTEL : CS_OPT_SYNTAX_ATT);
    made->instruction = cs_malloc(made->handle);
    if (!made->instruction)
        return -ENOMEM;
    *decoder = TAKE_PTR(made);
    return 0;
}

void decoder_free(struct decoder *decoder) {
    if (!decoder)
        return;
    if (decoder->instruction)
        cs_free(decoder->instruction, 1);
    if (decoder->handle)
        cs_close(&decoder->handle);
    free(decoder);
}

static bool is_prefix(uint8_t byte) {
    return (byte & 0xf0) == 0x40 || (byte & 0xe7) == 0x26 || (byte & 0xfc) == 0x64 ||
           byte == 0xf0 || byte == 0xf2 || byte == 0xf3;
}

static void skip_operands(struct cursor *code) {
    uint8_t modrm = cursor_u8(code), mode = modrm >> 6, base = modrm & 7;

    if (mode == 3)
        return;
    if (base == 4)
        base = cursor_u8(code) & 7;
    cursor_bytes(code, mode == 1 ? 1 : mode == 2 || base == 5 ? 4 : 0);
}

/* The size of an instruction in the two- and three-byte opcode maps, or 0 for any other. */
static size_t measure(struct cursor code, bool *is_vector) {
    size_t available = code.left = MIN(code.left, INSTRUCTION_SIZE_MAX);
    uint8_t escape, map = 1;

    do
        escape = cursor_u8(&code);
    while (is_prefix(escape));

    *is_vector = escape != 0x0f;
    if (escape == 0xc5) { /* two-byte VEX */
        cursor_u8(&code);
    } else if (escape == 0xc4) { /* three-byte VEX */
        map = cursor_u16(&code) & 0x1f;
    } else if (escape == 0x62) { /* EVEX */
        map = cursor_u8(&code) & 7;
        cursor_u16(&code);
    } else if (escape != 0x0f) {
        return 0;
    } else if (code.left && (*code.at == 0x38 || *code.at == 0x3a)) {
        map = cursor_u8(&code) == 0x38 ? 2 : 3;
    }

    uint8_t opcode = cursor_u8(&code);
    if (map != 1 || opcode != 0x77) /* vzeroupper and vzeroall have no operands */
        skip_operands(&code);
    if (map == 3 || (map == 1 && ((opcode & 0xfc) == 0x70 || opcode == 0xc2 ||
                                  (opcode >= 0xc4 && opcode <= 0xc6))))
        cursor_u8(&code);
    return code.failed ? 0 : available - code.left;
}

static void show_bytes(struct decoder *decoder, const uint8_t *bytes, size_t size,
                       struct decoded *decoded) {
    for (size_t i = 0; i < size; i++)
        snprintf(decoder->bytes_text + 5 * i, 6, "0x%02x,", bytes[i]);
    decoder->bytes_text[5 * size - 1] = 0;
    *decoded = (struct decoded){
        .mnemonic = ".byte",
        .operands = decoder->bytes_text,
        .size = size,
        .kind = INSTRUCTION_UNDECODED,
    };
}

static enum instruction_kind kind_of(const struct decoder *decoder) {
    const cs_insn *instruction = decoder->instruction;

    switch (instruction->id) {
    case X86_INS_JMP:
    case X86_INS_LJMP:
        return INSTRUCTION_JUMP;
    case X86_INS_CALL:
    case X86_INS_LCALL:
        return INSTRUCTION_CALL;
    case X86_INS_LOOP:
    case X86_INS_LOOPE:
    case X86_INS_LOOPNE:
    case X86_INS_XBEGIN:
        return INSTRUCTION_BRANCH;
    default:
        if (cs_insn_group(decoder->handle, instruction, CS_GRP_JUMP))
            return INSTRUCTION_BRANCH;
        if (cs_insn_group(decoder->handle, instruction, CS_GRP_RET) ||
            cs_insn_group(decoder->handle, instruction, CS_GRP_IRET))
            return INSTRUCTION_RETURN;
        return INSTRUCTION_PLAIN;
    }
}

static void find_reference(const cs_insn *instruction, struct decoded *decoded) {
    const cs_x86 *detail = &instruction->detail->x86;

    for (int i = 0; i < detail->op_count; i++) {
        const cs_x86_op *operand = &detail->operands[i];
        bool is_memory = operand->type == X86_OP_MEM && operand->mem.segment == X86_REG_INVALID;

        if (is_memory && operand->mem.base == X86_REG_RIP) {
            decoded->reference = REFERENCE_MEMORY;
            decoded->target = instruction->address + instruction->size + operand->mem.disp;
            return;
        }
        if (operand->type == X86_OP_IMM && decoded->kind != INSTRUCTION_PLAIN &&
            decoded->kind != INSTRUCTION_RETURN) {
            decoded->reference = REFERENCE_CODE;
            decoded->target = operand->imm;
            return;
        }

        uint64_t constant = is_memory                     ? operand->mem.disp
                            : operand->type == X86_OP_IMM ? operand->imm
                                                          : 0;
        if (constant >= LOWEST_ADDRESS) {
            decoded->reference = REFERENCE_IMMEDIATE;
            decoded->target = constant;
        }
    }
}

void decoder_decode(struct decoder *decoder, struct cursor code, uint64_t address,
                    struct decoded *decoded) {
    cs_insn *instruction = decoder->instruction;
    const uint8_t *at = code.at;
    size_t left = code.left;
    bool is_vector;
    size_t measured = measure(code, &is_vector);

    if (!cs_disasm_iter(decoder->handle, &at, &left, &address, instruction) ||
        (is_vector && measured && measured != instruction->size)) {
        show_bytes(decoder, code.at, measured ?: 1, decoded);
        return;
    }
    *decoded = (struct decoded){
        .mnemonic = instruction->mnemonic,
        .operands = instruction->op_str,
        .size = instruction->size,
        .kind = kind_of(decoder),
    };
    find_reference(instruction, decoded);
}

static bool is_register(const cs_x86_op *operand, x86_reg wanted) {
    return operand->type == X86_OP_REG && operand->reg == wanted;
}

bool decoder_stack_effect(const struct decoder *decoder, struct stack_effect *effect) {
    const cs_x86 *detail = &decoder->instruction->detail->x86;
    const cs_x86_op *first = &detail->operands[0], *second = &detail->operands[1];
    unsigned id = decoder->instruction->id;

    *effect = (struct stack_effect){.stops = id == X86_INS_HLT || id == X86_INS_UD2 ||
                                             id == X86_INS_INT3};
    switch (id) {
    case X86_INS_PUSH:
    case X86_INS_POP:
        effect->growth = id == X86_INS_PUSH ? 8 : -8;
        effect->moves_rbp = is_register(first, X86_REG_RBP);
        effect->moves_rbx = is_register(first, X86_REG_RBX);
        return !is_register(first, X86_REG_RSP) || id == X86_INS_PUSH;
    case X86_INS_PUSHFQ:
    case X86_INS_POPFQ:
    case X86_INS_ENTER:
    case X86_INS_LEAVE:
        return false;
    case X86_INS_XCHG:
        return !is_register(first, X86_REG_RSP) && !is_register(second, X86_REG_RSP);
    default:
        if (!detail->op_count || !is_register(first, X86_REG_RSP))
            return true;
        if ((id != X86_INS_SUB && id != X86_INS_ADD) || second->type != X86_OP_IMM)
            return false;
        effect->growth = (id == X86_INS_SUB ? 1 : -1) * (int64_t)(int32_t)second->imm;
        return true;
    }
}

bool decoder_is_padding(struct cursor code) {
    uint8_t byte;

    do
        byte = cursor_u8(&code);
    while (byte == 0x66 || byte == 0x2e);
    return byte == 0x90 || byte == 0xcc || (byte == 0x0f && cursor_u8(&code) == 0x1f);
}
