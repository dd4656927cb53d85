"""annotate of a 12,000-instruction function, against perf annotate on the same workload."""

import shutil
import statistics
import subprocess
import sys
import time

from harness import Daemon, Programs, Scope, open_directory

ROUNDS = 7
STATEMENTS = 2000
TARGETS = {"cold": 3, "warm": 10}


def write_workload(path):
    statements = "".join(f"    if (state & {1 << number % 29}) state = state * 5 + {number};\n"
                         for number in range(STATEMENTS))
    path.write_text("#include <time.h>\nvolatile unsigned state = 1;\n"
                    f"__attribute__((noinline)) void large(void) {{\n{statements}}}\n"
                    "int main(void) { while (clock() < 3 * CLOCKS_PER_SEC) large(); }\n")


def seconds(*command, **options):
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                   **options)
    return time.perf_counter() - start


def measure(directory):
    """Cold is a daemon's first query, with an empty cache when the workload began."""
    programs, recording = Programs(directory), directory / "perf.data"
    write_workload(directory / "large.c")
    program = programs.compile(directory / "large.c")
    times = {"perf": [], "cold": [], "warm": []}
    seconds("perf", "record", "-N", "-e", "cpu-clock", "-F", "997", "-o", recording, program)

    for _ in range(ROUNDS):
        times["perf"].append(seconds("perf", "annotate", "--stdio", "-i", recording, "large"))
        with Scope() as scope, Daemon(programs, "-F", 997, scope=scope) as daemon:
            scope.run(program)
            for kind in ("cold", "warm", "warm", "warm"):
                times[kind].append(seconds(programs.profctl, "--socket", daemon.socket, "annotate",
                                           "large"))
            count = len(daemon.json("annotate", "large")["instructions"])
    return count, {kind: statistics.median(values) for kind, values in times.items()}


def run():
    """Prints median times and ratios. Returns whether the targets were met."""
    directory = open_directory()
    try:
        count, times = measure(directory)
    finally:
        shutil.rmtree(directory)

    print(f"annotate of {count:,} instructions: perf {times['perf'] * 1000:.0f} ms")
    for kind, target in TARGETS.items():
        print(f"  {kind}: {times[kind] * 1000:.1f} ms, {times['perf'] / times[kind]:.1f} times "
              f"faster (target {target})")
    return all(times["perf"] / times[kind] >= target for kind, target in TARGETS.items())


if __name__ == "__main__":
    sys.exit(not run())
