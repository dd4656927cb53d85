"""Generated recordings: formats and faults that this machine's perf does not produce."""

import gzip
import json
import os
import struct

import pytest

import perf_file
from harness import ALICE
from perf_file import PID, START_NS, Elf, Event, PerfFile, record, words

FLAGS = ("-O1", "-fno-omit-frame-pointer")


@pytest.fixture(scope="module")
def elf(programs):
    return Elf(programs.compile("recorded.c", *FLAGS))


@pytest.fixture
def profctl(programs, tmp_path):
    def run(data, *arguments, **options):
        path = tmp_path / "perf.data"
        path.write_bytes(data.as_file() if isinstance(data, PerfFile) else data)
        return programs.run_profctl("-i", path, *arguments, **options)
    return run


@pytest.fixture
def ask(profctl):
    return lambda data, *arguments: json.loads(profctl(data, "--json", *arguments).stdout)


def counts(report, field="self_samples", key="symbol"):
    return {entry[key]: entry[field] for entry in report["entries"] if entry[field]}


def simple(elf, *events, samples=100):
    file = PerfFile(*events)
    file.run(elf)
    for number in range(samples):
        file.sample(elf.symbols["leaf" if number % 4 else "direct"] + number % 7,
                    [elf.symbols["main"] + 20])
    return file


SIMPLE = {"leaf": 75, "direct": 25}


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
@pytest.mark.parametrize("kind", [perf_file.COMPRESSED, perf_file.COMPRESSED2])
def test_both_kinds_of_compressed_record(ask, elf, kind, form):
    file = simple(elf, samples=12000)
    file.compress(kind)
    assert counts(ask(getattr(file, form)(), "report")) == {"leaf": 9000, "direct": 3000}


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_what_a_newer_perf_might_add_is_skipped(ask, elf, form):
    file = simple(elf, Event(attr_size=200))
    file.records[3:3] = [record(55, b"\xff" * 40), record(150, b"\xff" * 3)]
    file.features[60] = b"\xff" * 24
    assert counts(ask(getattr(file, form)(), "report")) == SIMPLE


def test_records_count_in_time_order_across_rounds(ask, elf, programs):
    other = Elf(programs.compile("recorded.c", *FLAGS, "-Dleaf=second"))
    assert other.symbols["second"] == elf.symbols["leaf"]
    file = PerfFile()
    file.run(elf)
    for time in 10, 30, 40:
        file.sample(elf.symbols["leaf"], time=START_NS + time * 10**6)
    file.end_round()
    file.map(other, time=START_NS + 20 * 10**6)
    file.end_round()
    assert counts(ask(file, "report")) == {"leaf": 1, "second": 2}


def test_equal_samples_keep_their_own_thread_name_and_second(ask, elf):
    file = PerfFile()
    file.run(elf)
    for comm, repeats in ("first", 3), ("second", 2):
        file.side_band(3, struct.pack("<II", PID, PID) + perf_file.padded(comm))
        for tid in (PID, PID + 1) * repeats:
            file.sample(elf.symbols["leaf"], [elf.symbols["main"] + 20], tid=tid, period=7)
    file.now += 2 * 10**9
    file.sample(elf.symbols["leaf"], [elf.symbols["main"] + 20], period=1)
    assert counts(ask(file, "report", "-s", "tid"), "self_period", "tid") == {PID: 36, PID + 1: 35}
    assert counts(ask(file, "report", "-s", "comm", "--tid", PID), key="comm") == \
        {"first": 3, "second": 3}
    assert ask(file, "timeline", "--step", "1s")["steps"][-1]["samples"] == 1


def test_lbr_call_stacks(ask, elf):
    def call(caller, callee):
        site = next(address for address, name in elf.instructions(caller) if name == "call")
        return site, elf.symbols[callee], 0

    file = PerfFile(Event(fields=perf_file.CALLCHAIN | perf_file.BRANCH_STACK,
                          branches=perf_file.BRANCH_USER | perf_file.BRANCH_CALL_STACK))
    file.run(elf)
    calls = [call("direct", "leaf"), call("work", "direct"), call("main", "work")]
    file.sample(elf.symbols["leaf"] + 2, branches=calls)
    file.sample(elf.symbols["direct"] + 1, branches=calls[1:])
    file.sample(elf.symbols["recurse"], branches=[call("recurse", "recurse")] * 32)
    report = ask(file, "report", "--children", "-s", "sym")
    assert counts(report, "children_samples") == {"leaf": 1, "direct": 2, "work": 2, "main": 2,
                                                  "recurse": 1}
    assert report["truncated"] == 1


