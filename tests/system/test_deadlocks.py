"""Holders and deadlocks of the locks of Java, Python, Rust and musl, and what only looks alike."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import conda
import jdks
import pythons
from harness import ALICE, BOB, PROGRAMS, open_directory, wait_for


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon()


class Tangle:
    """What profd says of some programs' threads, by the names that those have printed."""

    def __init__(self, daemon, children, uid=None):
        self.reply = daemon.json("waits", "--now", "--tree",
                                 ",".join(str(child.pid) for child in children), uid=uid)
        self.tids = {name: int(tid) for child in children
                     for name, tid in re.findall(r"^(\w+) (\d+)$", child.output(), re.M)}
        names = {tid: name for name, tid in self.tids.items()}
        self.waits = {names[entry["tid"]]: entry for entry in self.reply["entries"]
                      if entry["tid"] in names and entry["reason"] == "lock"
                      and entry["wait_total"] > 0.2e9 and entry.get("lock") != "GIL"}
        self.holders = {name: names.get(entry["holder_tid"]) for name, entry in self.waits.items()
                        if "holder_tid" in entry}
        self.deadlocks = sorted(sorted(names.get(tid, "?") for tid in tids)
                                for tids in self.reply["deadlocks"])


def settled(daemon, children, holders, deadlocks, waiters=(), uid=None):
    """Waits for exactly these. No reply on the way may put any other threads in a deadlock."""
    seen = None

    def is_complete():
        nonlocal seen
        seen = Tangle(daemon, children, uid)
        for found in seen.deadlocks:
            assert any(set(found) <= set(deadlock) for deadlock in deadlocks), found
        return (seen.holders == holders and seen.deadlocks == sorted(deadlocks)
                and seen.waits.keys() >= set(waiters))
    try:
        wait_for(is_complete, "the waits", interval=0.15)
    finally:
        print(seen and (seen.holders, seen.deadlocks, list(seen.waits)))
    return seen


def rings(**sizes):
    return {f"{name}{i}": f"{name}{(i + 1) % size}" for name, size in sizes.items()
            for i in range(size)}


def members(**sizes):
    return [[f"{name}{i}" for i in range(size)] for name, size in sizes.items()]


def hogs(*names):
    return {f"{name}{i}": name for name in names for i in range(2)}


@contextlib.contextmanager
def running(scope, *commands, **options):
    children = [scope.start(*command, **options) for command in commands]
    try:
        yield children
    finally:
        for child in children:
            child.stop()


def java(programs, version, *flags):
    return [jdks.tool(version), *jdks.MODEST, *flags, "-cp",
            jdks.compiled(programs.directory, "Tangle.java"), "com.acme.Tangle"]


def musl_program(programs):
    return programs.compile("tangle.c", "-static", compiler="musl-gcc")


JAVA_RINGS = {"monitors": 2, "inflated": 2, "locks": 3, "mixed": 2, "notified": 2}
JAVA_HOLDERS = (rings(**JAVA_RINGS, timed=2) | hogs("sleeping", "computing")
                | {"writing0": "writing", "awaiting0": "awaiting"})


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", jdks.VERSIONS)
def test_java_agrees_with_jstack(daemon, programs, version):
    with running(daemon.scope, java(programs, version)) as (child,):
        seen = settled(daemon, [child], JAVA_HOLDERS, members(**JAVA_RINGS))
        dump = subprocess.check_output([jdks.tool(version, "jstack"), "-J-XX:TieredStopAtLevel=1",
                                        str(child.pid)], text=True)
    Path(f"/tmp/.java_pid{child.pid}").unlink(missing_ok=True)
    judged = dict(re.findall(r'^"(\w+)":\n  waiting .*,\n  which is held by "(\w+)"', dump, re.M))
    # jstack counts a wait with a time limit, and overlooks a thread that has been notified.
    assert rings(monitors=2, inflated=2, locks=3, mixed=2).items() <= judged.items()
    assert judged.items() <= seen.holders.items()
    assert [seen.waits[name]["lock"] for name in ("monitors0", "locks0", "locks1")] == [
        "monitor", "ReentrantLock", "ReentrantReadWriteLock"]


@pytest.mark.unsanitized
@pytest.mark.parametrize("version, flags", conda.versions([
    ("25", "-XX:+UseCompactObjectHeaders -XX:+UseSerialGC -XX:HeapBaseMinAddress=64g"),
], [
    ("8", "-XX:-UseCompressedOops"),
    ("11", "-XX:+UseParallelGC -Xmx8g"),
    ("17", "-XX:-UseCompressedOops -XX:+UseG1GC"),
    ("21", "-XX:+UnlockExperimentalVMOptions -XX:LockingMode=2"),
    ("25", "-XX:LockingMode=1"),
]))
def test_java_in_other_layouts_and_after_its_objects_have_moved(daemon, programs, version, flags):
    command = java(programs, version, "-Dcollections=3", *flags.split())
    with running(daemon.scope, command) as children:
        settled(daemon, children, JAVA_HOLDERS, members(**JAVA_RINGS))


@pytest.mark.unsanitized
@pytest.mark.parametrize("version, collector", conda.versions(
    [("25", "Z")], [("17", "Z"), ("21", "Z"), ("17", "Shenandoah"), ("25", "Shenandoah")]))
