"""What became of one matrix."""

from enum import IntEnum
from typing import Any


class Status(IntEnum):
    """The outcome of one operation on one matrix. Arrays hold it as uint8."""

    OK = 0
    NON_FINITE_INPUT = 1
    SINGULAR = 2
    NOT_POSITIVE_DEFINITE = 3
    NO_CONVERGENCE = 4
    OVERFLOW = 5
    NO_SOLUTION = 6
    TOO_FEW_OBSERVATIONS = 7
    SKIPPED = 8
    NOT_COMPUTED = 255


FAILURES = tuple(status for status in Status if Status.OK < status < Status.SKIPPED)


def has_failed(status: Any) -> Any:
    """For each status of an array, whether it is one of `FAILURES`."""
    return (status > Status.OK.value) & (status < Status.SKIPPED.value)
