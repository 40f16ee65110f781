"""Chooses how an array's objects are decoded: by `_io/codecs.py` if it can, else by zarr-python."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import zarr
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore, StorePath

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.chunks import Chunks, Shards, layout_of
from distlin._io.codecs import Chain, Json
from distlin._io.grid import Region, Shape

# Like a compressed chunk, such a chunk can only be read whole.
_UNKNOWN_CHAIN = Chain((), False, "unknown", {}, checksum=False)


@dataclass(frozen=True)
class ChunksByZarr(Chunks):
    """zarr-python gets each chunk as an array in memory, whose `metadata` has just that chunk."""

    metadata: Any

    def decode(self, file: BinaryIO, size: int | None, part: Region, out: Array) -> None:
        start = file.tell()
        if size is None or file.seek(0, io.SEEK_END) < start + size:
            raise ValueError("it ends too soon")
        file.seek(start)
        key = self.metadata.encode_chunk_key((0,) * len(self.shape))
        store = MemoryStore({key: cpu.Buffer.from_bytes(file.read(size))})
        try:
            out[...] = zarr.Array(zarr.AsyncArray(self.metadata, StorePath(store)))[part]
        except MemoryError:
            raise
        except Exception as error:  # Each codec has its own exceptions.
            raise ValueError(str(error)) from error


def parsed(document: Json) -> Any:
    """zarr-python's array with this metadata, and no values."""
    return zarr.Array.from_dict(StorePath(MemoryStore()), {**document})


def find_layout(document: Json, stored_chunk: Shape, dtype: DType) -> Chunks | Shards:
    def chunks_of(codecs: Sequence[Any], shape: Shape) -> Chunks:
        if document["zarr_format"] == 2:
            chain, changes = Chain.from_v2(document, dtype), dict[str, Any](chunks=shape)
        else:
            chunk_grid = {"name": "regular", "configuration": {"chunk_shape": shape}}
            chain = Chain.from_v3(codecs, len(shape))
            changes = {"chunk_grid": chunk_grid, "codecs": codecs}
        if chain and dtype.kind in "biufc":
            return Chunks(shape, chain)
        one_chunk = parsed({**document, **changes, "shape": shape, "attributes": {}})
        return ChunksByZarr(shape, _UNKNOWN_CHAIN, one_chunk.metadata)

    codecs = document.get("codecs", ())
    return layout_of(codecs, stored_chunk, chunks_of) or chunks_of(codecs, stored_chunk)
