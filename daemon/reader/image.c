#include "daemon/reader/image.h"

#include <sys/mman.h>

#include "daemon/reader/decompress.h"

#define SCAN_RESIDENT_BYTES (2 * MIB)
#define COMPRESSION_ZSTD 2 /* ELFCOMPRESS_ZSTD, which older headers lack */

bool image_next_section(const struct image *image, struct section *section) {
    while ((section->handle = elf_nextscn(image->elf, section->handle))) {
        if (!gelf_getshdr(section->handle, &section->header) ||
            section->header.sh_type == SHT_NOBITS)
            continue;
        section->name = elf_strptr(image->elf, image->names_section, section->header.sh_name) ?: "";
        return true;
    }
    return false;
}

bool image_find_section(const struct image *image, const char *name, struct section *section) {
    IMAGE_FOREACH_SECTION(candidate, image) {
        if (strcmp(candidate.name, name) == 0) {
            *section = candidate;
            return true;
        }
    }
    return false;
}

struct cursor section_contents(const struct section *section) {
    Elf_Data *data = elf_getdata(section->handle, NULL);

    return data && data->d_buf ? cursor_over(data->d_buf, data->d_size) : cursor_over(NULL, 0);
}

struct cursor image_at_address(const struct image *image, uint64_t address) {
    for (size_t i = 0; i < image->facts.segment_count; i++) {
        const struct facts_segment *segment = &image->facts.segments[i];
        struct cursor file = cursor_over(image->bytes, image->size);

        if (address < segment->address || address - segment->address >= segment->file_size)
            continue;
        cursor_bytes(&file, segment->offset);
        file.left = MIN(file.left, segment->file_size);
        cursor_bytes(&file, address - segment->address);
        return file;
    }
    return cursor_over(NULL, 0);
}

void image_follow_scan(const struct image *image, const uint8_t *at, const uint8_t **scanned) {
    uintptr_t from = (uintptr_t)*scanned - (uintptr_t)image->bytes;
    uintptr_t to = (uintptr_t)at - (uintptr_t)image->bytes;

    if (*scanned && to - from < SCAN_RESIDENT_BYTES)
        return;
    *scanned = at;
    /* What follows the section headers may have been edited. */
    if (!image->mapped || from > to || to > MIN(image->size, image->header.e_shoff ?: UINT64_MAX))
        return;
    from -= from % getpagesize();
    madvise(image->bytes + from, to - to % getpagesize() - from, MADV_DONTNEED);
}

int image_inflate_section(struct image *image, struct section *section) {
    AUTO_FREE void *inflated = NULL;
    GElf_Chdr compression;

    if (!(section->header.sh_flags & SHF_COMPRESSED))
        return 0;
    if (!gelf_getchdr(section->handle, &compression))
        return -ENOEXEC;
    if (compression.ch_type != COMPRESSION_ZSTD) {
        if (elf_compress(section->handle, 0, 0) < 0)
            return -ENOEXEC;
        return gelf_getshdr(section->handle, &section->header) ? 0 : -ENOEXEC;
    }

    struct cursor packed = section_contents(section);
    cursor_bytes(&packed, gelf_fsize(image->elf, ELF_T_CHDR, 1, EV_CURRENT));
    int result = decompress_zstd(packed, compression.ch_size, &inflated);
    if (result < 0)
        return result;
    if (vector_push(&image->inflated, inflated) < 0)
        return -ENOMEM;

    Elf_Data *data = elf_getdata(section->handle, NULL);
    data->d_buf = TAKE_PTR(inflated);
    data->d_size = section->header.sh_size = compression.ch_size;
    data->d_type = ELF_T_BYTE;
    section->header.sh_flags &= ~(GElf_Xword)SHF_COMPRESSED;
    return gelf_update_shdr(section->handle, &section->header) ? 0 : -ENOEXEC;
}

static void set_build_id(struct facts_build_id *id, struct cursor bytes) {
    if (bytes.left > sizeof(id->bytes))
        return;
    id->size = bytes.left;
    cursor_copy(&bytes, id->bytes, id->size);
}

