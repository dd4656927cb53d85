"""Which processes grew and which code holds their pages, under default settings.

The sample is stratified: an unbroken run of pages is off by less than the weight of one page at
each end. No scenario but `churn` touches over 256 MiB, so a page weighs 1 MiB at most, and the
sample's density changes at most twice within a run. Its estimates are then off by less than
SLACK whatever is drawn.
"""

import collections
import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

import hosts
from exporters import Exporter
from harness import ALICE, BOB, wait_for
from pprof_file import Profile
from pyroscope import Pyroscope

MIB = 1 << 20
SIZE = 64 * MIB
SLACK = 8 * MIB


@pytest.fixture(scope="module")
def pages(programs):
    return programs.compile("pages.c")


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon()


@pytest.fixture(scope="module", autouse=True)
def steady(daemon, pages):
    """It grows while the other tests run."""
    return daemon.scope.start(pages, "steady")


@pytest.fixture
def start(daemon):
    children = []
    yield lambda *command, **options: (
        children.append(daemon.scope.start(*command, **options)) or children[-1])
    for child in children:
        child.stop()


def held(daemon, pid, *options, **how):
    entries = daemon.json("memory", "-p", pid, *options, **how)["entries"]
    return collections.Counter({entry["symbol"]: entry["retained_bytes"] for entry in entries})


def about(size):
    return pytest.approx(size, abs=SLACK)


def finish(daemon, child, has_step=True):
    """Runs it to its end. profd has looked at the pages of its first step before it goes on."""
    if has_step:
        child.wait_for_output("step 1")
        assert held(daemon, child.pid)["first"] == about(SIZE)
        child.kill(signal.SIGUSR1)
    child.wait_for_output("done")
    return held(daemon, child.pid)


def status_bytes(pid, field, file="status"):
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/{file}").read_text())[1]) << 10


def test_a_leak_is_first_and_churn_is_not_blamed(daemon, start, pages):
    """At under 1,100 sampled touches a second, the standard deviation is below 3 MiB."""
    child = start(pages, "churn")
    sites = finish(daemon, child, has_step=False)
    assert sites.most_common(1)[0] == ("first", pytest.approx(SIZE, rel=0.25))
    assert sites["second"] <= 8 * MIB  # two pages at most, however thin the sample was


def test_churn_is_not_blamed_while_it_goes_on(daemon, start, pages):
    child = start(pages, "churn")
    wait_for(lambda: held(daemon, child.pid)["first"] > SIZE / 2, "half of the leak")
    assert held(daemon, child.pid)["second"] <= 8 * MIB


@pytest.mark.parametrize("scenario, expected", [
    ("reused", {"first": 0, "second": SIZE}),
    ("released", {"first": SIZE / 2}),
    ("scattered", {"first": SIZE / 2}),
    ("moved", {"first": SIZE, "second": SIZE, "third": SIZE}),
    ("filled", {"filled": SIZE}),
    ("sparse", {"first": SIZE, "second": 0, "sparse": 0}),
])
def test_pages_are_followed(daemon, start, pages, scenario, expected):
    sites = finish(daemon, start(pages, scenario), scenario not in ("filled", "sparse"))
    assert {name: sites[name] for name in expected} == \
        {name: about(size) if size else 0 for name, size in expected.items()}


def test_a_huge_page_counts_whole(daemon, start, pages):
    child = start(pages, "huge")
    sites = finish(daemon, child, has_step=False)
    if not status_bytes(child.pid, "AnonHugePages", "smaps_rollup"):
        pytest.skip("the kernel gave no transparent huge pages")
    assert (sites["first"], sites["second"]) == (about(SIZE), 0)


def test_after_a_fork_the_parent_keeps_its_pages_and_a_child_has_its_copies(daemon, start, pages):
    parent = start(pages, "forked")
    sites = finish(daemon, parent)
    assert (sites["first"], sites["third"]) == (about(SIZE), 0)
    copier, idler = sorted(
        (held(daemon, pid) for pid in
         Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()),
        key=lambda sites: -sites["second"])
    assert (copier["second"], copier["first"], idler["first"]) == (about(SIZE), 0, 0)


@pytest.mark.unsanitized
def test_an_ended_process_has_its_size_and_its_pages_of_one_moment(daemon, start, pages):
    child = start(pages, "ending")
    child.wait_for_output("step 1")
    assert held(daemon, child.pid)["first"] == about(SIZE)
    child.kill(signal.SIGUSR1)
    reply = daemon.json("memory", "-p", child.wait().pid)
    assert reply["period"] == about(reply["processes"][0]["anonymous"])


@pytest.fixture(scope="module")
def holder(daemon, pages):
    """Alice's. It holds SIZE from `first`, and as much of shared memory."""
    child = daemon.scope.start(pages, "sparse", uid=ALICE)
    finish(daemon, child, has_step=False)
    return child


