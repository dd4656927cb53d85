#pragma once

/* Byte counts as people write them. As in systemd, K, KB and KiB all mean 1024. */

#include "common/error.h"

#define SIZE_TEXT_MAX 16

/* Takes `4096`, `512M`, `1 GiB`, `1.5g`. -EINVAL or -ERANGE. */
int size_parse(const char *text, uint64_t *bytes, struct error *error);
/* Writes `512 B`, `1.5 KiB`, `12 MiB` and returns `text`. */
const char *size_format(uint64_t bytes, char text[SIZE_TEXT_MAX]);

/* The machine's memory in whole GiB. */
uint64_t size_of_memory_gib(void);
