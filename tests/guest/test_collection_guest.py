"""Collection on a whole machine, and on one whose CPUs and limits change under it."""

import subprocess

import pytest

from machine import SOURCE, wait_until

RATE_LIMIT = "/proc/sys/kernel/perf_event_max_sample_rate"
USER = 1000


@pytest.fixture(scope="module")
def shapes(guest, tmp_path_factory):
    program = tmp_path_factory.mktemp("shapes") / "shapes"
    subprocess.run(["cc", "-O2", "-fomit-frame-pointer", "-pthread", "-o", program,
                    SOURCE / "tests/system/programs/shapes.c"], check=True)
    return guest.copy(program)


def samples(daemon, *filters, **options):
    return daemon.json("report", *filters, **options)["samples"]


def test_both_tiers_unwind_the_whole_machine(guest, shapes):
    with guest.spawn([shapes, "deep", 10**6, 100]) as old, guest.profd("--no-locks") as daemon:
        wait_until(lambda: daemon.json("status")["unwind"]["bpf_tier"] > 300, "the BPF tier")
        guest.run([shapes, "signal", 300])
        report = daemon.json("report", "--pid", old.pid, "--children", "-s", "sym")
        children = {entry["symbol"]: entry["children_samples"] for entry in report["entries"]}
        assert children["_start"] == children["run_deep"] == report["samples"] > 0

        report = daemon.json("report", "--children", "-s", "comm,sym")
        rows = {(entry["comm"], entry["symbol"]): entry["children_samples"]
                for entry in report["entries"]}
        assert rows["signal", "run_signal"] >= rows["signal", "spin"] > 0
        assert not any(comm.startswith("swapper") for comm, _ in rows)
        status = daemon.json("status")
        assert status["workers"] == 4
        assert status["unwind"]["host_tier"] > 0


def test_a_setuid_program_is_hidden_from_who_ran_it(guest, shapes):
    """Where the kernel keeps dumpability depends on its version."""
    setuid, unreadable = guest.copy(shapes), guest.copy(shapes)
    guest.run(f"chmod 4755 {setuid} && chmod 711 {unreadable}")
    with guest.profd("--no-locks") as daemon:
        guest.run(["sh", "-c", f"{shapes} deep 200; {setuid} large 200; {unreadable} plt 200"],
                  uid=USER)
        for comm, visible in ("deep", True), ("large", False), ("plt", False):
            assert samples(daemon, "--comm", comm) > 0
            assert (samples(daemon, "--comm", comm, uid=USER) > 0) == visible, comm


def test_a_cgroup_scope_takes_its_subtree_only(guest, shapes):
    inside, outside = "/sys/fs/cgroup/watched", "/sys/fs/cgroup/watched-not"
    guest.run(["mkdir", "-p", f"{inside}/below", outside])
    with guest.profd("--no-locks", "--cgroup", inside, "--count", "page-faults") as daemon:
        for cgroup, shape in (f"{inside}/below", "deep"), (outside, "large"):
            guest.run(f"sh -c 'echo $$ >{cgroup}/cgroup.procs; exec {shapes} {shape} 300'")
        entries = daemon.json("report", "-s", "cgroup,sym")["entries"]
        assert {entry["cgroup"] for entry in entries} == {"/watched/below"}
        assert entries[0]["symbol"] == "spin"
    guest.run(["rmdir", f"{inside}/below", inside, outside])


@pytest.mark.parametrize("scope", [[], ["--pid", 1]], ids=["machine", "pid"])
def test_sampling_follows_cpu_hotplug(guest, shapes, scope):
    online = "/sys/devices/system/cpu/cpu3/online"

    def is_sampled(shape):
        guest.run(["taskset", "-c", 3, shapes, shape, 200])
        return samples(daemon, "-C", 3, "--comm", shape, "--symbols", "spin") > 0

    with guest.setting(online, 0), guest.profd("--no-locks", *scope) as daemon:
        assert daemon.json("status")["events"][0]["cpus"] == 3
        guest.write(online, "1")
        wait_until(lambda: daemon.json("status")["events"][0]["cpus"] == 4, "the new CPU")
        wait_until(lambda: is_sampled("deep"), "samples from the new CPU")

        # Stopped, the daemon cannot see that the CPU was ever away.
        daemon.signal("STOP")
        guest.run(f"echo 0 >{online}; echo 1 >{online}")
        daemon.signal("CONT")
        wait_until(lambda: is_sampled("large"), "samples from the CPU that came back")
        daemon.stop()


@pytest.mark.kernels("6.1")
def test_the_rate_keeps_to_the_kernels_limit(guest, shapes):
    def event():
        return daemon.json("status")["events"][0]

    with guest.setting(RATE_LIMIT, 200), guest.profd("--no-locks", "-F", 5000) as daemon:
        assert (event()["frequency"], event()["requested_frequency"]) == (200, 5000)
        assert "perf_event_max_sample_rate" in daemon.profctl("status").stdout
        for limit, shape in (200, "deep"), (50, "large"):
            guest.write(RATE_LIMIT, str(limit))
            assert event()["frequency"] == limit
            guest.run([shapes, shape, 300])
            report = daemon.json("report", "--comm", shape)
            assert report["period"] == report["samples"] * 10**9 // limit > 0