def test_sizes_are_the_kernels(daemon, holder):
    process, = daemon.json("memory", "-p", holder.pid)["processes"]
    # The kernel's counters lag by up to a batch of pages on each CPU.
    lag = max(32, 2 * os.cpu_count()) * os.cpu_count() * 4096 * 3
    for member, field in ("anonymous", "RssAnon"), ("file", "RssFile"), ("shared", "RssShmem"), \
            ("swap", "VmSwap"), ("rss_last", "VmRSS"):
        assert process[member] == pytest.approx(status_bytes(holder.pid, field), abs=lag), member
    assert (process["pid"], process["comm"], process["ended"]) == (holder.pid, "pages", False)
    assert re.search(rf"{holder.pid}:pages\n.*MiB +pages +\[\.\] first\n.*sparse",
                     daemon.profctl("memory", "-g", "-p", holder.pid).stdout, re.S)


def test_a_user_sees_only_their_own_memory(daemon, holder):
    assert held(daemon, holder.pid, uid=ALICE)["first"] == about(SIZE)
    assert {each["pid"] for each in daemon.json("memory", uid=ALICE)["processes"]} == {holder.pid}
    reply = daemon.json("memory", uid=BOB)
    assert reply["processes"] == reply["entries"] == reply["kills"] == []
    assert not daemon.json("report", "-e", "memory-size", uid=BOB)["entries"]


def test_every_view_takes_the_event(daemon, holder):
    size, ask = held(daemon, holder.pid)["first"], ["-e", "memory", "-p", holder.pid]
    top = daemon.json("report", *ask)["entries"][0]
    assert (top["symbol"], top["self_period"]) == ("first", size)
    stacks = [line.rpartition(" ") for line in
              daemon.profctl("export", "--format", "folded", *ask).stdout.splitlines()]
    assert sum(int(count) for stack, _, count in stacks
               if re.search(";_start;.*;main;.*first", stack)) == size
    assert re.search(rf"<title>first \(\d+ sampled pages, {size / MIB:.1f} MiB",
                     daemon.profctl("flamegraph", *ask).stdout)

    # A level holds on through steps and spans in which nothing was written.
    now = int(time.time())
    wait_for(lambda: time.time() > now + 3, "two whole seconds to pass")
    span = ["--since", f"@{now + 1}", "--until", f"@{now + 3}"]
    steps = daemon.json("timeline", "--step", "1s", *span, *ask)["steps"]
    assert [step["entries"][0]["rate"] for step in steps] == [size, size]
    change = daemon.json("diff", *span, "--base-since", "1h", "--base-until",
                         f"@{now + 1}", *ask, "--symbols", "first")["entries"][0]
    assert (change["base_rate"], change["rate"], change["significant"]) == (size, size, False)


def test_the_exporter_serves_the_heap(daemon, programs, holder):
    with Exporter(programs, daemon.socket, "--no-auth") as exporter:
        status, body = exporter.get(f"/debug/pprof/heap?pid={holder.pid}")
    assert status == 200
    profile = Profile(body)
    assert profile.types == [("inuse_objects", "count"), ("inuse_space", "bytes")]
    assert sum(sample.values[1] for sample in profile.samples if "first" in sample[0]) == \
        held(daemon, holder.pid)["first"]


@pytest.mark.unsanitized
def test_the_exporter_pushes_the_heap(daemon, programs, holder, open_path):
    def pushed():
        return [sum(sample.values[1] for sample in each.profile.samples if "first" in sample[0])
                for each in server.ingested if each.profile.types[-1][0] == "inuse_space"]

    with Pyroscope() as server:
        server.start()
        with Exporter(programs, daemon.socket, "--push", server.url, "--push-interval", "1s",
                      "--state-dir", open_path / "state"):
            wait_for(lambda: any(size >= SIZE - SLACK for size in pushed()), "the heap")
    assert not server.refusals


def test_hosts_are_merged(daemon, programs, holder, open_path):
    ask = f'PATH={programs.directory}:$PATH PROFD_SOCKET={daemon.socket} exec sh -c "$*"'
    merged = programs.run_profctl("--json", "-H", "a,b", "memory", "-p", holder.pid,
                                  env=hosts.scripted_ssh(open_path, {"a": ask, "b": ask})).stdout
    merged = json.loads(merged)
    assert [(each["host"], each["pid"]) for each in merged["processes"]] == \
        [("a", holder.pid), ("b", holder.pid)]
    assert merged["entries"][0]["retained_bytes"] == 2 * held(daemon, holder.pid)["first"]


