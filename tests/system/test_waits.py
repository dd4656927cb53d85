"""Wall time by reason, holders, wakers and deadlocks, under default settings."""

import collections
import json
import os
import shutil
import signal
import sys
import time
from pathlib import Path

import pytest

from contention import function_of, functions_of
from exporters import Exporter, http_get
from harness import ALICE, BOB, open_directory, wait_for

SITES = {"sleep": "nap", "disk": "flush_log", "network": "ask_peer", "lock": "read_table"}


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon()


@pytest.fixture(scope="module")
def delays(programs):
    return programs.compile("delays.c")


@pytest.fixture(scope="module")
def disk():
    """/tmp may be in memory."""
    directory = open_directory("/var/tmp")
    yield directory
    shutil.rmtree(directory)


def run_mix(daemon, delays, disk):
    return json.loads(daemon.scope.run(delays, "mix", disk / "mix").output())


@pytest.fixture(scope="module")
def mix(daemon, delays, disk):
    return run_mix(daemon, delays, disk)


@pytest.fixture(scope="module")
def convoy(daemon, delays):
    return daemon.scope.run(delays, "convoy")


def sums(entries, *keys, field="wait_total"):
    totals = collections.Counter()
    for entry in entries:
        totals[tuple(entry[key] for key in keys) if keys[1:] else entry[keys[0]]] += entry[field]
    return totals


def share(totals, key):
    return totals[key] / sum(totals.values())


def test_cpu_time_and_waits_add_up_to_wall_time(start_daemon, delays, disk):
    # Half a second of CPU time is too little to be sampled well at the default rate.
    daemon = start_daemon("-F", 997)
    mix = run_mix(daemon, delays, disk)
    reply = daemon.json("waits", "--tid", mix["tid"])
    assert reply["cpu_time"] + reply["period"] == pytest.approx(mix["wall"], rel=0.05)
    assert daemon.json("report", "-e", "wall", "--tid", mix["tid"])["period"] == (
        reply["cpu_time"] + reply["period"])


@pytest.mark.parametrize("reason", [*SITES, "run-queue"])
def test_each_reason_has_its_time_and_its_site(daemon, mix, reason):
    entries = daemon.json("waits", "--tid", mix["tid"], "--reason", reason)["entries"]
    # The thread and the scheduler read their clocks a moment apart at each of some 1,000 switches.
    assert sums(entries, "reason")[reason] == pytest.approx(mix[reason], rel=0.1, abs=5e6)
    if reason in SITES:
        assert entries[0]["symbol"] == SITES[reason]
    else:
        assert {entry["symbol"] for entry in entries} >= set(SITES.values())


def test_wall_time_works_in_every_view(daemon, mix):
    def ask(*arguments):
        return daemon.profctl(*arguments, "-e", "wall", "--tid", mix["tid"]).stdout

    report = json.loads(ask("--json", "report", "-s", "reason"))
    assert set(sums(report["entries"], "reason", field="self_period")) >= {"cpu", *SITES}
    assert json.loads(ask("--json", "timeline"))["period"] == report["period"]
    assert "mix_waits;time_blocked;flush_log;" in ask("export")
    assert all(function in ask("flamegraph", "-o", "-") for function in ("compute", "ask_peer"))
    assert "flush_log" in daemon.profctl("waits", "-g", "--tid", mix["tid"]).stdout


def test_wakers_are_those_who_ended_the_waits(daemon, mix):
    entries = daemon.json("waits", "--wakers", "--tid", mix["tid"])["entries"]
    wakers = {entry["symbol"]: (entry["waker_comm"], entry["waker_symbol"])
              for entry in reversed(entries)}
    assert wakers["ask_peer"] == ("delays", "answer")
    assert wakers["read_table"] == ("delays", "be_peer")
    assert wakers["nap"][0] == "[irq]"


def test_a_page_fault_is_a_wait_of_the_code_that_touched_the_page(daemon, delays, disk):
    child = daemon.scope.run(delays, "faults", disk / "faults")
    if json.loads(child.output())["faults"] < 200:
        pytest.skip("the file system keeps its pages in memory")
    top = daemon.json("waits", "-p", child.pid, "--reason", "page-fault")["entries"][0]
    assert top["symbol"] == "touch_pages" and top["waits"] > 20


