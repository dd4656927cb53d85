"""Kernel lock contention, provoked for real and judged by perf."""

import collections
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from contention import PERF_SCRIPT, WORKLOADS, by_type, count_pairs, function_of, functions_of
from harness import ALICE, BOB, FAVOURED, wait_for

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2,
                                reason="threads contend only on two CPUs or more")

TYPES = [name for names in WORKLOADS.values() for name in names]
ENOUGH = 150


@pytest.fixture(scope="module")
def contend(programs):
    return programs.compile("contend.c")


def totals(daemon):
    return by_type(daemon.json("lock")["totals"])


def record_with_perf(daemon, contend, workloads, path):
    """Runs the workloads in the daemon's scope, with perf outside it and attached to them only.

    perf lets go of a thread as it begins to exit, and so misses its last waits. Therefore the
    workloads are only stopped, and end once their waits have been counted.
    """
    go, done = f"{path}.go", f"{path}.done"
    os.mkfifo(go)
    os.mkfifo(done)
    stop = "kill -STOP $! && while grep -q ') [RSD] ' /proc/$!/task/*/stat; do :; done"
    runs = "".join(f"{{ {contend} {workload} 300 & sleep 0.1; {stop}; }} && "
                   for workload in workloads)
    shell = daemon.scope.start(*FAVOURED, "sh", "-c",
                               f"echo ready; read _ <{go}; {runs}true; echo $? >{done}; sleep 999")
    shell.wait_for_output("ready")
    before = totals(daemon)
    subprocess.run(
        ["unshare", "--mount", "sh", "-c",
         'mount -t tracefs none /sys/kernel/tracing 2>/dev/null; exec "$@"', "-",
         *FAVOURED, "perf", "lock", "record", "-q", "-m", "32M", "--no-buildid-cache", "-o", path,
         "-p", str(shell.pid), "--", "sh", "-c", f"echo >{go}; read status <{done}; exit $status"],
        check=True, timeout=300)
    counted = totals(daemon) - before
    shell.stop()
    script = subprocess.run([*PERF_SCRIPT, path], check=True, capture_output=True, text=True)
    return count_pairs(script.stdout), counted


class Contended:
    """A daemon that has seen enough waits of every type, and perf's count of them."""

    def __init__(self, daemon, contend, directory):
        self.daemon, self.recordings = daemon, []
        self.paired, self.counted = collections.Counter(), collections.Counter()

        def provoked():
            wanting = [workload for workload, names in WORKLOADS.items()
                       if min(self.paired[name] for name in names) < ENOUGH]
            if wanting:
                path = directory / f"perf{len(self.recordings)}.data"
                paired, counted = record_with_perf(daemon, contend, wanting, path)
                self.recordings.append((path, paired))
                self.paired += paired
                self.counted += counted
            return not wanting
        wait_for(provoked, "waits of every type", timeout=300)

    def entries(self, *options):
        return self.daemon.json("lock", *options)["entries"]


@pytest.fixture(scope="module")
def contended(start_module_daemon, contend, tmp_path_factory):
    return Contended(start_module_daemon(), contend, tmp_path_factory.mktemp("locks"))


@pytest.mark.parametrize("name", TYPES)
def test_counts_match_the_pairs_that_perf_caught(contended, name):
    assert contended.counted[name] == pytest.approx(contended.paired[name], rel=0.02)


@pytest.mark.parametrize("name", TYPES)
def test_each_filter_returns_its_type_and_no_other(contended, name):
    assert set(by_type(contended.entries("-Y", name))) == {name}


def test_a_recording_gives_the_same_report(contended, programs):
    path, paired = contended.recordings[0]
    text = programs.run_profctl("-i", path, "lock", "con", "-qx,", "-F", "contended").stdout
    counts = collections.Counter()
    for count, name, _ in (line.split(", ") for line in text.splitlines()):
        counts[name] += int(count)
    assert counts == paired


def test_spellings(contended):
    def entries(types):
        return contended.entries("-Y", types)

    assert set(by_type(entries("rwsem"))) == {"rwsem:R", "rwsem:W"}
    assert entries("rwsem") == entries("rwsem:R,rwsem:W") == entries("RWSEM:r rwsem:w")
    assert entries("percpu-rwsem") == entries("pcpu-sem")
    assert 0 < by_type(entries("mutex:spin"))["mutex"] <= by_type(entries("mutex"))["mutex"]
    assert set(by_type(contended.entries())) >= set(TYPES)
    assert not {"futex", "condvar"} & set(by_type(contended.entries()))


def test_an_empty_report_says_what_there_is(contended):
    text = contended.daemon.profctl("lock", "-Y", "rwlock-rt").stdout
    assert re.search(r"no waits of the types.*spinlock", text)


