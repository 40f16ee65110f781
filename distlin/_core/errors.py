"""The exceptions that distlin raises on purpose."""

from typing import Any

import numpy as np

from distlin._core.status import Status

_CAUSES = {
    Status.NON_FINITE_INPUT: "holds NaN, inf or a masked entry",
    Status.SINGULAR: "is singular",
    Status.NOT_POSITIVE_DEFINITE: "is not positive definite",
    Status.NO_CONVERGENCE: "did not converge",
    Status.OVERFLOW: "has a result too large for its dtype",
    Status.NO_SOLUTION: "has no solution",
    Status.TOO_FEW_OBSERVATIONS: "has too few observations",
}
CARRY_ON = 'Pass on_error="nan" or return_status=True to carry on past such matrices.'


class ShapeError(ValueError):
    """An argument's shape does not fit the operation."""


class StoreError(Exception):
    """A store is damaged or unfinished, or cannot be used as asked."""


class ClusterError(RuntimeError):
    """The cluster cannot run the job, or was lost while it did."""


class MatrixError(np.linalg.LinAlgError):
    """One matrix of a stack failed.

    Attributes:
        op: The operation's name.
        status: Why the matrix failed.
        index: Its place in the operation's whole batch, or None if chunk sizes are unknown.
    """

    def __init__(
        self,
        op: str,
        status: int,
        index: tuple[int, ...] | None,
        advice: str = CARRY_ON,
        hint: str = "",
    ) -> None:
        self.op, self.status, self.index, self.advice = op, Status(status), index, advice
        self.hint = hint
        super().__init__(f"{self.cause} {advice}")

    @property
    def cause(self) -> str:
        """What went wrong, without the advice on Python keywords."""
        subject = "a matrix" if self.index is None else "the matrix"
        if self.index:
            subject += f" at index {self.index}"
        return (
            f"{self.op}: {subject} {_CAUSES[self.status]} ({self.status.name}). {self.hint}".strip()
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.op, int(self.status), self.index, self.advice, self.hint)


def to_install(extra: str) -> str:
    return f'run pip install ".[{extra}]" in the clone of distlin'
