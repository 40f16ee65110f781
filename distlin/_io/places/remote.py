"""Objects behind a URL, through fsspec."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

import fsspec

from distlin._core.threads import InterruptiblePool
from distlin._io.errors import RefusedError
from distlin._io.places.objects import Entry, Guard, Objects, Parts, WritableObjects, join

_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
_STAMPS = ("ETag", "etag", "LastModified", "last_modified", "mtime", "created")
_PARALLEL_DELETES = 16


@dataclass(frozen=True)
class Remote(WritableObjects):
    filesystem: Any = field(repr=False)
    path: str = field(repr=False)

    @classmethod
    def at(cls, url: str, options: Mapping[str, Any]) -> "Remote":
        try:
            # A cached listing would hide what other processes wrote.
            filesystem, path = fsspec.url_to_fs(url, **{**options, "use_listings_cache": False})
        except (ImportError, TypeError, ValueError) as error:
            advice = '; install "distlin[s3]"' if isinstance(error, ImportError) else ""
            advice = advice if url.startswith("s3") else ""
            raise RefusedError(f"cannot reach {_public(url)}: {error}{advice}") from error
        return cls(filesystem, path.rstrip("/"))

    @property
    def name(self) -> str:
        return _public(self.filesystem.unstrip_protocol(self.path))

    def child(self, key: str) -> "Remote":
        return replace(self, path=join(self.path, key))

    def parent(self) -> "Remote | None":
        above = self.path.rpartition("/")[0]
        return replace(self, path=above) if above.strip("/") else None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        with suppress(*_ABSENT), _as_os_errors():
            path = join(self.path, key)
            return bytes(self.filesystem.cat_file(path, start=start or None, end=stop))
        return None

    def size(self, key: str) -> int | None:
        with suppress(*_ABSENT), _as_os_errors():
            return int(self.filesystem.size(join(self.path, key)) or 0)
        return None

    def listing(self) -> Iterator[Entry]:
        found = {}
        with suppress(*_ABSENT), _as_os_errors():
            found = self.filesystem.find(self.path, detail=True)
        for path, details in found.items():
            if not path.endswith("/"):  # Some S3 tools mark folders with such empty objects.
                stamp = " ".join(str(details[name]) for name in _STAMPS if name in details)
                yield Entry(path[len(self.path) :].lstrip("/"), details["size"] or 0, stamp)

    def folders(self) -> list[str]:
        with _as_os_errors():
            found = self.filesystem.ls(self.path, detail=True)
        paths = (item["name"].rstrip("/") for item in found if item["type"] == "directory")
        return sorted(path.rpartition("/")[2] for path in paths)

    def create(self, key: str, data: bytes) -> None:
        try:
            with _as_os_errors():
                self.filesystem.pipe_file(join(self.path, key), data, mode="create")
        except FileExistsError:
            if self.get(key) != data:  # It is ours if the client retried after a lost reply.
                raise

    def put(self, objects: Mapping[str, Parts], guard: Guard, durable: bool = False) -> None:
        guard()
        for key, parts in objects.items():
            with _as_os_errors():
                self.filesystem.pipe_file(join(self.path, key), b"".join(parts))

    def delete(self, keys: Iterable[str]) -> None:
        def delete_one(key: str) -> None:
            # fsspec's bulk `rm` would expand wildcards in the user's path.
            with suppress(FileNotFoundError), _as_os_errors():
                self.filesystem.rm_file(join(self.path, key))

        with InterruptiblePool(_PARALLEL_DELETES) as pool:
            list(pool.map(delete_one, keys))

    def overlaps(self, other: Objects) -> bool:
        mine, theirs = f"{self.name}/", f"{other.name}/"
        return mine.startswith(theirs) or theirs.startswith(mine)


def _public(text: str) -> str:
    """The text without the user, the password or the signed query of any URL in it."""
    text = re.sub(r"(?<=://)[^/]*@", "", text)
    return re.sub(r"(https?://[^?\s]*)\?[^\s'\"]*", r"\1", text)


@contextmanager
def _as_os_errors() -> Iterator[None]:
    """Each file system's client has exceptions of its own for a broken connection."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(_public(f"{type(error).__name__}: {error}")) from error
