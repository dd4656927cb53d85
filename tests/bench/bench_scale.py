"""How cost grows with CPUs and processes, on generated streams."""

import json
import subprocess
import tempfile
from statistics import median

from harness import BUILD
from meters import MB

ROUNDS = 3
# CPUs, processes, seconds. The first two differ only in how many workers share the same samples.
MACHINES = [(1, 1000, 1200), (2, 1000, 600), (8, 1000, 10), (64, 1000, 10), (256, 1000, 10),
            (256, 10_000, 10), (256, 100_000, 10)]


def measure(cpus, processes, seconds):
    with tempfile.TemporaryDirectory() as state:
        result = json.loads(subprocess.check_output(
            [BUILD / "tests/tool_scale", str(cpus), str(processes), str(seconds), state]))
    assert result["samples"] == cpus * seconds * 99, result
    return result


def run():
    print("  CPUs  processes   samples | us a sample: ingest (wall)  report   save |"
          " a process: us  bytes | peak MB")
    for cpus, processes, seconds in MACHINES:
        rounds = [measure(cpus, processes, seconds) for _ in range(ROUNDS)]
        typical = {key: median(result[key] for result in rounds) for key in rounds[0]}
        ingest, wall, report, save = (typical[f"{step}_ns"] / typical["samples"] / 1e3
                                      for step in ("ingest", "ingest_wall", "report", "save"))
        print(f"  {cpus:4}{processes:11}{typical['samples']:10} |{ingest:20.2f} ({wall:.2f})"
              f"{report:8.2f}{save:7.2f} |{typical['processes_ns'] / processes / 1e3:14.1f}"
              f"{typical['processes_bytes'] / processes:7.0f} |{typical['peak_bytes'] / MB:8.0f}",
              flush=True)
