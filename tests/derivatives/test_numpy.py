"""Derivatives through NumPy's functions, SciPy's special ones, and loops."""

import numpy as np
import pytest
from scipy import special

import distlin as dl
from distlin._trace import program
from distlin._trace.derivatives import partials, primitives, ufuncs
from distlin._trace.derivatives.special import PARTIALS as SPECIAL
from tests.derivatives.differences import assert_close, check, differences
from tests.vectorize.comparing import ENGINES, on
from tests.vectorize.expressions import LINES, as_function, inputs


def takes(ufunc, kind):
    """Whether it has a loop from such floats to floats."""
    return any(loop[0] == kind and loop[-2] == ">" and loop[-1] in "dD" for loop in ufunc.types)


NUMPYS = {
    ufunc
    for ufunc in vars(np).values()
    if isinstance(ufunc, np.ufunc) and not ufunc.signature and takes(ufunc, "d")
}


def test_every_primitive_and_ufunc_has_a_rule():
    walked = {program.Elementwise, program.Operate, program.Scan, program.Iterate}
    # The passes make the first two, after derivatives. The others take no float, or give none.
    needless = {program.View, program.Compiled, program.Constant, program.Check}
    assert set(program.Primitive.__subclasses__()) == {*primitives.RULES, *walked, *needless}
    assert {*partials.PARTIALS, *ufuncs.OWN_RULES} == NUMPYS


@pytest.mark.parametrize("ufunc", sorted([*NUMPYS, *SPECIAL], key=str), ids=lambda u: u.__name__)
def test_a_ufunc(ufunc):
    if ufunc is np.ldexp:
        return check(lambda x: np.ldexp(x, [3, -2]), [0.3, 0.7])
    is_moved = [bool(rule) for rule in SPECIAL.get(ufunc, [True] * ufunc.nin)]
    points = np.array([[0.3, 0.8, -0.6, 1.7, 0.04], [0.7, 0.27, 0.35, 0.45, 1.3], [0.5] * 5])

    def function(t, turn=0):
        return ufunc(
            *(
                points[i] + t[i] + turn if moves else abs(points[i])
                for i, moves in enumerate(is_moved)
            )
        )

    check(function, [0.0] * ufunc.nin, step=2e-4)
    if takes(ufunc, "D") and all(is_moved):
        check(lambda t: function(t, 0.4j + 0.5j * t[0]), [0.0] * ufunc.nin)
    return None


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("family", LINES)
def test_every_traced_function(family, dtype):
    *floats, k = (array[1] for array in inputs(dtype))
    ways = [array[3] / 3 for array in inputs(dtype, seed=1)[:4]]
    for line in LINES[family]:
        function = as_function(line)

        def moved(t, function=function):
            return function(*(x + t * way for x, way in zip(floats, ways, strict=True)), k)[0]

        try:
            (expected,) = differences(moved, 1e-4)(0)
        except (TypeError, ValueError):  # NumPy takes no complex numbers here.
            assert dtype == "complex128"
            continue
        if "32" not in line and "64" not in line and "float16" not in line:
            found, has_value = dl.jacobian(moved)(0.0), np.isfinite(expected)
            assert_close(found[has_value], expected[has_value], 1e-8, line)


def decay(x):
    def step(state, time):
        amount, total = state
        return (amount - x[0] * amount * time + x[1], total + 1), amount * np.sin(time * x[2])

    (last, _), history = dl.scan(step, (x[2], 0), np.linspace(0, 1, 6))
    return last, history


def smoothed(x):
    return dl.scan(lambda mean, value: ((mean + value**2) / 2,) * 2, 0.0, x)[1]


def shifted(x):
    """A tangent reaches one more entry at each step."""
    start = np.concatenate([x[:1], np.ones(7)])
    return dl.scan(lambda s, _: (np.sin(np.roll(s, 1)) + s * x[1], None), start, np.arange(7))[0]


def cube_roots(x):
    def step(root):
        return root - (root - x / root**2) / 3, np.all(abs(root**3 - x) < 1e-14)

    return dl.iterate(step, np.ones_like(x), max_steps=50)


