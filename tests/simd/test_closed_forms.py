"""Many small matrices on both sides of each test for safety, mixed within every vector."""

import numpy as np
import pytest

import distlin as dl
from distlin import Status
from tests.ops.checks import assert_same_bits, pick
from tests.ops.matrices import Draw
from tests.ops.stress import ALLOWED, norm, precise

COUNT = 8000
PRECISIONS = pytest.mark.parametrize("dtype", ["float32", "float64"])
SIDES = pytest.mark.parametrize(
    ("n", "dtype"), [(2, "float64"), (3, "float32"), (3, "float64"), (4, "float64")]
)


def awkward(n, dtype, is_symmetric=False, reach=1.0):
    """Spectra with values and gaps of every size down to eps, and a quarter in odd units."""
    draw, eps = Draw([COUNT], n, n, dtype, seed=n), float(np.finfo(dtype).eps)
    small = eps ** (reach * draw.uniform(0, 1, n) ** 2)
    values = np.where(draw.uniform(0, 1, n) < 0.5, small, 1 + small)
    units = np.where(draw.uniform(0, 1, 1, 1) < 0.25, 2 ** draw.uniform(-8, 0, n, 1), 1)
    if is_symmetric:
        signs = np.where(draw.uniform(0, 1, n) < 0.3, -1, 1)
        return (draw.with_eigenvalues(values * signs) * (units * units.mT)).astype(dtype)
    return (draw.with_singular_values(values) * units).astype(dtype)


def assert_small(error, size, like):
    assert np.max(error / size) <= ALLOWED["simd"] * like.shape[-1] * np.finfo(like.dtype).eps


def assert_ignores_neighbours(function, a):
    order = np.random.default_rng(0).permutation(len(a))
    results = function(a, return_status=True)
    assert_same_bits(tuple(function(a[order], return_status=True)), pick(results, order))


@SIDES
def test_inverses_have_small_residuals(n, dtype):
    a = awkward(n, dtype, reach=0.7)
    x = dl.inv(a)
    assert_small(norm(precise(a) @ x - np.eye(n)), norm(a) * norm(x), a)
    assert_ignores_neighbours(dl.inv, awkward(n, dtype, reach=1.3))


@SIDES
def test_inv_and_solve_agree_on_what_is_singular(n, dtype):
    a = awkward(n, dtype, reach=2)
    status = dl.inv(a, return_status=True).status
    assert 0 < np.count_nonzero(status == Status.SINGULAR) < COUNT / 2
    assert_same_bits(status, dl.solve(a, np.ones((n, 2), dtype), return_status=True).status)


@SIDES
def test_determinants_are_as_accurate_as_their_condition_allows(n, dtype):
    a = awkward(n, dtype, reach=0.7)
    exact = a.astype(float)
    expected = np.linalg.det(exact)
    assert_small(abs(dl.det(a) - expected), np.linalg.cond(exact) * abs(expected), a)
    assert_ignores_neighbours(dl.det, a)


@SIDES
def test_the_units_of_rows_and_columns_do_not_matter_to_an_inverse(n, dtype):
    draw = Draw([COUNT], n, n, dtype)
    a, reach = draw.definite().astype(dtype), np.finfo(dtype).maxexp * 0.45
    rows = (2 ** np.round(draw.uniform(-reach, reach, n, 1))).astype(dtype)
    columns = (2 ** np.round(draw.uniform(-reach, reach, 1, 1))).astype(dtype)
    x = dl.inv(a * rows * columns) * rows.mT * columns
    assert_small(norm(x - np.linalg.inv(a.astype(float))), norm(x), a)


@PRECISIONS
def test_eigenpairs(dtype):
    a = awkward(3, dtype, is_symmetric=True)
    values, vectors = map(precise, dl.eigh(a))
    assert np.all(np.diff(values) >= 0)
    assert_small(norm(vectors * values[:, None] @ vectors.mT - a), norm(a), a)
    assert_small(norm(vectors.mT @ vectors - np.eye(3)), 1, a)
    assert_ignores_neighbours(dl.eigh, a)


@PRECISIONS
def test_singular_triples(dtype):
    a = awkward(3, dtype)
    u, s, vh = map(precise, dl.svd(a))
    assert np.all(np.diff(s) <= 0)
    assert_small(norm(u * s[:, None] @ vh - a), norm(a), a)
    assert_small(np.maximum(norm(u.mT @ u - np.eye(3)), norm(vh @ vh.mT - np.eye(3))), 1, a)
    assert_ignores_neighbours(dl.svd, a)


@PRECISIONS
@pytest.mark.parametrize("rank", [1, 2])
def test_lost_rank_is_still_within_the_default_cut_off(dtype, rank):
    x = np.random.default_rng(rank).integers(-99, 100, (COUNT, 3, rank)).astype(dtype)
    x[:, :rank] += 300 * np.eye(rank)  # so that its own rank is clear
    assert np.all(dl.matrix_rank(x @ x.mT) == rank)
    assert not dl.sqrtm(x @ x.mT, hermitian=True, return_status=True).status.any()


def test_diagonal_matrices_are_exact_and_graded_ones_keep_their_small_values():
    d = np.random.default_rng(0).uniform(1, 2, (100, 3))
    assert_same_bits(dl.eigvalsh(dl.matrix_diag(d)), np.sort(d))
    assert_same_bits(dl.svdvals(dl.matrix_diag(d)), np.sort(d)[:, ::-1])
    units = np.array([1, 1e-4, 1e-8])
    graded = (np.eye(3) + 1) * units * units[:, None]
    np.testing.assert_allclose(dl.eigvalsh(graded).prod(), 4e-24, rtol=1e-12)
