"""Locks and idle threads in other languages and in PostgreSQL, under default settings."""

import collections
import shutil
import subprocess

import pytest

import jdks
from contention import by_type
from harness import PROGRAMS, open_directory, wait_for
from postgres import TOOLS, postgres
from pythons import folded
from toolchains import build_go

pytestmark = pytest.mark.unsanitized


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon()


def shares(entries, key, field="wait_total"):
    total, sums = sum(entry[field] for entry in entries), collections.Counter()
    for entry in entries:
        sums[entry[key]] += entry[field] / total
    return sums


@pytest.fixture(scope="module")
def rust_pool(programs):
    if not shutil.which("rustc"):
        pytest.skip("needs rustc")
    output = open_directory(programs.directory) / "pool"
    subprocess.run(["rustc", "-O", "-o", output, PROGRAMS / "pool.rs"], check=True)
    subprocess.run(["strip", "-o", output.with_name("stripped"), output], check=True)
    return output


@pytest.mark.parametrize("name", ["pool", "stripped"])
def test_rust_has_one_lock_among_its_idle_threads(daemon, rust_pool, name):
    child = daemon.scope.run(rust_pool.with_name(name))
    locks = daemon.json("lock", "-Y", "futex", "-p", child.pid)
    assert locks["entries"][0]["wait_total"] > 0.9 * locks["period"] > 0.3e9
    assert name == "stripped" or locks["entries"][0]["caller"].startswith("pool::bump")
    assert daemon.json("lock", "-Y", "condvar", "-p", child.pid)["period"] > 1.6e9


def test_an_idle_openmp_team_waits_for_no_lock(daemon, programs):
    child = daemon.scope.run(programs.compile("team.c", "-fopenmp"),
                             env={"OMP_WAIT_POLICY": "passive"})
    types = by_type(daemon.json("lock", "-Y", "futex,condvar", "-p", child.pid)["entries"],
                    "wait_total")
    assert types["condvar"] > 0.9e9 and types["futex"] < 0.02 * types["condvar"]


def test_a_lock_that_is_made_of_a_condition_variable_is_a_lock(daemon, programs):
    child = daemon.scope.run(programs.compile("gates.cc", compiler="g++"))
    entries = daemon.json("waits", "--reason", "lock,sleep,idle", "-p", child.pid)["entries"]
    long_waits = [entry for entry in entries if entry["wait_total"] > 0.1e9]
    assert {entry["symbol"]: entry["reason"] for entry in long_waits} == {
        "Gate::lock": "lock", "row_lock": "lock", "hold_lock": "sleep", "wait_for_work": "idle",
        "main": "idle"}


def after_warming_up(daemon, child, enough):
    """Filters for a span after the runtime's frames have begun to show, with seconds of locking."""
    child.wait_for_output("ready")
    wait_for(lambda: enough in daemon.profctl("waits", "--now", "-p", child.pid).stdout,
             "the runtime's frames", interval=0.1)
    since = daemon.json("waits", "-p", child.pid)["until"] // 10**9 + 1
    filters = ("-p", child.pid, "--since", f"@{since}")
    wait_for(lambda: daemon.json("waits", "-p", child.pid)["until"] > (since + 1) * 10**9,
             "a second to pass", interval=0.3)
    child.stop()
    return filters


def test_a_python_lock_is_told_from_queues_and_pools(daemon):
    child = daemon.scope.start("/usr/bin/python3", PROGRAMS / "pool.py")
    filters = after_warming_up(daemon, child, "look_up")
    locks = daemon.json("waits", "--reason", "lock", *filters)
    assert shares(locks["entries"], "symbol")["look_up"] > 0.8 and locks["period"] > 1e9
    assert daemon.json("lock", "-Y", "futex", *filters)["entries"][0]["caller"] == "look_up"
    holders = daemon.json("lock", "--holders", *filters)["entries"]
    assert shares(holders, "holder_symbol")["rebuild"] > 0.7


def test_a_lock_among_python_processes_is_told_from_their_idle_pool(daemon):
    child = daemon.scope.start("/usr/bin/python3", "-uc", """
import multiprocessing, threading, time
lock = multiprocessing.Lock()
def take_turns():
    while True:
        with lock:
            time.sleep(0.02)
        time.sleep(0.002)
with multiprocessing.Pool(3) as pool:
    for _ in range(3):
        threading.Thread(target=take_turns).start()
    print("ready")
    while True:
        pool.apply(time.sleep, [0.01])
""")
    span = after_warming_up(daemon, child, "take_turns")[2:]
    locks = daemon.json("waits", "--reason", "lock", "--tree", child.pid, *span)
    assert shares(locks["entries"], "symbol")["take_turns"] > 0.8 and locks["period"] > 1e9


