"""Kinks, infinite slopes, singular matrices and repeated eigenvalues. The answers are by hand."""

import numpy as np
import pytest
from scipy import special

import distlin as dl
from tests.derivatives.differences import assert_close, check, differences
from tests.vectorize.comparing import ENGINES, on

NAN, INF = np.nan, np.inf
TIMES = np.array([0.0, 4.0])
KNOTS = np.arange(4.0)
TURN = np.array([[1, 2, 2], [2, 1, -2], [2, -2, 1]]) / 3
E = np.array([[0.3, -0.7, 0.2], [-0.7, 1.1, 0.5], [0.2, 0.5, -0.4]])
G = np.array([[-0.6, 0.1, 0.9], [0.1, 0.2, -0.3], [0.9, -0.3, 0.8]])
CORNERS = np.array([[0.0, 0, 1], [0, 0, 0], [1, 0, 0]])

POINTS = {
    "side not taken": (lambda x: np.where(x > 0, np.sqrt(x), 2 * x), -1, 2),
    "squared norm": (lambda x: np.linalg.norm(x) ** 2, [0, 0], [0, 0]),
    "cubed norm": (lambda x: np.linalg.norm(x) ** 3, [0, 0], [0, 0]),
    "norm": (np.linalg.norm, [0, 0], [NAN, NAN]),
    "powers": (lambda x: np.stack([x**0, x**1, x**2, x**0.0, x**1.0, x**2.5]), 0, [0, 1, 0] * 2),
    "exponent": (lambda b: TIMES**b, 0.5, [0, 2 * np.log(4)]),
    "root of each": (np.sqrt, [0, 4], [[INF, 0], [0, 0.25]]),
    "root times root": (lambda x: np.sqrt(x) * np.sqrt(x), 0, NAN),
    "root of a constant zero": (lambda x: np.sqrt(x * TIMES), 1, [0, 1]),
    "root of what is cut off": (lambda x: np.sqrt(np.maximum(x, 0)), -1, 0),
    "root of what is left out": (lambda x: np.sqrt(np.where(x > 0, x, 0)), -1, 0),
    "stretched": (lambda x: (TIMES / x[0]) ** x[1], [4, 0.5], [[0, 0], [-0.125, 0]]),
    "logarithm": (np.log, [-1, 2], [[NAN, 0], [0, 0.5]]),
    "overflow within": (lambda x: 1 / (1 + np.exp(x)), 1000, 0),
    "size": (abs, [0, -2], [[NAN, 0], [0, -1]]),
    "signed square": (lambda x: x * abs(x), 0, 0),
    "ramp": (lambda x: np.maximum(x, 0), 0, NAN),
    "tie that moves as one": (lambda x: np.maximum(x[0], x[0] + x[1]), [1, 0], [1, NAN]),
    "largest": (np.max, [3, 1, 3], [NAN, 0, NAN]),
    "sorted": (lambda x: np.sort(x)[1:], [1, 2, 1, 1], [[NAN, 0, NAN, NAN]] * 2 + [[0, 1, 0, 0]]),
    "product with a zero": (np.prod, [2, 0, 3], [0, 6, 0]),
    "jump": (np.floor, 2, 0),
    "knots": (lambda t: np.interp(KNOTS + t, KNOTS, [0, 2, 4, 5]), 0, [NAN, 2, NAN, NAN]),
    "knot that stays": (lambda t: np.interp(TIMES * t, [0, 8], [0, 2]), 1, [0, 1]),
    "table at its knots": (lambda table: np.interp(KNOTS, KNOTS, table), [0, 2, 4, 5], np.eye(4)),
    "stable sort": (lambda x: np.sort(x, stable=True)[0], [1, 1], [NAN, NAN]),
    "singular det": (np.linalg.det, [[2, 6], [1, 3]], [[3, -1], [-6, 2]]),
    "large singular det": (lambda t: dl.det(np.diag([1, 2, 3, 4, 0]) + t), 0, 24),
    "failed": (lambda t: dl.inv(np.ones((2, 2)) * t, on_error="nan"), 1, np.full((2, 2), NAN)),
    "eigenvectors": (
        lambda t: dl.eigh(np.diag([1, 1, 5]) + t * CORNERS)[1],
        0,
        [[NAN, NAN, 0.25], [NAN, NAN, 0], [NAN, NAN, 0]],
    ),
    "tied eigenvalues": (lambda t: dl.eigvalsh(np.diag([1, 1, 5]) + t * E), 0, [NAN, NAN, -0.4]),
    "tie that stays": (lambda t: dl.eigvalsh(t * np.diag([1, 1, 5])), 1, [1, 1, 5]),
    "sum at a tie": (lambda t: np.exp(dl.eigvalsh(t * E)).sum(), 0, 1),
    "tied singular values": (lambda t: dl.svdvals(np.eye(3) + t * E), 0, [NAN] * 3),
    "nuclear norm": (lambda t: dl.svdvals(TURN + t * TURN @ E).sum(), 0, 1),
    "zero singular value": (lambda t: dl.svdvals(np.diag([2, 0]) + t), 0, [1, NAN]),
    "defective": (lambda t: dl.eigvals(np.array([[1, 1], [t, 1]])).real, 0, [NAN, NAN]),
    "logarithm at I": (lambda t: dl.logm_hermitian(np.eye(3) + t * E), 0, E),
    "root of a Jordan block": (
        lambda t: dl.sqrtm(np.array([[4, 1], [0, 4]]) + t * np.eye(2)),
        0,
        [[1 / 4, -1 / 32], [0, 1 / 4]],
    ),
    "root of one rank": (
        lambda t: dl.sqrtm(t * np.outer([1, 2, 2], [1, 2, 2]), hermitian=True),
        1,
        np.outer([1, 2, 2], [1, 2, 2]) / 6,
    ),
    "root that gains rank": (
        lambda t: dl.sqrtm(np.diag([1, 0]) + t * np.eye(2), hermitian=True)[1, 1],
        0,
        NAN,
    ),
    "pinv that gains rank": (lambda t: dl.pinv(np.diag([1, 0]) + t * np.eye(2))[1, 1], 0, NAN),
    "pinv of one rank": (lambda t: dl.pinv(t * np.ones((2, 2))), 1, np.full((2, 2), -0.25)),
    "nnls on its edge": (lambda t: dl.nnls(np.eye(2), np.stack([t, t + 1])).x[0], 0, NAN),
}


