"""Adds up the results that `./dev test` left, and prints them as one line."""

import argparse
import re
import sys
import xml.etree.ElementTree as xml
from collections import Counter
from pathlib import Path


def count(directory):
    counts = Counter()
    for report in directory.glob("*.xml"):
        for case in xml.parse(report).iter("testcase"):
            tags = {child.tag for child in case}
            if tags & {"failure", "error"}:
                counts["failed"] += 1
            else:
                counts["skipped" if "skipped" in tags else "passed"] += 1
    for log in directory.glob("*.log"):
        text = log.read_text(errors="replace")
        started, passed, skipped = (len(set(re.findall(rf"^\[ +{word} +\] (\w+)$", text, re.M)))
                                    for word in ("RUN", "OK", "SKIPPED"))
        counts.update(passed=passed, skipped=skipped, failed=started - passed - skipped)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--check", type=int, help="the exit status of one more check to count")
    parser.add_argument("--tests-status", type=int, default=0, help="that of `./dev test`")
    options = parser.parse_args()

    counts = count(options.directory)
    # A build that fails, or a leak found at exit, fails its suite without failing a test.
    if options.tests_status or (options.directory / "failed-suites").exists():
        counts["failed"] = max(counts["failed"], 1)
    if options.check is not None:
        counts["failed" if options.check else "passed"] += 1
    print(f"{counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")
    return 1 if counts["failed"] else 0


sys.exit(main())
