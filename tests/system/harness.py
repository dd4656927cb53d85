"""Runs the real profd, profctl and workloads. profd is always scoped to a process of ours."""

import contextlib
import dataclasses
import json
import os
import select
import selectors
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("PROFD_BUILD", SOURCE / "build")).resolve()
PROGRAMS = Path(__file__).resolve().parent / "programs"

# Ids without accounts: the kernel needs none.
ALICE, BOB = 61001, 61002
# Before a command that other work must not hold up.
FAVOURED = ("nice", "-n", "-15")


def wait_for(condition, what, timeout=120, interval=0.02):
    """Returns the first true result of condition(). The timeout only keeps a failure finite."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(interval)
    return result


def wait_until_stopped(pid, threads=any):
    """With `all`, also for the threads that run on until the signalled one has had a turn."""
    def are_stopped():
        for stat in Path(f"/proc/{pid}/task").glob("*/stat"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                yield stat.read_bytes().rpartition(b") ")[2].startswith(b"T")
    wait_for(lambda: threads(are_stopped()), f"process {pid} to stop", interval=0.002)


def as_user(uid, groups=()):
    """Arguments for subprocess that run a program as uid; none for None."""
    return {} if uid is None else {"user": uid, "group": uid, "extra_groups": list(groups)}


def open_directory(parent=None):
    """A new directory that every user can enter."""
    path = Path(tempfile.mkdtemp(prefix="profd-", dir=parent))
    path.chmod(0o755)
    return path


class Programs:
    """Copies of our programs, and compiled workloads, where every user can run them."""

    def __init__(self, directory, build=BUILD):
        self.directory = Path(directory)
        for built in ("daemon/profd", "daemon/profd-reader", "client/profctl",
                      "client/profd-exporter"):
            if (build / built).exists():
                shutil.copy(build / built, self.directory)
        self.profd = self.directory / "profd"
        self.profctl = self.directory / "profctl"
        self.exporter = self.directory / "profd-exporter"
        self._compiled = {}

    def compile(self, source, *flags, compiler="gcc", name=None):
        """Builds programs/SOURCE, or an absolute path, with -O2 -g -pthread and then flags."""
        key = (str(source), flags, compiler, name)
        if key not in self._compiled:
            output = open_directory(self.directory) / (name or Path(source).stem)
            subprocess.run([compiler, "-O2", "-g", "-pthread", "-D_GNU_SOURCE", "-o", output,
                            PROGRAMS / source, *map(str, flags)], check=True)
            self._compiled[key] = output
        return self._compiled[key]

    def run_profctl(self, *arguments, uid=None, groups=(), check=True, **options):
        """Runs profctl and captures its output, as text unless text=False."""
        options.setdefault("text", True)
        options.setdefault("env", {**os.environ, "XDG_CACHE_HOME": str(self.directory / "cache")})
        result = subprocess.run([self.profctl, *map(str, arguments)], capture_output=True,
                                timeout=300, **as_user(uid, groups), **options)
        assert not check or result.returncode == 0, f"profctl {arguments}: {result.stderr}"
        return result


@dataclasses.dataclass
class Between:
    least: float
    most: float

    def __contains__(self, value):
        return self.least <= value <= self.most


class Child:
    """A process that a Scope started."""

    def __init__(self, scope, pid, output_path):
        self.scope, self.pid, self.output_path = scope, pid, output_path
        self.status = None
        self.cpu_seconds = None  # once it has ended; includes the children that it waited for
        self.clock_seconds = None  # the same by task-clock, if it was started with clocked=True

    def poll(self):
        if self.status is None:
            self.status, self.cpu_seconds, self.clock_seconds = self.scope.ask(poll=self.pid)
        return self.status

    def wait(self, check=True):
        # Polling would keep the spawner busy, and its samples are in scope.
        if self.status is None:
            with open(os.pidfd_open(self.pid)) as process, selectors.DefaultSelector() as ended:
                ended.register(process, selectors.EVENT_READ)
                ended.select(300)
        assert self.poll() is not None, f"gave up waiting for process {self.pid} to end"
        assert not check or self.status == 0, f"status {self.status}: {self.output()}"
        return self

    def sampled_time(self, rel, cpu_seconds=None):
        """What samples of its CPU time, or of a part of that, should add up to.

        CPU time leaves out what a hypervisor took while it ran, and task-clock includes that.
        Short pauses are sampled and long ones are not. CPU time also starts when a task is woken,
        and task-clock only once its CPU has left the idle task, which is when samples can fall on
        it. On a machine of its own, the two clocks agree.
        """
        cpu_seconds = cpu_seconds or self.cpu_seconds
        least, most = sorted([cpu_seconds, cpu_seconds + self.clock_seconds - self.cpu_seconds])
        return Between(least * (1 - rel), most * (1 + rel))

    def output(self):
        """Its standard output and error so far."""
        return self.output_path.read_text(errors="replace")

    def wait_for_output(self, text):
        wait_for(lambda: text in self.output(), f"{text!r} from process {self.pid}")

    def cpu_so_far(self):
        fields = Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def wait_for_cpu(self, seconds):
        """Waits until it has used that much more CPU time."""
        target = self.cpu_so_far() + seconds
        wait_for(lambda: self.cpu_so_far() >= target, f"process {self.pid} to use CPU time")

    def kill(self, number=signal.SIGKILL):
        if self.poll() is None:
            os.kill(self.pid, number)

    def stop(self):
        """Ends it and its process group."""
        if self.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        return self.wait(check=False)


class Scope:
    """An idle process to give to `profd --pid`, which starts workloads as its children."""

    def __init__(self):
        self.directory = open_directory()
        self.process = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("spawner.py")],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.pid = self.process.pid
        self.children = []
        self.ask()

    def ask(self, **request):
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        assert not isinstance(answer, str), answer
        return answer

    def start(self, *command, uid=None, groups=(), env=None, cwd=None, stdin=os.devnull,
              clocked=False):
        """`env` adds to the environment, `stdin` is a path, and `clocked` is for sampled_time()."""
        output = self.directory / f"output-{len(self.children)}"
        pid = self.ask(command=[os.fsdecode(word) if isinstance(word, bytes) else str(word)
                                for word in command],
                       output=str(output), stdin=str(stdin), clocked=clocked,
                       options={"env": {**os.environ, **(env or {})},
                                "cwd": str(cwd or self.directory), **as_user(uid, groups)})
        self.children.append(Child(self, pid, output))
        return self.children[-1]

    def run(self, *command, check=True, **options):
        return self.start(*command, **options).wait(check)

    def close(self):
        for child in self.children:
            child.stop()
        self.process.communicate()
        shutil.rmtree(self.directory)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Daemon:
    """A running profd with a Scope, a socket and a state directory. A context manager."""

    unclosed = []

    def __init__(self, programs, *arguments, scope=None, state_dir=None, config="", env=None,
                 wrapper=(), start=True):
        """`config` is the text of its config file; `wrapper` is a command that execs profd."""
        self.programs, self.arguments, self.wrapper = programs, arguments, wrapper
        self.env = env or {}
        self.owns_scope = scope is None
        self.scope = scope or Scope()
        self.directory = open_directory()
        self.socket = self.directory / "profd.sock"
        self.state_dir = Path(state_dir or self.directory / "state")
        self.config = self.directory / "profd.conf"
        self.config.write_text(config)
        self.log_path = self.directory / "log"
        self.process = None
        Daemon.unclosed.append(self)
        if start:
            self.start()

    def command(self, *arguments):
        return [str(word) for word in (
            *self.wrapper, self.programs.profd, "--config", self.config, "--socket", self.socket,
            "--state-dir", self.state_dir, "--pid", self.scope.pid, *arguments)]

    def start(self, *arguments):
        """Starts it, with other arguments if any are given, and waits until it collects."""
        notify_path = self.directory / "notify"
        notify_path.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify, \
                open(self.log_path, "ab") as log:
            notify.bind(str(notify_path))
            notify_path.chmod(0o666)
            self.process = subprocess.Popen(
                self.command(*(arguments or self.arguments)), stdin=subprocess.DEVNULL, stdout=log,
                stderr=log, env={**os.environ, **self.env, "NOTIFY_SOCKET": str(notify_path)})
            self.pid = self.process.pid

            def ready():
                assert self.process.poll() is None, f"profd did not start: {self.log()}"
                return select.select([notify], [], [], 0.05)[0] and b"READY=1" in notify.recv(4096)
            wait_for(ready, "profd to start", interval=0)
        return self

    def log(self):
        return self.log_path.read_text(errors="replace")

    def stop(self):
        """SIGTERM. A bad exit, such as after a sanitizer's report, fails the test."""
        process, self.process = self.process, None
        process.terminate()
        try:
            status = process.wait(timeout=120)
        finally:
            process.kill()
        assert status == 0, f"profd exited with {status}: {self.log()}"

    def kill(self):
        process, self.process = self.process, None
        process.kill()
        process.wait()

    @contextlib.contextmanager
    def paused(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            wait_until_stopped(self.pid, all)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def profctl(self, *arguments, **options):
        """See Programs.run_profctl: uid=, groups=, check=False, text=False, ..."""
        return self.programs.run_profctl("--socket", self.socket, *arguments, **options)

    def json(self, *arguments, **options):
        return json.loads(self.profctl("--json", *arguments, **options).stdout)

    def connect(self, uid=None):
        return Connection(self.socket, uid)

    def call(self, method, uid=None, **parameters):
        """The parameters of the reply to one call of io.profd.Query, which must succeed."""
        with self.connect(uid) as connection:
            reply = connection.call(method, **parameters)
        assert "error" not in reply, reply
        return reply["parameters"]

    def describe(self):
        """What it says of itself, for the report of a test that has failed."""
        try:
            with self.connect() as connection:
                connection.settimeout(5)
                status = json.dumps(connection.call("Status"))
        except OSError as error:
            status = repr(error)
        return f"{status[:3000]}\n{self.log()[-1000:] if self.log_path.exists() else ''}"

    def close(self):
        Daemon.unclosed.remove(self)
        try:
            if self.process:
                self.stop()
        finally:
            if self.owns_scope:
                self.scope.close()
            shutil.rmtree(self.directory)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class Connection(socket.socket):
    """A raw Varlink connection, made as root or as `uid`."""

    def __init__(self, path, uid=None):
        super().__init__(socket.AF_UNIX, socket.SOCK_STREAM)
        self.pending = b""
        if uid is None:
            self.connect(str(path))
        else:
            # The credentials are those of whoever calls connect().
            subprocess.run(["true"], check=True, preexec_fn=lambda: self.connect(str(path)),
                           **as_user(uid))
        self.settimeout(120)

    def receive(self):
        """The next message, or None once the daemon has closed the connection."""
        while b"\0" not in self.pending:
            try:
                chunk = self.recv(1 << 20)
            except ConnectionResetError:
                return None
            if not chunk:
                return None
            self.pending += chunk
        message, _, self.pending = self.pending.partition(b"\0")
        return json.loads(message)

    def send_call(self, method, more=False, **parameters):
        method = method if "." in method else f"io.profd.Query.{method}"
        self.sendall(json.dumps({"method": method, "more": more,
                                 "parameters": parameters}).encode() + b"\0")

    def call(self, method, **parameters):
        self.send_call(method, **parameters)
        return self.receive()
