"""The dates of a job's inputs and outputs, which let an update notice that some are lost."""

import base64
import math
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress

import numpy as np

from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io.coordinates import Coordinate
from distlin._io.opened import OpenedArray
from distlin._io.sources.coordinates import read_coordinate
from distlin._io.sources.openers import open_source
from distlin._io.sources.times import as_seconds
from distlin._jobs.graph.foreign import ForeignArray

# Every task reads the record before it writes, so that has to stay small.
_MOST_DATES, _MOST_BYTES = 10**6, 2**18


def dates_of(inputs: Mapping[int, object], outputs: Mapping[str, Coordinate]) -> dict[str, str]:
    """The record's field `dates`. Keys are like "0/time" for an input, and "/time" for outputs."""
    labels = [(f"/{name}", label) for name, label in outputs.items()]
    for place, source in inputs.items():
        with suppress(StoreError):  # The job itself does not need these coordinates.
            labels += [(f"{place}/{name}", label) for name, label in _times_in(source)]
    found, room = {}, _MOST_BYTES
    for key, label in labels:
        if label.values.ndim == 1 and (dates := as_seconds(label.values, label.attributes)):
            steps = np.diff(np.unique(dates[0]), prepend=0).astype("<i8")
            text = base64.b64encode(zlib.compress(steps.tobytes())).decode()
            if len(text) <= room:
                found[f"{key}/{dates[1]}" if dates[1] else key], room = text, room - len(text)
    return found


def lost_dates(recorded: Mapping[str, str], now: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The place of each input that has lost dates, or "" for the outputs, and which those are."""
    for key in sorted(recorded.keys() & now.keys(), reverse=True):
        if (lost := np.setdiff1d(_decoded(recorded[key]), _decoded(now[key]))).size:
            place, name, *calendar = key.split("/", 2)
            first = "" if calendar else f", the first of them {lost[0].astype('M8[s]')}"
            yield place, f"has lost {lost.size:,} of its dates in {name}{first}"


def _decoded(text: str) -> Array:
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").cumsum()


def _times_in(source: object) -> Iterator[tuple[str, Coordinate]]:
    if isinstance(source, OpenedArray):
        stored = source.stored
    elif isinstance(source, ForeignArray) and source.stores and not source.stores[0].is_file:
        stored = open_source(source.stores[0].place, allow_incomplete=True)
    else:
        return
    for name, label in stored.coordinates().items():
        if (
            " since " in str(label.attributes.get("units"))
            and math.prod(label.shape) <= _MOST_DATES
        ):
            yield name, read_coordinate(label)
