"""Compares the coordinates of xarray inputs, and carries them over to the results."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from distlin._core.axes import is_from_signature, twin
from distlin._core.operation import InputSpec, OperationSpec, OutputSpec
from distlin._io.nodes import grid_mappings

Names = tuple[Hashable, ...]


@dataclass(frozen=True)
class Labelled:
    """A DataArray among the inputs, with its core dimensions."""

    argument: InputSpec
    array: xr.DataArray
    core: Names

    @property
    def name(self) -> str:
        return self.argument.name

    @property
    def batch(self) -> Names:
        return tuple(dim for dim in self.array.dims if dim not in self.core)

    @property
    def letters(self) -> dict[Hashable, str]:
        return dict(zip(self.core, self.argument.core, strict=True))


def check_coordinates(op: OperationSpec, inputs: Sequence[Labelled]) -> None:
    """Refuse inputs that label one axis in two ways. Lazy coordinates are not read."""
    seen: dict[Hashable, tuple[str, Hashable, xr.Variable]] = {}
    for one in inputs:
        axes = _axes(one, inputs)
        for name, coordinate in one.array.coords.items():
            if not coordinate.dims or coordinate.chunks is not None:
                continue
            labels = xr.Variable([axes[dim] for dim in coordinate.dims], coordinate.values)
            # Unequal lengths are left to the check of shapes, which has the better message.
            key = (None if name in axes else name, frozenset(labels.sizes.items()))
            owner, its_name, expected = seen.setdefault(key, (one.name, name, labels))
            if labels is not expected and not labels.broadcast_equals(expected):
                raise ValueError(
                    f"{op.name}: coordinate {name!r} of {one.name} differs from {its_name!r} of "
                    f"{owner}, but needs to be equal; align the inputs, or drop it with drop_vars"
                )


def _axes(one: Labelled, inputs: Sequence[Labelled]) -> dict[Hashable, str]:
    """What each dimension is matched by: its name in the batch, and its letter in the core.

    A signature says only that lengths are equal, so its axes are matched by name too.
    """
    axes = {dim: f"batch {dim}" for dim in one.batch}
    rows = [o.array.sizes[dim] for o in inputs for dim, of in o.letters.items() if of == "M"]
    for dim, letter in one.letters.items():
        if letter == "S":  # An off-diagonal has one entry for each row only if it is padded.
            letter = "M" if one.array.sizes[dim] in rows else one.name
        axes[dim] = f"core {dim}" if is_from_signature(letter) else f"core {letter}"
    return axes


def labelled_result(
    values: Any,
    output: OutputSpec,
    batch: Names,
    names: Mapping[str, Hashable],
    inputs: Sequence[Labelled],
) -> xr.DataArray:
    """One result, with every input coordinate that lies along its axes."""
    dims = (*batch, *(names[letter] for letter in output.core))
    result = xr.DataArray(values, dims=dims, name=output.name)
    first_dims = {letter: dim for one in reversed(inputs) for dim, letter in one.letters.items()}
    borrowed = {twin(letter): names[letter] for letter in output.core if letter not in first_dims}
    unusable = {*batch, *names.values(), *_disputed_scalars(inputs)}
    for axes in ({letter: names[letter] for letter in output.core}, borrowed):
        for one in inputs:
            renamed = {dim: dim for dim in one.batch}
            renamed |= {
                dim: axes[letter]
                for dim, letter in one.letters.items()
                if letter in axes and (dim == first_dims[letter] or not is_from_signature(letter))
            }
            result = _with_coordinates(result, one.array, renamed, unusable)
    for one in reversed(inputs):
        # xarray and rioxarray keep the name of the grid mapping in either place.
        for own, kept in ((one.array.attrs, result.attrs), (one.array.encoding, result.encoding)):
            if (mappings := grid_mappings(own)) and set(mappings) <= set(result.coords):
                kept["grid_mapping"] = own["grid_mapping"]
    return result


def _disputed_scalars(inputs: Sequence[Labelled]) -> set[Hashable]:
    """Scalar coordinates on which the inputs disagree. xarray's arithmetic drops them too."""
    first: dict[Hashable, xr.Variable] = {}
    return {
        name
        for one in inputs
        for name, scalar in one.array.coords.variables.items()
        if not scalar.dims
        and scalar.chunks is None
        and not first.setdefault(name, scalar).equals(scalar)
    }


def _with_coordinates(
    result: xr.DataArray,
    source: xr.DataArray,
    renamed: Mapping[Hashable, Hashable],
    unusable: set[Hashable],
) -> xr.DataArray:
    """Add the coordinates of `source` that lie along the keys of `renamed`, and are still new."""
    coordinates = source.coords.to_dataset()
    coordinates = coordinates.drop_dims([dim for dim in coordinates.dims if dim not in renamed])
    unwanted = {
        name
        for name in coordinates.coords
        if renamed.get(name, name) in result.coords or (name in unusable and name not in renamed)
    }
    # The coordinates of one index, such as the levels of a stacked dimension, go together.
    for name in unwanted & set(coordinates.xindexes):
        unwanted |= set(coordinates.xindexes.get_all_coords(name))
    coordinates = coordinates.drop_vars(unwanted)
    changed = {old: new for old, new in renamed.items() if old != new and old in coordinates.dims}
    return result.assign_coords(coordinates.rename(changed).coords)
