from pathlib import Path


def seeds(directory):
    Path(directory, "kallsyms").write_text(
        "0000000000031000 A runqueues\nffffffff81000000 T _text\nffffffff81000000 T start\n"
        "ffffffff82000000 d lock\nffffffffc0001000 t work\t[brd]\nffffffffc0003000 b state\t[brd]\n"
        "ffffffffc0100040 t bpf_prog_0123456789abcdef_x\t[bpf]\n")