@pytest.mark.parametrize("name", POINTS)
def test_a_hard_point(name):
    function, x, expected = POINTS[name]
    np.testing.assert_allclose(dl.jacobian(function)(np.array(x, float)), expected, 0, 1e-14)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(2)),
        (lambda x: (abs(x + 1j * x[::-1]) ** 2).sum(), 4 * np.eye(2)),
        (lambda x: abs(x[0]) + x[1] ** 2, [[NAN, 0], [0, 2]]),
        (lambda x: x[0] * abs(x[0]), [[NAN, 0], [0, 0]]),
        (lambda x: dl.det(np.diag(np.append(x, 3))), [[0, 3], [3, 0]]),
        (lambda x: dl.eigvalsh(np.eye(3) + x[0] * E + x[1] * G)[0], np.full((2, 2), NAN)),
    ],
)
def test_second_derivatives_at_zero(function, expected):
    np.testing.assert_allclose(dl.hessian(function)(np.zeros(2)), expected, 0, 1e-14)


@pytest.mark.parametrize("x", [0, 1e-9, 0.1592, 0.2])
def test_a_value_that_is_computed_as_a_special_case(x):
    check(np.sinc, x)
    check(lambda t: np.gradient([1, 4, 9, 20], KNOTS + t * KNOTS**2), x)
    check(lambda t: np.corrcoef(KNOTS * 0.7, KNOTS * 0.1 + t * KNOTS**2 / 99), x)
    for function, exact in (special.j1, special.jvp), (special.i1, special.ivp):
        np.testing.assert_allclose(dl.jacobian(dl.hessian(function))(x), exact(1, x, 3), 1e-12)


def ogden(deformation):
    stretches = np.sqrt(np.linalg.eigvalsh(deformation.T @ deformation))
    volume = np.prod(stretches)
    return (stretches**1.3).sum() / 1.3 - np.log(volume) + (volume - 1) ** 2


SMOOTH = {
    "sqrtm": dl.sqrtm,
    "sqrtm, hermitian": lambda a: dl.sqrtm(a, hermitian=True),
    "powm_hermitian": lambda a: dl.powm_hermitian(a, -0.7),
    "logm_hermitian": dl.logm_hermitian,
    "expm_hermitian": dl.expm_hermitian,
    "expm": dl.expm,
    "polar": lambda a: dl.polar(TURN @ a),
    "det": dl.det,
    "ogden": ogden,
    "singular values": lambda a: (dl.svdvals(a) ** 3).sum(),
    "generalised": lambda a: np.log(dl.eigvalsh(a, 2 * np.eye(3))).sum(),
}


@pytest.mark.slow
@pytest.mark.parametrize("gap", [0, 1e-14, 1e-10, 1e-7, 1e-4])
@pytest.mark.parametrize("name", SMOOTH)
def test_at_and_near_repeated_eigenvalues(name, gap):
    a = TURN @ np.diag([1, 1 + gap, 2 if gap else 1]) @ TURN.T
    check(lambda t: SMOOTH[name](a + t[0] * E + t[1] * G), [0, 0])


def test_the_top_eigenvector_has_a_hessian_beside_a_tie():
    check(lambda t: dl.eigh(np.diag([1, 1, 5]) + t[0] * E + t[1] * G)[1][:, 2], [0, 0])


def test_the_nearest_rotation_to_a_flat_matrix():
    check(lambda t: dl.polar(np.diag([2, 1, 0]) + t[0] * TURN + t[1] * G, proper=True), [0, 0])


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_the_tangent_of_an_ogden_material(engine):
    @dl.vectorize(signature="(3,3)->(3,3),(3,3,3,3)")
    def material(deformation):
        return dl.jacobian(ogden)(deformation), dl.hessian(ogden)(deformation)

    stack = np.stack([np.eye(3), TURN, np.diag([1.2, 0.9, 0.9]), np.eye(3) + E / 5])
    with on(engine):
        stresses, tangents = material(stack)
    np.testing.assert_allclose(stresses[:2], 0, 0, 1e-14)
    for deformation, stress, tangent in zip(stack, stresses, tangents, strict=True):
        assert_close(stress, differences(ogden)(deformation), 1e-10)
        assert_close(tangent, differences(differences(ogden))(deformation), 1e-7)