def test_a_quota_is_told_from_the_run_queue(daemon, delays):
    root = Path("/sys/fs/cgroup")
    limit, value = ("cpu.max", "10000 50000")
    if (root / "cpu/cpu.cfs_quota_us").exists():
        root, limit, value = root / "cpu", "cpu.cfs_quota_us", "20000"
    cgroup = root / f"profd{os.getpid()}"
    try:
        cgroup.mkdir()
        (cgroup / limit).write_text(value)
    except OSError:
        pytest.skip("needs a writable cgroup with the cpu controller")
    else:
        child = daemon.scope.run("sh", "-c",
                                 f"echo $$ > {cgroup}/cgroup.procs; exec {delays} compute")
        stat = dict(map(str.split, (cgroup / "cpu.stat").read_text().splitlines()))
    finally:
        if cgroup.exists():
            cgroup.rmdir()
    if int(stat["nr_throttled"]) < 3:
        pytest.skip("the machine is too busy to give the cgroup its quota")
    truth_ns = int(stat.get("throttled_time") or int(stat["throttled_usec"]) * 1000)
    reasons = sums(daemon.json("waits", "-p", child.pid)["entries"], "reason")
    assert reasons["throttled"] == pytest.approx(truth_ns, rel=0.3)


@pytest.mark.unsanitized
def test_past_the_budget_totals_are_exact_and_stacks_go_by_time(daemon, delays, disk):
    child = daemon.scope.run(delays, "storm", disk / "storm")
    truth = json.loads(child.output())
    blocked = daemon.json("report", "-e", "off-cpu", "--tid", child.pid, "--children", "-s", "sym")
    assert blocked["estimated"] and blocked["samples"] == pytest.approx(truth["sleeps"], abs=10)
    assert daemon.json("waits", "--tid", child.pid)["period"] == pytest.approx(truth["off_cpu"],
                                                                               rel=0.05)
    callers = sums(blocked["entries"], "symbol", field="children_period")
    assert callers["ask_slowly"] > 0.75 * 3000 * 500_000  # it sleeps so often, for so many ns


@pytest.mark.unsanitized
def test_a_thread_that_used_up_the_stacks_gets_one_again_and_keeps_it_past_exec(daemon, delays):
    child = daemon.scope.run(delays, "sprawl")
    blocked = daemon.json("report", "-e", "off-cpu", "--tid", child.pid, "--comm", "delays",
                          "--children", "-s", "sym")
    callers = sums(blocked["entries"], "symbol", field="children_period")
    assert callers["settle_down"] == pytest.approx(int(child.output()), rel=0.2)
    assert "[unknown]" not in callers


@pytest.mark.unsanitized
def test_a_thread_with_more_places_than_sites_has_stacks_by_time(daemon, delays):
    child = daemon.scope.run(delays, "roam")
    blocked = daemon.json("report", "-e", "off-cpu", "--tid", child.pid, "--children", "-s", "sym")
    callers = sums(blocked["entries"], "symbol", field="children_period")
    assert callers["roam_slowly"] == pytest.approx(int(child.output()), rel=0.3)
    assert callers["scene_roam"] > 0.9 * blocked["period"] and not blocked["lost"]


def test_a_convoy_is_charged_to_the_slow_holder_and_not_to_the_wakers(daemon, convoy):
    entries = daemon.json("lock", "--holders", "-v", "-p", convoy.pid)["entries"]
    assert share(sums(entries, "holder_symbol"), "rebuild_table") > 0.8
    top = entries[0]
    assert (function_of(top["caller"]), top["holder_comm"]) == ("read_table", "delays")
    assert functions_of({"frames": top["stacks"][0]["holder_frames"]})[:2] == [
        "rebuild_table", "keep_rebuilding"]
    wakers = daemon.json("waits", "--wakers", "--reason", "lock", "-p", convoy.pid)["entries"]
    assert share(sums(wakers, "waker_symbol"), "read_table") > 0.5
    owners = daemon.json("lock", "-o", "-Y", "futex", "-p", convoy.pid)["entries"]
    assert owners[0]["tid"] == convoy.pid
    assert "while it was held in" in daemon.profctl("lock", "--holders", "-v").stdout


def test_a_wait_that_was_given_up_is_not_charged_to_a_later_holder(daemon, delays):
    child = daemon.scope.run(delays, "impatient")

    def waited(*options):
        entries = daemon.json("lock", *options, "-Y", "futex", "--tid", child.pid)["entries"]
        return sum(entry["wait_total"] for entry in entries
                   if function_of(entry["caller"]) == "read_table")
    assert waited() > 20e6 and waited("--holders") == pytest.approx(waited(), rel=0.25)


