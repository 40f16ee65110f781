"""The polar decomposition, and the nearest rotation."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import distlin as dl
from tests.ops.cases import CASES, each
from tests.ops.checks import assert_close
from tests.ops.matrices import adjoint
from tests.ops.stress import Stress, norm, precise


def checked_factors(stack, **options):
    """u, and the eigenvalues of p."""
    u, p = stack.run(stack.given, **options)
    assert np.array_equal(p, adjoint(p))
    stack.assert_orthonormal(u if stack.case.rows >= stack.case.columns else adjoint(u))
    stack.assert_small(norm(precise(u) @ stack.unscaled(p) - stack.a), norm(stack.a))
    return u, np.linalg.eigvalsh(stack.unscaled(p).astype(complex))


@each(CASES, "polar")
def test_accuracy(case):
    stack = Stress(case)
    stack.assert_small(-checked_factors(stack)[1][:, 0], norm(stack.a))


@each(CASES, "polar", where=lambda case: (case.rows, case.dtype) == (3, "float64"))
def test_accuracy_of_a_rotation(case):
    stack = Stress(case)
    u, values = checked_factors(stack, proper=True)
    stack.assert_small(np.abs(np.linalg.det(u) - 1))
    stack.assert_small(-values[:, 0] - values[:, 1], norm(stack.a))


def test_a_reflection(engine):
    a = [[0, 2], [5, 0]]
    assert_close(dl.polar(a), [[[0, 1], [1, 0]], np.diag([5, 2])], 1e-15)
    assert_close(dl.polar(a, proper=True), [[[0, -1], [1, 0]], np.diag([5, -2])], 1e-15)


def test_superposition_inside_a_vectorized_function(engine):
    moved, fixed = np.random.default_rng(0).normal(size=(2, 8, 5, 3))
    align = dl.vectorize(
        lambda a, b: dl.polar(a.T @ b, proper=True).u, signature="(m,3),(m,3)->(3,3)"
    )
    expected = [
        Rotation.align_vectors(*pair)[0].as_matrix() for pair in zip(fixed, moved, strict=True)
    ]
    assert_close(align(fixed, moved), expected, 1e-13)


def test_only_a_real_square_has_a_rotation():
    with pytest.raises(dl.ShapeError, match="polar: a is 3x2, but proper=True needs it square"):
        dl.polar(np.ones((3, 2)), proper=True)
    with pytest.raises(TypeError, match="polar: a has dtype complex128, but proper=True needs"):
        dl.polar(1j * np.eye(2), proper=True)
