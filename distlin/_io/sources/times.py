"""Converts times between units such as "hours since 2000-01-02 12"."""

import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io.coordinates import Coordinate
from distlin._io.sources.files import library

# The forms of UDUNITS and ISO 8601. Groups: unit, date, time of day, and offset from UTC.
_UNITS = re.compile(
    r"""\s*(\w+)\s+since\s+
    ([+-]?\d+?)(?:(?:-|(?<=\d{4})(?=\d{4}\b|\d{4}T))(\d\d?)(?:-?(\d\d?))?)?
    (?:(?:[T_]|\s+)(\d\d?)(?::?(\d\d?)(?::?(\d\d?)(\.\d*)?)?)?)?
    \s*(?:Z|UTC|GMT)?(?:\s*(?:([+-])|(?<=\s))(\d\d??)(?::?(\d\d))?)?\s*""",
    re.VERBOSE | re.IGNORECASE,
)
# By the first letters of a unit's name.
_SECONDS: dict[str, float] = {"d": 86400, "h": 3600, "min": 60, "s": 1}
_SECONDS |= {"mil": 1e-3, "ms": 1e-3, "mic": 1e-6, "n": 1e-9}
_GREGORIAN = ("standard", "gregorian", "proleptic_gregorian")


def as_seconds(times: Array, attributes: Mapping[str, Any]) -> tuple[Array, str] | None:
    """Whole seconds and their epoch, which is "" for 1970. None if these are not times."""
    with suppress(ValueError, StopIteration, TypeError):
        unit, _, start = _in_full(str(attributes.get("units"))).partition(" since ")
        factor = next(n for prefix, n in _SECONDS.items() if unit.lower().startswith(prefix))
        seconds = times[np.isfinite(times)] * np.float64(factor)
        if str(attributes.get("calendar", "standard")).lower() in _GREGORIAN:
            with suppress(ValueError):
                epoch = datetime.strptime(start, "%Y-%m-%d %H:%M:%S%z")
                seconds, start = seconds + epoch.timestamp(), ""
        return np.round(seconds).astype(np.int64), start
    return None


def in_units_of(model: Coordinate, times: Coordinate, path: str) -> Array:
    """Raises ValueError if the two have different calendars, or a date is not understood."""
    cftime = library("cftime", "netcdf", path)
    units, wanted = (str(one.attributes["units"]) for one in (times, model))
    try:
        named = (str(one.attributes.get("calendar", "standard")) for one in (times, model))
        calendar, other = (cftime.datetime(2000, 1, 1, calendar=name).calendar for name in named)
        if calendar != other:
            raise ValueError(f"the calendars are {other} and {calendar}")
        if units == wanted or not times.values.size:
            return times.values
        dates = cftime.num2date(times.values, _in_full(units), calendar)
        return np.asarray(np.ma.filled(cftime.date2num(dates, _in_full(wanted), calendar), np.nan))
    except (OverflowError, TypeError) as error:
        raise ValueError(error) from error


def _in_full(units: str) -> str:
    """Spells the date out, since cftime silently ignores an hour without minutes."""
    if not (found := _UNITS.fullmatch(units)):
        raise ValueError(f"the date in {units!r:.80} is not understood")
    unit, year, month, day, *clock, fraction, sign, hours, minutes = found.groups()
    time = ":".join(f"{part or 0:0>2}" for part in clock) + (fraction or "").rstrip(".")
    zone = f"{sign or '+'}{hours or 0:0>2}:{minutes or '00'}"
    return f"{unit} since {year}-{month or 1}-{day or 1} {time}{zone}"
