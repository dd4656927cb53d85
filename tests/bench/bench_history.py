"""History's size and speed. Real stacks and waits are recorded, and replayed at 99 Hz."""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from harness import BUILD, SOURCE, Daemon, open_directory
from postgres import postgres

RECORDED_SAMPLES = 360_000  # an hour of one busy CPU, so that this hour repeats none
ROUNDS = 11
MIB = 1 << 20

PYTHON = """
import ast, difflib, glob, json, re, sqlite3
for path in sorted(glob.glob(ast.__file__.replace("ast.py", "[a-f]*.py"))):
    text = open(path, errors="replace").read()
    words = json.loads(json.dumps(re.findall(r"\\w+", ast.dump(ast.parse(text)))))
    difflib.SequenceMatcher(None, words[:800], words[400:1200]).ratio()
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE words (word)")
    database.executemany("INSERT INTO words VALUES (?)", zip(words))
    database.execute("SELECT word, count(*) FROM words GROUP BY word").fetchall()
"""
NODE = """
const all = Array.from({length: 30000}, (_, i) => ({id: i, name: "n" + i * 7919 % 1000}));
for (let i = 0; i < 15; i++)
    JSON.parse(JSON.stringify(all)).sort((a, b) => a.name.localeCompare(b.name));
"""
PERL = "my %seen; $seen{join '-', split //, $_ * 31 % 100003}++ for 1 .. 600000"
WORKLOADS = [
    ["gcc", "-O2", "-D_GNU_SOURCE", "-I", SOURCE, "-c", *sorted(SOURCE.glob("daemon/store/*.c"))],
    [sys.executable, "-c", PYTHON],
    ["node", "-e", NODE],
    ["perl", "-e", PERL],
    ["sh", "-c", "tar -cf - /usr/include/linux 2>&1 | gzip | sha256sum"],
    ["sh", "-c", "find /usr/include -name '*.h' | head -4000 | xargs cat | sort | wc"],
]


def record(programs, state_dir):
    workloads = [command for command in WORKLOADS if shutil.which(command[0])]
    with Daemon(programs, "-F", 9973, state_dir=state_dir) as daemon, \
            postgres(daemon.scope) as database:
        workloads.append(database.command("pgbench", "-n", "-c", 8, "-t", 200))
        while daemon.json("status")["samples"] < RECORDED_SAMPLES:
            for child in [daemon.scope.start(*command) for command in workloads]:
                child.wait()


def tool(*arguments):
    return json.loads(subprocess.run([BUILD / "tests/tool_history", *map(str, arguments)],
                                     check=True, stdout=subprocess.PIPE).stdout)


def replay(source, cpus, minutes):
    target = source.with_name(f"{cpus}-cpus-{minutes}-minutes")
    result = tool("replay", source, target, cpus, minutes)
    shutil.copytree(source / "cache", target / "cache")
    return target, result


def store_bytes(state_dir):
    return (state_dir / "history.db").stat().st_size


def status_bytes(pid, field):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) << 10 for line in lines if line.startswith(field))


def query_cost(daemon, end_ns, minutes, *command, rounds=ROUNDS):
    """The median time of a profctl run, and the daemon's peak memory above its resting size."""
    span = ("--since", f"@{end_ns // 10**9 - minutes * 60}", "--until", f"@{end_ns // 10**9}")
    Path(f"/proc/{daemon.pid}/clear_refs").write_text("5")
    resting, times = status_bytes(daemon.pid, "VmRSS"), []
    for _ in range(rounds):
        start = time.perf_counter()
        daemon.profctl(*command, *span)
        times.append(time.perf_counter() - start)
    return statistics.median(times), max(status_bytes(daemon.pid, "VmHWM") - resting, 1)


def fortnight_bytes(state_dir, hours):
    """Projects 14 days from the newest 4 hours as they are, and from whole hours rolled up."""
    def sizes(condition):
        with closing(sqlite3.connect(state_dir / "history.db")) as database:
            return [size for size, in database.execute(
                f"SELECT sum(size) FROM blocks WHERE {condition} "
                "GROUP BY start_ns / 3600000000000 ORDER BY start_ns / 3600000000000")]
    recent = sum(sizes("start_ns >= (SELECT max(end_ns) FROM blocks) - 4 * 3600000000000"))
    tool("age", state_dir)
    rolled = statistics.median(sizes("level = 3")[1:hours])
    return recent + (14 * 24 - 4) * rolled


def verdict(label, value, limit, unit):
    print(f"  {label}: {value:,.1f} {unit} (target: at most {limit:,}; {value / limit:.2f} of it)")
    return value <= limit


def measure_recent(programs, source):
    met = True
    for cpus in (1, 2, 8):
        state_dir, recent = replay(source, cpus, 5)
        with Daemon(programs, state_dir=state_dir) as daemon:
            for command in (("report",), ("report", "-E", "50")):
                seconds, _ = query_cost(daemon, recent["end_ns"], 5, *command)
                met &= verdict(f"{' '.join(command)} over 5 minutes of {cpus} CPUs",
                               seconds * 1000, 50, "ms")
    return met


def measure_day(programs, source, hours):
    state_dir, day = replay(source, 8, hours * 60)
    print(f"  {hours} h of 8 CPUs: {store_bytes(state_dir) / MIB:.0f} MiB")
    print(f"  storing and rolling up: {day['cpu_ns'] / day['samples'] / 1000:.2f} us a sample")
    with Daemon(programs, state_dir=state_dir) as daemon:
        query_cost(daemon, day["end_ns"], 30, "report", rounds=1)
        tenth, whole = (query_cost(daemon, day["end_ns"], minutes, "report")
                        for minutes in (hours * 6, hours * 60))
        seconds = {}
        for command in ("timeline", "report --children", "flamegraph"):
            seconds[command], size = query_cost(daemon, day["end_ns"], hours * 60, *command.split(),
                                                rounds=3)
            print(f"  {command} over {hours} h: {seconds[command]:.2f} s, {size / MIB:.0f} MiB")
    return all([
        *(verdict(f"{command}, against a plain report", seconds[command] / whole[0], 4, "times")
          for command in ("report --children", "flamegraph")),
        verdict(f"report over {hours} h of 8 CPUs", whole[0] * 1000, 1000, "ms"),
        verdict("its time, against a tenth of the data", whole[0] / tenth[0], 10, "times"),
        verdict("its memory, against a tenth of the data", whole[1] / tenth[1], 10, "times"),
        # The binary cache can claim 30% of the default 1G.
        verdict("14 days, projected", fortnight_bytes(state_dir, hours) >> 20, 716, "MiB"),
    ])


def run(programs):
    """Prints sizes, median times and ratios. Returns whether the targets were met."""
    directory = open_directory()
    try:
        source, met = directory / "recorded", True
        record(programs, source)
        print("history, with the stacks of gcc, Python, node, perl, shells and PostgreSQL:")
        for cpus in (1, 8):
            state_dir, hour = replay(source, cpus, 60)
            passes = hour["samples"] / hour["real_samples"]
            met &= verdict(f"an hour of {cpus} busy CPUs ({passes:.1f} passes over the recording)",
                           store_bytes(state_dir) / hour["samples"], 10, "bytes a sample")
        met &= measure_recent(programs, source)
        return measure_day(programs, source, int(os.environ.get("PROFD_BENCH_HOURS", 24))) and met
    finally:
        shutil.rmtree(directory)
