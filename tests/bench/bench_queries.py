"""Reports and annotations, beside perf's on the same work."""

import os
import subprocess
from pathlib import Path
from statistics import median

import workloads
from bench_history import status_bytes
from bench_truth import CXX_SOURCE
from harness import SOURCE, Daemon
from meters import MB, Cost, cost_of, cpu_seconds, memory_bytes, show, wall_seconds

ROUNDS = 5
SAMPLES = 200_000
INSTRUCTIONS = 12_000


def medians(costs):
    return Cost(*map(median, zip(*costs)))


def ask(daemon, *arguments):
    """What a query costs, with the daemon's share of the CPU time."""
    before = cpu_seconds(daemon.pid)
    cost = cost_of(daemon.programs.profctl, "--socket", daemon.socket, *arguments)
    return cost._replace(cpu=cost.cpu + cpu_seconds(daemon.pid) - before)


def sample_with_both(daemon, program, samples, *perf_options):
    """Lets profd and perf sample one run of `program`. Returns its pid and the recording."""
    path = program.with_name("perf.data")
    child = daemon.scope.start(program)
    perf = subprocess.Popen(["perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", "10000",
                             *perf_options, "-p", str(child.pid), "-o", path, "--control=fd:0,1"],
                            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    perf.stdin.write(b"ping\n")
    assert perf.stdout.readline() == b"ack\n"
    child.wait_for_cpu(samples / 10000)
    perf.stdin.write(b"stop\n")
    assert perf.wait() == 0
    child.stop()
    return child.pid, path


def children(programs, daemon):
    deep = programs.compile(SOURCE / "tests/bench/deep.c", "-fno-omit-frame-pointer")
    pid, path = sample_with_both(daemon, deep, SAMPLES, "-g")
    environment = {**os.environ, "XDG_CACHE_HOME": str(programs.directory / "cache")}
    recorded = programs.run_profctl("-i", path, "report").stdout.split()[2]
    perf = medians(cost_of("perf", "report", "--children", "--stdio", "-g", "none", "-i", path)
                   for _ in range(3))
    live = medians(ask(daemon, "report", "--children", "-p", pid) for _ in range(ROUNDS))
    file = medians(cost_of(programs.profctl, "-i", path, "report", "--children", env=environment)
                   for _ in range(ROUNDS))
    show(f"perf report --children, {recorded} samples at depth 64", f"{perf.cpu:.2f} s CPU")
    show(f"profctl report --children, {daemon.json('report', '-p', pid)['samples']} samples",
         f"{live.cpu * 1e3:.1f} ms CPU")
    show("  times faster", f"{perf.cpu / live.cpu:.0f}", "100")
    show("profctl -i perf.data report --children", f"{file.cpu * 1e3:.0f} ms CPU")
    show("  times faster", f"{perf.cpu / file.cpu:.1f}", "60")
    show(f"  peak memory, {file.peak_bytes / MB:.0f} MB / perf's {perf.peak_bytes / MB:.0f} MB",
         f"{file.peak_bytes / perf.peak_bytes:.2f}", "0.50")


def large_build(programs, daemon):
    """Two compilers on some of profd's own sources and on templates. Their stacks rarely repeat."""
    (daemon.scope.directory / "match.cc").write_text(CXX_SOURCE)
    sources = " ".join(map(str, sorted(SOURCE.glob("daemon/store/*.c"))))
    path, svg = daemon.scope.directory / "perf.data", daemon.scope.directory / "build.svg"
    build = daemon.scope.start(
        "perf", "record", "-q", "-N", "-e", "cpu-clock", "-F", 1000, "--call-graph", "dwarf",
        "-o", path, "sh", "-ec",
        f"for cc in gcc clang; do $cc -O2 -D_GNU_SOURCE -I {SOURCE} -c {sources} match.cc; done")
    build.wait()
    environment = {**os.environ, "XDG_CACHE_HOME": str(programs.directory / "cache"),
                   "DEBUGINFOD_URLS": ""}
    perf = cost_of("perf", "report", "--children", "--stdio", "--no-inline", "-g", "none",
                   "-i", path, env=environment)
    first, *later = (cost_of(programs.profctl, "-i", path, "report", "--children", env=environment)
                     for _ in range(1 + ROUNDS))
    show("perf report --children, of a build with --call-graph dwarf", f"{perf.cpu:.2f} s CPU")
    for when, cost, target in [("with an empty cache", first, ""), ("again", medians(later), "20")]:
        show(f"profctl -i perf.data report --children, {when}", f"{cost.cpu * 1e3:.0f} ms CPU")
        show("  times faster", f"{perf.cpu / cost.cpu:.1f}", target)

    samples = daemon.json("report", "--tree", build.pid, "-E", 1)["samples"]
    Path(f"/proc/{daemon.pid}/clear_refs").write_text("5")
    resting = status_bytes(daemon.pid, "VmRSS")
    cost = ask(daemon, "flamegraph", "--tree", build.pid, "-o", svg)
    growth = status_bytes(daemon.pid, "VmHWM") - resting
    show(f"A flame graph of that build's {samples} samples", f"{svg.stat().st_size / MB:.2f} MB",
         "2 MB")
    show("  profctl's peak memory", f"{cost.peak_bytes / MB:.0f} MB", "60 MB")
    show("  with profd's growth, mapped symbols included",
         f"{(cost.peak_bytes + growth) / MB:.0f} MB", "60 MB")


def lengthy_program(programs, build):
    """A new file for each build, so that profd has nothing of it cached."""
    source = programs.directory / f"long{build}.c"
    # Each line is a load, an addition and a store.
    lines = "".join(f"    sink += {build * INSTRUCTIONS + line + 2};\n"
                    for line in range(INSTRUCTIONS // 3))
    source.write_text("int getppid(void);\nvolatile long sink;\n"
                      f"__attribute__((noinline)) void lengthy(void) {{\n{lines}}}\n"
                      "int main(void) {\n    for (;; getppid())\n        lengthy();\n}\n")
    return programs.compile(source)


def annotate(programs, daemon):
    """One sample in the kernel makes perf read all of its symbols, so it is timed both ways."""
    perf, perf_user, cold, warm = [], [], [], []
    for build in range(ROUNDS):
        program = lengthy_program(programs, build)
        user_path = sample_with_both(daemon, program, 10000, "--all-user")[1].rename(
            program.with_name("user.data"))
        pid, path = sample_with_both(daemon, program, 10000)
        daemon.call("Status")
        ours = (programs.profctl, "--socket", daemon.socket, "annotate", "lengthy", "-p", pid)
        commands = [(perf, ("perf", "annotate", "--stdio", "-i", path, "lengthy")),
                    (perf_user, ("perf", "annotate", "--stdio", "-i", user_path, "lengthy")),
                    (warm, ours)]
        cold.append(wall_seconds(*ours))
        for _, command in commands:
            listing = subprocess.run(list(map(str, command)), capture_output=True)
            assert listing.stdout.count(b"\n") > INSTRUCTIONS, (command, listing.stderr)
        for times, command in commands * 3:
            times.append(wall_seconds(*command))
    count = len(daemon.json("annotate", "lengthy", "-p", pid)["instructions"])
    perf, perf_user, cold, warm = map(median, (perf, perf_user, cold, warm))
    show(f"perf annotate, {count} instructions", f"{perf * 1e3:.0f} ms")
    show("  of a recording without a sample in the kernel", f"{perf_user * 1e3:.0f} ms")
    for when, seconds, target in [("the first time", cold, "3"), ("again", warm, "15")]:
        show(f"profctl annotate, {when}", f"{seconds * 1e3:.1f} ms")
        show("  times faster", f"{perf / seconds:.1f}", target)
        show("    than perf without the kernel", f"{perf_user / seconds:.1f}")


def symbols(programs):
    """Two runs with a few hundred samples each, of programs with few symbols and with many."""
    def heap(*command):
        with Daemon(programs) as daemon:
            child = daemon.scope.start(*command)
            child.wait_for_cpu(2)
            child.stop()
            daemon.json("report", "--children")
            mapped = daemon.json("status")["binaries"]["mapped_bytes"]
            return memory_bytes(daemon.pid)["heap"], mapped

    few, _ = heap(programs.compile("burn.c"), 60)
    compiling = ["sh", "-c", "exec clang -cc1 -O2 -emit-obj -o /dev/null -x c \"$0\"",
                 programs.directory / "many.c"]
    compiling[-1].write_text("".join(
        f"int f{n}(int *p) {{ int s = 0; for (int i = 0; i < *p; i++) s += p[i]*{n}; return s; }}\n"
        for n in range(5000)))
    for name, command in [("node", ["node", *workloads.NODE[2:]]), ("libLLVM", compiling)]:
        many, mapped = heap(*command)
        show(f"More heap after a report on {name} ({mapped / MB:.0f} MB of tables mapped)",
             f"{(many - few) / MB:.1f} MB", "none for symbols")


def run(programs):
    with Daemon(programs, "-e", "cpu-clock", "-F", 10000) as daemon:
        children(programs, daemon)
        annotate(programs, daemon)
        large_build(programs, daemon)
    symbols(programs)
