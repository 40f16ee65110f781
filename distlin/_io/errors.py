"""The errors of storage that callers inside distlin tell apart, and retries for passing ones."""

import errno
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any, TypeVar

from distlin._core.errors import StoreError

T = TypeVar("T")

# Seconds before each further attempt. Clients of object stores also retry within an attempt.
_PAUSES = (0.1, 0.5, 2.0, 8.0)
_MOST_NAMES_SHOWN = 30
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG)


class RefusedError(StoreError):
    """A store cannot be used as asked. No work was done."""


class DamagedError(StoreError):
    """A stored chunk is missing, or does not decode."""


class UnsupportedError(RefusedError):
    """A store may well be sound, but needs something that distlin or this machine lacks."""


class UnlistableError(OSError):
    """A place gives its objects to whoever knows their keys, but no list of them."""


class RequestError(OSError):
    """A request to a server, or through another library's store, failed.

    Attributes:
        status: The HTTP status, if the server answered.
        is_refusal: Whether the same request would always fail.
        was_retried: Whether it has had all its attempts.
    """

    status: int | None = None
    is_refusal = False
    was_retried = False


_LASTING = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
    UnlistableError,
)


def bad_metadata(name: str, reason: object) -> RefusedError:
    return RefusedError(
        f"the metadata of {name} cannot be used: {str(reason)[:300]}; restore it, or write the "
        "store again"
    )


def check_no_name(array: str, name: str | None) -> None:
    if name is not None:
        raise RefusedError(f"{array} is one array, so it has no member {name!r}; leave name out")


def only_array(path: str, name: str | None, arrays: Collection[str], data: Sequence[str]) -> Any:
    """The one data array, if `name` is None. Otherwise raises, and lists the file's arrays."""
    if name is None and len(data) == 1:
        return data[0]
    listed = sorted(arrays, key=lambda array: array not in data)
    if len(listed) > _MOST_NAMES_SHOWN:
        listed[_MOST_NAMES_SHOWN:] = [f"and {len(listed) - _MOST_NAMES_SHOWN:,} more"]
    problem = "is a group, so name an array" if name is None else f"has no array {name!r}"
    raise RefusedError(f"{path} {problem}; it holds {', '.join(listed) or 'nothing'}")


@contextmanager
def reported(action: str, kind: type[StoreError] = StoreError) -> Iterator[None]:
    """Turns an I/O error into a StoreError that says what could not be done."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot {action}: {error}") from error


def retried(attempt: Callable[[], T], action: str) -> T:
    """Like `with_retries`, but the last error becomes a StoreError."""
    with reported(action):
        return with_retries(attempt)


def with_retries(attempt: Callable[[], T]) -> T:
    """The result of `attempt`, which runs again after an I/O error that may pass."""
    for pause in _PAUSES:
        try:
            return attempt()
        except OSError as error:
            if not _may_pass(error):
                raise
        time.sleep(pause)
    try:
        return attempt()
    except RequestError as error:
        error.was_retried = True  # A caller that also retries must not start over.
        raise


def is_forbidden(error: BaseException) -> bool:
    """S3 also answers 403 for a missing object, if the credentials may not list the bucket."""
    cause = error.__cause__ if isinstance(error, StoreError) else error
    return isinstance(cause, RequestError) and cause.status == HTTPStatus.FORBIDDEN


def unless_forbidden(look: Callable[..., T], *arguments: Any) -> T | None:
    """None if access is denied. The credentials need not reach a place that we only guess at."""
    try:
        return look(*arguments)
    except (RefusedError, RequestError) as error:
        if not is_forbidden(error):
            raise
        return None


def _may_pass(error: OSError) -> bool:
    if isinstance(error, RequestError):
        return not (error.is_refusal or error.was_retried)
    return not isinstance(error, _LASTING) and error.errno not in _LASTING_CODES
