"""The memory that a further CPU adds: profd on two emulated machines, with every CPU busy."""

import json
import sys
import tempfile
import time
from pathlib import Path

from harness import SOURCE, wait_for
from meters import MB, show

FEW, MANY = 4, 8
SECONDS = 30
METER = (f"import json, sys; sys.path.append({str(SOURCE / 'tests/bench')!r}); import meters; "
         "print(json.dumps(meters.memory_bytes(int(sys.argv[1]))))")


def memory_with(cpus, programs):
    sys.path.append(str(SOURCE / "tests/guest"))
    from machine import Guest

    with tempfile.TemporaryDirectory() as directory:
        # Linux 6.1 does not say how much memory a BPF ring takes.
        guest = Guest("6.12", Path(directory), cpus=cpus)
        try:
            shapes = guest.copy(programs.compile("shapes.c"))
            daemon = guest.profd()
            busy = [guest.spawn([shapes, "deep", 10**7, 20]) for _ in range(cpus)]
            time.sleep(SECONDS)
            assert daemon.json("status")["workers"] == cpus
            # A reader comes with a file, not with a CPU, and a slow guest may still have one.
            children = ["sh", "-c", f"cat /proc/{daemon.pid}/task/*/children; true"]
            wait_for(lambda: not guest.run(children).stdout, "the readers to exit", interval=1)
            guest.run(["kill", "-STOP", daemon.pid, *(process.pid for process in busy)])
            return json.loads(guest.run([sys.executable, "-I", "-c", METER, daemon.pid]).stdout)
        finally:
            guest.close()


def run(programs):
    few, many = (memory_with(cpus, programs) for cpus in (FEW, MANY))
    added = {kind: (many[kind] - few[kind]) / (MANY - FEW) / MB for kind in few}
    show(f"Memory for each CPU from {FEW} to {MANY}", f"{sum(added.values()):.2f} MB", "1 MB")
    for kind, size in added.items():
        show(f"  {kind}", f"{size:.2f} MB")
