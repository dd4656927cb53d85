"""What binutils says of a file, for judging profd by."""

import os
import re
import subprocess


def run(*command, **options):
    return subprocess.run([str(word) for word in command], check=True, text=True,
                          stdout=subprocess.PIPE, **options).stdout


def loaded_library(name):
    """The path of a library that this process has mapped."""
    with open("/proc/self/maps") as maps:
        return next(line.split()[-1] for line in maps if line.rstrip().endswith("/" + name))


def symbols(path):
    """{name: (address, size)} for the symbols that have a size."""
    rows = (line.split() for line in run("nm", "-S", "--defined-only", path).splitlines())
    return {row[3]: (int(row[0], 16), int(row[1], 16)) for row in rows if len(row) == 4}


def instructions(path, start=None, size=None):
    """{address: text}."""
    bounds = [] if start is None else [f"--start-address={start}", f"--stop-address={start + size}"]
    listing = run("objdump", "-dz", "--no-show-raw-insn", *bounds, path)
    return {int(address, 16): text
            for address, text in re.findall(r"^ *([0-9a-f]+):\t(.*)", listing, re.M)}


def inline_chains(path, addresses):
    """{address: [(function, file, line)]}, innermost first."""
    chains = {}
    lines = iter(run("addr2line", "-afi", "-e", path, *map(hex, addresses)).splitlines())
    for line in lines:
        if line.startswith("0x"):
            chain = chains[int(line, 16)] = []
        else:
            file, number = re.match(r"(.*):(\d+|\?)", next(lines)).groups()
            chain.append((line, os.path.normpath(file), int(number.replace("?", "0"))))
    return chains


def frame_rules(path):
    """[(address, {"CFA": "rsp+8", "rbp": "c-16", ...})] from .eh_frame."""
    rules, columns, end = [], None, 0
    for line in run("readelf", "--debug-dump=no-follow-links,frames-interp", path).splitlines():
        words = re.sub(r" \(\w+\)", "", line).split()
        if " FDE " in line or " CIE" in line:
            columns, end = None, int(line.rpartition("..")[2], 16) if " FDE " in line else 0
        elif words[:1] == ["LOC"]:
            columns = words[1:]
        elif columns and len(words) == len(columns) + 1 and int(words[0], 16) < end:
            rules.append((int(words[0], 16), dict(zip(columns, words[1:]))))
    return rules
