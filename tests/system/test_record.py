"""Software events, counted events, and sampling on demand."""

import contextlib
import grp
import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import ALICE, BOB, wait_for

FAULTS, SWITCHES = 20000, 500  # as in burn.c


def has_hardware_counters():
    result = subprocess.run(["perf", "stat", "-x,", "-e", "instructions", "true"],
                            capture_output=True, text=True)
    return result.stderr.split(",")[0].isdigit()


@pytest.fixture(scope="module")
def burn(programs):
    return programs.compile("burn.c")


@pytest.fixture(scope="module")
def slow_daemon(start_module_daemon):
    return start_module_daemon("-e", "cpu-clock,page-faults/period=10/,cs/period=1/", "--count",
                               "page-faults,major-faults,context-switches,task-clock")


def record(daemon, *arguments, **options):
    """Runs profctl inside the daemon's scope, so that its command is sampled."""
    return daemon.scope.run(daemon.programs.profctl, "--socket", daemon.socket, "--json", "record",
                            *arguments, **options)


def perf_descriptors(daemon):
    return subprocess.run(["ls", "-l", f"/proc/{daemon.pid}/fd"], capture_output=True,
                          text=True).stdout.count("[perf_event]")


def test_page_faults_are_sampled_where_they_happen(slow_daemon, burn):
    child = slow_daemon.scope.run(burn, 0, "faults")
    top = slow_daemon.json("report", "-e", "page-faults", "-p", child.pid)["entries"][0]
    assert top["symbol"] == "touch_pages"
    assert top["self_period"] == pytest.approx(FAULTS, rel=0.1)


def test_context_switches_are_sampled_with_their_callers(slow_daemon, burn):
    child = slow_daemon.scope.run(burn, 0, "switches")
    report = slow_daemon.json("report", "-e", "context-switches", "--children", "-p", child.pid)
    naps = next(entry for entry in report["entries"] if entry["symbol"] == "take_naps")
    assert SWITCHES * 0.9 <= naps["children_period"] <= SWITCHES * 1.5


def test_stat_counts_what_the_workload_did(slow_daemon, burn):
    def totals():
        return {entry["event"]: entry for entry in slow_daemon.json("stat")["counters"]}

    before = wait_for(totals, "the first counts")["page-faults"]["count"] or 0
    slow_daemon.scope.run(burn, 0.1, "faults")
    wait_for(lambda: (totals()["page-faults"]["count"] or 0) >= before + FAULTS, "the faults")
    after = totals()
    assert after["task-clock"]["unit"] == "msec" and after["task-clock"]["value"] >= 100
    assert after["major-faults"]["metric"]["name"] == "% of all page faults"
    assert "page-faults" in slow_daemon.profctl("stat").stdout
    unknown = slow_daemon.profctl("stat", "-e", "page-fault", check=False)
    assert unknown.returncode == 2 and "did you mean 'page-faults'" in unknown.stderr


def test_an_event_that_is_not_collected_lists_those_that_are(slow_daemon):
    result = slow_daemon.profctl("report", "-e", "cache-misses", check=False)
    assert result.returncode == 2 and "cpu-clock" in result.stderr and not result.stdout


@pytest.mark.threaded
def test_a_user_records_a_command_faster_without_skewing_history(slow_daemon, burn):
    before = perf_descriptors(slow_daemon)
    child = record(slow_daemon, "-e", "cpu-clock", "-F", 2000, "--", burn, 1, uid=ALICE,
                   clocked=True)
    report = json.loads(child.output())
    assert report["entries"][0]["symbol"] == "burn"
    assert report["samples"] / 2000 in child.sampled_time(rel=0.15, cpu_seconds=1)
    always_on = slow_daemon.json("report", "--tree", child.pid, "--comm", "burn")
    assert 50 < always_on["samples"] < 200
    wait_for(lambda: perf_descriptors(slow_daemon) == before, "the session's events to close")


def test_a_span_shows_an_ordinary_user_only_their_own(slow_daemon, burn):
    mine = slow_daemon.scope.start(burn, 300, uid=ALICE)
    theirs = slow_daemon.scope.start(burn, 300, uid=BOB)
    report = slow_daemon.json("record", "-d", "500ms", "-s", "pid", uid=ALICE)
    mine.stop()
    theirs.stop()
    assert [entry["pid"] for entry in report["entries"]] == [mine.pid]


def test_several_events_give_a_report_each(slow_daemon, burn):
    child = record(slow_daemon, "-e", "faults/period=50/,cpu-clock", "--", burn, 0.2, "faults")
    report = json.loads(child.output())
    assert report["entries"][0]["symbol"] == "touch_pages"
    assert [other["event"] for other in report["other_events"]] == ["cpu-clock"]


