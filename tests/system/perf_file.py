"""Writes perf.data files, for what this machine's perf or PMU cannot record."""

import ctypes
import os
import struct
import subprocess

IP, TID, TIME, READ, CALLCHAIN, ID, CPU, PERIOD = 1, 2, 4, 16, 32, 64, 128, 256
RAW, BRANCH_STACK, IDENTIFIER = 1 << 10, 1 << 11, 1 << 16
BRANCH_USER, BRANCH_ANY, BRANCH_CALL_STACK = 1, 8, 1 << 11
KERNEL, USER = 1, 2
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512
COMPRESSED, COMPRESSED2 = 81, 83
FEATURE_TRACING_DATA, FEATURE_BUILD_ID, FEATURE_ARCH, FEATURE_EVENT_DESC = 1, 2, 6, 12
FEATURE_BRANCH_STACK, FEATURE_COMPRESSED, FEATURE_CLOCK_DATA = 15, 27, 29
HEADER_SIZE = 104
PID = 4242
START_NS = 1000 * 10**9


def words(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def padded(text, alignment=8):
    data = text.encode() + b"\0"
    return data + bytes(-len(data) % alignment)


def string(text):
    return struct.pack("<I", len(padded(text, 64))) + padded(text, 64)


def record(kind, body=b"", misc=0):
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def zstd(data):
    library = ctypes.CDLL("libzstd.so.1")
    library.ZSTD_compress.restype = ctypes.c_size_t
    out = ctypes.create_string_buffer(len(data) + 1024)
    size = library.ZSTD_compress(out, ctypes.c_size_t(len(out)), data, ctypes.c_size_t(len(data)),
                                 1)
    return out.raw[:size]


class Elf:
    """What binutils say about a program, as if it were loaded at `base`."""

    def __init__(self, path, base=0x555500000000):
        self.path, self.base = str(path), base
        self.device, self.inode = os.stat(path).st_dev, os.stat(path).st_ino
        self.symbols = {fields[2]: base + int(fields[0], 16)
                        for fields in self.run("nm") if len(fields) == 3}
        self.build_id = next((bytes.fromhex(fields[2]) for fields in self.run("readelf", "-n")
                              if fields[:2] == ["Build", "ID:"]), b"")
        code = next(fields for fields in self.run("readelf", "-lW")
                    if fields[:1] == ["LOAD"] and "E" in fields)
        self.offset, self.start, self.size = (int(code[1], 16), base + int(code[2], 16),
                                              int(code[5], 16))

    def run(self, *command):
        output = subprocess.check_output([*command, self.path], text=True)
        return [line.split() for line in output.splitlines()]

    def instructions(self, symbol):
        """(address, mnemonic) pairs."""
        lines = self.run("objdump", "--no-show-raw-insn", f"--disassemble={symbol}")
        return [(self.base + int(fields[0][:-1], 16), fields[1]) for fields in lines
                if len(fields) > 1 and fields[0].endswith(":") and "/" not in fields[0]
                and fields[0][0] in "0123456789abcdef"]


class Event:
    def __init__(self, name="cycles", kind=0, config=0, fields=CALLCHAIN, branches=0,
                 read_format=0, attr_size=128, by_frequency=False):
        self.name, self.fields, self.id = name, fields, None
        sample_type = fields | IDENTIFIER | IP | TID | TIME | CPU | PERIOD
        sample_id_all, freq = 1 << 18, by_frequency << 10
        self.attr = struct.pack("<IIQQQQQ24xQ", kind, attr_size, config, 1000, sample_type,
                                read_format, sample_id_all | freq, branches).ljust(128, b"\0")
        self.attr = self.attr.ljust(attr_size, b"\xee")


class PerfFile:
    """Records are kept in the order of the calls. Time goes on by itself unless it is given."""

    def __init__(self, *events):
        self.events = events or (Event(),)
        for number, event in enumerate(self.events):
            event.id = 100 + number
        self.records = []
        self.features = {FEATURE_ARCH: string("x86_64")}
        if any(event.fields & BRANCH_STACK for event in self.events):
            self.features[FEATURE_BRANCH_STACK] = b""
        self.now = START_NS

    def tick(self, time):
        self.now += 1000
        return self.now if time is None else time

    def side_band(self, kind, body, misc=USER, pid=PID, time=None, event=0):
        trailer = struct.pack("<IIQQQ", pid, pid, self.tick(time), 0, self.events[event].id)
        self.records.append(record(kind, body + trailer, misc))

    def exec(self, comm, pid=PID, time=None):
        self.side_band(3, struct.pack("<II", pid, pid) + padded(comm), USER | 1 << 13, pid, time)

    def fork(self, pid, parent, time=None):
        self.side_band(7, struct.pack("<IIIIQ", pid, parent, pid, parent, time or self.now), 0,
                       parent, time)

    def map(self, elf, pid=PID, time=None, build_id=None):
        identity = (struct.pack("<I20s", len(build_id), build_id) if build_id else
                    struct.pack("<IIQQ", os.major(elf.device), os.minor(elf.device), elf.inode, 0))
        body = (struct.pack("<IIQQQ", pid, pid, elf.start, elf.size, elf.offset) + identity
                + struct.pack("<II", 5, 2) + padded(elf.path))
        self.side_band(10, body, USER | (1 << 14 if build_id else 0), pid, time)

    def run(self, elf, pid=PID):
        self.exec(elf.path.rpartition("/")[2][:15], pid)
        self.map(elf, pid)

    def list_build_id(self, path, build_id, with_size=True):
        body = struct.pack("<i20sI", -1, build_id, len(build_id) if with_size else 0)
        entry = record(67, body + padded(path, 64), USER | (1 << 15 if with_size else 0))
        self.features[FEATURE_BUILD_ID] = self.features.get(FEATURE_BUILD_ID, b"") + entry

    def sample(self, ip, callers=(), branches=(), raw=b"", counts=(), period=1000, pid=PID,
               tid=None, time=None, event=0):
        """`branches` are (from, to, cycles), the latest first; `counts` are a group's values."""
        fields = self.events[event].fields
        in_kernel = ip >= 2**63
        body = struct.pack("<QQIIQQQ", self.events[event].id, ip, pid, tid or pid, self.tick(time),
                           0, period)
        if fields & READ:
            body += words(len(counts)) + b"".join(
                words(value, member.id) for value, member in zip(counts, self.events))
        if fields & CALLCHAIN:
            body += words(len(callers) + 2, CONTEXT_KERNEL if in_kernel else CONTEXT_USER, ip,
                          *callers)
        if fields & RAW:
            raw += bytes(-(len(raw) + 4) % 8)
            body += struct.pack("<I", len(raw)) + raw
        if fields & BRANCH_STACK:
            body += words(len(branches)) + b"".join(
                words(source, target, cycles << 4 | 2) for source, target, cycles in branches)
        self.records.append(record(9, body, KERNEL if in_kernel else USER))

    def lost(self, count, time=None):
        self.side_band(2, words(self.events[0].id, count), 0, time=time)

    def end_round(self):
        self.records.append(record(68))

    def compress(self, kind, piece_size=333):
        """The pieces end anywhere in the compressed stream, as perf's do."""
        data = zstd(b"".join(self.records))
        pieces = [data[at:at + piece_size] for at in range(0, len(data), piece_size)]
        self.records = [record(kind, piece if kind == COMPRESSED else
                               words(len(piece)) + piece + bytes(-len(piece) % 8))
                        for piece in pieces]
        self.features[FEATURE_COMPRESSED] = struct.pack("<5I", 0, 1, 1, 4, 1 << 22)

    def all_features(self):
        names = struct.pack("<II", len(self.events), len(self.events[0].attr)) + b"".join(
            event.attr + struct.pack("<I", 1) + string(event.name) + words(event.id)
            for event in self.events)
        return dict(sorted({**self.features, FEATURE_EVENT_DESC: names}.items()))

    def as_file(self):
        ids = words(*(event.id for event in self.events))
        attrs = b"".join(event.attr + words(HEADER_SIZE + 8 * number, 8)
                         for number, event in enumerate(self.events))
        data, features = b"".join(self.records), self.all_features()
        data_offset = HEADER_SIZE + len(ids) + len(attrs)
        table, at = b"", data_offset + len(data) + 16 * len(features)
        for body in features.values():
            table += words(at, len(body))
            at += len(body)
        header = b"PERFILE2" + words(
            HEADER_SIZE, len(attrs) // len(self.events), HEADER_SIZE + len(ids), len(attrs),
            data_offset, len(data), 0, 0, sum(1 << bit for bit in features), 0, 0, 0)
        return b"".join([header, ids, attrs, data, table, *features.values()])

    def as_pipe(self):
        parts = [b"PERFILE2" + words(16)]
        parts += [record(64, event.attr + words(event.id)) for event in self.events]
        for bit, body in self.all_features().items():
            if bit == FEATURE_TRACING_DATA:
                body += bytes(-len(body) % 8)
                parts.append(record(66, words(len(body))) + body)
            else:
                parts.append(record(80, words(bit) + body))
        return b"".join(parts + self.records)

    def write(self, path):
        path.write_bytes(self.as_file())
        return path


def lock_recording(address_offset=8):
    """A recording of the two contention tracepoints, with the lock's address at that offset."""
    def format_of(name, number, last):
        fields = [("unsigned short common_type", 0, 2), ("unsigned char common_flags", 2, 1),
                  ("void * lock_addr", address_offset, 8), (last, address_offset + 8, 4)]
        text = f"name: {name}\nID: {number}\nformat:\n" + "".join(
            f"\tfield:{field};\toffset:{offset};\tsize:{size};\tsigned:0;\n"
            for field, offset, size in fields)
        return words(len(text)) + text.encode()

    file = PerfFile(Event("lock:contention_begin", 2, 71, CALLCHAIN | RAW),
                    Event("lock:contention_end", 2, 70, CALLCHAIN | RAW))
    file.features[FEATURE_TRACING_DATA] = (
        b"\x17\x08\x44tracing0.6\0" + struct.pack("<BBI", 0, 8, 4096)
        + b"header_page\0" + words(0) + b"header_event\0" + words(0) + struct.pack("<II", 0, 1)
        + b"lock\0" + struct.pack("<I", 2) + format_of("contention_begin", 71, "unsigned int flags")
        + format_of("contention_end", 70, "int ret"))

    def add(event, time, address, flags=0, tid=PID, in_interrupt=False):
        raw = struct.pack("<HB", 0, 8 if in_interrupt else 0).ljust(address_offset, b"\0")
        file.sample(0xffffffff81001000, raw=raw + struct.pack("<QI", address, flags), tid=tid,
                    time=START_NS + time, event=["begin", "end"].index(event))
    return file, add
