/* What x86 instructions do to a frame: the moves of sp, its copies, and the saving of registers. */

#include "daemon/reader/x86_64/x86.h"

#define DEPTH_MAX (256 << 20)

/* A general register by either of its two widest names, or REGISTER_COUNT. */
static enum unwind_register register_of(const struct frame_model *model, unsigned id) {
    /* In the order of perf's numbers, which 32-bit and 64-bit code share. */
    static const uint16_t names[][2] = {
        {X86_REG_RAX, X86_REG_EAX},  {X86_REG_RBX, X86_REG_EBX},  {X86_REG_RCX, X86_REG_ECX},
        {X86_REG_RDX, X86_REG_EDX},  {X86_REG_RSI, X86_REG_ESI},  {X86_REG_RDI, X86_REG_EDI},
        {X86_REG_RBP, X86_REG_EBP},  {X86_REG_RSP, X86_REG_ESP},  [16] = {X86_REG_R8, X86_REG_R8D},
        {X86_REG_R9, X86_REG_R9D},   {X86_REG_R10, X86_REG_R10D}, {X86_REG_R11, X86_REG_R11D},
        {X86_REG_R12, X86_REG_R12D}, {X86_REG_R13, X86_REG_R13D}, {X86_REG_R14, X86_REG_R14D},
        {X86_REG_R15, X86_REG_R15D},
    };

    for (enum unwind_register found = 0; id != X86_REG_INVALID && found < REGISTER_IP; found++) {
        size_t number = model->architecture->registers[found].perf;

        if (number < ARRAY_SIZE(names) && (names[number][0] == id || names[number][1] == id))
            return found;
    }
    return REGISTER_COUNT;
}

/* The general register that an operand is the whole of, or REGISTER_COUNT. */
static enum unwind_register whole_register(const struct frame_model *model,
                                           const cs_x86_op *operand) {
    return operand->type == X86_OP_REG && operand->size == model->architecture->word_size
               ? register_of(model, operand->reg)
               : REGISTER_COUNT;
}

/* The base of a memory operand that is just a base and a displacement, or REGISTER_COUNT. */
static enum unwind_register base_register(const struct frame_model *model,
                                          const cs_x86_op *operand) {
    return operand->type == X86_OP_MEM && !operand->mem.index && !operand->mem.segment
               ? register_of(model, operand->mem.base)
               : REGISTER_COUNT;
}

/* How far below a place a pointer is, once `offset` has been added to it. */
static int32_t moved(int32_t distance, int64_t offset) {
    int64_t after = (int64_t)distance - (int32_t)offset;

    return distance == DEPTH_UNKNOWN || llabs(after) > DEPTH_MAX ? DEPTH_UNKNOWN : (int32_t)after;
}

static int32_t depth_at(const struct frame_model *model, enum unwind_register base,
                        int64_t offset) {
    return moved(model->depths[base], offset);
}

static uint8_t *slot_of(struct frame_model *model, enum unwind_register number) {
    return number >= REGISTER_FP && number < REGISTER_SCRATCH ? &model->slots[number - REGISTER_FP]
                                                              : NULL;
}

static void assign(struct frame_model *model, enum unwind_register number, int32_t depth) {
    if (number >= REGISTER_IP)
        return;
    model->depths[number] = depth;
    model->stored_at[number] = DEPTH_UNKNOWN;
}

static void copy(struct frame_model *model, enum unwind_register target,
                 enum unwind_register source, int64_t offset) {
    if (target >= REGISTER_IP)
        return;
    model->depths[target] = depth_at(model, source, offset);
    model->stored_at[target] = moved(model->stored_at[source], offset);
}

static void add(struct frame_model *model, enum unwind_register number, int32_t amount) {
    copy(model, number, number, amount);
}

static void store(struct frame_model *model, enum unwind_register base, int64_t offset,
                  enum unwind_register source) {
    int32_t depth = depth_at(model, base, offset), word = model->architecture->word_size;
    uint8_t *slot = slot_of(model, source);

    if (slot && *slot == UNWIND_SLOT_SAME && depth > word && depth % word == 0)
        *slot = MIN(depth / word, UNWIND_SLOT_LOST);
    if (base != REGISTER_SP || depth != DEPTH_UNKNOWN || model->stored_at[base] != DEPTH_UNKNOWN ||
        model->depths[source] == DEPTH_UNKNOWN)
        return;
    for (int number = 0; number < REGISTER_IP; number++)
        model->stored_at[number] = number == REGISTER_SP ? (int32_t)offset : DEPTH_UNKNOWN;
    model->stored_depth = model->depths[source];
}

static void load(struct frame_model *model, enum unwind_register base, int64_t offset,
                 enum unwind_register target) {
    uint8_t *slot = slot_of(model, target);

    if (slot && *slot * model->architecture->word_size == depth_at(model, base, offset))
        *slot = UNWIND_SLOT_SAME;
    assign(model, target,
           moved(model->stored_at[base], offset) ? DEPTH_UNKNOWN : model->stored_depth);
}

