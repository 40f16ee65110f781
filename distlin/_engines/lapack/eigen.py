"""Hermitian eigenproblems, with a second matrix or for a subset too, and functions of a matrix."""

from collections.abc import Callable
from functools import partial

from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.lanes.algorithms.spectral import eigen
from distlin._engines.lanes.algorithms.spectral.spectrum import orient
from distlin._engines.lanes.language.complexes import Complex
from distlin._engines.lanes.language.control import Counter, Index, loop, when
from distlin._engines.lanes.language.numbers import Lanes, Parameter, sqrt, where
from distlin._engines.lanes.language.outcome import require_fits
from distlin._engines.lanes.language.tile import Tile
from distlin._engines.lapack.cholesky import factor_definite
from distlin._engines.lapack.language.kernel import kernel
from distlin._engines.lapack.language.memory import block, by_columns, column, index_at, integers
from distlin._engines.lapack.language.passes import (
    assign,
    copy,
    copy_hermitian,
    largest,
    normalise,
    normalise_columns,
    peak,
    store,
)
from distlin._engines.lapack.language.routines import call, fail_if, is_ok, multiply, workspace

# Above this side, finding values one by one beats finding all, for up to one value in 8.
_SMALL = 16
_SPARSE_SUBSET = 8


def _lower_triangle(a: Tile) -> tuple[Tile, Lanes]:
    """The lower triangle by columns, and its peak."""
    matrix = by_columns(a.rows, a.rows, a.dtype)
    return matrix, copy_hermitian(a, matrix)


def _decompose(matrix: Tile, values: Tile, has_vectors: bool) -> None:
    """The eigenvectors overwrite the matrix."""
    n = matrix.rows
    least = 1 + 6 * n + 2 * n * n * int(has_vectors)
    work = workspace(matrix, least, n) + (workspace(values, least, 0) if matrix.is_complex else [])
    work += [integers(3 + 5 * n), 3 + 5 * n]
    job = "V" if has_vectors else "N"
    fail_if(call("heevd", job, "L", n, matrix, values, work), Status.NO_CONVERGENCE)


def _search(matrix: Tile, values: Tile, has_vectors: bool, first: Index, count: Index) -> Index:
    """Finds only these values, and returns how many: LAPACK can miss some inside a cluster."""
    n, found = matrix.rows, integers(1)
    found[0] = 0
    with when((n > _SMALL) & (count * _SPARSE_SUBSET < n + 1)):
        copy(matrix, spare := by_columns(n, n, matrix.dtype), "lower")
        vectors = by_columns(n, count, matrix.dtype)
        work = workspace(matrix, 26 * n, n) + ([Tile(24 * n), 24 * n] if matrix.is_complex else [])
        work += [integers(10 * n), 10 * n]
        job = ["V" if has_vectors else "N", "I", "L"]
        wanted = [0.0, 0.0, first + 1, first + count, 0.0]
        with when(
            call("heevr", job, n, spare, wanted, found, values, vectors, integers(2 * n), work)
        ):
            found[0] = 0
        if has_vectors:
            with when(index_at(found, 0) == count):
                copy(vectors, matrix.corner(n, count))
    return index_at(found, 0)


def eigh(inputs: Arrays, outputs: Arrays, status: Array, subset: tuple[int, ...] = ()) -> None:
    """Both `eigh` and `eigvalsh`, which has one output."""
    if outputs[0].size:
        options = {"first": subset[0]} if subset else {}
        _eigh(inputs, outputs, status, has_b=len(inputs) == 2, **options)


@kernel()
def _eigh(a: Tile, *others: Tile, has_b: bool, first: Parameter | None = None) -> None:
    (matrix, most), (wanted, *vectors) = _lower_triangle(a), others[has_b:]
    n, count, values = a.rows, wanted.rows, Tile(a.rows)
    if has_b:
        factor_definite(l := _lower_triangle(others[0])[0], Status.NOT_POSITIVE_DEFINITE)
        call("hegst", 1, "L", n, matrix, l)
        require_fits(most := peak(matrix, "lower"))
    size = normalise(matrix, where(most < float("inf"), most, 1), "lower")
    start = Counter(0)
    found = 0 if first is None else _search(matrix, values, bool(vectors), first.index(), count)
    with when(~(count == found)):
        _decompose(matrix, values, bool(vectors))
        start.set(0 if first is None else first.index())
    with when(is_ok()):
        store(column(values, 0, start, start + count), wanted, lambda w: w * size)
    if not vectors:
        return
    with when(is_ok()):
        x, sizes = block(matrix, 0, start, n, count), Tile(count)
        if has_b:
            call("trsm", "L", "L", "C", "N", n, count, 1.0, l, x)
            require_fits(peak(x))
            with when(is_ok()):
                normalise_columns(x, sizes)
        for k in loop(0, count):
            orient(x.T, k)
        assign(vectors[0], lambda i, k: x[i, k] * sizes[k] if has_b else x[i, k], in_strips=True)


def apply_function(a: Tile, result: Tile, function: Callable[..., Lanes]) -> None:
    """V f(W) Vᴴ, for a function as in the lanes' `eigen.py`. Its values may be complex."""
    n, (vectors, most), values = a.rows, _lower_triangle(a), Tile(a.rows)
    size = normalise(vectors, most, "lower")
    _decompose(vectors, values, True)
    with when(is_ok()):
        radius, weights = peak(values), Tile(n, 1, a.dtype)
        for k in loop(0, n):
            weights[k] = function(values[k], radius, size)
        assign(weighted := by_columns(n, n, a.dtype), lambda i, k: vectors[i, k] * weights[k])
        store(multiply(by_columns(n, n, a.dtype), weighted, vectors.H), result)
        with when((largest(weights[k].imag for k in loop(0, n)) == 0).any()):
            copy(result.H, result, "above")
            for i in loop(0, n):
                result[i, i] = result[i, i].real


def root_for(a: Tile) -> Callable[..., Lanes]:
    return _complex_root if a.is_complex else eigen.root


def _complex_root(w: Lanes, radius: Lanes, size: Lanes, rcond: Lanes) -> Lanes:
    root = sqrt(abs(w)) * sqrt(size)
    return Complex(where(w > 0, root, 0), where(w < -rcond * radius, root, 0))


@kernel()
def sqrtm_hermitian(a: Tile, result: Tile, *, rcond: Lanes) -> None:
    apply_function(a, result, partial(root_for(a), rcond=rcond))


@kernel()
def powm_hermitian(a: Tile, result: Tile, *, p: Parameter, rcond: Lanes) -> None:
    apply_function(a, result, partial(eigen.raised, p=p, rcond=rcond))


@kernel()
def logm_hermitian(a: Tile, result: Tile, *, rcond: Lanes) -> None:
    apply_function(a, result, partial(eigen.logarithm, rcond=rcond))


@kernel()
def expm_hermitian(a: Tile, result: Tile) -> None:
    apply_function(a, result, eigen.exponential)
