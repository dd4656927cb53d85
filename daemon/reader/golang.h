#pragma once

#include "daemon/reader/image.h"

/* The functions in the table that Go 1.18 and later keep for tracebacks, which strip leaves in. */
struct golang_walk {
    struct cursor entries;
    struct cursor functions;
    struct cursor names;
    uint64_t text_address;
};

struct golang_function {
    const char *name;
    uint64_t address;
    uint64_t size;
};

/* The walk is empty if the file has no such table. */
struct golang_walk golang_walk_over(const struct image *image);
bool golang_next(struct golang_walk *walk, struct golang_function *function);
