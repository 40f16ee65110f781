"""Voxel sizes. They become coordinates, which follow slices and are compared between inputs."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Source

# OME-Zarr's names for the units that OME-TIFF, ImageJ and NIfTI abbreviate.
_SPELLINGS = {
    "angstrom": ("Å",),
    "nanometer": ("nm",),
    "micrometer": ("µm", "μm", "um", r"\u00B5m", "micron", "microns"),
    "millimeter": ("mm",),
    "centimeter": ("cm",),
    "meter": ("m", "metre"),
    "microsecond": ("µs", "us", "usec"),
    "millisecond": ("ms", "msec"),
    "second": ("s", "sec"),
    "minute": ("min",),
    "hour": ("h", "hr"),
}


class Spacing(NamedTuple):
    step: float
    start: float = 0
    unit: str | None = None


def unit_name(unit: str) -> str:
    return next((name for name, others in _SPELLINGS.items() if unit in others), unit)


def spaced_coordinates(image: Source, spacing: Mapping[str, Spacing]) -> dict[str, Source]:
    sizes = zip(image.dims or (), image.shape, strict=False)
    labels = {dim: spaced(image.name, dim, n, spacing.get(dim, Spacing(0))) for dim, n in sizes}
    return {dim: label for dim, label in labels.items() if label}


def spaced(name: str, dim: str, length: int, spacing: Spacing) -> Sliced | None:
    """The attribute `spacing` gives the size of a voxel on an axis that has only one."""
    step, start, unit = spacing
    if not (step and math.isfinite(step)):
        return None
    attributes = {"spacing": float(step)} | ({"units": unit_name(unit)} if unit else {})
    return Sliced(
        start + step * np.arange(length, dtype=float), f"{name}/{dim}", (dim,), attributes
    )
