"""The common codec chains, run in the caller's thread and straight from or into its memory.

zarr-python sends every chunk through one I/O thread and copies it several times, which takes
longer than the kernels do.
"""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import google_crc32c
import numpy as np
from numcodecs import blosc, zstd

from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.places.objects import Parts

Json = dict[str, Any]

COMPRESSORS = ("blosc", "gzip", "zstd")
BLOSC_MOST_BYTES = 2**31 - 17
# Format version, codec version, flags, item size, and the sizes: decoded, of a block, stored.
_BLOSC_HEADER = struct.Struct("<4B3I")
_BLOSC_UNCOMPRESSED = 0x02
_SHUFFLES = {"noshuffle": blosc.NOSHUFFLE, "shuffle": blosc.SHUFFLE, "bitshuffle": blosc.BITSHUFFLE}
CHECKSUM_BYTES = 4
_GZIP_MAGIC = b"\x1f\x8b"

# Compressing takes about as long as the rest of a job, so it must shrink a chunk to this share.
_WORTHWHILE_RATIO = 0.8
_SAMPLES, _SAMPLE_BYTES = 8, 2**15


@dataclass(frozen=True)
class Chain:
    """How a chunk's entries become an object: transposed, compressed, then checksummed."""

    order: tuple[int, ...]
    swaps_bytes: bool
    compressor: str | None
    settings: Mapping[str, Any]
    checksum: bool

    @classmethod
    def from_v3(cls, codecs: Sequence[Any], rank: int) -> "Chain | None":
        """None for a chain that is left to zarr-python."""
        rest: list[Json] = [
            {"name": codec} if isinstance(codec, str) else codec for codec in codecs
        ]

        def take(*names: str) -> tuple[str | None, Json]:
            if rest and rest[0]["name"] in names:
                return rest[0]["name"], rest.pop(0).get("configuration", {})
            return None, {}

        order = tuple(take("transpose")[1].get("order", range(rank)))
        serializer, layout = take("bytes")
        compressor, settings = take(*COMPRESSORS)
        checksum = take("crc32c")[0] is not None
        if rest or not serializer:
            return None
        swaps = not np.dtype(">i2" if layout.get("endian") == "big" else "<i2").isnative
        return cls(order, swaps, compressor, settings, checksum)

    @classmethod
    def from_v2(cls, document: Json, dtype: DType) -> "Chain | None":
        compressor = (document.get("compressor") or {}).get("id")
        if document.get("filters") or compressor not in (None, "zlib", *COMPRESSORS):
            return None
        axes = range(len(document["shape"]))
        order = tuple(reversed(axes) if document["order"] == "F" else axes)
        return cls(order, not dtype.isnative, compressor, {}, checksum=False)

    @property
    def is_seekable(self) -> bool:
        """Whether part of a chunk can be read without the rest."""
        return not self.compressor and not self.checksum

    def decode(self, file: BinaryIO, size: int, out: Array) -> None:
        """Fills the bytes `out` from the file's next `size`. Raises ValueError for damage."""
        start, size = file.tell(), size - CHECKSUM_BYTES * self.checksum
        if not 0 < size <= 2 * out.size + 2**16:
            raise ValueError("it has the wrong size")
        header = file.read(_BLOSC_HEADER.size) if self.compressor == "blosc" else b""
        if not self.compressor or (header and _is_uncompressed(header, size, out.size)):
            if size != len(header) + out.size:
                raise ValueError(f"it holds {size} bytes, and not {out.size}")
            read_exactly(file, out)
            self._compare_checksum(file, [header, out])
            return
        file.seek(start)
        if len(stored := file.read(size)) != size:
            raise ValueError("it ends too soon")
        self._compare_checksum(file, [stored])
        try:
            _DECOMPRESS[self.compressor](stored, out)
        except (RuntimeError, IndexError, zlib.error) as error:
            raise ValueError(f"it does not decompress ({error})") from error

    def encode(self, data: Array, adaptive: bool) -> Parts:
        """The object for the bytes `data`. If `adaptive`, Blosc leaves noise uncompressed."""
        parts: list[Any] = [data]
        if self.compressor == "blosc" and adaptive and not self._shrinks(data):
            sizes = (data.size, min(data.size, _SAMPLE_BYTES), data.size + _BLOSC_HEADER.size)
            parts = [_BLOSC_HEADER.pack(2, 1, _BLOSC_UNCOMPRESSED, 1, *sizes), data]
        elif self.compressor:
            parts = [self._compress(data)]
        return [*parts, _checksum(parts)]

    def _compress(self, data: Array) -> Any:
        settings = self.settings
        if self.compressor == "zstd":
            return zstd.compress(data, settings["level"], settings.get("checksum", False))
        if self.compressor == "gzip":  # Unlike the gzip module, this puts no time in the header.
            return zlib.compress(data.data, settings["level"], wbits=31)
        return blosc.compress(
            data,
            settings["cname"].encode(),
            settings["clevel"],
            _SHUFFLES[settings["shuffle"]],
            settings["blocksize"],
            settings["typesize"],
        )

    def _shrinks(self, data: Array) -> bool:
        if data.size > _SAMPLES * _SAMPLE_BYTES:
            item = self.settings["typesize"]
            stride, length = data.size // _SAMPLES // item * item, _SAMPLE_BYTES // item * item
            data = data[: stride * _SAMPLES].reshape(_SAMPLES, stride)[:, :length].ravel()
        return len(self._compress(data)) <= _WORTHWHILE_RATIO * data.size

    def _compare_checksum(self, file: BinaryIO, parts: Parts) -> None:
        if self.checksum and file.read(CHECKSUM_BYTES) != _checksum(parts):
            raise ValueError("its checksum is wrong")


