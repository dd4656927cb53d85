"""Small images of processes, in which one frame can be named."""

import re
import struct
from collections import Counter
from pathlib import Path

from harness import SOURCE

WORD = 2**64 - 1


class Image:
    def __init__(self) -> None:
        self.bytes = bytearray(256)

    def add(self, size: int, fields: dict[int, int | bytes]) -> int:
        """Adds a struct with these words and bytes at these offsets, and gives its address."""
        address = len(self.bytes)
        self.bytes += bytes(size + -size % 8)
        for offset, value in fields.items():
            self.put(address + offset, value)
        return address

    def put(self, address: int, value: int | bytes) -> None:
        data = struct.pack("<Q", value) if isinstance(value, int) else value
        self.bytes[address:address + len(data)] = data

    def finish(self, frame: tuple[int, ...], exports: dict[str, int]) -> bytes:
        symbols = (struct.pack("<H", at) + name.encode() + b"\0" for name, at in exports.items())
        self.put(0, struct.pack("<QQQII", *frame) + b"".join(symbols))
        return bytes(self.bytes)


def mix(*values: int) -> int:
    state = values[0]
    for value in values[1:]:
        state = (state ^ state >> 29 ^ value) * 0x9e3779b97f4a7c15 & WORD
    return state


def python_stamp(first_line: int, *texts: bytes) -> int:
    name, file, lines = (mix(0, len(text), *struct.unpack("<8Q", text.ljust(64, b"\0"))) | 1
                         for text in texts)
    return (mix(0, name, file, 0) ^ mix(0, first_line, lines, 0)) >> 32


def python_39() -> bytes:
    """A lambda in a static method, whose class has to be searched for."""
    image, lines = Image(), bytes([0, 1, 4, 2])

    def string(text: bytes) -> int:
        return image.add(48 + len(text), {16: len(text), 32: 0x64, 48: text})

    def type_of(name: bytes, flags: int = 0) -> int:
        return image.add(296, {24: image.add(16, {0: name}), 168: flags})

    def dict_of(key: int, value: int) -> int:
        return image.add(48, {32: image.add(72, {8: 8, 32: 1, 56: key, 64: value})})

    def code(name: bytes, flags: int, *constants: int) -> int:
        items = image.add(32, {16: len(constants), 24: sum(constants)})
        return image.add(128, {8: code_type, 36: struct.pack("<II", flags, 7), 56: items, 104: file,
                               112: string(name), 120: image.add(40, {16: len(lines), 32: lines})})

    code_type, file = type_of(b"code"), string(b"cart.py")
    inner = code(b"<lambda>", 0x11)
    function = image.add(112, {8: type_of(b"function"), 16: code(b"total", 1, inner),
                               104: string(b"Cart.total")})
    method = image.add(24, {8: type_of(b"staticmethod"), 16: function})
    cart = image.add(272, {8: type_of(b"type", 1 << 31), 168: 1 << 9, 264: dict_of(file, method)})
    frame = (inner, dict_of(file, cart), 0, python_stamp(7, b"<lambda>", b"cart.py", lines), 1)
    return image.finish(frame, dict.fromkeys(
        ["_PyEval_EvalFrameDefault", "PyCode_Type", "_PyRuntime", "PyFrame_GetCode"], 1))


