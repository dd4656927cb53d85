"""What is released: the Debian package under real systemd, the tarball, and another prefix."""

import json
import re
import tarfile

import pytest

import images
from harness import ALICE, BOB, SOURCE, Daemon, Programs
from images import run
from machine import Guest, wait_until
from release import built, disk_for

CAROL = BOB + 1
HOSTILE_UNIT = r"odd\x22\x0a.service"


@pytest.fixture(scope="module")
def release():
    with built() as files:
        yield files


def test_the_package_is_complete_and_lintian_clean(release):
    images.require("lintian")
    assert run("lintian", "--fail-on=error,warning", release.package) == ""
    files = run("dpkg-deb", "--contents", release.package)
    pages = [f"/{page.stem}.gz" for page in SOURCE.glob("man/*.md")]
    for name in [*pages, "completions/profctl", "/_profctl", "/profd.rules.yml", "/profd.conf"]:
        assert name + "\n" in files


def test_the_tarball_has_the_release_version(release):
    version = run("dpkg-deb", "--field", release.package, "Version").strip()
    with tarfile.open(release.tarball) as archive:
        assert f"profd-{version}/debian/rules" in archive.getnames()


def test_another_prefix_works_without_the_source(release, needs_bpf, open_path):
    installed = Programs(open_path)
    for copy in list(open_path.iterdir()):
        copy.unlink()
    installed.profd = release.prefix / "sbin/profd"
    installed.profctl = release.prefix / "bin/profctl"
    assert f"ExecStart={installed.profd}\n" in (
        release.prefix / "lib/systemd/system/profd.service").read_text()
    with Daemon(installed, "-F", 997) as daemon:
        child = daemon.scope.run(installed.compile("burn.c"), 0.3, uid=ALICE)
        assert daemon.json("report", "-p", child.pid, uid=ALICE)["entries"][0]["symbol"] == "burn"
        assert "sink += i" in daemon.profctl("annotate", "--source", "burn").stdout
        daemon.scope.start(installed.compile("contend.c"), "mutex", 600, uid=ALICE)
        wait_until(lambda: daemon.json("lock", "-Y", "mutex", uid=ALICE)["entries"], "a lock wait")


class Host:
    """The guest, with the package installed. Its tests run in order, and share its history."""

    def __init__(self, guest, package, programs):
        self.guest, self.run, self.package = guest, guest.run, f"/mnt{package}"
        self.run(["dpkg", "--install", self.package])
        self.access_group = int(self.run("getent group profd").stdout.split(":")[2])
        self.run(["install", "-D", "-t", "/home/shared", f"/mnt{programs.compile('contend.c')}",
                  f"/mnt{programs.compile('burn.c')}"])
        self.run(["install", "-D", "-m700", f"-o{BOB}",
                  f"/mnt{programs.compile('burn.c', '-DNAME=secret')}", "/tmp/private/secret"])

    def json(self, *arguments, **options):
        return json.loads(self.run(["profctl", "--json", *arguments], **options).stdout)

    def symbols(self, *arguments, **options):
        report = self.json("report", "-s", "sym", "--since", "1h", *arguments, **options)
        return {entry["symbol"]: entry["self_samples"] for entry in report["entries"]}

    def service(self, unit, uid, program, function):
        """Runs a burner until it has samples: a guest on a busy host misses timer interrupts."""
        def has_enough():
            self.run(["systemd-run", "--wait", "--unit", unit, "setpriv", f"--reuid={uid}",
                      f"--regid={uid}", "--clear-groups", program, 1])
            return self.symbols("--uid", uid).get(function, 0) > 20
        wait_until(has_enough, f"samples in {function}")

    def show(self, name, unit="profd"):
        return self.run(["systemctl", "show", "--value", "-p", name, unit]).stdout.strip()


