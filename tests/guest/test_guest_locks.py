"""Lock waits on Debian's kernels, which have what the host may lack: modules and data symbols."""

import json

import pytest

from contention import WORKLOADS, by_type, function_of, functions_of
from machine import wait_until


@pytest.fixture(scope="module")
def profd(guest):
    with guest.profd("-e", "cpu-clock,off-cpu") as daemon:
        assert daemon.json("status")["waits"] == {"locks": True, "futexes": True, "off_cpu": True}
        yield daemon


@pytest.fixture(scope="module")
def contend(guest, programs):
    return guest.copy(programs.compile("contend.c"))


def provoke(profd, command, *options, enough=bool):
    """Runs the command until `profctl lock OPTIONS` has enough entries, and returns those."""
    def entries():
        profd.guest.run(command)
        found = profd.json("lock", *options)["entries"]
        return enough(found) and found
    return wait_until(entries, f"waits from {command}")


@pytest.mark.parametrize("workload", WORKLOADS)
def test_each_type(profd, contend, workload):
    wanted = set(WORKLOADS[workload])
    entries = provoke(profd, [contend, workload, 0.2], "-Y", ",".join(wanted), "--comm", "contend",
                      enough=lambda found: len(by_type(found)) >= len(wanted))
    assert set(by_type(entries)) == wanted
    assert not [entry["caller"] for entry in entries
                for word in ("bpf_trace", "slowpath", "do_syscall") if word in entry["caller"]]


@pytest.mark.kernels("6.1")
def test_rtmutex(guest, profd, contend):
    guest.modprobe("i2c-dev")
    guest.modprobe("i2c-stub", "chip_addr=0x50")
    bus = guest.run("grep -l stub /sys/class/i2c-dev/*/name").stdout.split("/")[-2]
    entries = provoke(profd, f"I2C_DEVICE=/dev/{bus} {contend} rtmutex 0.3", "-Y", "rt-mutex", "-v")
    assert set(by_type(entries)) == {"rtmutex"}
    assert "i2c_" in entries[0]["caller"]


def test_a_kernel_global_is_named(guest, profd, contend):
    top = provoke(profd, [contend, "pcpu-sem", 0.2], "-l", "-Y", "pcpu-sem", "-L", "file_rwsem")[0]
    assert top["lock"] == "file_rwsem"
    assert top["address"] == guest.run("grep -w file_rwsem /proc/kallsyms").stdout.split()[0]


@pytest.mark.kernels("6.1")
@pytest.mark.parametrize("name, workload", [
    ("mmap_lock", "mmap_lock"), ("rq_lock", "futex"), ("siglock", "siglock"),
    ("zone_lock", "zone_lock")])
def test_locks_are_known_by_their_structures(profd, contend, name, workload):
    entries = provoke(profd, [contend, workload, 0.3], "-l", "-L", name)
    assert {entry["lock"] for entry in entries} == {name}
    if name == "rq_lock":
        assert len({entry["address"] for entry in entries}) <= 4


def test_an_interrupts_wait_belongs_to_no_task(profd, contend):
    handlers = provoke(profd, [contend, "futex", 0.3, 8, 100], "-t", "-v", "-S", "__sysvec_")
    assert [(entry["comm"], entry["tid"]) for entry in handlers] == [("[irq]", -1)]
    assert handlers[0]["stacks"][0]["frames"][-1]["symbol"] == "[irq]"
    assert profd.json("lock", "-S", "__x64_sys_futex", "--comm", "contend")["entries"]


def test_futexes_and_off_cpu_time(guest, profd, programs):
    waiter = guest.copy(programs.compile("waiter.c"))
    truth = json.loads(guest.run([waiter, "locks", 20]).stdout)

    def named():
        return profd.profctl("lock", "-L", "ledger_mutex", check=False).returncode == 0
    wait_until(named, "the program's symbols")
    entries = profd.json("lock", "-Y", "futex", "-L", "ledger_mutex", "-v")["entries"]
    assert function_of(entries[0]["caller"]) == "post_entry"
    assert "take_locks" in functions_of(entries[0]["stacks"][0])
    assert by_type(entries)["futex"] == truth["post_entry"]["sleeps"]
    asleep = profd.json("report", "-e", "off-cpu", "-p", truth["pid"], "--symbols", "hold_locks")
    assert asleep["period"] >= 0.9 * 20 * 40e6
