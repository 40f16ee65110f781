"""`eigh` and `eigvalsh` with a second matrix, and for a subset of the values."""

from dataclasses import replace

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.ops.cases import CASES, each
from tests.ops.checks import assert_blank, assert_close, assert_same_bits, computed, pick
from tests.ops.matrices import adjoint
from tests.ops.references import phases
from tests.ops.stress import Stress, norm, precise

PAIRS = [
    case
    for case in CASES
    if case.name == "eigh"
    and (case.rows, case.dtype) in {(3, "float64"), (7, "complex128"), (17, "float32")}
]


def pair(case, count=6):
    draw = case.draw([count])
    return draw.hermitian().astype(case.dtype), draw.definite().astype(case.dtype)


@each(PAIRS)
def test_against_scipy(case):
    a, b = pair(case)
    values, vectors = case.run(a, b)
    for i in range(len(a)):
        w, x = scipy.linalg.eigh(a[i].astype(complex), b[i].astype(complex), **case.options)
        assert_close(values[i], w, 10 * case.rows * case.eps, least_size=1)
        assert_close(vectors[i], x / phases(x), 30 * case.rows**2 * case.eps)
    assert_close(replace(case, name="eigvalsh").run(a, b)[0], values, 10 * case.rows * case.eps, 1)


@each(PAIRS)
def test_residuals(case):
    stack = Stress(case, "hermitian")
    b = stack.scaled(stack.draw.definite())
    values, vectors = stack.run(stack.given, b)
    x, b = stack.unscaled(vectors, -0.5), stack.unscaled(b)
    stack.assert_small(norm(stack.a @ x - b @ x * values[:, None]), norm(stack.a) * norm(x))
    stack.assert_small(norm(adjoint(x) @ b @ x - np.eye(x.shape[-1])), norm(b))


@each(PAIRS)
def test_failures_and_parts_that_are_not_read(case):
    clean = pair(case)
    a, b = (np.where(np.tri(case.rows, dtype=bool), matrix, np.nan) for matrix in clean)
    b[1, -1, -1], b[2, -1, 0], a[3, -1, 0], b[3] = -1, np.nan, np.inf, 0
    a[4] *= np.finfo(case.dtype).max / 8
    b[4] /= 2**20
    if np.iscomplexobj(b):
        b.imag[:, 0, 0] = np.inf
    *results, status = case.run(a, b, return_status=True)
    failures = [Status.NOT_POSITIVE_DEFINITE, *[Status.NON_FINITE_INPUT] * 2, Status.OVERFLOW]
    assert_array_equal(status, [0, *failures, 0])
    assert_blank(pick(results, status != 0))
    assert_same_bits(pick(results, [0, 5]), pick(case.run(*clean), [0, 5]))


def test_the_units_of_the_variables_do_not_matter(engine):
    a, b = np.diag([2.0, 12, 45]), np.diag([1.0, 4, 9])
    mix = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1]]) * np.array([[1e-150], [1], [1e150]])
    values, vectors = dl.eigh(mix @ a @ mix.T, mix @ b @ mix.T)
    assert_allclose(values, [2, 3, 5], 1e-14)
    assert_allclose(abs(mix.T @ vectors), np.diag([1, 1 / 2, 1 / 3]), atol=1e-14)


@pytest.mark.parametrize("n", [14, 40])
def test_a_subset_inside_a_cluster(engine, n):
    """LAPACK's routines for subsets can find nothing here."""
    a = (n + 2) * np.eye(n) - 1
    values, vectors = dl.eigh(a, subset_by_index=(n - 1, n - 1))
    assert_allclose(values, [n + 2], 1e-14)
    assert_allclose([np.linalg.norm(vectors), vectors.sum()], [1, 0], atol=1e-14)


@each(PAIRS, where=lambda case: case.engine == "lapack" and case.rows > 3 and not case.options)
def test_subsets_that_lapack_searches_for(case):
    case = replace(case, rows=40, columns=40, options={"subset_by_index": (36, 39)})
    stack = Stress(case, "hermitian")
    values, vectors = stack.run(stack.given)
    values = stack.unscaled(values)
    stack.assert_orthonormal(vectors)
    stack.assert_small(norm(stack.a @ vectors - precise(vectors) * values[:, None]), norm(stack.a))
    alone = stack.unscaled(replace(case, name="eigvalsh").run(stack.given)[0])
    for found in (values, alone):
        error = np.abs(found - np.linalg.eigvalsh(stack.in_double)[:, 36:])
        stack.assert_small(error.max(axis=-1), norm(stack.a))
    test_against_scipy(case)


def test_a_shared_b_with_lazy_input_and_inside_a_vectorized_function(engine):
    a, b = np.diag([2.0, 12, 45]) * np.arange(1, 6)[:, None, None], np.diag([1.0, 4, 9])
    top = dl.vectorize(
        lambda a: dl.eigh(a, b, subset_by_index=[2, 2]), signature="(n,n)->(k),(n,k)"
    )
    for results in (dl.eigh(da.from_array(a, 2), b, subset_by_index=(2, 2)), top(da.from_array(a))):
        values, vectors = computed(results)
        assert_allclose(values, 5 * np.arange(1, 6)[:, None])
        assert_allclose(vectors, np.tile([[0], [0], [1 / 3]], (5, 1, 1)))


@pytest.mark.parametrize(
    ("subset", "kind", "message"),
    [
        ((1, 3), dl.ShapeError, r"is \(1, 3\), but needs first <= last < M = 3"),
        ((2, 1), dl.ShapeError, "needs first <= last"),
        ((-1, 2), ValueError, "must be two integers that are not negative"),
        ((0.0, 1), TypeError, "must be two integers"),
        (1, TypeError, "must be two integers"),
    ],
)
def test_bad_subsets(subset, kind, message):
    with pytest.raises(kind, match=f"eigvalsh: subset_by_index .*{message}"):
        dl.eigvalsh(np.eye(3), subset_by_index=subset)