@pytest.fixture(scope="module")
def host(release, programs, tmp_path_factory):
    guest = Guest("6.1", tmp_path_factory.mktemp("systemd"), disk_for(release.package), cpus=2)
    try:
        installed = Host(guest, release.package, programs)
        installed.service("web", ALICE, "/home/shared/burn", "burn")
        installed.service(HOSTILE_UNIT, BOB, "/tmp/private/secret", "secret")
        yield installed
    finally:
        guest.close()


def test_the_service_runs_confined_with_nothing_turned_off(host):
    assert host.guest.read("/proc/1/comm") == "systemd\n"
    assert host.guest.read("/proc/sys/kernel/perf_event_paranoid") == "3\n"
    assert host.show("ActiveState") == "active" and host.show("NRestarts") == "0"
    assert host.run(["stat", "-c", "%U %a", "/var/lib/profd"]).stdout == "profd 700\n"
    assert host.run(["stat", "-c", "%U", f"/proc/{host.show('MainPID')}"]).stdout == "profd\n"
    assert host.show("UnitFileState", "profd-exporter") == "disabled"
    assert host.show("ActiveState", "profd-exporter") == "inactive"
    assert "kernel locks on, futexes on" in host.run("profctl status").stdout

    entries = map(json.loads, host.run("journalctl -o json -t profd").stdout.splitlines())
    assert any("ready" in entry["MESSAGE"] and "CODE_FILE" in entry for entry in entries)
    kernel = host.json("report", "-s", "dso,sym", "--children", "--since", "1h")["entries"]
    assert "do_syscall_64" in {entry["symbol"] for entry in kernel}
    assert host.json("annotate", "--since", "1h", "secret")["samples"] > 20
    with host.guest.spawn(["/home/shared/contend", "mutex", 600]):
        wait_until(lambda: host.json("lock", "-Y", "mutex", "--comm", "contend")["entries"],
                   "a lock wait")


def test_systemd_approves_of_the_units(host, record_testsuite_property):
    verdict = host.run("systemd-analyze verify --man=no profd.socket profd.service "
                       "profd-exporter.service")
    assert verdict.stdout + verdict.stderr == ""
    for unit, most in [("profd", 2.8), ("profd-exporter", 1.3)]:
        review = host.run(["systemd-analyze", "security", f"{unit}.service"]).stdout
        exposure = float(re.search(r"Overall exposure level for \S+ (\S+)", review)[1])
        record_testsuite_property(f"exposure of {unit}", exposure)
        assert exposure <= most, review


def test_each_user_sees_what_they_should(host):
    own = host.symbols(uid=ALICE)
    assert own["burn"] > 20 and "secret" not in own
    assert not {"burn", "secret"} & set(host.symbols(uid=CAROL))
    member = {"uid": CAROL, "groups": [host.access_group]}
    assert {"burn", "secret"} <= set(host.symbols(**member))
    assert "denied" in host.run("ls /var/lib/profd", check=False, **member).stderr
    by_unit = host.symbols("--unit", "web")
    assert by_unit["burn"] == own["burn"] and "secret" not in by_unit


def test_the_exporter_service(host):
    host.run("echo sesame >/etc/profd/token; chgrp profd-exporter /etc/profd/token\n"
             "chmod 640 /etc/profd/token\n"
             "echo 'OPTIONS=\"--token-file /etc/profd/token\"' >>/etc/default/profd-exporter\n"
             "systemctl start profd-exporter")
    get = ("/run/agent/busybox wget -qO- --header 'Authorization: Bearer sesame' "
           "http://127.0.0.1:9479")
    metrics = host.run(f"{get}/metrics").stdout
    assert "\nprofd_up 1\n" in metrics
    for unit in ("web.service", HOSTILE_UNIT.replace("\\", "\\\\")):
        assert f'\nprofd_unit_cpu_seconds_total{{unit="{unit}"}} ' in metrics
    host.run(f"{get}'/debug/pprof/profile?since=1h&unit=web' | zcat | grep -q burn")


