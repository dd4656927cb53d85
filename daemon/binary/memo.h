#pragma once

/* What files were last found to hold, so that each is hashed once. Fixed in size; thread-safe. */

#include <pthread.h>
#include <sys/stat.h>

#include "daemon/binary/digest.h"

#define MEMO_SETS 512
#define MEMO_WAYS 4

struct memo {
    uint64_t key;
    uint64_t seen_ns;    /* CLOCK_MONOTONIC: the file held this content then */
    uint64_t changed_ns; /* and had held it since then */
    struct digest content;
    struct digest stamp;
};

struct memos {
    pthread_mutex_t lock;
    struct memo sets[MEMO_SETS][MEMO_WAYS];
};

/* A digest of the device, inode, owner, size and times of change. */
struct digest file_stamp(const struct stat *status);

/* A FUSE server chooses its inode numbers, so it must not be able to aim at a key. */
uint64_t memo_key_of(const char *purpose, uint64_t a, uint64_t b, uint64_t c);

bool memos_find(struct memos *memos, uint64_t key, struct memo *memo);
void memos_put(struct memos *memos, const struct memo *memo);
