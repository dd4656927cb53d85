"""stalling_mount.py DIRECTORY PROGRAM ARGUMENT...

Runs PROGRAM from a FUSE mount on DIRECTORY that answers nobody else until it gets SIGUSR1.
Start it in a mount namespace of its own.
"""

import ctypes
import errno
import os
import signal
import struct
import sys

LOOKUP, FORGET, GETATTR, OPEN, READ, STATFS, INIT, INTERRUPT, BATCH_FORGET = \
    1, 2, 3, 14, 15, 17, 26, 36, 42
ROOT, FILE = 1, 2

directory, program, *arguments = sys.argv[1:]
with open(program, "rb") as source:
    content = source.read()
device = os.open("/dev/fuse", os.O_RDWR)
held, stalling = [], True


def attributes(node):
    mode = 0o40755 if node == ROOT else 0o100755
    return struct.pack("6Q10I", node, len(content), 0, 0, 0, 0, 0, 0, 0, mode, 1, 0, 0, 0, 4096, 0)


def answer(request):
    _, operation, unique, node = struct.unpack_from("IIQQ", request)
    if operation == READ:
        _, offset, size = struct.unpack_from("QQI", request, 40)
        body = content[offset:offset + size]
    else:
        body = {
            INIT: struct.pack("4I2HI", 7, 22, 0, 0, 0, 0, 4096),
            LOOKUP: struct.pack("4Q2I", FILE, 0, 0, 0, 0, 0) + attributes(FILE),
            GETATTR: bytes(16) + attributes(node),
            OPEN: bytes(16),
            STATFS: bytes(80),
        }.get(operation)
    code = -errno.ENOSYS if body is None else 0
    os.write(device, struct.pack("IiQ", 16 + len(body or b""), code, unique) + (body or b""))


def resume(*_):
    global stalling
    stalling = False
    while held:
        answer(held.pop(0))


signal.signal(signal.SIGUSR1, resume)
options = f"fd={device},rootmode=40000,user_id=0,group_id=0".encode()
if ctypes.CDLL(None).mount(b"stalling", os.fsencode(directory), b"fuse", 0, options) != 0:
    sys.exit("cannot mount")
child = os.fork()
if child == 0:
    os.execv(f"{directory}/stalled", ["stalled", *arguments])
print("child", child, flush=True)

while True:
    request = os.read(device, 1 << 20)
    _, operation, _, _, _, _, pid = struct.unpack_from("IIQQIII", request)
    if operation in (FORGET, INTERRUPT, BATCH_FORGET):
        continue
    if stalling and operation != INIT and pid not in (0, child):
        held.append(request)
        print("holding", flush=True)
    else:
        answer(request)
