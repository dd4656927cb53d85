"""An ordinary user sees their own processes, and nothing of anybody else's."""

import grp
import json
import os
import shutil
from types import SimpleNamespace

import pytest

from harness import ALICE, BOB, wait_for
from interface import Interface

CAROL = 61003  # runs nothing
GROUP = grp.getgrnam("daemon")
EVERY_KEY = ["comm", "pid", "tid", "dso", "sym", "srcline", "cpu", "uid", "cmdline"]
QUERIES = [
    ("Status", {}),
    ("Report", {"sort": EVERY_KEY, "children": True, "graph": "caller", "inline": True}),
    ("Report", {"event": "off-cpu"}),
    ("Annotate", {}),
    ("Stacks", {"addresses": True, "inline": True, "labels": ["comm", "pid", "uid", "cmdline"]}),
    ("Stacks", {"event": "lock"}),
    ("Locks", {"stacks": True, "histogram": True}),
    ("Locks", {"by_thread": True}),
    ("Locks", {"by_owner": True}),
    ("Locks", {"by_lock": True}),
    ("Waits", {"sort": ["reason", "sym", "cmdline", "waker", "waker-sym"], "graph": "caller"}),
    ("Locks", {"holders": True, "stacks": True}),
    ("Waits", {"now": True}),
    ("Stacks", {"event": "wall"}),
    ("Memory", {"sort": ["sym", "cmdline"], "graph": "caller"}),
    ("Stacks", {"event": "memory-size", "labels": ["comm", "cmdline"]}),
    ("Diff", {}),
    ("Diff", {"locks": True}),
    ("Timeline", {}),
    ("Explain", {}),
    ("List", {}),
]


@pytest.fixture(scope="module")
def machine(start_module_daemon, programs):
    """Alice and Bob have each run programs; everything of Bob's has "secret" in its name."""
    daemon = start_module_daemon("-F", 997, "-e", "cpu-clock,off-cpu", "--count", "page-faults",
                                 "--access-group", GROUP.gr_name)

    def burn(name, uid, *arguments):
        program = programs.compile("burn.c", f"-DNAME={name}_work", name=name)
        return daemon.scope.run(program, 0.25, *arguments, uid=uid)

    alice = burn("alice", ALICE)
    bob = burn("secret", BOB)
    private = burn("undumpable", ALICE, "private")
    setuid = shutil.copy(programs.compile("burn.c", "-DNAME=setuid_work"),
                         daemon.directory / "setuid")
    os.chown(setuid, BOB, BOB)
    os.chmod(setuid, 0o4755)
    daemon.scope.run(setuid, 0.25, uid=ALICE)
    damaged = programs.compile("burn.c", name="secret-damaged")
    with open(damaged, "r+b") as file:
        file.seek(0x28)
        file.write(b"\xff" * 4)
    daemon.scope.run(damaged, 0.1, uid=BOB)
    locker = daemon.scope.start(programs.compile("contend.c", name="secret-locks"), "mutex", 300,
                                uid=BOB)
    wait_for(lambda: daemon.call("Locks", uids=[BOB], types=["mutex"])["entries"], "Bob's waits")
    locker.stop()
    return SimpleNamespace(daemon=daemon, alice=alice, bob=bob, private=private)


def test_a_user_sees_all_of_their_own_process(machine):
    own = machine.daemon.json("report", "-p", machine.alice.pid, uid=ALICE)
    as_root = machine.daemon.json("report", "-p", machine.alice.pid)
    assert own["entries"][0]["symbol"] == "alice_work"
    assert own["entries"][0] == as_root["entries"][0]
    assert own["lost"] is None and as_root["lost"] is not None
    assert machine.daemon.json("annotate", "alice_work", uid=ALICE)["instructions"]


@pytest.mark.parametrize("method, parameters", QUERIES)
def test_no_method_names_anything_of_another_user(machine, method, parameters):
    assert "secret" not in json.dumps(machine.daemon.call(method, uid=ALICE, **parameters))


@pytest.mark.parametrize("method, parameters", QUERIES)
def test_a_user_who_ran_nothing_gets_no_totals(machine, method, parameters):
    reply = machine.daemon.call(method, uid=CAROL, **parameters)
    told = {key: reply[key] for key in (
        "samples", "period", "cpu_time", "lost", "taken", "truncated", "unresolved", "entries",
        "entry_count", "stacks", "frames", "files", "instructions", "totals", "missed", "unwind",
        "memory_bytes", "rate", "base_rate", "processes", "process_count",
        "kills") if reply.get(key)}
    assert told == {}
    assert not any(step["samples"] for step in reply.get("steps", []))


def test_root_does_see_those_names(machine):
    for method in ("Status", "Report", "Stacks", "Timeline"):
        assert "secret" in json.dumps(machine.daemon.call(method)), method


