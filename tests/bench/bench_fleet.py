"""The bytes that a host sends to a fleet's servers, which profd-deploy(7) sizes them from."""

from exporters import Exporter
from harness import SOURCE, Daemon, wait_for
from meters import show
from pprof_file import Profile
from workloads import NODE, PYTHON

# A profile's size follows its number of samples, so ten times the rate stands in for the minute.
RATE = 990
SAMPLES = 99 * 60
COMPILER = ["sh", "-c",
            f"while :; do gcc -O2 -D_GNU_SOURCE -I{SOURCE} -S {SOURCE}/common/*.c; done"]


def run(programs):
    with Daemon(programs, "-F", RATE, "-e", "cpu-clock") as daemon, \
            Exporter(programs, daemon.socket, "--no-auth") as exporter:
        for name, command in [("python3", PYTHON), ("node", NODE), ("gcc", COMPILER)]:
            child = daemon.scope.start(*command)
            wait_for(lambda: daemon.json("report", "-s", "comm", "--tree", child.pid)["samples"]
                     >= SAMPLES, f"samples of {name}", interval=0.2)
            child.stop()
            _, body = exporter.get(f"/debug/pprof/profile?since=1h&tree={child.pid}")
            profile = Profile(body)
            show(f"{name}: a busy core's minute, gzipped ({profile.count()} samples)",
                 f"{len(body) / 1e3:.0f} kB")
            show(f"{name}: uncompressed ({len(profile.samples)} stacks)",
                 f"{profile.size / 1e3:.0f} kB")
        show(f"a scrape of /metrics ({len(exporter.metrics())} series)",
             f"{len(exporter.get('/metrics')[1])} B")
