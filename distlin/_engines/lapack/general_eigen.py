"""Eigenvalues and eigenvectors of general matrices."""

from distlin._core.status import Status
from distlin._engines.lanes.algorithms.spectral.general_eigen import in_order
from distlin._engines.lanes.algorithms.spectral.spectrum import orient
from distlin._engines.lanes.language.complexes import Complex, snapshot, square
from distlin._engines.lanes.language.control import Condition, Loop, Position, either, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Variable, as_lanes, sqrt, where
from distlin._engines.lanes.language.outcome import require_finite, require_fits
from distlin._engines.lanes.language.powers import binade, inverse
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lanes.language.writer import limits
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import by_columns, column, index_at, integers
from distlin._engines.lapack.language.passes import (
    added,
    assign,
    copy,
    largest,
    normalise,
    peak,
    scale,
    sum_of_squares,
    vector_loop,
)
from distlin._engines.lapack.language.routines import (
    call,
    fail_if,
    is_ok,
    letter,
    multiply,
    workspace,
)

# Balancing can spoil eigenvectors. It is given up if a residual passes this many n eps ‖a‖.
_MOST_RESIDUAL = 24


@kernel()
def eig(a: Tile, values: Tile, result: Tile | None = None) -> None:
    """Both `eig` and `eigvals`, which has one output."""
    n, size = a.rows, Variable(1)
    matrix, packed = by_columns(n, n, a.dtype), by_columns(n, n if result else 0, a.dtype)
    vectors = by_columns(n, n if result else 0, values.dtype)
    found = [Tile(n, 1, a.dtype)] if a.is_complex else [Tile(n), Tile(n)]
    ends, balance, spare = [integers(1), integers(1)], Tile(n), Tile(2 * n)
    for attempt in (attempts := Loop(0, either(n > 0, 2 if result else 1, 0))):
        require_finite(copy(a, matrix))
        call("gebal", letter(attempt == 0, "B", "P"), n, matrix, ends, balance)
        # This keeps LAPACK from scaling, which some builds of OpenBLAS then fail to undo.
        size.set(normalise(matrix, peak(matrix)))
        jobs, unused = ["N", "N", "V" if result else "N", "N"], [integers(1), integers(1), Tile(n)]
        rest = [*[Tile(1)] * 3, *workspace(a, 4 * n, 3 * n), spare]
        failed = call("geevx", jobs, n, matrix, found, packed, packed, unused, rest)
        fail_if(failed, Status.NO_CONVERGENCE)
        attempts.continue_while(is_ok())
        assign(
            values, lambda k, _: found[0][k] if a.is_complex else Complex(*(w[k] for w in found))
        )
        if result:
            low, high = (index_at(end, 0) for end in ends)
            call("gebak", "B", "R", n, low, high, balance, n, packed)
            _unpack(packed, values, vectors)
            attempts.continue_while(
                (largest(balance[i] - 1 for i in loop(low - 1, high)) > 0).any()
            )
            attempts.continue_while(_has_large_residual(a, values, size, vectors))
    with when(is_ok()):
        for k in loop(0, vectors.columns):
            orient(vectors.T, k)
        require_fits(peak(in_order(values, size, [vectors.T] if result else [])))
        if result:
            copy(vectors, result)


def _unpack(packed: Tile, values: Tile, vectors: Tile) -> None:
    """Gives unit vectors. Of a real matrix's conjugate pair, LAPACK keeps just the two parts."""
    for k in loop(0, packed.columns):
        vector = column(vectors, k)
        if packed.is_complex:
            most = copy(column(packed, k), vector)
        else:
            side = values[k].imag
            real, imag = either((side < 0).any(), k - 1, k), either((side > 0).any(), k + 1, k)
            sign = where(side > 0, 1, where(side < 0, -1, 0))
            most = assign(vector, lambda i, _: Complex(packed[i, real], sign * packed[i, imag]))
        scale(vector, inverse(binade(most)))
        scale(vector, 1 / sqrt(sum_of_squares(vector)))


def _has_large_residual(a: Tile, values: Tile, size: Lanes, vectors: Tile) -> Condition:
    n, matrix = a.rows, by_columns(a.rows, a.rows, vectors.dtype)
    ratio = size * inverse(normalise(matrix, copy(a, matrix)))
    images = multiply(by_columns(n, n, vectors.dtype), matrix, vectors)

    def residual(k: Position) -> Lanes:
        value = snapshot(values[k] * ratio)
        return added((images[i, k] - value * vectors[i, k]).taxicab() for i in vector_loop(0, n))

    norm = largest(added(sqrt(square(matrix[i, j])) for i in vector_loop(0, n)) for j in loop(0, n))
    most = _MOST_RESIDUAL * float(limits().eps) * as_lanes(n) * norm
    return (~(largest(residual(k) for k in loop(0, n)) <= most)).any()
