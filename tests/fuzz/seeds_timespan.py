"""One seed for each way to spell a time."""

from pathlib import Path

SPELLINGS = [
    "1h 30min", "1.5s", "-10m|now", "10 min ago|+1d", "14:30|15:00:01.5", "yesterday|today 24:00",
    "last tuesday 09:00 CET", "2026-10-25 02:30|2026-10-25T02:30:00+01:00", "20261225T143000Z",
    "@1798205400.25",
]


def seeds(directory):
    for number, text in enumerate(SPELLINGS):
        Path(directory, f"spelling-{number}").write_text(text)
