"""The process behind harness.Scope. It answers one JSON request a line, and otherwise sleeps."""

import json
import os
import subprocess
import sys

children = {}


def start(command, output, stdin, options):
    with open(output, "wb") as log, open(stdin, "rb") as source:
        child = subprocess.Popen(command, stdin=source, stdout=log, stderr=log,
                                 start_new_session=True, **options)
    children[child.pid] = child
    return child.pid


def poll(pid):
    ended, status, usage = os.wait4(pid, os.WNOHANG)
    if not ended:
        return None, None
    status = children.pop(pid).returncode = os.waitstatus_to_exitcode(status)
    return status, usage.ru_utime + usage.ru_stime


def answer(request):
    try:
        if "poll" in request:
            return poll(request["poll"])
        return start(**request) if request else None
    except OSError as error:
        return str(error)


for line in sys.stdin:
    print(json.dumps(answer(json.loads(line))), flush=True)