def test_a_kernel_lock_has_its_holder(daemon, delays, disk):
    child = daemon.scope.run(delays, "inode", disk / "inode")
    entries = daemon.json("lock", "--holders", "-v", "-Y", "rwsem", "-p", child.pid)["entries"]
    stack = next(stack for entry in entries for stack in entry["stacks"]
                 if "write_little" in functions_of(stack))
    holder = stack["holder_frames"]
    assert holder[0]["kernel"] and "write" in holder[0]["symbol"]
    assert "write_much" in functions_of({"frames": holder})


def test_every_view_has_one_meaning_of_a_locks_type(daemon, programs, convoy, mix):
    with Exporter(programs, daemon.socket) as exporter:
        metrics = dict(line.rsplit(" ", 1) for line in http_get(
            f"http://{exporter.address}/metrics")[1].decode().splitlines() if line[0] != "#")
    for types in (), ("-Y", "futex"), ("-Y", "condvar"):
        total_ns = daemon.json("lock", *types)["period"]
        for command in "report", "timeline", "diff":
            assert daemon.json(command, "-e", "lock", *types, *(
                ["--base-since", "1h"] if command == "diff" else []))["period"] == total_ns
        folded = daemon.profctl("export", "-e", "lock", *types).stdout.splitlines()
        assert sum(int(line.rpartition(" ")[2]) for line in folded) == total_ns
        if types:
            assert total_ns > 0
            assert float(metrics[f'profd_lock_wait_seconds_total{{type="{types[1]}"}}']) == (
                pytest.approx(total_ns / 1e9))
    for reason in "lock", "disk":
        assert sum(float(value) for name, value in metrics.items()
                   if name.startswith("profd_unit_wait_") and f'reason="{reason}"' in name) == (
            pytest.approx(daemon.json("waits", "--reason", reason)["period"] / 1e9, rel=0.01))


def test_threads_that_were_stuck_before_profd_started(start_daemon, scope, delays):
    child = scope.start(delays, "deadlock", uid=ALICE)
    reader = scope.start(sys.executable, "-uc", """
import socket
server = socket.create_server(("127.0.0.1", 0))
client = socket.create_connection(server.getsockname())
print("asking")
client.recv(1)""")
    idler = scope.start("sleep", 1000)
    reader.wait_for_output("asking")
    # Before that, its threads wait on the futex of a barrier.
    child.wait_for_output("stuck")
    wait_for(lambda: sum("futex" in path.read_text()
                         for path in Path(f"/proc/{child.pid}/task").glob("*/wchan")) == 3,
             "the deadlock")
    stuck_at = time.time_ns()
    daemon = start_daemon(scope=scope)

    def now():
        reply = daemon.json("waits", "--now", uid=ALICE)
        return {"lock_forward", "lock_backward"} <= {
            entry["symbol"] for entry in reply["entries"]} and reply
    reply = wait_for(now, "the stacks", interval=0.1)
    waiting = {entry["symbol"]: entry for entry in reply["entries"]}
    forward, backward = waiting["lock_forward"], waiting["lock_backward"]
    assert [set(cycle) for cycle in reply["deadlocks"]] == [{forward["tid"], backward["tid"]}]
    assert (forward["lock"], forward["holder_tid"]) == ("second_lock", backward["tid"])
    assert stuck_at - 60e9 < forward["since"] < stuck_at + 0.2e9
    assert [entry["reason"] for entry in daemon.json("waits", "--now", "-p",
                                                     reader.pid)["entries"]] == ["network"]
    assert not daemon.json("waits", "--now", "-p", idler.pid)["entries"]
    counted = daemon.json("waits", "--tid", forward["tid"])
    assert 0 < counted["period"] < time.time_ns() - stuck_at and not counted["lost"]


def test_a_deadlock_shows_while_it_lasts(daemon, delays):
    child = daemon.scope.start(delays, "deadlock")

    def now():
        reply = daemon.json("waits", "--now", "-p", child.pid)
        aged = [entry for entry in reply["entries"] if entry["wait_total"] > 2.1e9]
        return reply["deadlocks"] and len(aged) >= 3 and reply
    reply = wait_for(now, "the deadlock to age", interval=0.7)
    waiting = {entry["symbol"]: entry for entry in reply["entries"]}
    forward, backward = waiting["lock_forward"], waiting["lock_backward"]
    assert [set(cycle) for cycle in reply["deadlocks"]] == [{forward["tid"], backward["tid"]}]
    assert (forward["lock"], forward["holder_tid"]) == ("second_lock", backward["tid"])
    assert (backward["lock"], backward["holder_tid"]) == ("first_lock", forward["tid"])
    assert waiting["read_table"]["tid"] == child.pid and "main" in (
        waiting["read_table"]["stack"])
    assert "Deadlock:" in daemon.profctl("waits", "--now").stdout
    assert daemon.json("waits", "--now", uid=ALICE)["entries"] == []

    def whole_seconds(*event):
        steps = daemon.json("timeline", *event, "--step", "1s", "--tid", forward["tid"])["steps"]
        return [step["period"] for step in steps
                if forward["since"] <= step["since"] and step["until"] <= reply["until"]]
    during = whole_seconds("-e", "wall")
    child.stop()
    for seconds in during, whole_seconds("-e", "wall"), whole_seconds("-Y", "futex"):
        assert seconds and seconds == pytest.approx([1e9] * len(seconds), rel=0.01)
    assert daemon.json("waits", "--now", "-p", child.pid)["entries"] == []


