"""Right stacks for assembly, musl, 32-bit code, fibers and Go, in each tier of the unwinder."""

import functools
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import PROGRAMS, wait_for
from stacks import LIBC, MAIN, Samples, judge, need
from toolchains import build_go

pytestmark = [pytest.mark.usefixtures("needs_bpf"), pytest.mark.unsanitized]

BOLT = Path("/usr/lib/llvm-16/bin/llvm-bolt")
FOR_EVER_MS = 1000000
ANY = "(;[^;]+)*"


@pytest.fixture(scope="module")
def sampler(start_module_daemon):
    return start_module_daemon("-e", "cpu-clock", "-F", 1999, "--no-locks", "--no-waits")


def run_on_host(sampler, program, mode, ms=60):
    """A daemon that is stopped publishes nothing, so every stack is copied."""
    with sampler.paused():
        return sampler.scope.run(program, mode, ms)


def run_in_bpf(sampler, program, mode):
    def walked():
        return sampler.call("Status")["unwind"]["bpf_tier"]

    enough = walked() + 400
    child = sampler.scope.start(program, mode, FOR_EVER_MS)
    try:
        wait_for(lambda: walked() >= enough, "the BPF tier to take over")
    finally:
        child.stop()
    return child


def outcome(sampler, child, program, leaf):
    """Keeps the stacks that have a frame like `leaf`."""
    return Samples.of(sampler, "-p", child.pid, "--comm", program.name[:15]).only(
        lambda stack: any(re.fullmatch(leaf, name) for name in stack))


def are_like(pattern):
    def check(samples):
        samples.assert_mostly(lambda stack: re.fullmatch(pattern + ANY, ";".join(stack)))
        samples.assert_whole()
    return check


def check(sampler, program, mode, leaf, pattern, tiers=(run_on_host, run_in_bpf)):
    for run in tiers:
        judge(lambda: outcome(sampler, run(sampler, program, mode), program, leaf),
              are_like(pattern), least=50)


def build(programs, kind):
    if kind == "musl":
        need("musl-gcc")
        return programs.compile("native.c", compiler="musl-gcc")
    if kind == "musl-static":
        need("musl-gcc")
        return programs.compile("native.c", "-static", "-fno-asynchronous-unwind-tables", "-g0",
                                compiler="musl-gcc")
    if kind == "32-bit":
        if not Path("/usr/lib32/crt1.o").exists():
            pytest.skip("libc6-dev-i386 is not installed")
        return programs.compile("native.c", "-m32", "-static", "-idirafter",
                                "/usr/include/x86_64-linux-gnu")
    flags = {"plain": [], "frame-pointers": ["-fno-omit-frame-pointer"], "relocations": ["-Wl,-q"],
             "vectors": ["-DVECTOR_COUNT=1600000"]}
    return programs.compile("native.c", PROGRAMS / "handwritten.S", *flags[kind])


@pytest.mark.parametrize("kind, function", [
    ("frame-pointers", "bare_leaf"), *(("plain", name) for name in (
        "bare_leaf", "pushing_leaf", "misleading", "aligning", "dispatching", "frame_in_r12",
        "frame_behind_index", "aligning_twice"))])
def test_assembly_keeps_its_callers(sampler, programs, kind, function):
    check(sampler, build(programs, kind), f"call_{function}", f"{function}|spin",
          f"{MAIN};repeat;call_{function};{function}")


@pytest.mark.parametrize("name, callee", [
    ("tabled", ""), ("aligned_case", ""), ("sharing", ";bare_leaf"), ("cramped", ""),
    ("beyond_vectors", "")])
def test_assembly_that_only_pointers_lead_to(sampler, programs, name, callee):
    check(sampler, build(programs, "vectors"), f"call_{name}", f"{name}_code",
          f"{MAIN};repeat;call_{name};{name}_code{callee}")


@pytest.mark.parametrize("run", [run_on_host, run_in_bpf])
def test_a_guess_that_may_drop_a_caller_is_marked(sampler, programs, run):
    program = build(programs, "frame-pointers")
    samples = outcome(sampler, run(sampler, program, "call_unknowable"), program, "unknowable")
    assert samples.stacks and samples.truncated > 0.5 * samples.count


def test_generated_code_without_a_frame_pointer_is_marked_and_not_copied(sampler, programs):
    def walks():
        return Counter(sampler.call("Status")["unwind"])

    def is_left_to_bpf():
        before = walks()
        child.wait_for_cpu(0.1)
        added = walks() - before
        return added["bpf_tier"] > 10 * added["host_tier"]

    child = sampler.scope.start(build(programs, "plain"), "misuse_frame_pointer", FOR_EVER_MS)
    try:
        wait_for(is_left_to_bpf, "the BPF tier to take over")
    finally:
        child.stop()
    samples = Samples.of(sampler, "-p", child.pid).only(lambda stack: stack[-1] == "[unknown]")
    assert set(samples.stacks) == {("[unknown]",)}
    assert samples.truncated >= samples.stacks.total()


