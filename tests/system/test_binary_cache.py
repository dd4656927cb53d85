"""The binary cache, and what bad files, dead readers and bad disks cost."""

import contextlib
import os
import re
import shutil
import signal
import struct
import time
from pathlib import Path

import pytest

from harness import ALICE, BOB, FAVOURED, Daemon, Programs, wait_for, wait_until_stopped
from spinners import (ENOUGH, SPIN, SPIN_MS, assert_named, assert_unnamed, copy_of,
                      in_mount_namespace, problems, readers_of, spinner, stacks_through, symbols_of,
                      tool)


def cached(daemon, kind):
    return list(daemon.state_dir.rglob(f"*.{kind}"))


def code_of(daemon, pid, name):
    return [(item["address"], item["text"], item["line"])
            for item in daemon.json("annotate", "-p", pid, name)["instructions"]]


def test_names_and_code_outlive_the_binary_and_the_daemon(start_daemon, programs, open_path):
    daemon = start_daemon("-F", 997)
    path = copy_of(programs, "first", open_path)
    pid = daemon.scope.run(path, *SPIN).pid
    code = code_of(daemon, pid, "first")
    daemon.stop()
    shutil.copyfile(spinner(programs, "second", "-O0"), path)

    # Damaged tables are made again from the code.
    for table in cached(daemon, "symbols") + cached(daemon, "facts") + cached(daemon, "rows"):
        table.write_bytes(table.read_bytes()[:20])
    daemon.start()
    assert_named(symbols_of(daemon, pid), "first")
    assert code_of(daemon, pid, "first") == code
    daemon.stop()

    for copy in cached(daemon, "code"):
        copy.unlink()
    daemon.start()
    assert_named(symbols_of(daemon, pid), "first")
    result = daemon.profctl("annotate", "-p", pid, "first")
    assert "evicted" in result.stdout + result.stderr

    # The same content, back under its name, serves again.
    shutil.copyfile(spinner(programs, "first"), path)
    assert code_of(daemon, pid, "first") == code


