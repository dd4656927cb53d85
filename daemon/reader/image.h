#pragma once

/* An ELF file in memory. */

#include <gelf.h>

#include "bpf/architecture.h"
#include "common/cleanup.h"
#include "common/cursor.h"
#include "common/error.h"
#include "common/vector.h"
#include "daemon/formats/facts.h"

struct image {
    uint8_t *bytes;
    size_t size;
    bool mapped;
    Elf *elf;
    GElf_Ehdr header;
    enum architecture_id architecture; /* unless FACTS_FOREIGN */
    size_t names_section;
    struct facts facts;
    uint64_t eh_frame_hdr_address; /* 0: none */
    bool has_interpreter;
    VECTOR(void *) inflated; /* contents of sections that libelf cannot decompress itself */
};

struct section {
    Elf_Scn *handle;
    GElf_Shdr header;
    const char *name;
};

/* The descriptor may be closed afterwards. -ENOEXEC if it is not a usable ELF file. */
int image_map(int fd, uint64_t size, struct image **image, struct error *error);
/* Takes over `bytes`, from malloc(), even on failure. */
int image_adopt(void *bytes, size_t size, struct image **image, struct error *error);
void image_free(struct image *image);
DEFINE_CLEANUP(struct image *, image_free)

/* Steps to the next section that has contents. Start from a zeroed `section`. */
bool image_next_section(const struct image *image, struct section *section);
bool image_find_section(const struct image *image, const char *name, struct section *section);
/* Decompresses a section in place, if it is compressed. */
int image_inflate_section(struct image *image, struct section *section);

/* A section's bytes. Empty if it lies outside the file. */
struct cursor section_contents(const struct section *section);
/* The bytes from an address to the end of its segment. Empty if the file has none there. */
struct cursor image_at_address(const struct image *image, uint64_t address);
/*
 * Keeps a pass over a large file from making all of it resident. Call it now and then with where
 * the pass is; `scanned` starts as NULL.
 */
void image_follow_scan(const struct image *image, const uint8_t *at, const uint8_t **scanned);

#define IMAGE_FOREACH_SECTION(variable, image)                                                     \
    for (struct section variable = {0}; image_next_section((image), &(variable));)