@pytest.mark.parametrize("with_size", [False, True])
def test_an_8_byte_build_id_is_matched(ask, programs, with_size):
    short = Elf(programs.compile("recorded.c", *FLAGS, "-Wl,--build-id=0x0123456789abcdef"))
    file = simple(short)
    file.list_build_id(short.path, short.build_id, with_size)
    assert counts(ask(file, "report")) == SIMPLE


@pytest.mark.parametrize("where", ["header", "mapping"])
def test_a_binary_with_another_build_id_is_never_used(profctl, elf, where):
    file, other = PerfFile(), bytes(range(1, 21))
    file.map(elf, build_id=other if where == "mapping" else None)
    file.sample(elf.symbols["leaf"])
    if where == "header":
        file.list_build_id(elf.path, other)
    result = profctl(file, "--json", "report")
    report = json.loads(result.stdout)
    assert (report["samples"], report["unresolved"]) == (1, 1)
    assert "leaf" not in result.stdout
    assert "build-id" in " ".join(report["notes"])


def test_losses_and_throttling_are_shown(profctl, elf):
    file = simple(elf, Event(read_format=1 << 4))
    file.lost(7)
    file.side_band(5, words(file.now, 100, 100), misc=0)
    # perf's closing total repeats those 7.
    file.side_band(13, words(9), misc=0, time=0)
    result = profctl(file, "--json", "report")
    assert json.loads(result.stdout)["lost"] == 9
    assert "throttled" in result.stderr


def test_the_recorded_clock_places_samples(ask, elf):
    file, wall = PerfFile(), 1700000000
    file.features[perf_file.FEATURE_CLOCK_DATA] = struct.pack("<IIQQ", 1, 1, wall * 10**9, START_NS)
    file.run(elf)
    for second in *range(1, 31), 10**6:
        file.sample(elf.symbols["leaf"], time=START_NS + second * 10**9)
    assert ask(file, "report")["samples"] == 31
    assert ask(file, "report", "--since", f"@{wall + 5}", "--until",
               f"@{wall + 17}")["samples"] == 12


@pytest.mark.parametrize("event, measure", [
    (Event(by_frequency=True), "cpu_time"), (Event("page-faults", kind=1, config=2), "events")])
def test_an_empty_timeline_has_the_measure_of_a_full_one(ask, elf, event, measure):
    file = simple(elf, event)
    empty, full = ask(file, "timeline", "-p", PID + 1), ask(file, "timeline")
    assert (empty["samples"], full["samples"]) == (0, 100)
    assert empty["measure"] == full["measure"] == measure


