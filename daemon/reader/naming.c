/*
 * Every source of names gives candidates. At each address the most public one is kept, by an order
 * that does not depend on where it came from, so a function keeps its name when a debug file turns
 * up. A name never covers bytes that its size, or its unwind entry, does not claim, except where a
 * full symbol table shows that nothing else starts in between.
 */

#include "daemon/reader/naming.h"

#include "daemon/formats/symbols.h"
#include "daemon/reader/cfi.h"
#include "daemon/reader/decompress.h"
#include "daemon/reader/demangle.h"
#include "daemon/reader/golang.h"
#include "daemon/reader/instruction_set.h"
#include "daemon/reader/v8_builtins.h"

#define VERSION_HIDDEN 0x8000

/* Reasons to prefer another name at the same address, the strongest first. */
enum {
    FLAW_NAMELESS = 1 << 13,
    FLAW_NOT_FROM_GO = 1 << 12, /* whose table strip leaves in, and whose tools use its names */
    FLAW_LABEL = 1 << 11,
    FLAW_SIZELESS = 1 << 10,
    FLAW_LOCAL = 1 << 9,
    FLAW_OLD_VERSION = 1 << 8,
    FLAW_UNDERSCORE = 1 << 1, /* for each leading one */
    FLAW_WEAK = 1 << 0,
};

enum {
    RANK_BOUNDS,
    RANK_NAMED
};

struct candidate {
    const char *name;
    uint64_t address;
    uint64_t size;
    uint64_t reach; /* how far it may extend if it has no size: its section's end, or 0 */
    uint32_t flaws;
};

typedef VECTOR(struct candidate) candidate_vector;

/* A GOT slot, and whose address it holds. */
struct slot {
    uint64_t address;
    const char *name;
};

struct naming {
    const struct image *image;
    candidate_vector candidates[SYMBOL_SPACE_COUNT];
    VECTOR(struct slot) slots;
    VECTOR(const char *) lazy_names; /* by position in .rela.plt */
    struct symbols_builder builder;
    struct buffer name;
    bool failed;
};

static void add_candidate(struct naming *naming, enum symbol_space space,
                          struct candidate candidate) {
    naming->failed |= vector_push(&naming->candidates[space], candidate) < 0;
}

static uint32_t flaws_of(const GElf_Sym *symbol, const char *name, bool hidden_version) {
    const char *version = strchr(name, '@');
    int binding = GELF_ST_BIND(symbol->st_info);

    return FLAW_NOT_FROM_GO |
           (GELF_ST_TYPE(symbol->st_info) == STT_NOTYPE && !symbol->st_size ? FLAW_LABEL : 0) |
           (symbol->st_size ? 0 : FLAW_SIZELESS) | (binding == STB_LOCAL ? FLAW_LOCAL : 0) |
           (hidden_version || (version && version[1] != '@') ? FLAW_OLD_VERSION : 0) |
           MIN(strspn(name, "_"), 100) * FLAW_UNDERSCORE | (binding == STB_WEAK ? FLAW_WEAK : 0);
}

static void add_symbol(struct naming *naming, const struct image *from, const GElf_Sym *symbol,
                       struct candidate candidate, bool is_complete) {
    int type = GELF_ST_TYPE(symbol->st_info);
    GElf_Shdr home;

    if (!gelf_getshdr(elf_getscn(from->elf, symbol->st_shndx), &home) ||
        !(home.sh_flags & SHF_ALLOC))
        return;
    if (type == STT_OBJECT && candidate.size) {
        add_candidate(naming, SYMBOL_DATA, candidate);
        return;
    }

    bool is_function = type == STT_FUNC || type == STT_GNU_IFUNC;
    bool may_be_function = type == STT_NOTYPE && home.sh_flags & SHF_EXECINSTR &&
                           (candidate.size || (is_complete && !(candidate.flaws & FLAW_LOCAL)));
    if (is_complete)
        candidate.reach = home.sh_addr + home.sh_size;
    if (is_function || may_be_function)
        add_candidate(naming, SYMBOL_CODE, candidate);
}

