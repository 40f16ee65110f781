"""The vector functions against mpmath, and against NumPy at the edges of their ranges."""

import itertools

import mpmath
import numpy as np
import pytest
import scipy.special

from distlin._engines.lanes.language import complexes, elementary, special, trigonometry
from tests.ops.checks import assert_same_bits
from tests.simd.kernels import run_on_lanes

MOST_ULPS = 3
MOST_ULPS_OF_SPECIAL = 5
RANDOM = np.random.default_rng(0)
COUNT = 300


def sizes(low, high):
    return 10.0 ** RANDOM.uniform(low, high, COUNT)


def signed(low, high):
    return sizes(low, high) * RANDOM.choice([-1, 1], COUNT)


def joined(*parts):
    return np.concatenate(parts)


ANY_SIZE = joined(signed(-323, 308), signed(-2, 2))
POSITIVE = joined(abs(ANY_SIZE), 1 + signed(-15, -1))
EXPONENTS = joined(signed(-20, 0), signed(-1, 2.85), RANDOM.uniform(-745, -700, COUNT))
BELOW_ONE = joined(signed(-20, 0), RANDOM.uniform(-1, 1, COUNT), 1 - sizes(-15, -1))
# No float is nearer to a multiple of π/2 than the first.
HARDEST = [6381956970095103 * 2.0**797, 1e22, np.finfo(float).max]
ANGLES = joined(
    HARDEST, ANY_SIZE, signed(2, 7), np.pi / 2 * RANDOM.integers(-600_000, 600_000, COUNT)
)
BASES = joined(sizes(-300, 300), sizes(-1, 1), 1 + signed(-12, -1))

# The reference, and then the arguments.
FUNCTIONS = {
    "exp": (mpmath.exp, EXPONENTS),
    "expm1": (mpmath.expm1, EXPONENTS),
    "log": (mpmath.log, POSITIVE),
    "log2": (lambda x: mpmath.log(x, 2), POSITIVE),
    "log10": (mpmath.log10, POSITIVE),
    "log1p": (mpmath.log1p, joined(POSITIVE, -abs(BELOW_ONE))),
    "cbrt": (lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), ANY_SIZE),
    "sinh": (mpmath.sinh, EXPONENTS.clip(-710)),
    "cosh": (mpmath.cosh, EXPONENTS.clip(-710)),
    "tanh": (mpmath.tanh, EXPONENTS),
    "arcsinh": (mpmath.asinh, ANY_SIZE),
    "arccosh": (mpmath.acosh, 1 + POSITIVE),
    "arctanh": (mpmath.atanh, BELOW_ONE),
    "sin": (mpmath.sin, ANGLES),
    "cos": (mpmath.cos, ANGLES),
    "tan": (mpmath.tan, ANGLES),
    "arcsin": (mpmath.asin, BELOW_ONE),
    "arccos": (mpmath.acos, BELOW_ONE),
    "arctan": (mpmath.atan, ANY_SIZE),
    "arctan2": (mpmath.atan2, ANY_SIZE, ANY_SIZE * joined(signed(-1, 0), signed(-3, 3))),
    "hypot": (mpmath.hypot, ANY_SIZE, ANY_SIZE * joined(signed(-1, 0), signed(-3, 3))),
    "power": (mpmath.power, BASES, signed(-3, 2.84).repeat(3) / np.log(BASES)),
}
BELLS = joined(signed(-300, 0), RANDOM.uniform(-4, 4, COUNT), RANDOM.uniform(-27, 27, COUNT))
ORDERS = joined(signed(-300, 300), RANDOM.uniform(-20, 20, 2 * COUNT))
SPECIAL = {
    "erf": (mpmath.erf, BELLS),
    "erfc": (mpmath.erfc, BELLS),
    "ndtr": (mpmath.ncdf, 1.4 * BELLS),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), EXPONENTS),
    "gammaln": (mpmath.loggamma, joined(abs(ORDERS), 1 + signed(-15, 0), 2 + signed(-15, 0))),
    "i0e": (lambda x: mpmath.besseli(0, x) / mpmath.exp(abs(x)), ORDERS),
    "i1e": (lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), ORDERS),
}


