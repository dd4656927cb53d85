"""What wait tracing costs the programs that wait most, against the same daemon without it."""

import math
import os
import random
import re
import signal
from statistics import median

from harness import Daemon, wait_for
from meters import bpf_seconds, bpf_statistics, cpu_seconds, show

# Many short turns: a virtual machine's speed drifts by more than the effect within seconds.
ROUNDS = int(os.environ.get("PROFD_BENCH_ROUNDS", 71))
SECONDS = 0.3
MESSAGING = ("perf", "bench", "sched", "messaging")
BASELINE = "no locks"
# For each, the configuration, and whether it traces locks and off-CPU time.
SETUPS = {BASELINE: ("Locks=no", False, False), "locks": ("", True, False),
          "with off-cpu": ("Event=cpu-clock,off-cpu", True, True)}


def contend_rate(scope, program, workload):
    threads = min(len(os.sched_getaffinity(0)), 4)
    # A CPU that was calm records its next 2,500 waits in full. The lock is to be hot throughout.
    scope.run(program, workload, 0.03, threads)
    output = scope.run(program, workload, SECONDS, threads).output()
    operations, seconds = output.split()[-2:]
    return int(operations) / float(seconds)


def messaging_rate(scope):
    return 1 / float(re.search(r"Total time: ([\d.]+)", scope.run(*MESSAGING).output())[1])


def switch_to(daemon, setup):
    """A reload attaches or detaches the programs, so turns can follow each other closely."""
    config, locks, off_cpu = SETUPS[setup]
    daemon.config.write_text(f"[Profd]\n{config}\n")
    daemon.process.send_signal(signal.SIGHUP)
    wanted = {"locks": locks, "futexes": locks, "off_cpu": off_cpu}
    wait_for(lambda: daemon.call("Status")["waits"] == wanted, f"profd to trace {setup}")


def ratios_to_baseline(daemon, rate, setups):
    """Each set-up is compared within its round, so that the machine's drift cancels out."""
    chance, ratios = random.Random(1), {setup: [] for setup in setups}
    for _ in range(ROUNDS):
        rates = {}
        for setup in chance.sample([BASELINE, *setups], len(setups) + 1):
            switch_to(daemon, setup)
            rates[setup] = rate(daemon.scope)
        for setup in setups:
            ratios[setup].append(rates[setup] / rates[BASELINE])
    return ratios


def summary(ratios):
    """The median, and the ranks that hold the true one with a confidence of 95%."""
    ordered = sorted(ratios)
    outside = max(int((len(ordered) - 1.96 * math.sqrt(len(ordered))) / 2) - 1, 0)
    return f"{median(ordered):.3f} ({ordered[outside]:.2f}-{ordered[-1 - outside]:.2f})"


def messaging_cpu_share(daemon):
    """What tracing adds to profd and its programs, as a share of the workload's own CPU time."""
    def spent():
        return cpu_seconds(daemon.pid) + sum(bpf_seconds(daemon.pid))

    def share(setup):
        switch_to(daemon, setup)
        before = spent()
        workload = daemon.scope.run(*MESSAGING)
        daemon.call("Status")
        return (spent() - before) / workload.cpu_seconds
    with bpf_statistics():
        return median(share("locks") - share(BASELINE) for _ in range(7))


def workloads(programs):
    contend = programs.compile("contend.c")
    return {
        "hot kernel mutex": (lambda scope: contend_rate(scope, contend, "mutex"), "0.88"),
        "sched messaging": (messaging_rate, "0.97"),
        "hot pthread mutex": (lambda scope: contend_rate(scope, contend, "futex"), ""),
    }


def run(programs):
    with Daemon(programs) as daemon:
        for name, (rate, target) in workloads(programs).items():
            ratios = ratios_to_baseline(daemon, rate, ["locks", "with off-cpu"])
            show(f"Throughput of {name}, locks traced", summary(ratios["locks"]), target)
            show("  with off-cpu too", summary(ratios["with off-cpu"]))
        show("CPU time that lock tracing adds to sched messaging",
             f"{messaging_cpu_share(daemon):.1%}")