static void add_table(struct naming *naming, const struct image *from, const struct section *table,
                      bool is_complete) {
    Elf_Data *symbols = elf_getdata(table->handle, NULL);
    struct cursor versions = {0};
    struct section section;
    GElf_Sym symbol;

    if (table->header.sh_type == SHT_DYNSYM && image_find_section(from, ".gnu.version", &section))
        versions = section_contents(&section);
    for (int i = 0; gelf_getsym(symbols, i, &symbol); i++) {
        bool hidden = cursor_u16(&versions) & VERSION_HIDDEN;
        const char *name = elf_strptr(from->elf, table->header.sh_link, symbol.st_name);

        if (!name || !*name || symbol.st_shndx == SHN_UNDEF || symbol.st_shndx >= SHN_LORESERVE)
            continue;

        struct candidate candidate = {name, symbol.st_value, symbol.st_size, 0,
                                      flaws_of(&symbol, name, hidden)};
        add_symbol(naming, from, &symbol, candidate, is_complete);
    }
}

/* `strip -x` keeps .symtab, but takes the local functions out of it. */
static bool has_locals(const struct section *table) {
    Elf_Data *symbols = elf_getdata(table->handle, NULL);
    GElf_Sym symbol;

    for (int i = 1; gelf_getsym(symbols, i, &symbol); i++)
        if (GELF_ST_BIND(symbol.st_info) == STB_LOCAL &&
            GELF_ST_TYPE(symbol.st_info) != STT_SECTION)
            return true;
    return false;
}

static void add_tables(struct naming *naming, const struct image *from) {
    if (!from)
        return;
    IMAGE_FOREACH_SECTION(section, from) {
        if (section.header.sh_type == SHT_SYMTAB)
            add_table(naming, from, &section, has_locals(&section));
        else if (section.header.sh_type == SHT_DYNSYM)
            add_table(naming, from, &section, false);
    }
}

/* MiniDebugInfo: an xz-compressed ELF file with the symbols that .dynsym lacks. NULL if unusable.
 */
static struct image *open_embedded(const struct image *image) {
    CLEANUP(buffer_release) struct buffer plain = {0};
    struct image *embedded = NULL;
    struct section section;

    if (!image_find_section(image, ".gnu_debugdata", &section) ||
        decompress_xz(section_contents(&section), &plain) < 0)
        return NULL;

    size_t size = plain.size;
    void *bytes = buffer_take(&plain);
    return bytes && image_adopt(bytes, size, &embedded, NULL) == 0 ? embedded : NULL;
}

static int add_golang_functions(struct naming *naming) {
    struct golang_function function;
    struct golang table;
    int result = golang_open(naming->image, &table);

    for (size_t i = 0; result == 0 && i < table.function_count; i++) {
        if (!golang_function_at(&table, i, &function))
            return -ENOEXEC;
        add_candidate(naming, SYMBOL_CODE,
                      (struct candidate){function.name, function.address, function.size, 0,
                                         *function.name ? 0 : FLAW_NAMELESS});
    }
    return result;
}

/* The names stay in `builtins`. A file's symbols call them the same. */
static void add_v8_builtins(struct naming *naming, struct v8_builtins *builtins) {
    naming->failed |= v8_builtins_find(naming->image, builtins) < 0;
    VECTOR_FOREACH (builtin, &builtins->all)
        add_candidate(naming, SYMBOL_CODE,
                      (struct candidate){.name = builtins->names.bytes + builtin->name,
                                         .address = builtin->address,
                                         .size = builtin->size});
}

static void add_unnamed_functions(struct naming *naming) {
    struct cfi_walk unwind = cfi_walk_over(cfi_find_eh_frame(naming->image));

    while (cfi_next(&unwind)) {
        struct candidate bounds = {"", unwind.function.start, unwind.function.size, 0,
                                   FLAW_NAMELESS};

        /* A signal trampoline's entry starts a byte early, for unwinders that look up ip - 1. */
        if (unwind.function.common.is_signal_frame && bounds.address % 16 == 15) {
            bounds.address++;
            bounds.size--;
        }
        add_candidate(naming, SYMBOL_CODE, bounds);
    }
}

