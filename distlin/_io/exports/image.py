"""Several arrays as the bands of one image, and where its axes lie."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.coordinates import spell_values
from distlin._io.exports.contents import Contents, Encoding, Variable
from distlin._io.geometry import TOLERANCE, VOLUME_TIME, Geometry, map_axes
from distlin._io.grid import Region
from distlin._io.nodes import is_status
from distlin._io.sources.spacing import Spacing, unit_name


class Image:
    """Each entry of a variable's other dimensions is a band. All bands have one encoding.

    Args:
        axes: The image's dimensions. It has those of them that the first variable has.
        needed: Those that it cannot do without.
    """

    def __init__(self, contents: Contents, axes: Sequence[str], needed: Sequence[str]) -> None:
        self.contents, self.variables = contents, contents.variables
        self.sizes = {dim: n for dim in axes if (n := self.variables[0].sizes.get(dim))}
        for variable in self.variables:
            if 0 in variable.source.shape:
                raise contents.refusal(f"{variable.name} is empty")
            if lacking := [dim for dim in (*needed, *self.sizes) if dim not in variable.dims]:
                raise contents.refusal(
                    f"{variable.name} has the dimensions {variable.dims}, but needs {lacking[0]}; "
                    "compute it from an array opened with labelled=True, rename its dimensions, "
                    "or leave it out"
                )
        data = [v for v in self.variables if not is_status(v.name)] or self.variables
        if any(variable.encoding != data[0].encoding for variable in data):
            raise contents.refusal("its bands have one encoding, so give all outputs the same")
        dtype = np.result_type(*(variable.dtype for variable in self.variables))
        self._given = data[0].encoding
        self.encoding = Encoding.of(dtype, self._given)
        self.count = sum(math.prod(self.others(v).values()) for v in self.variables)

    def others(self, variable: Variable) -> dict[str, int]:
        return {dim: length for dim, length in variable.sizes.items() if dim not in self.sizes}

    def encoding_of(self, variable: Variable) -> Encoding:
        """A status beside packed values is not scaled, as rounding could turn a failure into OK."""
        if variable.encoding == self._given:
            return self.encoding
        return replace(self.encoding, scale=1, offset=0, may_hold_fill=True)

    def bands(self) -> Iterator[tuple[str, Variable]]:
        """The name of each, such as "coef_trend" or "inverse_0_1", and its variable."""
        for variable in self.variables:
            labels = [self._labels(*pair) for pair in self.others(variable).items()]
            is_unnamed = variable.name in ("image", "result") and len(self.variables) == 1
            is_enough = is_unnamed and labels and isinstance(labels[0][0], str)
            for words in itertools.product(*([] if is_enough else [[variable.name]]), *labels):
                yield "_".join(map(str, words)), variable

    def pieces(self, order: str = "C") -> Iterator[tuple[int, Region, Array]]:
        """The number of a band, a region of it, and its values. `order` is that of the bands."""
        first = 0
        for variable in self.variables:
            others = self.others(variable)
            numbers = np.arange(math.prod(others.values()))
            numbers = first + numbers.reshape([*others.values()], order=order)  # type: ignore[call-overload]
            encoding = self.encoding_of(variable)
            for region, values in variable.pieces([*others, *self.sizes], encoding):
                for index, band in np.ndenumerate(grid.view(numbers, region[: len(others)])):
                    yield int(band), region[len(others) :], values[index]
            first += numbers.size

    def spacing(self, dim: str) -> Spacing | None:
        """None unless its coordinate holds numbers. The step is NaN if they are uneven."""
        label, times = map(self.contents.coordinates.get, (dim, VOLUME_TIME))
        if times and times.dims == (dim,) and not (label and "units" in label.attributes):
            label = times
        if not (label and label.dims in ((dim,), ()) and label.values.dtype.kind in "iuf"):
            return None
        line = label.unpacked(dim).values.reshape(-1)
        noise, line = float(np.spacing(abs(line).max())), line.astype(float)
        step = (line[-1] - line[0]) / (len(line) - 1) if line[1:].size else 0
        errors = abs(line - line[0] - step * np.arange(len(line)))
        step = step if errors.max() <= TOLERANCE * abs(step) + noise else math.nan
        units = label.attributes.get("units")
        step = step or label.attributes.get("spacing", 0)
        return Spacing(float(step), float(line[0]), units and unit_name(str(units)))

    def even_spacing(self, dim: str) -> Spacing | None:
        if (spacing := self.spacing(dim)) and math.isnan(spacing.step):
            raise self.contents.refusal(f"{dim} is not evenly spaced; resample it, or write .nc")
        return spacing

    def affine(self) -> Array | None:
        """The NIfTI affine, if the input had one."""
        if (label := self.contents.coordinates.get("affine")) is None:
            return None
        if "matrix" not in label.attributes:
            raise self.contents.refusal(
                "no affine describes its voxels any more, as after an uneven selection or without "
                "voxel_x, voxel_y or voxel_z; drop the coordinate affine to write it without one"
            )
        self.check_axes(("x", "y", "z"))
        return np.reshape(label.attributes["matrix"], (4, 4)).astype(float)

    def check_axes(self, dims: Sequence[str]) -> None:
        """Refuses a transform whose axes lie along other dimensions, as after a renaming."""
        for own in _dims_of_transforms(self.contents, len(dims)):
            if any(dim not in (None, wanted) for dim, wanted in zip(own, dims, strict=True)):
                raise self.contents.refusal(
                    f"the axes of its transform are not its dimensions {', '.join(dims)}; give "
                    "those their first names again"
                )

    def _labels(self, dim: str, length: int) -> Sequence[object]:
        for label in map(self.contents.coordinates.get, (f"{dim}_name", dim)):
            if label and label.dims == (dim,):
                return spell_values(label, label.values)
        return range(length)


def map_dims(contents: Contents) -> tuple[str, str]:
    """The names of the dimensions y and x."""
    labelled = [axis and axis.dims and axis.dims[0] for axis in map_axes(contents.coordinates)]
    for x, y in (*_dims_of_transforms(contents, 2), labelled):
        if x and y and x != y:
            return y, x
    return "y", "x"


def _dims_of_transforms(contents: Contents, rank: int) -> list[list[Any]]:
    place = Geometry.of(contents.coordinates, contents.sizes)
    return [one.dims for one in place.grids if len(one.first) == rank] if place else []
