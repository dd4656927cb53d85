#include "daemon/reader/decompress.h"

#include <lzma.h>
#include <zstd.h>

#include "common/cleanup.h"

#define SECTION_SIZE_MAX (2 * GIB)
#define SECTION_RATIO_MAX 4096
#define XZ_SIZE_MAX (256 * MIB)
#define XZ_STEP (256 * KIB)

int decompress_zstd(struct cursor packed, uint64_t size, void **bytes) {
    if (size > SECTION_SIZE_MAX || size / SECTION_RATIO_MAX > packed.left)
        return -EFBIG;

    AUTO_FREE void *plain = malloc(size + 1);
    if (!plain)
        return -ENOMEM;
    if (!packed.left || ZSTD_decompress(plain, size, packed.at, packed.left) != size)
        return -ENOEXEC;
    *bytes = TAKE_PTR(plain);
    return 0;
}

int decompress_xz(struct cursor packed, struct buffer *out) {
    CLEANUP(lzma_end) lzma_stream stream = LZMA_STREAM_INIT;
    lzma_ret status = lzma_stream_decoder(&stream, XZ_SIZE_MAX, 0);

    stream.next_in = packed.at;
    stream.avail_in = packed.left;
    while (status == LZMA_OK) {
        if (out->size >= XZ_SIZE_MAX)
            return -EFBIG;
        stream.next_out = buffer_extend(out, XZ_STEP);
        stream.avail_out = XZ_STEP;
        if (!stream.next_out)
            return -ENOMEM;
        status = lzma_code(&stream, LZMA_FINISH);
        buffer_truncate(out, out->size - stream.avail_out);
    }
    return status == LZMA_STREAM_END ? 0 : -ENOEXEC;
}
