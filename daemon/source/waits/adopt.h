#pragma once

#include <stdint.h>

struct bpf_program;

/*
 * Runs the iterator that finds the threads that were stuck before tracing began. It may hang on a
 * process's memory, so after `patience_ns` it is left to go on alone. 0 or a negative errno.
 */
int waits_adopt(const struct bpf_program *iterator, uint64_t patience_ns);
