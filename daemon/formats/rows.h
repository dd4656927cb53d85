#pragma once

/* A file's unwind rows, and the rules that they name. */

#include "bpf/unwind_row.h"
#include "daemon/formats/flat.h"

/* Borrows the table's bytes. Zeroed, it is empty. A damaged table may hold any rule. */
struct rows {
    const struct unwind_row *items;
    size_t count;
    const struct unwind_rule *rules;
    size_t rule_count;
    struct unwind_stamp stamp;
};

int rows_open(struct rows *rows, const void *bytes, size_t size);
int rows_write(const struct rows *rows, struct buffer *out);
/* The rule in force at a file offset, which is a gap where there is none. */
const struct unwind_rule *rows_find(const struct rows *rows, uint64_t offset);
/* The same, and quicker if `hint`, which may hold anything, is left from a search for `offset`. */
const struct unwind_rule *rows_find_again(const struct rows *rows, uint64_t offset, uint32_t *hint);
