"""Scopes, events, rates and the books of live collection. Whole machines are for the guest."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from exporters import Exporter
from harness import ALICE, Daemon, Scope, wait_for

pytestmark = pytest.mark.usefixtures("needs_bpf")

CPU_CLOCK, DUMMY = 0, 9


@pytest.fixture(scope="module")
def shapes(programs):
    return programs.compile("shapes.c", "-fomit-frame-pointer")


def clock(frequency):
    return "-e", "cpu-clock", "-F", frequency, "--no-locks"


def spinners(daemon, key="pid"):
    """The values of a sort key that have samples in spin()."""
    entries = daemon.json("report", "-s", f"{key},sym")["entries"]
    return {entry[key] for entry in entries if entry["symbol"] == "spin"}


def balanced_status(daemon):
    # The spawner is in scope, and may still be on its way to sleep after its last answer.
    wait_for(lambda: Path(f"/proc/{daemon.scope.pid}/syscall").read_text() != "running\n",
             "the spawner to sleep", interval=0.002)
    report = daemon.json("report")
    status = daemon.json("status")
    assert status["taken"] == status["samples"] + status["lost"]
    assert (report["samples"], report["lost"]) == (status["samples"], status["lost"])
    return status


def test_a_pid_scope_has_its_descendants_past_and_future_and_nothing_else(programs, shapes):
    with Scope() as scope, Scope() as elsewhere:
        outsider = elsewhere.start(shapes, "large", 10**6)
        old = scope.start(shapes, "thread", 10**6)
        old_shell = scope.start("sh", "-c", f"until [ -e go ]; do sleep 0.02; done; "
                                            f"({shapes} noreturn 50; echo ended) &")
        old.wait_for_cpu(0.01)
        with Daemon(programs, *clock(997), scope=scope) as daemon:
            (scope.directory / "go").touch()
            old_shell.wait_for_output("ended")
            scope.run(shapes, "deep", 50)
            old.wait_for_cpu(0.05)
            outsider.wait_for_cpu(0.05)
            assert spinners(daemon, "comm") == {"thread", "noreturn", "deep"}
            assert daemon.json("report", "-p", outsider.pid)["samples"] == 0


def test_a_pid_scope_follows_a_setuid_program(start_daemon, shapes, open_path):
    if os.statvfs(open_path).f_flag & os.ST_NOSUID:
        pytest.skip("the temporary directory is mounted nosuid")
    program = Path(shutil.copy(shapes, open_path))
    os.chown(program, ALICE + 1, -1)
    program.chmod(0o4755)
    daemon = start_daemon(*clock(997))
    child = daemon.scope.start(program, "deep", 10**6, uid=ALICE)
    wait_for(lambda: child.pid in spinners(daemon), "names in the setuid program")
    assert daemon.json("report", "--comm", "deep", uid=ALICE)["samples"] == 0


def test_a_cgroup_scope_has_its_subtree(start_daemon, shapes):
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    roots = [Path(fields[1]) for fields in mounts if fields[2] == "cgroup2"]
    if not roots or not os.access(roots[0], os.W_OK):
        pytest.skip("no writable cgroup2 hierarchy is mounted")
    top = roots[0] / f"profd-test-{os.getpid()}"
    (top / "below").mkdir(parents=True)
    try:
        daemon = start_daemon(*clock(997), "--cgroup", top)
        daemon.scope.run("sh", "-c", f"echo $$ >{top}/below/cgroup.procs; exec {shapes} deep 50")
        daemon.scope.run(shapes, "large", 50)
        assert spinners(daemon, "comm") == {"deep"}
    finally:
        (top / "below").rmdir()
        top.rmdir()


def test_pids_are_those_of_profds_namespace(programs, shapes, open_path):
    ask = f"{programs.profctl} --socket socket --json"
    script = f"""
        {programs.profd} --config /dev/null --socket socket --state-dir state --pid 1 \\
            {" ".join(map(str, clock(997)))} &
        daemon=$!
        until [ -S socket ]; do kill -0 $daemon || exit; sleep 0.02; done
        {ask} status >/dev/null || exit
        unshare --pid sh -c '{shapes} deep 100 & echo $!; wait'
        {ask} report -s pid,tid,sym --comm deep
        kill $daemon; wait $daemon"""
    command = ["unshare", "--pid", "--kill-child", "--mount-proc", "sh", "-c", script]
    output = subprocess.check_output(command, cwd=open_path, timeout=300)
    pid, _, report = output.partition(b"\n")
    top = json.loads(report)["entries"][0]
    assert (top["pid"], top["tid"], top["symbol"]) == (int(pid), int(pid), "spin")


@pytest.mark.threaded
def test_the_books_balance_at_20_khz_during_queries(start_daemon, shapes):
    daemon = start_daemon(*clock(20000))
    children = [daemon.scope.start(shapes, "deep", 300, 30) for _ in range(2)]
    while any(child.poll() is None for child in children):
        daemon.json("report")
    status = balanced_status(daemon)
    assert status["losses"]["ring_full"] == 0
    assert status["taken"] > 0.4 * status["events"][0]["frequency"]


def test_a_full_ring_cuts_stacks_first_and_counts_what_it_loses(start_daemon, shapes):
    daemon = start_daemon("-e", "page-faults/period=1/", "--no-locks")
    with daemon.paused():
        faults = int(daemon.scope.run("/usr/bin/python3", "-c", """if True:
            import mmap, resource
            for _ in range(1500):
                mmap.mmap(-1, 1 << 19).write(bytes(1 << 19))
            print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)""").output())
    status = balanced_status(daemon)
    assert status["losses"]["ring_full"] > 0
    assert status["taken"] == pytest.approx(faults, rel=0.02)
    assert daemon.json("report")["truncated"] > 0
    assert f"Lost: {status['lost']} (" in daemon.profctl("report").stdout
    assert f"Lost: {status['lost']} on the whole machine" in daemon.profctl(
        "report", "--comm", "python3").stdout


def test_samples_that_the_kernel_skips_are_counted(start_daemon, programs):
    daemon = start_daemon(*clock(4999))
    child = daemon.scope.run(programs.compile("map_calls.c"), 400, clocked=True)
    status = balanced_status(daemon)
    assert status["losses"]["skipped"] > 0.05 * status["taken"]
    assert status["taken"] / 4999 in child.sampled_time(rel=0.2)


def test_what_is_skipped_in_a_task_out_of_scope_is_not_lost(start_daemon, programs, shapes):
    on_one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    daemon = start_daemon(*clock(4999))
    child = daemon.scope.start(*on_one_cpu, shapes, "deep", 10**7, 1)
    subprocess.run([*on_one_cpu, programs.compile("map_calls.c"), "100", "naps"], check=True)
    child.stop()
    status = balanced_status(daemon)
    assert status["skipped_in_doubt"] > 10 * status["losses"]["skipped"]
    assert "in tasks that may be out of scope" in daemon.profctl("status").stdout
    with Exporter(programs, daemon.socket) as exporter:
        exported = exporter.metrics()["profd_skipped_in_doubt_samples_total"]
    assert status["skipped_in_doubt"] <= exported <= daemon.call("Status")["skipped_in_doubt"]


def test_the_ticks_of_an_idle_cpu_are_not_lost_samples(start_daemon, programs):
    daemon = start_daemon(*clock(4999))
    child = daemon.scope.run("/usr/bin/python3", "-c", """if True:
        import time
        for _ in range(100):
            sum(range(50000))
            time.sleep(0.005)""", clocked=True)
    status = balanced_status(daemon)
    assert status["losses"]["skipped"] < 0.02 * status["taken"]
    assert daemon.json("report", "-p", child.pid)["samples"] / 4999 in child.sampled_time(rel=0.25)


def test_the_cpus_clocks_do_not_tick_in_step(programs):
    if len(os.sched_getaffinity(0)) < 2 or not os.path.exists("/proc/timer_list"):
        pytest.skip("needs two CPUs and /proc/timer_list")

    def timers():
        return dict(re.findall(r"<(\w+)>, perf_swevent_hrtimer.*\n # expires at (\d+)",
                               Path("/proc/timer_list").read_text()))

    def spread():
        """How much of a period the ticks take up. A timer that is firing is not listed."""
        period_ns, others = 10**9 // 99, timers()
        with Daemon(programs, *clock(99)) as daemon:
            cpus = daemon.call("Status")["events"][0]["cpus"]

            def our_phases():
                phases = [int(ns) % period_ns for timer, ns in timers().items()
                          if timer not in others]
                return len(phases) >= cpus and sorted(phases)
            phases = wait_for(our_phases, "a timer on each CPU")
        if len(phases) > cpus:  # another profiler has started meanwhile
            return 0
        gaps = [(b - a) % period_ns for a, b in zip(phases, phases[1:] + phases[:1])]
        return 1 - max(gaps) / period_ns

    # A busy machine can start a CPU late, and so in step after all.
    assert any(spread() > 0.3 for _ in range(8))


def test_several_events_are_sampled_at_once(start_daemon, shapes):
    faults = "page-faults/period=10/"
    switches = "context-switches/period=1/"
    daemon = start_daemon("-e", f"cpu-clock/freq=997/,{faults},{switches}", "--no-locks")
    daemon.scope.run("/usr/bin/python3", "-c", """if True:
        import mmap, time
        for _ in range(50):
            mmap.mmap(-1, 200 * 4096).write(bytes(200 * 4096))
            time.sleep(0.001)""")
    events = daemon.json("status")["events"]
    assert [(event["frequency"], event.get("period")) for event in events] == [
        (997, None), (0, 10), (0, 1)]
    reports = [daemon.json("report", "-e", event["name"]) for event in events]
    assert reports[0]["samples"] > 0
    assert reports[1]["period"] == 10 * reports[1]["samples"] >= 0.9 * 50 * 200
    assert reports[2]["samples"] >= 25


@pytest.mark.threaded
def test_reloads_change_rates_and_events_without_losing_time(start_daemon, shapes):
    def settings(frequency, more=""):
        return f"[Daemon]\nEvent=cpu-clock{more}\nFreq={frequency}\n"

    daemon = start_daemon("--no-locks", config=settings(1999))
    child = daemon.scope.start(shapes, "deep", 10**6, clocked=True)
    for frequency, more in (4999, ",page-faults"), (2999, ""), (2999, ",context-switches"):
        child.wait_for_cpu(0.15)
        daemon.config.write_text(settings(frequency, more))
        daemon.process.send_signal(signal.SIGHUP)
        wanted = [frequency] * (2 if more else 1)
        wait_for(lambda: [e["frequency"] for e in daemon.json("status")["events"]] == wanted,
                 "the reload")
    child.stop()
    report = daemon.json("report", "-p", child.pid)
    assert report["period"] / 1e9 in child.sampled_time(rel=0.1)
    status = daemon.json("status")
    assert status["losses"]["ring_full"] == 0
    assert status["taken"] == status["samples"] + status["lost"]


@pytest.mark.parametrize("configs", [(CPU_CLOCK, DUMMY), (DUMMY, CPU_CLOCK)])
def test_an_event_opens_on_each_kind_of_core(start_daemon, shapes, open_path, configs):
    """Two PMUs of the software type stand in for the two kinds. Only one's event ever fires."""
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2:
        pytest.skip("this machine has one CPU")
    for name, cpu, config in zip(("cpu_core", "cpu_atom"), cpus, configs):
        pmu = open_path / "bus/event_source/devices" / name
        for file, text in {"type": 1, "cpus": cpu, "format/event": "config:0-7",
                           "events/either": f"event={config}"}.items():
            (pmu / file).parent.mkdir(parents=True, exist_ok=True)
            (pmu / file).write_text(f"{text}\n")
    daemon = start_daemon("--sysfs", open_path, "-e", "either", "-F", 997, "--no-locks")
    for cpu in cpus:
        daemon.scope.run("taskset", "-c", cpu, shapes, "deep", 50)
    assert daemon.json("status")["events"][0]["cpus"] == 2
    assert spinners(daemon, "cpu") == {cpus[configs.index(CPU_CLOCK)]}