def test_room_for_threads_grows_as_they_come(start_daemon, delays):
    daemon = start_daemon()
    child = daemon.scope.start(delays, "throng")
    child.wait_for_output("holding")
    # At first there is room for the machine's threads and for up to 1,536 more.
    machine = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[2])
    for threads in range(100, machine * 3 // 2 + 1800, 100):
        child.kill(signal.SIGUSR1)
        wait_for(lambda: len(daemon.json("waits", "--now", "--reason", "lock", "-p",
                                         child.pid)["entries"]) == threads, f"{threads} waiters")
    assert not daemon.json("waits", "-p", child.pid)["lost"]


def test_a_new_fsync_leads_a_diff_with_both_its_parts(daemon, delays, disk):
    def a_whole_second():
        start = int(time.time()) + 1
        time.sleep(start + 1 - time.time())
        return f"@{start}", f"@{start + 1}"

    child = daemon.scope.start(delays, "service", disk / "service")
    child.wait_for_output("serving")
    base = a_whole_second()
    child.kill(signal.SIGUSR1)
    current = a_whole_second()
    child.stop()
    span = ("-p", child.pid, "--since", current[0], "--until", current[1])
    top = daemon.json("diff", "-e", "wall", *span, "--base-since", base[0], "--base-until",
                      base[1])["entries"][0]
    parts = sums(daemon.json("waits", *span)["entries"], "symbol", "reason")
    assert top["symbol"] == "flush_log" and top["significant"]
    assert parts["flush_log", "disk"] and parts["flush_log", "run-queue"]
    assert top["period"] >= parts["flush_log", "disk"] + parts["flush_log", "run-queue"]


def test_a_user_learns_nothing_of_another_on_the_same_lock(daemon, delays, open_path):
    path, secret = open_path / "lock", open_path / "secret"
    path.touch()
    path.chmod(0o666)
    shutil.copy(delays, secret)
    bob = daemon.scope.start(secret, "shared", path, uid=BOB)
    bob.wait_for_output("holding")
    alice = daemon.scope.start(delays, "shared", path, uid=ALICE)
    questions = [("lock", "--holders", "-v"), ("lock", "-o", "-Y", "futex"),
                 ("waits", "--now", "--reason", "lock"), ("waits", "--wakers", "--reason", "lock"),
                 ("report", "-e", "holder", "-Y", "futex", "-s", "waker,waker-sym")]
    for question in questions:
        def answer(**who):
            entries = daemon.json(*question, "-p", alice.pid, **who)["entries"]
            return json.dumps(entries) if entries else ""
        wait_for(lambda: "secret" in answer(), f"root to see the holder in {question}")
        for _ in range(3):
            hers = wait_for(lambda: answer(uid=ALICE), "Alice to see her own waits")
            assert not [word for word in ("secret", "rebuild", f" {bob.pid},") if word in hers]
    alice.stop()
    bob.stop()


def test_a_setting_turns_waits_off_and_leaves_locks(start_daemon, delays):
    daemon = start_daemon(config="Waits=no")
    child = daemon.scope.run(delays, "convoy")
    assert daemon.json("waits", "-p", child.pid)["entries"] == []
    assert daemon.json("lock", "--holders")["entries"][0]["holder_symbol"] == "rebuild_table"
    assert any("--no-waits" in note for note in daemon.json("status")["notes"])


@pytest.mark.parametrize("arguments, cause", [
    (("waits", "--reason", "dsk"), "did you mean 'disk'"),
    (("waits", "--now", "--wakers"), "no waker yet"),
    (("waits", "-e", "lock"), "takes no event"),
    (("report", "-e", "cpu-clock", "--reason", "disk"), "only to waits"),
])
def test_bad_usage_names_its_cause(daemon, arguments, cause):
    result = daemon.profctl(*arguments, check=False)
    assert result.returncode == 2 and cause in result.stderr
