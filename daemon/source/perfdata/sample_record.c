#include "daemon/source/perfdata/sample_record.h"

/* These are newer than the kernel headers that we build with. */
#define BRANCH_HAS_COUNTERS (1 << 19)
#define CONTEXT_USER_DEFERRED ((uint64_t)-640)

#define WORD sizeof(uint64_t)
#define BRANCH_ENTRY_SIZE (3 * WORD)

static void skip_words(struct cursor *cursor, uint64_t present) {
    cursor_array(cursor, __builtin_popcountll(present), WORD);
}

static struct cursor split_array(struct cursor *cursor, uint64_t count, size_t item_size) {
    const void *start = cursor_array(cursor, count, item_size);

    return cursor_over(start, cursor->failed ? 0 : count * item_size);
}

uint64_t sample_record_time_ns(const struct perf_event_attr *attr, const void *record,
                               size_t size) {
    struct cursor cursor = cursor_over(record, size);

    cursor_bytes(&cursor, sizeof(struct perf_event_header));
    skip_words(&cursor,
               attr->sample_type & (PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID));
    return attr->sample_type & PERF_SAMPLE_TIME ? cursor_u64(&cursor) : 0;
}

#define READ_TIMES (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)
#define READ_LABELS (PERF_FORMAT_ID | PERF_FORMAT_LOST)

static struct cursor decode_counts(uint64_t format, struct cursor *body) {
    uint64_t count;

    if (!(format & PERF_FORMAT_GROUP))
        return split_array(body, 1 + __builtin_popcountll(format & (READ_TIMES | READ_LABELS)),
                           WORD);
    count = cursor_u64(body);
    skip_words(body, format & READ_TIMES);
    return split_array(body, count, (1 + __builtin_popcountll(format & READ_LABELS)) * WORD);
}

bool sample_record_next_count(const struct perf_event_attr *attr, struct sample_record *record,
                              uint64_t *id, uint64_t *value) {
    if (!record->counts.left)
        return false;
    *value = cursor_u64(&record->counts);
    if (!(attr->read_format & PERF_FORMAT_GROUP))
        skip_words(&record->counts, attr->read_format & READ_TIMES);
    *id = attr->read_format & PERF_FORMAT_ID ? cursor_u64(&record->counts) : 0;
    skip_words(&record->counts, attr->read_format & PERF_FORMAT_LOST);
    return true;
}

static struct cursor decode_branches(uint64_t branch_type, struct cursor *body) {
    uint64_t count = cursor_u64(body);
    struct cursor entries;

    skip_words(body, branch_type & PERF_SAMPLE_BRANCH_HW_INDEX);
    entries = split_array(body, count, BRANCH_ENTRY_SIZE);
    if (branch_type & BRANCH_HAS_COUNTERS)
        cursor_array(body, count, WORD);
    return entries;
}

static void decode_user_state(const struct perf_event_attr *attr, struct cursor *body,
                              struct sample_record *out) {
    if (attr->sample_type & PERF_SAMPLE_REGS_USER && (out->register_abi = cursor_u64(body)))
        out->registers = split_array(body, __builtin_popcountll(attr->sample_regs_user), WORD);
    if (!(attr->sample_type & PERF_SAMPLE_STACK_USER))
        return;
    out->stack = cursor_split(body, cursor_u64(body));
    if (out->stack.left) {
        uint64_t filled = cursor_u64(body);

        out->stack.left = MIN(out->stack.left, filled);
    }
}

static uint64_t decode_cgroup(const struct perf_event_attr *attr, struct cursor *body) {
    uint64_t type = attr->sample_type;

    if (type & PERF_SAMPLE_WEIGHT_TYPE)
        cursor_u64(body);
    skip_words(body, type & (PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION));
    if (type & PERF_SAMPLE_REGS_INTR && cursor_u64(body))
        skip_words(body, attr->sample_regs_intr);
    skip_words(body, type & PERF_SAMPLE_PHYS_ADDR);
    return cursor_u64(body);
}

