"""What it costs to leave profd on: CPU a sample, CPU when idle, memory, and the time to start."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path
from statistics import median

import jdks
import memory_cost
import nodes
import other_build
import pythons
import workloads
from harness import Daemon, Scope, wait_for
from meters import (MB, bpf_seconds, bpf_statistics, children_of, cost_of, cpu_seconds,
                    memory_bytes, show)

ROUNDS = 3
SECONDS = int(os.environ.get("PROFD_BENCH_SECONDS", 20))  # 20 is two windows of history

PERL = ["perl", "-e", "my %seen; while (1) { $seen{join '-', split //, $_ * 31 % 1003}++ "
        "for 1 .. 60000 }"]
PAGE = ("<body><script>for (let i = 0; i < 3000; i++) {"
        "document.body.append(Object.assign(document.createElement('p'), {textContent: i}));"
        "if (i % 20 == 0) document.body.offsetHeight; }</script>")


def spend(daemon):
    """CPU seconds over a span: profd's with its readers', the sampler's, the tracepoints'."""
    def spent():
        return [cpu_seconds(daemon.pid), *bpf_seconds(daemon.pid)]

    before = spent()
    time.sleep(SECONDS)
    return [after - earlier for after, earlier in zip(spent(), before)]


def profd_per_sample(daemon):
    before = daemon.call("Status")["samples"]
    parts = spend(daemon)
    samples = daemon.call("Status")["samples"] - before
    return [part / samples * 1e6 for part in parts]


def perf_per_sample(pid, path):
    """Without what an empty recording costs, which a long one would spread thin."""
    def run(seconds):
        spent = cost_of("perf", "record", "-e", "cpu-clock", "-F", 99, "--call-graph", "dwarf",
                        "-N", "-p", pid, "-o", path, "--", "sleep", seconds).cpu
        spent += cost_of("perf", "report", "--no-inline", "--stdio", "-i", path).cpu
        samples = subprocess.check_output(["perf", "script", "-F", "tid", "-i", path]).split()
        return spent, len(samples)

    (short_cpu, short_count), (cpu, count) = run(0.1), run(SECONDS)
    return (cpu - short_cpu) / (count - short_count) * 1e6, cpu / count * 1e6


def show_beside_perf(programs, title, workload, target=""):
    with Scope() as scope:
        child = scope.start(*workload)
        perf = [perf_per_sample(child.pid, scope.directory / "perf.data") for _ in range(ROUNDS)]
        with Daemon(programs, "-e", "cpu-clock", scope=scope) as daemon:
            time.sleep(SECONDS)
            rounds = [profd_per_sample(daemon) for _ in range(ROUNDS)]
    total = median(map(sum, rounds))
    steady, whole = map(median, zip(*perf))
    show(f"CPU a sample of {title} at 99 Hz", f"{total:.1f} us")
    for name, part in zip(["profd and its readers", "the sampler", "tracepoints"], zip(*rounds)):
        show(f"  {name}", f"{median(part):.1f} us")
    show(f"perf record --call-graph dwarf + report, {SECONDS} s", f"{whole:.0f} us")
    show("  without its start-up", f"{steady:.0f} us")
    show("profd / perf without its start-up", f"{total / steady:.2f}", target)
    show("  with it", f"{total / whole:.2f}")


def cpu_per_native_sample(programs):
    show_beside_perf(programs, "perl", PERL, "0.05")


def cpu_per_python_sample(programs):
    show_beside_perf(programs, "python3", workloads.PYTHON)


def perl_in_another_build(programs):
    other_build.compare(programs, "perl", PERL)


def deep_c_in_another_build(programs):
    other_build.compare(programs, "deep C", [programs.compile(Path(__file__).with_name("deep.c"))])


def command(*words):
    return lambda scope, clients: scope.start(*words)


def costs_beside_native(programs, start, warm_up_seconds):
    """Microseconds a sample, in all and in BPF, of a workload and of 64 native frames; and memory.

    Each has a profd that only samples. They run at the same time, so a busy machine slows both.
    """
    def spent(daemon):
        status = daemon.call("Status")
        in_bpf = status["bpf_run_time_ns"] / 1e9
        return status["samples"], cpu_seconds(daemon.pid) + in_bpf, in_bpf

    native = programs.compile(Path(__file__).with_name("deep.c"))
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(Daemon(programs, "-e", "cpu-clock", "--no-locks",
                                              "--no-waits", "--no-memory")) for _ in range(2)]
        start(daemons[0].scope, stack.enter_context(Scope()))
        daemons[1].scope.start(native)
        time.sleep(warm_up_seconds)
        rounds = []
        for _ in range(ROUNDS):
            before = list(map(spent, daemons))
            time.sleep(SECONDS)
            rounds.append([(end[part] - begin[part]) / (end[0] - begin[0]) * 1e6
                           for begin, end in zip(before, map(spent, daemons)) for part in (1, 2)])
        sizes = [sum(memory_bytes(daemon.pid).values()) for daemon in daemons]
    return *map(median, zip(*rounds)), sizes[0] - sizes[1]


def show_beside_native(programs, name, start, target, warm_up_seconds=SECONDS / 2):
    cost, in_bpf, native, native_in_bpf, added_bytes = costs_beside_native(programs, start,
                                                                           warm_up_seconds)
    show(f"CPU a sample of {name}", f"{cost:.1f} us")
    show(f"  against one with 64 native frames, {native:.1f} us", f"{cost / native:.2f}", target)
    show(f"  in BPF alone, {in_bpf:.1f} and {native_in_bpf:.1f} us",
         f"{in_bpf / native_in_bpf:.2f}")
    return cost, added_bytes


def py_spy_per_sample():
    with Scope() as scope:
        python, path = scope.start(*workloads.DEEP_PYTHON), scope.directory / "spied"
        python.wait_for_cpu(0.1)
        spent = cost_of(pythons.py_spy(), "record", "--rate=99", f"--duration={SECONDS}",
                        "--format=raw", f"--pid={python.pid}", f"--output={path}").cpu
        return spent / pythons.folded(path.read_text()).total() * 1e6


def python_frames(programs):
    spy = py_spy_per_sample()
    for version in pythons.VERSIONS:
        cost, _ = show_beside_native(
            programs, f"30 Python frames, {version}",
            command(pythons.interpreter(version), *workloads.DEEP_PYTHON[1:]), "2")
        show(f"  against one of py-spy's, {spy:.0f} us", f"{cost / spy:.3f}", "0.025")


def memory_per_python(programs, count=20):
    """Each process runs Python's own tools over its library, which takes some hundred functions."""
    def start_and_measure(number):
        for child in [daemon.scope.start(*workloads.BROAD_PYTHON) for _ in range(number)]:
            child.wait_for_output("done")
        time.sleep(SECONDS)
        return sum(memory_bytes(daemon.pid).values())

    with Daemon(programs, "-F", 997) as daemon:
        before = start_and_measure(1)
        added = start_and_measure(count) - before
    show("Memory for each further Python process", f"{added / count / MB:.2f} MB", "1 MB")


