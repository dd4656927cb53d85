"""Runs clang-tidy on every C file of ours, including those that meson does not build."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1]
BUILD = Path(sys.argv[1]).resolve()
BUILT = {(BUILD / entry["file"]).resolve()
         for entry in json.loads((BUILD / "compile_commands.json").read_text())}


def arguments(path):
    if path in BUILT:
        return ["-p", BUILD, path]
    if path.name.endswith(".bpf.c"):
        return [path, "--", "-target", "bpf", "-D__TARGET_ARCH_x86", "-I..",
                "-idirafter", "/usr/include/x86_64-linux-gnu"]
    return [path, "--", "-D_GNU_SOURCE", "-I..", "-I."]


def check(path):
    result = subprocess.run(["clang-tidy", "--quiet", *arguments(path)], cwd=BUILD, text=True,
                            capture_output=True)
    if result.returncode:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


files = [path for top in ("bpf", "client", "common", "daemon", "tests")
         for path in sorted((SOURCE / top).rglob("*.c"))]
with ThreadPoolExecutor(os.cpu_count()) as pool:
    sys.exit(0 if all(list(pool.map(check, files))) else 1)
