#pragma once

#include "daemon/reader/decoder.h"
#include "daemon/reader/frame_model.h"
#include "daemon/reader/plt.h"

/* As in struct instruction_set, for 64-bit and for 32-bit code. */
void x86_decode(struct decoder *decoder, struct cursor code, uint64_t address,
                struct decoded *decoded);
bool x86_execute(const struct decoder *decoder, struct frame_model *model);
size_t x86_inert_size(struct cursor code, size_t limit, const struct frame_model *model);
bool x86_is_padding(struct cursor code);
bool x86_is_push(struct cursor code);
bool x86_plt_next(struct plt_walk *walk, struct plt_stub *stub);
