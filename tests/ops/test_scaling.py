"""No threshold is absolute: scaling a matrix only scales its result."""

import numpy as np
import pytest

import distlin as dl
from tests.ops.cases import CASES, SMALL, each
from tests.ops.checks import assert_close, assert_same_bits

ENDS = pytest.mark.parametrize("direction", [1, -1], ids=["up", "down"])


def end_of_range(case, direction):
    return (1e300 if case.eps < 1e-10 else 1e30) ** direction


def scales_simply(case):
    return case.row.degrees and "l2" not in case.options


def assert_agree(case, actual, expected):
    # A scale that is no power of two rounds the input, and the results feel that.
    assert_close(actual, expected, 30 * case.rows * case.columns * case.eps, least_size=1)


@ENDS
@each(CASES, where=scales_simply)
def test_scaling_the_matrix(case, direction):
    scale, inputs = end_of_range(case, direction), case.inputs([3])
    expected = case.run(*inputs)
    for position in case.row.matrix:
        inputs[position] *= scale
    degrees = case.row.degrees[: len(expected)]
    for result, wanted, degree in zip(case.run(*inputs), expected, degrees, strict=True):
        assert_agree(case, result * scale**-degree, wanted)


SOLVERS = ["solve", "solve_triangular", "solve_tridiagonal", "cholesky_solve", "lstsq", "regress"]
SOLVERS += ["solve_banded"]


@ENDS
@each(SMALL, *SOLVERS, "cholesky_grad", "nnls")
def test_scaling_the_right_hand_side(case, direction):
    scale, inputs = end_of_range(case, direction), case.inputs([3])
    expected = case.run(*inputs)
    inputs[len(case.row.matrix)] *= scale
    results = case.run(*inputs)
    assert_agree(case, results[0] / scale, expected[0])
    if case.name == "regress":
        assert_agree(case, results.stderr / scale, expected.stderr)


@ENDS
@each(SMALL, *SOLVERS, where=lambda case: not case.options.keys() & {"l2", "vector", "missing"})
def test_right_hand_sides_of_very_different_sizes(case, direction):
    """Each column or series has its own scale, also when the matrix is shared."""
    scale, b = end_of_range(case, direction), len(case.row.matrix)
    inputs = [*case.inputs([])[:b], case.inputs([2])[b]]
    expected = case.run(*inputs)[0]
    factors = np.array([scale, 1 / scale], case.dtype)
    factors = factors[:, None] if case.name == "regress" else factors
    inputs[b] *= factors
    assert_agree(case, case.run(*inputs)[0] / factors, expected)


@ENDS
@each(SMALL, "cholesky_solve")
def test_a_factor_whose_square_leaves_the_range(case, direction):
    scale, (l, b) = end_of_range(case, direction), case.inputs([3])
    assert_agree(case, case.run(l * scale, b * scale)[0] * scale, case.run(l, b)[0])


@ENDS
@each(SMALL, "lstsq", where=lambda case: "l2" in case.options)
def test_a_penalty_scales_with_the_square_of_the_matrix(case, direction):
    # In single precision, l2 itself is then beyond the dtype's range.
    scale, (a, b) = (1e150 if case.eps < 1e-10 else 1e30) ** direction, case.inputs([3])
    scaled = case.run(a * scale, b * scale, l2=case.options["l2"] * scale**2)
    assert_agree(case, scaled.x, case.run(a, b).x)


@ENDS
@each(SMALL, "regress", where=lambda case: case.options)
def test_weights_scale_only_the_sum_of_squares(case, direction):
    scale, (design, y, weights) = end_of_range(case, direction), case.inputs([3])
    fit, expected = case.run(design, y, weights * scale), case.run(design, y, weights)
    for actual, wanted in zip((fit.coef, fit.stderr, fit.rss / scale), expected, strict=False):
        assert_agree(case, actual, wanted)


@each(SMALL, "inv", "solve", "det", "slogdet", where=lambda case: not case.options)
def test_rows_at_both_ends_of_the_range(case):
    a, *b = case.inputs([3])
    largest = end_of_range(case, 0.5)
    rows = np.geomspace(1 / largest, largest, case.rows).astype(case.dtype)[:, None]
    results = case.run(a * rows, *(array * rows for array in b))
    for result, wanted in zip(results, case.run(a, *b), strict=True):
        if case.name == "slogdet":  # The rows' logarithms cancel, but are each rounded.
            assert_close(result, wanted, 30 * case.rows * case.eps, least_size=np.log(largest))
        else:
            assert_agree(case, result * rows.T if case.name == "inv" else result, wanted)


@pytest.mark.parametrize("diagonal", [[1e300, 1e300, 1e-300], [1e-300, 1e-300, 1e300]])
def test_det_fits_where_a_partial_product_does_not(engine, diagonal):
    np.testing.assert_allclose(dl.det(np.diag(diagonal)), diagonal[0], rtol=1e-15)


def test_det_underflows_to_zero(engine):
    assert_same_bits(dl.det(1e-300 * np.eye(3)), np.float64(0))


def test_rss_alone_may_overflow(engine):
    design, y = np.array([[1.0, 0], [0, 1], [0, 0], [0, 0]]), np.full(4, 1e300)
    for fit in (dl.lstsq(design, y), dl.regress(design, y)):
        assert_close(fit[0], [1e300, 1e300], 1e-15)
        assert fit.rss == np.inf
