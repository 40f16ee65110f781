"""Objects on a web server.

The requests are made here, in the session of fsspec's file system. Its own methods report any
failure to get a size as "not found", and take a whole object for the range that was asked for.
"""

import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from email.utils import parsedate_to_datetime
from functools import partial
from http import HTTPStatus
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from fsspec.asyn import sync

from distlin._io.errors import UnlistableError
from distlin._io.places.objects import Entry, Stat, join
from distlin._io.places.remote import Remote
from distlin._io.places.requests import unlistable_if_refused

_AS_STORED = {"Accept-Encoding": "identity"}  # Sizes and ranges are of the uncompressed object.
_ESCAPES = str.maketrans({"%": "%25", "?": "%3F", "#": "%23"})
# Last-Modified counts whole seconds, and would miss another change within the same second. So only
# a time this old is trusted. A server that makes objects on demand never gives one.
_SETTLING_SECONDS = 2


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class _ErrorReply(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


@dataclass(frozen=True)
class Web(Remote):
    """`query` is the URL's part from "?" on, which often holds a token. It follows each key."""

    proofs_can_return = True
    query: str = field(default="", repr=False)

    @property
    def own_key(self) -> str:
        return unquote(super().own_key)

    def child(self, key: str) -> Self:
        return replace(self, path=join(self.path, key.translate(_ESCAPES)))

    def get(self, key: str, start: int = 0, stop: int | None = None) -> bytes | None:
        if start < 0:  # Not every server understands a range from the end.
            if (size := self.size(key)) is None:
                return None
            start, stop, _ = slice(start, stop).indices(size)
        headers = {}
        if start or stop:
            headers = {**_AS_STORED, "Range": f"bytes={start}-{stop - 1 if stop else ''}"}
        if (reply := self._send("GET", key, headers)) is None:
            return None
        return reply.body[start:stop] if reply.status == HTTPStatus.OK else reply.body

    def stat(self, key: str) -> Stat | None:
        if (reply := self._send("HEAD", key, _AS_STORED)) and not _has_size(reply):
            reply = self._send("GET", key, _AS_STORED)
        if reply is None:
            return None
        size = len(reply.body) or int(reply.headers.get("Content-Length", 0))
        tag = reply.headers.get("ETag", "")
        # Most servers make an ETag of just the file's time and size. Only a checksum is a proof.
        is_checksum = re.fullmatch(r'(W/)?"[0-9a-f]{32,}(-\d+)?"', tag)
        return Stat(size, tag or _settled_time(reply.headers), proof=tag if is_checksum else "")

    def stats(self, keys: Sequence[str]) -> list[Stat | None]:
        """Waits for the times of new objects to settle, so that a later call gives the same."""
        found = super().stats(keys)
        unstamped = [
            key for key, stat in zip(keys, found, strict=True) if stat and not stat.revision
        ]
        reply = self._send("HEAD", unstamped[0], _AS_STORED) if unstamped else None
        if reply and "Last-Modified" in reply.headers:
            time.sleep(_SETTLING_SECONDS)
            return super().stats(keys)
        return found

    def listing(self) -> Iterator[Entry]:
        raise UnlistableError("a web server gives no list of its objects")

    def folders(self) -> list[str]:
        """Reads the links on the folder's index page, which many servers do not have."""
        with unlistable_if_refused("the web server has no index page for it"):
            if not (found := super().folders()):
                raise FileNotFoundError
        return [unquote(name) for name in found]

    @property
    def _url(self) -> str:
        return self.path + self.query

    def _send(self, method: str, key: str, headers: Mapping[str, str]) -> _Reply | None:
        """None if there is no such object."""
        system, url = self.filesystem, self.child(key)._url
        send = partial(sync, system.loop, _exchange, system, method, url, headers)
        reply: _Reply | None = self._request(send)
        return reply


async def _exchange(system: Any, method: str, url: str, headers: Any) -> _Reply | None:
    options = {**system.kwargs, "headers": {**system.kwargs.get("headers", {}), **headers}}
    session = await system.set_session()
    async with session.request(method, system.encode_url(url), **options) as reply:
        if reply.status == HTTPStatus.NOT_FOUND:
            return None
        # A HEAD that fails is followed by a GET, which is all that some servers allow.
        if method == "HEAD" or reply.status == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return _Reply(reply.status, reply.headers, b"")
        if reply.status not in (HTTPStatus.OK, HTTPStatus.PARTIAL_CONTENT):
            raise _ErrorReply(reply.status, reply.reason)
        return _Reply(reply.status, reply.headers, await reply.read())


def _has_size(reply: _Reply) -> bool:
    is_encoded = reply.headers.get("Content-Encoding", "identity") != "identity"
    has_length = reply.headers.get("Content-Length", "0") != "0"
    return reply.status == HTTPStatus.OK and has_length and not is_encoded


def _settled_time(headers: Mapping[str, str]) -> str:
    with suppress(KeyError, ValueError, TypeError):
        modified, now = (parsedate_to_datetime(headers[key]) for key in ("Last-Modified", "Date"))
        if (now - modified).total_seconds() >= _SETTLING_SECONDS:
            return headers["Last-Modified"]
    return ""