def test_totals_are_of_own_samples_alone(machine):
    report = machine.daemon.call("Report", uid=ALICE, sort=["uid"])
    assert [entry["uid"] for entry in report["entries"]] == [ALICE]
    assert report["samples"] == report["entries"][0]["self_samples"]
    assert machine.daemon.call("Status", uid=ALICE)["samples"] == report["samples"]


def test_filters_and_errors_do_not_tell_what_exists(machine):
    def outcome(command, *arguments):
        result = machine.daemon.profctl("--json", command, *arguments, uid=ALICE, check=False)
        reply = json.loads(result.stdout) if result.returncode == 0 else {}
        words = f"{reply.get('notes')} {result.stderr}".replace(str(arguments[-1]), "")
        return result.returncode, reply.get("samples"), words

    for option, bobs, nobodys in [
        ("-p", machine.bob.pid, 4194000), ("--tid", machine.bob.pid, 4194000),
        ("--tree", machine.bob.pid, 4194000), ("--uid", BOB, CAROL),
        ("--comm", "secret", "secrex"), ("--dsos", "secret", "secrex"),
        ("--symbols", "secret_work", "secrez_work"),
    ]:
        assert machine.daemon.json("report", option, bobs)["samples"] > 0
        assert outcome("report", option, bobs) == outcome("report", option, nobodys), option
        assert not outcome("report", option, bobs)[1]
    assert outcome("annotate", "secret_work") == outcome("annotate", "secrez_work")
    assert outcome("annotate", "secret_work")[0] != 0


@pytest.mark.parametrize("symbol", ["undumpable_work", "setuid_work"])
@pytest.mark.parametrize("uid", [ALICE, BOB])
def test_setuid_and_undumpable_processes_are_nobodys(machine, symbol, uid):
    assert symbol in json.dumps(machine.daemon.call("Report"))
    assert symbol not in json.dumps(machine.daemon.call("Report", uid=uid))


@pytest.mark.parametrize("method", ["Counters", "Stat"])
def test_machine_wide_counts_are_refused(machine, method):
    with machine.daemon.connect(ALICE) as client:
        assert client.call(method)["error"] == "io.profd.Query.PermissionDenied"


def test_the_access_group_sees_the_machine_but_no_kernel_address(machine):
    def as_member(*arguments):
        return machine.daemon.json(*arguments, uid=CAROL, groups=[GROUP.gr_gid])

    def addresses(reply):
        return {int(entry["address"], 16) for entry in reply["entries"]} - {0}

    assert as_member("report", "--uid", BOB)["entries"] == \
        machine.daemon.json("report", "--uid", BOB)["entries"]
    true = addresses(machine.daemon.json("lock", "-l", "--uid", BOB))
    hashed = addresses(as_member("lock", "-l", "--uid", BOB))
    assert true and len(hashed) == len(true) and not hashed & true


def test_the_state_directory_is_closed(machine):
    assert machine.daemon.state_dir.stat().st_mode & 0o777 == 0o700


@pytest.fixture
def interface(machine):
    with machine.daemon.connect() as client:
        return Interface(client.call("org.varlink.service.GetInterfaceDescription",
                                     interface="io.profd.Query")["parameters"]["description"])


def test_two_users_go_through_every_method_and_find_nothing_of_each_other(machine, interface,
                                                                          programs):
    daemon, names = machine.daemon, {ALICE: "alice", BOB: "secret"}
    calls = [("Record", {}), ("DebugFiles", {}), *QUERIES, ("Counters", {}), ("Stat", {}),
             ("Record", {"stop": True}), ("Report", {"session": True, "sort": EVERY_KEY}),
             ("DebugFiles", {})]
    assert {method for method, _ in calls} == set(interface.methods)
    running = [daemon.scope.start(programs.compile("burn.c", f"-DNAME={name}_work", name=name),
                                  300, uid=uid) for uid, name in names.items()]
    for uid, other in (ALICE, BOB), (BOB, ALICE):
        with daemon.connect(uid) as client:
            replies = [client.call(method, **parameters) for method, parameters in calls]
        assert [reply.get("error") for reply in replies].count(None) == len(calls) - 2
        told = json.dumps(replies)
        assert f"{names[uid]}_work" in told and names[other] not in told
    for child in running:
        child.stop()


@pytest.mark.parametrize("uid", [None, BOB])
def test_replies_are_as_the_interface_describes(machine, interface, uid):
    violations = set()
    for method, parameters in QUERIES + ([] if uid else [("Counters", {}), ("Stat", {})]):
        reply = machine.daemon.call(method, uid=uid, **parameters)
        violations |= interface.violations(reply, interface.methods[method][1], method)
    assert violations == set()


def test_every_described_parameter_is_taken(machine, interface):
    with machine.daemon.connect() as client:
        for method, (parameters, _) in interface.methods.items():
            reply = client.call(method, **dict.fromkeys(parameters))
            assert not reply.get("error", "").startswith("org.varlink"), (method, reply)
