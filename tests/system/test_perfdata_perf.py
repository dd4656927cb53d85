"""Recordings made by perf, with perf as the judge. Each is scoped to a program of ours."""

import collections
import functools
import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

CPU_CLOCK = ("-e", "cpu-clock", "-F", 4000)


class Perf:
    """perf and profctl with a home directory of their own."""

    def __init__(self, programs, directory):
        self.programs, self.directory = programs, directory
        self.env = {"PATH": os.environ["PATH"], "HOME": str(directory),
                    **{key: value for key, value in os.environ.items() if "SAN_OPTIONS" in key}}

    def run(self, *arguments, wrapper=(), text=True):
        for _ in range(3):  # perf itself crashes now and then on a file that it reads next time.
            result = subprocess.run([*wrapper, "perf", *map(str, arguments)], env=self.env,
                                    text=text, stdin=subprocess.DEVNULL, capture_output=True)
            if result.returncode != -11:
                break
        assert result.returncode == 0, result.stderr
        return result.stdout

    def record(self, name, options, *command):
        path = self.directory / name
        self.run("record", "--no-bpf-event", "-o", path, *options, "--", *command)
        return path

    def report(self, path, keys, *options):
        """{event: {key: [columns before the key]}}"""
        events = {}
        for line in self.run("report", "-i", path, "--stdio", "-g", "none", "-t", ";", "-n",
                             "--show-total-period", "--no-group", "-s", keys,
                             *options).splitlines():
            if event := re.match(r"# Samples: .* of events? '(.*)'", line):
                rows = events[event[1]] = {}
            elif line.strip() and not line.startswith("#"):
                fields = [field.strip() for field in line.split(";")]
                count = keys.count(",") + 1
                rows[tuple(fields[-count:])] = fields[:-count]
        return events

    def profctl(self, path, *arguments, **options):
        return json.loads(self.programs.run_profctl("-i", path, "--json", *arguments, env=self.env,
                                                    **options).stdout)


@pytest.fixture(scope="module")
def perf(programs, tmp_path_factory):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    if os.geteuid() != 0:
        pytest.skip("needs root, to record the kernel")
    return Perf(programs, tmp_path_factory.mktemp("perf"))


@pytest.fixture(scope="module")
def program(programs):
    return programs.compile("recorded.c", "-O1", "-fno-omit-frame-pointer")


@pytest.fixture(scope="module")
def callchains(perf, program):
    return perf.record("callchains", (*CPU_CLOCK, "-g"), program, 150)


def comparable(dso, symbol):
    """
    perf gives a row to each address without a symbol, and where the kernel or libc has several
    names for one address, the two tools may choose differently. So those compare by address.
    """
    if dso == "[kernel.kallsyms]":
        return dso, kernel_symbols().get(symbol, symbol)
    is_ours = dso == "recorded" and not re.search(r"0x|@plt|^_", symbol)
    return dso, symbol if is_ours else "*"


@functools.cache
def kernel_symbols():
    """Each name's first alias, in the order of their addresses."""
    names, first_name = {}, {}
    for line in Path("/proc/kallsyms").read_text().splitlines():
        address, _, name = line.split()[:3]
        names[name] = first_name.setdefault(address, name) if int(address, 16) else name
    return names


def assert_self_counts_equal(perf, path, their_path=None, **options):
    judged = perf.report(their_path or path, "comm,dso,sym", "--no-children")
    assert judged
    for event, rows in judged.items():
        theirs, ours = collections.Counter(), collections.Counter()
        for (comm, dso, symbol), (_, samples, period) in rows.items():
            key = comm, *comparable(dso, symbol[4:])
            theirs.update({(key, "samples"): int(samples), (key, "period"): int(period)})
        for entry in perf.profctl(path, "report", "-e", event, **options)["entries"]:
            key = entry["comm"], *comparable(entry["dso"], entry["symbol"])
            ours.update({(key, "samples"): entry["self_samples"],
                         (key, "period"): entry["self_period"]})
        assert ours == theirs
    return judged


