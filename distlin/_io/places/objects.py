"""What distlin needs of a place that holds a store: named objects, read in the caller's thread."""

import io
import os
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO, ClassVar, Literal, NamedTuple, Self, TypeVar

T = TypeVar("T")

Parts = Sequence[Any]  # Buffers that make one object when joined.
Guard = Callable[[], None]  # Raises if another job has taken the store over.
# "never" leaves writing to disk to the system, "begin" starts it, and "now" waits for it.
Flush = Literal["never", "begin", "now"]
# Makes these calls on a cluster's workers, and gives their results in any order.
OnWorkers = Callable[[Sequence[Callable[[], Any]]], list[Any]]

# A worker lists or deletes about this many objects in one task, which then costs little for each.
OBJECTS_PER_TASK = 4000

ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)

_PARTIAL = re.compile(r"[0-9a-f]{32}\.partial(/deleted)?$")
# What file managers, archivers and file servers leave in any folder that they show.
_DESKTOP_FILES = re.compile(
    r"(^|/)(\.DS_Store|\._[^/]*|\.localized|Icon\r|\.directory|\.hidden|\.nfs[0-9a-f]+"
    r"|(eh)?thumbs\.db|desktop\.ini)$"
    r"|(^|/)(__MACOSX|\.AppleDouble|\.Spotlight-V100|\.fseventsd|\.Trash[^/]*|@eaDir)/",
    re.IGNORECASE,
)


class Entry(NamedTuple):
    """An object in a listing.

    Attributes:
        revision: A time, an ETag or a checksum.
        proof: Text that proves the object unchanged, as any change alters it, even one that keeps
            the size and the time. Empty where the place has no such thing.
        changed: When `proof` last changed, in seconds since 1970, if it holds a time.
    """

    key: str
    size: int
    revision: str
    proof: str = ""
    changed: float = 0.0


class Stat(NamedTuple):
    """One look at an object.

    Attributes:
        revision: Changes when the object is written. It is empty where the place has no such thing.
        machine: For a file, where it was seen. Another machine may hold a copy with another time.
        proof: As in an `Entry`.
    """

    size: int
    revision: str = ""
    machine: str = ""
    proof: str = ""

    @classmethod
    def of_file(cls, status: os.stat_result) -> "Stat":
        return cls(status.st_size, str(status.st_mtime_ns), socket.gethostname(), proof_of(status))

    def was_rewritten(self, now: "Stat | None") -> bool:
        """Whether a later look shows that the object was written again. False if it cannot tell."""
        if now is None or now.size != self.size:
            return True
        comparable = self.revision and now.revision and self.machine == now.machine
        return bool(comparable) and self.revision != now.revision


Listing = Callable[[], Iterator[Entry]]


def proof_of(status: os.stat_result) -> str:
    """No program can set a file's ctime. But on Windows that is the time of its creation."""
    return "" if os.name == "nt" else f"{status.st_ino} {status.st_ctime_ns}"


def is_partial(key: str) -> bool:
    """Whether this is the temporary file of a write, as distlin and zarr-python name them."""
    return bool(_PARTIAL.search(key))


def is_desktop_file(key: str) -> bool:
    return bool(_DESKTOP_FILES.search(key))


def join(*keys: str) -> str:
    return "/".join(key for key in keys if key)


def _without_desktop_files(listing: Iterator[Entry]) -> Iterator[Entry]:
    return (entry for entry in listing if not is_desktop_file(entry.key))


def _summary(summarize: Callable[[Iterator[Entry]], T], part: Listing) -> T:
    return summarize(_without_desktop_files(part()))


