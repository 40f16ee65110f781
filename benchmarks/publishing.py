"""Tables, and their places in docs/performance.md."""

import csv
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
# The arguments of the run whose figures are published.
FULL_RUN = []


def table(header, rows, labels=1):
    """Markdown. The columns after the first `labels` hold numbers."""
    rules = ["---"] * labels + ["--:"] * (len(header) - labels)
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (header, rules, *rows))


def figure(value):
    """Two or three significant digits, with no exponent."""
    return f"{value:,.{0 if value >= 99.5 else 1 if value >= 2 else 2}f}"


def is_full_run():
    return sys.argv[1:] == FULL_RUN


def save_rows(name, header, rows):
    """A full run keeps every figure in a CSV file beside the page."""
    if is_full_run():
        with open(DOCS / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])


def losing_rows(ratios, sizes, below):
    """A table of each operation and dtype that has a ratio below this, with just those ratios."""
    rows = []
    for name, dtype in dict.fromkeys((name, dtype) for name, dtype, _ in ratios):
        found = (ratios.get((name, dtype, n), below) for n in sizes)
        if any(cells := [figure(ratio) if ratio < below else "" for ratio in found]):
            rows.append([f"`{name}`", dtype, *cells])
    return table(["Operation", "dtype, n =", *sizes], rows, labels=2) if rows else "None."


def publish(name, text):
    """Prints the text. A full run also puts it between its marks in the docs."""
    print(f"\n{text}", flush=True)
    if not is_full_run():
        return
    page = DOCS / "performance.md"
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, after = re.split(f"{start}.*{end}", page.read_text("utf-8"), flags=re.DOTALL)
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", "utf-8")
