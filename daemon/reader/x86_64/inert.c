/*
 * Most instructions leave a frame alone, and their encoding says so at a fraction of what the
 * disassembler costs. Whatever is not listed here goes to the disassembler. For 64-bit code only.
 */

#include "daemon/reader/x86_64/encoding.h"
#include "daemon/reader/x86_64/x86.h"

#define HARDWARE_SP 4
#define HARDWARE_FP 5

/* Each writes no register but those that its ModRM byte names. */
enum form {
    FORM_UNLISTED,
    FORM_PLAIN,
    FORM_MOVE,     /* with a whole register, it may save one or take an address in the frame */
    FORM_GROUP,    /* the register field is part of the opcode */
    FORM_GROUP_8,  /* and a byte follows */
    FORM_GROUP_32, /* or four bytes, or two with a prefix */
};

static enum form form_of(uint8_t opcode, uint8_t modrm) {
    switch (opcode) {
    case 0x00 ... 0x3f: /* add to cmp */
        return opcode % 8 < 4 ? FORM_PLAIN : FORM_UNLISTED;
    case 0x63: /* movsxd */
    case 0x84: /* test */
    case 0x85:
    case 0x88: /* mov of a byte */
    case 0x8a:
        return FORM_PLAIN;
    case 0x89: /* mov */
    case 0x8b:
        return FORM_MOVE;
    case 0x8d: /* lea */
        return modrm < 0xc0 ? FORM_MOVE : FORM_UNLISTED;
    case 0x80: /* add to cmp, with a constant */
    case 0x83:
    case 0xc1: /* shifts */
        return FORM_GROUP_8;
    case 0x81:
        return FORM_GROUP_32;
    case 0xc6: /* mov of a constant */
        return modrm & 0x38 ? FORM_UNLISTED : FORM_GROUP_8;
    case 0xc7:
        return modrm & 0x38 ? FORM_UNLISTED : FORM_GROUP_32;
    case 0xd1: /* shifts */
    case 0xd3:
        return FORM_GROUP;
    case 0xff: /* inc and dec */
        return modrm & 0x30 ? FORM_UNLISTED : FORM_GROUP;
    default:
        return FORM_UNLISTED;
    }
}

/* After 0F: cmov, imul, movzx and movsx. */
static enum form escaped_form_of(uint8_t opcode) {
    return (opcode & 0xf0) == 0x40 || opcode == 0xaf || (opcode & 0xf6) == 0xb6 ? FORM_PLAIN
                                                                                : FORM_UNLISTED;
}

/* A bit for each register that points into the frame, by its number in instructions. */
static unsigned pointers_of(const struct frame_model *model) {
    static const uint8_t numbers[REGISTER_IP] = {4, 5, 7, 3, 12, 13, 14, 15,
                                                 0, 1, 2, 6, 8,  9,  10, 11};
    unsigned pointers = 1 << HARDWARE_SP | 1 << HARDWARE_FP;

    for (int i = 0; model && i < REGISTER_IP; i++)
        if (model->depths[i] != DEPTH_UNKNOWN || model->stored_at[i] != DEPTH_UNKNOWN)
            pointers |= 1 << numbers[i];
    return pointers;
}

/* Steps over one instruction, and returns whether it is a listed one that avoids `pointers`. */
static bool skip_integer(struct cursor *code, unsigned pointers) {
    uint8_t opcode = cursor_u8(code), rex = 0, modrm, base;
    bool is_short = opcode == 0x66;
    unsigned used = 0;
    enum form form;

    if (is_short)
        opcode = cursor_u8(code);
    if ((opcode & 0xf0) == 0x40) {
        rex = opcode;
        opcode = cursor_u8(code);
    }
    if ((opcode & 0xf8) == 0xb8) /* mov of a constant */
        return !is_short && cursor_bytes(code, rex & 8 ? 8 : 4) &&
               !(pointers >> (opcode % 8 + (rex & 1) * 8) & 1);
    form = opcode == 0x0f ? escaped_form_of(cursor_u8(code)) : FORM_UNLISTED;
    modrm = cursor_u8(code);
    form = form ?: form_of(opcode, modrm);
    base = modrm < 0xc0 && modrm % 8 == HARDWARE_SP ? cursor_u8(code) % 8 : modrm % 8;
    if (modrm < 0xc0)
        cursor_bytes(code, modrm >= 0x80 || (modrm < 0x40 && base == HARDWARE_FP) ? 4 : modrm >> 6);
    if (form >= FORM_GROUP_8)
        cursor_bytes(code, form == FORM_GROUP_8 ? 1 : is_short && !(rex & 8) ? 2 : 4);
    if (form < FORM_GROUP)
        used |= 1 << (modrm / 8 % 8 + (rex & 4) * 2);
    if (modrm >= 0xc0 || (form == FORM_MOVE && rex & 8 && (modrm >= 0x40 || base != HARDWARE_FP)))
        used |= 1 << (base + (rex & 1) * 8);
    return form && !code->failed && !(used & pointers);
}

/* Whether it is a vector instruction that writes no general register. */
static bool is_vector(const struct encoding *encoding) {
    static const struct {
        uint8_t map, first, last;
    } opcodes[] = {
        {1, 0x51, 0x76}, {1, 0xd8, 0xfe}, {1, 0xd0, 0xd6}, {1, 0x7f, 0x7f},
        {1, 0x10, 0x17}, {1, 0x28, 0x2b}, {1, 0xc4, 0xc4}, {1, 0xc6, 0xc6},
        {2, 0x00, 0x7f}, {2, 0x88, 0xdf}, {3, 0x00, 0x0f}, {3, 0x18, 0x5f},
    };

    for (size_t i = 0; encoding->size && i < ARRAY_SIZE(opcodes); i++)
        if (encoding->map == opcodes[i].map && encoding->opcode >= opcodes[i].first &&
            encoding->opcode <= opcodes[i].last)
            return true;
    return false;
}

size_t x86_inert_size(struct cursor code, size_t limit, const struct frame_model *model) {
    unsigned pointers = pointers_of(model);
    size_t size = 0;

    while (size < limit) {
        struct cursor rest = code;
        struct encoding encoding;

        if (!skip_integer(&rest, pointers)) {
            encoding = encoding_read(rest = code);
            if (!is_vector(&encoding))
                break;
            cursor_bytes(&rest, encoding.size);
        }
        size += code.left - rest.left;
        code = rest;
    }
    return size;
}
