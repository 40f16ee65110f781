"""The engine changes method with size. These sizes lie on both sides of every change."""

import numpy as np
import pytest

import distlin as dl
from tests.lapack.samples import TWO_DTYPES, adjoint, assert_orthonormal, assert_small, norm, random

SIDES = [1, 2, 7, 8, 9, 12, 13, 16, 17, 24, 25, 32, 33, 64, 65, 97, 130]
SHAPES = [(16, 16), (17, 17), (128, 3), (129, 3), (3, 129), (300, 64), (150, 97), (97, 150)]


@pytest.mark.parametrize("upper", [False, True])
def test_cholesky(dtype, upper):
    for n in SIDES:
        root = random(dtype, 2, n, 2 * n)
        a = root @ adjoint(root)
        a[1, -1, -1] = -1
        factor, status = dl.cholesky(a, upper=upper, return_status=True)
        l = adjoint(factor[0]) if upper else factor[0]
        assert status.tolist() == [dl.Status.OK, dl.Status.NOT_POSITIVE_DEFINITE]
        assert not np.triu(l, 1).any()
        assert_small(l @ adjoint(l) - a[0], norm(a[0]), n)


def test_lu_and_inverse(dtype):
    for n in SIDES:
        a, identity = random(dtype, n, n), np.eye(n, dtype=dtype)
        lu, perm = dl.lu(a)
        assert_small((np.tril(lu, -1) + identity) @ np.triu(lu) - a[perm], norm(a), n)
        inverse = dl.inv(a)
        assert_small(a @ inverse - identity, norm(a) * norm(inverse), n)


@pytest.mark.parametrize("columns", [1, 3])
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@TWO_DTYPES
def test_triangular_solves(dtype, columns, lower, transposed):
    for n in [*SIDES, 515, 520]:
        a, b = random(dtype, n, n) + n * np.eye(n, dtype=dtype), random(dtype, n, columns)
        x = dl.solve_triangular(a, b, lower=lower, adjoint=transposed)
        triangle = np.tril(a) if lower else np.triu(a)
        assert_small((adjoint(triangle) if transposed else triangle) @ x - b, norm(a) * norm(x), n)


def test_eigh(dtype):
    for n in SIDES:
        a = random(dtype, n, n)
        a += adjoint(a)
        w, v = dl.eigh(a)
        assert_orthonormal(v)
        assert_small(a @ v - v * w, norm(a), n)
        assert_small((dl.eigvalsh(a) - np.linalg.eigvalsh(a))[None], norm(a), n)


@pytest.mark.parametrize("complete", [False, True])
def test_qr_and_svd(dtype, complete):
    for shape in SHAPES:
        a, short, long = random(dtype, *shape), min(shape), max(shape)
        q, r = dl.qr(a, mode="complete" if complete else "reduced")
        assert_orthonormal(q)
        assert_small(q @ r - a, norm(a), long)
        signs = np.sign(np.linalg.qr(a, mode="r").diagonal().real)
        np.testing.assert_array_equal(np.sign(r.diagonal()), signs)

        u, s, vh = dl.svd(a, full_matrices=complete)
        assert_orthonormal(u)
        assert_orthonormal(adjoint(vh))
        assert_small(u[:, :short] * s @ vh[:short] - a, norm(a), long)


@pytest.mark.parametrize("columns", [1, 40])
@pytest.mark.parametrize("lost", [0, 1])
@TWO_DTYPES
def test_lstsq(dtype, columns, lost):
    for m, n in SHAPES:
        rank = min(m, n) - lost
        # Singular values of 1 and 0 make the adjoint the pseudo-inverse.
        left, right = (np.linalg.qr(random(dtype, side, rank)).Q for side in (m, n))
        a, b = left @ adjoint(right), random(dtype, m, columns)
        fit = dl.lstsq(a, b)
        assert fit.rank == rank
        assert_small(fit.x - adjoint(a) @ b, norm(b), max(m, n))


def test_sqrtm(dtype):
    for n in SIDES:
        # Its eigenvalues lie to the right of zero, so it is the principal root of its square.
        root = random(dtype, n, n) / (4 * n**0.5) + np.eye(n, dtype=dtype)
        assert_small(dl.sqrtm(root @ root) - root, norm(root), n)
