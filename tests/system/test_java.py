"""Java's frames, on real JVMs. programs/Subject.java has work whose stacks are known."""

import collections
import re
import signal
import zipfile

import pytest

import conda
import jdks
from harness import ALICE, BOB, wait_for
from jdks import SUBJECT, java_only
from pythons import folded
from stacks import Samples, judge, next_samples

every_version = pytest.mark.parametrize("version", jdks.VERSIONS)
EVERY_LINE = ["-XX:+UnlockDiagnosticVMOptions", "-XX:+DebugNonSafepoints"]
TIERS = {"interpreter": ["-Xint"], "c1": ["-XX:TieredStopAtLevel=1"], "c2": []}


def own(stack):
    """The methods of Subject, by their short names."""
    return tuple(name.removeprefix(SUBJECT + ".") for name in java_only(stack)
                 if name.startswith(SUBJECT + ".") and "lambda$" not in name)


def stacks_of(daemon, child):
    return folded(daemon.profctl("export", "--format", "folded", "-p", child.pid).stdout)


def profile(daemon, programs, version, *arguments, check, seconds=0.6, after="started", busy=None):
    """Judges the stacks of a run that have generated code, without those of the VM's start.

    That is over once a sample is in the scene's method or, if that only waits, in `busy`.
    """
    child = daemon.scope.start(*jdks.subject(programs, version, *arguments))
    work = [busy] if busy else [word for word in arguments if not word.startswith("-")]

    def has_begun():
        child.wait_for_cpu(0.1)
        return any(name in own(stack) for stack in stacks_of(daemon, child) for name in work)
    try:
        child.wait_for_output(after)
        wait_for(has_begun, "Java frames")
        judge(lambda: next_samples(daemon, child, seconds).only(in_java), check)
    finally:
        child.stop()
    return child


def in_java(stack):
    """Whether it has generated code, understood or not."""
    return "[unknown]" in stack or any(map(is_generated, stack))


def is_generated(frame):
    return frame.endswith(jdks.SUFFIX)


def is_whole(stack):
    return java_only(stack)[:1] == ("java.lang.Thread.run",) and "start_thread" in stack


def mostly(is_right, least=0.98):
    def check(samples):
        samples.assert_mostly(is_right, least)
        samples.assert_whole(least)
    return check


def exact(version):
    """Java 8's C2 leaves this loop without a safepoint, and so without a record of its method."""
    return EVERY_LINE * (version == "8")


def ends_in(*names):
    return lambda stack: is_whole(stack) and own(stack)[:len(names)] == names


@every_version
@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.unsanitized
def test_methods_and_lines(daemon, programs, version, tier):
    def check(samples):
        mostly(ends_in("shares"))(samples)
        for name, share in ("heavy", 0.75), ("light", 0.25):
            assert samples.share(ends_in("shares", "both", name, "mix")) \
                == pytest.approx(share, abs=0.1)
        hottest = samples.stacks.most_common(1)[0][0]
        assert java_only(hottest).count(f"{SUBJECT}$$Lambda.run") == 1
        assert hottest.index("start_thread") < hottest.index("call_stub_[j]")

    child = profile(daemon, programs, version, *TIERS[tier], *exact(version), "shares", check=check)
    top = daemon.json("report", "-p", child.pid, "-s", "kind,dso,sym,srcline")["entries"][0]
    assert (top["kind"], top["dso"], top["symbol"], top["srcline"]) == (
        "java", "Subject.java", f"{SUBJECT}.mix", f"Subject.java:{jdks.line_of('mix')}")


def test_a_caller_from_the_archive_of_classes_has_its_line(daemon, programs):
    child = profile(daemon, programs, "25", "-Xshare:on", "shares", check=mostly(is_whole),
                    seconds=0.2)
    entries = daemon.json("report", "-p", child.pid, "--children", "-s", "sym,srcline")["entries"]
    place = next(entry["srcline"] for entry in entries if entry["symbol"] == "java.lang.Thread.run")
    with zipfile.ZipFile(jdks.tool("25").resolve().parents[1] / "lib/src.zip") as sources:
        lines = sources.read("java.base/java/lang/Thread.java").decode().splitlines()

    assert "runWith(" in lines[int(place.removeprefix("Thread.java:")) - 1]


