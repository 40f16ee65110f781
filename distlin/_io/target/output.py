"""An array that a job writes: its metadata, and the objects for one block of it."""

import math
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from zarr.dtype import parse_data_type

from distlin._core.dtypes import DType, blank
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.chunks import Chunks, Shards, layout_of, sharding_of
from distlin._io.codecs import Json
from distlin._io.errors import DamagedError, retried
from distlin._io.grid import Region, Shape
from distlin._io.nodes import is_status
from distlin._io.places.objects import Objects, Parts, join

BlockGrid = tuple[Shape, Shape]  # A batch and its block. Outputs that share both share tasks.


@dataclass(frozen=True)
class StoredOutput:
    """One output of a job.

    Attributes:
        path: Its place under the target: its name, or "" if the target is this array.
        block: What is written at once on the leading axes, the batch. Other axes are whole.
        chunks: What one object holds: a chunk, or a shard of them. None lies in two blocks.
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
        if "/" in path or path.startswith(".") or not layout_of(codecs, chunks):
            raise ValueError(f"the output {path!r} is not one that distlin writes")
        dtype, dims = np.dtype(entry["dtype"]), tuple(entry["dims"])
        return cls(path, shape, dtype, dims, block, chunks, codecs, entry["adaptive"])

    def to_json(self) -> Json:
        fields = {key: list(v) if isinstance(v, tuple) else v for key, v in asdict(self).items()}
        return fields | {"dtype": self.dtype.name}

    @property
    def batch(self) -> Shape:
        return self.shape[: len(self.block)]

    @property
    def grid(self) -> BlockGrid:
        return self.batch, self.block

    @property
    def core(self) -> Shape:
        return self.shape[len(self.block) :]

    @property
    def inner_chunks(self) -> Shape:
        """The smallest piece that a reader decodes."""
        sharding = sharding_of(self.codecs)
        return tuple(sharding["chunk_shape"]) if sharding else self.chunks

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
            "data_type": parse_data_type(self.dtype, zarr_format=3).to_json(zarr_format=3),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": list(self.chunks)}},
            "chunk_key_encoding": {"name": "default", "configuration": {"separator": "/"}},
            "fill_value": _fill_value(self.dtype),
            "codecs": list(self.codecs),
            "dimension_names": list(self.dims),
            "attributes": attributes,
        }

    def key(self, index: Shape) -> str:
        return join(self.path, "c", *map(str, index))

    def keys(self, region: Region) -> list[str]:
        """The keys of the chunks in this region of the batch."""
        pieces = grid.pieces(region + grid.whole(self.core), self.chunks)
        return [self.key(index) for index, _, _ in pieces]

    def encode(self, region: Region, values: Array) -> dict[str, Parts]:
        """The objects that hold `values`, which fill this region of the batch."""
        objects = {}
        for index, _, in_values in grid.pieces(region + grid.whole(self.core), self.chunks):
            chunk = np.asarray(grid.view(values, in_values), self.dtype)
            objects[self.key(index)] = self._layout.encode(chunk, blank(self.dtype), self.adaptive)
        return objects

    def read(self, target: Objects, region: Region) -> Array:
        """The values that `encode` made the objects of this region from."""
        region += grid.whole(self.core)
        values = np.empty(grid.extent(region), self.dtype)
        for index, in_chunk, in_values in grid.pieces(region, self.chunks):
            key, out = self.key(index), grid.view(values, in_values)
            read = partial(self._layout.read, target, key, in_chunk, out, None)
            try:
                if not retried(read, f"read {key} of {target.name}"):
                    raise ValueError("it is missing")
            except ValueError as error:
                raise DamagedError(f"{target.name}: chunk {key} is damaged: {error}") from error
        return values

    @cached_property
    def _layout(self) -> Chunks | Shards:
        layout = layout_of(self.codecs, self.chunks)
        assert layout is not None
        return layout


def _fill_value(dtype: DType) -> Any:
    """What an entry reads as until it is written, as Zarr spells it."""
    spelled = {"f": "NaN", "c": ["NaN", "NaN"], "m": "NaT", "M": "NaT"}
    return spelled.get(dtype.kind, blank(dtype).item())
