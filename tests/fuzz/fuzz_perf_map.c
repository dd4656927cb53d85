#include "daemon/binary/jit.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    CLEANUP(symbols_builder_release) struct symbols_builder builder = {0};
    CLEANUP(buffer_release) struct buffer table = {0};
    struct symbols symbols;

    if (jit_parse((const char *)data, size, &builder) < 0 ||
        symbols_builder_write(&builder, &table) < 0 ||
        symbols_open(&symbols, table.bytes, table.size) < 0)
        abort();
    for (size_t i = 0; i < symbols_count(&symbols, SYMBOL_CODE); i++)
        if (strchr(symbols_at(&symbols, SYMBOL_CODE, i).name, '\n'))
            abort();
    return 0;
}
