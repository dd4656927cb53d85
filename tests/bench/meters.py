"""What a process costs, as the kernel tells it."""

import contextlib
import ctypes
import os
import re
import subprocess
import time
from collections import namedtuple
from pathlib import Path

MB = 1e6
SYS_BPF, BPF_ENABLE_STATS = 321, 32
BPF_PROG_TYPE_PERF_EVENT = 7
Cost = namedtuple("Cost", "wall cpu peak_bytes")
libc = ctypes.CDLL(None, use_errno=True)


def show(measure, value, target=""):
    print(f"  {measure:<62}{value:>14}  {target and 'target: ' + target}", flush=True)


def cost_of(*command, **options):
    """Wall and CPU seconds and peak memory of a command and the children that it waits for."""
    started = time.perf_counter()
    # A child's peak starts from its parent's size, so a small program does the forking.
    process = subprocess.Popen(["/usr/bin/time", "-f", "\n%M", *map(str, command)],
                               stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = status
    assert status == 0, (command, errors)
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime,
                int(errors.split()[-1]) * 1024)


def wall_seconds(*command):
    """Without the few milliseconds that cost_of() adds, which matter for a quick command."""
    started = time.perf_counter()
    subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                   check=True)
    return time.perf_counter() - started


def children_of(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def cpu_seconds(pid):
    """Of a process, its children and those that it has waited for."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
        own = time.clock_gettime(~pid << 3 | 2)  # the process's CPU clock
    except OSError:
        return 0
    reaped = (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")
    return own + reaped + sum(map(cpu_seconds, children_of(pid)))


@contextlib.contextmanager
def bpf_statistics():
    """The kernel times BPF programs for as long as somebody holds this descriptor."""
    attribute = ctypes.create_string_buffer(8)
    descriptor = libc.syscall(SYS_BPF, BPF_ENABLE_STATS, attribute, 4)
    assert descriptor >= 0, os.strerror(ctypes.get_errno())
    try:
        yield
    finally:
        os.close(descriptor)


def descriptor_facts(pid, key):
    """The numbers in the fdinfo of each distinct object that has `key`."""
    objects = {}
    for path in Path(f"/proc/{pid}/fdinfo").iterdir():
        with contextlib.suppress(OSError):
            facts = {name: int(value)
                     for name, value in re.findall(r"^(\w+):\s+(\d+)$", path.read_text(), re.M)}
            if key in facts and "link_id" not in facts:
                objects[facts[key]] = facts
    return objects.values()


def bpf_seconds(pid):
    """Run time of the sampler, and of the programs on tracepoints."""
    seconds = [0, 0]
    for program in descriptor_facts(pid, "prog_id"):
        seconds[program["prog_type"] != BPF_PROG_TYPE_PERF_EVENT] += program["run_time_ns"] / 1e9
    return seconds


def memory_bytes(pid):
    """By kind. BPF maps count whole, mapped or not, and a page that a reader shares counts once."""
    kinds = dict.fromkeys(["heap", "files", "perf buffers", "readers"], 0)
    kinds["BPF maps"] = sum(facts["memlock"] for facts in descriptor_facts(pid, "map_id"))
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    for name, size, resident, anonymous in re.findall(
            r"^\S+-\S+ \S+ \S+ \S+ \d+ *(.*)\nSize: +(\d+)(?s:.*?)Rss: +(\d+)(?s:.*?)"
            r"Anonymous: +(\d+)", smaps, re.M):
        if "perf_event" in name:
            kinds["perf buffers"] += int(size) * 1024
        elif "bpf-map" not in name:
            kinds["heap"] += int(anonymous) * 1024
            kinds["files"] += (int(resident) - int(anonymous)) * 1024
    for reader in children_of(pid):
        with contextlib.suppress(OSError):
            rollup = Path(f"/proc/{reader}/smaps_rollup").read_text()
            kinds["readers"] += sum(map(int, re.findall(r"Private_\w+: +(\d+)", rollup))) * 1024
    return kinds
