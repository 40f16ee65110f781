"""What the formats that are files share: finding, watching and fingerprinting them."""

import glob
import importlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, cast

from distlin._core.errors import to_install
from distlin._io.codecs import Json
from distlin._io.errors import (
    RefusedError,
    UnsupportedError,
    check_no_name,
    reported,
    unless_forbidden,
)
from distlin._io.fingerprint import Fingerprint, file_fingerprint, sample
from distlin._io.nodes import find_visible_node
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, Stat
from distlin._io.places.remote import Remote
from distlin._io.places.requests import request
from distlin._io.sources.source import Opener, Source, description, gone, replaced
from distlin._io.sources.streams import RemoteBytes, RemoteStream


@dataclass(frozen=True)
class InputFile:
    """A file as it was when opened. `ends` is a digest of its first and last bytes."""

    place: Objects
    stat: Stat
    ends: str
    remote: RemoteBytes | None = field(compare=False)

    @classmethod
    def at(cls, where: str | Objects) -> "InputFile":
        place = Folder(where) if isinstance(where, str) else where
        if (found := cls._look(place)) is None:
            raise RefusedError(f"there is no file {place.name}")
        return found

    @property
    def path(self) -> str:
        return self.place.name

    def open(self) -> BinaryIO:
        return cast(BinaryIO, RemoteStream(self.remote)) if self.remote else open(self.path, "rb")

    def beside(self, name: str) -> "InputFile | None":
        """Another file in the same folder, or None if it is absent or forbidden."""
        folder = self.place.parent() if self.remote else Folder(os.path.dirname(self.path))
        return unless_forbidden(self._look, folder.child(name)) if folder else None

    def check_not_replaced(self) -> None:
        with reported(f"read {self.path}", RefusedError):
            if (stat := self.place.stat("")) is None:
                raise gone(self.path)
            # A server's time or ETag is trusted, as reading both ends takes two more requests.
            is_dated = self.remote and stat.revision and self.stat.revision
            if self.stat.was_rewritten(stat) or not (
                is_dated or sample(self.place, [""]) == self.ends
            ):
                raise replaced(self.path)

    def check_reaches(self, end: int) -> None:
        if self.stat.size < end:
            raise RefusedError(
                f"{self.path} is truncated: it has {self.stat.size:,} bytes, too few for the "
                f"{end:,} that its header describes; copy or save it again"
            )

    @classmethod
    def _look(cls, place: Objects) -> "InputFile | None":
        with reported(f"read {place.name}", RefusedError):
            if (stat := place.stat("")) is None:
                return None
            remote = None if isinstance(place, Folder) else RemoteBytes(place, stat.size)
            return cls(place, stat, sample(place, [""]), remote)


class FileSource(Source):
    """A source in `files`. No file stays open between reads, so there may be any number.

    Attributes:
        identity: What tells it from other arrays in the same files, as JSON.
        is_mappable: Whether its library edits it through a memory map, which may leave no trace.
    """

    files: Sequence[InputFile]
    identity: Any
    is_mappable = False

    def check_metadata(self) -> None:
        for file in self.files:
            with reported(f"read {file.path}"):
                if not file.place.has(""):
                    raise gone(file.path)

    def check_not_replaced(self) -> None:
        for file in self.files:
            file.check_not_replaced()

    def footprints(self) -> list[Objects]:
        return [file.place for file in self.files]

    def sample(self, keys: Iterable[str]) -> str:
        """Samples only the first file, as every read checks the ends of the file that it reads."""
        return sample(self.files[0].place, keys)

    def fingerprint(self) -> Fingerprint:
        return file_fingerprint(*self.footprints(), metadata=self.identity)


def is_file_of(
    given: Any, suffixes: tuple[str, ...], has_signature: Callable[[str], bool] | None = None
) -> bool:
    """Whether a place has the suffix or the signature of a format. Zarr may have any name."""
    if not isinstance(given, Objects):
        return False
    is_named = given.name.lower().endswith(suffixes)
    if not isinstance(given, Folder):
        return is_named and find_visible_node(given) is None
    if not os.path.isfile(given.path):
        return is_named and not os.path.isdir(given.path)
    with reported(f"read {given.path}", RefusedError):
        return is_named or bool(has_signature and has_signature(given.path))


def one_array_opener(read: Callable[[InputFile], Source], suffixes: tuple[str, ...]) -> Opener:
    def open_array(place: Objects, name: str | None, allow_incomplete: bool) -> Source:
        check_no_name(place.name, name)
        return read(InputFile.at(place))

    def describe(place: Objects) -> dict[str, Json]:
        return {"": description(array := read(InputFile.at(place)), array.shape)}

    return Opener(lambda given: is_file_of(given, suffixes), open_array, describe)


def matching(place: Objects) -> list[Objects] | None:
    """The files that a pattern matches. None if it is no pattern, as for any path that exists."""
    if isinstance(place, Remote):
        if "*" not in place.path or find_visible_node(place):
            return None
        with reported(f"list {place.name}", RefusedError):
            found = request(lambda: place.filesystem.glob(place.path, detail=True), place.name)
        return [replace(place, path=p) for p in sorted(found) if found[p]["type"] == "file"] or None
    if not isinstance(place, Folder):
        return None
    whole = Path(os.path.abspath(place.path))
    root = next(folder for folder in (whole, *whole.parents) if os.path.lexists(folder))
    pattern = str(whole.relative_to(root))
    if glob.escape(pattern) == pattern:
        return None
    paths = (str(root / name) for name in glob.glob(pattern, root_dir=root, recursive=True))
    return list(map(Folder, sorted(filter(os.path.isfile, paths))))


def library(module: str, extra: str, path: str, action: str = "reading") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(f"{action} {path} needs {module}; {to_install(extra)}") from error


def unusable(path: str, kind: str, error: Exception) -> RefusedError:
    return RefusedError(
        f"{path} is truncated, damaged or not {kind}, or is still being written: {error!s:.200}"
    )
