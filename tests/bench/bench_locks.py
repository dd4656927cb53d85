"""What wait tracing costs the programs that wait most, against the same daemon with --no-locks."""

import os
import re
import statistics

from harness import Daemon, Scope

ROUNDS = 7
SECONDS = 2
BASELINE = "no locks"
SETUPS = {BASELINE: ["--no-locks"], "locks": [], "with off-cpu": ["-e", "cpu-clock,off-cpu"]}


def contend_rate(scope, program, workload):
    threads = min(len(os.sched_getaffinity(0)), 4)
    output = scope.run(program, workload, SECONDS, threads).output()
    operations, seconds = output.split()[-2:]
    return int(operations) / float(seconds)


def messaging_rate(scope):
    output = scope.run("perf", "bench", "sched", "messaging", "-g", 10, "-l", 100).output()
    return 1 / float(re.search(r"Total time: ([\d.]+)", output)[1])


def measure(programs, workloads):
    """Set-ups take turns, and each is compared within its round, so that drift cancels out."""
    rates = {(workload, setup): [] for workload in workloads for setup in SETUPS}
    with Scope() as scope:
        for turn in range(ROUNDS):
            for setup in list(SETUPS)[::1 if turn % 2 else -1]:
                with Daemon(programs, *SETUPS[setup], scope=scope):
                    for workload, (rate, _) in workloads.items():
                        rates[workload, setup].append(rate(scope))
    return rates


def run(programs):
    contend = programs.compile("contend.c")
    workloads = {
        "hot kernel mutex": (lambda scope: contend_rate(scope, contend, "mutex"), 0.88),
        "sched messaging": (messaging_rate, 0.97),
        "hot pthread mutex": (lambda scope: contend_rate(scope, contend, "futex"), None),
    }
    rates = measure(programs, workloads)
    for (workload, setup), values in rates.items():
        line = f"{workload:18} {setup:13} {statistics.median(values):12,.3f}/s"
        if setup != BASELINE:
            ratios = [value / base for value, base in zip(values, rates[workload, BASELINE])]
            ratio, target = statistics.median(ratios), setup == "locks" and workloads[workload][1]
            line += f"  ratio {ratio:.3f} ({min(ratios):.3f} to {max(ratios):.3f})"
            if target:
                line += f", target {target}: {'met' if ratio >= target else 'MISSED'}"
        print(line)