def as_bytes(array: Array) -> Array:
    """The memory of a C-contiguous array."""
    return array.reshape(-1).view(np.uint8)


def read_exactly(file: Any, out: Array) -> None:
    if file.readinto(out) != out.nbytes:
        raise ValueError("it ends too soon")


def _checksum(parts: Parts) -> bytes:
    value = 0
    for part in parts:
        value = google_crc32c.extend(value, part)
    return value.to_bytes(CHECKSUM_BYTES, "little")


def _is_uncompressed(header: bytes, stored: int, decoded: int) -> bool:
    """Whether just the plain bytes follow. Also checks the sizes, which Blosc would trust.

    An object may go on past the size in its header: z5py pads every chunk.
    """
    fields = _BLOSC_HEADER.unpack(header.ljust(_BLOSC_HEADER.size, b"\0"))
    if fields[4] != decoded or fields[6] > stored:
        raise ValueError("its size is not the one in its header")
    return bool(fields[2] & _BLOSC_UNCOMPRESSED) and fields[6] == stored


def _zstd_content_size(frame: bytes) -> int | None:
    """The size that the first frame declares (RFC 8878, section 3.1.1.1)."""
    flags = frame[4]
    single_segment = flags >> 5 & 1
    start = 6 - single_segment + (0, 1, 2, 4)[flags & 3]
    width = (single_segment, 2, 4, 8)[flags >> 6]
    size = int.from_bytes(frame[start : start + width], "little")
    return size + 256 * (width == 2) if width else None


def _unzstd(stored: bytes, out: Array) -> None:
    declared = _zstd_content_size(stored)
    if declared is not None and declared < out.size:
        # More frames may follow. If none do, numcodecs would silently fill only part of `out`.
        _fill(out, zstd.decompress(stored))
    else:
        zstd.decompress(stored, out)


def _inflate(stored: bytes, out: Array) -> None:
    """A gzip object may have several members, one after the other, with zeros between them."""
    members, room = [], out.size
    while True:
        stream = zlib.decompressobj(wbits=47)  # with a zlib or a gzip header
        members.append(stream.decompress(stored, room + 1))
        room -= len(members[-1])
        if room < 0:
            raise ValueError(f"it decompresses to more than {out.size} bytes")
        if not stream.eof:
            raise ValueError("it ends too soon")
        if not (stored := stream.unused_data.lstrip(b"\0")).startswith(_GZIP_MAGIC):
            return _fill(out, b"".join(members))


def _fill(out: Array, data: bytes) -> None:
    if len(data) != out.size:
        raise ValueError(f"it decompresses to {len(data)} bytes, and not {out.size}")
    out[:] = np.frombuffer(data, np.uint8)


_DECOMPRESS = {"blosc": blosc.decompress, "gzip": _inflate, "zlib": _inflate, "zstd": _unzstd}