static int compare_candidates(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;

    return COMPARE(a->address, b->address)
               ?: COMPARE(a->flaws, b->flaws)
               ?: COMPARE(strcspn(a->name, "@"), strcspn(b->name, "@")) ?: strcmp(a->name, b->name);
}

/* Leaves one candidate for each address, in order. */
static void choose(candidate_vector *candidates) {
    size_t count = 0;

    vector_sort(candidates, compare_candidates);
    VECTOR_FOREACH (candidate, candidates) {
        struct candidate *chosen = count ? &candidates->items[count - 1] : NULL;

        if (!chosen || chosen->address != candidate->address) {
            candidates->items[count++] = *candidate;
            continue;
        }
        chosen->size = chosen->size ?: candidate->size;
        chosen->reach = MAX(chosen->reach, candidate->reach);
    }
    candidates->count = count;
}

/* Assembly often has no sizes. Inside something that has one, a symbol without is a mere label. */
static void size_the_rest(candidate_vector *functions) {
    uint64_t covered_to = 0;

    for (size_t i = 0; i < functions->count; i++) {
        struct candidate *function = &functions->items[i];
        uint64_t next = i + 1 < functions->count ? function[1].address : UINT64_MAX;

        if (!function->size && function->address >= covered_to &&
            function->reach > function->address)
            function->size = MIN(function->reach, next) - function->address;
        covered_to = MAX(covered_to, function->address + function->size);
    }
}

static void publish(struct naming *naming, enum symbol_space space, struct symbol symbol,
                    const char *suffix, uint32_t rank) {
    if (!symbol.size ||
        (space == SYMBOL_CODE &&
         !facts_address_to_offset(&naming->image->facts, symbol.start, &symbol.start)))
        return;
    naming->failed |= naming->builder.strings.size > FLAT_SIZE_MAX;
    if (naming->failed)
        return;
    buffer_truncate(&naming->name, 0);
    demangle_append(&naming->name, symbol.name);
    buffer_append_text(&naming->name, suffix);
    symbol.name = buffer_text(&naming->name);
    naming->failed |=
        naming->name.failed || symbols_builder_add(&naming->builder, space, &symbol, rank) < 0;
}

static int compare_slots(const void *left, const void *right) {
    const struct slot *a = left, *b = right;

    return COMPARE(a->address, b->address);
}

static int compare_addresses(const void *left, const void *right) {
    const struct candidate *a = left, *b = right;

    return COMPARE(a->address, b->address);
}

static const char *function_name(const struct naming *naming, uint64_t address) {
    const candidate_vector *functions = &naming->candidates[SYMBOL_CODE];
    const struct candidate *found =
        functions->count ? bsearch(&(struct candidate){.address = address}, functions->items,
                                   functions->count, sizeof(*found), compare_addresses)
                         : NULL;

    return found ? found->name : NULL;
}

static void add_slots(struct naming *naming, const struct section *relocations) {
    const struct instruction_set *set = instruction_set_get(naming->image->architecture);
    Elf *elf = naming->image->elf;
    Elf_Scn *table = elf_getscn(elf, relocations->header.sh_link);
    Elf_Data *symbols = elf_getdata(table, NULL);
    bool is_lazy = strcmp(relocations->name, ".rela.plt") == 0;
    Elf64_Rela relocation;
    GElf_Shdr header;
    GElf_Sym symbol;
    const uint8_t *scanned = NULL;

    for (struct cursor rest = section_contents(relocations); rest.left;) {
        const char *name = NULL;

        image_follow_scan(naming->image, rest.at, &scanned);
        cursor_copy(&rest, &relocation, sizeof(relocation));
        uint32_t type = ELF64_R_TYPE(relocation.r_info);
        if (type == set->ifunc_relocation)
            name = function_name(naming, relocation.r_addend);
        else if ((type == set->function_relocation || type == set->data_relocation) &&
                 gelf_getshdr(table, &header) &&
                 gelf_getsym(symbols, (int)ELF64_R_SYM(relocation.r_info), &symbol))
            name = elf_strptr(elf, header.sh_link, symbol.st_name);

        if (name && *name)
            naming->failed |=
                vector_push(&naming->slots, (struct slot){relocation.r_offset, name}) < 0;
        if (is_lazy)
            naming->failed |= vector_push(&naming->lazy_names, name) < 0;
    }
}

