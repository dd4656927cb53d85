"""Names and lines through the daemon, for each way that a file can carry them."""

import lzma
import os
import shutil

import pytest

import binutils

# Past the length at which libiberty gives up by default.
LONG_ARGUMENTS = [f"Argument{number:03}" for number in range(120)]
LONG_MANGLED = "_ZN5TupleIJ" + "".join(f"11{name}" for name in LONG_ARGUMENTS) + "EE4spinEv"
LONG_NAME = "Tuple<" + ", ".join(LONG_ARGUMENTS) + ">::spin"
FLAGS = ("-fno-builtin", f'-DLONG_NAME="{LONG_MANGLED}"')
NAMES = {"plain", "w", "space::Thing::work", LONG_NAME, "demo::engine::turn",
         "demo::engine::crank", "fetch", "sizeless"}


@pytest.fixture(scope="module")
def daemon(start_module_daemon):
    return start_module_daemon("-F", 1997, "--no-locks")


def profile(daemon, path, *arguments):
    """The samples of each of the program's own functions."""
    child = daemon.scope.run(path, *arguments)
    entries = daemon.json("report", "-p", child.pid, "-s", "dso,sym")["entries"]
    return {entry["symbol"]: entry["self_samples"] for entry in entries
            if entry["dso"] == path.name}


def test_names_are_public_and_demangled(daemon, programs):
    names = profile(daemon, programs.compile("named.c", *FLAGS)).keys()
    assert NAMES <= names
    assert not {"inner_label", "wchar_t", "__internal_fetch", "a_local"} & names


def test_minidebuginfo(daemon, programs, open_path):
    built, stripped = programs.compile("named.c", *FLAGS), open_path / "mini"
    binutils.run("objcopy", "--only-keep-debug", built, open_path / "debug")
    binutils.run("objcopy", "--strip-debug", open_path / "debug")
    (open_path / "debug.xz").write_bytes(lzma.compress((open_path / "debug").read_bytes()))
    binutils.run("objcopy", "-S", f"--add-section=.gnu_debugdata={open_path}/debug.xz", built,
                 stripped)
    assert NAMES <= profile(daemon, stripped).keys()


def test_stripped_functions_are_told_apart_and_take_no_neighbours_name(daemon, programs, open_path):
    built = programs.compile("named.c", *FLAGS, "-Wl,--export-dynamic-symbol=plain",
                             "-Wl,--export-dynamic-symbol=inner_label")
    binutils.run("strip", "-o", open_path / "bare", built)
    starts = {name: start for name, (start, _) in binutils.symbols(built).items()}
    samples = profile(daemon, open_path / "bare")

    assert {name for name in samples if not name.startswith("bare+0x")
            and not name.endswith("@plt")} == {"plain"}
    for name in ("w", "_ZN5space5Thing4workEiPKc", "__internal_fetch"):
        assert f"bare+{starts[name]:#x}" in samples
    assert samples["plain"] < sum(samples.values()) / 4

    annotation = daemon.json("annotate", f"bare+{starts['w']:#x}")
    assert annotation["instructions"][0]["address"] == hex(starts["w"])


@pytest.mark.parametrize("flags", [
    ("-Wl,-z,lazy",), ("-fcf-protection", "-Wl,-z,ibtplt"), ("-fuse-ld=lld",),
], ids=["plt", "plt.sec", "lld"])
def test_plt_stubs_are_named_and_keep_their_callers(daemon, programs, flags):
    child = daemon.scope.run(programs.compile("named.c", *FLAGS, *flags), "plt")
    folded = daemon.profctl("export", "--format", "folded", "-p", child.pid).stdout
    stacks = [[frame for frame in line.rpartition(" ")[0].split(";") if not frame.endswith("_[k]")]
              for line in folded.splitlines()]
    in_stub = [stack for stack in stacks if stack[-1] == "abs@plt"]
    assert in_stub
    assert all(stack[1] == "_start" and stack[-2] == "through_plt" for stack in in_stub)


def chains_of(daemon, path):
    child = daemon.scope.run(path, 20)
    chains = {}
    for instruction in daemon.json("annotate", "hot", "-p", child.pid)["instructions"]:
        calls = instruction.get("inlined", [])
        names = [call["symbol"] for call in calls] + ["hot"]
        chains[int(instruction["address"], 16)] = [
            (name, os.path.normpath(place["file"]), place["line"])
            for name, place in zip(names, [instruction] + calls)]
    return chains


def compress(method):
    def convert(path):
        binutils.run("objcopy", f"--compress-debug-sections={method}", path)
        assert method.upper() in binutils.run("readelf", "-t", path)
    return convert


def share_with_dwz(path):
    shutil.copy(path, path.with_name("twin"))
    binutils.run("dwz", "-m", path.with_name("shared.debug"), path, path.with_name("twin"))
    assert ".gnu_debugaltlink" in binutils.run("readelf", "-SW", path)


@pytest.mark.parametrize("convert", [compress("zlib"), compress("zstd"), share_with_dwz],
                         ids=["zlib", "zstd", "dwz"])
def test_packed_debug_information_gives_the_same_lines(daemon, programs, open_path, convert):
    built = programs.compile("annotated.c")
    convert(shutil.copy(built, open_path / "packed"))
    chains = chains_of(daemon, open_path / "packed")
    assert chains == binutils.inline_chains(built, chains)
    assert ["scramble", "step", "hot"] in [[name for name, _, _ in chain]
                                           for chain in chains.values()]


@pytest.mark.parametrize("compiler, version", [("gcc", "-gdwarf-4"), ("clang", "-gdwarf-4")])
def test_other_producers_give_addr2lines_lines(daemon, programs, compiler, version):
    built = programs.compile("annotated.c", version, compiler=compiler)
    chains = chains_of(daemon, built)
    assert chains == binutils.inline_chains(built, chains)


def test_split_dwarf_gives_names_and_lines(daemon, programs):
    chains = chains_of(daemon, programs.compile("annotated.c", "-gsplit-dwarf"))
    expected = binutils.inline_chains(programs.compile("annotated.c"), chains)
    assert {address: chain[0][1:] for address, chain in chains.items()} \
        == {address: chain[0][1:] for address, chain in expected.items()}