CYCLE = ("calls",) + ("next", "first", "next", "second", "next", "third") * 3


@pytest.mark.parametrize("version,flag", [
    *((version, flag) for version in jdks.VERSIONS
      for flag in ("-Xint", "-XX:TieredStopAtLevel=1", "-XX:+UseG1GC")),
    ("8", "-XX:+UseParallelGC"), ("25", "-XX:+UseZGC"), ("25", "-XX:+UseShenandoahGC")])
@pytest.mark.unsanitized
def test_no_frame_is_skipped_or_invented_in_calls(daemon, programs, version, flag):
    """A guess at next()'s callee inlines one that never runs, whose records get its neighbours'
    samples. The VM makes such a guess only in some runs."""
    profile(daemon, programs, version, flag, "-XX:-UseTypeProfile", "calls",
            check=mostly(lambda stack: own(stack) and ends_in(*CYCLE[:len(own(stack))])(stack)))


@every_version
def test_intrinsics_and_exceptions(daemon, programs, version):
    def check(samples):
        mostly(lambda stack: is_whole(stack) and own(stack), least=0.97)(samples)
        copying = [stack for stack in samples.stacks
                   if re.fullmatch(r"jbyte_disjoint_arraycopy(_avx3)?_\[j\]", stack[-1])]
        assert copying
        assert all(own(stack)[0] == "intrinsics" for stack in copying if is_whole(stack))
        # These make no such call, but are the next that the compiler has a record of.
        assert not [stack for stack in copying if "ByteArrayAccess" in "".join(stack[-2:-1])]

    profile(daemon, programs, version, "intrinsics", "exceptions", check=check, seconds=1.2)


def test_the_linkers_of_method_handles_are_named(daemon, programs):
    def check(samples):
        mostly(lambda stack: is_whole(stack) and "[unknown]_[j]" not in stack)(samples)
        assert any(re.search(r"MethodHandle\.(linkToStatic|invokeBasic)", stack[-1])
                   for stack in samples.stacks)

    profile(daemon, programs, "25", "-XX:TieredStopAtLevel=1", "handles", check=check, seconds=0.3)


def in_order(stack, *patterns):
    return re.search(".*".join(patterns), ";".join(stack))


@every_version
@pytest.mark.unsanitized
def test_native_frames_are_in_order(daemon, programs, version):
    def check(samples):
        mostly(is_whole)(samples)
        assert samples.share(lambda stack: in_order(
            stack, r"Subject\.compress", r"Deflater\.deflate", "Java_java_util_zip_Deflater")) > 0.2
        assert samples.share(lambda stack: in_order(
            stack, r"Subject\.initialize", "InstanceKlass::initialize", "call_stub",
            r"Slow\.<clinit>")) > 0.2

    profile(daemon, programs, version, "compress", "initialize", check=check)


@every_version
@pytest.mark.unsanitized
def test_deoptimized_frame_keeps_its_line(daemon, programs, version):
    child = profile(daemon, programs, version, "-XX:CompileCommand=quiet",
                    f"-XX:CompileCommand=dontinline,{SUBJECT}::linger", "deoptimize",
                    check=mostly(ends_in("deoptimize", "assume", "linger")), after="deoptimized",
                    seconds=0.3)
    entries = daemon.json("report", "-p", child.pid, "--children", "-s", "sym,srcline")["entries"]
    lingering = sum(count for stack, count in stacks_of(daemon, child).items()
                    if own(stack)[1:3] == ("assume", "linger"))
    assert any(entry["srcline"] == f"Subject.java:{jdks.line_of('assume')}"
               and entry["children_samples"] >= 0.98 * lingering
               for entry in entries if entry["symbol"] == f"{SUBJECT}.assume")


@every_version
@pytest.mark.parametrize("flag", ["-Xint", "-XX:-TieredCompilation"])
def test_unloaded_classes_do_not_lend_their_names(daemon, programs, version, flag):
    child = daemon.scope.start(*jdks.subject(programs, version, flag, "unload"))
    kinds = collections.defaultdict(set)

    def has_named_enough():
        for stack in stacks_of(daemon, child):
            if found := re.search(r"ofKind(\d)_\[j\];com\.acme\.Brief(\d+)\.run", ";".join(stack)):
                kinds[int(found[2])].add(int(found[1]))
        return len(kinds) >= 10
    try:
        child.wait_for_output("round 20")
        wait_for(has_named_enough, "the names of ten classes", interval=0.2)
    finally:
        child.stop()
    assert kinds == {number: {number % 3} for number in kinds}


