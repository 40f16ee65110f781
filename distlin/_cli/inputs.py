"""Opens the inputs that the command line names, each with the core axes meant for it."""

import argparse
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da

from distlin._arrays.open import open as open_store
from distlin._cli.errors import UsageError
from distlin._core.dims import default_core
from distlin._core.operation import InputSpec, OperationSpec
from distlin._core.shapes import spell
from distlin._io.places.locate import locate
from distlin._io.sources.openers import open_source, split_member
from distlin._io.sources.series.opening import is_series
from distlin._io.sources.source import Source


@dataclass(frozen=True)
class CoreAxes:
    """One use of `--core-axes`. `owner` is the input that it names, if any."""

    text: str
    owner: str | None
    axes: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "CoreAxes":
        owner, equals, listed = text.rpartition("=")
        axes = tuple(axis.strip() for axis in listed.split(","))
        if not all(axes) or (equals and not owner):
            raise argparse.ArgumentTypeError(
                f"{text!r} needs to be axes with commas between, such as 0, time or 0,1"
            )
        return cls(text, owner or None, axes)

    def numbers(self, stored: Source) -> list[int]:
        """The axes as numbers, where some may be names of dimensions."""
        dims, rank = stored.dims or (), len(stored.shape)
        numbers = []
        for axis in self.axes:
            if axis in dims:
                numbers.append(dims.index(axis))
            elif re.fullmatch(r"-?\d{1,9}", axis) and -rank <= int(axis) < rank:
                numbers.append(int(axis) % rank)
            else:
                has = f"the dimensions {', '.join(dims)}" if dims else f"shape {stored.shape}"
                raise UsageError(f"--core-axes {self.text}: {stored.name} has {has}, but no {axis}")
        if len(set(numbers)) < len(numbers):
            raise UsageError(f"--core-axes {self.text} names one axis twice")
        return numbers


def open_inputs(
    op: OperationSpec,
    options: Mapping[str, Any],
    paths: Sequence[str],
    core_axes: Sequence[CoreAxes],
    storage_options: Mapping[str, Any],
    time: str | None = None,
) -> tuple[list[da.Array], dict[str, Any]]:
    """The lazy inputs, and the options. A right-hand side with one core axis sets `vector`."""
    options = dict(options)
    last = op.form(**options).inputs[-1].name
    if "vector" in options and any(len(c.axes) == 1 and c.owner in (None, last) for c in core_axes):
        options["vector"] = True
    members = [split_member(path, storage_options) for path in paths]
    places = dict(zip(op.form(**options).inputs, members, strict=False))
    patterns = [a for a in places if time and is_series(locate(places[a][0], storage_options, ""))]
    if time and not patterns:
        raise UsageError("--time is for a pattern of files, in quotes, but no input is one")
    stored = {
        argument: open_source(*place, storage_options, time=time if argument in patterns else None)
        for argument, place in places.items()
    }
    numbers: dict[InputSpec, list[int]] = {}
    # A flag that names its input is applied last, so it overrides one that names none.
    for given in sorted(core_axes, key=lambda given: given.owner is not None):
        numbers |= {a: given.numbers(stored[a]) for a in _meant_for(op, given, stored)}
    for argument, source in stored.items():
        dims: list[Any] = [dim or axis for axis, dim in enumerate(source.dims or ())]
        if argument not in numbers and len(dims) >= len(argument.core):
            core = default_core(op.name, argument, dims, "--core-axes")
            if [*core] != dims[len(dims) - len(core) :]:
                numbers[argument] = list(map(dims.index, core))
    return [open_store(stored[a], core_axes=numbers.get(a)) for a in stored], options


def open_mask(
    op: OperationSpec, path: str | None, storage_options: Mapping[str, Any]
) -> da.Array | None:
    if path is None:
        return None
    if not op.can_fail:
        raise UsageError(f"--where is for operations that can fail, and {op.name} cannot")
    mask: da.Array = open_store(
        *split_member(path, storage_options), storage_options=storage_options
    )
    return mask


def _meant_for(
    op: OperationSpec, given: CoreAxes, stored: Mapping[InputSpec, Source]
) -> list[InputSpec]:
    fitting = [
        a for a in stored if given.owner in (None, a.name) and len(a.core) == len(given.axes)
    ]
    if not fitting:
        cores = ", ".join(f"{a.name} {spell(a.core)}" for a in stored)
        raise UsageError(
            f"--core-axes {given.text} fits no input of {op.name}; it needs one axis for each "
            f"letter of an input among {cores}"
        )
    # An input without batch axes, such as weights that all series share, has no axes to move.
    return [a for a in fitting if len(stored[a].shape) > len(a.core)] or fitting
