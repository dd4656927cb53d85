"""profctl annotate on live samples, judged by objdump and addr2line."""

import collections
import os
import re
import shutil

import pytest

import binutils
from harness import ALICE, BOB, PROGRAMS


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon("-F", 1997, "-e", "cpu-clock,task-clock", "--no-locks")


@pytest.fixture(scope="module")
def program(programs):
    return programs.compile("annotated.c")


@pytest.fixture(scope="module")
def annotate(daemon, program):
    """Runs annotate on one run of the program, by Alice."""
    pid = daemon.scope.run(program, 300, uid=ALICE).pid

    def run(*arguments, **options):
        return daemon.profctl("annotate", "-p", pid, *arguments, **options)
    run.json = lambda *arguments: daemon.json("annotate", "-p", pid, *arguments, uid=ALICE)
    run.pid = pid
    return run


def self_samples(daemon, pid, *arguments):
    entries = daemon.json("report", "-p", pid, "-s", "sym", *arguments)["entries"]
    return {entry["symbol"]: entry["self_samples"] for entry in entries}


def code_lines(text):
    """(numbers, address, instruction) for each instruction of the text view."""
    return re.findall(r"^([\d. ]*) [:│] [^\n]*? ([0-9a-f]+): (. .*)$", text, re.M)


@pytest.mark.threaded
def test_hottest_function_matches_binutils_and_the_report(daemon, program, annotate):
    result = annotate.json()
    start, size = binutils.symbols(program)["hot"]
    theirs = binutils.instructions(program, start, size)
    chains = binutils.inline_chains(program, theirs)

    assert (result["symbol"], result["dso"]) == ("hot", "annotated")
    assert [(one["address"], one["offset"], one["file"], one["line"])
            for one in result["instructions"]] \
        == [(hex(address), address - start, *chains[address][0][1:]) for address in theirs]
    assert sum(one["samples"] for one in result["instructions"]) == result["samples"] \
        == self_samples(daemon, annotate.pid)["hot"] > 100
    assert any("not a precise event" in note for note in result["notes"])


def test_jumps_calls_and_data_are_those_of_objdump(program, annotate):
    start, size = binutils.symbols(program)["hot"]
    theirs = binutils.instructions(program, start, size)
    ours = {int(one["address"], 16): one for one in annotate.json("hot")["instructions"]}
    targets = {address: int(text.split()[1], 16) for address, text in theirs.items()
               if text.startswith("j")}
    references = {address: re.search(r"<(.*)>", text)[1] for address, text in theirs.items()
                  if "<" in text and address not in targets}

    assert set(references.values()) == {"helper", "total"}
    assert {at: one["reference"] for at, one in ours.items() if "reference" in one} == references
    assert {at: start + one["target"] for at, one in ours.items() if "target" in one} == targets
    assert {at: one["jumps"] for at, one in ours.items() if "jumps" in one} \
        == collections.Counter(targets.values())


def test_text_shows_percentages_source_and_arrows(annotate):
    result = annotate.json()
    text = annotate(env={"LC_ALL": "C.UTF-8"}).stdout
    lines = code_lines(text)

    assert [int(offset, 16) for _, offset, _ in lines] \
        == [one["offset"] for one in result["instructions"]]
    for (percent, _, _), one in zip(lines, result["instructions"]):
        assert float(percent.strip() or 0) \
            == pytest.approx(100 * one["period"] / result["period"], abs=0.006)

    source = (PROGRAMS / "annotated.c").read_text().splitlines()
    shown = re.findall(r" annotated\.c:(\d+)  (.*?)(?:  \[in .*)?$", text, re.M)
    assert shown and all(source[int(number) - 1].strip() == line for number, line in shown)
    assert re.search(r"\[in scramble inlined at annotated\.c:\d+, in step inlined at", text)
    assert re.search(r"→ call\w* +helper$", text, re.M) and "# total" in text
    assert "↑ j" in text and "╭" in text and "╰" in text
    assert annotate(env={"LC_ALL": "C"}).stdout.isascii()


def test_display_options(program, annotate):
    start, _ = binutils.symbols(program)["hot"]
    assert "annotated.c:" not in annotate("--no-source").stdout
    assert code_lines(annotate("--full-addr").stdout)[0][1] == f"{start:x}"
    assert "%r" in annotate("-M", "att").stdout
    intel = annotate("-M", "intel", "--no-source").stdout
    assert "qword ptr [rip" in intel and "%r" not in intel
    assert sum(int(count.strip() or 0) for count, _, _ in code_lines(annotate("-n").stdout)) \
        == annotate.json()["samples"]


def test_hottest_lines_come_first(annotate):
    by_line = collections.Counter()
    for one in annotate.json()["instructions"]:
        by_line[one["line"]] += one["samples"]
    summary = annotate("-l", "-n").stdout.split("Hottest lines")[1].split("\n\n")[0]
    rows = [(int(count), int(line))
            for count, line in re.findall(r"^ *(\d+)  annotated\.c:(\d+)", summary, re.M)]
    assert rows[0][0] == max(by_line.values())
    assert all(by_line[line] == count for count, line in rows)
    assert [count for count, _ in rows] == sorted((count for count, _ in rows), reverse=True)


