"""The principal square root of a general matrix, by the Schur method.

The root of a transpose is the transpose of the root, so LAPACK can read rows as columns.

A first pass over the batch marks the Hermitian matrices and those that may be singular. Each kind
has a pass of its own, which is compiled only when such a matrix occurs.
"""

from functools import partial

import numpy as np

from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.noise import is_inherited_noise
from distlin._engines.lanes.algorithms.spectral.schur import either_root
from distlin._engines.lanes.language.complexes import Complex
from distlin._engines.lanes.language.control import (
    Condition,
    Counter,
    Loop,
    either,
    loop,
    smaller,
    when,
)
from distlin._engines.lanes.language.numbers import (
    Lanes,
    Variable,
    as_lanes,
    each_lane,
    lanes,
    minimum,
    sqrt,
    where,
)
from distlin._engines.lanes.language.outcome import Outcome, fail, require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import rolled, using
from distlin._engines.lapack.eigen import apply_function, root_for
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import block, by_columns, column, index_at, integers
from distlin._engines.lapack.language.passes import (
    added,
    clear,
    copy,
    entries,
    largest,
    peak,
    sum_of_squares,
)
from distlin._engines.lapack.language.routines import call, fail_if, is_ok, multiply, workspace
from distlin._engines.lapack.lu import factor_regular
from distlin._engines.lapack.singular import Decomposition

# The marks. The last three are for matrices that may be singular. A root was found for a doubtful
# one, and not for a rootless one. One that looks singular has no root and an eigenvalue near zero.
_DONE, _HERMITIAN, _DOUBTFUL, _ROOTLESS, _LOOKS_SINGULAR = range(5)


def sqrtm(inputs: Arrays, outputs: Arrays, status: Array, rcond: float) -> None:
    marks = np.zeros(status.shape, np.uint8)
    _general_root(inputs, [*outputs, marks], status, rcond=rcond)
    if marks.max() >= _DOUBTFUL:
        _singular_root([*inputs, marks], outputs, status, rcond=rcond)
    if (marks == _HERMITIAN).any():
        _hermitian_root([*inputs, marks], outputs, status, rcond=rcond)


class _Schur:
    """The Schur form of a / unit², whose largest entry is near 1.

    Attributes:
        t: If real, it has a 2x2 block for each complex pair of eigenvalues.
        size: The Frobenius norm.
    """

    def __init__(self, a: Tile) -> None:
        n = a.rows
        require_finite(most := peak(a))
        self._unit = binade(sqrt(binade(most)))
        self.t, self.basis, self._half = (by_columns(n, n, a.dtype) for _ in range(3))
        copy(a.T, self.t, change=lambda x: x * inverse(self._unit) * inverse(self._unit))
        self.size = sqrt(sum_of_squares(self.t))
        self._values = [Tile(n, 1, a.dtype)] if a.is_complex else [Tile(n), Tile(n)]

    def triangularise(self) -> Condition:
        """Returns whether it failed to converge."""
        t, n, unused = self.t, self.t.rows, integers(1)
        work = workspace(t, 3 * n, 2 * n) + ([Tile(n)] if t.is_complex else [])
        return call("gees", "V", "N", unused, n, t, unused, self._values, self.basis, work, unused)

    def moduli(self, zeros: Lanes) -> tuple[Lanes, Lanes]:
        """The least and the largest |re| + |im| of an eigenvalue, without so many exact zeros."""
        least, most, left = Variable(float("inf")), Variable(0), Variable(zeros)
        for j in loop(0, self.t.rows):
            size = sum((part[j].taxicab() for part in self._values), lanes(0))
            is_skipped = (size == 0) & (left > 0)
            left -= where(is_skipped, 1, 0)
            least.set(where(is_skipped, least, minimum(size, least)))
            most.set(where(size > most, size, most))
        return least.get(), most.get()

    def take_root(self, noise: Lanes, slack: Lanes) -> Condition:
        """Overwrites the triangle with its principal root. Returns whether it has one of its dtype.

        An eigenvalue within `noise` of the negative axis counts as on it. A negative one within
        `slack` of zero counts as positive.
        """
        t, n, done, shrinkage = self.t, self.t.rows, Counter(0), Tile(1)
        for _ in (blocks := Loop(0, n)):
            j = done.get()
            blocks.continue_while(j < n)
            last = smaller(j + 1, n - 1)
            count = either((last > j) & (t[last, j].peak() > 0).any(), 2, 1)
            corner, above = block(t, j, j, count, count), block(t, 0, j, j, count)
            blocks.continue_while(_root_of_block(corner, noise, slack))
            is_perturbed, shrinkage[0] = Counter(0), 1
            with when((peak(above) > 0).any()):
                # R₁₁ X + X R₂₂ = T₁₂. LAPACK says when it had to perturb or shrink the problem.
                failed = call("trsyl", "N", "N", 1, j, count, t, corner, above, shrinkage)
                is_perturbed.set(either(failed, 1, 0))
            blocks.continue_while((is_perturbed == 0) & (shrinkage[0] == 1).any())
            done.set(j + count)
        return done == n  # type: ignore[no-any-return]

    def change_basis(self, left: Tile, right: Tile) -> None:
        multiply(self.t, multiply(self._half, left, self.t), right)

    def unload(self, result: Tile) -> Lanes:
        return copy(self.t.T, result, change=lambda x: x * self._unit)


