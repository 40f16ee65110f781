"""The kinds of StoreError that callers inside distlin tell apart, and retries for passing ones."""

import errno
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from distlin._core.errors import StoreError

T = TypeVar("T")

# Seconds before each further attempt. Clients of object stores also retry within an attempt.
_PAUSES = (0.1, 0.5, 2.0, 8.0)
_LASTING = (FileNotFoundError, IsADirectoryError, NotADirectoryError, PermissionError)
_LASTING_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.ENAMETOOLONG)


class RefusedError(StoreError):
    """A store cannot be used as asked. No work was done."""


class DamagedError(StoreError):
    """A stored chunk is missing, or does not decode."""


def bad_metadata(name: str, reason: object) -> RefusedError:
    return RefusedError(
        f"the metadata of {name} cannot be used: {str(reason)[:300]}; restore it, or write the "
        "store again"
    )


@contextmanager
def reported(action: str, kind: type[StoreError] = StoreError) -> Iterator[None]:
    """Turns an I/O error into a StoreError that says what could not be done."""
    try:
        yield
    except OSError as error:
        raise kind(f"cannot {action}: {error}") from error


def retried(attempt: Callable[[], T], action: str) -> T:
    """The result of `attempt`, which runs again after an I/O error that may pass."""
    with reported(action):
        for pause in _PAUSES:
            try:
                return attempt()
            except OSError as error:
                if isinstance(error, _LASTING) or error.errno in _LASTING_CODES:
                    raise
            time.sleep(pause)
        return attempt()