int sample_record_decode(const struct perf_event_attr *attr, const void *record, size_t size,
                         struct sample_record *out) {
    struct cursor body = cursor_over(record, size);
    uint64_t type = attr->sample_type;
    struct perf_event_header header;

    cursor_copy(&body, &header, sizeof(header));
    *out = (struct sample_record){.mode = header.misc & PERF_RECORD_MISC_CPUMODE_MASK};
    skip_words(&body, type & PERF_SAMPLE_IDENTIFIER);
    out->ip = type & PERF_SAMPLE_IP ? cursor_u64(&body) : 0;
    out->pid = type & PERF_SAMPLE_TID ? cursor_u32(&body) : UINT32_MAX;
    out->tid = type & PERF_SAMPLE_TID ? cursor_u32(&body) : UINT32_MAX;
    skip_words(&body, type & (PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID |
                              PERF_SAMPLE_STREAM_ID));
    out->cpu = type & PERF_SAMPLE_CPU ? (uint32_t)cursor_u64(&body) : TABLE_NO_CPU;
    out->period = type & PERF_SAMPLE_PERIOD ? cursor_u64(&body) : attr->sample_period;
    if (type & PERF_SAMPLE_READ)
        out->counts = decode_counts(attr->read_format, &body);
    if (type & PERF_SAMPLE_CALLCHAIN)
        out->callchain = split_array(&body, cursor_u64(&body), WORD);
    if (type & PERF_SAMPLE_RAW)
        out->raw = cursor_split(&body, cursor_u32(&body));
    if (type & PERF_SAMPLE_BRANCH_STACK)
        out->branches = decode_branches(attr->branch_sample_type, &body);
    decode_user_state(attr, &body, out);
    if (type & PERF_SAMPLE_CGROUP)
        out->cgroup_id = decode_cgroup(attr, &body);
    return body.failed ? -EBADMSG : 0;
}

struct address_list {
    uint64_t *items;
    size_t count;
};

/* The bytes before the next marker. */
static size_t run_size(struct cursor chain) {
    size_t size = 0;

    for (; size < chain.left; size += WORD) {
        uint64_t address;

        memcpy(&address, chain.at + size, WORD);
        if (address >= (uint64_t)PERF_CONTEXT_MAX)
            break;
    }
    return size;
}

/* A callchain is runs of addresses, each after a marker that says whose they are. */
static void split_callchain(const struct sample_record *record, struct address_list *kernel,
                            struct address_list *user, bool *is_deferred) {
    struct address_list *list = record->mode == PERF_RECORD_MISC_KERNEL ? kernel : user;
    struct cursor chain = record->callchain;

    while (chain.left) {
        size_t size = run_size(chain);
        uint64_t marker;

        if (list) {
            memcpy(list->items + list->count, chain.at, size);
            list->count += size / WORD;
        }
        cursor_bytes(&chain, size);
        marker = cursor_u64(&chain);
        list = marker == (uint64_t)PERF_CONTEXT_USER ? user : NULL;
        list = marker == (uint64_t)PERF_CONTEXT_KERNEL ? kernel : list;
        *is_deferred |= marker == CONTEXT_USER_DEFERRED;
    }
}

/* The CPU kept the calls that have not returned, the latest first. */
static void take_call_stack(struct cursor entries, struct address_list *user) {
    user->count = MIN(user->count, 1);
    while (entries.left) {
        uint64_t from = cursor_u64(&entries), to = cursor_u64(&entries);

        cursor_u64(&entries);
        if (!user->count)
            user->items[user->count++] = to;
        user->items[user->count++] = from | SAMPLE_ADDRESS_EXACT;
    }
}

static int take_branches(struct cursor entries, struct sample_scratch *scratch,
                         struct sample *sample) {
    if (vector_reserve(&scratch->branches, entries.left / BRANCH_ENTRY_SIZE) < 0)
        return -ENOMEM;
    sample->branches = scratch->branches.items;
    while (entries.left) {
        struct sample_branch *branch = &scratch->branches.items[sample->branch_count++];

        branch->from = cursor_u64(&entries);
        branch->to = cursor_u64(&entries);
        branch->cycles = cursor_u64(&entries) >> 4 & UINT16_MAX; /* after four one-bit flags */
    }
    return 0;
}

