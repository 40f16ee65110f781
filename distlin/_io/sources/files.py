"""What the formats that are local files share: finding, watching and fingerprinting them."""

import glob
import importlib
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from distlin._io.errors import RefusedError, UnsupportedError, reported
from distlin._io.fingerprint import Fingerprint, files_fingerprint, sample
from distlin._io.nodes import find_node
from distlin._io.places.folder import Folder
from distlin._io.places.objects import Objects, Stat
from distlin._io.sources.source import Source, gone, replaced

_MOST_NAMES_SHOWN = 30


class InputFile(NamedTuple):
    """How a file looked. `ends` is a digest of both its ends, since times may be too coarse."""

    path: str
    stat: Stat
    ends: str

    @classmethod
    def at(cls, path: str) -> "InputFile":
        if (found := cls._look(path)) is None:
            raise RefusedError(f"there is no file {path}")
        return found

    def check_not_replaced(self) -> None:
        if (now := self._look(self.path)) is None:
            raise gone(self.path)
        if self.stat.was_rewritten(now.stat) or now.ends != self.ends:
            raise replaced(self.path)

    def check_reaches(self, end: int) -> None:
        if self.stat.size < end:
            raise RefusedError(
                f"{self.path} is truncated: it has {self.stat.size:,} bytes, too few for the "
                f"{end:,} that its header describes; copy or save it again"
            )

    @classmethod
    def _look(cls, path: str) -> "InputFile | None":
        with reported(f"read {path}", RefusedError):
            stat = Folder(path).stat("")
            return cls(path, stat, sample(Folder(path), [""])) if stat else None


class FileSource(Source):
    """A source in `files`. No file stays open between reads, so there may be any number.

    Attributes:
        identity: What tells it from other arrays in the same files, as JSON.
    """

    files: Sequence[InputFile]
    identity: Any

    def check_metadata(self) -> None:
        for file in self.files:
            if not os.path.exists(file.path):
                raise gone(file.path)

    def check_not_replaced(self) -> None:
        for file in self.files:
            file.check_not_replaced()

    def footprints(self) -> list[Objects]:
        return [Folder(file.path) for file in self.files]

    def sample(self, keys: Iterable[str]) -> str:
        return sample(self._folder(), keys)

    def fingerprint(self) -> Fingerprint:
        folder = self._folder()
        keys = [Path(file.path).relative_to(folder.path).as_posix() for file in self.files]
        return files_fingerprint(folder, keys, self.identity)

    def _folder(self) -> Folder:
        return Folder(os.path.commonpath([os.path.dirname(file.path) for file in self.files]))


def is_file_of(
    given: Any, suffixes: tuple[str, ...], has_signature: Callable[[str], bool] | None = None
) -> bool:
    """Whether a place has the suffix or the signature of a format. Zarr may have any name."""
    if not isinstance(given, Objects):
        return False
    is_named = given.name.lower().endswith(suffixes)
    if not isinstance(given, Folder):
        return is_named and find_node(given) is None
    if not os.path.isfile(given.path):
        return is_named and not os.path.isdir(given.path)
    with reported(f"read {given.path}", RefusedError):
        return is_named or bool(has_signature and has_signature(given.path))


def local_file(place: Objects) -> InputFile:
    if not isinstance(place, Folder):
        raise RefusedError(f"{place.name} needs to be a local file; only Zarr is read from a URL")
    return InputFile.at(place.path)


def matching(path: str) -> list[str] | None:
    """The files that a pattern matches. None if it is no pattern: what exists is taken as it is."""
    whole = Path(os.path.abspath(path))
    root = next(folder for folder in (whole, *whole.parents) if os.path.lexists(folder))
    pattern = str(whole.relative_to(root))
    if glob.escape(pattern) == pattern:
        return None
    found = (str(root / name) for name in glob.glob(pattern, root_dir=root, recursive=True))
    return sorted(filter(os.path.isfile, found))


def library(module: str, extra: str, path: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UnsupportedError(
            f'reading {path} needs {module}; install "distlin[{extra}]"'
        ) from error


def unusable(path: str, kind: str, error: Exception) -> RefusedError:
    return RefusedError(
        f"{path} is truncated, damaged or not {kind}, or is still being written: {error!s:.200}"
    )


def only_array(path: str, name: str | None, arrays: Collection[str], data: Sequence[str]) -> str:
    """For a `name` that was left out or not found: a file's one data array, or else the refusal."""
    if name is None and len(data) == 1:
        return data[0]
    listed = sorted(arrays, key=lambda array: array not in data)
    if len(listed) > _MOST_NAMES_SHOWN:
        listed[_MOST_NAMES_SHOWN:] = [f"and {len(listed) - _MOST_NAMES_SHOWN:,} more"]
    problem = "is a group, so name an array" if name is None else f"has no array {name!r}"
    raise RefusedError(f"{path} {problem}; it holds {', '.join(listed) or 'nothing'}")
