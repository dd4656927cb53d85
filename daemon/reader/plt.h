#pragma once

/* The stubs through which code calls other libraries, in the layouts of ld, gold, lld and mold. */

#include "daemon/reader/image.h"

struct plt_stub {
    uint64_t address;
    uint64_t size;
    uint64_t slot;       /* the address of the GOT slot that it jumps through, or 0 */
    uint64_t pushed_at;  /* how far into the stub its push is done, or 0 */
    uint32_t relocation; /* the position in .rela.plt that it pushes */
    bool is_header;
};

struct plt_walk {
    struct cursor rest;
    uint64_t address;
    uint64_t stride;
};

bool plt_is_section(const struct section *section);
struct plt_walk plt_walk_over(const struct section *section);
bool plt_next(struct plt_walk *walk, struct plt_stub *stub);

/* Whether a relocation of this type fills a GOT slot with a symbol's address, or an ifunc's. */
bool plt_relocation_is_symbol(uint32_t type);
bool plt_relocation_is_ifunc(uint32_t type);