def children_counts(perf, path, dsos):
    """
    Ours, perf's, and perf's stacks as lists of (symbol, offset). perf prints only a percentage,
    whose two decimals fix the count below 5,000 samples.
    """
    report = perf.profctl(path, "report", "--children", "-s", "dso,sym")
    assert 200 < report["samples"] < 5000
    theirs, ours = collections.Counter(), collections.Counter()
    for (dso, symbol), columns in perf.report(path, "dso,sym", "--children",
                                              "--no-inline")["cpu-clock"].items():
        theirs[comparable(dso, symbol[4:])] += round(float(columns[0][:-1]) * report["samples"]
                                                     / 100)
    for entry in report["entries"]:
        ours[comparable(entry["dso"], entry["symbol"])] += entry["children_samples"]
    assert 0 < ours["recorded", "recurse"] < ours["recorded", "work"] <= report["samples"]
    script = perf.run("script", "-i", path, "--no-inline", "-F", "ip,sym,symoff")
    stacks = [re.findall(r"(\S+)\+0x(\w+)", sample) for sample in script.split("\n\n")[:-1]]
    return *({symbol: count for (dso, symbol), count in counts.items()
              if dso in dsos and symbol != "*"} for counts in (ours, theirs)), stacks


def test_self_counts(perf, callchains):
    rows = assert_self_counts_equal(perf, callchains)["cpu-clock"]
    assert {"recorded", "helper", "child"} <= {comm for comm, _, _ in rows}
    assert "[kernel.kallsyms]" in {dso for _, dso, _ in rows}


def test_children_counts(perf, callchains):
    ours, theirs, stacks = children_counts(perf, callchains, {"recorded", "[kernel.kallsyms]"})
    # When a function ends in a call that never returns, perf credits the symbol after it.
    names = list(dict.fromkeys(kernel_symbols().values()))
    for after in {kernel_symbols().get(symbol) for stack in stacks
                  for symbol, offset in stack[1:] if offset == "0"} - {None}:
        for name in after, names[names.index(after) - 1]:
            ours.pop(name, None)
            theirs.pop(name, None)
    assert ours == theirs


@pytest.mark.parametrize("symbol", ["leaf", "recurse"])
def test_instruction_counts(perf, callchains, symbol):
    listing = perf.run("annotate", "-i", callchains, "--stdio", "-n", "-s", symbol)
    theirs = {int(address, 16): int(count)
              for count, address in re.findall(r"^ +(\d+) : +([0-9a-f]+):", listing, re.MULTILINE)}
    ours = {int(line["address"], 16): line["samples"]
            for line in perf.profctl(callchains, "annotate", symbol)["instructions"]}
    assert sum(theirs.values()) > 10
    assert ours == theirs


def test_dwarf_stack_copies(perf, programs):
    program = programs.compile("recorded.c", "-O1", "-fomit-frame-pointer")
    path = perf.record("dwarf", ("-e", "cpu-clock", "-F", 2000, "-m", 1024, "--call-graph",
                                 "dwarf"), program, 120)
    ours, theirs, stacks = children_counts(perf, path, {"recorded"})
    # perf stops where glibc has no unwind rows, as after clone3's system call, and profd goes on.
    given_up = sum(not {"main", "work"} & dict(stack).keys()
                   for stack in stacks)
    assert given_up < len(stacks) * 0.05
    assert ours.keys() == theirs.keys()
    for symbol, count in theirs.items():
        assert count <= ours[symbol] <= count + (given_up if symbol in ("main", "work") else 0)


def test_a_pipe(perf, program):
    path = perf.directory / "pipe"
    data = perf.run("record", "--no-bpf-event", "-o", "-", *CPU_CLOCK, "-g", "--", program, 30,
                    text=False)
    path.write_bytes(data)
    assert_self_counts_equal(perf, "-", path, input=data, text=False)


def test_a_file_through_a_pipe(perf, callchains):
    assert_self_counts_equal(perf, "-", callchains, input=callchains.read_bytes(), text=False)


def test_compressed(perf, program):
    path = perf.record("zstd", (*CPU_CLOCK, "-g", "-z", "-m", 16), program, 60)
    assert "COMPRESSED events" in perf.run("report", "-i", path, "--stats")
    assert_self_counts_equal(perf, path)


def test_a_directory_with_a_file_for_each_thread(perf, program):
    path = perf.record("threads", (*CPU_CLOCK, "-g", "-z", "--threads=cpu"), program, 40)
    assert (path / "data.0").exists()
    assert_self_counts_equal(perf, path)


@pytest.mark.parametrize("events", ["cpu-clock/freq=2000/,page-faults/period=50/",
                                    "{cpu-clock,page-faults}"])
def test_several_events(perf, program, events):
    path = perf.record("events", ("-e", events), program, 30)
    assert len(assert_self_counts_equal(perf, path)) == 2


def test_counters_read_with_the_leader(perf, program):
    path = perf.record("leader", ("-e", "{cpu-clock,page-faults}:S", "--no-inherit"), program, 40)
    assert len(assert_self_counts_equal(perf, path)) == 2


