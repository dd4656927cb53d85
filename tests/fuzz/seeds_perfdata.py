import struct
import types

import perf_file
from perf_file import PID, Event, PerfFile, padded, words

CODE = types.SimpleNamespace(path="/nonexistent/a", start=0x400000, size=0x1000, offset=0,
                             device=1, inode=2)


def mixed():
    file = PerfFile(
        Event(),
        Event("branches", config=4, fields=perf_file.BRANCH_STACK, branches=perf_file.BRANCH_ANY),
        Event("calls", fields=perf_file.CALLCHAIN | perf_file.BRANCH_STACK,
              branches=perf_file.BRANCH_CALL_STACK),
        Event("group", fields=perf_file.READ, read_format=4 | 8))
    file.list_build_id(CODE.path, bytes(range(8)), with_size=False)
    file.run(CODE)
    file.fork(PID + 1, PID)
    file.side_band(17, struct.pack("<QIHH", 2**64 - 0x10000, 64, 1, 0) + padded("bpf_prog_a"))
    file.side_band(19, words(7) + padded("/a.service"))
    for event in range(len(file.events)):
        file.sample(0x400010, [0x400020], branches=[(0x400030, 0x400010, 5)] * 2, counts=[3, 4],
                    event=event)
        file.end_round()
    file.lost(3)
    return file


def locks():
    file, add = perf_file.lock_recording()
    for time, (event, flags) in enumerate([("begin", 33), ("begin", 32), ("end", 0)]):
        add(event, time, 2**64 - 4096, flags)
    return file


def stack_copy():
    registers, stack = 1 << 12, 1 << 13
    event = Event(fields=registers | stack)
    event.attr = event.attr[:80] + words(0x1c0) + event.attr[88:]
    file = PerfFile(event)
    file.run(CODE)
    file.sample(0x400010)
    state = words(2, 0x7010, 0x7000, 0x400010, 32, 0, 0, 0x7020, 0x400020, 32)
    file.records[-1] = perf_file.record(9, file.records[-1][8:] + state, perf_file.USER)
    return file


def seeds(directory):
    files = {"mixed": mixed(), "locks": locks(), "stack": stack_copy()}
    for kind in perf_file.COMPRESSED, perf_file.COMPRESSED2:
        files[f"zstd{kind}"] = mixed()
        files[f"zstd{kind}"].compress(kind)
    for name, file in files.items():
        (directory / f"{name}.file").write_bytes(file.as_file())
        (directory / f"{name}.pipe").write_bytes(file.as_pipe())
