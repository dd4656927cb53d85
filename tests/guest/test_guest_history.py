"""History while the real clock is stepped."""

import pytest

from machine import wait_until

SECOND = 10**9
HOUR = 3600
MONTH = 30 * 24 * HOUR  # longer than history is kept


def step_clock(guest, seconds):
    guest.run(f"date -s @$(($(date +%s) + {seconds}))")


@pytest.mark.kernels("6.1")
def test_steps_of_the_clock_lose_and_repeat_nothing(guest, programs):
    with guest.spawn([guest.copy(programs.compile("burn.c")), 1000]) as child, \
            guest.profd("--pid", child.pid, "--no-locks") as daemon:
        def report(*span):
            return daemon.json("report", "-s", "comm", *span)

        def collect():
            wait_until(lambda: report()["samples"] > 30, "samples in the last 5 minutes")

        collect()
        step_clock(guest, MONTH)
        try:
            collect()
        finally:
            step_clock(guest, -MONTH - HOUR)
        try:
            collect()
            child.signal("STOP")
            wait_until(lambda: daemon.json("status")["history"]["blocks"] >= 2, "saved blocks")
            recent = report("--until", "+1m")
            everything = report("--since", "@1", "--until", "+100d")
            taken = daemon.json("status")["samples"]
        finally:
            step_clock(guest, HOUR)

    assert everything["samples"] == taken > recent["samples"] + 60
    assert [(gap["until"] - gap["since"]) / SECOND for gap in everything["gaps"]] == \
        pytest.approx([HOUR, MONTH], abs=600)
    assert everything["covered"] < 600 * SECOND
