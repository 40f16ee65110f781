"""An OME-Zarr 0.5 image, with coarser levels, through zarr-python."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BloscCodec, Crc32cCodec

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.exports.contents import Contents
from distlin._io.exports.image import Image
from distlin._io.sources.spacing import Spacing

_CHUNK = {"z": 16, "y": 512, "x": 512}
_COARSEST = 128  # Levels are added until no axis in space is longer.
_NIFTI_UNITS = {1: "meter", 2: "millimeter", 3: "micrometer"}


class OmeWriter:
    def __init__(self, contents: Contents) -> None:
        # Time is an axis if every output has it, and otherwise it gives channels.
        times = [t for t in ("t", "time") if all(t in v.dims for v in contents.variables)][:1]
        self._image = image = Image(contents, (*times, "z", "y", "x"), ("y", "x"))
        if image.encoding.is_scaled or image.encoding.dtype.kind == "c":
            raise contents.refusal("OME-Zarr has neither packed nor complex values")
        space = {dim: image.even_spacing(dim) for dim in image.sizes if dim not in times}
        if (affine := image.affine()) is not None:
            unit = _NIFTI_UNITS.get(contents.coordinates["affine"].attributes.get("unit_code", 0))
            steps = dict(zip("xyz", np.linalg.norm(affine[:3, :3], axis=0).tolist(), strict=True))
            space = {dim: Spacing(steps[dim], 0, unit) for dim in space}
        self._channel = len(times) if image.count > 1 else None
        clock = {dim: image.spacing(dim) for dim in times}
        given = {**clock, **({"c": None} if image.count > 1 else {}), **space}
        self._axes = {d: s if s and abs(s.step) > 0 else Spacing(1) for d, s in given.items()}

    def write(self, path: Path) -> None:
        image, at = self._image, self._channel
        group, ranges = zarr.create_group(path), np.full((image.count, 2), np.nan)
        level = self._new_level(group, [image.sizes.get(dim, image.count) for dim in self._axes])
        for band, region, values in image.pieces():
            level[region if at is None else (*region[:at], band, *region[at:])] = values
            if (finite := values[np.isfinite(values)]).size:
                low, high = ranges[band]
                ranges[band] = np.fmin(low, finite.min()), np.fmax(high, finite.max())

        steps, starts = np.array([spacing[:2] for spacing in self._axes.values()], float).T
        datasets = [_dataset(level, steps, starts)]
        in_space = np.array([dim in _CHUNK for dim in self._axes])
        while (lengths := np.array(level.shape) * in_space).max() > (
            _COARSEST if datasets[1:] else 1
        ):
            # Thick slices are halved only once the other axes have caught up.
            factors = 1 + ((lengths > 1) & (abs(steps) < 2 * abs(steps[lengths > 1]).min()))
            finer, level = level, self._new_level(group, grid.counts(level.shape, factors.tolist()))
            for *_, region in grid.pieces(grid.whole(level.shape), level.chunks):
                pairs = zip(region, factors.tolist(), strict=True)
                values = finer[tuple(slice(axis.start * n, axis.stop * n) for axis, n in pairs)]
                level[region] = _coarser(values, factors, image.encoding.fill)
            starts = starts + (level.dtype.kind == "f") * steps * (factors - 1) / 2
            datasets.append(_dataset(level, steps := steps * factors, starts))

        axes = []
        for dim, spacing in self._axes.items():
            kind = "space" if dim in _CHUNK else "channel" if dim == "c" else "time"
            unit = spacing.unit and spacing.unit.partition("s since ")[0]
            axes.append({"name": _name(dim), "type": kind} | ({"unit": unit} if unit else {}))
        channels = []
        for (name, _), (low, high) in zip(
            image.bands(), np.nan_to_num(ranges).tolist(), strict=True
        ):
            window = {"min": low, "max": high, "start": low, "end": high}
            channels.append({"label": name, "color": "FFFFFF", "window": window})
        multiscales = [{"name": image.variables[0].name, "axes": axes, "datasets": datasets}]
        ome: Any = {"version": "0.5", "multiscales": multiscales, "omero": {"channels": channels}}
        mark = image.contents.mark
        group.update_attributes(({"distlin": mark} if mark else {}) | {"ome": ome})

    def _new_level(self, group: zarr.Group, shape: Any) -> Any:
        image = self._image
        own = image.variables[0].attributes if len(image.variables) == 1 else {}
        # No chunk is thicker than the pieces that are written, or it would be written many times.
        piece = {} if len(group) else image.variables[0].piece
        most = [min(_CHUNK.get(dim, 1), piece.get(dim, sys.maxsize)) for dim in self._axes]
        return group.create_array(
            str(len(group)),
            shape=shape,
            dtype=image.encoding.dtype,
            chunks=tuple(map(min, shape, most)),
            fill_value=image.encoding.fill or 0,
            compressors=[BloscCodec(cname="zstd", clevel=1), Crc32cCodec()],
            dimension_names=[*map(_name, self._axes)],
            attributes={key: own[key] for key in ("units", "long_name") if key in own},
        )


def _name(dim: str) -> str:
    return "t" if dim == "time" else dim


def _dataset(level: Any, steps: Array, starts: Array) -> dict[str, Any]:
    changes = {"scale": steps.tolist(), "translation": starts.tolist()}
    listed = [{"type": kind, kind: numbers} for kind, numbers in changes.items()]
    return {"path": level.path, "coordinateTransformations": listed}


def _coarser(values: Array, factors: Array, fill: Any) -> Any:
    """The mean of the floats that are not blank. Integers may be classes, so one is picked."""
    if values.dtype.kind != "f":
        return values[tuple(slice(None, None, n) for n in factors)]
    counts = (values == values) & (values != fill)
    sums = np.where(counts, values, 0)
    with np.errstate(invalid="ignore"):
        for axis in np.flatnonzero(factors > 1):
            starts = np.arange(0, values.shape[axis], 2)
            sums, counts = (np.add.reduceat(a, starts, axis, float) for a in (sums, counts))
        return np.where(counts, sums / counts, fill)
