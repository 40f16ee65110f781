"""Eigenvalues and eigenvectors of general matrices."""

from itertools import permutations

import dask
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from tests.ops.cases import CASES, each
from tests.ops.checks import assert_same_bits, pick
from tests.ops.matrices import adjoint
from tests.ops.stress import ALLOWED, Stress, norm, precise
from tests.ops.test_accuracy import assert_signs_follow_the_rule

EPS = np.finfo(np.float64).eps


def awkward_kinds(case, count=40):
    """Matrices on which the QR algorithm cycles or crawls, and on which balancing does harm."""
    draw, n = case.draw([count]), case.rows
    unitary, eye, a = draw.unitary(n), np.eye(n), draw.normal(n, n)
    shuffle = eye[draw.uniform(0, 1, n).argsort()]
    return np.concatenate(
        [
            np.round(a),
            np.round(a) * (draw.uniform(0, n, n, n) < 2),
            shuffle * np.sign(draw.uniform(-1, 1, 1, n)),
            unitary,
            unitary
            @ (np.eye(n, k=1) + eye * np.round(draw.uniform(0, 1, 1, 1)))
            @ adjoint(unitary),
            eye + a * case.eps ** draw.uniform(0.5, 1.5, 1, 1),
            a - adjoint(a),
            a * case.eps ** draw.uniform(0, 2, n, n),
            np.triu(a) + np.eye(n, k=-1) * case.eps ** draw.uniform(0, 1, n, 1),
        ]
    ).astype(case.dtype)


def assert_conventions(a, values, vectors):
    assert_array_equal(values, np.sort(values))
    assert_allclose(np.linalg.norm(precise(vectors), axis=-2), 1, 8 * np.finfo(a.dtype).eps)
    if not np.iscomplexobj(a):
        mirrors_value = values[..., :, None] == values[..., None, :].conj()
        mirrors_vector = (vectors[..., :, :, None] == vectors[..., :, None, :].conj()).all(axis=-3)
        assert (mirrors_value & mirrors_vector).any(axis=-1).all()
        assert not (vectors.imag * (values.imag == 0)[..., None, :]).any()


@each(CASES, "eig")
def test_residuals(case):
    stack = Stress(case)
    values, vectors = stack.run(stack.given)
    assert_conventions(stack.given, values, vectors)
    assert_signs_follow_the_rule(stack, vectors)
    residual = stack.a @ vectors - vectors * stack.unscaled(values)[:, None]
    stack.assert_small(norm(residual), norm(stack.a))


@each(CASES, "eig", where=lambda case: 1 < case.rows < 32)
def test_awkward_matrices_converge_whatever_their_neighbours(case):
    a = awkward_kinds(case)
    values, vectors = results = case.run(a)
    assert_conventions(a, values, vectors)
    residual = norm(precise(a) @ vectors - precise(vectors) * values[:, None])
    assert np.all(residual <= ALLOWED[case.engine] * case.rows * case.eps * norm(a))
    order = np.random.default_rng(0).permutation(len(a))
    assert_same_bits(case.run(a[order]), pick(results, order))


@each(CASES, "eigvals", where=lambda case: case.rows < 9)
def test_each_value_belongs_to_a_nearby_matrix(case):
    stack = Stress(case)
    values = stack.unscaled(stack.run(stack.given)[0]).astype(complex)
    shifted = stack.in_double[:, None] - values[..., None, None] * np.eye(case.rows)
    stack.assert_small(np.linalg.svdvals(shifted)[..., -1].max(axis=-1), norm(stack.a))
    stack.assert_small(np.abs(values.sum(axis=-1) - np.linalg.trace(stack.a)), norm(stack.a))


def test_a_matrix_on_which_ordinary_shifts_stall(engine):
    h = 2.0**-20
    real, imag = np.sqrt(9 - h * h / 4), 0.5j * h
    values = dl.eigvals([[0, 3, 0, 0], [3, 0, h, 0], [0, -h, 0, 3], [0, 0, 3, 0]])
    assert_allclose(values, [-real - imag, -real + imag, real - imag, real + imag], 16 * EPS)


