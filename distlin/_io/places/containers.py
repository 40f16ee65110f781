"""Read-only objects inside a zip file, or inside any store of zarr-python."""

import hashlib
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from zarr.abc.store import Store
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import StorePath

from distlin._io.errors import DamagedError
from distlin._io.places.objects import Entry, Objects, join


class ZipFile:
    """A zip file that each process opens for itself, once."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipFile, (self.path,)

    @cached_property
    def opened(self) -> zipfile.ZipFile:
        return zipfile.ZipFile(self.path)


@dataclass(frozen=True)
class Zipped(Objects):
    file: ZipFile
    prefix: str = ""

    @property
    def name(self) -> str:
        return join(self.file.path, self.prefix)

    def child(self, key: str) -> "Zipped":
        return replace(self, prefix=join(self.prefix, key))

    def parent(self) -> "Zipped | None":
        return replace(self, prefix=self.prefix.rpartition("/")[0]) if self.prefix else None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        try:
            if (size := self.size(key)) is None:
                return None
            start, stop, _ = slice(start, stop).indices(size)
            with self.file.opened.open(join(self.prefix, key)) as member:
                member.seek(start)
                return member.read(max(0, stop - start))
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise DamagedError(f"{self.name}: {key} is damaged: {error}") from error

    def size(self, key: str) -> int | None:
        try:
            return self.file.opened.getinfo(join(self.prefix, key)).file_size
        except KeyError:
            return None

    def listing(self) -> Iterator[Entry]:
        prefix = f"{self.prefix}/" if self.prefix else ""
        # A fresh look, as the file may have been replaced. Of equal names, the last one counts.
        with zipfile.ZipFile(self.file.path) as current:
            members = {member.filename: member for member in current.infolist()}
        for name, member in members.items():
            if name.startswith(prefix) and not member.is_dir():
                yield Entry(name[len(prefix) :], member.file_size, str(member.CRC))


@dataclass(frozen=True)
class InZarrStore(Objects):
    store: Store
    prefix: str

    @property
    def name(self) -> str:
        return join(f"<{type(self.store).__name__}>", self.prefix)  # Its own text may hold secrets.

    def child(self, key: str) -> "InZarrStore":
        return replace(self, prefix=join(self.prefix, key))

    def parent(self) -> "InZarrStore | None":
        return replace(self, prefix=self.prefix.rpartition("/")[0]) if self.prefix else None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        found = sync(self.store.get(join(self.prefix, key), default_buffer_prototype()))
        return None if found is None else found.to_bytes()[start:stop]

    def size(self, key: str) -> int | None:
        data = self.get(key)
        return None if data is None else len(data)

    def listing(self) -> Iterator[Entry]:
        # Zarr's interface has no times or ETags, so the contents have to stand in for them.
        prefix = f"{self.prefix}/" if self.prefix else ""
        for path in collect_aiterator(self.store.list_prefix(prefix)):
            data = self.get(path[len(prefix) :]) or b""
            yield Entry(path[len(prefix) :], len(data), hashlib.sha256(data).hexdigest())

    def for_zarr(self) -> StorePath:
        return StorePath(self.store, self.prefix)