def test_a_column_for_each_event(daemon, annotate):
    events = ["task-clock", "cpu-clock"]
    result = annotate.json("-e", ",".join(events))
    assert [event["name"] for event in result["events"]] == events
    for column, event in enumerate(events):
        assert sum(one["events"][column]["samples"] for one in result["instructions"]) \
            == self_samples(daemon, annotate.pid, "-e", event)["hot"]
    assert re.search(r"task-clock +cpu-clock [:│]", annotate("-e", ",".join(events)).stdout)


def test_function_without_samples_says_so(annotate):
    result = annotate.json("never_called")
    assert result["samples"] == 0 and result["instructions"]
    assert any("no samples" in note for note in result["notes"])


@pytest.mark.parametrize("arguments, status, words", [
    (["hto"], 1, "Did you mean 'hot'"),
    (["-M", "motorola"], 2, "intel"),
    (["-e", "cpu-clock,page-faults"], 2, "task-clock"),
    (["hot", "helper"], 2, "helper"),
])
def test_bad_input_is_explained(annotate, arguments, status, words):
    result = annotate(*arguments, check=False)
    assert (result.returncode, result.stdout) == (status, "") and words in result.stderr


def test_another_user_learns_nothing(daemon, annotate):
    assert daemon.json("annotate", uid=BOB)["instructions"] == []
    for name in ("hot", "hto", "never_called"):
        refusal = daemon.profctl("annotate", name, uid=BOB, check=False)
        assert refusal.returncode == 1
        assert not re.search(r"annotated|\bhot\b", refusal.stderr.replace(f"'{name}'", ""))


def test_ambiguous_name_lists_candidates_that_work(daemon, programs, program, annotate):
    # Other code under the same names, and the same code at the same address in another file.
    others = [programs.compile("annotated.c", "-O1", "-no-pie"),
              programs.compile("annotated.c", "-g1", name="twin")]
    pids = ",".join(str(pid) for pid in
                    [annotate.pid] + [daemon.scope.run(path, 20).pid for path in others])
    refusal = daemon.profctl("annotate", "hot", "-p", pids, check=False)
    candidates = re.findall(r"^  (hot@\S+) in (\w+), (\d+) samples", refusal.stderr, re.M)

    assert refusal.returncode == 1 and len(candidates) == 3
    for name, dso, samples in candidates:
        result = daemon.json("annotate", name, "-p", pids)
        assert (result["dso"], result["samples"]) == (dso, int(samples))
    assert daemon.json("annotate", "hot", "-p", pids, "--dsos", "twin")["dso"] == "twin"


def test_source_is_read_with_the_callers_rights(daemon, programs, open_path):
    private = shutil.copy(PROGRAMS / "annotated.c", open_path / "private.c")
    private.chmod(0o600)
    pid = daemon.scope.run(programs.compile(private), 20, uid=ALICE).pid
    assert "value * 31" in daemon.profctl("annotate", "-p", pid, "hot").stdout
    text = daemon.profctl("annotate", "-p", pid, "hot", uid=ALICE).stdout
    assert "value * 31" not in text and "Permission denied" in text and "private.c:" in text

    (open_path / "moved").mkdir()
    private.rename(open_path / "moved/private.c")
    os.mkfifo(private)
    assert "not a regular file" in daemon.profctl("annotate", "-p", pid, "hot").stdout
    assert "value * 31" in daemon.profctl("annotate", "-p", pid, "hot", "--prefix",
                                          open_path / "moved").stdout


def test_libcs_vector_code_loses_no_sample(daemon, programs):
    """On a CPU with AVX-512, this is the code that capstone 4 cannot decode."""
    pid = daemon.scope.run(programs.compile("named.c", "-fno-builtin"), "libc").pid
    result = daemon.json("annotate", "-p", pid, "--dsos", "libc.so.6")
    assert [int(one["address"], 16) for one in result["instructions"]] \
        == list(binutils.instructions(result["path"], int(result["address"], 16), result["size"]))
    assert sum(one["samples"] for one in result["instructions"]) \
        == self_samples(daemon, pid)[result["symbol"]] > 0


def test_kernel_code_and_addresses_are_for_root_only(daemon):
    pid = daemon.scope.run("dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=40",
                           uid=ALICE).pid
    arguments = ("annotate", "-p", pid, "--dsos", "[kernel.kallsyms]")
    ordinary, root = daemon.json(*arguments, uid=ALICE), daemon.json(*arguments)

    assert not ordinary["disassembled"] and any("root" in note for note in ordinary["notes"])
    assert all(one["text"] == "" and int(one["address"], 16) < 1 << 32
               for one in ordinary["instructions"])
    assert root["disassembled"] or any("vmlinux" in note for note in root["notes"])
    assert ordinary["samples"] > 0
    assert {one["offset"]: one["samples"] for one in root["instructions"] if one["samples"]} \
        == {one["offset"]: one["samples"] for one in ordinary["instructions"]}


@pytest.mark.parametrize("count, disassembled", [(100000, True), (300000, False)])
def test_enormous_function_is_bounded(daemon, programs, open_path, count, disassembled):
    (open_path / "huge.c").write_text(
        "#include <time.h>\n"
        f'int main(void) {{ while (clock() < 30000) __asm__(".fill {count}, 1, 0x90"); }}\n')
    pid = daemon.scope.run(programs.compile(open_path / "huge.c")).pid
    text = daemon.profctl("annotate", "-p", pid, "main").stdout
    assert (text.count(" nop\n") >= count) == disassembled
    assert ("more than 250000" in text) != disassembled
    as_json = daemon.profctl("--json", "annotate", "-p", pid, "main", check=False)
    assert ("too large" in as_json.stderr) == disassembled
