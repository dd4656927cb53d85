"""Python frames, on real interpreters. PROFD_TEST_RUNTIMES=all runs every version."""

import collections
import re
import shutil
import subprocess

import pytest

import pythons
from harness import ALICE, BOB, FAVOURED, PROGRAMS, Daemon, wait_for
from pythons import DEBIAN, folded, python_only
from stacks import Samples, judge, need

SERVE = ("serve", "Cart.__init__", "Cart.checked", "Cart.größe", "logged.<locals>.wrapper",
         "Cart.total")
THREAD = ("Thread._bootstrap", "Thread._bootstrap_inner", "Thread.run")


@pytest.fixture(scope="module")
def shop(programs):
    return shutil.copy(PROGRAMS / "shop.py", programs.directory)


@pytest.fixture(scope="module", params=pythons.VERSIONS)
def python(request):
    return pythons.interpreter(request.param)


@pytest.fixture(scope="module")
def served(daemon, shop):
    """A process of Alice's that has ended, and that profd came to know early."""
    def run():
        pid = daemon.scope.run(pythons.interpreter(DEBIAN), shop, "serve", 0.6, uid=ALICE).pid
        return share(stacks_of(daemon, pid), python_only) > 0.85 and pid
    return wait_for(run, "Python frames")


def stacks_of(daemon, pid, *options, **who):
    return folded(daemon.profctl("export", "--format", "folded", "--tree", pid, *options,
                                 **who).stdout)


def run_once_known(daemon, *command, **options):
    """Holds a part of shop.py back until profd names its frames, however crowded the machine is."""
    gate = daemon.directory / f"gate-{len(daemon.scope.children)}"
    child = daemon.scope.start(*command, gate, **options)
    wait_for(lambda: daemon.call("Report", trees=[child.pid], dsos=["shop.py"],
                                 frames="app")["samples"], "Python frames")
    gate.touch()
    return child.wait()


def judge_runs(daemon, *command, check, only=lambda stack: True):
    judge(lambda: Samples.of(daemon, "--tree", run_once_known(daemon, *command).pid).only(only),
          check)


def share(stacks, wanted):
    return sum(count for stack, count in stacks.items() if wanted(stack)) / stacks.total()


def in_total(stack):
    return python_only(stack) == ("<module>", *SERVE)


def line_of(text):
    lines = (PROGRAMS / "shop.py").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


def test_threads_have_their_whole_stacks_also_without_the_gil(daemon, shop, python):
    whole = [THREAD + SERVE[:end] for end in range(1, len(SERVE) + 1)]
    whole += [THREAD + end for end in [("squeeze",), ("serve", "until"), ("squeeze", "until")]]

    def check(samples):
        samples.assert_mostly(lambda stack: python_only(stack) in whole, least=0.99)
        assert samples.share(lambda stack: python_only(stack)[-1:] == ("squeeze",) and any(
            frame.startswith(("deflate", "libz")) for frame in stack)) > 0.35

    judge_runs(daemon, python, shop, "in_threads", 1, check=check,
               only=lambda stack: "start_thread" in stack)


def test_frames_are_in_order_through_a_callback(daemon, shop, python):
    order = r"evaluator <module>.{4} (evaluator )?call_back.{4} (qsort )+evaluator compare.{4}"

    def is_in_order(stack):
        names = (re.sub(r"_PyEval_EvalFrameDefault.*", "evaluator",
                        re.sub(r".*qsort.*", "qsort", frame)) for frame in stack)
        return re.fullmatch(order, " ".join(
            name for name in names if name in ("qsort", "evaluator") or name.endswith("_[p]")))

    judge_runs(daemon, python, shop, "call_back", 0.25, only=lambda stack: "compare_[p]" in stack,
               check=lambda samples: samples.assert_mostly(is_in_order, least=0.97))


def test_lines_have_their_shares(daemon, shop, python):
    child = run_once_known(daemon, python, shop, "serve", 0.6)
    entries = daemon.json("report", "-p", child.pid, "--frames", "app", "-s", "dso,sym,srcline",
                          "--symbols", "Cart.total")["entries"]
    first, second = entries[:2]

    assert (first["kind"], first["dso"], first["symbol"]) == ("python", "shop.py", "Cart.total")
    assert [first["srcline"], second["srcline"]] == [f"shop.py:{line_of('three quarters')}",
                                                     f"shop.py:{line_of('one quarter')}"]
    assert first["self_samples"] / (first["self_samples"] + second["self_samples"]) \
        == pytest.approx(0.75, abs=0.12)


