"""History while the real clock is stepped."""

import pytest

from machine import wait_until

SECOND = 10**9


def samples_of(report, symbol):
    return sum(entry["self_samples"] for entry in report["entries"] if entry["symbol"] == symbol)


def step_clock(guest, seconds):
    guest.run(f"date -s @$(($(date +%s) + {seconds}))")


@pytest.mark.kernels("6.1")
@pytest.mark.parametrize("seconds", [-3600, 30 * 86400], ids=["back", "ahead"])
def test_a_step_of_the_clock_loses_and_repeats_nothing(guest, programs, seconds):
    everything = ("--since", "@1", "--until", "+100d")
    with guest.profd("-F", 499) as daemon:
        guest.run([programs.compile("burn.c", "-DNAME=before"), 0.3])
        before = daemon.json("report")
        step_clock(guest, seconds)
        try:
            guest.run([programs.compile("burn.c", "-DNAME=after"), 0.3])
            after = daemon.json("report")
            wait_until(lambda: daemon.json("status")["history"]["blocks"], "a block to be saved")
            both = daemon.json("report", *everything)
        finally:
            step_clock(guest, -seconds)

    assert samples_of(both, "before") == samples_of(before, "before") > 50
    assert samples_of(both, "after") == samples_of(after, "after") > 50
    assert samples_of(after, "before") == 0
    [gap] = both["gaps"]
    assert (gap["until"] - gap["since"]) / SECOND == pytest.approx(abs(seconds), abs=300)
    assert both["covered"] < 300 * SECOND
