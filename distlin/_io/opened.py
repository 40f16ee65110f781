"""A stored array as the user opened it: unpacked, and with its core axes last."""

import math
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.errors import StoreError
from distlin._core.operation import Array
from distlin._io.coordinates import Coordinate
from distlin._io.errors import reported
from distlin._io.fingerprint import Fingerprint
from distlin._io.geometry import with_voxel_numbers
from distlin._io.grid import Region, Shape, extent, grow, pieces, whole
from distlin._io.packing import Packing
from distlin._io.sources.coordinates import read_coordinate
from distlin._io.sources.source import Source

_PIECE_ENTRIES = 2**16


@dataclass(frozen=True)
class OpenedArray:
    """A source, as the graph of a Dask array reads it.

    Attributes:
        axes: The stored axes, in the order in which they come out.
        may_move: Whether an operation may open it again, with other core axes and blocks.
        is_core_chosen: Whether `core_axes` was given.
        are_blocks_chosen: Whether `chunks` was given.
        piece: The part of a stored chunk that counts as one, if whole ones make too large a block.
        token: Differs each time a store is opened, so that a cluster never serves stale blocks.
    """

    stored: Source
    axes: tuple[int, ...]
    packing: Packing
    may_move: bool = False
    is_core_chosen: bool = False
    are_blocks_chosen: bool = False
    piece: Shape | None = None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    def __dask_tokenize__(self) -> str:
        return self.token

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def shape(self) -> Shape:
        return tuple(self.stored.shape[axis] for axis in self.axes)

    @property
    def dtype(self) -> DType:
        return self.packing.dtype

    @property
    def read_unit(self) -> Shape:
        return self.piece or tuple(self.stored.read_unit[axis] for axis in self.axes)

    @property
    def fast_piece(self) -> Shape:
        return tuple(self.stored.fast_piece[axis] for axis in self.axes)

    @property
    def dims(self) -> tuple[str, ...] | None:
        names = self.stored.dims
        return None if names is None else tuple(names[axis] for axis in self.axes)

    @property
    def is_decoded(self) -> bool:
        """Whether reading unpacks values or turns missing ones into NaN."""
        return self.packing != Packing(self.stored.dtype)

    def files_along(self, axes: Iterable[int]) -> int:
        """How many files a block has to open if it is whole on these axes."""
        return math.prod(self.stored.files_along(self.axes[axis]) for axis in axes)

    def fingerprint(self) -> Fingerprint:
        return self.stored.fingerprint()

    def check_unchanged(self) -> None:
        """Raises unless this process sees the array that was opened, with the same metadata."""
        self.stored.check_metadata()
        self.stored.check_not_replaced()

    def coordinates(self) -> dict[str, Coordinate]:
        """The coordinates that lie beside the array and label it."""
        labels = {name: read_coordinate(array) for name, array in self.stored.coordinates().items()}
        return with_voxel_numbers(labels, dict(zip(self.dims or (), self.shape, strict=False)))

    def read(self, region: Region) -> Array:
        stored_region = tuple(region[self.axes.index(axis)] for axis in range(len(region)))
        raw = self.stored.read(stored_region).transpose(self.axes)
        if raw.flags.c_contiguous:
            return self.packing.unpack(raw)
        # Each piece is first copied in its stored order, so that it is transposed in the cache.
        out = np.empty(raw.shape, self.dtype)
        piece = grow(raw.shape, [1] * raw.ndim, _PIECE_ENTRIES)
        for *_, part in pieces(whole(raw.shape), piece):
            out[part] = self.packing.unpack(raw[part].copy("K"))
        return out

    def scratch_bytes(self, region: Region) -> int:
        """The memory that reading a region takes beside the result."""
        entries, stored = math.prod(extent(region)), self.stored
        is_copied = self.axes != tuple(sorted(self.axes)) or self.dtype != stored.dtype
        return is_copied * entries * stored.dtype.itemsize + stored.scratch_bytes(entries)

    def check_visible(self, expected: Fingerprint) -> None:
        """Raises unless this process sees the array that the client took the fingerprint of."""
        self.stored.check_metadata()
        with reported(f"read {self.name}"):
            if self.stored.sample(expected.sampled) != expected.sample:
                raise StoreError(
                    f"the input {self.name} holds other data here than when the job started; it "
                    "was changed, or is not on storage that the client and all workers share"
                )


def as_stored(stored: Source, packing: Packing | None = None) -> OpenedArray:
    """Opens it with its axes in their stored order, and by default without unpacking."""
    return OpenedArray(stored, tuple(range(len(stored.shape))), packing or Packing(stored.dtype))
