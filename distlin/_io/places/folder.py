"""Objects as files in a folder."""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from distlin._core.threads import InterruptiblePool
from distlin._io.places.objects import (
    ABSENT,
    Entry,
    Flush,
    Guard,
    Listing,
    Objects,
    Parts,
    Stat,
    WritableObjects,
    is_desktop_file,
    is_partial,
    join,
    proof_of,
)

# Seconds before each further attempt to rename or delete a file.
_PAUSES = (0.01, 0.05, 0.2, 0.5, 1.0)
_PARALLEL_FLUSHES = 16
_KEYS_AT_ONCE = 1000


@dataclass(frozen=True)
class Folder(WritableObjects):
    """Every change passes through a temporary file or folder, and then through its guard.

    A job that takes the store over makes the guards of others fail, and then removes what is
    temporary. So a change that has passed its guard either lands before that, or cannot land.
    """

    fences_writes = needs_flush = True
    proofs_can_return = False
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
        return self._walk([], [""])

    def listing_in_parts(self, cuts: Sequence[str]) -> list[Listing]:
        """Descends until each part has a folder. That is quick, as it needs only names."""
        count, files, folders = len(cuts) + 1, list[str](), [""]
        while 0 < len(folders) < count:
            folders = [below for folder in folders for below in self._scan(folder, files)]
        return [partial(self._walk, files[i::count], folders[i::count]) for i in range(count)]

    def folders(self) -> list[str]:
        with os.scandir(self.path) as found:
            return sorted(item.name for item in found if item.is_dir())

    def create(self, key: str, data: bytes) -> None:
        made = [path for path in Path(self.path, key).parents if not path.exists()]
        os.makedirs(self.path, exist_ok=True)
        temporary = self._temporary()
        try:
            _write([data], "now", temporary)
            _link(temporary, os.path.join(self.path, key))
        finally:
            _delete(temporary)
        for folder in (self.path, *(str(path.parent) for path in made)):
            _flush(folder)

    def put(self, objects: Mapping[str, Parts], guard: Guard, flush: Flush = "never") -> None:
        self._place({key: partial(_write, parts, flush) for key, parts in objects.items()}, guard)
        if flush == "now":
            for folder in self._folders_of(objects):
                _flush(folder)

    def copy(self, keys: Mapping[str, str], guard: Guard) -> None:
        links = [(new, partial(_link, self.child(old).path)) for new, old in keys.items()]
        for start in range(0, len(links), _KEYS_AT_ONCE):
            self._place(dict(links[start : start + _KEYS_AT_ONCE]), guard)

    def delete(self, keys: Sequence[str], guard: Guard) -> None:
        if not keys:
            return
        os.mkdir(trash := self._temporary())
        try:
            guard()
            for key in keys:
                move = partial(os.replace, self.child(key).path, os.path.join(trash, "deleted"))
                try:
                    _once_released(move)
                except FileNotFoundError:
                    if not os.path.isdir(trash):
                        guard()
                        raise
                # A rename between two links to one file would leave both.
                _delete(os.path.join(trash, "deleted"))
        finally:
            shutil.rmtree(trash, ignore_errors=True)

    def stop_other_writers(self, guard: Guard) -> None:
        paths = [os.path.join(self.path, n) for n in os.listdir(self.path) if is_partial(n)]
        if paths:
            guard()  # It proves that none of them belongs to a later run.
        for path in paths:
            while os.path.isdir(path):
                with suppress(FileNotFoundError):
                    os.rename(path, moved := self._temporary())
                    shutil.rmtree(moved)
            _delete(path)

    def flush(self, keys: Iterable[str]) -> None:
        keys = list(keys)
        paths = [*(self.child(key).path for key in keys), *self._folders_of(keys)]
        with InterruptiblePool(_PARALLEL_FLUSHES) as pool:
            for start in range(0, len(paths), _KEYS_AT_ONCE):
                list(pool.map(_flush, paths[start : start + _KEYS_AT_ONCE]))

    def has_links(self) -> bool:
        walk = os.walk(self.path)
        return any(os.path.islink(os.path.join(p, n)) for p, a, b in walk for n in (*a, *b))

    def remove_links(self) -> None:
        for parent, folders, _ in os.walk(self.path):
            for folder in folders:
                if (path := Path(parent, folder)).is_symlink():
                    path.unlink()

    def remove_empty_folders(self) -> None:
        """Files such as `.DS_Store` do not keep a folder, as a new chunk may need its name."""
        for parent, _, names in os.walk(self.path, topdown=False):
            below = Path(parent).relative_to(self.path).as_posix()
            if (
                below != "."
                and not is_partial(below)
                and all(is_desktop_file(join(below, name)) for name in names)
            ):
                with suppress(OSError):  # It holds a folder that is not empty.
                    for name in names:
                        _delete(os.path.join(parent, name))
                    os.rmdir(parent)

    def overlaps(self, other: Objects) -> bool:
        if not isinstance(other, Folder):
            return False
        paths = (other.path, *_links_in(other.path))  # An input may link to another's chunks.
        return _holds(other.path, self.path) or any(_holds(self.path, path) for path in paths)

    def _walk(self, files: Sequence[str], folders: Sequence[str]) -> Iterator[Entry]:
        """These files, and all in these folders. Another process may remove any meanwhile."""
        files, folders = [*files], [*folders]
        while files or folders:
            if not files:
                folders += self._scan(folders.pop(), files)
                continue
            with suppress(*ABSENT):
                status = os.stat(self.path + os.sep + (key := files.pop()))
                revision, proof = str(status.st_mtime_ns), proof_of(status)
                yield Entry(key, status.st_size, revision, proof, status.st_ctime)

    def _scan(self, folder: str, files: list[str]) -> list[str]:
        """Adds the keys of a folder's files to `files`, and gives those of its folders."""
        folders, prefix = [], folder and f"{folder}/"
        with suppress(*ABSENT), os.scandir(os.path.join(self.path, folder)) as found:
            for item in found:
                if not item.is_dir():
                    files.append(prefix + item.name)
                # A folder such as `.Trash` may belong to another user, and be closed to this one.
                elif item.name.isdecimal() or not is_desktop_file(f"{item.name}/"):
                    folders.append(prefix + item.name)
        return folders

    def _place(self, makers: Mapping[str, Callable[[str], None]], guard: Guard) -> None:
        """Has each file made under a temporary name, and then renames them in order."""
        staged = {key: self._temporary() for key in makers}
        try:
            for key, make in makers.items():
                make(staged[key])
            guard()
            for key in makers:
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

    def _folders_of(self, keys: Iterable[str]) -> set[str]:
        found: set[str] = set()
        for key in keys:
            while key and (key := key.rpartition("/")[0]) not in found:
                found.add(key)
        return {self.child(folder).path for folder in found}

    def _temporary(self) -> str:
        return os.path.join(self.path, f"{uuid.uuid4().hex}.partial")


def _write(parts: Parts, flush: Flush, path: str) -> None:
    # Python's buffer passes large parts straight to the system, and completes short writes.
    with open(path, "xb") as file:
        file.writelines(parts)
        file.flush()
        if flush == "now":
            os.fsync(file.fileno())
        elif flush == "begin" and hasattr(os, "posix_fadvise"):
            # Linux starts to write the file out, and does not wait for that.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _flush(path: str) -> None:
    """Windows flushes only a file that is open for writing, and some file systems no folder."""
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        is_refused = error.errno in (errno.EINVAL, errno.EACCES, errno.ENOTSUP)
        if not (isinstance(error, ABSENT) or (is_refused and os.path.isdir(path))):
            raise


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
    except FileNotFoundError:  # NFS may have sent it twice, as in `_link`.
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