def _root_of_block(b: Tile, noise: Lanes, slack: Lanes) -> Condition:
    """LAPACK leaves a 2x2 block as [[a, b], [c, a]], with the eigenvalues a ± √(bc)."""
    real, imag = b[0, 0].real, Variable(b[0, 0].imag)
    with when(b.rows == 2):
        imag.set(sqrt(abs(b[1, 0].real)) * sqrt(abs(b[0, 1].real)))
    real = where((real < 0) & (real > -slack) & (abs(imag) < slack), -real, real)
    is_negative = (real < 0) & (abs(imag) <= noise) & (abs(imag) < -real)
    # On the negative axis the root is above it, even if rounding put the eigenvalue just below.
    root = either_root(Complex(real, imag))
    root = where((root.real < 0) & ~is_negative, -root, root)
    b[0, 0] = root if b.is_complex else root.real
    with when(b.rows == 2):
        b[1, 0], b[0, 1], b[1, 1] = b[1, 0] / (2 * root.real), b[0, 1] / (2 * root.real), b[0, 0]
    return (is_negative | ~is_negative).any() if b.is_complex else (~is_negative).any()


@kernel()
def _general_root(a: Tile, result: Tile, mark: Tile, *, rcond: Lanes) -> None:
    n, schur, mark[0] = a.rows, _Schur(a), _HERMITIAN
    with when((largest(a[i, j] - a.H[i, j] for i, j in entries(a, "lower")) > 0).any()):
        fail_if(schur.triangularise(), Status.NO_CONVERGENCE)
        with when(is_ok()):
            # How far rounding may have moved a zero eigenvalue. A triangular matrix's are exact.
            count = added(where(schur.basis[key] == 0, 0, 1) for key in entries(schur.basis))
            drift, size = where(count == as_lanes(n), 0, sqrt(rcond)), schur.size
            least, most = schur.moduli(lanes(0))
            mark[0] = where(least < drift * most, _LOOKS_SINGULAR, _ROOTLESS)
            with when(schur.take_root(rcond * size, lanes(0))):
                is_doubtful = (least < drift * size) | (drift * sum_of_squares(schur.t) > size)
                mark[0] = where(is_doubtful, _DOUBTFUL, _DONE)
                schur.change_basis(schur.basis, schur.basis.H)
                require_fits(where(is_doubtful, 0, schur.unload(result)))
    with when(~is_ok()):
        mark[0] = _DONE


@kernel()
def _hermitian_root(a: Tile, mark: Tile, result: Tile, *, rcond: Lanes) -> None:
    with when(index_at(mark, 0) == _HERMITIAN):
        apply_function(a, result, partial(root_for(a), rcond=rcond))


@kernel()
def _singular_root(a: Tile, mark: Tile, result: Tile, *, rcond: Lanes) -> None:
    with when(index_at(mark, 0) > _HERMITIAN), rolled():
        # Unlike singular values, pivots tell a singular matrix from one that is only badly scaled.
        with using(outcome=Outcome()):
            is_noise = is_inherited_noise(factor_regular(a)[0], as_lanes(a.rows - 1))
            is_singular = ~is_ok() | (is_noise | (mark[0] == _LOOKS_SINGULAR)).any()
        with when(~is_singular):
            fail(mark[0] == _ROOTLESS, Status.NO_SOLUTION)
            require_fits(peak(result))
        with when(is_singular):
            _deflated_root(a, result, rcond)


def _deflated_root(a: Tile, result: Tile, rcond: Lanes) -> None:
    """Rounding can move a zero eigenvalue far, but not a zero singular value. So use the SVD."""
    n, svd, has_root = a.rows, Decomposition(a.T, a.rows).compute(), Counter(0)
    basis = by_columns(n, n, a.dtype)
    for j in loop(0, n):  # The null vectors come first.
        copy(column(svd.vh.H, n - 1 - j), column(basis, j))
    # A product of matrices can carry errors well above rcond, so a second try allows rcond^(3/4).
    slack = sqrt(rcond) * sqrt(sqrt(rcond))
    for attempt in (attempts := Loop(0, 2)):
        attempts.continue_while(is_ok() & (has_root == 0))
        nullity = as_lanes(n) - svd.rank(where(as_lanes(attempt) == 0, rcond, slack))
        # In this basis the first columns are noise. Once they are exactly zero, they stay first in
        # the Schur form, and give zero columns of the root.
        schur = _Schur(a)
        schur.change_basis(basis.H, basis)
        clear(schur.t.corner(n, next(each_lane(nullity))[0]))
        with when(~schur.triangularise()):
            has_more_zeros = schur.moduli(nullity)[0] <= rcond * schur.size
            is_found = schur.take_root(rcond * schur.size, slack * schur.size)
            # Rounding gives a root to a matrix such as [[0, 1], [0, 0]], but a huge one.
            growth = where(has_more_zeros, sqrt(rcond), slack) * sum_of_squares(schur.t)
            with when(is_found & (growth <= schur.size).any()):
                schur.change_basis(schur.basis, schur.basis.H)
                schur.change_basis(basis, basis.H)
                require_fits(schur.unload(result))
                has_root.set(1)
    fail_if(has_root == 0, Status.NO_SOLUTION)
