"""What became of one matrix."""

from enum import IntEnum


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
    NOT_COMPUTED = 255