@pytest.mark.parametrize("outcome", ["starts", "is killed"])
def test_a_vm_that_was_slow_to_start_leaves_no_problem(start_daemon, programs, open_path, outcome):
    def problems():
        return [each["problem"] for each in daemon.call("Status")["runtimes"] if "problem" in each]

    daemon, gate = start_daemon("-F", 997), open_path / "gate"
    child = daemon.scope.start(*jdks.subject(
        programs, "25", "-XX:+UnlockDiagnosticVMOptions", "-XX:+PauseAtStartup",
        f"-XX:PauseAtStartupFile={gate}", "shares"))
    wait_for(lambda: problems() == ["it has not started yet"] and gate.exists(), "the problem")
    if outcome == "starts":
        gate.unlink()
    else:
        child.stop()
    wait_for(lambda: not problems(), "the problem to go", interval=0.2)


def test_virtual_threads(daemon, programs):
    def check(samples):
        assert samples.share(lambda stack: own(stack)[-3:] == ("yielding", "heavy", "mix")) > 0.7

    profile(daemon, programs, "25", "virtual", check=check, busy="yielding")


@every_version
def test_lock_waits_are_at_the_programs_method(daemon, programs, version):
    child = daemon.scope.start(*jdks.subject(programs, version, "locks"))
    takers = {f"{SUBJECT}.{name}" for name in ("takeMonitor", "takeLock", "takeWriteLock")}

    def sites(reason):
        entries = daemon.json("waits", "-p", child.pid, "--reason", reason, "-s", "sym")["entries"]
        return {entry["symbol"]: entry["wait_total"] for entry in entries
                if entry["symbol"].startswith(SUBJECT)}
    wait_for(lambda: all(sites("lock").get(name, 0) > 1e9 for name in takers), "the lock waits",
             interval=0.3)
    child.stop()
    locks = sites("lock")
    assert sum(locks[name] for name in takers) > 0.9 * sum(locks.values()), locks
    assert not any(sites("idle").get(name, 0) > 0.05 * locks[name] for name in takers)
    assert f"{SUBJECT}.awaitNotice" in sites("idle")


@every_version
def test_a_wait_for_a_monitor_counts_from_its_first_try(daemon, programs, version, tmp_path):
    """Most VMs wake such a thread at least once a second."""
    child = daemon.scope.start(*jdks.subject(programs, version, "stuck"), cwd=tmp_path)

    def waits_in(method, least_ns):
        return any(entry["symbol"] == f"{SUBJECT}.{method}" and entry["wait_total"] > least_ns
                   for entry in daemon.json("waits", "--now", "-p", child.pid)["entries"])
    wait_for(lambda: waits_in("rest", 0), "Java's frames", interval=0.1)
    (tmp_path / "go").touch()
    wait_for(lambda: waits_in("takeMonitor", 1.5e9), "the wait to age", interval=0.3)
    child.stop()


@every_version
def test_machine_code_outlives_the_process(start_daemon, programs, version):
    daemon = start_daemon("-F", 997)
    child = profile(daemon, programs, version, *EVERY_LINE, "-XX:-TieredCompilation",
                    f"-XX:CompileCommand=dontinline,{SUBJECT}::heavy", "shares",
                    check=mostly(is_whole), seconds=1.5)
    daemon.stop()
    daemon.start()
    for name in ("heavy", "mix"):
        reply = daemon.json("annotate", "-p", child.pid, f"{SUBJECT}.{name}")
        hot = [line for line in reply["instructions"] if line["samples"] > 0.02 * reply["samples"]]
        assert reply["disassembled"] and reply["samples"] > 200
        assert any(line["text"].startswith("imul") for line in reply["instructions"])
        assert hot and {(line["file"], line["line"]) for line in hot} == {
            ("com/acme/Subject.java", jdks.line_of("mix"))}
        assert hot[0]["inlined"][0]["line"] == jdks.line_of("heavy")
    reply = daemon.json("annotate", "-p", child.pid, "--by-line", f"{SUBJECT}.mix")
    assert reply["by_line"]
    hottest = max(reply["instructions"], key=lambda line: line["samples"])
    assert hottest["line"] == jdks.line_of("mix")


