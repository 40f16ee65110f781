"""Read-only objects inside a zip file, or inside any store of zarr-python."""

import hashlib
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from zarr.abc.store import (
    ByteRequest,
    OffsetByteRequest,
    RangeByteRequest,
    Store,
    SuffixByteRequest,
)
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import MemoryStore, ObjectStore

from distlin._io.errors import DamagedError
from distlin._io.places.objects import Entry, Objects, Stat, join
from distlin._io.places.requests import request, unlistable_if_refused


class ZipFile:
    """A zip file that each process opens for itself."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._opened: tuple[zipfile.ZipFile, Stat] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return ZipFile, (self.path,)

    def current(self) -> tuple[zipfile.ZipFile, Stat]:
        """The open file, and how it looks. It is opened again if it has been written since."""
        stat, opened = Stat.of_file(os.stat(self.path)), self._opened
        if opened is None or opened[1] != stat:
            opened = self._opened = zipfile.ZipFile(self.path), stat
        return opened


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
            with self.file.current()[0].open(join(self.prefix, key)) as member:
                member.seek(start)
                return member.read(max(0, stop - start))
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise DamagedError(f"{self.name}: {key} is damaged: {error}") from error

    def stat(self, key: str) -> Stat | None:
        """A member has the revision of the whole file."""
        try:
            archive, stat = self.file.current()
            return stat._replace(size=archive.getinfo(join(self.prefix, key)).file_size)
        except (KeyError, FileNotFoundError):
            return None
        except zipfile.BadZipFile as error:
            raise DamagedError(f"{self.file.path} is damaged: {error}") from error

    def listing(self) -> Iterator[Entry]:
        prefix = f"{self.prefix}/" if self.prefix else ""
        # Of members with one name, the last counts.
        members = {member.filename: member for member in self.file.current()[0].infolist()}
        for name, member in members.items():
            if name.startswith(prefix) and not member.is_dir():
                yield Entry(name[len(prefix) :], member.file_size, str(member.CRC), str(member.CRC))


@dataclass(frozen=True)
class InZarrStore(Objects):
    store: Store = field(repr=False)
    prefix: str

    @property
    def name(self) -> str:
        # The store's own text may hold secrets.
        return join(f"<{type(self.store).__name__}>", self.prefix)

    def child(self, key: str) -> Self:
        return replace(self, prefix=join(self.prefix, key))

    def parent(self) -> Self | None:
        return replace(self, prefix=self.prefix.rpartition("/")[0]) if self.prefix else None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        if (start or stop) and (part := self._get(key, _byte_range(start, stop))) is not None:
            return part
        # Over HTTP, zarr-python calls a range missing after any failure. So ask for the whole.
        whole = self._get(key, None)
        return None if whole is None else whole[start:stop]

    def stat(self, key: str) -> Stat | None:
        data = self.get(key)
        return None if data is None else Stat(len(data))

    def has(self, key: str) -> bool:
        """Zarr's `exists` takes an error for absence, and `getsize` may fetch the object."""
        return self.get(key, 0, 1) is not None

    def ends(self, key: str, most: int) -> bytes:
        head = self.get(key, 0, most) or b""
        return head + (head if len(head) < most else self.get(key, -most) or b"")

    @property
    def version(self) -> str:
        """Icechunk's snapshot, which stands for all the contents. Empty for any other store."""
        session: Any = getattr(self.store, "session", None)
        is_committed = not getattr(session, "has_uncommitted_changes", True)
        return str(session.snapshot_id) if is_committed else ""

    def listing(self) -> Iterator[Entry]:
        """Zarr's interface has no times or ETags. In memory, the contents stand in for them."""
        prefix, version = f"{self.prefix}/" if self.prefix else "", self.version
        for path in self._list(self.store.list_prefix, prefix):
            key = path[len(prefix) :]
            if isinstance(self.store, MemoryStore):
                data = self.get(key) or b""
                checksum = hashlib.sha256(data).hexdigest()
                yield Entry(key, len(data), checksum, checksum)
            else:
                yield Entry(key, 0, version, version)

    def folders(self) -> list[str]:
        names = self._list(self.store.list_dir, self.prefix)
        return sorted(name for name in names if not name.startswith((".", "zarr.json")))

    def _list(self, method: Callable[[str], Any], prefix: str) -> tuple[str, ...]:
        with unlistable_if_refused("its store gives no list of its objects"):
            found = request(lambda: collect_aiterator(method(prefix)))
            if not found:  # It has metadata at least, so this is a web server with no index page.
                raise FileNotFoundError
        return found

    def _get(self, key: str, part: ByteRequest | None) -> bytes | None:
        path, prototype = join(self.prefix, key), default_buffer_prototype()
        found = request(lambda: sync(self.store.get(path, prototype, part)))
        return None if found is None else found.to_bytes()


@dataclass(frozen=True)
class InObstore(InZarrStore):
    """Objects in zarr-python's `ObjectStore`, whose client can tell more than Zarr asks it."""

    store: ObjectStore[Any] = field(repr=False)

    def stat(self, key: str) -> Stat | None:
        with suppress(FileNotFoundError):
            found = request(lambda: self.store.store.head(join(self.prefix, key)))
            return Stat(found["size"], found["e_tag"] or "", proof=found["e_tag"] or "")
        return None

    def listing(self) -> Iterator[Entry]:
        with unlistable_if_refused("its store gives no list of its objects"):
            found = request(lambda: self.store.store.list(self.prefix or None).collect())
        for item in found:
            key = item["path"][len(self.prefix) :].lstrip("/")
            tag = item["e_tag"] or ""
            yield Entry(key, item["size"], tag or str(item["last_modified"]), tag)


def _byte_range(start: int, stop: int | None) -> ByteRequest:
    if stop is not None:
        return RangeByteRequest(start, stop)
    return SuffixByteRequest(-start) if start < 0 else OffsetByteRequest(start)
