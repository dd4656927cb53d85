"""The shipped file, with and without its settings commented out, and rarer syntax."""

import re

from harness import SOURCE


def seeds(directory):
    shipped = (SOURCE / "units/profd.conf").read_text()
    (directory / "shipped").write_text(shipped)
    (directory / "active").write_text(re.sub(r"(?m)^#(?=\w)", "", shipped))
    (directory / "rare").write_bytes(
        b"\xef\xbb\xbf[Daemon]\r\nevent = {a, b}\\\r\n;x\r\n cpu/event=1/\r\nEvent=off-cpu\r\n"
        b"no_locks='yes' # x\rfreq=1 kHz\nmax-memory=1.5 GiB\nPID=1\nSocket=\"/a b\"")