@pytest.mark.parametrize("part", ["reuse", "rename"])
def test_a_code_object_at_a_reused_address_never_has_the_earlier_name(daemon, shop, python, part):
    named = {("call_even", "made_0"), ("call_odd", "made_1")}
    unread = {("call_even", "[unknown]"), ("call_odd", "[unknown]")}

    def call_of(stack):
        frames = python_only(stack)
        return len(frames) >= 4 and frames[2].startswith("call_") \
            and (frames[2], re.sub(r"_\d+_", "_", frames[3]))

    def check(samples):
        assert named <= set(map(call_of, samples.stacks)) <= named | unread
        assert sum(runtime["placeholders"] for runtime in daemon.json("status")["runtimes"]
                   if python.samefile(runtime["path"])) \
            >= samples.only(lambda stack: call_of(stack) in unread).stacks.total()

    judge_runs(daemon, python, shop, part, 0.4, check=check, only=call_of)


def test_a_module_is_named_after_its_code_has_been_freed(daemon, shop, python):
    judge_runs(daemon, python, shop, "run_modules", 0.2, only=lambda stack: "count_[p]" in stack,
               check=lambda samples: samples.assert_mostly(
                   lambda stack: python_only(stack)[-3:] == ("run_modules", "<module>", "count")))


def test_short_lived_forks_are_named_from_their_first_sample(daemon, shop, python):
    def take():
        pid = run_once_known(daemon, python, shop, "in_children", 0.3).pid
        return Samples.of(daemon, "--tree", pid) - Samples.of(daemon, "-p", pid)

    judge(take, lambda samples: samples.assert_mostly(
        lambda stack: python_only(stack)[:2] == ("<module>", "in_children")
        and "[unknown]_[p]" not in stack, least=0.9), least=200)


@pytest.mark.unsanitized
@pytest.mark.parametrize("version", pythons.DEBIAN_OR_ALL)
def test_a_short_script_is_named_by_a_new_daemon(programs, needs_bpf, shop, version):
    """It is a race between the two, in which other work must not hold up profd alone."""
    def take():
        with Daemon(programs, wrapper=FAVOURED) as fresh:
            child = fresh.scope.run(pythons.interpreter(version), "-I", "-S", shop, "serve", 0.5)
            return Samples.of(fresh, "-p", child.pid)

    judge(take, lambda samples: samples.assert_mostly(
        lambda stack: python_only(stack) and "[unknown]_[p]" not in stack, least=0.9))


@pytest.mark.parametrize("version", pythons.WITH_GIL)
def test_waits_for_the_gil_are_a_lock_with_a_holder(daemon, shop, version):
    child = run_once_known(daemon, pythons.interpreter(version), shop, "contend", 0.5)

    def locks(*options):
        return daemon.json("lock", "-Y", "futex", "--tree", child.pid, *options)["entries"]

    gil, (held, *others) = locks("-l")[0], locks("--holders")
    blocked = {entry["reason"]: entry["wait_total"]
               for entry in daemon.json("waits", "-p", child.pid)["entries"]
               if entry["symbol"] == "contend"}

    assert (gil["lock"], gil["caller"]) == ("GIL", "contend") and gil["wait_total"] > 0.2e9
    assert (held["caller"], held["holder_symbol"]) == ("contend", "Cart.total")
    assert held["wait_total"] > 0.75 * blocked["lock"] and blocked["sleep"] > 0
    assert not [entry for entry in others if entry["caller"] == entry["holder_symbol"] == "contend"
                and entry["wait_total"] > 0.02 * blocked["lock"]]


@pytest.mark.parametrize("version", pythons.WITH_GIL)
def test_a_thread_that_passes_the_gil_on_is_not_blamed_for_the_wait(daemon, shop, version):
    child = run_once_known(daemon, pythons.interpreter(version), shop, "crowd", 1.5)
    caused = collections.Counter()
    for entry in daemon.json("lock", "-Y", "futex", "--holders", "--tree", child.pid)["entries"]:
        if entry["caller"].endswith("pass_on"):
            caused[entry["holder_symbol"].rpartition(".")[2]] += entry["wait_total"]

    assert caused["hold"] > 0.55 * caused.total() > 0.5e9


def test_a_stack_past_the_limit_keeps_its_leaf_and_is_counted(daemon, shop):
    child = run_once_known(daemon, pythons.interpreter(DEBIAN), shop, "deep", 0.2)
    stacks = stacks_of(daemon, child.pid, "--symbols", "Cart.total")

    assert python_only(stacks.most_common(1)[0][0]) \
        == ("descend",) * (512 - len(SERVE)) + SERVE
    assert daemon.json("report", "-p", child.pid)["truncated"] > 150


def test_app_frames_leave_out_the_interpreter(daemon, served):
    def kinds(*options):
        entries = daemon.json("report", "-p", served, "-s", "kind", *options)["entries"]
        return collections.Counter({entry["kind"]: entry["self_samples"] for entry in entries})

    hottest = stacks_of(daemon, served, "--frames", "app").most_common(1)[0][0]

    assert [frame for frame in hottest[1:] if "libc" not in frame] \
        == [name + pythons.SUFFIX for name in ("<module>", *SERVE)]
    assert kinds().total() == kinds("--frames", "app").total()
    assert kinds()["native"] > 0.2 * kinds().total() > kinds("--frames", "app")["native"]


