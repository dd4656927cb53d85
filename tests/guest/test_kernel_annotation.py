"""Kernel functions, disassembled from /proc/kcore."""

import re

import pytest

from harness import ALICE
from machine import wait_until


@pytest.mark.kernels("6.1")
def test_root_gets_the_running_code_and_others_only_offsets(guest):
    workload = ["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M"]
    with guest.profd("-F", 499, "--no-locks") as daemon, guest.spawn(workload, uid=ALICE) as child:
        query = ("annotate", "-p", child.pid, "--dsos", "[kernel.kallsyms]")
        wait_until(lambda: daemon.json(*query)["samples"] > 30, "kernel samples")
        hottest = daemon.json(*query)
        ordinary = daemon.json(*query, hottest["symbol"], uid=ALICE)
        caller = daemon.json(*query, "vfs_read")

    address = guest.run(["grep", "-w", hottest["symbol"], "/proc/kallsyms"]).stdout.split()[0]
    assert hottest["disassembled"] and hottest["instructions"][0]["address"] == "0x" + address
    assert sum(one["samples"] for one in hottest["instructions"]) == hottest["samples"]
    assert any(re.search(r"^call.* <rw_verify_area>", one["text"])
               for one in caller["instructions"])

    # Samples fall on instruction boundaries, so these show that the decoding kept in step.
    assert ordinary["instructions"] and not ordinary["disassembled"]
    assert {one["offset"] for one in ordinary["instructions"]} \
        <= {one["offset"] for one in hottest["instructions"]}
    assert "ffffffff" not in str(ordinary)
