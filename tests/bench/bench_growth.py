"""Whether the daemon's time and memory grow faster than the work, when that is ten times more."""

import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import jdks
from harness import Daemon, Programs, open_directory
from meters import MB, bpf_seconds, bpf_statistics, cpu_seconds, memory_bytes, show, wall_seconds

USUAL = 200
METHODS_PER_CLASS = 100
Workload = Callable[[Programs, int], list[object]]


def members(kind: str) -> Workload:
    return lambda programs, count: [programs.compile(Path(__file__).with_name("members.c")), kind,
                                    count]


def python_functions(programs: Programs, count: int) -> list[object]:
    """Each runs for 10 ms, and so has about one sample."""
    return ["/usr/bin/python3", "-c", f"""
import time
functions = {{"clock": time.thread_time}}
for number in range({count}):
    exec(f"def f{{number}}(end):\\n while clock() < end: sum(range(500))", functions)
for number in range({count}):
    functions[f"f{{number}}"](time.thread_time() + 0.01)
"""]


def java_methods(programs: Programs, count: int) -> list[object]:
    """Each runs for 10 ms, and is compiled within the first."""
    directory = open_directory(programs.directory)
    methods = "".join(f"""
        static long m{number}(long x) {{ for (int i = 0; i < 200; i++) x = x * 31 ^ i; return x; }}
        static void r{number}() {{
            for (long end = System.nanoTime() + 10_000_000; System.nanoTime() < end;)
                Many.sum = m{number}(Many.sum);
        }}""" for number in range(METHODS_PER_CLASS))
    calls = "".join(f"r{number}();" for number in range(METHODS_PER_CLASS))
    classes = range(count // METHODS_PER_CLASS)
    (directory / "Many.java").write_text(
        "".join(f"class C{n} {{ {methods} static void run() {{ {calls} }} }}" for n in classes) +
        "class Many { static long sum; public static void main(String[] arguments) {" +
        "".join(f"C{n}.run();" for n in classes) + "} }")
    subprocess.run([jdks.tool("25", "javac"), directory / "Many.java"], check=True)
    return [jdks.tool("25"), *jdks.MODEST, "-cp", directory, "Many"]


def measure(programs: Programs, workload: Workload, count: int) -> tuple[float, float, float]:
    """profd's CPU seconds, its growth in bytes, and the seconds of a report with callers."""
    def spent() -> float:
        daemon.call("Status")
        return cpu_seconds(daemon.pid) + sum(bpf_seconds(daemon.pid))

    def size() -> int:
        return sum(size for kind, size in memory_bytes(daemon.pid).items() if kind != "readers")

    command = workload(programs, count)
    with Daemon(programs) as daemon, bpf_statistics():
        # What it costs to read the program's files does not depend on the work.
        warm_up = daemon.scope.start(*command)
        time.sleep(1.5)
        warm_up.stop()
        daemon.call("Report", children=True)
        seconds, first = spent(), size()
        child, most = daemon.scope.start(*command), first
        while child.poll() is None:
            most = max(most, size())
            time.sleep(0.5)
        seconds = spent() - seconds
        return seconds, most - first, wall_seconds(programs.profctl, "--socket", daemon.socket,
                                                   "report", "--children", "-s", "tid,sym")


def run(programs: Programs) -> None:
    for name, workload in (("processes", members("processes")), ("threads", members("threads")),
                           ("Python functions", python_functions),
                           ("compiled methods", java_methods)):
        usual, large = (measure(programs, workload, count) for count in (USUAL, 10 * USUAL))
        show(f"CPU time with {10 * USUAL} {name}, {large[0]:.2f} s, against {USUAL}",
             f"{large[0] / usual[0]:.1f}", "10")
        show(f"  a report, {large[2] * 1e3:.0f} ms", f"{large[2] / usual[2]:.1f}", "10")
        show(f"  growth of memory with {USUAL}, and with {10 * USUAL}",
             f"{usual[1] / MB:.1f}, {large[1] / MB:.1f} MB")