@pytest.mark.parametrize("load", [0.1, 0.5, 1])
@pytest.mark.parametrize("ghz", [1, 4])
def test_cycles_give_cpu_time_at_any_load(ask, elf, load, ghz):
    """At 1000 Hz, with the period that the kernel settles on, in bursts of 2 ms."""
    file = PerfFile(Event(by_frequency=True))
    file.run(elf)
    step_ns = int(10**6 * load)
    for ran_ns in range(step_ns, 10**9 + 1, step_ns):
        slept_ns = int(ran_ns // (2 * 10**6) * 2 * 10**6 * (1 / load - 1))
        file.sample(elf.symbols["leaf"], period=step_ns * ghz,
                    time=START_NS + 10**6 + ran_ns + slept_ns)
    assert ask(file, "report")["cpu_time"] == pytest.approx(10**9, rel=0.1)


def test_labels(ask, elf):
    file = PerfFile()
    file.run(elf)
    file.fork(PID + 1, PID)
    file.fork(PID + 2, PID + 1)
    for pid in PID, PID + 1, PID + 2, 77, 0:
        file.sample(elf.symbols["leaf"], pid=pid)
    assert counts(ask(file, "report", "--tree", PID + 1)) == {"leaf": 2}
    assert counts(ask(file, "report", "-s", "comm"), key="comm") == {"recorded": 3, ":77": 1,
                                                                     "swapper": 1}


@pytest.mark.parametrize("form", ["as_file", "as_pipe"])
def test_lock_waits_are_paired(ask, form):
    file, add = perf_file.lock_recording(address_offset=16)
    mutex, spinlock, rwsem = (0xffff888000001000 + 64 * number for number in range(3))
    add("end", 5, mutex)  # began before the recording
    add("begin", 100, mutex, 33)
    add("begin", 110, mutex, 33, tid=PID + 1)
    add("begin", 120, spinlock, 1, in_interrupt=True)
    add("end", 127, spinlock, in_interrupt=True)
    add("begin", 150, mutex, 32)
    add("end", 160, mutex, tid=PID + 1)
    add("end", 400, mutex)
    add("begin", 500, rwsem, 4)  # its end was missed
    add("begin", 9000, rwsem, 2)
    add("end", 9020, rwsem)
    add("begin", 9100, rwsem, 2)
    file.lost(2, time=START_NS + 9200)
    add("end", 90000, rwsem)  # perhaps of a later wait
    entries = ask(getattr(file, form)(), "lock")["entries"]
    assert {entry["type"]: (entry["contended"], entry["wait_total"]) for entry in entries} == {
        "mutex": (2, 350), "spinlock": (1, 7), "rwsem:R": (1, 20)}


def cut_in_last_sample(data, file):
    return data[:data.index(file.records[-1]) + 20]


@pytest.mark.parametrize("cut, samples", [
    (lambda file: cut_in_last_sample(file.as_file(), file), 99),
    (lambda file: cut_in_last_sample(file.as_pipe(), file), 99),
    (lambda file: file.as_file()[:-10], 100),
    (lambda file: cut_in_last_sample(patched(file.as_file(), 48, words(0)), file), 99),
], ids=["file", "pipe", "features", "killed"])
def test_a_cut_file_gives_what_it_has(profctl, elf, cut, samples):
    result = profctl(cut(simple(elf)), "--json", "report")
    report = json.loads(result.stdout)
    assert (report["event"], sum(counts(report).values())) == ("cycles", samples)
    assert set(counts(report)) == set(SIMPLE)
    assert "cut short" in result.stderr


def patched(data, offset, replacement):
    return data[:offset] + replacement + data[offset + len(replacement):]


def with_record(file, damaged):
    file.records.insert(5, damaged)
    return file.as_file()


@pytest.mark.parametrize("damage, cause", [
    (lambda file: b"", "empty"),
    (lambda file: b"perf script output\n" * 9, "not a perf.data file"),
    (lambda file: gzip.compress(file.as_file()), "gzip"),
    (lambda file: gzip.compress(b"main;work 12\n" * 9), "it is text"),
    (lambda file: gzip.compress(bytes(257) + b"ustar\0" + bytes(999)), "tar archive"),
    (lambda file: b"SQLite format 3\0" + bytes(99), "profd's history"),
    (lambda file: b"FLR\0\0\2" + bytes(99), "Flight Recorder"),
    (lambda file: bytes(range(99)), "wrong magic number"),
    (lambda file: b"2ELIFREP" + file.as_file()[8:], "big-endian"),
    (lambda file: file.as_file()[:50], "cut short inside its header"),
    (lambda file: file.as_file()[:150], "cut short before its first record"),
    (lambda file: patched(file.as_file(), 16, words(3)), "header is damaged"),
    (lambda file: with_record(file, bytes(8)), "record at offset"),
    (lambda file: with_record(file, struct.pack("<IHH", 9, 2, 60000)), "record at offset"),
    (lambda file: with_record(file, patched(file.records[4], 56, words(2**61))), "is damaged"),
    (lambda file: with_record(file, record(81, b"not zstd")), "compressed record"),
    (lambda file: b"PERFILE2" + words(16) + file.records[4], "no events"),
])
def test_a_bad_file_names_the_cause(profctl, elf, damage, cause):
    result = profctl(damage(simple(elf)), "report", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "perf.data" in result.stderr


def test_a_recording_without_samples_says_so(profctl, elf):
    result = profctl(simple(elf, samples=0), "report")
    assert "no samples" in (result.stdout + result.stderr).lower()


def test_no_privilege_and_no_home_are_needed(programs, elf, open_path):
    if os.geteuid() != 0:
        pytest.skip("needs root, to become another user")
    path = simple(elf).write(open_path / "perf.data")
    result = programs.run_profctl("-i", path, "--json", "report", uid=ALICE, env={})
    assert counts(json.loads(result.stdout)) == SIMPLE


@pytest.mark.parametrize("command, cause", [
    (["export", "--format", "pprof"], "a pprof profile, not a perf.data file; 'go tool pprof'"),
    (["export"], "it is text"), (["--json", "report"], "it is text"), (["flamegraph"], "browser"),
])
def test_our_own_output_is_named_when_handed_back(profctl, elf, command, cause):
    written = profctl(simple(elf), *command, text=False).stdout
    for data in [written, *([gzip.decompress(written)] if "pprof" in command else [])]:
        result = profctl(data, "report", check=False)
        assert result.returncode == 1 and cause in result.stderr and "unpack" not in result.stderr