def test_every_view_has_the_functions(daemon, served, open_path):
    children = daemon.profctl("report", "-p", served, "--children", "-s", "dso,sym").stdout
    assert re.search(r"shop\.py +\[p\] Cart\.checked", children)
    assert "Cart.total" in daemon.profctl("flamegraph", "-p", served, "-o", "-").stdout
    assert any((entry["symbol"], entry["kind"]) == ("Cart.total", "python")
               for entry in daemon.json("diff", "-p", served)["entries"])

    daemon.profctl("export", "-p", served, "--format", "pprof", "-o", open_path / "cpu.pb.gz")
    raw = subprocess.check_output(["go", "tool", "pprof", "-raw", open_path / "cpu.pb.gz"],
                                  text=True)
    assert re.search(rf"Cart\.total /\S+/shop\.py:{line_of('three quarters')}\b", raw)


def test_annotate_shows_the_source_with_shares_by_line(daemon, served):
    text = daemon.profctl("annotate", "-p", served, uid=ALICE).stdout
    percent = re.search(rf"([\d.]+) . +{line_of('three quarters')} {{10}}for item", text)

    assert "Function: Cart.total in" in text and float(percent[1]) == pytest.approx(75, abs=12)
    assert "def total(cls)" in text and text.rstrip().endswith("return amount")
    reply = daemon.json("annotate", "-p", served, "Cart.total")
    assert reply["by_line"] and sum(line["samples"] for line in reply["instructions"]) > 300
    assert "def größe" in daemon.profctl("annotate", "-p", served, "Cart.größe").stdout


def test_names_are_seen_only_with_their_samples(daemon, served):
    assert share(stacks_of(daemon, served, uid=ALICE), in_total) > 0.5
    assert not stacks_of(daemon, served, uid=BOB)
    assert "Cart" not in daemon.profctl("annotate", "Cart.tota", uid=BOB, check=False).stderr[30:]
    assert [runtime["uid"] for runtime in daemon.json("status", uid=ALICE)["runtimes"]] == [ALICE]
    assert daemon.json("status", uid=BOB)["runtimes"] == []


def test_a_running_process_is_found_and_its_names_go_into_history(start_daemon, scope, shop):
    child = scope.start(pythons.interpreter(DEBIAN), shop, "serve", 30)
    child.wait_for_cpu(0.1)
    daemon = start_daemon("-F", 997, scope=scope)
    wait_for(lambda: daemon.call("Report", symbols=["Cart.total"])["samples"] > 300, "samples")
    child.stop()
    before = stacks_of(daemon, child.pid)
    daemon.stop()
    daemon.start()

    assert stacks_of(daemon, child.pid) == before
    assert share(before, in_total) * before.total() > 200


# Its interpreter is a copy, at a path that nobody else has.
IN_CONTAINER = """mkdir -p root; mount -t tmpfs none root; cd root; mkdir usr app old
mount --bind -o ro /usr usr; ln -s usr/lib usr/lib64 .; cp /usr/bin/python3 "$1" app; shift
pivot_root . old; PYTHONHOME=/usr exec /app/python3 /app/shop.py "$@"
"""
HOSTS = {
    "in another pid namespace": lambda shop: [
        "unshare", "--pid", "--fork", "--mount-proc", "/usr/bin/python3", shop, "serve", 0.8],
    "in a container": lambda shop: [
        "unshare", "--pid", "--fork", "--mount", "sh", "-ec", IN_CONTAINER, "sh", shop, "serve",
        0.8],
    "embedded with libpython": lambda shop: [
        "gdb", "-nx", "-batch", "-ex", "python import sys; sys.argv = ['', 'serve', '0.8']", "-x",
        shop],
    "loaded as a plugin": lambda shop: [
        "uwsgi_python3", "--pyrun", shop, "--pyargv", "serve 0.8"],
}


@pytest.mark.parametrize("host", HOSTS)
def test_other_hosts(daemon, shop, host):
    need(HOSTS[host](shop)[0])

    def take():
        child = daemon.scope.run(*HOSTS[host](shop))
        return Samples.of(daemon, "--tree", child.pid).only(
            lambda stack: python_only(stack)[-1:] == ("Cart.total",))

    judge(take, lambda samples: samples.assert_mostly(in_total), least=200)


def test_an_unknown_version_keeps_its_native_stacks_and_says_why(daemon, programs):
    child = daemon.scope.start(programs.compile("future_python.c", "-rdynamic"))
    problem = wait_for(lambda: re.search(r"/future_python: no Python frames: (.*)",
                                         daemon.profctl("status").stdout), "the problem")
    child.wait_for_cpu(0.1)
    child.stop()

    assert problem[1] == "it is version 3.99, and profd knows 3.8 to 3.14"
    assert stacks_of(daemon, child.pid).most_common(1)[0][0][-2:] \
        == ("main", "_PyEval_EvalFrameDefault")