def java_frames(programs):
    show_beside_native(programs, "a small Java program",
                       command(*jdks.subject(programs, "25", "calls")), "3")


def javac_frames(programs):
    """javac's time is spread over thousands of methods, so new code keeps coming up to be named."""
    _, added = show_beside_native(
        programs, f"javac, after {3 * SECONDS} s",
        lambda scope, clients: scope.start(*jdks.compiler("25", scope.directory)), "3", 3 * SECONDS)
    show("Memory for the JVM that runs javac", f"{added / MB:.1f} MB", "10 MB")


def javascript_frames(programs):
    show_beside_native(programs, "a small Node program",
                       command(nodes.node(max(nodes.VERSIONS)), nodes.SHOP, "mixed"), "3")


def express_frames(programs):
    show_beside_native(programs, f"Express, after {3 * SECONDS} s", workloads.start_express, "3",
                       3 * SECONDS)


def cpu_when_idle(programs):
    with Daemon(programs) as daemon:
        time.sleep(SECONDS / 2)
        rounds = [spend(daemon) for _ in range(ROUNDS)]
    show("CPU when idle, of one core", f"{median(map(sum, rounds)) / SECONDS:.3%}", "0.02%")
    for name, part in zip(["profd", "the sampler", "tracepoints"], zip(*rounds)):
        show(f"  {name}", f"{median(part) / SECONDS:.3%}")


