"""Names come from the profiled programs, and must stay text in every output."""

import json
import os
import re
import subprocess

import pytest

from viewers import Tmux, on_terminal, parse_flamegraph, parse_folded, pprof, rows_of

# Each name, and how a terminal shows it.
THREADS = {
    b"a b;c 7": "a b;c 7",
    b"new\nline\r": r"new\x0aline\x0d",
    b"\"q'\\<&]]>%s%n": "\"q'\\<&]]>%s%n",
    b"\x1b[2J\x1b]0;x\x07": r"\x1b[2J\x1b]0;x\x07",
    b"bad\xff\xc3": r"bad\xff\xc3",
    "\x7f\x9b\u202e\uffff".encode(): r"\x7f\xc2\x9b\xe2\x80\xae\xef\xbf\xbf",
    "日本語".encode(): "日本語",
}
SYMBOL = b"</title><script>alert(1)</script>;\n\x1b[5m\xfe (x"
SYMBOL_SHOWN = r"</title><script>alert(1)</script>;\x0a\x1b[5m\xfe (x"
CONTROLS = re.compile("[\0-\t\x0b-\x1f\x7f-\x9f\u202e]")


@pytest.fixture(scope="module")
def pid(daemon, programs):
    plain = programs.compile("hostile_names.c")
    renamed = plain.with_name("odd \x1b[7m;<name")
    subprocess.run(["objcopy", "--redefine-sym", b"placeholder=" + SYMBOL, plain, renamed],
                   check=True)
    return daemon.scope.run(renamed, 40, *THREADS).pid


def output_of(daemon, pid, *arguments):
    """Fails unless the output is valid UTF-8 without control codes."""
    text = daemon.profctl(*arguments, "-p", pid, text=False).stdout.decode()
    assert not CONTROLS.search(text)
    return text


def test_text(daemon, pid):
    text = output_of(daemon, pid, "report", "-s", "comm,dso,sym,cmdline")
    assert len(rows_of(text)) == \
        len(daemon.json("report", "-p", pid, "-s", "comm,dso,sym,cmdline")["entries"])
    for shown in [*THREADS.values(), SYMBOL_SHOWN, r"odd \x1b[7m;<name"]:
        assert shown in text
    assert f"--{SYMBOL_SHOWN}\n" in output_of(daemon, pid, "report", "-g", "callee")
    assert SYMBOL_SHOWN in output_of(daemon, pid, "annotate")


def test_a_terminal_gets_only_our_colours(daemon, pid):
    status, text = on_terminal([daemon.programs.profctl, "--socket", daemon.socket, "--no-pager",
                                "report", "-g", "-p", pid], LC_ALL="C.UTF-8")
    assert status == 0 and SYMBOL_SHOWN in text
    assert not CONTROLS.search(re.sub(r"\033\[([0-2]m|3[1-6]m|K)|\r", "", text))


def test_wide_characters_stay_in_their_column(daemon, pid):
    text = daemon.profctl("report", "-p", pid, "-s", "comm,uid",
                          env={**os.environ, "LC_ALL": "C.UTF-8"}).stdout
    assert len({row.replace("日本語", "......").rindex(" ") for row in rows_of(text)}) == 1


def test_json(daemon, pid):
    entries = json.loads(output_of(daemon, pid, "report", "--json"))["entries"]
    assert {name.decode(errors="backslashreplace") for name in THREADS} <= \
        {entry["comm"] for entry in entries}
    assert entries[0]["symbol"] == SYMBOL.decode(errors="backslashreplace")


def test_a_name_as_shown_works_as_a_filter(daemon, pid):
    for shown in (r"bad\xff\xc3", r"new\x0aline\x0d"):
        assert daemon.json("report", "-p", pid, "--comm", shown)["samples"] > 0
    assert daemon.json("report", "-p", pid, "--symbols", SYMBOL_SHOWN)["samples"] > 0


def test_folded(daemon, pid):
    stacks = parse_folded(output_of(daemon, pid, "export"))
    assert sum(stacks.values()) == daemon.json("report", "-p", pid)["samples"]
    assert {shown.replace(";", ":") for shown in THREADS.values()} == \
        {stack[0] for stack in stacks if stack[-1] == SYMBOL_SHOWN.replace(";", ":")}


def test_svg(daemon, pid):
    svg = output_of(daemon, pid, "flamegraph", "--title", "<b>&")
    assert {*THREADS.values(), SYMBOL_SHOWN} <= {frame.name for frame in parse_flamegraph(svg)}
    assert svg.count("<script") == 1


def test_pprof(daemon, pid, tmp_path):
    path = tmp_path / "names.pb.gz"
    daemon.profctl("export", "-p", pid, "-o", path)
    raw = pprof(path, "-raw")
    assert SYMBOL_SHOWN in raw and not CONTROLS.search(raw) and "\ufffd" not in raw
    for shown in THREADS.values():
        assert f"comm:[{shown}]" in raw


def test_top(daemon, pid, tmp_path):
    with Tmux(tmp_path, [daemon.programs.profctl, "--socket", daemon.socket, "top", "--since", "5m",
                         "-p", pid, "-s", "comm"]) as top:
        for shown in THREADS.values():
            top.expect(re.escape(shown))
