"""The examples in the README and the manual, for tests that run them as they are printed."""

import re

from harness import SOURCE

PAGES = [SOURCE / "README.md", *sorted(SOURCE.glob("man/*.md"))]


def code_lines(page):
    """The lines of its code blocks, fenced or indented, with continued ones joined."""
    fenced = False
    for line in page.read_text().replace("\\\n", "").splitlines():
        fenced ^= line.startswith("```")
        if fenced or line.startswith("    "):
            yield line.strip()


def examples(name, pattern):
    """The lines of code in man/NAME.md that start with a match. There must be some."""
    found = [line for line in code_lines(SOURCE / f"man/{name}.md") if re.match(pattern, line)]
    assert found, f"{name} has no example of {pattern}"
    return found
