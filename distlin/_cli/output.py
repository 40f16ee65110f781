"""How commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from dask.utils import format_bytes


def note(text: str) -> None:
    print(inert(text), file=sys.stderr, flush=True)


def show(text: str) -> None:
    print(inert(text))


def inert(text: str) -> str:
    """The text with control characters spelled out, so a path cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        show("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spell_failures(by_operation: Mapping[str, Mapping[str, int]]) -> str:
    parts = (
        f"{number:,} {status}" + (f" in {name}" if name else "")
        for name, counts in by_operation.items()
        for status, number in counts.items()
    )
    return ", ".join(parts) or "none"


def print_arrays(arrays: Mapping[str, Mapping[str, Any]]) -> None:
    """Arrays as `dl.info` describes them."""
    rows = [
        (
            name or "(the store)",
            str(tuple(array["shape"] or ())),
            array["dtype"],
            "?" if "unsupported" in array else str(tuple(array["chunks"])),
            "?" if "unsupported" in array else format_bytes(array["bytes"]),
            ", ".join(array["dims"] or ()),
        )
        for name, array in arrays.items()
    ]
    print_table([("ARRAY", "SHAPE", "DTYPE", "CHUNKS", "SIZE", "DIMENSIONS"), *rows])
    for array in arrays.values():
        if "unsupported" in array:
            show(f"Not readable: {array['unsupported']}")
