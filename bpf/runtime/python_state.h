#pragma once

/* How far a walk of CPython's frames has come. */

#include "bpf/runtime/python_layout.h"

/* How much of a string is read at first, from its size on. Most paths need the second. */
#define PYTHON_SHORT_BYTES 64
#define PYTHON_LONG_BYTES 128
#define PYTHON_CALLERS_BYTES 512
#define PYTHON_FRAME_BYTES 80 /* from 3.11 */

struct python_walk {
    __u64 thread_pointer;
    __u64 may_search;
    __u64 interpreter; /* the next to search */
    __u64 thread;
    __u64 frame;
    __u64 cframe;
    __u64 detail; /* for the current frame */
    __u64 file;   /* the last frame's */
    __u64 file_hash;
    __u64 object_bytes; /* how much of the last string was needed, as a guess for the next */
    __u64 image_id;
    __u64 frames_address; /* where `frames` was read from */
    __u64 object[PYTHON_LONG_BYTES / 8];
    __u64 record[PYTHON_STRUCT_BYTES / 8]; /* a thread's state or a frame */
    __u64 code[PYTHON_STRUCT_BYTES / 8];
    __u64 frames[(PYTHON_CALLERS_BYTES + PYTHON_FRAME_BYTES) / 8];
    /* Each has a check of its code object above the stamp. They last from walk to walk. */
    __u64 stamps[256][2];
};
