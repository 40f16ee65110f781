"""What is only rounding noise counts as zero, and what is small but real does not."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import distlin as dl
from distlin import Status
from tests.ops.checks import assert_same_bits
from tests.ops.matrices import Draw

PRECISIONS = pytest.mark.parametrize("dtype", ["float32", "float64"])


def status_of(function, *inputs, **options):
    return function(*inputs, return_status=True, **options).status


def complete_graph(n):
    """Its Laplacian, whose rows sum to exactly zero."""
    return n * np.eye(n) - 1


def random_graphs(count, n):
    weights = np.triu(np.random.default_rng(n).integers(0, 5, (count, n, n)), 1)
    weights += weights.mT
    return weights.sum(axis=-1)[..., None] * np.eye(n) - weights


def in_corner(a, side):
    """The matrix after an identity, so that one compiled shape serves every size."""
    padded = np.eye(side)
    padded[-len(a) :, -len(a) :] = a
    return padded


@PRECISIONS
def test_laplacians_of_every_size_are_singular(engine, dtype):
    a = np.stack([*(in_corner(complete_graph(n), 64) for n in range(2, 65)), np.eye(64)])
    a = np.concatenate([random_graphs(20, 64), a]).astype(dtype)
    assert_array_equal(status_of(dl.inv, a), [Status.SINGULAR] * 83 + [Status.OK])


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_laplacians_on_lapack_in_their_own_shapes(lapack, dtype):
    for n in [*range(2, 65), 100, 300]:
        a = (complete_graph(n) * (1 + 2j if dtype == "complex128" else 1)).astype(dtype)
        assert status_of(dl.inv, a) == status_of(dl.solve, a, a[0]) == Status.SINGULAR, n


def test_a_complex_laplacian(engine):
    phases = np.exp(1j * np.arange(32))
    a = random_graphs(200, 32) * phases * (1 + 2j)
    a[1] += 1e-10 * np.diag(phases)
    assert_array_equal(status_of(dl.inv, a) == Status.OK, np.arange(200) == 1)


def test_normal_equations_that_are_a_laplacian(engine):
    """The design has a row for each edge of a complete graph, or of one with weights."""
    first, second = np.triu_indices(24, 1)
    edges = np.eye(24)[first] - np.eye(24)[second]
    a = edges * np.random.default_rng(0).uniform(1, 2, (200, len(edges), 1))
    a[0], a[1] = edges, edges + np.eye(*edges.shape)
    status = status_of(dl.lstsq, a, np.ones(len(edges)), fast=True)
    assert_array_equal(status, np.where(np.arange(200) == 1, Status.OK, Status.SINGULAR))


@PRECISIONS
def test_long_tridiagonal_laplacians_are_singular(engine, dtype):
    """Diffusion between insulated ends, whose rows sum to zero up to rounding."""
    w = np.random.default_rng(0).uniform(1, 2, (200, 999)).astype(dtype)
    diag, b = np.pad(w, [(0, 0), (1, 0)]) + np.pad(w, [(0, 0), (0, 1)]), np.ones(1000, dtype)
    assert np.all(status_of(dl.solve_tridiagonal, -w, diag, -w, b) == Status.SINGULAR)
    diag[:, 0] += 1  # One end is held at a fixed value.
    assert not status_of(dl.solve_tridiagonal, -w, diag, -w, b).any()


@PRECISIONS
def test_long_banded_laplacians_are_singular(engine, dtype):
    w = np.pad(np.random.default_rng(0).uniform(1, 2, (200, 999)).astype(dtype), [(0, 0), (1, 1)])
    ab, b = np.stack([-w[:, :-1], w[:, :-1] + w[:, 1:], -w[:, 1:]], axis=1), np.ones(1000, dtype)
    assert np.all(status_of(dl.solve_banded, (1, 1), ab, b) == Status.SINGULAR)
    ab[:, 1, 0] += 1
    assert not status_of(dl.solve_banded, (1, 1), ab, b).any()


@pytest.mark.slow
@pytest.mark.parametrize(("n", "dtype"), [(3, "float64"), (7, "complex128"), (17, "float32")])
def test_covariances_of_too_few_samples_are_singular_in_any_units(engine, n, dtype):
    """Small integers make them exactly singular. Adding the identity makes them sound."""
    rng = np.random.default_rng(n)
    real, imag = rng.integers(-9, 10, (2, 3000, n, n - 1))
    x = real + 1j * imag if dtype == "complex128" else real
    units = 2.0 ** rng.integers(-20, 20, (3000, n, 1))
    for added, is_sound in ((0, False), (np.eye(n), True)):
        plain = (x @ x.conj().mT + added).astype(dtype)
        b = (plain * units * units.mT).astype(dtype)
        expected = Status.OK if is_sound else Status.NOT_POSITIVE_DEFINITE
        assert_array_equal(status_of(dl.eigvalsh, b, b), expected)
        assert_array_equal(status_of(dl.eigh, b, b), expected)
        inverted = np.mean(status_of(dl.inv, plain) == Status.OK)
        assert inverted == 1 if is_sound else inverted < 0.001  # Pivots alone can miss a few.
    status = status_of(dl.lstsq, (x @ x.conj().mT).astype(dtype), np.ones(n, dtype), fast=True)
    assert_array_equal(status, Status.SINGULAR)


def ill_conditioned(n, condition):
    """Matrices of about this condition, in which the small part lies in different ways."""
    draw, small = Draw([10], n, n, "float64"), 1 / condition
    spectra = np.geomspace(1, small, n), np.where(np.arange(n), 1, small)
    makers = draw.with_singular_values, draw.with_eigenvalues
    special = complete_graph(n) / n + small * np.eye(n), in_corner([[1, 1], [1, 1 + 4 * small]], n)
    return np.concatenate([*(make(values) for values in spectra for make in makers), special])


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "condition"), [("float64", 1e12), ("float32", 1e5)])
def test_ill_conditioned_matrices_are_not_singular(engine, dtype, condition):
    for n in (3, 64, *[200] * (engine == "lapack")):
        assert not status_of(dl.inv, ill_conditioned(n, condition).astype(dtype)).any()


def test_the_second_test_does_not_depend_on_units_or_neighbours(engine):
    regular = complete_graph(64) + 5e-13 * np.eye(64)  # Its last pivot needs that test, and passes.
    units = 2.0 ** np.random.default_rng(0).integers(-100, 100, 64)
    a = np.stack([complete_graph(64), regular])
    results = dl.inv(np.concatenate([a, a * units[:, None]]), return_status=True)
    assert_array_equal(results.status, [Status.SINGULAR, Status.OK] * 2)
    assert_same_bits(results.result[1], dl.inv(regular))


def trend_design(m, dtype):
    return np.stack([np.ones(m), np.arange(m)], axis=-1).astype(dtype)


@PRECISIONS
@pytest.mark.parametrize(("m", "gaps"), [(4, False), (4, True), (100, False), (384, False)])
def test_a_constant_series_has_no_significant_trend(engine, dtype, m, gaps):
    y = np.repeat(270 + 0.05 * np.arange(200.0)[:, None], m, axis=1).astype(dtype)
    weights = [np.linspace(1, 3, m, dtype=dtype)] * gaps
    if gaps:
        y[::2, 1] = np.nan
    fit = dl.regress(trend_design(m, dtype), y, *weights, missing="omit" if gaps else "error")
    assert np.all(np.abs(fit.coef[:, 1]) < fit.stderr[:, 1])
    assert_allclose(fit.coef[:, 0], y[:, 0], rtol=100 * np.finfo(dtype).eps)
    assert np.all(fit.stderr[:, 0] < 300 * np.finfo(dtype).eps * y[:, 0])


def test_an_exact_fit_tells_real_terms_from_noise(engine):
    design, y = trend_design(100, "float64"), 270 + 1e-12 * np.arange(100)
    fit = dl.regress(design, np.stack([y, np.zeros(100)]))
    assert fit.coef[0, 1] > 2 * fit.stderr[0, 1] > 0
    assert not fit.coef[1].any()
    assert not fit.stderr[1].any()


@pytest.mark.parametrize(("dtype", "deviation"), [("float64", 1e-10), ("float32", 1e-2)])
def test_small_real_noise_keeps_its_textbook_stderr(engine, dtype, deviation):
    y = np.random.default_rng(0).normal(270, deviation, (20, 100)).astype(dtype)
    design = trend_design(100, "float64")
    rss = np.linalg.lstsq(design, (y - 270).T.astype(float))[1]
    expected = np.sqrt(rss / 98 / (100 * np.var(design[:, 1])))
    assert_allclose(dl.regress(design.astype(dtype), y).stderr[:, 1], expected, rtol=0.01)


@pytest.mark.parametrize("lazy", [False, True])
def test_logm_names_rcond_where_it_is_the_cause(engine, lazy):
    values = np.float32([1, 1e-3, 1e-6])
    with pytest.raises(dl.MatrixError, match=r"no solution.*pass a smaller rcond"):
        np.asarray(dl.logm_hermitian(da.diag(values) if lazy else np.diag(values)))
    logarithm = dl.logm_hermitian(np.diag(values), rcond=1e-7)
    assert_allclose(logarithm, np.diag(np.log(values)), rtol=1e-6)