@pytest.mark.parametrize("option, value, valid", [
    ("-Y", "mutx", "pcpu-sem:R"), ("-Y", "", "spinlock"), ("-L", "mmap_lok", "mmap_lock"),
    ("-k", "total", "wait_total"), ("-F", "contended,p98", "p99"), ("-x", ":", "separator"),
    ("-e", "cpu-clock", "event 'lock'"), ("--", "info", "contention")])
def test_bad_options_list_the_valid_ones(contended, option, value, valid):
    result = contended.daemon.profctl("lock", option, value, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert valid in result.stderr


def test_mmap_lock_is_named_with_its_callers_and_user_stack(contended):
    locks = contended.entries("-l", "-L", "mmap_lock")
    assert {entry["lock"] for entry in locks} == {"mmap_lock"}
    assert by_type(locks)["rwsem:R"] > 0

    top = contended.entries("-L", "mmap_lock", "-Y", "rwsem:W", "-S", "munmap", "-v")[0]
    assert function_of(top["caller"]) in {"__vm_munmap", "vms_complete_munmap_vmas"}
    functions = functions_of(top["stacks"][0])
    assert "down_write" in functions[0]
    assert "work" in functions[functions.index("do_syscall_64"):]

    address = locks[0]["address"]
    assert address.startswith("ff")
    assert {entry["address"] for entry in contended.entries("-l", "-L", address)} == {address}


def test_a_global_lock_has_its_own_name_or_none(contended):
    named = " file_rwsem\n" in Path("/proc/kallsyms").read_text()
    assert contended.entries("-l", "-Y", "pcpu-sem")[0]["lock"] == ("file_rwsem" if named else "")


def test_stack_options(contended):
    options = ["-Y", "rwsem:R", "-S", "mincore", "-v", "-E", "1"]
    top, = contended.entries(*options)
    places = [frame["symbol"] for frame in top["stacks"][0]["frames"]]
    depth = places.index(top["caller"])
    assert contended.entries(*options, "--stack-skip", "1")[0]["caller"] == places[depth + 1]
    short = contended.entries(*options, "--max-stack", "2")[0]["stacks"][0]["frames"]
    assert [frame["symbol"] for frame in short] == places[:depth + 2]
    assert contended.entries("-Y", "mutex", "-S", "mincore") == []


def test_every_view_adds_up_to_the_same(contended):
    def sums(*options):
        entries = contended.entries("-Y", "rwsem", *options)
        return [sum(entry[field] for entry in entries) for field in ("contended", "wait_total")]

    for view in (["-t"], ["-l"], ["-o"], ["--lock-cgroup"], ["-l", "-t"]):
        assert sums(*view) == sums()
    cgroup = re.search(r"^0::(.*)", Path("/proc/self/cgroup").read_text(), re.M)[1]
    assert contended.entries("--lock-cgroup")[0]["cgroup"] == cgroup
    assert sums("-G", cgroup) == sums()
    assert sums("-G", "/no/such.slice") == [0, 0]


def test_owners_are_the_other_threads(contended):
    pairs = contended.entries("-Y", "mutex", "-o", "--comm", "contend")
    waiters = {entry["tid"] for entry in contended.entries("-Y", "mutex", "-t")}
    owner = next(entry for entry in pairs if entry["tid"] in waiters)
    assert owner["comm"] == "contend"
    assert owner["tid"] not in {
        entry["tid"] for entry in contended.entries("-Y", "mutex", "-o", "--tid", owner["tid"])}
    assert [entry["tid"] for entry in contended.entries("-Y", "spinlock", "-o")] == [-1]


@pytest.mark.parametrize("key", ["contended", "wait_max", "wait_min", "avg_wait", "p50", "p99"])
def test_sorting_and_cutting(contended, key):
    entries = contended.entries("-k", key)
    assert [entry[key] for entry in entries] == sorted((e[key] for e in entries), reverse=True)
    assert contended.entries("-k", key, "-E", "2") == entries[:2]


def test_figures_agree_with_the_histogram(contended):
    for entry in contended.entries("--histogram"):
        buckets = entry["histogram"]
        assert sum(bucket["count"] for bucket in buckets) == entry["contended"]
        assert buckets[0]["from"] <= entry["wait_min"] <= entry["p50"] <= entry["p99"]
        assert entry["p99"] <= entry["wait_max"] < buckets[-1]["to"]
        assert entry["avg_wait"] == entry["wait_total"] // entry["contended"]


def test_text_has_perfs_columns(contended):
    def lines(*options):
        return contended.daemon.profctl("lock", "-Y", "rwsem:W", "-E", "1", *options).stdout

    top, = contended.entries("-Y", "rwsem:W", "-E", "1")
    assert lines("-x", ",").splitlines() == [
        "# output: contended, total wait, max wait, avg wait, type, caller",
        "{contended}, {wait_total}, {wait_max}, {avg_wait}, {type}, {caller}".format(**top)]
    assert lines("-x", "\t", "-t", "-F", "p99").startswith("# output: p99 wait\t pid\t comm\n")
    assert re.search(r"contended +total wait +max wait +avg wait +type +caller", lines())
    assert top["caller"] in lines() and "[.] work+0x" in lines("-v")
    assert "|#" in lines("--histogram")


def test_within_the_budget_every_wait_is_kept(start_daemon, contend):
    daemon = start_daemon()

    def provoked():
        daemon.scope.run(*FAVOURED, contend, "rwsem:W", 0.05)
        return totals(daemon)["rwsem:W"] >= ENOUGH
    wait_for(provoked, "rwsem waits")
    report = daemon.json("lock", "-Y", "rwsem")
    assert not report["estimated"]
    for field in ("contended", "wait_total"):
        assert by_type(report["entries"], field) == by_type(report["totals"], field)


@pytest.mark.threaded
def test_past_the_budget_rows_are_marked_estimates(start_daemon, contend):
    daemon = start_daemon()
    child = daemon.scope.start(*FAVOURED, contend, "mutex", 300, 2)
    child.wait_for_cpu(3)
    wait_for(lambda: totals(daemon)["mutex"] > 100_000, "a hot mutex", interval=0.3)
    child.stop()
    report = daemon.json("lock", "-Y", "mutex")
    top, (exact,) = report["entries"][0], report["totals"]
    assert report["estimated"] and top["estimated"]
    assert "fdget_pos" in top["caller"]
    for field in ("contended", "wait_total"):
        assert by_type(report["entries"], field)["mutex"] == pytest.approx(exact[field], rel=0.1)
    text = daemon.profctl("lock", "-Y", "mutex").stdout
    assert f"~{top['contended']}" in text and f"{exact['contended']:,} waits" in text


def test_waits_cut_by_attaching_and_detaching_are_not_absurd(start_daemon, scope, contend):
    """Each start sees ends without begins, and the pause leaves begins without ends."""
    for workload in ("pcpu-sem", "mutex"):
        scope.start(contend, workload, 300, 8).wait_for_output("ready")
    started = time.monotonic()
    daemon = start_daemon("-e", "cpu-clock,off-cpu", scope=scope)

    def reload(locks):
        daemon.config.write_text("" if locks else "Locks=no\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: daemon.json("status")["waits"]["locks"] == locks, "the reload")

    def see_more_waits():
        seen = totals(daemon)
        wait_for(lambda: {"mutex", "pcpu-sem:W"} <= set(totals(daemon) - seen), "waits to count")

    see_more_waits()
    reload(False)
    first_seconds = time.monotonic() - started
    assert "--no-locks" in daemon.profctl("status").stdout
    # A wait that spanned the pause would be longer than either stretch of tracing.
    time.sleep(min(first_seconds + 0.2, 2))
    resumed = time.monotonic()
    reload(True)
    see_more_waits()
    longest_ns = daemon.json("lock", "-k", "wait_max")["entries"][0]["wait_max"]
    assert longest_ns < max(first_seconds, time.monotonic() - resumed) * 1e9


def test_a_user_learns_no_kernel_address_and_no_other_owner(start_daemon, contend, open_path):
    daemon, shared = start_daemon(), open_path / "shared"
    shared.touch()
    shared.chmod(0o666)
    alice, bob = (daemon.scope.start(contend, "rwsem:W", 300, env={"CONTEND_FILE": str(shared)},
                                     uid=uid) for uid in (ALICE, BOB))

    def owners(*options, **who):
        return {entry["pid"] for entry in daemon.json("lock", "-o", *options, **who)["entries"]}

    wait_for(lambda: owners("--uid", ALICE) >= {alice.pid, bob.pid}, "Alice to wait for both")
    alice.stop()
    bob.stop()
    assert owners(uid=ALICE) == {alice.pid, -1}
    own = daemon.json("lock", "-t", uid=ALICE)
    assert {entry["pid"] for entry in own["entries"]} == {alice.pid}
    assert "totals" not in own and own["missed"] is None

    def hottest(*options, **who):
        return daemon.json("lock", "-l", "-Y", "rwsem:W", "-k", "contended", "-E", "1",
                           "--uid", ALICE, *options, **who)["entries"]

    (true,), (shown,) = hottest(), hottest(uid=ALICE)
    assert shown["contended"] == true["contended"] and shown["address"] != true["address"]
    assert hottest("-L", shown["address"], uid=ALICE) == [shown]
    assert hottest("-L", true["address"], uid=ALICE) == []
