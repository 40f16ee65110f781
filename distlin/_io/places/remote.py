"""Objects behind a URL, through fsspec."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from http import HTTPStatus
from typing import Any, Self, TypeVar

from distlin._core.threads import InterruptiblePool
from distlin._io.errors import RequestError, UnlistableError, is_forbidden, with_retries
from distlin._io.places.objects import (
    Entry,
    Flush,
    Guard,
    Listing,
    Objects,
    Parts,
    Stat,
    WritableObjects,
    join,
)
from distlin._io.places.requests import public, request, request_once

T = TypeVar("T")

_PARALLEL_REQUESTS = 16
_KEYS_AT_ONCE = 1000  # the most that S3 deletes in one request
_REVISIONS = ("ETag", "etag", "LastModified", "last_modified", "mtime", "created")
_ALSO_IF_MISSING = (
    "a missing object gets that answer too if the credentials may not list the bucket"
)


@dataclass(frozen=True)
class Remote(WritableObjects):
    proofs_can_return = False  # The server adds its own time to the ETag.
    filesystem: Any = field(repr=False)
    path: str = field(repr=False)

    @property
    def name(self) -> str:
        return public(self._url, self._url)

    def child(self, key: str) -> Self:
        return replace(self, path=join(self.path, key))

    def parent(self) -> Self | None:
        above = self.path.rpartition("/")[0]
        return replace(self, path=above) if above and not above.endswith("/") else None

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        data = self._fetch(self.filesystem.cat_file, key, start=start or None, end=stop)
        return None if data is None else bytes(data)

    def stat(self, key: str) -> Stat | None:
        details = self._fetch(self._head if self._is_s3 else self.filesystem.info, key)
        if details is None or details["type"] == "directory":
            return None
        return Stat(details["size"] or 0, _revision(details), proof=_proof(details))

    def stats(self, keys: Sequence[str]) -> list[Stat | None]:
        with InterruptiblePool(_PARALLEL_REQUESTS) as pool:
            return list(pool.map(self.stat, keys))

    def listing(self) -> Iterator[Entry]:
        found = {}
        with suppress(FileNotFoundError):
            found = self._list(self.filesystem.find)
        yield from self._entries(found)

    def listing_in_parts(self, cuts: Sequence[str]) -> list[Listing]:
        if not self._is_s3:
            return [self.listing]
        spans = zip(["", *cuts], [*cuts, None], strict=True)
        return [partial(self._list_s3, after, last) for after, last in spans]

    def folders(self) -> list[str]:
        found = self._list(self.filesystem.ls)
        paths = (item["name"].rstrip("/") for item in found if item["type"] == "directory")
        return sorted(path.rpartition("/")[2] for path in paths)

    def create(self, key: str, data: bytes) -> None:
        """Some S3 servers reject or ignore the condition that the object is new.

        There, two jobs that start at the same moment both create it. The first then stops at its
        next write, as it does when it is overwritten.
        """
        if self.stat(key) is not None:
            raise FileExistsError(key)
        write = partial(self.filesystem.pipe_file, join(self.path, key), data)
        try:
            self._request(partial(write, mode="create"))
        except FileExistsError:
            if self.get(key) != data:  # It is ours if the client retried after a lost reply.
                raise
        except RequestError as error:
            if error.status not in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_IMPLEMENTED):
                raise
            self._request(write)

    def put(self, objects: Mapping[str, Parts], guard: Guard, flush: Flush = "never") -> None:
        def attempt() -> None:
            guard()  # again in each attempt, as the store may be taken over during a pause
            for key, parts in objects.items():
                write = partial(self.filesystem.pipe_file, join(self.path, key), b"".join(parts))
                request_once(write, self._url)

        with_retries(attempt)

    def copy(self, keys: Mapping[str, str], guard: Guard) -> None:
        def copy_one(key: str) -> None:
            paths = join(self.path, keys[key]), join(self.path, key)
            self._request(partial(self.filesystem.cp_file, *paths))

        _each_guarded(copy_one, list(keys), guard)

    def delete(self, keys: Sequence[str], guard: Guard) -> None:
        def delete_one(key: str) -> None:
            # fsspec's bulk `rm` would expand wildcards in the user's path.
            with suppress(FileNotFoundError):
                self._request(partial(self.filesystem.rm_file, join(self.path, key)))

        if self._is_s3:
            batches = (keys[i : i + _KEYS_AT_ONCE] for i in range(0, len(keys), _KEYS_AT_ONCE))
            keys = [key for batch in batches for key in self._delete_from_s3(batch, guard)]
        _each_guarded(delete_one, keys, guard)

    def upload(self, path: str) -> None:
        """Makes this place one object with a local file's contents."""
        parts = {"max_concurrency": 10} if self._is_s3 else {}
        self._request(partial(self.filesystem.put_file, path, self.path, **parts))

    def overlaps(self, other: Objects) -> bool:
        mine, theirs = (_comparable(place.name) for place in (self, other))
        return mine.startswith(theirs) or theirs.startswith(mine)

    @property
    def _url(self) -> str:
        return str(self.filesystem.unstrip_protocol(self.path))

    @property
    def _is_s3(self) -> bool:
        return "s3" in self.filesystem.protocol

    def _call_s3(self, method: str, **arguments: Any) -> Any:
        """With the user's settings for all requests, as s3fs's own methods have them."""
        system = self.filesystem
        return system.call_s3(method, system.kwargs, **system.req_kw, **arguments)

    def _head(self, path: str) -> dict[str, Any]:
        """s3fs's `info` would follow "not found" with a second request, for such a folder."""
        bucket, key, version = self.filesystem.split_path(path)
        if not key:
            return {"type": "directory"}
        chosen = {"VersionId": version} if version else {}
        found = self._call_s3("head_object", Bucket=bucket, Key=key, **chosen)
        return {**found, "type": "file", "size": found["ContentLength"]}

    def _list_s3(self, after: str, last: str | None) -> Iterator[Entry]:
        """The objects whose keys sort after the first, up to and including the second."""
        bucket, _, prefix = f"{self.path}/".partition("/")
        start, has_more = prefix + after, True
        while has_more:
            where = {"Bucket": bucket, "Prefix": prefix, "StartAfter": start}
            page = self._request(partial(self._call_s3, "list_objects_v2", **where))
            found = page.get("Contents", [])
            own = [item for item in found if last is None or item["Key"] <= prefix + last]
            yield from self._entries({f"{bucket}/{o['Key']}": o | {"size": o["Size"]} for o in own})
            if has_more := page["IsTruncated"] and len(own) == len(found):
                if not found or found[-1]["Key"] <= start:
                    raise UnlistableError("the server cannot begin a listing at a given key")
                start = found[-1]["Key"]

    def _entries(self, found: Mapping[str, Mapping[str, Any]]) -> Iterator[Entry]:
        for path, details in found.items():
            if not path.endswith("/"):  # Some S3 tools mark folders with such empty objects.
                key = path[len(self.path) :].lstrip("/")
                time = details.get("LastModified", details.get("last_modified"))
                changed = time.timestamp() if isinstance(time, datetime) else 0.0
                yield Entry(key, details["size"] or 0, _revision(details), _proof(details), changed)

    def _delete_from_s3(self, keys: Sequence[str], guard: Guard) -> Sequence[str]:
        """Tries them all in one request, which not every server takes. Gives those that remain."""
        bucket, _, prefix = self.path.partition("/")
        named = {"Objects": [{"Key": join(prefix, key)} for key in keys], "Quiet": True}
        send = partial(self.filesystem.call_s3, "delete_objects", Bucket=bucket, Delete=named)
        guard()
        with suppress(OSError):
            return keys if request_once(send, self._url).get("Errors") else []
        return keys

    def _request(self, send: Callable[[], T]) -> T:
        return request(send, self._url)

    def _fetch(self, method: Callable[..., T], key: str, **arguments: Any) -> T | None:
        """What a method of the file system gives for one object, or None if there is none."""
        try:
            return self._request(partial(method, join(self.path, key), **arguments))
        except FileNotFoundError:
            return None
        except RequestError as error:
            if is_forbidden(error):
                error.args = (f"{error}; {_ALSO_IF_MISSING}",)
            raise

    def _list(self, method: Callable[..., Any]) -> Any:
        try:
            return self._request(partial(method, self.path, detail=True))
        except RequestError as error:
            if not is_forbidden(error):
                raise
            raise UnlistableError(f"{error}; the credentials need permission to list") from error


def _each_guarded(change: Callable[[str], None], keys: Sequence[str], guard: Guard) -> None:
    """Nothing can stop a request once it has passed the guard, so only a few pass at a time."""
    with InterruptiblePool(_PARALLEL_REQUESTS) as pool:
        for start in range(0, len(keys), _PARALLEL_REQUESTS):
            guard()
            list(pool.map(change, keys[start : start + _PARALLEL_REQUESTS]))


def _proof(details: Mapping[str, Any]) -> str:
    return _revision(details) if details.get("ETag") or details.get("etag") else ""


def _revision(details: Mapping[str, Any]) -> str:
    return " ".join(str(details[name]) for name in _REVISIONS if name in details)


def _comparable(url: str) -> str:
    """One spelling for all that name a place. It ends in a slash."""
    scheme, *parts = (part for part in url.split("/") if part)
    return "/".join([{"gcs:": "gs:", "az:": "abfs:"}.get(scheme, scheme), *parts, ""])