class Objects(ABC):
    """The objects under one prefix. Instances can be pickled, and all I/O errors are OSError."""

    # Whether an object that is changed and then restored has its old proof again.
    proofs_can_return: ClassVar[bool] = True
    # Whether a power cut can damage an object that has been written.
    needs_flush: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str:
        """The absolute path or the URL, without credentials."""

    @property
    def own_key(self) -> str:
        """The key that leads here from the parent."""
        return self.name.replace(os.sep, "/").rpartition("/")[2]

    @abstractmethod
    def child(self, key: str) -> Self: ...

    @abstractmethod
    def parent(self) -> Self | None: ...

    @abstractmethod
    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        """A slice of an object, or None if there is no such object."""

    @abstractmethod
    def stat(self, key: str) -> Stat | None:
        """None if there is no such object."""

    def stats(self, keys: Sequence[str]) -> list[Stat | None]:
        return [self.stat(key) for key in keys]

    def size(self, key: str) -> int | None:
        return None if (stat := self.stat(key)) is None else stat.size

    def has(self, key: str) -> bool:
        return self.stat(key) is not None

    def ends(self, key: str, most: int) -> bytes:
        """An object's first and last bytes, up to `most` of each. Empty if it is absent."""
        if not (size := self.size(key)):
            return b""
        head, tail = self.get(key, 0, min(size, most)), self.get(key, max(0, size - most), size)
        return (head or b"") + (tail or b"")

    @abstractmethod
    def listing(self) -> Iterator[Entry]:
        """Every object, at any depth, in any order. May raise UnlistableError."""

    def entries(self) -> Iterator[Entry]:
        """The listing without files such as `.DS_Store`, which are no part of any store."""
        return _without_desktop_files(self.listing())

    def listing_in_parts(self, cuts: Sequence[str]) -> list[Listing]:
        """The whole listing, in parts. `cuts` are sorted keys that would split it evenly."""
        return [self.listing]

    def survey(
        self,
        summarize: Callable[[Iterator[Entry]], T],
        on_workers: OnWorkers | None,
        cuts: Iterable[str],
    ) -> list[T]:
        """Summaries of the entries: one made here, or one of each part that a worker lists."""
        if on_workers is None:
            return [summarize(self.entries())]
        parts = self.listing_in_parts(sorted(set(cuts)))
        return on_workers([partial(_summary, summarize, part) for part in parts])

    def folders(self) -> list[str]:
        return sorted({entry.key.split("/")[0] for entry in self.entries() if "/" in entry.key})

    def open(self, key: str, start: int = 0, stop: int | None = None) -> BinaryIO | None:
        """A file that stands at `start`, and holds at least the bytes from there to `stop`."""
        data = self.get(key, start, stop)
        return None if data is None else io.BytesIO(data)


class WritableObjects(Objects):
    # Whether a job that takes the store over can stop a write that has already passed its guard.
    fences_writes: ClassVar[bool] = False
    path: str

    def renamed(self, suffix: str) -> Self:
        """The place beside this one whose name has this added."""
        return replace(self, path=self.path + suffix)  # type: ignore[type-var]

    @abstractmethod
    def create(self, key: str, data: bytes) -> None:
        """Writes an object atomically, or raises FileExistsError if there is one."""

    @abstractmethod
    def put(self, objects: Mapping[str, Parts], guard: Guard, flush: Flush = "never") -> None:
        """Writes each object atomically, in order, unless `guard` raises first."""

    @abstractmethod
    def copy(self, keys: Mapping[str, str], guard: Guard) -> None:
        """Gives each new key the contents of an existing one, unless `guard` raises first."""

    @abstractmethod
    def delete(self, keys: Sequence[str], guard: Guard) -> None:
        """Deletes the objects that exist, unless `guard` raises first."""

    @abstractmethod
    def overlaps(self, other: Objects) -> bool:
        """Whether this place is, holds or lies inside the other."""

    def stop_other_writers(self, guard: Guard) -> None:
        """Makes the writes and deletions fail that have passed their guard, but not yet landed."""
        return

    def flush(self, keys: Iterable[str]) -> None:
        """Returns once these objects, or their absence, would outlast a power cut."""
        return

    def remove_links(self) -> None:
        """Removes links to folders, so that nothing is deleted or written through them."""
        return

    def remove_empty_folders(self) -> None:
        return
