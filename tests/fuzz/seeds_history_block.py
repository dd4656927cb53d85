"""The content of each block in the store of format 1."""

import ctypes
import sqlite3
from pathlib import Path

STORE = Path(__file__).parents[1] / "unit" / "history_format_1.sql"


def seeds(directory):
    decompress = ctypes.CDLL("libzstd.so.1").ZSTD_decompress
    decompress.argtypes = [ctypes.c_char_p, ctypes.c_size_t] * 2
    decompress.restype = ctypes.c_size_t
    database = sqlite3.connect(":memory:")
    database.executescript(STORE.read_text())
    content = ctypes.create_string_buffer(1 << 16)
    for number, block in database.execute("SELECT id, bytes FROM payloads"):
        size = decompress(content, len(content), block, len(block))
        assert size < len(content)
        Path(directory, f"block-{number}").write_bytes(content.raw[:size])
