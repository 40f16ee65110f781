"""The image in a NIfTI file or pair, plain or gzipped. nibabel reads its header."""

import os
import zlib
from typing import Any

import numpy as np

from distlin._core.dtypes import native
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import RefusedError
from distlin._io.geometry import VOLUME_TIME
from distlin._io.grid import Region
from distlin._io.sources.files import FileSource, InputFile, library, one_array_opener, unusable
from distlin._io.sources.gzipped import Gzipped
from distlin._io.sources.sliced import Sliced
from distlin._io.sources.source import Membership, Source, checked_afterwards
from distlin._io.sources.spacing import Spacing, spaced
from distlin._io.sources.strided import Strided

_DIMS = ("x", "y", "z", "t", "u", "v", "w")
CLOCK_UNITS = {8: "sec", 16: "msec", 24: "usec", 32: "hz", 40: "ppm", 48: "rads"}  # by their codes
# The first axes are adjacent in the file. A block that cut them finely would read all of the file.
_SHORTEST_RUN = 4096


class NiftiImage(FileSource):
    def __init__(self, file: InputFile) -> None:
        if file.remote:
            raise RefusedError(f"{file.path} needs to be a local file; download it first")
        nibabel = library("nibabel", "nifti", file.path)
        wrong = (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError)
        try:
            image = nibabel.load(file.path)
        except (*wrong, OSError, EOFError, ValueError, OverflowError, zlib.error) as error:
            raise unusable(file.path, "NIfTI", error) from error
        data = image.dataobj
        named = (holder.filename for holder in image.file_map.values())
        self.files = [InputFile.at(path) for path in named if os.path.exists(path)]
        self._values = InputFile.at(image.file_map["image"].filename)
        self.name, self.identity = file.path, "nifti"
        self.shape, self.dtype = tuple(map(int, data.shape)), native(data.dtype)
        if min(self.shape, default=0) < 0:
            raise RefusedError(f"{file.path} is damaged: its shape is {self.shape}")
        self.read_unit = grid.grow(self.shape[::-1], [1] * len(self.shape), _SHORTEST_RUN)[::-1]
        self._affine = getattr(image, "affine", None)  # CIFTI has none, and its axes are no space.
        self.dims = None if self._affine is None else _DIMS[: len(self.shape)]
        self.membership = Membership("image", {})
        self.attributes = {}
        if (data.slope, data.inter) != (1, 0):
            self.attributes = {"scale_factor": float(data.slope), "add_offset": float(data.inter)}

        header = getattr(image, "nifti_header", image.header)
        self._space = {}
        if "sform_code" in header:  # Analyze, which is also a pair, has no such fields.
            code = int(header["sform_code"] or header["qform_code"])
            self._space = {"space_code": code, "unit_code": int(header["xyzt_units"]) % 8}
        self.clock = _clock(header)
        start = data.offset
        # Some writers leave the offset at 0, and nibabel then takes the header for values.
        if not start and "header" not in image.file_map:
            start = header.single_vox_offset + header.extensions.get_sizeondisk()
        self._layout = Strided.dense(int(start), self.shape, data.dtype, is_fortran=True)
        file, end = self._values, self._layout.end(self.shape)
        self._gzipped = Gzipped(file, end) if file.path.lower().endswith(".gz") else None
        if not self._gzipped:
            file.check_reaches(end)

    def read(self, region: Region) -> Array:
        with checked_afterwards(self):
            if not self._gzipped:
                return self._layout.read(self._values, region)
            with self._gzipped.contents() as file:
                return self._layout.read_from(file, region)

    def scratch_bytes(self, entries: int) -> int:
        return entries * self.dtype.itemsize

    def coordinates(self) -> dict[str, Source]:
        """As with a grid mapping, a scalar carries the affine, and so every result has it."""
        if self._affine is None:
            return {}
        attributes = {"matrix": self._affine.ravel().tolist(), **self._space}
        affine = Sliced(np.zeros((), np.int32), f"{self.name}/affine", (), attributes)
        times = spaced(self.name, "t", self.shape[3], self.clock) if self.shape[3:] else None
        return {"affine": affine, **({VOLUME_TIME: times} if times else {})}


def _clock(header: Any) -> Spacing:
    """The time between volumes. A step of 1 without a unit is only the header's default."""
    unit = CLOCK_UNITS.get(int(header.get("xyzt_units", 0)) & 56)
    step, start = float(header["pixdim"][4]), float(np.nan_to_num(header.get("toffset", 0)))
    return Spacing(step, start, unit) if step > 0 and (unit or step != 1) else Spacing(0)


OPENER = one_array_opener(NiftiImage, (".nii", ".nii.gz", ".hdr", ".hdr.gz", ".img", ".img.gz"))
