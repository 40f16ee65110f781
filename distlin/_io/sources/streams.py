"""A file at a URL as a Python file, which a format's library can seek in."""

import io
import uuid
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from distlin._io.errors import reported
from distlin._io.places.objects import Objects
from distlin._io.sources.source import gone, replaced

# Libraries read headers a few bytes at a time, and again at each opening. So short reads come from
# pieces of this size, of which each process keeps the latest.
_PIECE_BYTES, _PIECES_KEPT = 2**16, 512


@dataclass(frozen=True)
class RemoteBytes:
    """`token` is new for each `dl.open`, so cached pieces of an older version are not used."""

    place: Objects = field(compare=False)
    size: int
    token: Hashable = field(default_factory=uuid.uuid4)

    def get(self, start: int, stop: int) -> bytes:
        with reported(f"read {self.place.name}"):
            data = self.place.get("", start, stop)
        if data is None or len(data) != stop - start:
            raise (gone if data is None else replaced)(self.place.name)
        return data


@lru_cache(maxsize=_PIECES_KEPT)
def _piece(file: RemoteBytes, number: int) -> bytes:
    return file.get(number * _PIECE_BYTES, min((number + 1) * _PIECE_BYTES, file.size))


class RemoteStream(io.RawIOBase):
    def __init__(self, file: RemoteBytes) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = int(offset) + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, start = memoryview(buffer).cast("B"), self._position
        if (count := min(len(out), self._file.size - start)) <= 0:
            return 0
        if count > _PIECE_BYTES:
            out[:count] = self._file.get(start, start + count)
        else:
            numbers = range(start // _PIECE_BYTES, (start + count - 1) // _PIECE_BYTES + 1)
            pieces = b"".join(_piece(self._file, number) for number in numbers)
            out[:count] = memoryview(pieces)[start % _PIECE_BYTES :][:count]
        self._position += count
        return count
