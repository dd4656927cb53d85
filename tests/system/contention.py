"""What the tests of kernel locks share, on the host and in the guest."""

import collections
import re

# A workload of programs/contend.c, and the types that it provokes.
WORKLOADS = {
    "spinlock": ["spinlock"],
    "mutex": ["mutex"],
    "rwsem:W": ["rwsem:W"],
    "rwsem:R": ["rwsem:R"],
    "rwlock": ["rwlock:R", "rwlock:W"],
    "pcpu-sem": ["pcpu-sem:R", "pcpu-sem:W"],
}

TYPE_OF_FLAGS = {
    "": "semaphore", "SPIN": "spinlock", "SPIN|READ": "rwlock:R", "SPIN|WRITE": "rwlock:W",
    "READ": "rwsem:R", "WRITE": "rwsem:W", "RT": "rtmutex", "READ|PERCPU": "pcpu-sem:R",
    "WRITE|PERCPU": "pcpu-sem:W", "MUTEX": "mutex", "SPIN|MUTEX": "mutex",
}

PERF_SCRIPT = ["perf", "script", "--hide-call-graph", "--fields", "tid,trace", "--input"]


def count_pairs(script):
    """Begin and end pairs by type, in the output of PERF_SCRIPT. The last begin has the type."""
    pairs, begun = collections.Counter(), {}
    for tid, lock, key, value in re.findall(r"(\d+) +(0x\w+) \((flags|ret)=(.*)\)", script):
        if key == "flags":
            begun[tid, lock] = TYPE_OF_FLAGS[value]
        elif (tid, lock) in begun:
            pairs[begun.pop((tid, lock))] += 1
    return pairs


def by_type(entries, field="contended"):
    sums = collections.Counter()
    for entry in entries:
        sums[entry["type"]] += entry[field]
    return sums


def function_of(place):
    """"f.constprop.0+0x10" is in f."""
    return re.split(r"[.+]", place)[0]


def functions_of(stack):
    return [function_of(frame["symbol"]) for frame in stack["frames"]]
