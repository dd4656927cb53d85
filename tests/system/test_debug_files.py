"""Names from separate debug files and perf maps, and who may have them."""

import os
import shutil
from pathlib import Path

import pytest

from harness import ALICE, BOB, wait_for, wait_until_stopped
from spinners import (ENOUGH, SPIN, SPIN_MS, assert_named, assert_unnamed, build_id, copy_of,
                      in_mount_namespace, problems, resume, spinner, stacks_through, symbols_of,
                      tool)

NO_BUILD_ID = "-Wl,--build-id=none"


def split(programs, name, directory, *flags, link=True):
    """A stripped spinner, and its debug file beside it."""
    path = copy_of(programs, name, directory, *flags)
    debug = directory / f"{name}.debug"
    tool("objcopy", "--only-keep-debug", path, debug)
    tool("objcopy", "--strip-all", *([f"--add-gnu-debuglink={debug}"] if link else []), path)
    return path, debug


def lines_of(daemon, pid, name, **options):
    instructions = daemon.json("annotate", "-p", pid, name, **options)["instructions"]
    return [(Path(item["file"]).name, item["line"]) for item in instructions if item.get("line")]


@pytest.fixture(scope="module")
def true_lines(daemon, programs):
    lines = lines_of(daemon, daemon.scope.run(spinner(programs, "first"), *SPIN).pid, "first")
    assert lines and {file for file, _ in lines} == {"spinner.c"}
    return lines


def test_mini_debug_info(daemon, programs, open_path):
    path, debug = split(programs, "first", open_path, link=False)
    tool("objcopy", "--strip-debug", debug)
    tool("xz", debug)
    tool("objcopy", f"--add-section=.gnu_debugdata={debug}.xz", path)
    assert_named(symbols_of(daemon, daemon.scope.run(path, *SPIN).pid), "first")


@pytest.mark.parametrize("place, flags", [(".", []), (".debug", []), (".", [NO_BUILD_ID])])
def test_debuglink(daemon, programs, open_path, true_lines, place, flags):
    path, debug = split(programs, "first", open_path, *flags)
    (open_path / place).mkdir(exist_ok=True)
    debug.rename(open_path / place / debug.name)
    pid = daemon.scope.run(path, *SPIN).pid
    assert_named(symbols_of(daemon, pid), "first")
    assert lines_of(daemon, pid, "first") == true_lines


@pytest.mark.parametrize("flags", [[], [NO_BUILD_ID]], ids=["by build-id", "by checksum"])
def test_stale_debuglink_then_the_right_one(daemon, programs, open_path, flags):
    path, debug = split(programs, "first", open_path, *flags)
    right = debug.rename(open_path / "aside")
    split(programs, "second", open_path, *flags)[1].rename(debug)
    pid = daemon.scope.run(path, *SPIN).pid
    counts = symbols_of(daemon, pid)
    assert_unnamed(counts, "second")
    assert counts.most_common(1)[0][0].startswith("first+0x")

    right.rename(debug)
    assert_named(symbols_of(daemon, pid), "first")
    debug.unlink()
    assert_named(symbols_of(daemon, pid), "first")


def test_build_id_file_installed_later_in_a_container(daemon, programs, open_path, true_lines):
    path, debug = split(programs, "late", open_path, link=False)
    (open_path / "upper/debug/.build-id").mkdir(parents=True)
    child = daemon.scope.start(*in_mount_namespace(
        f"mount -t overlay none -o lowerdir={open_path}/upper:/usr/lib /usr/lib;"
        f"mount --bind {open_path}/upper/debug /usr/lib/debug; exec {path} spin {SPIN_MS} stop"))
    wait_until_stopped(child.pid)
    assert_unnamed(symbols_of(daemon, child.pid), "late")

    identifier = build_id(path)
    installed = open_path / f"upper/debug/.build-id/{identifier[:2]}/{identifier[2:]}.debug"
    installed.parent.mkdir()
    debug.rename(installed)
    assert_named(symbols_of(daemon, child.pid), "late")
    assert lines_of(daemon, child.pid, "late") == true_lines


def test_dwz_file_by_altlink(daemon, programs, open_path, true_lines):
    paths = [copy_of(programs, name, open_path) for name in ("first", "second")]
    tool("dwz", "-m", open_path / "shared.debug", "-M", "shared.debug", *paths)
    assert ".gnu_debugaltlink" in tool("readelf", "-SW", paths[0])
    pid = daemon.scope.run(paths[0], *SPIN).pid
    assert lines_of(daemon, pid, "first") == true_lines
    # The inlined function's name is in the shared file.
    entries = daemon.json("report", "-p", pid, "--children", "--inline", "-s", "sym")["entries"]
    assert any(entry["symbol"].startswith("spin_in") for entry in entries), entries


@pytest.mark.parametrize("hidden", ["file", "directory"])
def test_private_debug_file(daemon, programs, open_path, hidden):
    path, debug = split(programs, "first", open_path)
    (open_path / ".debug").mkdir()
    debug = debug.rename(open_path / ".debug" / debug.name)
    for owned in (path, debug, debug.parent):
        os.chown(owned, ALICE, ALICE)
    (debug if hidden == "file" else debug.parent).chmod(0o700)
    of_alice, of_bob = (daemon.scope.run(path, *SPIN, uid=uid).pid for uid in (ALICE, BOB))
    assert_named(symbols_of(daemon, of_bob), "first")
    assert_named(symbols_of(daemon, of_alice, uid=ALICE), "first")
    assert lines_of(daemon, of_alice, "first", uid=ALICE)
    assert_unnamed(symbols_of(daemon, of_bob, uid=BOB), "first")
    assert "spinner.c" not in daemon.profctl("annotate", "-p", of_bob, uid=BOB).stdout


