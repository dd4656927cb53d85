#include "daemon/source/perfdata/stream.h"

#include <stdlib.h>
#include <string.h>

#define BLOCK_SIZE (256 * KIB)
#define MIN_ROOM (16 * KIB)

struct block {
    struct stream *stream;
    struct block *next_spare;
    size_t references;
    uint8_t bytes[BLOCK_SIZE];
};

struct block *stream_hold(struct stream *stream) {
    stream->block->references++;
    return stream->block;
}

void block_release(struct block *block) {
    if (!block || --block->references)
        return;
    block->next_spare = block->stream->spare;
    block->stream->spare = block;
}

static size_t stream_room_size(const struct stream *stream) {
    return stream->block ? stream->block->bytes + BLOCK_SIZE - (stream->at + stream->left) : 0;
}

uint8_t *stream_room(struct stream *stream, size_t *size) {
    if (stream_room_size(stream) < MIN_ROOM) {
        struct block *block = stream->spare;

        if (block)
            stream->spare = block->next_spare;
        else if (!(block = malloc(sizeof(*block))))
            return NULL;
        block->stream = stream;
        block->references = 1;
        if (stream->left)
            memcpy(block->bytes, stream->at, stream->left);
        block_release(stream->block);
        stream->block = block;
        stream->at = block->bytes;
    }
    *size = stream_room_size(stream);
    return (uint8_t *)stream->at + stream->left;
}

void stream_release(struct stream *stream) {
    block_release(stream->block);
    while (stream->spare) {
        struct block *next = stream->spare->next_spare;

        free(stream->spare);
        stream->spare = next;
    }
    *stream = (struct stream){0};
}