def test_systemctl_reload(host):
    def rate():
        return host.json("status")["events"][0]["frequency"]

    pid = host.show("MainPID")
    host.guest.write("/etc/profd/profd.conf.d/rate.conf", "Freq=often\n")
    assert host.run("systemctl reload profd", check=False).returncode != 0
    wait_until(lambda: "rate.conf:1: Freq: 'often'" in host.run("journalctl -t profd").stdout,
               "the cause")
    assert rate() == 99
    host.guest.write("/etc/profd/profd.conf.d/rate.conf", "Freq=49\n")
    host.run("systemctl reload profd")
    wait_until(lambda: rate() == 49, "the new rate")
    assert host.show("MainPID") == pid


def test_history_survives_a_kill_an_upgrade_and_a_reboot(host):
    def history():
        return host.symbols("--unit", f"web,{HOSTILE_UNIT.replace(chr(92), '?')}")

    def kernel_functions():
        report = host.json("report", "-s", "sym", "--since", "1h", "--until", f"@{until - 1}")
        return {entry["symbol"]: entry["self_samples"] for entry in report["entries"]
                if entry["kernel"]}

    expected = history()
    assert expected["burn"] > 20 and expected["secret"] > 20
    # A window is saved two seconds after its end.
    until = host.json("report", "--unit", "web", "--since", "1h")["until"] // 10**9
    wait_until(lambda: int(host.run("date +%s").stdout) > until + 13, "the window to be saved")
    kernel = kernel_functions()
    assert len(kernel) > 5

    pid = host.show("MainPID")
    host.run(["sh", "-c", f"kill -9 {pid}; rm -r /tmp/private /home/shared"])
    wait_until(lambda: host.show("MainPID") not in (pid, "0")
               and host.show("ActiveState") == "active", "systemd to restart it")
    assert history() == expected

    pid = host.show("MainPID")
    host.run(["dpkg", "--install", host.package])
    assert host.show("MainPID") not in (pid, "0") and history() == expected
    assert host.show("ActiveState", "profd-exporter") == "active"

    host.guest.reboot()
    wait_until(lambda: host.show("ActiveState") == "active", "it to start without a client")
    assert host.show("ActiveState", "profd-exporter") == "inactive"
    after = history()
    assert (after["burn"], after["secret"]) == (expected["burn"], expected["secret"])
    # The kernel is now at another address.
    assert kernel_functions() == kernel


def test_the_manuals_drop_in_does_without_sys_admin(host, programs):
    manual = (SOURCE / "man/profd-deploy.7.md").read_text()
    drop_in = re.search(r"```ini\n(.*?)```", manual, re.S)[1]
    host.run("mkdir /run/systemd/system/profd.service.d")
    host.guest.write("/run/systemd/system/profd.service.d/less.conf", drop_in)
    host.guest.write("/proc/sys/kernel/perf_event_paranoid", "2")
    host.run("systemctl daemon-reload; systemctl restart profd")
    started = int(host.run("date +%s").stdout) + 1
    assert "sys_admin" not in host.show("CapabilityBoundingSet")
    program = host.guest.copy(f"/mnt{programs.compile('burn.c', '-DNAME=modest')}")

    def is_unwound():
        """Under emulation, files can take longer to load than samples wait for them."""
        host.service("modest", ALICE, program, "modest")
        return {"modest", "main"} <= set(host.symbols("--unit", "modest", "--children"))

    wait_until(is_unwound, "stacks through modest and main")
    assert "do_syscall_64" in host.symbols("--children", "--since", f"@{started}")
    assert "kernel locks on, futexes on" in host.run("profctl status").stdout


def test_purging_leaves_nothing(host):
    host.run("rm /etc/profd/token /etc/profd/profd.conf.d/*; dpkg --purge profd")
    left = host.run("ls -d /var/lib/profd* /etc/profd /run/profd/*", check=False).stdout
    assert left == "" and host.show("MainPID") == "0"