/* Beside a frame pointer sp may be unknown, and then a saved register's slot says where it is. */
static void pop(struct frame_model *model, enum unwind_register target) {
    int32_t word = model->architecture->word_size;

    if (target == REGISTER_FP && model->slots[0] && model->depths[target] == model->slots[0] * word)
        model->depths[REGISTER_SP] = model->depths[target];
    load(model, REGISTER_SP, 0, target);
    if (target != REGISTER_SP)
        add(model, REGISTER_SP, word);
}

/* Returns whether it was a move that matters. */
static bool move(struct frame_model *model, const cs_x86_op *to, const cs_x86_op *from) {
    enum unwind_register target = whole_register(model, to), source = whole_register(model, from);

    if (to->type == X86_OP_MEM)
        store(model, base_register(model, to), to->mem.disp, source);
    else if (target != REGISTER_COUNT && from->type == X86_OP_MEM)
        load(model, base_register(model, from), from->mem.disp, target);
    else if (target != REGISTER_COUNT)
        copy(model, target, source, 0);
    return to->type == X86_OP_MEM || target != REGISTER_COUNT;
}

/* Hand-written code keeps copies of sp in scratch registers while it calls its own helpers. */
static void call(struct frame_model *model, const cs_insn *instruction) {
    const cs_x86_op *target = &instruction->detail->x86.operands[0];

    if (target->type != X86_OP_IMM)
        for (int number = REGISTER_SCRATCH; number < REGISTER_IP; number++)
            assign(model, number, DEPTH_UNKNOWN);
    else if ((uint64_t)target->imm == instruction->address + instruction->size)
        add(model, REGISTER_SP, -model->architecture->word_size);
}

static void forget_written(struct frame_model *model, const struct decoder *decoder) {
    uint8_t read_count, written_count = 0;
    cs_regs read, written;

    cs_regs_access(decoder->handle, decoder->instruction, read, &read_count, written,
                   &written_count);
    for (int i = 0; i < written_count; i++)
        assign(model, register_of(model, written[i]), DEPTH_UNKNOWN);
}

bool x86_execute(const struct decoder *decoder, struct frame_model *model) {
    const cs_x86 *detail = &decoder->instruction->detail->x86;
    const cs_x86_op *first = &detail->operands[0], *second = &detail->operands[1];
    enum unwind_register target = detail->op_count ? whole_register(model, first) : REGISTER_COUNT;
    unsigned id = decoder->instruction->id;

    switch (id) {
    case X86_INS_HLT:
    case X86_INS_UD2:
    case X86_INS_INT3:
        return false;
    case X86_INS_PUSH:
    case X86_INS_PUSHFD:
    case X86_INS_PUSHFQ:
        add(model, REGISTER_SP, -model->architecture->word_size);
        store(model, REGISTER_SP, 0, target);
        return true;
    case X86_INS_LEAVE:
        copy(model, REGISTER_SP, REGISTER_FP, 0);
        pop(model, REGISTER_FP);
        return true;
    case X86_INS_POP:
    case X86_INS_POPFD:
    case X86_INS_POPFQ:
        pop(model, target);
        return true;
    case X86_INS_CALL:
        call(model, decoder->instruction);
        return true;
    case X86_INS_SYSCALL:
    case X86_INS_INT:
        model->has_made_system_call = true;
        return true;
    case X86_INS_MOV:
        if (move(model, first, second))
            return true;
        break;
    case X86_INS_LEA:
        if (target == REGISTER_COUNT)
            break;
        copy(model, target, base_register(model, second), second->mem.disp);
        return true;
    case X86_INS_ADD:
    case X86_INS_SUB:
        if (target == REGISTER_COUNT || second->type != X86_OP_IMM)
            break;
        add(model, target,
            (int32_t)(id == X86_INS_ADD ? (uint32_t)second->imm : -(uint32_t)second->imm));
        return true;
    case X86_INS_XOR:
        /* The child of clone() clears a frame pointer that it has not saved. */
        model->is_outermost |= model->has_made_system_call && !model->slots[0] &&
                               first->type == X86_OP_REG &&
                               register_of(model, first->reg) == REGISTER_FP;
        break;
    default:
        break;
    }
    forget_written(model, decoder);
    return true;
}

bool x86_is_padding(struct cursor code) {
    uint8_t byte;

    do
        byte = cursor_u8(&code);
    while (byte == 0x66 || byte == 0x2e);
    return byte == 0x90 || byte == 0xcc || (byte == 0x0f && cursor_u8(&code) == 0x1f);
}

bool x86_is_push(struct cursor code) {
    uint8_t byte = cursor_u8(&code);

    if (byte == 0xf3 && cursor_bytes(&code, 3)) /* endbr64 */
        byte = cursor_u8(&code);
    return ((byte == 0x41 ? cursor_u8(&code) : byte) & 0xf8) == 0x50;
}
