"""Flame graphs of more stacks than they can show."""

import json
import random
import re

import pytest

from perf_file import Elf, PerfFile
from viewers import in_chromium, parse_flamegraph

FUNCTIONS = 12


@pytest.fixture(scope="module")
def draw(programs, tmp_path_factory):
    """Random stacks in two programs whose functions have the same, long names."""
    directory, dice, recording = tmp_path_factory.mktemp("flame"), random.Random(1), PerfFile()
    names = [f"function_{number}_{'x' * 300}" for number in range(FUNCTIONS)]
    elfs = []
    for number in range(2):
        source = directory / f"twin{number}.c"
        source.write_text("".join(f"int {name}(int x) {{ return x + {number}; }}\n"
                                  for name in names) + "int main(void) {}\n")
        elfs.append(Elf(programs.compile(source, "-O0"), base=0x555500000000 + (number << 32)))
    recording.run(elfs[0])
    recording.map(elfs[1])
    for _ in range(3000):
        leaf, *callers = (dice.choice(elfs).symbols[dice.choice(names[:width])] + 1
                          for width in (FUNCTIONS, FUNCTIONS, FUNCTIONS, 4, 3, 2))
        recording.sample(leaf, callers)
    recording.write(directory / "perf.data")
    return lambda *arguments: programs.run_profctl("-i", directory / "perf.data", "flamegraph",
                                                   *arguments).stdout


def boxes(svg):
    return [(frame.summary, frame.left, frame.depth) for frame in parse_flamegraph(svg)]


def test_leaving_small_calls_in_the_daemon_changes_no_box(draw, tmp_path):
    # JSON has all the stacks, and so has what is drawn with it.
    reply = json.loads(draw("--percent-limit", 0.3, "--json", "-o", tmp_path / "whole.svg"))
    whole = boxes((tmp_path / "whole.svg").read_text())
    assert len(reply["stacks"]) > 2900 and 100 < len(whole) < 1000
    assert boxes(draw("--percent-limit", 0.3)) == whole


def test_the_default_limit_rises_to_keep_the_file_small(draw):
    small, large = draw(), draw("--percent-limit", 0.01)
    assert len(small) <= 2_000_000 < len(large) and "Boxes below" not in large
    limit = re.search(r"Boxes below ([\d.]+)% are left out", small)[1]
    assert boxes(small) == boxes(draw("--percent-limit", limit))


@pytest.mark.unsanitized
def test_a_narrow_box_gets_its_name_when_it_is_zoomed(draw, tmp_path):
    name, offset = json.loads(in_chromium(draw("--percent-limit", 0.3), """
        const group = [...document.querySelectorAll("#frames g")].find(g => g.children.length < 3);
        group.dispatchEvent(new Event("click", {bubbles: true}));
        const [, rect, text] = group.children;
        done([text.textContent, text.getAttribute("y") - rect.getAttribute("y")]);""", tmp_path))
    assert name.startswith("function_") and offset == 13
