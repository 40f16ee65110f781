"""An array that a job writes: its metadata, and the objects for one block of it."""

import io
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._io import grid
from distlin._io.codecs import Chain, Json, as_bytes
from distlin._io.errors import DamagedError, retried
from distlin._io.failures import parse_counts
from distlin._io.grid import Region, Shape
from distlin._io.nodes import is_status
from distlin._io.places.objects import Objects, Parts, join

_TALLY = re.compile(r"failed/block((?:\.\d+)*)((?:-\d+x\d+)+)")
_FAILURES = [int(status) for status in Status if status not in (Status.OK, Status.SKIPPED)]


@dataclass(frozen=True)
class StoredOutput:
    """One output of a job.

    Attributes:
        path: Its place under the target: its name, or "" if the target is this array.
        block: What one task writes on the leading axes, the batch. Other axes are whole.
        chunks: The stored chunk. No chunk lies in two blocks.
        adaptive: Whether a chunk that hardly compresses is stored as it is.
    """

    path: str
    shape: Shape
    dtype: DType
    dims: tuple[str, ...]
    block: Shape
    chunks: Shape
    codecs: tuple[Json, ...]
    adaptive: bool

    @classmethod
    def from_json(cls, entry: Json) -> "StoredOutput":
        shape, block, chunks = (tuple(map(int, entry[key])) for key in ("shape", "block", "chunks"))
        if len(block) > len(shape) or len(chunks) != len(shape) or min((1, *block, *chunks)) < 1:
            raise ValueError(f"blocks of {block} do not fit the shape {shape}")
        path, codecs = entry["path"], tuple(entry["codecs"])
        if "/" in path or path.startswith(".") or not Chain.from_v3(codecs, len(shape)):
            raise ValueError(f"the output {path!r} is not one that distlin writes")
        dtype, dims = np.dtype(entry["dtype"]), tuple(entry["dims"])
        return cls(path, shape, dtype, dims, block, chunks, codecs, entry["adaptive"])

    def to_json(self) -> Json:
        return {
            "path": self.path,
            "shape": list(self.shape),
            "dtype": self.dtype.name,
            "dims": list(self.dims),
            "block": list(self.block),
            "chunks": list(self.chunks),
            "codecs": list(self.codecs),
            "adaptive": self.adaptive,
        }

    @property
    def batch(self) -> Shape:
        return self.shape[: len(self.block)]

    @property
    def core(self) -> Shape:
        return self.shape[len(self.block) :]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def holds_status(self) -> bool:
        return is_status(self.path) and self.dtype == np.uint8

    def document(self, attributes: Json) -> Json:
        return {
            "zarr_format": 3,
            "node_type": "array",
            "shape": list(self.shape),
            "data_type": self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": {"f": "NaN", "c": ["NaN", "NaN"]}.get(self.dtype.kind, blank(self.dtype)),
            "codecs": list(self.codecs),
            "dimension_names": list(self.dims),
            "attributes": attributes,
        }

    def key(self, index: Shape) -> str:
        return join(self.path, "c", *map(str, index))

    def encode(self, region: Region, values: Array) -> dict[str, Parts]:
        """The objects that hold `values`, which fill this region of the batch."""
        objects = {}
        for index, in_chunk, in_values in grid.pieces(region + grid.whole(self.core), self.chunks):
            chunk = grid.view(values, in_values)
            if chunk.shape != self.chunks:  # Zarr stores a chunk at the edge in full.
                chunk = np.full(self.chunks, blank(self.dtype), self.dtype)
                chunk[in_chunk] = values[in_values]
            data = as_bytes(np.asarray(chunk, self.dtype.newbyteorder("<"), order="C"))
            objects[self.key(index)] = self._chain.encode(data, self.adaptive)
        return objects

    def read(self, target: Objects, region: Region) -> Array:
        """The values that `encode` made the objects of this region from."""
        region += grid.whole(self.core)
        values = np.empty(grid.extent(region), self.dtype)
        for index, in_chunk, in_values in grid.pieces(region, self.chunks):
            key = self.key(index)
            chunk = retried(partial(self._read_chunk, target, key), f"read {key} of {target.name}")
            values[in_values] = chunk[in_chunk]
        return values

    def tally_key(self, index: Shape, failures: Mapping[int, int]) -> str:
        """The key of an empty object. It counts a block's failures, so a listing has them all."""
        place = "".join(f".{i}" for i in index)
        tally = "".join(f"-{code}x{count}" for code, count in sorted(failures.items()))
        return join(self.path, "failed", f"block{place}{tally}")

    def _read_chunk(self, target: Objects, key: str) -> Array:
        chunk = np.empty(self.chunks, self.dtype.newbyteorder("<"))
        try:
            with target.open(key) or io.BytesIO() as file:
                self._chain.decode(file, as_bytes(chunk))
        except ValueError as error:
            raise DamagedError(f"{target.name}: chunk {key} is damaged: {error}") from error
        return chunk

    @cached_property
    def _chain(self) -> Chain:
        chain = Chain.from_v3(self.codecs, len(self.shape))
        assert chain is not None
        return chain


def blank(dtype: DType) -> Any:
    """What an entry reads as until it is written."""
    if dtype.kind == "u":
        return int(np.iinfo(dtype).max)
    return {"b": False, "i": -1, "f": np.nan, "c": complex(np.nan, np.nan)}[dtype.kind]


def count_failures(status: Array) -> dict[int, int]:
    if not status.any():
        return {}
    failed = status[status != 0]
    counts = {code: int(np.count_nonzero(failed == code)) for code in _FAILURES}
    return {code: count for code, count in counts.items() if count}


def parse_tally(key: str) -> tuple[Shape, dict[int, int]] | None:
    """The block and its failures, if this key under an output's path is a tally."""
    if not (match := _TALLY.fullmatch(key)):
        return None
    return tuple(map(int, match[1].split(".")[1:])), parse_counts(match[2])
