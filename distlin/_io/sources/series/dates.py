"""The date of each file, from its name."""

import itertools
import re
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np

from distlin._io.errors import RefusedError
from distlin._io.sources.files import InputFile
from distlin._io.sources.sliced import Sliced

Time = str | Callable[[str], Any] | None


def by_date(files: Sequence[InputFile], time: Time) -> tuple[list[InputFile], Sliced]:
    """The files in the order of their dates, and those as a coordinate."""
    if not (callable(time) or (isinstance(time, str) and "%" in time)):
        raise TypeError(
            f'open: time is {time!r}, but needs to be a format such as "S2_%Y%m%d", or a function '
            "of the path"
        )
    dated = sorted(((_date(file, time), file) for file in files), key=lambda pair: pair[0])
    for (date, one), (following, other) in itertools.pairwise(dated):
        if date == following:
            raise RefusedError(
                f"cannot join {one.path} and {other.path}, which have the same date, "
                f"{date.item()}; match fewer files, or read the time of day too"
            )
    dates = np.array([date for date, _ in dated])
    # Even whole days count in seconds, so that a later file may have a time of day.
    unit, word = (
        ("s", "seconds") if (dates == dates.astype("M8[s]")).all() else ("us", "microseconds")
    )
    attributes = {"units": f"{word} since 1970-01-01", "calendar": "proleptic_gregorian"}
    label = Sliced(dates.astype(f"M8[{unit}]").astype(np.int64), "time", ("time",), attributes)
    return [file for _, file in dated], label


def _date(file: InputFile, time: str | Callable[[str], Any]) -> Any:
    given: Any = time(file.path) if callable(time) else _at_start(file, time)
    if isinstance(given, datetime) and given.tzinfo:
        given = given.astimezone(UTC).replace(tzinfo=None)
    # NumPy would take a number for microseconds, and "20200131" for a year.
    if isinstance(given, str) and not (given.isdigit() and len(given) > 4):
        with suppress(ValueError), warnings.catch_warnings(action="ignore"):
            given = np.datetime64(given)
    if not (hasattr(given, "year") or isinstance(given, np.datetime64)) or given != given:
        raise TypeError(f"open: time gives {given!r} for {file.path}, but needs to give a date")
    return np.datetime64(given).astype("M8[us]")


def _at_start(file: InputFile, form: str) -> datetime:
    name = file.place.own_key
    # `strptime` also takes one digit for a month, and so would read 202011 as 2020-1-1.
    needs_all_digits = re.search("%[YyjmdHMS]%[YyjmdHMS]", form)
    for end in range(len(name), 0, -1):
        with suppress(ValueError):
            date = datetime.strptime(name[:end], form)
            in_full = date.strftime(re.split("%[fzZ]", form)[0])
            is_doubtful = needs_all_digits or name[end : end + 1].isdigit()
            if not is_doubtful or name[:end].lower().startswith(in_full.lower()):
                return date
    raise RefusedError(f"the name of {file.path} does not start with a date of the form {form!r}")
