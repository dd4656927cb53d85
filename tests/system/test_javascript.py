"""JavaScript frames from real Nodes that run with no flag for profilers."""

import collections
import re

import pytest

import nodes
from harness import ALICE, BOB, wait_for
from nodes import SERVER, SHOP
from stacks import Samples, judge, next_samples, user_stacks

CART = ("work", "cart", "shop.checkout", "total")
TIERS = {
    "interpreted": ["--no-opt", "--no-sparkplug"],
    "baseline": ["--no-opt"],
    "maglev": ["--maglev", "--no-turbofan"],
    "default": [],
}
JUDGE = ["--cpu-prof", "--cpu-prof-name", "judged"]
UNSEEN_BY_JUDGE = re.compile("CollectGarbage|node::profiler::")
NEWEST = max(nodes.VERSIONS)
every_version = pytest.mark.parametrize("version", nodes.VERSIONS)


def line_of(word):
    return next(number for number, text in enumerate(SHOP.read_text().splitlines(), 1)
                if text.endswith(f"// {word}"))


def entries_of(daemon, child, *arguments):
    return daemon.json("report", "-p", child.pid, "-E", 100000, *arguments)["entries"]


def assert_named_and_whole(samples):
    samples.assert_whole()
    samples.assert_mostly(lambda stack: not any(
        frame.startswith(("[unknown]", "[javascript]", "[anon")) for frame in stack))


@pytest.fixture(scope="module")
def shop(daemon):
    """Runs shop.js, and judges its samples from when profd has got to know it."""
    def run(node, mode, *flags, check=assert_named_and_whole, seconds=0.8):
        child = daemon.scope.start(node, *flags, SHOP, mode)
        try:
            wait_for(lambda: any("work" in nodes.javascript_only(stack) and len(stack) > 8
                                 for stack in user_stacks(daemon, "-p", child.pid)), "names",
                     interval=0.2)
            judge(lambda: next_samples(daemon, child, seconds), check)
        finally:
            child.stop()
        return child
    return run


def assert_cart(samples):
    assert_named_and_whole(samples)
    calls = collections.Counter()
    for stack, count in samples.stacks.items():
        names = nodes.javascript_only(stack)
        if names[-1:] == ("total",):
            calls[names[-4:]] += count
        elif names[-1:] == ("discount",):
            calls[names[-5:]] += count
    assert calls.total() > 0.6 * samples.stacks.total()
    assert calls[CART] + calls[(*CART, "discount")] > 0.99 * calls.total()
    assert calls[(*CART, "discount")] > 0.3 * calls.total()


@pytest.mark.unsanitized
@pytest.mark.parametrize("version, tier", [(version, tier) for version in nodes.VERSIONS
                                           for tier in TIERS if tier != "maglev" or version > "22"])
def test_functions_and_lines_in_each_tier(daemon, shop, version, tier):
    no_maglev = ["--no-maglev"] if "--no-opt" in TIERS[tier] and version > "22" else []
    child = shop(nodes.node(version), "cart", *TIERS[tier], *no_maglev, check=assert_cart)
    lines = collections.defaultdict(collections.Counter)
    for entry in entries_of(daemon, child, "--children", "-s", "sym,dso,kind,srcline"):
        if entry["dso"] == "shop.js":
            assert entry["kind"] == "javascript"
            lines[entry["symbol"]][entry["srcline"]] += entry["children_samples"]
    for name in (*CART, "discount"):
        line = f"shop.js:{line_of(name.removeprefix('shop.'))}"
        assert lines[name][line] > (0.5 if name in ("total", "discount") else 0.9) * \
            lines[name].total(), (name, lines[name])


def assert_mixed_stacks(samples):
    def share_with(*wanted):
        def matches(stack):
            rest = iter(stack)
            return all(any(re.fullmatch(pattern, frame.removesuffix(nodes.SUFFIX))
                           for frame in rest) for pattern in wanted)
        return samples.share(matches)

    assert share_with("mixed", "größe𝒳", "Builtins_ArrayPrototypeSort", r"\(anonymous\)") > 0.02
    assert share_with("mixed", "parse", "Builtins_CEntry.*", ".*") > 0.02
    assert share_with("mixed", "search", r"\(regular expression\)") > 0.002
    assert share_with("mixed", r"\(WebAssembly\)") > 0.02


@every_version
def test_builtins_and_cpp_are_in_order_with_javascript(daemon, shop, version):
    def check(samples):
        assert_named_and_whole(samples)
        assert_mixed_stacks(samples)
    child = shop(nodes.node(version), "mixed", check=check)
    for stack in user_stacks(daemon, "-p", child.pid, "--frames", "app"):
        if nodes.javascript_only(stack):
            assert not any(frame.startswith("Builtins_") for frame in stack), stack


@every_version
def test_the_compiled_entry_to_webassembly_is_named(shop, version):
    shop(nodes.node(version), "exported", "--no-opt", seconds=0.3)


@pytest.mark.unsanitized
@pytest.mark.parametrize("node", [lambda: nodes.stripped(NEWEST), nodes.installed],
                         ids=["stripped", "installed"])
def test_other_builds(shop, node):
    def check(samples):
        samples.assert_whole()
        assert_mixed_stacks(samples)
    shop(node(), "mixed", check=check)


@every_version
@pytest.mark.unsanitized
def test_worker_threads(shop, version):
    def check(samples):
        assert_named_and_whole(samples)
        assert samples.share(lambda stack: "total" in nodes.javascript_only(stack) and
                             any("Worker::Run" in frame for frame in stack)) > 0.6
    shop(nodes.node(version), "worker", check=check, seconds=0.5)


