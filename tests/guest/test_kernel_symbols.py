"""Kernel names and code, with settings and modules that only a guest may have changed."""

import re

import pytest

from harness import ALICE
from machine import wait_until
from spinners import spinner

KPTR_RESTRICT = "/proc/sys/kernel/kptr_restrict"
IN_KERNEL = ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"]


@pytest.fixture(scope="module")
def profd(guest):
    with guest.profd("--no-locks") as daemon:
        yield daemon


def entries_of(daemon, process, *options, **arguments):
    return daemon.json("report", "-p", process.pid, "-s", "dso,sym", *options,
                       **arguments)["entries"]


def named_in(daemon, process, dso):
    return wait_until(lambda: [entry for entry in entries_of(daemon, process, "--children")
                               if re.fullmatch(dso, entry["dso"])
                               and re.fullmatch(r"[\w.]+", entry["symbol"])], f"names in {dso}")


@pytest.mark.kernels("6.12")
def test_kptr_restrict(guest, programs):
    with guest.setting(KPTR_RESTRICT, 2), guest.profd("--no-locks") as daemon:
        with guest.spawn([spinner(programs, "first"), "spin", 600000]) as user:
            assert "first" in {entry["symbol"] for entry in named_in(daemon, user, "spinner")}
        with guest.spawn(IN_KERNEL) as process:
            hidden = wait_until(lambda: [entry for entry in entries_of(daemon, process)
                                         if entry["kernel"]], "kernel samples")
            assert len(hidden) == 1 and "ffff" not in hidden[0]["symbol"]
            assert "kptr_restrict" in daemon.profctl("status").stdout
            report = daemon.profctl("report")
            assert "kptr_restrict" in report.stdout + report.stderr

            guest.write(KPTR_RESTRICT, "1")
            named_in(daemon, process, r"\[kernel.kallsyms\]")
            assert "kptr_restrict" not in daemon.profctl("status").stdout


def test_module_loaded_after_the_start(guest, profd):
    guest.modprobe("brd", "rd_nr=1", "rd_size=4096")
    try:
        writing = "while :; do dd if=/dev/zero of=/dev/ram0 bs=64k count=64 oflag=direct; done"
        with guest.spawn(writing):
            names = wait_until(lambda: {entry["symbol"] for entry in profd.json(
                "report", "--children", "-s", "dso,sym")["entries"] if entry["dso"] == "[brd]"},
                "samples in the module")
        listed = re.findall(r" [tT] (\S+)\t\[brd\]", guest.run("grep brd /proc/kallsyms").stdout)
        assert names <= set(listed)
    finally:
        wait_until(lambda: guest.run("rmmod brd", check=False).returncode == 0, "the unloading")
    assert names <= {entry["symbol"] for entry in
                     profd.json("report", "--children", "-s", "dso,sym")["entries"]}


def test_bpf_program_loaded_after_the_start(guest, profd, programs):
    with guest.spawn([programs.compile("busy_program.c")]) as process:
        entries = named_in(profd, process, r".*bpf.*")
    assert any(re.fullmatch(r"bpf_prog_[0-9a-f]{16}_busy_program", entry["symbol"])
               for entry in entries), entries


def test_kernel_code_from_kcore_is_for_root(guest, profd):
    with guest.spawn(IN_KERNEL, uid=ALICE) as process:
        named_in(profd, process, r"\[kernel.kallsyms\]")
    name = next(entry["symbol"] for entry in entries_of(profd, process) if entry["kernel"])
    listed = guest.run(["grep", "-w", name, "/proc/kallsyms"]).stdout.split()[0]

    annotation = profd.json("annotate", "-p", process.pid, name)
    instructions = annotation["instructions"]
    assert int(instructions[0]["address"], 16) == int(listed, 16)
    assert all(item["text"] for item in instructions)
    assert sum(item["samples"] for item in instructions) == annotation["samples"] > 0

    shown = profd.json("annotate", "-p", process.pid, name, uid=ALICE)
    assert not any(item.get("text") for item in shown["instructions"])
    assert "ffffffff" not in str(shown)


def test_overlayfs(guest, profd, programs):
    """Kernels differ in which device and inode they report for a file on an overlay."""
    guest.modprobe("overlay")
    directory, path = guest.path("overlay"), spinner(programs, "layered")
    script = (f"mkdir {directory}; cd {directory}; mkdir a b merged; mount -t tmpfs none b;"
              f"cp {path} a/layered; mount -t overlay none merged -o lowerdir=a:b;"
              "exec merged/layered spin 600000")
    with guest.spawn(["unshare", "--mount", "sh", "-ec", script]) as process:
        assert "layered" in {entry["symbol"] for entry in named_in(profd, process, "layered")}
