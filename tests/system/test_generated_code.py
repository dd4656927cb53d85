"""Code that a program generates, and announces in a perf map or a jitdump file."""

import shutil
from pathlib import Path

import pytest

from harness import ALICE, BOB, wait_for, wait_until_stopped
from spinners import (ENOUGH, SPIN_MS, assert_named, problems, resume, stacks_through, symbols_of)


@pytest.fixture
def generate(programs, open_path):
    """generate(daemon, memory, file, step...) runs programs/generator.c until its first stop."""
    children = []
    open_path.chmod(0o777)

    def start(daemon, *arguments, **options):
        children.append(daemon.scope.start(programs.compile("generator.c"), *arguments, "stop",
                                           cwd=open_path, **options))
        wait_until_stopped(children[-1].pid)
        return children[-1]
    yield start
    for child in children:
        child.stop()
        Path(f"/tmp/perf-{child.pid}.map").unlink(missing_ok=True)


def assert_shares(counts, **expected):
    total = sum(counts[name] for name in expected)
    for name, share in expected.items():
        assert counts[name] / total == pytest.approx(share, abs=0.08), counts


@pytest.mark.parametrize("memory, file", [
    ("anonymous", "dump"), ("doublemapper", "map"), ("jit-cache", "map"), ("any name", "map"),
    ("any name", "dump")])
def test_names_and_callers(daemon, generate, memory, file):
    pid = generate(daemon, memory, file, f"made={2 * SPIN_MS}").pid
    assert_named(symbols_of(daemon, pid), "made")
    # A sample before the function has made its frame, or after it has left it, has no caller.
    stacks = stacks_through(daemon, pid, "made")
    assert sum(samples for frames, samples in stacks if frames[frames.index("made") - 1] == "main"
               ) >= 0.98 * sum(samples for _, samples in stacks)
    assert not any("memfd" in path for path in problems(daemon))


@pytest.mark.parametrize("file", ["map", "dump"])
@pytest.mark.threaded
def test_each_sample_has_the_name_of_its_time(start_daemon, generate, file):
    daemon = start_daemon("-F", 997)
    child = generate(daemon, "anonymous", file, "old=100", "stop", "middle=200", "old=100",
                     "JS:*new a.js:1=400", "stop", "last=200", uid=ALICE)
    assert_named(symbols_of(daemon, child.pid), "old")
    resume(child.pid)
    wait_until_stopped(child.pid)
    assert_shares(symbols_of(daemon, child.pid, uid=ALICE),
                  **{"old": 0.25, "middle": 0.25, "JS:*new a.js:1": 0.5})

    daemon.stop()
    daemon.start()
    resume(child.pid)
    wait_until_stopped(child.pid)
    symbols_of(daemon, child.pid)
    Path(f"/tmp/perf-{child.pid}.map").unlink(missing_ok=True)
    child.stop()
    assert_shares(symbols_of(daemon, child.pid),
                  **{"old": 0.2, "middle": 0.2, "JS:*new a.js:1": 0.4, "last": 0.2})


def test_jitdump_code_outlives_the_file_and_the_daemon(start_daemon, generate, open_path):
    daemon = start_daemon("-F", 997)
    child = generate(daemon, "anonymous", "dump", f"first={SPIN_MS}", f"second={SPIN_MS}")
    assert_named(symbols_of(daemon, child.pid), "first", "second")
    child.stop()
    (open_path / f"jit-{child.pid}.dump").unlink()
    daemon.stop()
    daemon.start()
    addresses = set()
    for name, turns in (("first", "0x10001"), ("second", "0x10002")):
        listing = daemon.json("annotate", "-p", child.pid, name)["instructions"]
        assert len(listing) == 7 and turns in listing[2]["text"]
        assert listing[3]["samples"] + listing[4]["samples"] >= ENOUGH
        addresses.add(listing[0]["address"])
    assert len(addresses) == 1


def test_moved_function_keeps_its_name(daemon, generate):
    pid = generate(daemon, "anonymous", "dump", "wanderer=10", f"move={2 * SPIN_MS}").pid
    assert_named(symbols_of(daemon, pid), "wanderer")


def test_damaged_jitdump_costs_only_later_names(daemon, generate, open_path):
    pid = generate(daemon, "anonymous", "dump", f"sound={SPIN_MS}", "junk", "lost=1", uid=ALICE).pid
    counts = symbols_of(daemon, pid)
    assert counts["sound"] >= ENOUGH and "lost" not in counts
    path = str(open_path / f"jit-{pid}.dump")
    assert "corrupt jitdump" in problems(daemon, uid=ALICE)[path]
    assert path not in problems(daemon, uid=BOB)


@pytest.mark.unsanitized
def test_jitdump_of_node(daemon, open_path):
    node = shutil.which("node") or pytest.skip("node is not installed")
    script = """
        function hotLoop(n = 0) { for (let i = 0; i < 1e6; i++) n = (n + i) % 1009; return n }
        for (const start = process.cpuUsage(); process.cpuUsage(start).user < 300000;) hotLoop()"""
    pid = daemon.scope.run(node, "--perf-prof", "-e", script, cwd=open_path).pid
    wait_for(lambda: sum(samples for name, samples in symbols_of(daemon, pid).items()
                         if "hotLoop" in name) >= ENOUGH, "JavaScript names")
