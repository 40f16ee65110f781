"""A NIfTI image. nibabel makes the header, and the values follow it in Fortran order."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from distlin._io import grid
from distlin._io.exports.contents import Contents
from distlin._io.exports.image import Image
from distlin._io.geometry import VOLUME_TIME
from distlin._io.nodes import is_status
from distlin._io.sources.files import library
from distlin._io.sources.nifti import CLOCK_UNITS
from distlin._io.sources.spacing import unit_name
from distlin._io.sources.strided import Strided

_AXES = ("x", "y", "z")
_UNITS = {"meter": "meter", "millimeter": "mm", "micrometer": "micron"}
# NIfTI's name for each unit of the fourth axis, and the factor that leads to it.
_CLOCK_UNITS = {
    **{unit_name(unit): (unit, 1) for unit in CLOCK_UNITS.values()},
    "minute": ("sec", 60),
    "hour": ("sec", 3600),
}
_LONGEST_IN_VERSION_1, _MOST_AXES = 2**15 - 1, 7
_PIECE_ENTRIES = 2**21


class NiftiWriter:
    def __init__(self, contents: Contents) -> None:
        self._nibabel = nibabel = library("nibabel", "nifti", contents.target, "writing")
        # A status is left out, as it would add a fourth axis. The blanks show the failures.
        data = [v for v in contents.variables if not is_status(v.name)] or contents.variables
        needed = [dim for dim in _AXES if dim in data[0].dims][1:] or _AXES
        self._image = image = Image(replace(contents, variables=data), _AXES, needed)
        encoding, given = image.encoding, data[0].encoding
        if encoding.dtype.name.endswith("int64") and "dtype" not in given:  # Few readers take it.
            encoding = replace(encoding, dtype=np.dtype("int32"))
        if encoding.dtype.kind in "iu" and "_FillValue" not in given:  # NIfTI has no nodata.
            encoding = replace(encoding, fill=None if encoding.fill is None else 0)
        # The header has the scale and the offset in single precision.
        scale, offset = np.array([encoding.scale, encoding.offset], np.float32).tolist()
        image.encoding = replace(encoding, scale=scale, offset=offset, may_hold_fill=True)

        others = [*image.others(data[0]).values()]
        self._order = "F" if len(data) == 1 and len(others) <= _MOST_AXES - 3 else "C"
        self._shape = (*(image.sizes.get(dim, 1) for dim in _AXES), image.count)
        shape = (*self._shape[:3], *others) if self._order == "F" else self._shape
        is_long = max(shape) > _LONGEST_IN_VERSION_1
        self._header = header = (nibabel.Nifti2Header if is_long else nibabel.Nifti1Header)()
        header.set_data_shape(shape)
        header.set_data_dtype(encoding.dtype)
        header.set_slope_inter(scale, offset)
        unit = self._locate(header)
        fourth = [*image.others(data[0])][:1] if self._order == "F" else []
        header.set_xyzt_units(unit, self._set_clock(header, *fourth) if fourth else None)
        own = data[0].attributes if len(data) == 1 else {}
        title = ", ".join(str(own[key]) for key in ("long_name", "units") if key in own)
        header["descrip"] = title.encode()[:79].decode(errors="ignore").encode()
        notes: dict[str, Any] = {"distlin": contents.mark} if contents.mark else {}
        notes |= {"volumes": [name for name, _ in image.bands()]} if data[1:] else {}
        if notes:
            comment = nibabel.nifti1.Nifti1Extension("comment", json.dumps(notes).encode())
            header.extensions.append(comment)

    def _locate(self, header: Any) -> Any:
        """Sets the affine, and returns its unit."""
        image = self._image
        if (affine := image.affine()) is None:
            spacings = [image.even_spacing(dim) for dim in _AXES]
            units = {spacing.unit for spacing in spacings if spacing and spacing.unit}
            if len(units) > 1:
                raise image.contents.refusal("x, y and z have different units, but need one")
            affine = np.eye(4)
            for axis, spacing in enumerate(spacings):
                affine[axis, [axis, 3]] = (spacing.step or 1, spacing.start) if spacing else (1, 0)
            # The code 0 says that the place is unknown, and keeps the voxel sizes.
            is_known = all(spacings[_AXES.index(dim)] for dim in image.sizes)
            code, unit = "aligned" if is_known else 0, _UNITS.get(str(next(iter(units), None)))
        else:
            given = image.contents.coordinates["affine"].attributes
            code, unit = given.get("space_code", "aligned"), given.get("unit_code", 0)
        if not (np.isfinite(affine).all() and np.linalg.det(affine)):
            raise image.contents.refusal("its affine is singular")
        header.set_sform(affine, code)
        header.set_qform(affine, code)
        if not np.allclose(header.get_qform(), affine, atol=1e-4):  # A qform has no shear.
            header["qform_code"] = 0
        return unit

    def _set_clock(self, header: Any, dim: str) -> str | None:
        """Sets the repetition time, if the volumes have an even one, and returns its unit."""
        clock, times = self._image.spacing(dim), self._image.contents.coordinates.get(VOLUME_TIME)
        if not (clock and clock.step > 0):
            return None
        unit, factor = _CLOCK_UNITS.get(str(clock.unit), (None, 1))
        if unit or (times and times.dims == (dim,)):
            header["pixdim"][4], header["toffset"] = clock.step * factor, clock.start * factor
        return unit

    def write(self, path: Path) -> None:
        """Chunks come in another order than the file's, so they first go to a scratch file."""
        image, dtype, pieces = self._image, self._image.encoding.dtype, list[Any]()
        with tempfile.TemporaryFile(dir=path.parent) as scratch:
            for band, region, values in image.pieces(self._order):
                own = dict(zip(image.sizes, region, strict=True))
                spans = [*(own.get(dim, slice(0, 1)) for dim in _AXES), slice(band, band + 1)]
                pieces.append((scratch.tell(), *((s.start, s.stop) for s in spans)))
                scratch.write(values.tobytes("F"))
            offsets, bounds = [p[0] for p in pieces], np.array([p[1:] for p in pieces])
            piece = grid.grow(self._shape[::-1], (1, 1, 1, 1), _PIECE_ENTRIES)
            with self._nibabel.openers.Opener(str(path), "wb") as file:
                self._header.write_to(file)
                for *_, reverse in grid.pieces(grid.whole(self._shape[::-1]), piece):
                    wanted = np.array([(axis.start, axis.stop) for axis in reverse[::-1]])
                    out = np.empty(grid.extent(reverse[::-1]), dtype, "F")
                    shared = bounds.clip(wanted[:, :1], wanted[:, 1:])
                    for n in np.flatnonzero(np.diff(shared).all(axis=(1, 2))):
                        shape = tuple(np.diff(bounds[n])[:, 0].tolist())
                        layout = Strided.dense(offsets[n], shape, dtype, is_fortran=True)
                        values = layout.read_from(scratch, _within(shared[n], bounds[n]))
                        out[_within(shared[n], wanted)] = values
                    file.write(out.tobytes("F"))


def _within(inner: Any, outer: Any) -> grid.Region:
    return tuple(slice(*pair) for pair in (inner - outer[:, :1]).tolist())