@every_version
def test_addresses_that_are_used_again_give_no_wrong_name(daemon, shop, version):
    def check(samples):
        seen = set()
        for stack in samples.stacks:
            numbers = set(re.findall(r"(?:inner|outer)(\d+)",
                                     " ".join(nodes.javascript_only(stack))))
            assert len(numbers) <= 1, stack
            seen |= numbers
        assert len(seen) > 5

    child = shop(nodes.node(version), "churn", "--expose-gc", "--compact-on-every-full-gc",
                 check=check, seconds=1.5)
    for entry in entries_of(daemon, child, "-s", "sym,dso,srcline"):
        if made := re.fullmatch(r"(inner|outer)(\d+)", entry["symbol"]):
            line = int(made[2]) % 50 + (2 if made[1] == "inner" else 3)
            assert entry["dso"] == f"made{made[2]}.js"
            assert not re.search(r":[1-9]", entry["srcline"]) or \
                entry["srcline"] == f"made{made[2]}.js:{line}"


@every_version
@pytest.mark.unsanitized
def test_machine_code_outlasts_the_process_and_the_daemon(daemon, shop, version):
    child = shop(nodes.node(version), "cart")
    daemon.stop()
    daemon.start()
    reply = daemon.json("annotate", "-p", child.pid, "discount")
    hot = max(reply["instructions"], key=lambda line: line["samples"])
    assert reply["disassembled"] and reply["samples"] > 50
    assert any(line["text"].startswith(("imul", "idiv")) for line in reply["instructions"])
    assert (hot["file"], hot["line"]) == (str(SHOP), line_of("discount"))


@pytest.mark.unsanitized
def test_module_that_ran_before_profd(start_daemon, scope, open_path):
    """Its name is a URL, its text has wide characters, and its lines end in three ways."""
    module = open_path / "my shop.mjs"
    module.write_text("// \u2192\r\n// \r//\u2028\nconst spin = () => {\n"
                      "  for (let x = 1; x > 0; x = x * 31 % 1009);\n};\n"
                      "console.log('started');\nspin();", newline="")
    child = scope.start(nodes.node(NEWEST), module, uid=ALICE)
    child.wait_for_output("started")
    child.wait_for_cpu(0.2)
    daemon = start_daemon("-F", 997, scope=scope)

    def hottest():
        entries = daemon.json("report", "-s", "sym,srcline", "-p", child.pid, uid=ALICE)["entries"]
        return next((entry for entry in entries
                     if entry["symbol"] == "spin" and entry["self_samples"] > 100), None)
    assert wait_for(hottest, "samples", interval=0.3)["srcline"] == "my shop.mjs:6"
    assert "spin" not in daemon.profctl("export", "--format", "folded", uid=BOB, check=False).stdout


def test_unknown_version_keeps_native_stacks(daemon, programs):
    child = daemon.scope.start(programs.compile("future_v8.c", "-rdynamic"))
    wait_for(lambda: "V8 99.1 is not that of Node" in daemon.profctl("status").stdout,
             "the reason", interval=0.2)
    judge(lambda: next_samples(daemon, child, 0.2),
          lambda samples: samples.assert_mostly(lambda stack: "main" in stack))
    child.stop()


def assert_agrees_with_judge(daemon, run):
    """The judge keeps the time of collections apart, where profd has it under who caused it.

    It also counts wall time, which goes on when a write has woken the client, and that has taken
    the CPU. So both leave out the functions that write. Nor does the judge see itself, when it has
    stopped and saves its profile. `run` runs the program to its end.
    """
    all_judged = collections.Counter()

    def take():
        samples = Samples.of(daemon, "-p", run().pid)
        all_judged.update(nodes.judged(daemon.scope.directory / "judged"))
        return samples

    judge(take, lambda samples: assert_same_shares(samples, all_judged.copy()), least=1000,
          most=10000)


def assert_same_shares(samples, judged):
    ours, writers = collections.Counter(), set()
    assert_named_and_whole(samples)
    for stack, count in samples.stacks.items():
        names = [name for name in nodes.javascript_only(stack) if name != "(regular expression)"]
        if names and not any(UNSEEN_BY_JUDGE.search(frame) for frame in stack):
            ours[names[-1]] += count
            if any("LibuvStreamWrap::DoTryWrite" in frame for frame in stack):
                writers.add(names[-1])
    for name in writers:
        del ours[name], judged[name]
    assert judged.total() > 300 and ours.total() > 300
    for name, _ in judged.most_common(10) + ours.most_common(10):
        assert ours[name] / ours.total() == \
            pytest.approx(judged[name] / judged.total(), abs=0.05), name
    # The shares are small, so also ask that most of what the judge has seen was seen.
    assert sum(count for name, count in judged.items() if name in ours) > 0.7 * judged.total()


@every_version
@pytest.mark.unsanitized
def test_tsc_agrees_with_nodes_profiler(daemon, shop, version):
    node, arguments = nodes.node(version), nodes.tsc()
    shop(node, "cart", seconds=0.1)
    assert_agrees_with_judge(daemon, lambda: daemon.scope.run(node, *JUDGE, *arguments))


@every_version
@pytest.mark.unsanitized
def test_express_agrees_with_nodes_profiler(daemon, shop, scope, version):
    node, path = nodes.node(version), scope.directory / "socket"
    shop(node, "cart", seconds=0.1)

    def serve():
        path.unlink(missing_ok=True)
        child = daemon.scope.start(node, *JUDGE, SERVER, path,
                                   env={"NODE_PATH": str(nodes.modules())})
        child.wait_for_output("listening")
        scope.run(node, SERVER, path, 5000)
        return child.wait()
    assert_agrees_with_judge(daemon, serve)
