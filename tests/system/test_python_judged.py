"""Python frames against Python's own line numbers, and against py-spy on a web application."""

import collections
import json
import socket
import subprocess
import time

import pytest

import pythons
from harness import BUILD, PROGRAMS

SPY_SECONDS = 3


@pytest.mark.parametrize("version", sorted({*pythons.VERSIONS, "3.10"}))
def test_line_tables_are_read_as_python_reads_them(version):
    python = pythons.interpreter(version)
    minor = subprocess.check_output([python, "-c", "import sys; print(sys.version_info[1])"])
    listing = subprocess.check_output([python, "-I", PROGRAMS / "line_tables.py"], text=True)
    tables, wanted = zip(*map(json.loads, listing.splitlines()))
    found = subprocess.check_output([BUILD / "tests/tool_python_lines", minor.strip()], text=True,
                                    input="\n".join(tables) + "\n")

    assert len(wanted) > 500 and [line.strip() for line in found.splitlines()] == list(wanted)


def fetch(path):
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(str(path))
        connection.sendall(b"GET /item/10000 HTTP/1.0\r\nHost: shop\r\n\r\n")
        return connection.makefile("rb").read()


def spied_leaves(pid, path, output):
    """Without --gil, py-spy counts idle workers that its own interruptions have woken."""
    with subprocess.Popen([pythons.py_spy(), "record", "--subprocesses", "--gil", "--rate=500",
                           f"--duration={SPY_SECONDS}", "--format=raw", "--nolineno",
                           f"--pid={pid}", f"--output={output}"], stdout=subprocess.DEVNULL) as spy:
        while spy.poll() is None:
            fetch(path)
    assert spy.returncode == 0
    leaves = collections.Counter()
    for stack, count in pythons.folded(output.read_text()).items():
        name, _, file = stack[-1].rstrip(")").partition(" (")
        leaves[name, file.rpartition("/")[2]] += count
    return leaves


def profiled_leaves(daemon, pid):
    """The innermost Python functions of a process's children, without their classes."""
    reply, leaves = daemon.call("Stacks", trees=[pid], labels=["pid"]), collections.Counter()
    for stack in reply["stacks"]:
        node = stack["node"]
        while node >= 0 and reply["labels"][stack["labels"]]["pid"] != pid:
            frame = reply["frames"][reply["node_frames"][node]]
            file = reply["files"][frame["file"]]
            if file["kind"] == "python":
                name = frame["lines"][0]["symbol"].rpartition(".")[2]
                leaves[name, file["dso"]] += stack["samples"]
                break
            node = reply["node_parents"][node]
    return leaves


def undisturbed_leaves(daemon, pid, path):
    """While py-spy runs, its interruptions keep an idle worker busy for 3% of all samples."""
    before, end = profiled_leaves(daemon, pid), time.monotonic() + SPY_SECONDS / 2
    while time.monotonic() < end:
        fetch(path)
    return profiled_leaves(daemon, pid) - before


# py-spy cannot read a free-threaded build.
@pytest.mark.unsanitized
@pytest.mark.parametrize("version", sorted({*pythons.DEBIAN_OR_ALL} & {*pythons.WITH_GIL}))
def test_the_hottest_functions_of_forked_workers_agree_with_py_spy(daemon, version, open_path):
    path, spied = open_path / "socket", open_path / "spied"
    server = daemon.scope.start(
        pythons.interpreter(version), "-B", "-m", "gunicorn", "--preload", "--workers=2",
        f"--bind=unix:{path}", "--chdir", PROGRAMS, "storefront",
        env={"PYTHONPATH": str(pythons.web_packages())})
    server.wait_for_output("Listening at")
    assert b"/item/9999" in fetch(path)

    # Noise falls with more samples, and a bias does not.
    theirs, ours = collections.Counter(), collections.Counter()
    for wanted in 3000, 8000, 20000:
        while theirs.total() < wanted:
            theirs += spied_leaves(server.pid, path, spied)
            ours += undisturbed_leaves(daemon, server.pid, path)
        gaps = {leaf: abs(ours[leaf] / ours.total() - theirs[leaf] / theirs.total())
                for leaves in (ours, theirs) for leaf, _ in leaves.most_common(10)}
        if max(gaps.values()) <= 0.03:
            break
    server.stop()

    print(f"The largest difference is {100 * max(gaps.values()):.1f} points.", gaps)
    assert max(gaps.values()) <= 0.03
