"""Builds and steers programs/spinner.c, and checks which names its samples got."""

import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

from harness import wait_for, wait_until_stopped

SPIN_MS = 60
SPIN = ("spin", SPIN_MS)
# At 997 Hz. What a busy machine delays is left out generously: wrong names give none at all.
ENOUGH = SPIN_MS // 3


def tool(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, capture_output=True,
                          text=True, **options).stdout


def spinner(programs, name, *flags):
    return programs.compile("spinner.c", f"-DNAME={name}", *flags)


def library(programs, name, *flags):
    return programs.compile("spinner.c", f"-DNAME={name}", "-DLIBRARY", "-shared", "-fPIC", *flags,
                            name=f"lib{name}.so")


def copy_of(programs, name, directory, *flags):
    """A spinner that the test may change or remove."""
    return Path(shutil.copy(spinner(programs, name, *flags), directory / name))


def build_id(path):
    return re.search(r"Build ID: (\w+)", tool("readelf", "-n", path))[1]


def resume(pid):
    wait_until_stopped(pid)
    os.kill(pid, signal.SIGCONT)


def forked_pid(child):
    child.wait_for_output("child ")
    return int(wait_for(lambda: re.search(r"child (\d+)\n", child.output()), "the pid")[1])


def in_mount_namespace(script, *options):
    return ("unshare", "--mount", "--propagation", "private", *options, "sh", "-ec", script)


def user_symbols(report):
    counts = Counter()
    for entry in report["entries"]:
        if not entry["kernel"]:
            counts[entry["symbol"]] += entry["self_samples"]
    return counts


def symbols_of(daemon, pid, **options):
    """Self samples by user-space symbol, for a process and its descendants."""
    return user_symbols(daemon.json("report", "--tree", pid, "-s", "dso,sym", **options))


def assert_named(counts, *names):
    """Each name has its samples, and together they have nearly all."""
    assert all(counts[name] >= ENOUGH for name in names), counts
    assert sum(counts[name] for name in names) >= 0.8 * sum(counts.values()), counts


def assert_unnamed(counts, name):
    assert sum(counts.values()) >= ENOUGH and name not in counts, counts


def stacks_through(daemon, pid, name):
    """The folded user stacks that hold a function, as (frames, samples)."""
    stacks = []
    for line in daemon.profctl("export", "--format", "folded", "--tree", pid).stdout.splitlines():
        frames, _, samples = line.rpartition(" ")
        if name in frames.split(";")[1:]:
            stacks.append((frames.split(";")[1:], int(samples)))
    return stacks


def problems(daemon, uid=None):
    """Why files have no names, by path."""
    listed = daemon.call("Status", uid=uid)["binaries"]["problems"]
    return {problem["path"]: problem["reason"] for problem in listed}


def readers_of(daemon):
    """The daemon's children."""
    pids = []
    for children in Path(f"/proc/{daemon.pid}/task").glob("*/children"):
        try:
            pids += map(int, children.read_text().split())
        except (FileNotFoundError, ProcessLookupError):
            pass
    return pids
