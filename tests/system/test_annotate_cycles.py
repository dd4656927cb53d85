"""Cycles and IPC from branch stacks, against perf, on a recording that is made up here."""

import json
import random
import re
import struct

import pytest

import binutils
import images

PID, LOAD_ADDRESS, DEPTH = 4242, 0x555500000000, 16
RECORD_MMAP, RECORD_COMM, RECORD_SAMPLE, MISC_USER = 1, 3, 9, 2
SAMPLE_TYPE = 1 << 0 | 1 << 1 | 1 << 8 | 1 << 11  # ip, tid, period, branch stack
BRANCH_USER_ANY = 1 << 0 | 1 << 3
FEATURE_ARCH, FEATURE_BRANCH_STACK = 6, 15


def record(kind, body):
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, MISC_USER, 8 + len(body)) + body


def write_recording(path, program, stacks):
    """`stacks` are lists of (from, to, cycles), newest first, at the program's own addresses."""
    data = record(RECORD_COMM, struct.pack("<II", PID, PID) + b"annotated\0")
    data += record(RECORD_MMAP, struct.pack("<IIQQQ", PID, PID, LOAD_ADDRESS + 0x1000, 0x1000,
                                            0x1000) + bytes(program) + b"\0")
    for stack in stacks:
        body = struct.pack("<QIIQQ", LOAD_ADDRESS + stack[0][0], PID, PID, 1000, len(stack))
        for source, target, cycles in stack:
            body += struct.pack("<QQQ", LOAD_ADDRESS + source, LOAD_ADDRESS + target, cycles << 4)
        data += record(RECORD_SAMPLE, body)

    attribute = struct.pack("<IIQQQ40xQ", 0, 112, 0, 1000, SAMPLE_TYPE, BRANCH_USER_ANY)
    attribute = attribute.ljust(112 + 16, b"\0")
    start = 104 + len(attribute)
    header = struct.pack("<8s8QQ24x", b"PERFILE2", 104, len(attribute), 104, len(attribute), start,
                         len(data), 0, 0, 1 << FEATURE_ARCH | 1 << FEATURE_BRANCH_STACK)
    arch, end = struct.pack("<I64s", 64, b"x86_64"), start + len(data) + 32
    features = struct.pack("<4Q", end, len(arch), end + len(arch), 0) + arch
    path.write_bytes(header + attribute + data + features)


def taken_branches(code, chance):
    """Walks the function's loop for ever, taking each forward branch that it meets at random."""
    addresses = list(code)
    jumps = {address: int(text.split()[1], 16) for address, text in code.items()
             if text.startswith("j")}
    back = max(address for address, target in jumps.items() if target < address)
    at = jumps[back]
    while True:
        if at == back or (jumps.get(at, 0) in range(at, back + 1) and chance.random() < 0.6):
            yield at, jumps[at], chance.randrange(2, 9) + at % 23
            at = jumps[at]
        else:
            at = addresses[addresses.index(at) + 1]


@pytest.fixture(scope="module")
def recorded(programs, tmp_path_factory):
    """The function's code, the runs between its branches, the recording and profd's annotation."""
    program = programs.compile("annotated.c", "-O0")
    code = binutils.instructions(program, *binutils.symbols(program)["hot"])
    branches = taken_branches(code, random.Random(5))
    stacks = [[next(branches) for _ in range(DEPTH)][::-1] for _ in range(200)]
    runs = {(older[1], newer[0]) for stack in stacks for newer, older in zip(stack, stack[1:])}
    path = tmp_path_factory.mktemp("branches") / "perf.data"
    write_recording(path, program, stacks)
    result = json.loads(programs.run_profctl("-i", path, "--json", "annotate").stdout)
    return code, runs, path, result


def test_cycles_and_ipc_equal_perfs(programs, recorded):
    """Debian 12's perf 6.1 crashes on branch stacks with cycles, so the judge is perf 6.12."""
    _, _, path, result = recorded
    theirs = binutils.run(*images.debian13_command("perf"), "annotate", "--stdio2",
                          "-i", path, "hot", env={"HOME": path.parent, "PATH": "/usr/bin:/bin"})
    blocks = re.findall(r" (\d+\.\d\d) +(\d+) +[↑↓] j", theirs)
    assert len(blocks) == 2
    assert [(f"{one['ipc']:.2f}", str(one["cycles"])) for one in result["instructions"]
            if "cycles" in one] == blocks
    assert f"Average IPC: {result['ipc']:.2f}," in theirs

    ours = programs.run_profctl("-i", path, "annotate").stdout
    assert re.findall(r" (\d+\.\d\d) +(\d+) [:│]", ours) == blocks
    assert f"Average IPC: {result['ipc']:.2f}, IPC coverage: {result['ipc_coverage']:.2f}%" in ours


def test_coverage_is_the_share_of_instructions_in_timed_runs(recorded):
    """perf 6.12 cannot judge this: it gives an IPC only to the branch that ends each run."""
    code, runs, _, result = recorded
    covered = [address for address in code if any(first <= address <= last for first, last in runs)]
    assert [int(one["address"], 16) for one in result["instructions"] if "ipc" in one] == covered
    assert result["ipc_coverage"] == pytest.approx(100 * len(covered) / len(code), abs=0.01)
