"""A seeded run of each libFuzzer target. PROFD_FUZZ_SECONDS makes it a real search."""

import importlib
import os
import subprocess
from pathlib import Path

import pytest

from harness import SOURCE

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ.get("PROFD_FUZZ_BUILD", SOURCE / "build-fuzz")).resolve()
SECONDS = os.environ.get("PROFD_FUZZ_SECONDS")


@pytest.mark.parametrize("name", sorted(path.stem.removeprefix("fuzz_")
                                        for path in HERE.glob("fuzz_*.c")))
def test_fuzz(name, tmp_path):
    if (HERE / f"seeds_{name}.py").exists():
        importlib.import_module(f"seeds_{name}").seeds(tmp_path)
    limits = [f"-max_total_time={SECONDS}"] if SECONDS else [
        "-seed=1", "-runs=20000", "-max_total_time=4"]
    result = subprocess.run(
        [BUILD / f"tests/fuzz_{name}", *limits, "-timeout=60", "-close_fd_mask=3",
         f"-artifact_prefix={BUILD}/{name}-", tmp_path],
        capture_output=True, text=True, errors="replace")
    print(result.stderr[-6000:])
    assert result.returncode == 0 and "Done " in result.stderr
