"""Converts times between units such as "hours since 2000-01-02 12"."""

import re
from typing import Any

import numpy as np

from distlin._core.operation import Array

# The forms of UDUNITS and ISO 8601. Groups: unit, date, time of day, and offset from UTC.
_UNITS = re.compile(
    r"""\s*(\w+)\s+since\s+
    ([+-]?\d+?)(?:(?:-|(?<=\d{4})(?=\d{4}\b|\d{4}T))(\d\d?)(?:-?(\d\d?))?)?
    (?:(?:[T_]|\s+)(\d\d?)(?::?(\d\d?)(?::?(\d\d?)(\.\d*)?)?)?)?
    \s*(?:Z|UTC|GMT)?(?:\s*(?:([+-])|(?<=\s))(\d\d??)(?::?(\d\d))?)?\s*""",
    re.VERBOSE | re.IGNORECASE,
)


def converted(cftime: Any, times: Array, units: str, wanted: str, calendar: str) -> Array:
    dates = cftime.num2date(times, _in_full(units), calendar)
    return np.asarray(np.ma.filled(cftime.date2num(dates, _in_full(wanted), calendar), np.nan))


def _in_full(units: str) -> str:
    """cftime ignores what it does not understand, such as an hour without minutes."""
    if not (found := _UNITS.fullmatch(units)):
        raise ValueError(f"the date in {units!r:.80} is not understood")
    unit, year, month, day, *clock, fraction, sign, hours, minutes = found.groups()
    time = ":".join(f"{part or 0:0>2}" for part in clock) + (fraction or "").rstrip(".")
    zone = f"{sign or '+'}{hours or 0:0>2}:{minutes or '00'}"
    return f"{unit} since {year}-{month or 1}-{day or 1} {time}{zone}"