def on_lanes(name, *arguments):
    function = (vars(complexes) | vars(elementary) | vars(trigonometry) | vars(special))[name]
    return run_on_lanes(lambda *tiles: function(*(tile[0] for tile in tiles)), arguments)


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS | SPECIAL)
def test_within_a_few_ulp(name):
    reference, *arguments = (FUNCTIONS | SPECIAL)[name]
    most = MOST_ULPS_OF_SPECIAL if name in SPECIAL else MOST_ULPS
    found = on_lanes(name, *arguments)
    with mpmath.workprec(120):
        for value, *point in zip(found, *arguments, strict=True):
            exact = reference(*map(mpmath.mpf, point))
            assert abs(value - exact) / np.spacing(abs(float(exact))) <= most, point


def test_gammaln_of_negative_numbers():
    """It has zeros between the poles, so there its error is measured against 1."""
    x = -joined(sizes(-300, 15), RANDOM.uniform(0, 20, COUNT), 3 + signed(-15, -1))
    with mpmath.workprec(120):
        exact = [mpmath.loggamma(a).real if a % 1 else np.inf for a in x]
    most = 2 * MOST_ULPS_OF_SPECIAL * np.finfo(float).eps
    np.testing.assert_allclose(on_lanes("gammaln", x), np.array(exact, float), most, most)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", SPECIAL)
def test_edges_are_as_in_scipy(name, dtype):
    limits = np.finfo(dtype)
    edges = np.array([0, 1, 2, 8, 10, 40, 800, limits.tiny, limits.max, np.inf, np.nan], dtype)
    edges = joined(edges, -edges)
    found, expected = on_lanes(name, edges), getattr(scipy.special, name)(edges)
    np.testing.assert_allclose(found, expected, 100 * limits.eps, limits.smallest_subnormal)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_edges_are_as_in_numpy(name, dtype):
    limits = np.finfo(dtype)
    extremes = [limits.smallest_subnormal, limits.tiny, limits.max, np.inf]
    edges = np.array([0, 0.5, 1, 2, 3, 88, 89, 104, 709, 710, 746, 2.0**53, *extremes], dtype)
    edges = [*edges, *-edges, dtype("nan")]
    ufunc = getattr(np, name)
    arguments = np.array(list(itertools.product(edges, repeat=ufunc.nin)), dtype).T
    found = on_lanes(name, *arguments)
    with np.errstate(all="ignore"):
        expected = ufunc(*arguments.astype(float)).astype(dtype)
    close = {"rtol": MOST_ULPS * limits.eps, "atol": limits.smallest_subnormal}
    np.testing.assert_allclose(found, expected, **close)
    is_number = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_fmod_is_exact(dtype):
    limits, random = np.finfo(dtype), np.random.default_rng(1)
    edges = np.array([0, 0.1, 1, 3, limits.smallest_subnormal, limits.max, np.inf, np.nan], dtype)
    any_bits = np.frombuffer(random.bytes(80_000), dtype).reshape(2, -1)
    near_multiples = np.array([np.arange(1000) * 0.1, np.full(1000, 0.1)], dtype)
    pairs = np.array(list(itertools.product([*edges, *-edges], repeat=2))).T
    arguments = np.hstack([any_bits, near_multiples, pairs])
    with np.errstate(all="ignore"):
        assert_same_bits(on_lanes("fmod", *arguments), np.fmod(*arguments))


def test_results_that_a_float_can_hold_are_exact():
    k = np.arange(23.0)
    np.testing.assert_array_equal(on_lanes("log10", np.array([10**i for i in range(23)], float)), k)
    np.testing.assert_array_equal(on_lanes("log2", np.ldexp(1.0, np.arange(23) * -47)), -47 * k)
    np.testing.assert_array_equal(on_lanes("cbrt", k * k * k), k)
    np.testing.assert_array_equal(on_lanes("hypot", 3 * k, 4 * k), 5 * k)
    bases, exponents = np.array(list(itertools.product(range(-12, 13), range(12)))).T
    found = on_lanes("power", bases.astype(float), exponents.astype(float))
    np.testing.assert_array_equal(found, bases**exponents)