def test_two_rotations_that_are_barely_coupled():
    """LAPACK gives up on some of these. The eigenvalues are ±h/2 ± i√(1 - h²/4)."""
    h = np.geomspace(1e-14, 1e-4, 200)
    a = np.kron(np.eye(2), [[0, 1], [-1, 0]]) + h[:, None, None] * np.diag([0, 1, 0], 1)
    a[:, 2, 1] = h
    with dask.config.set({"distlin.engine": "simd"}):
        values = dl.eigvals(a)
    expected = np.outer(h / 2, [-1, -1, 1, 1]) + np.outer(np.sqrt(1 - h * h / 4), [-1j, 1j] * 2)
    assert_allclose(values, expected, rtol=0, atol=40 * EPS)


@pytest.mark.parametrize("n", [3, 4, 7])
def test_a_cycle_has_the_roots_of_unity(engine, n):
    values = dl.eigvals(np.roll(np.eye(n), 1, axis=0))
    assert_allclose(np.sort(np.angle(values * np.exp(0.1j))), np.sort(roots(n)), atol=8 * EPS)
    assert_allclose(np.abs(values), 1, 8 * EPS)


def roots(n):
    return np.angle(np.exp(2j * np.pi * np.arange(n) / n + 0.1j))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_a_triangle_in_any_order_gives_exactly_its_diagonal(engine, dtype):
    triangle = np.array([[0.1, 0, 0], [3, 0.1, 0], [-2, 5, 0.1]], dtype)
    a = np.stack([triangle[np.ix_(order, order)] for order in permutations(range(3))])
    values, vectors = dl.eig(a)
    assert_array_equal(values, 0.1)
    assert_array_equal(dl.eigvals(a), 0.1)
    assert_allclose(a @ vectors, 0.1 * vectors, atol=16 * EPS)


@pytest.mark.parametrize("size", [1e-8, 1e-14, 1e-20, 1e-300])
def test_the_identity_plus_a_tiny_matrix(engine, size):
    tiny = np.array([[1, -2, 0], [2, 1, 0], [1, 1, -3]]) * size  # -3, and 1 ± 2i
    turn = np.array([[1, 2, 2], [2, 1, -2], [2, -2, 1]]) / 3
    values, _ = dl.eig(np.eye(3) + turn @ tiny @ turn)
    assert_allclose(values, 1 + size * np.array([-3, 1 - 2j, 1 + 2j]), 16 * EPS)


def test_the_units_of_the_variables_do_not_matter(engine):
    a, units = np.array([[2.0, 1, 0], [1, 2, 1], [0, 1, 2]]), np.array([1e-140, 1, 1e140])
    values, vectors = dl.eig(units[:, None] * a / units)
    assert_allclose(values, 2 + np.sqrt(2) * np.array([-1, 0, 1]), 16 * EPS)
    assert_allclose(vectors[:, 2], [1e-280, np.sqrt(2) * 1e-140, 1], 1e-13)


def test_a_tiny_matrix_in_single_precision(engine):
    """SciPy's OpenBLAS scales such a matrix up, and gives the eigenvalues of the scaled one."""
    values = dl.eigvals(np.float32([[1, -2, 0], [2, 1, 0], [0, 0, 3]]) * np.float32(2**-60))
    assert_allclose(values * 2.0**60, [1 - 2j, 1 + 2j, 3], 1e-6)


def test_inside_a_vectorized_function(engine):
    @dl.vectorize(signature="(3,3)->(),(3)")
    def swirl(gradient):
        values, vectors = np.linalg.eig(gradient)
        return np.linalg.eigvals(gradient).imag.max(), vectors[:, np.argmin(abs(values.imag))].real

    vortex = [[-1, -2, 0], [2, -1, 0], [0, 0, 2.0]]
    rate, axis, status = swirl(np.array([vortex, np.full((3, 3), np.nan)]), return_status=True)
    assert_allclose(rate, [2, np.nan])
    assert_allclose(axis[0], [0, 0, 1])
    assert list(status) == [dl.Status.OK, dl.Status.NON_FINITE_INPUT]