def test_a_killed_process_is_still_shown_after_a_restart(start_daemon, pages):
    daemon = start_daemon()
    child = daemon.scope.start(pages, "filled")
    size = finish(daemon, child, has_step=False)["filled"]
    child.stop()
    daemon.stop()
    daemon.start("--no-memory")
    process, = daemon.json("memory", "-p", child.pid)["processes"]
    assert process["ended"] and process["rss_peak"] > SIZE
    assert held(daemon, child.pid)["filled"] == size == about(SIZE)

    unseen = daemon.scope.start(pages, "filled")
    assert not finish(daemon, unseen, has_step=False)
    assert "Memory is not tracked, because of --no-memory" in daemon.profctl("status").stdout


@pytest.mark.unsanitized
def test_cpp_with_jemalloc(daemon, start, programs):
    """The sessions lie together, and a page weighs 2 MiB at most: a standard deviation of 4%."""
    if not list(Path("/usr/lib").glob("*/libjemalloc.so.2")):
        pytest.skip("needs libjemalloc2")
    child = start(programs.compile("sessions.cc", "-l:libjemalloc.so.2", compiler="g++"))
    sites = finish(daemon, child, has_step=False)
    assert "jemalloc" in Path(f"/proc/{child.pid}/maps").read_text()
    assert sites.most_common(1)[0] == ("open_sessions", pytest.approx(SIZE, rel=0.25))
    assert sites["render_reply"] < SIZE / 10


CACHE = """
import mmap, signal, time
kept = []
def remember():
    for n in range(10000, 10064):
        kept.append(str(n) * 200)
def scratch():
    with mmap.mmap(-1, 1 << 18, mmap.MAP_PRIVATE) as buffer:
        for at in range(0, len(buffer), 4096):
            buffer[at] = 1
signal.signal(signal.SIGUSR1, lambda *_: kept.append(None))
print("ready", flush=True)
while not kept:
    pass
for _ in range(1000):
    remember(), scratch(), time.sleep(0.001)
print("done", flush=True)
signal.pause()
"""


@pytest.mark.unsanitized
def test_python(daemon, start):
    child = start("/usr/bin/python3", "-c", CACHE)
    child.wait_for_output("ready")
    wait_for(lambda: daemon.json("report", "-p", child.pid, "--symbols", "<module>",
                                 "--children")["entries"], "Python's frames", interval=0.1)
    before = status_bytes(child.pid, "RssAnon")
    child.kill(signal.SIGUSR1)
    sites = finish(daemon, child, has_step=False)
    growth = status_bytes(child.pid, "RssAnon") - before
    assert sites.most_common(1)[0] == ("remember", pytest.approx(growth, rel=0.25))
    assert sites["scratch"] < growth / 10


@pytest.mark.unsanitized
def test_redis_as_it_fills(daemon, start):
    if not shutil.which("redis-server"):
        pytest.skip("needs redis-server")
    path = daemon.scope.directory / "redis.sock"
    server = start("redis-server", "--port", 0, "--unixsocket", path, "--save", "")
    wait_for(lambda: "ready to accept" in server.output().lower(), "redis to listen")
    before = status_bytes(server.pid, "RssAnon")
    subprocess.run(["redis-benchmark", "-s", path, "-q", "-t", "set", "-n", "32000", "-P", "16",
                    "-r", "100000000", "-d", "4000"], check=True, stdout=subprocess.DEVNULL)
    growth = status_bytes(server.pid, "RssAnon") - before
    (site, size), = held(daemon, server.pid).most_common(1)
    assert size == pytest.approx(growth, rel=0.25) and growth > 100 * MIB
    assert "sds" in site


def test_explain_reports_steady_growth_and_no_other(daemon, steady, holder):
    def findings():
        return [each for each in daemon.json("explain")["findings"] if each["kind"] == "memory"]

    finding, = wait_for(findings, "steady growth", interval=0.5)
    assert (finding["pid"], finding["symbol"], finding["lasts"]) == (steady.pid, "first", True)
    assert 0 < finding["after"] < 4 * MIB and finding["grown_bytes"] >= 16 * MIB
    evidence = subprocess.run(finding["command"], shell=True, capture_output=True, text=True,
                              env={"PATH": str(daemon.programs.directory)}).stdout
    assert re.search(r"MiB +pages +\[\.\] first", evidence)
    assert not daemon.json("explain", uid=BOB)["findings"]


@pytest.mark.unsanitized
def test_explain_does_not_blame_growth_on_the_start_before_it(daemon, start, pages):
    def blamed():
        findings = daemon.json("explain", "-p", child.pid)["findings"]
        return [each["symbol"] for each in findings if each["kind"] == "memory"]

    child = start(pages, "warmed")
    time.sleep(3)
    assert wait_for(blamed, "steady growth", interval=0.5) == ["first"]