def test_stripped_vm_that_ran_before_profd(start_daemon, scope, programs, open_path):
    java = jdks.stripped("25", open_path / "jdk")
    child = scope.start(java, *jdks.subject(programs, "25", "locks", "intrinsics")[1:], uid=ALICE)
    child.wait_for_output("started")
    daemon = start_daemon("-F", 997, scope=scope)
    wait_for(lambda: any(stack[-1] == "jbyte_disjoint_arraycopy_[j]" and is_whole(stack)
                         for stack in stacks_of(daemon, child)), "a named stub", interval=0.3)
    wait_for(lambda: any(entry["symbol"] == f"{SUBJECT}.takeMonitor" and entry["wait_total"] > 1e9
                         for entry in daemon.json("waits", "--reason", "lock", "-s", "sym",
                                                  uid=ALICE)["entries"]),
             "the monitor's waits", interval=0.3)
    assert "acme" not in daemon.profctl("export", "--format", "folded", uid=BOB, check=False).stdout
    refused = daemon.profctl("annotate", f"{SUBJECT}.intrinsics", uid=BOB, check=False)
    assert refused.returncode != 0 and "unknown symbol" in refused.stderr


def test_unknown_version_keeps_native_stacks(daemon, programs):
    child = daemon.scope.start(programs.compile("future_jvm.c", "-rdynamic"))
    wait_for(lambda: "it is Java 99, and profd knows 8 to 25" in daemon.profctl("status").stdout,
             "the reason", interval=0.2)
    judge(lambda: next_samples(daemon, child, 0.2), mostly(lambda stack: "main" in stack))
    child.stop()


@pytest.mark.unsanitized
def test_a_code_cache_that_grows_is_not_taken_for_a_replaced_library(daemon, programs, open_path):
    """Once any code has been unmapped, each new part of the cache is a mapping of its own."""
    stale = daemon.call("Status")["unwind"]["stale"]
    child = daemon.scope.start(
        *jdks.compiler("25", open_path, "-XX:InitialCodeCacheSize=512k"),
        env={"LD_PRELOAD": str(programs.compile("remap.c", "-shared", "-fPIC"))})
    wait_for(lambda: any(map(java_only, stacks_of(daemon, child))), "Java frames", interval=0.2)
    judge(lambda: next_samples(daemon, child, 2).only(in_java),
          lambda samples: samples.assert_mostly(java_only))
    child.stop()
    assert daemon.call("Status")["unwind"]["stale"] == stale


@pytest.mark.parametrize("version", conda.versions(["25"], ["8", "11", "17", "21"]))
@pytest.mark.unsanitized
def test_javac_agrees_with_flight_recorder(daemon, version, open_path):
    recording = open_path / "javac.jfr"
    command = jdks.compiler(version, open_path, jdks.recording(recording))
    judged = collections.Counter()

    def take():
        recording.unlink(missing_ok=True)
        child = daemon.scope.start(*command)
        child.wait_for_cpu(7)
        child.kill(signal.SIGTERM)
        child.wait(check=False)
        report = daemon.json("report", "-p", child.pid)
        assert report["unresolved"] <= 0.02 * report["samples"]
        assert report["truncated"] <= 0.02 * report["samples"]
        judged.update(jdks.flight_recorder_leaves(recording))
        return Samples(stacks_of(daemon, child))

    def check(samples):
        ours = jdks.leaves(samples.stacks)
        assert judged.total() > 100 and ours.total() > 1000
        for name, _ in judged.most_common(10) + ours.most_common(10):
            assert ours[name] / ours.total() == \
                pytest.approx(judged[name] / judged.total(), abs=0.05), name
        # The shares are small, so also ask that most of what the judge has seen was seen.
        assert sum(count for name, count in judged.items() if name in ours) > 0.5 * judged.total()

    # A run gives some 7,000 samples, but the judge only a few hundred.
    judge(take, check, most=20000)