def python_314() -> bytes:
    """With a table of offsets, and a name whose characters take two bytes."""
    image, name, lines = Image(), "größe→".encode("utf-16-le"), bytes([0x80, 0, 0xe9, 4])
    offsets = {40: 112, 42: 128, 43: 136, 44: 68, 48: 208, 79: 16, 80: 40}
    runtime = image.add(1024, {0: b"xdebugpy"} | {8 * at: value for at, value in offsets.items()})
    text = image.add(56 + len(name), {16: len(name) // 2, 32: 0x28, 56: name})
    code = image.add(208, {68: 7, 112: text, 128: text, 136: image.add(40, {16: 4, 32: lines})})
    exports = dict.fromkeys(["_PyEval_EvalFrameDefault", "PyCode_Type", "_PyRuntime"], runtime)
    return image.finish((code, 0, 0, python_stamp(7, name, name, lines), 1),
                        exports | {"Py_Version": image.add(8, {0: 0x030e00f0})})


class HotSpot(Image):
    """A VM that has the items which profd asks for, but for some, each in a word of its own."""

    STATICS = {"VM_MAJOR", "VM_RELEASE", "THREAD_COUNT", "INTERPRETER", "CALL_STUB", "ONLY_HEAP",
               "HEAPS", "FIRST_THREAD", "THREAD_LIST", "FLAGS", "FLAG_COUNT", "OBJECTS_BASE",
               "OBJECTS_SHIFT", "CLASSES_BASE", "CLASSES_SHIFT", "ARCHIVE_START", "ARCHIVE_END"}

    def __init__(self, *lacking: str) -> None:
        super().__init__()
        self.add(512, {})
        self.at: dict[str, int] = {}
        header = "".join(path.read_text()
                         for path in sorted(SOURCE.glob("daemon/runtime/hotspot/*.h")))
        sizes: Counter[str] = Counter()
        fields, types = b"", b""
        for item, name in re.findall(r'X\((\w+), \w+,[\s\\]*"([^"]+)"', header):
            owner, _, field = name.rpartition("::")
            family = item.partition("_")[0].replace("NMETHOD", "BLOB")
            if item in lacking:
                continue
            if not owner:
                self.at[item] = {"SIZEOF_NMETHOD": 256, "SIZEOF_POINT": 24}.get(item, 64)
                types += struct.pack("<2Q", self.text(field), self.at[item])
                continue
            sizes[family] += 8
            self.at[item] = self.add(8, {}) if item in self.STATICS else sizes[family]
            fields += struct.pack("<3Q", self.text(owner), self.text(field), self.at[item])
        words = {"Structs": self.add(len(fields) + 24, {0: fields}), "StructEntryArrayStride": 24,
                 "StructEntryTypeNameOffset": 0, "StructEntryFieldNameOffset": 8,
                 "StructEntryIsStaticOffset": 0, "StructEntryOffsetOffset": 16,
                 "StructEntryAddressOffset": 16, "Types": self.add(len(types) + 16, {0: types}),
                 "TypeEntryArrayStride": 16, "TypeEntryTypeNameOffset": 0, "TypeEntrySizeOffset": 8}
        self.exports = {f"gHotSpotVM{name}": self.add(8, {0: word}) for name, word in words.items()}

    def text(self, text: str) -> int:
        return self.add(len(text) + 1, {0: text.encode()})

    def record(self, size: int, tail: bytes = b"", **fields: int | bytes) -> int:
        return self.add(size + len(tail), {size: tail} | {
            self.at[item]: value for item, value in fields.items() if item in self.at})

    def symbol(self, text: bytes) -> int:
        return self.record(24 + len(text), SYMBOL_LENGTH=len(text), SYMBOL_BODY=text)


def hotspot(release: int, tag: int) -> bytes:
    """The tags are those of an interpreted frame (0), a compiled one (1) and a stub's (2)."""
    vm = HotSpot(*(["HEAPS", "NMETHOD_IMMUTABLE", "BLOB_MUTABLE", "POOL_SOURCE"] if release == 8
                   else ["ONLY_HEAP"]), "BLOB_CODE_ADDRESS", "NMETHOD_SCOPES_ADDRESS")
    name, holder = vm.symbol(b"a/Cart$$Lambda$1"), vm.record(32)
    smile = vm.symbol(b"\xed\xa0\xbd\xed\xb8\x80")
    constants = struct.pack("<3Q", 0, smile, vm.symbol(b"Cart.java"))
    pool = vm.record(64, constants, POOL_CLASS=holder, POOL_SOURCE=2)
    for item, value in {"CLASS_NAME": name, "CLASS_POOL": pool, "CLASS_SOURCE": 2}.items():
        vm.put(holder + vm.at[item], value)
    const = vm.record(64, bytes([0xb1, 0xff, 1, 200, 2, 9, 0, 0]), CONST_POOL=pool, CONST_WORDS=9,
                      CONST_FLAGS=1, CONST_CODE_SIZE=1, CONST_NAME=1)
    method = vm.record(16, METHOD_CONST=const)

    scopes = bytes(number + (release >= 20) for number in [0, 0, 1, 1, 1, 1, 2]).ljust(24, b"\0")
    tables = struct.pack("<7Q", method, 0, 4, 1, 0, 8, 4) + scopes
    label, blob = vm.text("call_stub"), vm.record(64, BLOCK_USED=1) + 64
    vm.record(256, tables + b"\x90" * 16, BLOB_NAME=label, BLOB_SIZE=352, BLOB_HEADER_SIZE=256,
              BLOB_FRAME_COMPLETE=1, BLOB_CODE_OFFSET=336, BLOB_MUTABLE=blob,
              BLOB_MUTABLE_METADATA=256, NMETHOD_METADATA=256, NMETHOD_IMMUTABLE=blob,
              NMETHOD_POINTS=264, NMETHOD_DEPENDENCIES=312, NMETHOD_SCOPES_OFFSET=312,
              NMETHOD_STUBS=352, NMETHOD_METHOD=method, NMETHOD_COMPILE_ID=7)
    stub = struct.pack("<3Q", 0, label, label) + bytes(8 * (release == 8))
    vm.add(8, {0: vm.add(48, {0: stub + struct.pack("<2Q", blob + 336, blob + 344)})})
    heap = vm.add(64, {vm.at["HEAP_MEMORY"] + vm.at["SPACE_END"]: 1 << 16})
    statics = {"VM_MAJOR": 25, "VM_RELEASE": label, "THREAD_COUNT": 2, "CALL_STUB": blob + 340,
               "ONLY_HEAP": heap,
               "HEAPS": vm.record(24, ARRAY_LENGTH=1, ARRAY_ITEMS=vm.add(8, {0: heap}))}
    for item in statics.keys() & vm.at.keys():
        vm.put(vm.at[item], statics[item])
    vm.add(256, {})
    frames = [(method, 0, 0, mix(mix(0, name, 0), const, 1 << 16 | 1, 0) >> 32, 0),
              (1 << 56 | blob, blob, 0, 7, 342),
              (2 << 56 | blob, blob, 0, mix(0, label, 352, 0) >> 32, 340)]
    return vm.finish(frames[tag], vm.exports)


def hotspot_locks(release: int) -> bytes:
    """One thread waits for a monitor, and the one that has it for the first one's lock."""
    vm = HotSpot(*(["HEAPS", "THREAD_LIST", "THREAD_LOCKED", "THREAD_OWNER_ID",
                    "CLASS_FIELD_STREAM"] if release == 8 else ["ONLY_HEAP"]))

    def class_of(name: bytes, *fields: bytes) -> int:
        entries = [(i, 16 + 8 * i) for i in range(len(fields))]
        if release == 8:
            data = b"".join(struct.pack("<2H2I", 0, i, 0, at << 2) for i, at in entries)
        else:
            data = bytes([len(fields) + 1, 1]) + b"".join(
                bytes([i + 1, 1, at + 1, 1, 1]) for i, at in entries)
        array = vm.add(4 + len(data), {0: struct.pack("<I", len(data) // (1 + (release == 8))),
                                       4: data})
        pool = vm.record(64, b"".join(struct.pack("<Q", vm.symbol(text)) for text in fields))
        return vm.record(96, CLASS_NAME=vm.symbol(name), CLASS_POOL=pool, CLASS_FIELDS=array,
                         CLASS_FIELD_STREAM=array, CLASS_FIELD_COUNT=len(fields))

    thread_class = class_of(b"java/lang/Thread", b"eetop", b"threadStatus", b"parkBlocker")
    ownable = class_of(b"java/util/concurrent/locks/AbstractOwnableSynchronizer",
                       b"exclusiveOwnerThread")
    sync = vm.record(96, CLASS_NAME=vm.symbol(b"a/Lock$Sync"), CLASS_SUPER=ownable)
    first = vm.add(40, {8: thread_class})
    second = vm.add(40, {8: thread_class, 24: 0x291, 32: vm.add(24, {8: sync, 16: first})})
    monitor = vm.record(32, MONITOR_OWNER=100 if release == 8 else 1,
                        MONITOR_OBJECT=vm.add(8, {0: first}))
    threads = [0]
    for tid, own, fields in ((1, first, {"THREAD_MONITOR": monitor}),
                             (2, second, {"THREAD_STACK_BASE": 128, "THREAD_STACK_SIZE": 64})):
        threads.append(vm.record(256, THREAD_NATIVE=vm.record(16, NATIVE_TID=tid),
                                 THREAD_OBJECT=own if release == 8 else vm.add(8, {0: own}),
                                 THREAD_NEXT=threads[-1], **fields))
        vm.put(own + 16, threads[-1])
    if release > 8:
        base = vm.at["THREAD_LOCKED"] + vm.at["LOCKED_BASE"]
        vm.put(threads[2] + base, first)
        vm.put(threads[2] + base - 8, base + 8)
    yes, heap = vm.add(8, {0: 1}), vm.add(64, {})
    names = [vm.text(name) for name in ("UseCompressedOops", "UseCompressedClassPointers")]
    flags = [vm.record(64, FLAG_NAME=name, FLAG_VALUE=yes) for name in names]
    statics = {"VM_MAJOR": 25, "THREAD_COUNT": 2, "FLAGS": flags[0], "FLAG_COUNT": 2,
               "FIRST_THREAD": threads[2], "ONLY_HEAP": heap,
               "HEAPS": vm.record(24, ARRAY_LENGTH=1, ARRAY_ITEMS=vm.add(8, {0: heap})),
               "THREAD_LIST": vm.record(24, LIST_LENGTH=2, LIST_THREADS=vm.add(
                   16, {0: threads[1], 8: threads[2]}))}
    for item in statics.keys() & vm.at.keys():
        vm.put(vm.at[item], statics[item])
    vm.add(256, {})
    return vm.finish((1, 1, 0, 0, 0), vm.exports)


def python_locks(minor: int) -> bytes:
    """In 3.9 or 3.11, a thread waits for an RLock inside `with` of a Lock that its owner wants."""
    image = Image()

    def new(name: bytes, fields: dict[int, int]) -> int:
        return image.add(32, {8: image.add(32, {24: image.add(32, {0: name})})} | fields)

    lock, rlock = new(b"_thread.lock", {16: 2}), new(b"_thread.RLock", {16: 1, 24: 0x20})
    leave = new(b"builtin_function_or_method",
                {16: image.add(8, {0: image.add(16, {0: b"__exit__"})}), 24: lock})
    names = image.add(32, {16: 1, 24: image.add(64, {48: b"acquire"})})
    state = 0
    for tid, values in (1, (leave, rlock)), (2, (0, lock)):
        stack = struct.pack("<2Q", *values)
        if minor == 9:
            frame = image.add(368, {32: image.add(128, {32: 2, 64: names}), 112: 1, 128: 1,
                                    64: image.add(16, {0: stack})})
            pthread = image.add(64, {48: tid})
            state = image.add(184, {8: state, 24: frame, 176: pthread})
            image.put(rlock + 24, pthread)
        else:
            handlers = image.add(40, {16: 4, 32: bytes([0x80, 4, 4, 3])})
            code = image.add(192, {32: names, 40: handlers, 68: 2})
            frame = image.add(88, {32: code, 56: code + 186, 72: stack})
            state = image.add(168, {8: state, 56: image.add(24, {8: frame}), 152: 16 * tid,
                                    160: tid})
    runtime = image.add(48, {32 if minor == 9 else 40: image.add(24, {8: state, 16: state})})
    exports = dict.fromkeys(
        ["_PyEval_EvalFrameDefault", "PyCode_Type", "_PyRuntime", "PyFrame_GetCode"], runtime)
    return image.finish((1, 2, 0, 0, 0), exports | (
        {"Py_Version": image.add(8, {0: 0x030b00f0})} if minor == 11 else {}))


def v8_13(form: str) -> bytes:
    """A function with another inlined, as "bytecode" or "baseline", "maglev" or "turbofan" code."""
    image, source = Image(), b"f(\r\n g(\n))"
    types = {"BytecodeArray": 186, "Code": 187, "InstructionStream": 192, "ScopeInfo": 280,
             "Script": 167, "SharedFunctionInfo": 282}
    image.add(256, {})  # for the long list of exports

    def new(kind: int, size: int, fields: dict[int, int | bytes]) -> int:
        return image.add(size, {0: image.add(16, {8: kind << 32}) + 1} | fields) + 1

    def string(text: bytes) -> int:
        return new(8, 16 + len(text), {8: len(text) << 32, 16: text})

    def array(*items: int) -> int:
        return new(205, 16 + 8 * len(items),
                   {8: len(items) << 32} | {16 + 8 * at: item for at, item in enumerate(items)})

    def table(*values: int) -> int:
        return new(196, 16 + len(values), {8: len(values) << 32, 16: bytes(values)})

    def function(number: int, name: int) -> int:
        return new(282, 72, {8: bytecode, 24: new(280, 72, {8: 0x7000, 48: name}), 40: script,
                             56: number << 32})

    joined = new(9, 32, {8: len(source) << 32, 16: string(source[:3]), 24: string(source[3:])})
    script = new(167, 72, {8: joined, 16: string(b"file:///a%20b.js"), 64: 5 << 32})
    bytecode = new(186, 72, {8: 3 << 32, 24: table(0, 4, 4, 20), 64: bytes([0x0d, 1, 0xb3])})
    outer, inner = function(1, string(b"f")), function(2, string(b"g"))
    frames = table(14, 0, 4, 4, 1, 0, 0, 0, 0, 37, 1, 0, 2, 0, 0, 14, 15, 4, 4, 48)
    data = array(frames, 0, 0, array(outer, inner), 0, 0, 0, new(195, 16, {8: outer}),
                 table(*struct.pack("<QQ", 4, 1)), 0, 0, 0, 0, 0, 8 << 32, 0, 15 << 32, 12 << 32)
    kind, data, positions = {
        "bytecode": (0, 0, 0), "baseline": (10, bytecode, table(4, 4, 8)),
        "maglev": (11, data, table()),
        "turbofan": (12, data, table(2, 4, 8, 0x80, 0x80, 0x80, 0x80, 0x10))}[form]
    code = new(187, 64, {8: data, 16: positions, 48: kind << 32, 56: 16})
    start = 31 + new(192, 72, {8: code, 24: 16, 32: b"\x0f\x80\x02", 48: struct.pack(
        "<4I4B", 0, 1, 1 | 1 << 4 | 1 << 7, 0, 8, 2, 13, 0)})
    key = start | mix(0, code, 16) >> 48 << 48 if kind else 0
    constants = {"_ZN2v88internal7Version6major_E": 13, "_ZN2v88internal7Version6minor_E": 6,
                 "v8dbg_TaggedSize": 8, "v8dbg_TaggedSizeLog2": 3,
                 "v8dbg_class_JSFunction__shared__": 32}
    constants |= {f"v8dbg_type_{name}__": value for name, value in types.items()}
    return image.finish(
        (outer | 1 << (62 if kind else 56), key, 0, mix(0, 5 << 32, 1, key, 0) >> 32, 4),
        {name: image.add(8, {0: value}) for name, value in constants.items()})


def seeds(directory: Path) -> None:
    for make in python_39, python_314:
        Path(directory, make.__name__).write_bytes(make())
    for minor in 9, 11:
        Path(directory, f"python_locks_{minor}").write_bytes(python_locks(minor))
    for release in 8, 25:
        Path(directory, f"hotspot_locks_{release}").write_bytes(hotspot_locks(release))
        for tag in range(3):
            Path(directory, f"hotspot_{release}_{tag}").write_bytes(hotspot(release, tag))
    for form in "bytecode", "baseline", "maglev", "turbofan":
        Path(directory, f"v8_{form}").write_bytes(v8_13(form))