static void read_notes(struct facts *facts, struct cursor notes, uint64_t alignment) {
    alignment = alignment == 8 ? 8 : 4;
    while (notes.left) {
        uint64_t name_size = cursor_u32(&notes), size = cursor_u32(&notes);
        uint32_t type = cursor_u32(&notes);
        const char *name = cursor_bytes(&notes, ALIGN_UP(12 + name_size, alignment) - 12);
        struct cursor contents = cursor_split(&notes, size);

        if (notes.failed)
            return;
        if (name_size == 4 && memcmp(name, "GNU", 4) == 0 && type == NT_GNU_BUILD_ID)
            set_build_id(&facts->build_id, contents);
        if (name_size >= 3 && memcmp(name, "Go", 3) == 0)
            facts->flags |= FACTS_GO;
        cursor_bytes(&notes, ALIGN_UP(size, alignment) - size);
    }
}

static void read_segments(struct image *image) {
    struct facts *facts = &image->facts;
    GElf_Phdr header;

    for (int i = 0; gelf_getphdr(image->elf, i, &header); i++) {
        struct cursor file = cursor_over(image->bytes, image->size);

        cursor_bytes(&file, header.p_offset);
        if (header.p_type == PT_LOAD && facts->segment_count < FACTS_SEGMENTS_MAX) {
            facts->segments[facts->segment_count++] = (struct facts_segment){
                header.p_vaddr, header.p_offset, header.p_filesz, header.p_memsz, header.p_flags};
            if (header.p_flags & PF_X && header.p_filesz)
                facts->flags |= FACTS_CODE;
        } else if (header.p_type == PT_NOTE) {
            read_notes(facts, cursor_split(&file, header.p_filesz), header.p_align);
        } else if (header.p_type == PT_GNU_EH_FRAME && header.p_filesz) {
            image->eh_frame_hdr_address = header.p_vaddr;
            facts->flags |= FACTS_EH_FRAME;
        } else if (header.p_type == PT_INTERP) {
            image->has_interpreter = true;
        }
    }
}

static void read_debuglink(struct facts *facts, struct cursor link) {
    const char *name = cursor_string(&link);
    size_t size = strlen(name) + 1;

    cursor_bytes(&link, ALIGN_UP(size, 4) - size);
    facts->debuglink_crc = cursor_u32(&link);
    if (!link.failed && size <= sizeof(facts->debuglink) && !strchr(name, '/'))
        memcpy(facts->debuglink, name, size);
}

static void read_altlink(struct facts *facts, struct cursor link) {
    const char *path = cursor_string(&link);
    size_t size = strlen(path) + 1;

    if (link.failed || size > sizeof(facts->altlink))
        return;
    memcpy(facts->altlink, path, size);
    set_build_id(&facts->altlink_build_id, link);
}

static void read_sections(struct image *image) {
    static const struct {
        const char *name;
        uint32_t flag;
    } telling[] = {
        {".symtab", FACTS_SYMTAB},     {".debug_line", FACTS_DWARF}, {".zdebug_line", FACTS_DWARF},
        {".eh_frame", FACTS_EH_FRAME}, {".go.buildinfo", FACTS_GO},
    };
    struct facts *facts = &image->facts;
    bool has_sections = false, has_code = false;

    IMAGE_FOREACH_SECTION(section, image) {
        has_sections = true;
        if (section.header.sh_offset > image->size ||
            section.header.sh_size > image->size - section.header.sh_offset)
            facts->flags |= FACTS_DAMAGED;
        has_code |= (section.header.sh_flags & SHF_EXECINSTR) != 0;
        for (size_t i = 0; i < ARRAY_SIZE(telling); i++)
            if (strcmp(section.name, telling[i].name) == 0)
                facts->flags |= telling[i].flag;

        if (section.header.sh_type == SHT_NOTE)
            read_notes(facts, section_contents(&section), section.header.sh_addralign);
        else if (strcmp(section.name, ".gnu_debuglink") == 0)
            read_debuglink(facts, section_contents(&section));
        else if (strcmp(section.name, ".gnu_debugaltlink") == 0)
            read_altlink(facts, section_contents(&section));
    }
    if (!has_sections && image->header.e_shoff)
        facts->flags |= FACTS_DAMAGED;
    /* Some strippers leave the program headers of a debug file as they were. */
    if (has_sections && !has_code)
        facts->flags &= ~FACTS_CODE;
}