def test_build_ids_in_the_mappings(perf, program):
    assert_self_counts_equal(perf, perf.record("mmap", (*CPU_CLOCK, "--buildid-mmap"), program, 30))


def test_a_rebuilt_program(perf, programs, program):
    path = Path(shutil.copy(program, perf.directory))
    recording = perf.record("rebuilt", CPU_CLOCK, path, 30)
    before = perf.profctl(recording, "report")["entries"]
    path.unlink()
    shutil.copy(programs.compile("recorded.c", "-O0", "-Dleaf=impostor"), path)
    shutil.rmtree(perf.directory / ".cache", ignore_errors=True)
    assert perf.profctl(recording, "report")["entries"] == before

    shutil.rmtree(perf.directory / ".cache", ignore_errors=True)
    shutil.rmtree(perf.directory / ".debug")
    result = programs.run_profctl("-i", recording, "report", env=perf.env)
    assert not re.search(r"\[\.\] (leaf|impostor|recurse|direct)\b", result.stdout)
    assert "build-id" in result.stdout


def test_a_program_is_hashed_again_only_if_it_changes(perf, programs):
    def symbols():
        return {entry["symbol"] for entry in perf.profctl(recording, "report")["entries"]}

    def hashes():
        return set(perf.directory.glob(".cache/profd/*.alias"))

    old, new = (programs.compile("recorded.c", "-O1", "-Wl,--build-id=none", f"-Dleaf={name}")
                for name in ("older", "newer"))
    path = Path(shutil.copy(old, perf.directory / "changing"))
    recording = perf.record("changed", CPU_CLOCK, path, 30)
    before, status = hashes(), path.stat()
    time.sleep(max(status.st_ctime + 3.1 - time.time(), 0))
    assert "older" in symbols() and hashes() > before
    assert "older" in symbols()
    path.write_bytes(new.read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert path.stat().st_size == status.st_size
    assert "newer" in symbols()


def waits_in_script(text):
    """(count, nanoseconds) by type, from each thread's first begin to its end on one lock."""
    names = {"SPIN": "spinlock", "SPIN|MUTEX": "mutex", "MUTEX": "mutex", "READ": "rwsem:R",
             "WRITE": "rwsem:W", "SPIN|READ": "rwlock:R", "SPIN|WRITE": "rwlock:W",
             "READ|PERCPU": "pcpu-sem:R", "WRITE|PERCPU": "pcpu-sem:W", "": "semaphore"}
    begun, totals = {}, collections.defaultdict(lambda: (0, 0))
    for tid, seconds, nanoseconds, what, lock, flags in re.findall(
            r"(\d+) +(\d+)\.(\d{9}): +lock:contention_(\w+): (\S+) \(\w+=(.*)\)", text):
        time = int(seconds + nanoseconds)
        if what == "begin":
            begun[tid, lock] = begun.get((tid, lock), (time,))[0], names[flags]
        elif (tid, lock) in begun:
            start, name = begun.pop((tid, lock))
            totals[name] = totals[name][0] + 1, totals[name][1] + time - start
    return dict(totals)


def test_lock_waits(perf, programs):
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two CPUs to contend")
    # perf needs tracefs, which is mounted for it alone.
    wrapper = ("unshare", "--mount", "sh", "-c",
               'mount -t tracefs nodev /sys/kernel/tracing; exec "$@"', "sh")
    if "contention_begin" not in perf.run("list", "lock:*", wrapper=wrapper):
        pytest.skip("the kernel has no lock:contention_begin")
    path = perf.directory / "locks"
    script = 'for type in mutex spinlock rwsem rwlock; do "$0" $type $1 2 200; done'
    # On a busy machine the threads may not meet at first.
    for seconds in 0.05, 0.2, 1, 4:
        perf.run("lock", "record", "--no-bpf-event", "-m", "64M", "-o", path, "--", "sh", "-c",
                 script, programs.compile("contend.c"), seconds, wrapper=wrapper)
        theirs = waits_in_script(perf.run("script", "-i", path, "-G", "--ns", "-F",
                                          "trace:tid,time,event,trace"))
        if len(theirs) >= 3:
            break
    ours = collections.defaultdict(lambda: (0, 0))
    entries = perf.profctl(path, "lock")["entries"]
    for entry in entries:
        count, total = ours[entry["type"]]
        ours[entry["type"]] = count + entry["contended"], total + entry["wait_total"]
    assert len(theirs) >= 3
    assert dict(ours) == theirs
    assert not [entry for entry in entries if re.search("trace|_lock_slowpath", entry["caller"])]