def test_a_wait_inside_a_system_library_is_its_callers(daemon):
    child = daemon.scope.start("/usr/bin/python3", "-uc", """
import contextlib, sqlite3
def save_order(database):
    with contextlib.suppress(sqlite3.OperationalError):
        database.execute("BEGIN EXCLUSIVE")
holder, waiter = (sqlite3.connect("busy.db", timeout=0.1) for _ in range(2))
holder.execute("BEGIN EXCLUSIVE")
print("ready")
while True:
    save_order(waiter)
""")
    filters = after_warming_up(daemon, child, "save_order")
    assert shares(daemon.json("waits", *filters)["entries"], "symbol")["save_order"] > 0.95
    assert "sqlite3_step" in daemon.profctl("export", "-e", "wall", *filters).stdout


def test_java_locks_are_told_from_pools_and_from_sleep(daemon, programs):
    classes = jdks.compiled(programs.directory, "Pool.java")
    child = daemon.scope.start(jdks.tool("25"), *jdks.MODEST, "-cp", classes, "com.acme.Pool")
    filters = after_warming_up(daemon, child, "com.acme.Pool.useLock")
    for comm, site in ("monitored", "useMonitor"), ("locking", "useLock"):
        entries = daemon.json("waits", "--comm", comm, "--reason", "lock,sleep,idle",
                              *filters)["entries"]
        assert (entries[0]["reason"], entries[0]["symbol"]) == ("lock", f"com.acme.Pool.{site}")
        assert 0.2 < shares(entries, "reason")["sleep"] < 0.5
        assert shares(entries, "reason")["idle"] < 0.05
    # Only its behaviour says that a semaphore is a lock, and that takes some waits to tell.
    top = daemon.json("waits", "--comm", "permitted", "--reason", "lock,idle",
                      *filters)["entries"][0]
    assert (top["reason"], top["symbol"]) == ("lock", "com.acme.Pool.usePermit")
    assert shares(daemon.json("waits", "--comm", "pooled", "--reason", "lock,idle",
                              *filters)["entries"], "reason")["idle"] > 0.95


def test_idle_go_threads_carry_no_goroutines_stack(daemon, programs):
    child = daemon.scope.run(build_go(programs.directory, "newest", ("ticker.go",)))
    blocked = folded(daemon.profctl("export", "-e", "off-cpu", "-p", child.pid).stdout)
    in_goroutines = sum(ns for stack, ns in blocked.items() if "main.handle" in stack)
    assert in_goroutines < 0.02 * blocked.total()
    reply = daemon.json("waits", "-p", child.pid, "--reason", "idle,lock,sleep,other")
    assert shares(reply["entries"], "reason")["idle"] > 0.95
    assert reply["truncated"] < 0.05 * reply["samples"]


@pytest.fixture(scope="module")
def pgbench(daemon):
    """The filters for a run of pgbench, and the wait events that PostgreSQL saw during it."""
    if not TOOLS.exists():
        pytest.skip("needs PostgreSQL 15")
    ask = ("SELECT wait_event_type FROM pg_stat_activity WHERE application_name = 'pgbench';"
           "SELECT FROM pg_sleep(0.01);\n")
    with postgres(daemon.scope) as database:
        with subprocess.Popen(database.command("pgbench", "-n", "-c", 8, "-T", 3),
                              stdout=subprocess.DEVNULL):
            seen = database.run("psql", "-qtA", script=ask * 200).split()
        yield ("--tree", database.pid), collections.Counter(seen)


def test_postgres_agrees_on_its_largest_reason(daemon, pgbench):
    filters, seen = pgbench
    reply = daemon.json("waits", "-s", "cmdline,reason,sym", *filters,
                        "--reason", "lock,disk,network,sleep,other")
    entries = [entry for entry in reply["entries"]
               if "tester" in entry["cmdline"] and entry["symbol"] != "pg_sleep"]
    ours = shares([entry for entry in entries if entry["reason"] != "sleep"], "reason")
    locked = (seen["Lock"] + seen["LWLock"]) / (seen["Lock"] + seen["LWLock"] + seen["IO"])
    assert ours.most_common(1)[0][0] == "lock" and ours["lock"] == pytest.approx(locked, abs=0.15)
    assert ours["disk"] > 0


def test_a_lightweight_lock_is_a_futex_at_its_caller(daemon):
    if not TOOLS.exists():
        pytest.skip("needs PostgreSQL 15")
    with postgres(daemon.scope) as database:
        database.run("pgbench", "-n", "--skip-some-updates", "-c", 8, "-T", 1)
        locks = daemon.json("lock", "-Y", "futex", "--tree", database.pid)
        assert locks["entries"][0]["caller"].startswith("XLogFlush")
        assert daemon.json("lock", "-Y", "condvar", "--tree", database.pid)["period"] < (
            0.05 * locks["period"])


def test_a_backend_goes_by_its_title(daemon, pgbench):
    entries = daemon.json("report", "-s", "cmdline", *pgbench[0])["entries"]
    titles = shares(entries, "cmdline", "self_samples")
    assert sum(part for title, part in titles.items() if title.startswith("postgres: ")) > 0.9
    assert "postgres: tester postgres [local] UPDATE" in titles
