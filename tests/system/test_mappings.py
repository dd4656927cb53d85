"""Samples get the names of the file that was really mapped when they were taken."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest

from harness import ALICE, BOB, PROGRAMS, wait_for, wait_until_stopped
from spinners import (ENOUGH, SPIN, SPIN_MS, assert_named, assert_unnamed, build_id, copy_of,
                      forked_pid, in_mount_namespace, library, problems, resume, spinner,
                      stacks_through, symbols_of, tool)


def assert_matches_nm(daemon, pid, path, name):
    assert_named(symbols_of(daemon, pid), name)
    address = re.search(rf"^(\w+) T {name}$", tool("nm", path), re.M)[1]
    first = daemon.json("annotate", "-p", pid, name)["instructions"][0]
    assert int(first["address"], 16) == int(address, 16)


@pytest.mark.parametrize("flags", [
    ["-fuse-ld=lld"], ["-no-pie"], ["-static"], ["-fuse-ld=lld", "-no-pie"],
], ids=" ".join)
@pytest.mark.unsanitized
def test_link_layouts(daemon, programs, flags):
    path = spinner(programs, "linked", *flags)
    assert_matches_nm(daemon, daemon.scope.run(path, *SPIN).pid, path, "linked")


@pytest.mark.unsanitized
def test_library_with_an_image_base(daemon, programs):
    path = library(programs, "based", "-Wl,-Ttext-segment=0x3000000")
    child = daemon.scope.run(spinner(programs, "first"), "library", path, "based", SPIN_MS)
    assert_matches_nm(daemon, child.pid, path, "based")


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
@pytest.mark.unsanitized
def test_binary_goes_while_it_runs(start_daemon, scope, programs, open_path, fate):
    path = copy_of(programs, "first", open_path)
    child = scope.start(path, "stop", *SPIN, "stop")
    wait_until_stopped(child.pid)
    if fate == "deleted":
        path.unlink()
    else:
        copy_of(programs, "second", open_path).rename(path)
    daemon = start_daemon("-F", 997, scope=scope)
    resume(child.pid)
    wait_until_stopped(child.pid)
    assert_named(symbols_of(daemon, child.pid), "first")
    assert "first" in {entry["dso"] for entry in daemon.json("report")["entries"]}


def test_binary_rewritten_in_place_between_runs(daemon, programs, open_path):
    path = copy_of(programs, "first", open_path)
    inode = path.stat().st_ino
    before = daemon.scope.run(path, *SPIN)
    assert_named(symbols_of(daemon, before.pid), "first")
    shutil.copyfile(spinner(programs, "second"), path)
    assert path.stat().st_ino == inode
    assert_named(symbols_of(daemon, daemon.scope.run(path, *SPIN).pid), "second")
    assert_named(symbols_of(daemon, before.pid), "first")


@pytest.mark.parametrize("how", ["rewritten", "recreated"])
def test_successor_never_lends_its_names(daemon, programs, open_path, how):
    path = copy_of(programs, "first", open_path)
    with daemon.paused():
        child = daemon.scope.run(path, "spin", SPIN_MS // 2)
        if how == "recreated":
            path.unlink()
        shutil.copyfile(spinner(programs, "second"), path)
    counts = symbols_of(daemon, child.pid)
    assert counts and "second" not in counts
    assert "before profd could read it" in wait_for(lambda: problems(daemon).get(str(path)),
                                                    "the reason")


def test_builds_of_one_program(start_daemon, programs):
    daemon = start_daemon("-F", 997)
    paths = [spinner(programs, "first", *flags) for flags in (
        ["-O1"], ["-O2"], ["-O1", "-Wl,--build-id=none"], ["-O2", "-Wl,--build-id=none"])]
    # In a thread and a library, few of the frames are the program's own.
    pids = [daemon.scope.run(path, "thread", "library", library(programs, "shared"), "shared",
                             SPIN_MS).pid for path in paths]

    def builds():
        entries = daemon.json("report", "--symbols", "shared", "-s", "pid,build")["entries"]
        assert len(entries) == len(pids)
        return [entry["build"] for pid in pids for entry in entries if entry["pid"] == pid]
    found = builds()
    assert found[:2] == [build_id(path)[:12] for path in paths[:2]]
    assert len(set(found)) == 4 and all(re.fullmatch("[0-9a-f]{12}", build) for build in found)
    daemon.stop()
    daemon.start()
    assert builds() == found


def test_bind_mount_over_the_path(daemon, programs):
    path, other = spinner(programs, "first"), spinner(programs, "second")
    child = daemon.scope.start(*in_mount_namespace(
        f"mount --bind {other} {path}; exec {path} spin {SPIN_MS} stop"))
    wait_until_stopped(child.pid)
    assert_named(symbols_of(daemon, child.pid), "second")


@pytest.mark.parametrize("options", ["xino=off", "xino=on"])
def test_overlayfs_after_the_process_has_exited(daemon, programs, open_path, options):
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("the kernel has no overlayfs")
    for name in ("lower", "layers", "merged"):
        (open_path / name).mkdir()
    copy_of(programs, "first", open_path / "lower")
    child = daemon.scope.start(*in_mount_namespace(f"""
        cd {open_path}; mount -t tmpfs none layers; mkdir layers/upper layers/work
        mount -t overlay none merged \
            -o lowerdir=lower,upperdir=layers/upper,workdir=layers/work,{options}
        cp {spinner(programs, "second")} merged/second
        merged/first spin {SPIN_MS}; merged/second spin {SPIN_MS}; kill -STOP $$"""))
    wait_until_stopped(child.pid)
    counts = symbols_of(daemon, child.pid)
    assert counts["first"] >= ENOUGH and counts["second"] >= ENOUGH, counts


def test_brief_visitor_to_a_container(daemon, programs, open_path):
    """Its parent is outside, and it ends before profd looks: only a neighbour has its root."""
    if "overlay" not in Path("/proc/filesystems").read_text():
        pytest.skip("the kernel has no overlayfs")
    resident = daemon.scope.start(*in_mount_namespace(f"""
        cd {open_path}; mkdir layers merged; mount -t tmpfs none layers; mkdir layers/a layers/b
        cp {spinner(programs, "first")} layers/a/resident
        cp {spinner(programs, "second")} layers/b/visitor
        mount -t overlay none merged -o lowerdir=layers/a:layers/b
        exec merged/resident spin {SPIN_MS} stop"""))
    wait_until_stopped(resident.pid)
    assert symbols_of(daemon, resident.pid)["first"] >= ENOUGH
    with daemon.paused():
        visitor = daemon.scope.run("nsenter", "--mount", "--target", resident.pid,
                                   open_path / "merged/visitor", "spin", SPIN_MS // 2)
    assert symbols_of(daemon, visitor.pid)["second"] >= ENOUGH // 2


@pytest.mark.unsanitized
def test_pid_namespace(daemon, programs):
    child = daemon.scope.run("unshare", "--pid", "--fork", "--mount-proc",
                             spinner(programs, "first"), *SPIN)
    assert_named(symbols_of(daemon, child.pid), "first")


def test_memfd(daemon, programs):
    child = daemon.scope.start(spinner(programs, "first"), "memfd", spinner(programs, "in_memory"),
                               *SPIN, "stop")
    wait_until_stopped(child.pid)
    assert_named(symbols_of(daemon, child.pid), "in_memory")


@pytest.mark.unsanitized
def test_500_short_processes(start_daemon, programs):
    daemon = start_daemon("-F", 199)
    child = daemon.scope.run(
        "sh", "-c", f"yes 30 | head -500 | xargs -n1 -P2 {spinner(programs, 'brief')} spin",
        clocked=True)
    report = daemon.json("report", "--tree", child.pid, "--comm", "spinner", "-s", "pid")
    assert len(report["entries"]) >= 490
    total = daemon.json("report", "--tree", child.pid)["samples"]
    assert total / 199 in child.sampled_time(rel=0.1)
    stacks = stacks_through(daemon, child.pid, "brief")
    assert sum(samples for _, samples in stacks) >= 0.85 * report["samples"]
    assert {frames[0] for frames, _ in stacks} == {"_start"}


@pytest.mark.parametrize("start", [[], ["thread"]], ids=["main thread", "second thread"])
def test_exec_at_the_same_addresses(daemon, programs, start):
    a, b = (spinner(programs, name, "-no-pie") for name in ("phase_a", "phase_b"))
    assert tool("nm", a).replace("phase_a", "phase_b") == tool("nm", b)
    child = daemon.scope.run(a, *start, "spin", 3 * SPIN_MS, "exec", b, *SPIN)
    counts = symbols_of(daemon, child.pid)
    assert_named(counts, "phase_a", "phase_b")
    assert counts["phase_a"] > 1.5 * counts["phase_b"]


WITH_PID = """
import ctypes, os, struct, sys
wanted, uid = ctypes.c_int(int(sys.argv[1])), int(sys.argv[2])
arguments = struct.pack("10Q", 0, 0, 0, 0, 17, 0, 0, 0, ctypes.addressof(wanted), 1)
child = ctypes.PyDLL(None).syscall(435, arguments, ctypes.c_size_t(len(arguments)))
if child == 0:
    os.setuid(uid)
    os.execv(sys.argv[3], sys.argv[3:])