static const char *stub_name(const struct naming *naming, const struct plt_stub *stub) {
    if (stub->is_header)
        return NULL;
    if (!stub->slot)
        return stub->pushed_at && stub->relocation < naming->lazy_names.count
                   ? naming->lazy_names.items[stub->relocation]
                   : NULL;

    const struct slot *slot =
        naming->slots.count ? bsearch(&(struct slot){.address = stub->slot}, naming->slots.items,
                                      naming->slots.count, sizeof(*slot), compare_slots)
                            : NULL;
    return slot ? slot->name : NULL;
}

static void publish_linkage(struct naming *naming) {
    const struct instruction_set *set = instruction_set_get(naming->image->architecture);

    IMAGE_FOREACH_SECTION(section, naming->image) {
        if (section.header.sh_type == SHT_RELA && section.header.sh_flags & SHF_ALLOC)
            add_slots(naming, &section);
    }
    vector_sort(&naming->slots, compare_slots);
    VECTOR_FOREACH (slot, &naming->slots)
        publish(naming, SYMBOL_DATA, (struct symbol){slot->name, slot->address, 8}, "@got",
                RANK_NAMED);

    IMAGE_FOREACH_SECTION(section, naming->image) {
        struct plt_stub stub;

        if (!plt_is_section(&section))
            continue;
        for (struct plt_walk walk = plt_walk_over(&section); set->plt_next(&walk, &stub);) {
            const char *name = stub_name(naming, &stub) ?: "";

            publish(naming, SYMBOL_CODE, (struct symbol){name, stub.address, stub.size},
                    *name ? "@plt" : "", *name ? RANK_NAMED : RANK_BOUNDS);
        }
    }
}

int naming_write(const struct image *image, const struct image *debug, struct buffer *out,
                 struct error *error) {
    bool has_symtab = (image->facts.flags | (debug ? debug->facts.flags : 0)) & FACTS_SYMTAB;
    CLEANUP(image_freep) struct image *embedded = has_symtab ? NULL : open_embedded(image);
    CLEANUP(v8_builtins_release) struct v8_builtins builtins = {0};
    struct naming naming = {.image = image};

    if (add_golang_functions(&naming) == -ENOEXEC) {
        vector_release(&naming.candidates[SYMBOL_CODE]);
        if (!has_symtab)
            return error_set(error, -ENOEXEC, "corrupt table of Go functions");
    }
    add_tables(&naming, image);
    add_tables(&naming, debug);
    add_tables(&naming, embedded);
    add_v8_builtins(&naming, &builtins);
    add_unnamed_functions(&naming);
    choose(&naming.candidates[SYMBOL_CODE]);
    choose(&naming.candidates[SYMBOL_DATA]);
    size_the_rest(&naming.candidates[SYMBOL_CODE]);

    /* In order of address, so that a function nested in another wins its own bytes. */
    for (int space = 0; space < SYMBOL_SPACE_COUNT; space++)
        VECTOR_FOREACH (chosen, &naming.candidates[space])
            publish(&naming, space, (struct symbol){chosen->name, chosen->address, chosen->size},
                    "", chosen->flaws & FLAW_NAMELESS ? RANK_BOUNDS : RANK_NAMED);
    if (!(image->facts.flags & FACTS_FOREIGN))
        publish_linkage(&naming);

    for (int space = 0; space < SYMBOL_SPACE_COUNT; space++)
        vector_release(&naming.candidates[space]);
    vector_release(&naming.slots);
    vector_release(&naming.lazy_names);
    buffer_release(&naming.name);

    int result = naming.failed ? -ENOMEM : symbols_builder_write(&naming.builder, out);
    symbols_builder_release(&naming.builder);
    return result;
}