def test_a_concurrent_collector_leaves_only_monitors(daemon, programs, version, collector):
    holders = rings(monitors=2, inflated=2) | {
        name: JAVA_HOLDERS[name]
        for name in ("mixed1", "timed0", "notified1", "sleeping0", "computing0", "awaiting0")}
    with running(daemon.scope, java(programs, version, f"-XX:+Use{collector}GC")) as children:
        settled(daemon, children, holders, members(monitors=2, inflated=2))


@pytest.mark.unsanitized
def test_java_that_was_deadlocked_before_profd_started(start_daemon, scope, programs):
    child = scope.start(*java(programs, "25"), uid=ALICE)

    def is_quiet():
        threads = re.findall(r"^(\w+) (\d+)$", child.output(), re.M)
        return JAVA_HOLDERS.keys() <= {
            name for name, tid in threads
            if "futex" in Path(f"/proc/{child.pid}/task/{tid}/wchan").read_text()}
    wait_for(is_quiet, "the deadlocks")
    daemon = start_daemon(scope=scope)
    settled(daemon, [child], JAVA_HOLDERS, members(**JAVA_RINGS), uid=ALICE)
    others = daemon.json("waits", "--now", uid=BOB)
    assert others["entries"] == [] and others["deadlocks"] == []


def python(version, mode):
    return [pythons.interpreter(version), PROGRAMS / "tangle.py", mode]


PYTHON_RINGS = {"rlocks": 2, "acquired": 2, "conditions": 2, "locks": 3, "mixed": 2, "alone": 1}
PYTHON_HOLDERS = rings(**PYTHON_RINGS, timed=2) | hogs("sleeping", "expecting", "computing")


@pytest.mark.parametrize("version", pythons.VERSIONS)
def test_python_locks_have_holders(daemon, version):
    with running(daemon.scope, python(version, "all"), python(version, "stuck")) as children:
        seen = settled(daemon, children, PYTHON_HOLDERS, members(**PYTHON_RINGS, stuck=2),
                       waiters=["left0", "released0", "awaiting0"])
    assert [seen.waits[name]["lock"] for name in ("locks0", "rlocks0")] == ["Lock", "RLock"]
    assert not seen.waits.keys() & {"expecting", "awaiting"}


@pytest.mark.unsanitized
def test_holders_in_a_container_have_the_hosts_ids(daemon, programs):
    contained = ["unshare", "--pid", "--kill-child"]
    # One of its threads gets the id 16, which is also what musl's locked mutex holds.
    musl = ["sh", "-c", "/bin/true;" * 13 + "$0 plain; :", musl_program(programs)]
    with running(daemon.scope, contained + python("3.8", "one"), contained + musl) as children:
        seen = settled(daemon, children, rings(one=2), members(one=2, plain=2))
        assert "\t16\n" in re.search(
            r"NSpid:.*\n", Path(f"/proc/{seen.tids['plain0']}/status").read_text())[0]


@pytest.mark.threaded
def test_a_query_gives_up_on_memory_that_does_not_come(daemon):
    def readers():
        for task in Path(f"/proc/{daemon.pid}/task").iterdir():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                yield from map(int, (task / "children").read_text().split())

    def send(number, processes):
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(process, number)

    def is_answered_without_holders():
        processes = []
        for pid in readers():
            with contextlib.suppress(ProcessLookupError):
                processes.append(os.pidfd_open(pid))
        send(signal.SIGSTOP, processes)
        try:
            began = time.monotonic()
            entries = daemon.json("waits", "--now", "--reason", "lock,idle", "-p",
                                  children[0].pid)["entries"]
            assert time.monotonic() - began < 30  # a reader itself is given 60 s
            return len(entries) == 3 and not any("holder_tid" in entry for entry in entries)
        finally:
            send(signal.SIGCONT, processes)
            for process in processes:
                os.close(process)

    with running(daemon.scope, python(pythons.DEBIAN, "one")) as children:
        settled(daemon, children, rings(one=2), members(one=2))
        wait_for(is_answered_without_holders, "a look that stalls")
        settled(daemon, children, rings(one=2), members(one=2))


@pytest.mark.unsanitized
def test_rust_is_deadlocked_only_if_no_thread_can_run(daemon, programs):
    if not shutil.which("rustc"):
        pytest.skip("needs rustc")
    program = open_directory(programs.directory) / "tangle"
    subprocess.run(["rustc", "--edition=2021", "-o", program, PROGRAMS / "tangle.rs"], check=True)
    modes = ["mutex", "rwlock", "sleeping", "reading", "computing"]
    with running(daemon.scope, *([program, mode] for mode in modes)) as children:
        settled(daemon, children, {}, members(mutex=2, rwlock=2), waiters=hogs(*modes))
        text = daemon.profctl("waits", "--now", "-p", children[0].pid).stdout
    assert len(re.findall(r"^    \d+:tangle has waited .* on \w+, in$", text, re.M)) == 2


def test_musl_is_deadlocked_only_if_nothing_else_can_wake_it(daemon, programs):
    program = musl_program(programs)
    modes = ["plain", "orphans", "timed", "shared", "signal", "computing"]
    with running(daemon.scope, *([program, mode] for mode in modes)) as children:
        settled(daemon, children, {}, members(plain=2, orphans=2), waiters=hogs(*modes))


def test_glibc_names_a_running_holder_and_lets_a_timed_wait_off(daemon, programs):
    program = programs.compile("tangle.c")
    modes = ["plain", "timed", "signal", "computing"]
    with running(daemon.scope, *([program, mode] for mode in modes)) as children:
        settled(daemon, children, rings(plain=2, timed=2) | hogs("signal", "computing"),
                members(plain=2))