@pytest.mark.parametrize("arguments, cause", [
    (["-F", 50000, "-d", "1s"], "4000"),
    (["-d", "11min"], "10min at most"),
    (["-e", "r1234", "-d", "1s"], "generic"),
    (["-e", "software/config=0/", "-d", "1s"], "generic"),
    (["-e", "cpu-clock/period=1000/", "-d", "1s"], "4000"),
    (["--", "/nonexistent"], "cannot run /nonexistent"),
])
def test_what_an_ordinary_user_may_not_record_is_refused(slow_daemon, arguments, cause):
    result = slow_daemon.profctl("record", *arguments, uid=ALICE, check=False)
    assert result.returncode == 1 and cause in result.stderr


def test_recordings_are_capped_for_each_uid(slow_daemon):
    with slow_daemon.connect(BOB) as first, slow_daemon.connect(BOB) as second, \
            slow_daemon.connect(BOB) as third, slow_daemon.connect(ALICE) as other:
        assert [client.call("Record").get("error") for client in (first, second, third, other)] == [
            None, None, "io.profd.Query.QuotaExceeded", None]


def test_without_a_pmu_cycles_is_an_error_and_the_default_falls_back(start_daemon):
    if has_hardware_counters():
        pytest.skip("this machine has a hardware PMU")
    daemon = start_daemon()
    status = daemon.json("status")
    assert [(event["name"], event["frequency"]) for event in status["events"]] == [
        ("cpu-clock", 99)]
    assert any("cycles" in note for note in status["notes"])
    assert "cycles" not in [event["name"] for event in daemon.json("list")["events"]]
    daemon.stop()
    explicit = subprocess.run(daemon.command("-e", "cycles"), capture_output=True, text=True,
                              timeout=120)
    assert explicit.returncode == 1 and "no hardware PMU" in explicit.stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="this machine is no x86-64")
def test_vendor_names_are_loaded_when_one_is_asked_for(start_daemon):
    daemon = start_daemon(env={"LIBPFM_FORCE_PMU": "skl"})
    assert "libpfm" not in Path(f"/proc/{daemon.pid}/maps").read_text()

    def is_unknown(name):
        return "unknown event" in daemon.profctl("record", "-e", name, "--", "true",
                                                 check=False).stderr

    assert not is_unknown("inst_retired.any_p") and is_unknown("inst_retired.nothing")


def test_hardware_events_are_sampled_and_give_ipc(start_daemon, burn):
    if not has_hardware_counters():
        pytest.skip("`perf stat -e instructions true` counts nothing: there is no hardware PMU")
    daemon = start_daemon("-F", 997, "--count", "cycles,instructions")
    child = daemon.scope.run(burn, 0.5)
    report = daemon.json("report", "-p", child.pid)
    assert (report["event"], report["entries"][0]["symbol"]) == ("cycles", "burn")
    metric = wait_for(lambda: next((entry.get("metric") for entry in daemon.json("stat")["counters"]
                                    if entry["event"] == "instructions"), None), "the IPC")
    assert 0.05 < metric["value"] < 10


def test_precise_events_have_their_kernel_frames(start_daemon):
    daemon = start_daemon("-e", "cpu-clock:p", "-F", 997)
    child = daemon.scope.start("dd", "if=/dev/zero", "of=/dev/null", "bs=1M")
    child.wait_for_cpu(0.3)
    child.stop()
    report = daemon.json("report", "-p", child.pid, "-s", "dso")
    assert report["entries"][0]["dso"] == "[kernel.kallsyms]"
    assert report["entries"][0]["self_samples"] > 0.8 * report["samples"]


def test_ordinary_users_leave_room_for_root_the_access_group_and_a_reload(start_daemon):
    group = grp.getgrnam("daemon")
    daemon = start_daemon("--access-group", group.gr_name)
    with contextlib.ExitStack() as stack:
        errors = [stack.enter_context(daemon.connect(ALICE + 100 + number // 2))
                  .call("Record", frequency=10).get("error") for number in range(17)]
        assert errors == [None] * 16 + ["io.profd.Query.QuotaExceeded"]
        daemon.profctl("record", "-d", "1ms")
        daemon.profctl("record", "-d", "1ms", uid=BOB, groups=[group.gr_gid])
        daemon.config.write_text("Frequency=49\n")
        daemon.process.send_signal(signal.SIGHUP)
        wait_for(lambda: daemon.json("status")["events"][0]["frequency"] == 49, "the reload")