static bool take_stack_copy(const struct recording *recording, const struct perf_event_attr *attr,
                            const struct sample_record *record, struct unwind_context *context) {
    const struct architecture *architecture = architecture_get(recording->architecture);

    if (!(attr->sample_type & PERF_SAMPLE_STACK_USER) ||
        recording->architecture == ARCHITECTURE_COUNT || !record->register_abi)
        return false;
    if (record->register_abi == PERF_SAMPLE_REGS_ABI_32)
        architecture = architecture_get(architecture->narrow);
    if ((architecture->word_size == 4) != (record->register_abi == PERF_SAMPLE_REGS_ABI_32))
        return false;
    *context = (struct unwind_context){
        .registers.flags = (architecture->word_size == 4 ? UNWIND_NARROW : 0) |
                           (architecture->calls_link ? UNWIND_CALLS_LINK : 0),
        .registers.signature_bits = architecture->signature_bits,
    };
    for (int i = 0; i < REGISTER_COUNT; i++) {
        uint64_t bit = 1ULL << architecture->registers[i].perf;
        struct cursor values = record->registers;

        skip_words(&values, attr->sample_regs_user & (bit - 1));
        context->registers.values[i] = attr->sample_regs_user & bit ? cursor_u64(&values) : 0;
    }
    if (!context->registers.ip || !context->registers.sp)
        return false;
    context->copies[0] =
        (struct unwind_copy){record->stack.at, context->registers.sp, record->stack.left};
    if (record->mode == PERF_RECORD_MISC_USER && record->ip != context->registers.ip)
        context->precise_ip = record->ip;
    return true;
}

int sample_record_fill_stack(const struct recording *recording, const struct perf_event_attr *attr,
                             const struct sample_record *record, struct sample_scratch *scratch,
                             struct sample *sample) {
    size_t branch_count = record->branches.left / BRANCH_ENTRY_SIZE;
    size_t room = record->callchain.left / WORD + branch_count + 1;
    bool is_kernel = record->mode == PERF_RECORD_MISC_KERNEL, is_deferred = false;
    struct address_list kernel = {0}, user = {0}, *leaf = is_kernel ? &kernel : &user;
    bool is_truncated;

    if (record->mode > PERF_RECORD_MISC_USER) {
        sample->flags |= SAMPLE_GUEST;
        return 0;
    }
    if (vector_reserve(&scratch->addresses, 2 * room) < 0)
        return -ENOMEM;
    kernel.items = scratch->addresses.items;
    user.items = kernel.items + room;
    split_callchain(record, &kernel, &user, &is_deferred);
    scratch->saw_deferred |= is_deferred;
    is_truncated = is_deferred || kernel.count + user.count >=
                                      (size_t)(attr->sample_max_stack ?: PERF_MAX_STACK_DEPTH);

    /* A precise event's address is better than the chain's, which is taken after the skid. */
    if (attr->sample_type & PERF_SAMPLE_IP) {
        leaf->items[0] = record->ip;
        leaf->count = MAX(leaf->count, 1);
    }
    if (branch_count && attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK) {
        take_call_stack(record->branches, &user);
        is_truncated = branch_count >= recording->branch_depth;
    } else if (take_stack_copy(recording, attr, record, &scratch->context)) {
        sample->context = &scratch->context;
        user.count = 0;
        is_truncated = false;
    } else if (record->stack.left && attr->exclude_callchain_user) {
        is_truncated = true;
    }
    sample->kernel = kernel.items;
    sample->kernel_count = is_kernel ? kernel.count : 0;
    sample->user = user.items;
    sample->user_count = user.count;
    sample->flags |= is_truncated ? SAMPLE_TRUNCATED : 0;

    /* Unless every taken branch was recorded, what ran between two of them is not known. */
    if (branch_count && attr->branch_sample_type & PERF_SAMPLE_BRANCH_ANY)
        return take_branches(record->branches, scratch, sample);
    return 0;
}

void sample_scratch_release(struct sample_scratch *scratch) {
    vector_release(&scratch->addresses);
    vector_release(&scratch->branches);
}
