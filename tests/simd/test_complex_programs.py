"""Vectorized functions of complex numbers, compiled to lanes, against NumPy on each matrix."""

import itertools

import dask
import numpy as np
import pytest

import distlin as dl

RANDOM = np.random.default_rng(0)
ON_AXES = [0.0, -0.0, 0.5, -0.5, 3.0, -3.0]
FUNCTIONS = """sqrt exp expm1 log log2 log10 log1p sin cos tan sinh cosh tanh arcsin arccos arctan
    arcsinh arctanh sign reciprocal square absolute angle conjugate rint""".split()  # noqa: SIM905


@pytest.fixture(autouse=True)
def on_simd():
    with dask.config.set({"distlin.engine": "simd"}):
        yield


def normal(*shape):
    return RANDOM.normal(size=shape) + 1j * RANDOM.normal(size=shape)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
def test_functions_and_their_branch_cuts(dtype):
    cuts = [complex(*parts) for parts in itertools.product(ON_AXES, repeat=2) if any(parts)]
    z = np.concatenate([cuts, normal(500) * 10 ** RANDOM.uniform(-6, 1.2, 500)]).astype(dtype)
    every = dl.vectorize(
        lambda z: np.stack([getattr(np, name)(z) for name in FUNCTIONS]), signature="()->(k)"
    )
    for name, found in zip(FUNCTIONS, every(z).T, strict=True):
        expected = getattr(np, name)(z.astype(np.clongdouble))
        # NumPy's own log1p rounds 1 + z.
        slack = np.finfo(np.longdouble).eps * (name == "log1p")
        np.testing.assert_allclose(found, expected, 6 * np.finfo(dtype).eps, slack, err_msg=name)


def test_extreme_sizes_neither_overflow_nor_vanish():
    z = normal(200) * 10 ** RANDOM.uniform(-307, 307, 200)

    def extremes(z):
        return np.stack([np.sqrt(z), np.log(z), np.sign(z), abs(z), 1 / z, z / z.conj()])

    found = dl.vectorize(extremes, signature="()->(k)")(z)
    np.testing.assert_allclose(found, extremes(z).T, rtol=2e-15)


def test_zero_and_infinity_as_divisors_and_bases():
    def edges(z):
        return np.stack([(1 + 2j) / z, z ** (1.5 + 0j), np.sqrt(z)])

    z = np.array([0, 1j, 2])
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(dl.vectorize(edges, signature="()->(k)")(z), edges(z).T, 1e-15)
    assert dl.vectorize(lambda z: 1j / z, signature="()->()")(np.array([np.inf + 0j])) == 0


def mixed(a, x):
    w, v = np.linalg.eigh(a @ a.conj().T)
    y = np.linalg.solve(a + 9 * np.eye(len(x)), x.real.astype(np.float32))
    y = y[np.argsort(abs(x))].cumsum()
    y = np.where(x.imag > 0, y, np.max(x) * y.prod()) + (v * w) @ v.conj().T @ x
    _, sums = dl.scan(lambda total, z: (total * 0.5j + z,) * 2, 0, y)
    small = dl.iterate(lambda z: (z / (1 + 1j), abs(z) < 1), y.sum(), max_steps=99)
    return sums + np.argmin(x) * (x != 0), small


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 9])
def test_a_program_of_every_kind_of_step(n):
    a, x, signature = normal(21, n, n), normal(21, n), "(n,n),(n)->(n),()"
    found = dl.vectorize(mixed, signature=signature)(a, x)
    for ours, theirs in zip(found, np.vectorize(mixed, signature=signature)(a, x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-11)


def test_a_failed_operation_is_blank_in_both_parts():
    inverse = dl.vectorize(lambda a: dl.inv(a, on_error="nan"), signature="(n,n)->(n,n)")
    found = inverse(np.array([[[1j]], [[0]]]))[:, 0, 0]
    np.testing.assert_array_equal([found.real, found.imag], [[0, np.nan], [-1, np.nan]])
