"""Recordings from real hardware, which PROFD_RECORDINGS points to. The figures are perf 6.12's."""

import json
import os
from pathlib import Path

import pytest


@pytest.fixture
def ask(programs):
    directory = os.environ.get("PROFD_RECORDINGS")
    if not directory or not os.path.isdir(directory):
        pytest.skip("PROFD_RECORDINGS does not name a directory with quipper's perf.data files")
    return lambda name, *arguments: json.loads(programs.run_profctl(
        "-i", Path(directory, f"perf.data.{name}"), "--json", *arguments).stdout)


def samples_by_event(status):
    return {event["name"]: event["samples"] for event in status["events"]}


def test_callchains_of_a_whole_machine(ask):
    report = ask("callgraph-3.8", "report", "-s", "comm")
    assert (report["event"], report["samples"], report["period"]) == ("cycles", 1768, 291177942)
    samples = {entry["comm"]: entry["self_samples"] for entry in report["entries"]}
    assert (samples["chrome"], samples["swapper"], samples["Compositor"]) == (851, 410, 399)


def test_branch_stacks(ask):
    assert ask("branch-4.14", "report")["samples"] == 13
    recording = ask("branch-4.14", "status")["recording"]
    assert recording["branch_records"] == 416


def test_hybrid_cores(ask):
    assert samples_by_event(ask("hybrid_topology", "status")) == {"cpu_core/cycles:ppp/": 7,
                                                                  "cpu_atom/cycles:ppp/": 0}
    report = ask("hybrid_topology", "report")
    assert (report["event"], report["samples"]) == ("cpu_core/cycles:ppp/", 7)


def test_a_group_with_lost_samples(ask):
    reports = [ask("lost_samples-4.4", "report", "-e", event)
               for event in ("cycles", "instructions", "branch-instructions")]
    assert [report["samples"] for report in reports] == [97, 80, 14]
    assert [report["lost"] for report in reports] == [1, 0, 1]
    assert ask("lost_samples-4.4", "status")["lost"] == 2


def test_another_machines_kernel_gets_no_names_from_this_one(ask):
    entries = ask("lost_samples-4.4", "report", "-s", "dso,sym")["entries"]
    kernel = [entry["symbol"] for entry in entries if entry["dso"] == "[kernel.kallsyms]"]
    assert kernel
    assert all("0x" in symbol or symbol == "[unknown]" for symbol in kernel)