def memory(programs):
    with Daemon(programs) as daemon:
        daemon.scope.start(*workloads.PYTHON)
        node = daemon.scope.start(*workloads.NODE)
        workloads.start_redis(daemon.scope)
        time.sleep(SECONDS)
        daemon.json("report")
        rounds = []
        for _ in range(ROUNDS):
            time.sleep(SECONDS / 2)
            rounds.append(memory_bytes(daemon.pid))
        node.stop()
        Path(f"/tmp/perf-{node.pid}.map").unlink()
    kinds = sorted(rounds, key=lambda kinds: sum(kinds.values()))[ROUNDS // 2]
    show("Memory with python3, redis and node", f"{sum(kinds.values()) / MB:.1f} MB", "24 MB")
    for name, size in kinds.items():
        show(f"  {name}", f"{size / MB:.1f} MB")


def meet_chromium(programs):
    """What one short run adds to a profd with an empty cache, until its samples are stored."""
    def spent():
        sizes.append(sum(memory_bytes(daemon.pid).values()))
        return cpu_seconds(daemon.pid)

    def is_over():
        before = spent()
        for _ in range(20):
            time.sleep(0.05)
            after = spent()
        return browser.poll() is not None and after - before < 0.005

    with Daemon(programs) as daemon:
        page, sizes = daemon.scope.directory / "page.html", []
        page.write_text(PAGE)
        wait_for(lambda: not children_of(daemon.pid), "the readers to end")
        at_start = spent()
        browser = daemon.scope.start(
            "chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run",
            "--disable-background-networking", "--disable-component-update", "--disable-sync",
            "--host-resolver-rules=MAP * ~NOTFOUND", *["--no-sandbox"] * (os.geteuid() == 0),
            "--user-data-dir=profile", "--dump-dom", page.as_uri())
        wait_for(is_over, "profd to have read chromium's files", interval=0)
        browser.wait()
        cpu = spent() - at_start
        report = daemon.json("report")
    return cpu, max(sizes) - sizes[0], 1 - report["truncated"] / report["samples"]


def first_sight_of_chromium(programs):
    if not shutil.which("chromium"):
        return show("Meeting chromium for the first time", "needs chromium")
    cpu, added, whole = map(median, zip(*(meet_chromium(programs) for _ in range(ROUNDS))))
    show("CPU to meet chromium for the first time", f"{cpu:.2f} s")
    show("  memory that it adds, at the peak", f"{added / MB:.0f} MB")
    show("  whole stacks", f"{whole:.1%}", "99%")


def start_to_first_sample(programs):
    times = []
    with Scope() as scope:
        scope.start(*workloads.PYTHON).wait_for_cpu(0.1)
        for _ in range(ROUNDS):
            started = time.perf_counter()
            with Daemon(programs, scope=scope) as daemon:
                wait_for(lambda: daemon.call("Status")["samples"], "a sample", interval=0.002)
                times.append(time.perf_counter() - started)
    show("Start to first stored sample, empty cache", f"{median(times):.2f} s", "1 s")


def ingest(programs):
    with Daemon(programs, "-e", "cpu-clock", "-F", 20000) as daemon:
        busy = [daemon.scope.start(*workloads.PYTHON) for _ in range(os.cpu_count())]
        queries, end = 0, time.monotonic() + SECONDS
        while time.monotonic() < end:
            daemon.call("Report", children=True, limit=20)
            queries += 1
        for child in busy:
            child.kill(signal.SIGSTOP)
        status = daemon.call("Status")
    show(f"Samples at 20 kHz a CPU, during {queries} queries in a row", f"{status['taken']:,}")
    show("  lost", f"{status['lost']:,}", "0")
    for name, count in status["losses"].items():
        show(f"    {name}", f"{count:,}")
    show("  skipped while other tasks had a turn", f"{status['skipped_in_doubt']:,}")


def run(programs):
    def run_wanted(*parts):
        for part in parts:
            if re.search(os.environ.get("PROFD_BENCH_PARTS", ""), part.__name__):
                part(programs)

    with bpf_statistics():
        run_wanted(cpu_per_native_sample, cpu_per_python_sample, cpu_when_idle)
    run_wanted(python_frames, java_frames, javac_frames, javascript_frames, express_frames, memory,
               memory_per_python, first_sight_of_chromium, start_to_first_sample, ingest,
               memory_cost.tracking_memory, perl_in_another_build, deep_c_in_another_build)