def test_debug_file_of_a_stranger(daemon, programs, open_path):
    path, debug = split(programs, "first", open_path)
    os.chown(debug, BOB, BOB)
    assert_unnamed(symbols_of(daemon, daemon.scope.run(path, *SPIN).pid), "first")


@pytest.mark.parametrize("successor", [None, "second"])
def test_stranger_comes_when_the_binary_has_gone(daemon, programs, open_path, successor):
    name = f"before_{successor}"
    path, debug = split(programs, name, open_path)
    aside = debug.rename(open_path / "aside")
    pid = daemon.scope.run(path, *SPIN).pid
    assert_unnamed(symbols_of(daemon, pid), name)
    path.unlink()
    if successor:
        os.chown(shutil.copy(spinner(programs, successor), path), BOB, BOB)
    os.chown(aside.rename(debug), BOB, BOB)
    assert_unnamed(symbols_of(daemon, pid), name)


def test_two_users_files_with_one_build_id(daemon, programs):
    same = "-Wl,--build-id=0x" + "5a" * 20
    for uid, name, level in ((ALICE, "of_alice", "-O2"), (BOB, "of_bob", "-O0")):
        path = spinner(programs, name, same, level)
        pid = daemon.scope.run(path, *SPIN, uid=uid).pid
        assert_named(symbols_of(daemon, pid, uid=uid), name)
        listing = tool("objdump", f"--disassemble={name}", "--no-show-raw-insn", path)
        expected = [int(line.split(":")[0], 16) for line in listing.splitlines() if ":\t" in line]
        shown = daemon.json("annotate", "-p", pid, name, uid=uid)["instructions"]
        assert [int(item["address"], 16) for item in shown] == expected


def test_vdso(daemon, programs):
    pid = daemon.scope.run(spinner(programs, "first"), "clock", 2 * SPIN_MS).pid
    entries = daemon.json("report", "-p", pid, "--dsos", "[vdso]", "-s", "sym")["entries"]
    assert entries and entries[0]["symbol"] != "[unknown]"
    stacks = stacks_through(daemon, pid, entries[0]["symbol"])
    assert stacks and all("run_steps" in frames and frames[0] == "_start" for frames, _ in stacks)
    assert daemon.json("annotate", "-p", pid, "--dsos", "[vdso]")["instructions"][0]["text"]


@pytest.fixture
def perf_map():
    """perf_map(pid) gives the path, and removes the file after the test."""
    paths = []

    def path_of(pid):
        paths.append(Path(f"/tmp/perf-{pid}.map"))
        paths[-1].unlink(missing_ok=True)
        return paths[-1]
    yield path_of
    for path in paths:
        path.unlink(missing_ok=True)


def start_generating(daemon, programs, perf_map, *steps, **options):
    child = daemon.scope.start(spinner(programs, "first"), "stop", *steps, "stop", **options)
    return child, perf_map(child.pid)


@pytest.mark.parametrize("kind, reason", [("fifo", "regular file"), ("foreign", "belong")])
def test_unfit_perf_map(daemon, programs, perf_map, kind, reason):
    child, path = start_generating(daemon, programs, perf_map, "generated", "-", SPIN_MS, uid=ALICE)
    if kind == "fifo":
        os.mkfifo(path)
    else:
        path.write_text("".join(f"{page:x}00000000 ffffffff planted\n"
                                for page in range(0x7000, 0x8000)))
    os.chown(path, ALICE if kind == "fifo" else BOB, -1)
    resume(child.pid)
    wait_until_stopped(child.pid)
    assert_unnamed(symbols_of(daemon, child.pid), "planted")
    assert reason in problems(daemon, uid=ALICE)[str(path)]
    assert str(path) not in problems(daemon, uid=BOB)


SCRIPT = """
function hotLoop() { let sum = 0; for (let i = 0; i < 1e6; i++) sum = (sum + i) % 1009; return sum }
for (const start = process.cpuUsage(); process.cpuUsage(start).user < 200000;) hotLoop();
console.log("done");
setInterval(() => {}, 1000);
"""


@pytest.mark.unsanitized
def test_node_in_a_container_outlives_its_map(start_daemon, open_path):
    node = shutil.which("node")
    if not node:
        pytest.skip("node is not installed")
    daemon = start_daemon("-F", 997)
    child = daemon.scope.start(
        *in_mount_namespace(f'mount -t tmpfs none /tmp; cd /tmp; exec {node} --perf-basic-prof '
                            '-e "$SCRIPT"', "--pid", "--fork"), env={"SCRIPT": SCRIPT})
    child.wait_for_output("done")
    assert "hotLoop" in Path(f"/proc/{child.pid}/root/tmp/perf-1.map").read_text()

    def in_javascript():
        return sum(samples for name, samples in symbols_of(daemon, child.pid).items()
                   if "hotLoop" in name)
    # Samples wait until node's 100 MB have been read.
    wait_for(lambda: in_javascript() >= ENOUGH, "JavaScript names")
    child.stop()
    daemon.stop()
    daemon.start()
    assert in_javascript() >= ENOUGH
