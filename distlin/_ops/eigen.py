"""Eigenvalues of Hermitian matrices, and functions of matrices."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from distlin._arrays.apply import apply
from distlin._core.kernel import KernelSpec, LanesSpec
from distlin._core.operation import Form, InputSpec, Lengths, OperationSpec, OutputSpec
from distlin._core.options import REQUIRED, Option
from distlin._core.status import Status
from distlin._engines import lapack
from distlin._engines.lanes.algorithms.spectral import eigen as lanes
from distlin._engines.lanes.algorithms.spectral import generalised
from distlin._ops.common import (
    RCOND,
    SQUARE,
    Keywords,
    Stack,
    cubic,
    rcond_or_default,
    square_to_square,
)
from distlin._ops.derivatives import eigen, matrix_functions
from distlin._ops.registry import public

_hermitian = partial(LanesSpec, reads=("lower", "lower"), is_hermitian=True, two_vectors=True)

_EIGH = KernelSpec(
    lambda: lapack.eigen.eigh, _hermitian(generalised.eigh, unchecked=(1,)), derivative=eigen.eigh
)
_EIGVALSH = KernelSpec(
    lambda: lapack.eigen.eigh, _hermitian(generalised.eigvalsh), derivative=eigen.eigh
)
_ANY_ROOT = KernelSpec(
    lambda: lapack.square_root.sqrtm,
    "takes square roots only with hermitian=True",
    derivative=matrix_functions.sqrtm,
)
_ROOT = KernelSpec(
    lambda: lapack.eigen.sqrtm_hermitian,
    _hermitian(lanes.sqrtm_hermitian),
    derivative=matrix_functions.sqrtm_hermitian,
)
_POWER = KernelSpec(
    lambda: lapack.eigen.powm_hermitian,
    _hermitian(lanes.powm_hermitian),
    derivative=matrix_functions.powm_hermitian,
)
_LOG = KernelSpec(
    lambda: lapack.eigen.logm_hermitian,
    _hermitian(lanes.logm_hermitian),
    derivative=matrix_functions.logm_hermitian,
)
_EXP = KernelSpec(
    lambda: lapack.eigen.expm_hermitian,
    _hermitian(lanes.expm_hermitian),
    derivative=matrix_functions.expm_hermitian,
)

_SUBSET = Option(
    "subset_by_index",
    "pair",
    None,
    "the first and last eigenvalue to give, counting from 0 at the smallest",
)


def _eigenproblem(has_vectors: bool, subset_by_index: Sequence[int] | None = None) -> Form:
    axis = "E" if subset_by_index is None else "V"
    outputs = OutputSpec("eigenvalues", axis, "real"), OutputSpec("eigenvectors", "M" + axis)
    form = Form(
        (*SQUARE, InputSpec("b", "Mm")),
        outputs if has_vectors else (replace(outputs[0], name="result"),),
        _EIGH if has_vectors else _EIGVALSH,
    )
    if subset_by_index is None:
        return form
    first, last = subset = tuple(subset_by_index)

    def objection(lengths: Lengths) -> str | None:
        side = lengths.get("M", math.inf)
        problem = f"subset_by_index is {subset}, but needs first <= last < M = {side}"
        return None if first <= last < side else problem

    lengths = {"V": last - first + 1}
    return replace(form, kernel_options={"subset": subset}, lengths=lengths, objection=objection)


EIGH = OperationSpec("eigh", partial(_eigenproblem, True), cubic(20), (_SUBSET,), optional_inputs=1)
EIGVALSH = OperationSpec(
    "eigvalsh", partial(_eigenproblem, False), cubic(8), (_SUBSET,), optional_inputs=1
)
SQRTM = OperationSpec(
    "sqrtm",
    lambda hermitian: square_to_square(
        _ROOT if hermitian else _ANY_ROOT, rcond=rcond_or_default(None)
    ),
    cubic(60),
    (Option("hermitian", "flag", False, "read the lower triangle as a Hermitian matrix"),),
)
POWM_HERMITIAN = OperationSpec(
    "powm_hermitian",
    lambda p, rcond: square_to_square(_POWER, inverts=p < 0, p=p, rcond=rcond_or_default(rcond)),
    cubic(22),
    (Option("p", "real", REQUIRED, "the exponent"), RCOND),
    hints={
        Status.NO_SOLUTION: "An eigenvalue is negative, and p is not a whole number. If it is only "
        "noise, pass a larger rcond to count it as zero."
    },
)
LOGM_HERMITIAN = OperationSpec(
    "logm_hermitian",
    lambda rcond: square_to_square(_LOG, rcond=rcond_or_default(rcond)),
    cubic(22),
    (RCOND,),
    hints={
        Status.NO_SOLUTION: "An eigenvalue is negative, or counts as zero because it is at most "
        "rcond times the largest. If it is small but accurate, pass a smaller rcond."
    },
)
EXPM_HERMITIAN = OperationSpec("expm_hermitian", lambda: square_to_square(_EXP), cubic(22))


@public(EIGH)
def eigh(
    a: Stack,
    b: "Stack | None" = None,
    *,
    subset_by_index: Sequence[int] | None = None,
    **keywords: Unpack[Keywords],
) -> Any:
    """The eigenvalues and eigenvectors of each Hermitian matrix.

    In each vector, the first component within a relative √eps of the largest is real and positive.

    Args:
        a: `(..., M, M)`. Only the lower triangle is read.
        b: `(..., M, M)`, positive definite, for the problem `a x = w b x`. Only the lower triangle
            is read. Each vector then has `xᴴ b x = 1`.
        subset_by_index: `(first, last)`, to get only those eigenvalues, counting from 0 at the
            smallest. `(M - 1, M - 1)` gives the largest.

    Returns:
        `(eigenvalues, eigenvectors)`: `(..., M)`, ascending, and `(..., M, M)`, as columns. For a
            subset, the last axis of both is as long as that.
    """
    inputs = [a] if b is None else [a, b]
    return apply(EIGH, inputs, subset_by_index=subset_by_index, **keywords)


@public(EIGVALSH)
def eigvalsh(
    a: Stack,
    b: "Stack | None" = None,
    *,
    subset_by_index: Sequence[int] | None = None,
    **keywords: Unpack[Keywords],
) -> Any:
    """The eigenvalues of each Hermitian matrix.

    Args:
        a: `(..., M, M)`. Only the lower triangle is read.
        b: `(..., M, M)`, positive definite, for the problem `a x = w b x`. Only the lower triangle
            is read.
        subset_by_index: `(first, last)`, to get only those eigenvalues, counting from 0 at the
            smallest.

    Returns:
        `(..., M)`, or as many as the subset has, ascending.
    """
    inputs = [a] if b is None else [a, b]
    return apply(EIGVALSH, inputs, subset_by_index=subset_by_index, **keywords)


@public(SQRTM)
def sqrtm(a: Stack, *, hermitian: bool = False, **keywords: Unpack[Keywords]) -> Any:
    """The principal square root of each matrix.

    Eigenvalues that are only rounding noise count as zero, whatever their sign. So a semi-definite
    matrix gets its root, and so does a singular product of two covariances. A singular matrix with
    fewer null vectors than zero eigenvalues, such as `[[0, 1], [0, 0]]`, has no principal root.

    Args:
        a: `(..., M, M)`.
        hermitian: Read only the lower triangle, as a Hermitian matrix. This is much faster.

    Returns:
        `(..., M, M)`, real if `a` is, or `NO_SOLUTION` if there is no such root. With a complex
            dtype, the root of a negative eigenvalue is on the positive imaginary axis.
    """
    return apply(SQRTM, [a], hermitian=hermitian, **keywords)


@public(POWM_HERMITIAN)
def powm_hermitian(
    a: Stack, p: float, *, rcond: float | None = None, **keywords: Unpack[Keywords]
) -> Any:
    """A real power of each Hermitian matrix.

    Args:
        a: `(..., M, M)`. Only the lower triangle is read.
        p: The exponent. `p=-0.5` whitens a covariance, of full rank or not.
        rcond: Eigenvalues within this fraction of the largest are zero, and stay zero for any
            `p`. The default is `eps · max(16, 2√M)`.

    Returns:
        `(..., M, M)`. A negative eigenvalue is `NO_SOLUTION` unless `p` is a whole number.
    """
    return apply(POWM_HERMITIAN, [a], p=p, rcond=rcond, **keywords)


@public(LOGM_HERMITIAN)
def logm_hermitian(a: Stack, *, rcond: float | None = None, **keywords: Unpack[Keywords]) -> Any:
    """The logarithm of each Hermitian positive definite matrix.

    Args:
        a: `(..., M, M)`. Only the lower triangle is read.
        rcond: Eigenvalues within this fraction of the largest are zero. The default is
            `eps · max(16, 2√M)`.

    Returns:
        `(..., M, M)`. An eigenvalue that is zero or negative is `NO_SOLUTION`.
    """
    return apply(LOGM_HERMITIAN, [a], rcond=rcond, **keywords)


@public(EXPM_HERMITIAN)
def expm_hermitian(a: Stack, **keywords: Unpack[Keywords]) -> Any:
    """The exponential of each Hermitian matrix.

    Args:
        a: `(..., M, M)`. Only the lower triangle is read.

    Returns:
        `(..., M, M)`.
    """
    return apply(EXPM_HERMITIAN, [a], **keywords)
