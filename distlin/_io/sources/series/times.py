"""Converts times between units such as "hours since 2000-01-02 12"."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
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
_SECONDS = {
    "d": 86400,
    "h": 3600,
    "min": 60,
    "s": 1,
    "mil": 1e-3,
    "ms": 1e-3,
    "mic": 1e-6,
    "n": 1e-9,
}
_GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")


def as_seconds(times: Array, attributes: Mapping[str, Any]) -> tuple[Array, str] | None:
    """Whole seconds, and the date from which they count, which is "" for 1970. None if no times."""
    with suppress(ValueError, StopIteration, TypeError):
        unit, _, start = _in_full(str(attributes.get("units"))).partition(" since ")
        factor = next(n for prefix, n in _SECONDS.items() if unit.lower().startswith(prefix))
        seconds = times[np.isfinite(times)] * np.float64(factor)
        if str(attributes.get("calendar", "standard")).lower() in _GREGORIAN:
            with suppress(ValueError):
                epoch = datetime.strptime(start, "%Y-%m-%d %H:%M:%S%z")
                seconds, start = (
                    seconds + (epoch - datetime(1970, 1, 1, tzinfo=UTC)).total_seconds(),
                    "",
                )
        return np.round(seconds).astype(np.int64), start
    return None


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