def nested(x):
    return dl.scan(lambda c, _: (cube_roots(c + x), c.sum()), x, np.arange(3))


def with_derivative_inside(x):
    return dl.scan(lambda c, _: (c - dl.jacobian(lambda z: np.cos(z * x).sum())(c), None), x, x)[0]


def solving(x):
    matrix = np.diag(x) + 0.1
    return dl.scan(lambda v, _: (np.linalg.solve(matrix, v + 0j * x), v), x + 1j, np.arange(3))


@pytest.mark.parametrize(
    "function", [decay, smoothed, shifted, cube_roots, nested, with_derivative_inside, solving]
)
def test_loops(function):
    check(function, [0.7, 0.5, 1.2], order=1 if function is with_derivative_inside else 2)


def test_transforms_convolutions_and_writes_at_traced_places():
    def function(x):
        k, table = np.argsort(x) // 2, np.outer(x, [1, x[0]])
        table[k] = x[:, None] ** 2
        np.add.at(table, k, np.sin(x[1]))
        spectrum = np.fft.rfft(x, 6) * np.fft.ifft(x * x)
        return table, np.bincount(k, x, 3), np.fft.irfft(spectrum), np.convolve(x, x[:2] ** 2)

    check(function, [0.7, 0.5, 1.2, -0.3], order=2)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_inside_a_vectorized_function(engine, dtype):
    @dl.vectorize(signature="(n),()->(n,n),(n,n)")
    def slopes(x, scale):
        def energy(weight, z):
            return weight * np.exp(z @ z)

        return dl.jacobian(cube_roots if dtype == "float64" else np.cbrt)(x), dl.hessian(
            energy, argnum=1
        )(scale, x)

    x = np.random.default_rng(0).uniform(0.2, 1, (9, 3)).astype(dtype)
    with on(engine):
        first, second = slopes(x, np.full(9, 2, dtype))
    outer = x[:, :, None] * x[:, None]
    assert first.dtype == second.dtype == dtype
    rtol = 100 * np.finfo(dtype).eps
    np.testing.assert_allclose(first, np.eye(3) * x[:, None] ** (-2 / 3) / 3, rtol)
    expected = 2 * np.exp((x * x).sum(1))[:, None, None] * (2 * np.eye(3) + 4 * outer)
    np.testing.assert_allclose(second, expected, rtol)


def test_the_layout_of_results():
    found = dl.jacobian(lambda a: {"twice": 2 * a[0], "count": a.size})(np.ones((2, 3), int))
    np.testing.assert_array_equal(found["twice"], 2 * np.eye(6)[:3].reshape(3, 2, 3))
    np.testing.assert_array_equal(found["count"], np.zeros((2, 3)))
    assert dl.jacobian(dl.hessian(lambda x: x**5))(2) == 60 * 4
    assert dl.jacobian(lambda x, power: x**power)(3.0, power=2) == 6
    assert dl.jacobian(np.sum)(np.zeros(0)).shape == (0,)


def test_an_inner_derivative_does_not_see_the_outer_one():
    assert dl.jacobian(lambda x: x * dl.jacobian(lambda y: x + y)(x))(1.0) == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: dl.jacobian(np.sin)(1j), "needs to be real"),
        (lambda: dl.jacobian(np.sin, 1)(1.0), "argnum is 1, but the call has 1"),
        (lambda: dl.jacobian(np.sin, (0, 1)), "one integer"),
        (lambda: dl.jacobian(3), "needs to be a function"),
        (lambda: dl.jacobian(lambda x: None)(1.0), "returned None"),
        (lambda: dl.jacobian(lambda v: special.jv(v, 2.0))(1.0), "jv by its argument 1"),
        (lambda: dl.jacobian(lambda x: x if x > 0 else -x)(1.0), "np.where"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(TypeError, match=message):
        call()


def test_a_failure_on_plain_values_raises():
    with pytest.raises(dl.MatrixError, match="SINGULAR"):
        dl.jacobian(np.linalg.inv)(np.ones((2, 2)))
