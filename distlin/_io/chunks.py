"""Reads and writes one object of a Zarr array: a chunk, or a shard of chunks with its index."""

import io
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.codecs import CHECKSUM_BYTES, Chain, Json, as_bytes, read_exactly
from distlin._io.grid import Region, Shape
from distlin._io.places.objects import Objects, Parts

_SHARDING = "sharding_indexed"
_ABSENT = 2**64 - 1  # the offset and the size of a chunk that a shard lacks
_INDEX_CODECS = [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}]


class _Piece(NamedTuple):
    """Where a chunk lies in its shard, the part of it that is wanted, and where that goes."""

    offset: int
    size: int
    part: Region
    out: Array


@dataclass(frozen=True)
class Chunks:
    """Objects that each hold one chunk of this shape."""

    shape: Shape
    chain: Chain

    def read(self, objects: Objects, key: str, part: Region, out: Array, fill: Any) -> bool:
        """Fills `out`. False if there is no such object, and ValueError if it is damaged."""
        if span := self.span(part, out):
            end = math.prod(self.shape) * out.itemsize
            # Some stores can tell a size only by fetching the whole object.
            # Icechunk refuses a range that passes the end, so this request names no end.
            if (last := objects.get(key, end - 1)) is not None and len(last) != 1:
                raise ValueError("it has the wrong size")
        if (file := objects.open(key, *span or ())) is None:
            return False
        with file:
            size = None if span else file.seek(0, io.SEEK_END)
            if size is not None:
                file.seek(0)
            self.decode(file, size, part, out)
        return True

    def span(self, part: Region, out: Array) -> tuple[int, int] | None:
        """The bytes that hold a part, if they can be read without the rest."""
        if not self.chain.is_seekable or out.shape == self.shape:
            return None
        shape, part = self._stored(self.shape), self._stored(part)
        if (offset := grid.contiguous_offset(part, shape)) is None:
            return None
        return offset * out.itemsize, (offset + out.size) * out.itemsize

    def decode(self, file: BinaryIO, size: int | None, part: Region, out: Array) -> None:
        """Decodes the file's next `size` bytes, or only the part's `span` if `size` is None."""
        is_all = size is None or out.shape == self.shape
        out = out.transpose(self.chain.order)
        is_direct = is_all and out.flags.c_contiguous
        shape = out.shape if is_all else self._stored(self.shape)
        decoded = out if is_direct else np.empty(shape, out.dtype)
        if size is None:
            read_exactly(file, as_bytes(decoded))
        else:
            self.chain.decode(file, size, as_bytes(decoded))
        if not is_direct:
            out[...] = decoded if is_all else decoded[self._stored(part)]
        if self.chain.swaps_bytes:
            out.byteswap(inplace=True)

    def encode(self, values: Array, fill: Any, adaptive: bool) -> Parts:
        """Zarr stores a chunk at the edge in full, so smaller `values` are padded."""
        chunk = values
        if values.shape != self.shape:
            chunk = np.full(self.shape, fill, values.dtype)
            chunk[grid.whole(values.shape)] = values
        data = as_bytes(np.asarray(chunk, values.dtype.newbyteorder("<"), order="C"))
        return self.chain.encode(data, adaptive)

    def _stored(self, axes: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(axes[axis] for axis in self.chain.order)


@dataclass(frozen=True)
class Shards:
    """Objects that each hold several chunks, and an index of their offsets and sizes."""

    chunks: Chunks
    index: Chunks
    index_is_first: bool

    def read(self, objects: Objects, key: str, part: Region, out: Array, fill: Any) -> bool:
        """Like `Chunks.read`. Chunks that the shard lacks are `fill`, or damage if that is None."""
        if (index := self._read_index(objects, key)) is None:
            return False
        pieces = []
        for position, in_chunk, in_out in grid.pieces(part, self.chunks.shape):
            offset, size = index[position].tolist()
            piece = _Piece(offset, size, in_chunk, grid.view(out, in_out))
            if piece.offset != _ABSENT:
                pieces.append(self._narrowed(piece))
            elif fill is None:
                raise ValueError(f"it lacks its chunk {position}")
            else:
                piece.out[...] = fill
        for run in _runs(pieces):
            if (file := objects.open(key, run[0].offset, run[-1].offset + run[-1].size)) is None:
                raise FileNotFoundError("it vanished while it was read")
            with file:
                for piece in run:
                    size = None if self.chunks.span(piece.part, piece.out) else piece.size
                    self.chunks.decode(file, size, piece.part, piece.out)
        return True

    def encode(self, values: Array, fill: Any, adaptive: bool) -> Parts:
        index = np.full(self.index.shape, _ABSENT, np.uint64)
        parts: list[Any] = []
        offset = 0
        for position, _, region in grid.pieces(grid.whole(values.shape), self.chunks.shape):
            encoded = self.chunks.encode(grid.view(values, region), fill, adaptive)
            size = sum(map(len, encoded))
            index[position] = offset, size
            parts += encoded
            offset += size
        return [*parts, *self.index.encode(index, _ABSENT, adaptive=False)]

    def _read_index(self, objects: Objects, key: str) -> Array | None:
        index = np.empty(self.index.shape, np.uint64)
        size = index.nbytes + CHECKSUM_BYTES * self.index.chain.checksum
        data = objects.get(key, 0, size) if self.index_is_first else objects.get(key, -size)
        if data is None:
            return None
        self.index.decode(io.BytesIO(data), len(data), grid.whole(index.shape), index)
        if (index[index != _ABSENT] >= 2**62).any():
            raise ValueError("its index points past its end")
        return index

    def _narrowed(self, piece: _Piece) -> _Piece:
        """The piece, cut down to the bytes that are wanted if those can be read alone."""
        if (span := self.chunks.span(piece.part, piece.out)) is None:
            return piece
        if piece.size != math.prod(self.chunks.shape) * piece.out.itemsize:
            raise ValueError("one of its chunks has the wrong size")
        return piece._replace(offset=piece.offset + span[0], size=span[1] - span[0])


def _known_chunks(codecs: Sequence[Any], shape: Shape) -> Chunks | None:
    chain = Chain.from_v3(codecs, len(shape))
    return Chunks(shape, chain) if chain else None


def layout_of(
    codecs: Sequence[Any],
    shape: Shape,
    chunks_of: Callable[[Sequence[Any], Shape], Chunks | None] = _known_chunks,
) -> Chunks | Shards | None:
    """How objects of this shape are stored in format 3. None if a codec is unknown here."""
    if (settings := sharding_of(codecs)) is None:
        return chunks_of(codecs, shape)
    chunks = chunks_of(settings["codecs"], chunk := tuple(settings["chunk_shape"]))
    index_shape = (*grid.counts(shape, chunk), 2)
    index = _known_chunks(settings.get("index_codecs", _INDEX_CODECS), index_shape)
    if chunks is None or index is None or index.chain.compressor:
        return None
    return Shards(chunks, index, index_is_first=settings.get("index_location") == "start")


def sharding_of(codecs: Sequence[Any]) -> Json | None:
    """The settings of the sharding codec, if that is the only one."""
    is_sharded = len(codecs) == 1 and isinstance(codecs[0], dict) and codecs[0]["name"] == _SHARDING
    return codecs[0]["configuration"] if is_sharded else None


def sharded(chunk: Shape, codecs: Sequence[Json]) -> tuple[Json, ...]:
    """The codecs of shards whose chunks have this shape and these codecs."""
    settings = {"chunk_shape": list(chunk), "codecs": list(codecs), "index_codecs": _INDEX_CODECS}
    return ({"name": _SHARDING, "configuration": {**settings, "index_location": "end"}},)


def _runs(pieces: list[_Piece]) -> Iterator[list[_Piece]]:
    """Pieces that follow one another in the shard, and so take one request."""
    run: list[_Piece] = []
    for piece in sorted(pieces, key=lambda piece: piece.offset):
        if run and run[-1].offset + run[-1].size != piece.offset:
            yield run
            run = []
        run.append(piece)
    if run:
        yield run
