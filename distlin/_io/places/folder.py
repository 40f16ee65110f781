"""Objects as files in a folder."""

import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from distlin._io.places.objects import (
    ABSENT,
    Entry,
    Guard,
    Objects,
    Parts,
    Stat,
    WritableObjects,
    is_clutter,
    join,
)

# Seconds before each further attempt to rename or delete a file.
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)


@dataclass(frozen=True)
class Folder(WritableObjects):
    fences_writes = True
    path: str  # absolute, because a worker has its own working directory

    @property
    def name(self) -> str:
        return self.path

    def child(self, key: str) -> "Folder":
        return Folder(os.path.join(self.path, key)) if key else self

    def parent(self) -> "Folder":
        return Folder(os.path.dirname(os.path.realpath(self.path)))

    def open(self, key: str, start: int = 0, stop: int | None = None) -> BinaryIO | None:
        try:
            file = open(self.child(key).path, "rb")  # noqa: SIM115
        except ABSENT:
            return None
        file.seek(start and min(start, os.fstat(file.fileno()).st_size))
        return file

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        if (file := self.open(key)) is None:
            return None
        with file:
            start, stop, _ = slice(start, stop).indices(os.fstat(file.fileno()).st_size)
            file.seek(start)
            return file.read(max(0, stop - start))

    def stat(self, key: str) -> Stat | None:
        try:
            return Stat.of_file(os.stat(self.child(key).path))
        except ABSENT:
            return None

    def listing(self) -> Iterator[Entry]:
        pending = [""]
        while pending:
            prefix = pending.pop()
            # Another process may remove any of them while they are listed.
            with suppress(*ABSENT), os.scandir(os.path.join(self.path, prefix)) as found:
                for item in found:
                    key = join(prefix, item.name)
                    if item.is_dir():
                        if not is_clutter(f"{key}/"):  # It may belong to another user.
                            pending.append(key)
                        continue
                    with suppress(FileNotFoundError):
                        status = item.stat()
                        yield Entry(key, status.st_size, str(status.st_mtime_ns))

    def folders(self) -> list[str]:
        with os.scandir(self.path) as found:
            return sorted(item.name for item in found if item.is_dir())

    def create(self, key: str, data: bytes) -> None:
        os.makedirs(self.path, exist_ok=True)
        temporary = self._temporary()
        try:
            _write(temporary, [data], durable=True)
            _link(temporary, os.path.join(self.path, key))
        finally:
            _delete(temporary)

    def put(self, objects: Mapping[str, Parts], guard: Guard, durable: bool = False) -> None:
        # A job that takes the store over makes `guard` fail, and then deletes temporary files.
        # So a write that has passed the guard either lands before that, or has no file to rename.
        staged = {key: self._temporary() for key in objects}
        try:
            for key, parts in objects.items():
                _write(staged[key], parts, durable)
            guard()
            for key in objects:
                final = os.path.join(self.path, key)
                os.makedirs(os.path.dirname(final), exist_ok=True)
                _rename(staged[key], final)
                del staged[key]
        except FileNotFoundError:
            guard()  # It gives the better message, if the store was taken over.
            raise
        finally:
            for temporary in staged.values():
                _delete(temporary)

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            _delete(os.path.join(self.path, key))

    def remove_links(self) -> None:
        for parent, folders, _ in os.walk(self.path):
            for folder in folders:
                if (path := Path(parent, folder)).is_symlink():
                    path.unlink()

    def remove_empty_folders(self) -> None:
        """Clutter does not keep a folder, since a new chunk may need that folder's name."""
        for parent, _, names in os.walk(self.path, topdown=False):
            below = Path(parent).relative_to(self.path).as_posix()
            if below != "." and all(is_clutter(join(below, name)) for name in names):
                with suppress(OSError):  # It holds a folder that is not empty.
                    self.delete(join(below, name) for name in names)
                    os.rmdir(parent)

    def overlaps(self, other: Objects) -> bool:
        if not isinstance(other, Folder):
            return False
        paths = (other.path, *_links_in(other.path))  # An input may link to another's chunks.
        return _holds(other.path, self.path) or any(_holds(self.path, path) for path in paths)

    def _temporary(self) -> str:
        return os.path.join(self.path, f"{uuid.uuid4().hex}.partial")


def _write(path: str, parts: Parts, durable: bool) -> None:
    # Python's buffer passes large parts straight to the system, and completes short writes.
    with open(path, "xb") as file:
        file.writelines(parts)
        if durable:
            file.flush()
            os.fsync(file.fileno())


def _link(temporary: str, final: str) -> None:
    try:
        os.link(temporary, final)
    except OSError:
        # NFS sends a request again if the reply is lost, and the second one then fails.
        if not (os.path.exists(final) and os.path.samefile(temporary, final)):
            raise


def _rename(temporary: str, final: str) -> None:
    written = os.stat(temporary)
    try:
        _once_released(partial(os.replace, temporary, final))
    except FileNotFoundError:  # as in `_link`
        if not (os.path.exists(final) and _is_same(written, os.stat(final))):
            raise


def _is_same(first: os.stat_result, second: os.stat_result) -> bool:
    """The number of a deleted file is soon given to a new one, so the time is compared too."""
    return os.path.samestat(first, second) and first.st_mtime_ns == second.st_mtime_ns


def _delete(path: str) -> None:
    _once_released(partial(Path(path).unlink, missing_ok=True))


def _once_released(change: Callable[[], None]) -> None:
    """Windows denies a change to a file that is open, as by a reader or a virus scanner."""
    for pause in _PAUSES:
        with suppress(PermissionError):
            return change()
        time.sleep(pause)
    return change()


def _links_in(folder: str) -> set[str]:
    """The folders into which this folder's links point."""
    with suppress(OSError), os.scandir(folder) as found:
        links = (item for item in found if item.is_symlink())
        return {os.path.dirname(os.path.realpath(link)) for link in links}
    return set()


def _holds(outer: str, inner: str) -> bool:
    """Compares files and not names, to see through links, mounts and the case of letters."""
    if not os.path.exists(outer):
        return False
    named, real = Path(inner), Path(os.path.realpath(inner))
    ancestors = {named, real, *named.parents, *real.parents}
    return any(os.path.exists(path) and os.path.samefile(path, outer) for path in ancestors)
