"""Reads anywhere in a gzipped file, in time linear in its size.

Such a file can only be read from its start, and its checksum is at its end. So each process
unpacks it once, to a temporary file without a name, which cannot outlive the process.
"""

import gzip
import tempfile
import threading
import weakref
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import dask

from distlin._io.errors import DamagedError, reported
from distlin._io.sources.files import InputFile

_PIECE_BYTES = 2**20
_BEST_RATIO = 1032  # that deflate can reach

_RECEIVING = threading.Lock()
_RECEIVED: "weakref.WeakValueDictionary[InputFile, Gzipped]" = weakref.WeakValueDictionary()
# A worker receives a source anew with each task, so it keeps the latest ones between tasks.
_KEPT: "deque[Gzipped]" = deque(maxlen=4)


class Gzipped:
    """The first `size` bytes of a gzipped file's contents."""

    def __init__(self, file: InputFile, size: int) -> None:
        file.check_reaches(size // _BEST_RATIO)
        self._file, self._size = file, size
        self._lock = threading.Lock()
        self._unpacked: BinaryIO | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _received, (self._file, self._size)

    @contextmanager
    def contents(self) -> Iterator[BinaryIO]:
        with self._lock:
            self._unpacked = self._unpacked or self._unpack()
            yield self._unpacked

    def _unpack(self) -> BinaryIO:
        path, folder = self._file.path, dask.config.get("temporary-directory", None)
        action = f"unpack {path} in {folder or tempfile.gettempdir()}, which TMPDIR chooses"
        with reported(action), ExitStack() as unless_done:
            unpacked = unless_done.enter_context(tempfile.TemporaryFile(dir=folder))
            try:
                with gzip.open(path) as packed:
                    while piece := packed.read(_PIECE_BYTES):
                        unpacked.write(piece[: self._size - unpacked.tell()])
                if unpacked.tell() < self._size:
                    raise EOFError(f"it holds {unpacked.tell():,} bytes, and not {self._size:,}")
            except (EOFError, gzip.BadGzipFile, zlib.error) as error:
                raise DamagedError(f"{path} is truncated or damaged: {error}") from error
            unpacked.flush()
            weakref.finalize(self, unless_done.pop_all().close)
        return unpacked


def _received(file: InputFile, size: int) -> Gzipped:
    with _RECEIVING:
        found = _RECEIVED.setdefault(file, Gzipped(file, size))
        if found not in _KEPT:
            _KEPT.append(found)
        return found
