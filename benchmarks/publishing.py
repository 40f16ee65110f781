"""Tables, and their places in docs/performance.md."""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def table(header, rows, labels=1):
    """Markdown. The columns after the first `labels` hold numbers."""
    rules = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rules, *rows))


def figure(value):
    """Two or three significant digits, with no exponent."""
    return f"{value:,.{0 if value >= 99.5 else 1 if value >= 2 else 2}f}"


def is_full_run():
    return len(sys.argv) == 1


def publish(name, text):
    """Prints the text. A run without arguments also puts it between its marks in the docs."""
    print(f"\n{text}", flush=True)
    if not is_full_run():
        return
    page = DOCS / "performance.md"
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, after = re.split(f"{start}.*{end}", page.read_text("utf-8"), flags=re.DOTALL)
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", "utf-8")
