from pathlib import Path


def seeds(directory):
    Path(directory, "node").write_text("7f00 40 JS:~a x.js:1\n7f20 40 JS:*a x.js:1\n")
    Path(directory, "java").write_text("0x00007f10 0x0000000000000020 void A.b()\r\n")