@pytest.mark.parametrize("kind", ["musl", "musl-static", "32-bit"])
@pytest.mark.parametrize("mode, leaf, pattern", [
    ("sort_words", "qsort.*|compare|strcmp", "_start(;[^;]+){1,3};main;repeat;sort_words"),
    ("take_signal", "spin", f"_start(;[^;]+){{1,3}};main;repeat;take_signal{ANY};handle;spin"),
    ("start_thread_and_join", "spin", f"{LIBC};{LIBC};run_thread;repeat;spin"),
], ids=["calls", "signal", "thread"])
def test_other_c_libraries(sampler, programs, kind, mode, leaf, pattern):
    # A 32-bit signal returns through the vDSO, which can be read only while its process lives.
    tiers = [run_on_host] * ((kind, mode) != ("32-bit", "take_signal")) + [run_in_bpf]
    check(sampler, build(programs, kind), mode, leaf, pattern, tiers)


def test_a_frame_that_is_larger_than_the_copy_keeps_its_callers(sampler, programs):
    """The runs are short, so that the ring holds their copies."""
    check(sampler, build(programs, "plain"), "fill_two_frames", "spin",
          f"{MAIN};repeat;fill_two_frames;fill_large_frame;spin",
          [functools.partial(run_on_host, ms=6)])


def test_rows_that_follow_a_terminator(sampler, programs, open_path):
    if not BOLT.exists():
        pytest.skip("bolt-16 is not installed")
    subprocess.run([BOLT, build(programs, "relocations"), "-o", open_path / "bolted"], check=True,
                   capture_output=True)
    # No instruction shows where this function's frame is, so only its rows can.
    check(sampler, open_path / "bolted", "call_frame_behind_index", "frame_behind_index",
          f"{MAIN};repeat;call_frame_behind_index;frame_behind_index")


@pytest.mark.parametrize("name", ["aes-128-gcm", "chacha20-poly1305", "aes-256-cbc", "modexp"])
def test_openssl(sampler, programs, name):
    if not Path("/usr/include/openssl/evp.h").exists():
        pytest.skip("libssl-dev is not installed")
    check(sampler, programs.compile("ciphers.c", "-lcrypto", "-Wl,-z,now"), name,
          "EVP_EncryptUpdate|BN_mod_exp_mont_consttime", f"{MAIN};work")


@pytest.mark.parametrize("mode, root", [
    ("start_context", LIBC), ("start_with_zero", "run_and_leave"), ("start_with_exit", LIBC)])
def test_a_fibers_entry_is_a_root(sampler, programs, mode, root):
    check(sampler, build(programs, "plain"), mode, "spin", f"{root};run_fiber;repeat;spin")


def test_boosts_fibers(sampler, programs):
    if not Path("/usr/include/boost/context").exists():
        pytest.skip("libboost-context-dev is not installed")
    check(sampler, programs.compile("boost_fiber.cc", "-lboost_context", compiler="g++"), "",
          "spin", "make_fcontext;boost::context::detail::fiber_entry[^;]+;spin")


GO_MAIN = "runtime.goexit;runtime.main;main.main"
INTO_C = "runtime.cgocall;runtime.asmcgocall"
GO_CASES = {
    "leaf": ("runtime.memmove", f"{GO_MAIN};main.copyBytes;runtime.memmove"),
    "cgo": ("c_spin", f"{GO_MAIN};main.callC;main._Cfunc_c_work;{INTO_C};[^;]+;c_work;c_spin"),
    "callback": ("main.calledBack",
                 f"{GO_MAIN};main.callThroughC;main._Cfunc_c_call_back;{INTO_C};[^;]+;c_call_back;"
                 f"calledBack;crosscall2;runtime.cgocallback{ANY};main.calledBack"),
    "vdso": ("time.now", f"{GO_MAIN};main.readClock;time.Now"),
    "systemstack": ("runtime.(stop|start)TheWorldWithSema",
                    f"{GO_MAIN};main.readStatistics;runtime.ReadMemStats;runtime.(stop|start)"
                    "TheWorld;runtime.systemstack"),
    "growth": ("runtime.copystack",
               "runtime.goexit;main.growStack.func1(;main.descend)+;runtime.morestack"),
    "signal": ("runtime.(sigtramp|cgoSigtramp)",
               f"{GO_MAIN};main.takeSignal;syscall.Tgkill{ANY};runtime.(sigtramp|cgoSigtramp)"),
}


@pytest.mark.parametrize("release", ["debian", "newest"])
@pytest.mark.parametrize("mode", GO_CASES)
def test_go(sampler, programs, release, mode):
    # A copy of the stack has too little of a goroutine that is growing, or that a signal stopped.
    tiers = [run_on_host] * (mode not in ("growth", "signal")) + [run_in_bpf]
    check(sampler, build_go(programs.directory, release, ("switches.go",), "-ldflags=-w"), mode,
          *GO_CASES[mode], tiers)


def test_a_library_that_replaces_another_has_whole_stacks_at_once(sampler, programs):
    libraries = [programs.compile("swap_library.c", "-shared", "-fPIC", f"-DFRAME_WORDS={words}",
                                  name=f"lib{words}.so") for words in (32, 64)]
    host = programs.compile("swap_host.c")

    def take():
        child = sampler.scope.run(host, *libraries, *libraries)
        assert len(set(child.output().split())) == 1, "the libraries should share an address"
        return outcome(sampler, child, host, "work")
    judge(take, are_like(f"{MAIN};run_library;work"))