def zero_second_half(data):
    return data[:len(data) // 2].ljust(len(data), b"\0")


def flip_a_name(data):
    return data.replace(b"\0first\0", b"\0frost\0")


@pytest.mark.parametrize("damage, kinds", [
    (zero_second_half, "facts rows symbols code"), (flip_a_name, "symbols")])
def test_damaged_entries_are_made_again(start_daemon, programs, damage, kinds):
    daemon = start_daemon("-F", 997)
    path = spinner(programs, "first")
    before = daemon.scope.run(path, *SPIN).pid
    code = code_of(daemon, before, "first")
    daemon.stop()
    for kind in kinds.split():
        for entry in cached(daemon, kind):
            entry.write_bytes(damage(entry.read_bytes()))

    daemon.start()
    assert_named(symbols_of(daemon, before), "first")
    assert code_of(daemon, before, "first") == code
    stacks = stacks_through(daemon, daemon.scope.run(path, *SPIN).pid, "first")
    assert stacks and {frames[0] for frames, _ in stacks} == {"_start"}
    pid = daemon.scope.run("dd", "if=/dev/zero", "of=/dev/null", "bs=1", "count=100000").pid
    in_kernel = [entry["symbol"] for entry in daemon.json("report", "-p", pid)["entries"]
                 if entry["kernel"]]
    assert in_kernel and not any("+0x" in name for name in in_kernel)


def test_names_from_before_there_were_checksums(start_daemon, programs, open_path):
    daemon = start_daemon("-F", 997)
    path = copy_of(programs, "first", open_path)
    pid = daemon.scope.run(path, *SPIN).pid
    assert_named(symbols_of(daemon, pid), "first")
    daemon.stop()
    for gone in (path, *cached(daemon, "code")):
        gone.unlink()
    for entry in cached(daemon, "symbols") + cached(daemon, "facts"):
        os.truncate(entry, entry.stat().st_size - 16)
    assert_named(symbols_of(daemon.start(), pid), "first")


def test_copies_of_a_file_share_their_tables(daemon, programs, open_path):
    original = spinner(programs, "twin")
    for number in range(3):
        pid = daemon.scope.run(shutil.copy(original, open_path / f"copy-{number}"), *SPIN).pid
        assert_named(symbols_of(daemon, pid), "twin")
    content = original.read_bytes()
    assert sum(copy.read_bytes() == content for copy in cached(daemon, "code")) == 1


@pytest.mark.parametrize("turn", range(5))
def test_container_filesystem_unmounts(daemon, programs, open_path, turn):
    """A later container often gets the mount ids of an earlier one."""
    child = daemon.scope.start(*in_mount_namespace(f"""
        mount -t tmpfs none {open_path}; cd {open_path}
        objcopy --only-keep-debug {spinner(programs, "contained")} app.debug
        objcopy --strip-all --add-gnu-debuglink=app.debug {spinner(programs, "contained")} app
        ./app spin {SPIN_MS}; cd /; kill -STOP $$; umount {open_path}"""))
    wait_until_stopped(child.pid)
    lines = [item["line"] for item in
             daemon.json("annotate", "--tree", child.pid, "contained")["instructions"]]
    assert lines and all(lines)
    child.kill(signal.SIGCONT)
    child.wait()
    assert symbols_of(daemon, child.pid)["contained"] >= ENOUGH


def overwrite_section(path, name, byte):
    offset, size = re.search(rf" {re.escape(name)} +\w+ +\w+ (\w+) (\w+)",
                             tool("readelf", "-SW", path)).groups()
    with open(path, "r+b") as file:
        file.seek(int(offset, 16))
        file.write(bytes([byte]) * int(size, 16))


def cut_after_segments(path):
    loads = re.findall(r"LOAD +(\w+) \w+ \w+ (\w+)", tool("readelf", "-lW", path))
    os.truncate(path, max(int(offset, 16) + int(size, 16) for offset, size in loads))


def misplace_section_headers(path):
    with open(path, "r+b") as file:
        file.seek(0x28)
        file.write(struct.pack("Q", 1 << 60))


@pytest.mark.parametrize("damage", [cut_after_segments, misplace_section_headers])
def test_corrupt_elf_costs_only_its_names(daemon, programs, open_path, damage):
    path = copy_of(programs, "first", open_path)
    damage(path)
    pid = daemon.scope.run(path, *SPIN, "exec", spinner(programs, "second"), *SPIN, uid=ALICE).pid
    counts = symbols_of(daemon, pid)
    assert_unnamed(counts, "first")
    assert counts["second"] >= ENOUGH and sum(counts.values()) - counts["second"] >= ENOUGH
    assert problems(daemon, uid=ALICE)[str(path)] in daemon.profctl("status").stdout
    assert str(path) not in problems(daemon, uid=BOB)


@pytest.mark.parametrize("section", [".debug_info", ".debug_line", ".debug_abbrev"])
def test_corrupt_dwarf_costs_only_lines(daemon, programs, open_path, section):
    path = copy_of(programs, "first", open_path)
    overwrite_section(path, section, 0xfe)
    pid = daemon.scope.run(path, *SPIN).pid
    assert_named(symbols_of(daemon, pid), "first")
    instructions = daemon.json("annotate", "-p", pid, "first")["instructions"]
    assert sum(item["samples"] for item in instructions) >= ENOUGH
    assert not any(item.get("line") for item in instructions)
    assert problems(daemon)[str(path)].startswith("corrupt ")


def test_killing_a_warm_reader(daemon, programs):
    pid = daemon.scope.run(spinner(programs, "first"), *SPIN).pid
    code = code_of(daemon, pid, "first")
    readers = readers_of(daemon)
    assert readers
    for reader in readers:
        with contextlib.suppress(ProcessLookupError):
            os.kill(reader, signal.SIGKILL)
    assert code_of(daemon, pid, "first") == code


# Each line of `deaths` ends one reader.
DYING_READER = """#!/bin/sh
if [ -s {0}/deaths ]; then sed -i 1d {0}/deaths; kill -KILL $$; fi
exec {0}/real-reader "$@"
"""
SLOW_READER = """#!/bin/sh
while [ -e {0}/held ]; do /bin/sleep 0.1; done
exec {0}/real-reader "$@"
"""


def with_reader(directory, script):
    changed = Programs(directory)
    (directory / "profd-reader").rename(directory / "real-reader")
    (directory / "profd-reader").write_text(script.format(directory))
    (directory / "profd-reader").chmod(0o755)
    return changed


@pytest.mark.threaded
def test_files_that_are_read_late_cost_no_stack_and_no_name(programs, needs_bpf, open_path):
    """The copies of one CPU's stacks add up to 45 MB, and the last file is gone before its turn."""
    shapes = programs.compile("shapes.c", "-fomit-frame-pointer")
    cpu = min(os.sched_getaffinity(0))
    copies = f"cp {spinner(programs, 'brief')} app; echo $i >>app; ./app spin 60; rm app"
    with Daemon(with_reader(open_path, SLOW_READER), "-F", 499, wrapper=FAVOURED) as daemon:
        (open_path / "held").touch()
        large = daemon.scope.run("taskset", "-c", cpu, shapes, "large", 1000)
        daemon.scope.run("sh", "-ec", f"for i in 1 2 3 4 5 6; do {copies}; done")
        (open_path / "held").unlink()
        wait_for(lambda: (status := daemon.call("Status"))["taken"]
                 == status["samples"] + status["lost"], "the samples that were kept back")
        stacks, removed = (daemon.json("report", *filters)
                           for filters in (("-p", large.pid), ("--dsos", "app")))
    assert stacks["samples"] > 400 and stacks["truncated"] <= 0.1 * stacks["samples"]
    assert removed["samples"] > 100 and removed["unresolved"] <= 0.2 * removed["samples"]


@pytest.mark.unsanitized
def test_a_lock_in_a_file_that_is_read_late_has_its_name(programs, needs_bpf, open_path):
    def locks():
        return {entry["lock"] for entry in daemon.json("lock", "-lY", "futex")["entries"]}

    with Daemon(with_reader(open_path, SLOW_READER)) as daemon:
        (open_path / "held").touch()
        child = daemon.scope.start(programs.compile("delays.c"), "deadlock")
        child.wait_for_output("stuck")
        time.sleep(0.2)
        child.stop()
        wait_for(locks, "profd to give up waiting for the file")
        (open_path / "held").unlink()
        wait_for(lambda: {"first_lock", "second_lock"} <= locks(), "the names")


@pytest.mark.threaded
def test_reader_killed_while_loading(programs, needs_bpf, open_path):
    mortal = with_reader(open_path, DYING_READER)
    deaths = open_path / "deaths"
    with Daemon(mortal, "-F", 997) as daemon:
        # The readers of the daemon's start are done after this, and so cannot take the death.
        child = daemon.scope.run(spinner(programs, "early"), *SPIN)
        assert_named(symbols_of(daemon, child.pid), "early")
        deaths.write_text("\n")
        child = daemon.scope.run(spinner(programs, "first"), *SPIN)
        assert_named(symbols_of(daemon, child.pid), "first")
        assert daemon.call("Status")["binaries"]["reader_failures"] >= 1

        deaths.write_text("\n" * 1000)
        path = spinner(programs, "second")
        child = daemon.scope.run(path, "spin", 5 * SPIN_MS, clocked=True)
        report = daemon.json("report", "-p", child.pid)
        assert report["lost"] == 0
        assert report["samples"] / 997 in child.sampled_time(rel=0.2)
        assert "reader" in problems(daemon)[str(path)]

        # The code was kept, so even these samples get their names once a reader lives.
        deaths.write_text("")
        assert_named(symbols_of(daemon, child.pid), "second")


def test_cache_on_a_full_disk(open_path, start_daemon, programs):
    (open_path / "cache").mkdir()
    mount = f"mount -t tmpfs -o size=32m none {open_path}/cache"
    fill = f"cat /dev/zero >{open_path}/cache/filler || true"
    daemon = start_daemon("-F", 997, state_dir=open_path,
                          wrapper=(*in_mount_namespace(f'{mount}; {fill}; exec "$@"'), "sh"))
    pid = daemon.scope.run(spinner(programs, "first"), *SPIN).pid
    assert_named(symbols_of(daemon, pid), "first")
    assert code_of(daemon, pid, "first")
    assert "No space left" in daemon.call("Status")["binaries"]["cache_error"]

    cache = Path(f"/proc/{daemon.pid}/root{open_path}/cache")
    (cache / "filler").unlink()
    wait_for(lambda: "cache_error" not in daemon.call("Status")["binaries"], "the recovery")
    wait_for(lambda: any(b"\0first\0" in table.read_bytes() for table in cache.glob("*.symbols")),
             "the names to reach the disk")
