"""Tables, and their places: docs/performance.md, or a CSV file in docs/figures/."""

import csv
import re
import sys
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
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
    """Only a full run writes."""
    if is_full_run():
        with open(DOCS / "figures" / f"{name}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header, *rows])


def losing_rows(ratios, below):
    """Names each operation, dtype and size that has a ratio below this."""
    losing = {}
    for (name, dtype, n), ratio in ratios.items():
        if ratio < below:
            losing.setdefault(name, {}).setdefault(dtype, []).append(f"{n} ({figure(ratio)})")
    named = (
        f"`{name}` in " + ", and ".join(f"{dtype} at {', '.join(at)}" for dtype, at in own.items())
        for name, own in losing.items()
    )
    return f"Below {below}, by n: {'; '.join(named) or 'none'}."


def publish(name, text):
    """Prints the text. A full run puts it between its marks in the page, or saves its table."""
    print(f"\n{text}", flush=True)
    page = DOCS / "performance.md"
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, *after = re.split(f"{start}.*{end}", page.read_text("utf-8"), flags=re.DOTALL)
    if not after:
        lines = [re.sub("[`*]", "", line) for line in text.splitlines() if line.startswith("| ")]
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in lines)
        save_rows(name, header, rows)
    elif is_full_run():
        page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after[0]}", "utf-8")
