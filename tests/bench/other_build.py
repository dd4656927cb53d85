"""A sample's cost beside that in another build, whose folder is PROFD_BENCH_OTHER_BUILD."""

import contextlib
import os
import subprocess
import time
from pathlib import Path
from statistics import median

from harness import Daemon, Programs, open_directory
from meters import bpf_seconds, bpf_statistics, cpu_seconds, show

ROUNDS = int(os.environ.get("PROFD_BENCH_ROUNDS", 7))
WARM_UP_SECONDS = 13  # the first window of history, which reads symbols
SECONDS = 20


def only_sampling(programs):
    usage = subprocess.check_output([programs.profd, "--help"], text=True)
    return Daemon(programs, "-e", "cpu-clock",
                  *(word for word in ("--no-locks", "--no-waits", "--no-memory") if word in usage))


def spent(daemon):
    return daemon.call("Status")["samples"], cpu_seconds(daemon.pid) + bpf_seconds(daemon.pid)[0]


def one_round(builds, workload):
    """Microseconds a sample in each build. Their workloads swap CPUs, which may differ in speed."""
    cpus = sorted(os.sched_getaffinity(0))
    with contextlib.ExitStack() as stack:
        daemons = [stack.enter_context(only_sampling(programs)) for programs in builds]
        children = [daemon.scope.start(*workload) for daemon in daemons]
        time.sleep(WARM_UP_SECONDS)
        before = list(map(spent, daemons))
        for turn in range(4):
            for position, child in enumerate(children):
                os.sched_setaffinity(child.pid, {cpus[(position + turn) % len(cpus[:2])]})
            time.sleep(SECONDS / 4)
        return [(end[1] - begin[1]) / (end[0] - begin[0]) * 1e6
                for begin, end in zip(before, map(spent, daemons))]


def compare(programs, name, workload):
    """Each round starts both anew, in turns, since the phase of their timers matters."""
    if "PROFD_BENCH_OTHER_BUILD" not in os.environ:
        return show(f"A sample of {name} against another build", "needs PROFD_BENCH_OTHER_BUILD")
    other = Programs(open_directory(programs.directory),
                     Path(os.environ["PROFD_BENCH_OTHER_BUILD"]))
    with bpf_statistics():
        rounds = [one_round([programs, other][::order], workload)[::order]
                  for order in ([1, -1] * ROUNDS)[:ROUNDS]]
    ratios = sorted(ours / theirs for ours, theirs in rounds)
    ours, theirs = map(median, zip(*rounds))
    show(f"A sample of {name} against another build: {ours:.1f} and {theirs:.1f} us",
         f"{median(ratios):.2f}", "1.10")
    show("  the lowest and the highest round", f"{ratios[0]:.2f}, {ratios[-1]:.2f}")