def refusal(programs, *arguments, wrapper=()):
    with Daemon(programs, wrapper=wrapper, start=False) as daemon:
        result = subprocess.run(daemon.command(*arguments), capture_output=True, text=True,
                                timeout=120)
    assert result.returncode in (1, 2), result.stderr
    return result.stderr


def test_cycles_fall_back_only_by_default(start_daemon, programs):
    if not shutil.which("perf"):
        pytest.skip("perf is not installed")
    counted = subprocess.run(["perf", "stat", "-e", "cycles", "true"], capture_output=True)
    status = start_daemon("--no-locks").json("status")
    if b"not supported" in counted.stderr:
        assert status["events"][0]["name"] == "cpu-clock"
        assert any("no hardware PMU" in note for note in status["notes"])
        assert "PMU" in refusal(programs, "-e", "cycles")
    else:
        assert status["events"][0]["name"] == "cycles"


@pytest.mark.parametrize("dropped, named, not_named", [
    ("-bpf,-perfmon", "CAP_BPF and CAP_PERFMON", "BTF"),
    ("-bpf", "CAP_BPF", "CAP_PERFMON"),
    ("-perfmon", "CAP_PERFMON", "CAP_BPF"),
])
def test_a_missing_capability_is_named(programs, dropped, named, not_named):
    message = refusal(programs, wrapper=["setpriv", f"--bounding-set=-sys_admin,{dropped}"])
    assert named in message and not_named not in message


def test_missing_btf_is_named(programs):
    hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none /sys/kernel/btf && exec "$@"', "-"]
    assert "CONFIG_DEBUG_INFO_BTF" in refusal(programs, wrapper=hide)


@pytest.mark.parametrize("arguments, words", [
    (["--pid", 2**22 - 1], "no process 4194303"),
    (["--cgroup", "/no/such/group"], "/no/such/group"),
    (["-e", ",".join(f"cpu-clock/freq={n}/" for n in range(1, 10))], "at most 8 events"),
    (["--count", "off-cpu"], "cannot be counted"),
])
def test_what_cannot_be_collected_is_refused(programs, arguments, words):
    assert words in refusal(programs, *arguments)
