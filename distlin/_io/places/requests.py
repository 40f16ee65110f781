"""Requests through other libraries' storage clients, with one kind of error and no secrets."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from http import HTTPStatus
from typing import TypeVar

from distlin._io.errors import RequestError, UnlistableError, with_retries
from distlin._io.places.objects import ABSENT

T = TypeVar("T")

_URL = re.compile(r"\w+://[^\s'\"]+")
_SECRET = re.compile(
    r"(?<=://)[^/?]*@"  # a user and a password, or a token
    r"|(?<=://)[^/?:\[]*:(?!\d*(?:[/?]|$)).*@"  # a password that holds a slash
    r"|\?.*=.*"  # a query; a plain question mark may be part of a key in a bucket
)
_PASSING_STATUSES = (408, 409, 429)  # a timeout, a conflict, too many requests
_MISTAKES = (TypeError, ValueError, ImportError, NotImplementedError, AttributeError)


def public(text: str, url: str = "") -> str:
    """The text without the credentials of any URL in it, nor those of `url` anywhere."""
    secrets = _SECRET.findall(url)
    if url.startswith(("http://", "https://")) and "?" in url:
        secrets.append(url[url.index("?") :])
    for secret in secrets:
        text = text.replace(secret, "")
    return _URL.sub(lambda found: _SECRET.sub("", found[0]), text)


def request(send: Callable[[], T], url: str = "") -> T:
    """The result of `send`, which is sent again after a passing error."""
    return with_retries(partial(request_once, send, url))


def request_once(send: Callable[[], T], url: str = "") -> T:
    """The result of `send`. Raises FileNotFoundError only if the server said just that."""
    try:
        return send()
    except MemoryError:
        raise
    except Exception as error:
        failure = _translated(error, url)
    # Outside the handler, so that the client's exception, which quotes the URL, is not chained.
    raise failure


@contextmanager
def unlistable_if_refused(reason: str) -> Iterator[None]:
    """Turns a refused listing into UnlistableError. An outage stays the error that it is."""
    try:
        yield
    except (FileNotFoundError, UnlistableError) as error:
        raise UnlistableError(reason) from error
    except RequestError as error:
        if not error.is_refusal:
            raise
        raise UnlistableError(f"{reason} ({error})") from error


def _translated(error: Exception, url: str) -> OSError:
    status, cause = next(((s, e) for e in _causes(error) if (s := _status(e))), (None, error))
    text = public(str(cause), url).partition("\n")[0]  # obstore's messages have many lines.
    if isinstance(error, ABSENT) and status in (None, HTTPStatus.NOT_FOUND):
        return FileNotFoundError(text)
    if isinstance(error, FileExistsError) or status == HTTPStatus.PRECONDITION_FAILED:
        return FileExistsError(text)
    if status:
        failure = RequestError(f"the server answered {status}: {text}")
        failure.status = status
        failure.is_refusal = status not in _PASSING_STATUSES and (status < 500 or status == 501)
    else:
        kind = type(error).__name__
        failure = RequestError(f"{kind}: {text}")
        is_denied = re.search("Permission|Credentials|Unauthenticated", kind)
        failure.is_refusal = bool(is_denied or isinstance(error, _MISTAKES))
    return failure


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _status(error: BaseException) -> int | None:
    """The HTTP status, from where aiohttp, adlfs, gcsfs, botocore or obstore keeps it."""
    found = [getattr(error, name, None) for name in ("status", "status_code")]
    if type(error).__module__.startswith("gcsfs"):
        found.append(getattr(error, "code", None))
    if isinstance(response := getattr(error, "response", None), dict):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    if quoted := re.search(r"status code: (\d{3})", str(error)):
        found.append(int(quoted[1]))
    return next((status for status in found if isinstance(status, int) and status >= 300), None)