sys.exit(child < 0 or os.waitpid(child, 0)[1])
"""


def test_reused_pid(daemon, programs):
    first, second = spinner(programs, "first"), spinner(programs, "second")
    pid = daemon.scope.run(first, *SPIN, uid=ALICE).pid
    daemon.scope.run(sys.executable, "-c", WITH_PID, pid, BOB, second, *SPIN)

    def seen_by(uid):
        entries = daemon.json("report", "-p", pid, "-s", "sym,cmdline", uid=uid)["entries"]
        return {(entry["symbol"], entry["cmdline"].split()[0]) for entry in entries
                if entry["symbol"] in ("first", "second")}
    assert seen_by(None) == {("first", str(first)), ("second", str(second))}
    assert seen_by(ALICE) == {("first", str(first))}
    assert seen_by(BOB) == {("second", str(second))}
    assert str(first) not in daemon.profctl("report", "-p", pid, "-s", "cmdline", uid=BOB).stdout


def assert_thread_stacks_whole(daemon, pid, name):
    stacks = stacks_through(daemon, pid, name)
    assert sum(samples for _, samples in stacks) >= ENOUGH
    # Below the thread's function lie start_thread and clone3, which a stripped libc cannot name.
    assert all(frames.index("run_steps") == 2 for frames, _ in stacks), stacks
    assert daemon.json("report", "-p", pid, "--symbols", name)["truncated"] == 0


def test_processes_from_before_the_daemon(start_daemon, scope, programs, open_path):
    parent = scope.start(spinner(programs, "first"), "fork", "stop", *SPIN)
    path = copy_of(programs, "second", open_path)
    backend = forked_pid(parent)
    wait_until_stopped(backend)
    headless = scope.start(path, "leave", *SPIN, "stop", *SPIN, "stop")
    wait_until_stopped(headless.pid)
    wait_for(lambda: Path(f"/proc/{headless.pid}/maps").read_text() == "", "the main thread to end")
    path.unlink()

    daemon = start_daemon("-F", 997, scope=scope)
    resume(backend)
    resume(headless.pid)
    parent.wait()
    wait_until_stopped(headless.pid)
    assert_named(symbols_of(daemon, parent.pid), "first")
    by_pid = daemon.json("report", "--tree", parent.pid, "-s", "pid")["entries"]
    assert by_pid[0]["pid"] == backend
    assert_thread_stacks_whole(daemon, headless.pid, "second")


def test_main_thread_exits_first(daemon, programs):
    child = daemon.scope.run(spinner(programs, "first"), "leave", *SPIN)
    assert_thread_stacks_whole(daemon, child.pid, "first")


def test_libraries_in_turn_at_one_address(daemon, programs):
    a, b = library(programs, "turn_a"), library(programs, "turn_b")
    steps = ["library", a, "turn_a", SPIN_MS // 2, "library", b, "turn_b", SPIN_MS // 6] * 6
    child = daemon.scope.run(spinner(programs, "first"), *steps)
    assert len(set(re.findall(r" at (\w+)", child.output()))) == 1
    counts = symbols_of(daemon, child.pid)
    assert_named(counts, "turn_a", "turn_b")
    assert 2 < counts["turn_a"] / counts["turn_b"] < 5, counts


def assert_whole_through(daemon, pid, name):
    assert_named(symbols_of(daemon, pid), name)
    stacks = stacks_through(daemon, pid, name)
    assert {(frames[0], "main" in frames) for frames, _ in stacks} == {("_start", True)}


@pytest.mark.parametrize("flags", [[], ["-fuse-ld=lld"], ["-no-pie", "-Wl,-z,noseparate-code"]],
                         ids=" ".join)
@pytest.mark.parametrize("what", ["program", "library"])
def test_code_copied_to_anonymous_pages(start_daemon, scope, programs, what, flags):
    path, shared = spinner(programs, "first", *flags), library(programs, "first", *flags[-1:])
    copy, spin = (["copy"], SPIN) if what == "program" else (
        ["copy-library", shared, "first"], ["library", shared, "first", SPIN_MS])
    early = scope.start(path, *copy, "stop", *spin, "stop")
    wait_until_stopped(early.pid)
    daemon = start_daemon("-F", 997, scope=scope)
    resume(early.pid)
    late = scope.start(path, *copy, *spin, "stop")
    for child in (early, late):
        wait_until_stopped(child.pid)
        assert_whole_through(daemon, child.pid, "first")


def test_generated_code_where_a_library_was(daemon, programs):
    child = daemon.scope.start(spinner(programs, "first"), "after-library",
                               library(programs, "unloaded"), "unloaded", SPIN_MS, "stop")
    wait_until_stopped(child.pid)
    assert_unnamed(symbols_of(daemon, child.pid), "unloaded")


@pytest.mark.parametrize("script", [
    "{run}; rm app", "unshare --mount sh -ec 'mount -t tmpfs none .; cd $PWD; {run}'",
], ids=["program", "container"])
@pytest.mark.unsanitized
def test_removed_as_soon_as_it_ends(daemon, programs, open_path, script):
    run = f"cp {spinner(programs, 'brief')} app; echo $$ >>app; ./app spin {2 * SPIN_MS}"
    pids = [daemon.scope.run("sh", "-ec", script.format(run=run), cwd=open_path).pid
            for _ in range(3)]
    report = daemon.json("report", "--tree", ",".join(map(str, pids)), "--dsos", "app")
    assert report["samples"] >= 5 * ENOUGH and report["unresolved"] <= 0.02 * report["samples"]


def test_path_becomes_a_fifo(daemon, programs, open_path):
    path = copy_of(programs, "first", open_path)
    with daemon.paused():
        child = daemon.scope.run(path, "spin", SPIN_MS // 2)
        path.unlink()
        os.mkfifo(path)
    assert symbols_of(daemon, child.pid)
    assert_named(symbols_of(daemon, daemon.scope.run(spinner(programs, "second"), *SPIN).pid),
                 "second")
    assert daemon.call("Status")["binaries"]["stalled"] == 0


@pytest.mark.threaded
def test_stalled_mount(start_daemon, programs, open_path):
    if not os.path.exists("/dev/fuse"):
        pytest.skip("the kernel has no FUSE")
    daemon = start_daemon("-F", 997)
    server = daemon.scope.start(
        "unshare", "--mount", "--propagation", "private", sys.executable,
        PROGRAMS / "stalling_mount.py", open_path, spinner(programs, "on_fuse"), *SPIN, "stop")
    try:
        pid = forked_pid(server)
        wait_until_stopped(pid)
        server.wait_for_output("holding")
        other = daemon.scope.run(spinner(programs, "second"), *SPIN)
        assert_named(symbols_of(daemon, other.pid), "second")
        assert_unnamed(symbols_of(daemon, pid), "on_fuse")

        server.kill(signal.SIGUSR1)
        wait_for(lambda: symbols_of(daemon, pid)["on_fuse"] >= ENOUGH, "the late names")
    finally:
        server.stop()
