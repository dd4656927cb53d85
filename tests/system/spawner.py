"""The process behind harness.Scope. It answers one JSON request a line, and otherwise sleeps."""

import ctypes
import json
import os
import socket
import struct
import subprocess
import sys

SYS_PERF_EVENT_OPEN, PERF_FLAG_FD_CLOEXEC = 298, 8
SOFTWARE, TASK_CLOCK, INHERIT = 1, 1, 1 << 1

children, clocks = {}, {}
clock_sender, clock_receiver = socket.socketpair()


def with_clock(user=None, group=None, extra_groups=(), **options):
    """Popen options by which the child sends us its task-clock, while it is still root."""
    def before_exec():
        attr = struct.pack("IIQ24xQ16x", SOFTWARE, 64, TASK_CLOCK, INHERIT)
        arguments = map(ctypes.c_long, (0, -1, -1, PERF_FLAG_FD_CLOEXEC))
        socket.send_fds(clock_sender, [b"."],
                        [ctypes.CDLL(None).syscall(SYS_PERF_EVENT_OPEN, attr, *arguments)])
        if user is not None:
            os.setgroups(extra_groups)
            os.setgid(group)
            os.setuid(user)
    return {**options, "preexec_fn": before_exec}


def start(command, output, stdin, clocked, options):
    with open(output, "wb") as log, open(stdin, "rb") as source:
        child = subprocess.Popen(command, stdin=source, stdout=log, stderr=log,
                                 start_new_session=True,
                                 **(with_clock(**options) if clocked else options))
    children[child.pid] = child
    if clocked:
        clocks[child.pid], = socket.recv_fds(clock_receiver, 1, 1)[1]
    return child.pid


def clock_seconds(pid):
    if pid not in clocks:
        return None
    with open(clocks.pop(pid), "rb", buffering=0) as clock:
        return int.from_bytes(clock.read(8), sys.byteorder) / 1e9


def poll(pid):
    ended, status, usage = os.wait4(pid, os.WNOHANG)
    if not ended:
        return None, None, None
    status = children.pop(pid).returncode = os.waitstatus_to_exitcode(status)
    return status, usage.ru_utime + usage.ru_stime, clock_seconds(pid)


def answer(request):
    try:
        if "poll" in request:
            return poll(request["poll"])
        return start(**request) if request else None
    except OSError as error:
        return str(error)


for line in sys.stdin:
    print(json.dumps(answer(json.loads(line))), flush=True)