static void find_architecture(struct image *image) {
    for (image->architecture = 0; image->architecture < ARCHITECTURE_COUNT; image->architecture++) {
        const struct architecture *row = architecture_get(image->architecture);

        if (row->machine == image->header.e_machine &&
            row->word_size == gelf_fsize(image->elf, ELF_T_ADDR, 1, EV_CURRENT))
            return;
    }
    image->facts.flags |= FACTS_FOREIGN;
}

static int parse(struct image *image, struct error *error) {
    if (image->size < sizeof(Elf64_Ehdr) || memcmp(image->bytes, ELFMAG, SELFMAG) != 0)
        return error_set(error, -ENOEXEC, "not an ELF file");
    if (image->bytes[EI_DATA] != ELFDATA2LSB)
        return error_set(error, -ENOEXEC, "not a little-endian ELF file");

    elf_version(EV_CURRENT);
    image->elf = elf_memory((char *)image->bytes, image->size);
    if (!image->elf || !gelf_getehdr(image->elf, &image->header))
        return error_set(error, -ENOEXEC, "corrupt ELF header: %s", elf_errmsg(-1));
    if (elf_getshdrstrndx(image->elf, &image->names_section) < 0)
        image->names_section = SHN_UNDEF;

    find_architecture(image);
    read_segments(image);
    read_sections(image);
    /* A kernel is linked into the upper half of the address space, with `_text` at its start. */
    if (image->facts.segment_count && image->facts.segments[0].address >> 63)
        image->facts.text_address = image->facts.segments[0].address;
    if (!image->facts.segment_count && !elf_nextscn(image->elf, NULL))
        return error_set(error, -ENOEXEC, "truncated or corrupt ELF file: it has no segments");
    return 0;
}

/*
 * libelf edits section headers where they lie. Making only those pages writable keeps a file of
 * any size from counting against the limit on the process's data.
 */
static int unprotect_section_headers(struct image *image) {
    struct cursor file = cursor_over(image->bytes, image->size);
    bool wide = image->size > EI_CLASS && image->bytes[EI_CLASS] == ELFCLASS64;

    cursor_bytes(&file, wide ? offsetof(Elf64_Ehdr, e_shoff) : offsetof(Elf32_Ehdr, e_shoff));
    uint64_t offset = wide ? cursor_u64(&file) : cursor_u32(&file);
    if (!offset || offset >= image->size)
        return 0;

    offset -= offset % getpagesize();
    size_t size = MIN(image->size - offset, 64 * MIB);
    return mprotect(image->bytes + offset, size, PROT_READ | PROT_WRITE) < 0 ? -errno : 0;
}

int image_map(int fd, uint64_t size, struct image **image, struct error *error) {
    CLEANUP(image_freep) struct image *made = calloc(1, sizeof(*made));

    if (!size)
        return error_set(error, -ENOEXEC, "the file is empty");

    void *bytes = made ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0) : MAP_FAILED;
    if (bytes == MAP_FAILED)
        return error_set(error, -errno, "cannot map the file: %m");
    *made = (struct image){.bytes = bytes, .size = size, .mapped = true};

    int result = unprotect_section_headers(made);
    if (result == 0)
        result = parse(made, error);
    if (result == 0)
        *image = TAKE_PTR(made);
    return result;
}

int image_adopt(void *bytes, size_t size, struct image **image, struct error *error) {
    CLEANUP(image_freep) struct image *made = calloc(1, sizeof(*made));

    if (!made) {
        free(bytes);
        return -ENOMEM;
    }
    *made = (struct image){.bytes = bytes, .size = size};

    int result = parse(made, error);
    if (result == 0)
        *image = TAKE_PTR(made);
    return result;
}

void image_free(struct image *image) {
    if (!image)
        return;
    elf_end(image->elf);
    VECTOR_FOREACH (contents, &image->inflated)
        free(*contents);
    vector_release(&image->inflated);
    if (image->mapped)
        munmap(image->bytes, image->size);
    else
        free(image->bytes);
    free(image);
}
