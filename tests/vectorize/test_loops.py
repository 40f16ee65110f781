"""`scan`, `iterate` and `require`, and the status of a matrix."""

from collections import namedtuple

import numpy as np
import pytest

import distlin as dl
from distlin import Status
from tests.vectorize.comparing import ENGINES, check, on, positive_definite

RNG = np.random.default_rng(0)
SERIES = RNG.normal(size=(11, 7))


def test_scan_on_plain_values_is_a_loop():
    start = np.zeros(2)

    def step(total, pair):
        total += pair
        return total, (total, {"product": pair[0] * pair[1]})

    last, (totals, more) = dl.scan(step, start, (np.arange(4), np.ones(4)))
    assert last.tolist() == [6, 4]
    assert totals.tolist() == [[0, 1], [1, 2], [3, 3], [6, 4]]
    assert more["product"].tolist() == [0, 1, 2, 3]
    assert not start.any()


def test_iterate_and_require_on_plain_values():
    def halve(x):
        return x / 2, x < 1

    assert dl.iterate(halve, 8.0, max_steps=5) == 0.25
    with pytest.raises(dl.MatrixError, match=r"iterate: .*NO_CONVERGENCE.* 4 steps"):
        dl.iterate(halve, 8.0, max_steps=4)
    dl.require(np.ones(3) > 0)
    with pytest.raises(dl.MatrixError) as caught:
        dl.require(np.arange(3) > 0, Status.SINGULAR)
    assert caught.value.status == Status.SINGULAR


def test_a_count_of_steps_can_be_compared_with_a_python_integer():
    def halved_thrice(z):
        return dl.iterate(lambda s: ((s[0] / 2, s[1] + 1), s[1] == 2), (z, 0), max_steps=9)[0]

    check(halved_thrice, SERIES)


def test_scans_nest_and_see_outer_values():
    State = namedtuple("State", "level swap")

    def smooth(z):
        gain = 1 / (2 + z[0] ** 2)

        def step(state, pair):
            x, weight = pair
            total, _ = dl.scan(lambda t, y: (t + gain * x * y, None), 0, z)
            level = state.level + gain * (x - state.level) + weight * total
            return State(level, {"b": state.swap["a"], "a": state.swap["b"]}), (level, x > 0)

        state, (levels, signs) = dl.scan(step, State(0.0, {"a": z[1], "b": z[2]}), (z, np.ones(7)))
        return levels, signs, state.swap["a"]

    check(smooth, SERIES)


def test_a_carry_takes_the_dtype_that_the_step_gives_it():
    def running_mean(z):
        def step(carry, x):
            mean, count = carry
            return (mean + (x - mean) / (count + 1), count + 1), None

        return dl.scan(step, (0.0, 0), z)[0]

    check(running_mean, SERIES.astype(np.float32))
    mean, count = dl.vectorize(running_mean, signature="(t)->(),()")(SERIES.astype(np.float32))
    assert (mean.dtype, count.dtype) == (np.float32, np.int64)
    np.testing.assert_allclose(mean, SERIES.mean(axis=1), atol=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_scan_of_nothing_keeps_its_carry(engine):
    def function(z):
        return dl.scan(lambda total, x: (total + x, x), z[0], z[:0])

    with on(engine):
        last, ys = dl.vectorize(function, signature="(t)->(),(k)")(SERIES)
    assert np.array_equal(last, SERIES[:, 0])
    assert ys.shape == (11, 0)


def newton_root(x):
    def step(state):
        root, count = state
        dl.require(count <= x, Status.SINGULAR)  # A later step would fail those that are done.
        new = (root + x / root) / 2
        return (new, count + 1), abs(new - root) < 1e-3 * root

    return dl.iterate(step, (1.0, 0), max_steps=9)


def test_each_matrix_iterates_by_itself():
    statuses = check(newton_root, np.array([1, 4, 1e3, 1e9, 1.5, 9, 1, 1e30, 100, 1, 30.0]))
    assert set(statuses) == {Status.OK, Status.SINGULAR, Status.NO_CONVERGENCE}


def test_the_first_failure_counts_and_blanks_every_output():
    def function(a):
        dl.require(a[0, 0] != 7, Status.TOO_FEW_OBSERVATIONS)
        dl.inv(a)  # Its result is not used.
        factor = dl.cholesky(a)
        dl.scan(lambda _, x: (dl.require(x != 2, Status.OVERFLOW), None), None, a[1])
        return factor, a[0, 0] > 0, np.argmax(a), (a > 0).astype(np.uint8)

    stack = np.array([[[7, 0], [0, 0]], [[1, 1], [1, 1]], [[1, 2], [2, 1]], [[2, 0], [0, 2.0]]])
    statuses = check(function, np.concatenate([stack, [np.eye(2), np.eye(2) * np.nan]]))
    assert [Status(code).name for code in statuses] == [
        *("TOO_FEW_OBSERVATIONS", "SINGULAR", "NOT_POSITIVE_DEFINITE", "OVERFLOW"),
        *("OK", "NON_FINITE_INPUT"),
    ]
    with pytest.raises(dl.MatrixError, match=r"function: the matrix at index \(0,\) is singular"):
        dl.vectorize(function, signature="(n,n)->(n,n),(),(),(n,n)")(stack[1:])


def test_arithmetic_lets_nan_through_and_an_operation_can_fall_back():
    def function(a):
        factor, status = dl.cholesky(np.where(np.isnan(a), 0, a), return_status=True)
        return np.where(status == Status.OK, factor, np.eye(2)), np.log(a), status

    stack = np.array([[[4, np.nan], [0, 9]], [[-1, 0], [0, 1]]])
    assert not check(function, stack).any()


@pytest.mark.parametrize("engine", ENGINES)
def test_an_index_out_of_range_fails_its_matrix(engine):
    with on(engine):
        pick = dl.vectorize(lambda v, i: v[i], signature="(n),()->()")
        picked, status = pick([1.0, 2, 3], [-3, 2, 3, -4, 2**62], return_status=True)
    np.testing.assert_array_equal(picked, [1, 3, np.nan, np.nan, np.nan])
    assert list(status) == [0, 0, *[Status.NO_SOLUTION] * 3]


def test_vectorized_functions_call_each_other():
    root = dl.vectorize(newton_root, signature="()->(),()")

    @dl.vectorize(signature="(n,n),(n)->()")
    def distance(a, x):
        x *= 2
        return dl.scan(lambda total, y: (total + y * y, None), 0, dl.solve(a, x))[0]

    def function(a, x):
        roots, _, statuses = root(x, return_status=True)
        lenient = distance(a - a[0, 0], x, on_error="nan")
        return roots, statuses, lenient, distance(a, np.stack([x, -x])), root(x[0])[1], x

    x = np.array([[1, 1e9], [4, 1.5], [1e9, 1], [9, 100]])
    a = positive_definite(4, 2)
    a[1] = [[1, 1], [1, 2]]
    assert list(check(function, a, x)) == [0, 0, Status.NO_CONVERGENCE, 0]


@pytest.mark.parametrize("first", [np.nan, 0.5, 1j, 300, -1, True, np.float32(0.25)])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_the_first_carry_loses_nothing(first, dtype):
    def differences(z):
        last, steps = dl.scan(lambda before, x: (x, x - before), first, z)
        return last, steps, dl.scan(lambda before, x: (x, before), first, z[:1])[1]

    z = (9 * SERIES).astype(dtype)
    check(differences, z)
    steps = dl.vectorize(lambda z: differences(z)[1], signature="(t)->(t)")(z)
    np.testing.assert_array_equal(steps, np.hstack([z[:, :1] - first, np.diff(z)]))


@pytest.mark.parametrize(
    "step", [lambda c, x: ((c + x) / 2, c), lambda c, x: (np.full_like(c, x / 3) + 0.5, c)]
)
def test_a_first_integer_computes_as_one_though_floats_follow(step):
    check(lambda z: dl.scan(step, 200, z), np.array([[100, 101, 7]], np.uint8), engines=["lapack"])


def test_the_first_state_loses_nothing_and_may_be_the_last():
    def function(k):
        def step(state):
            before, _, count = state
            dl.require((count == 0) | (k[1] > 0), Status.SINGULAR)
            return (k[0], before * 2, count + 1), count >= k[1]

        return dl.iterate(step, (0.75, 0, 0), max_steps=3)[1] * 1.0

    k = np.array([[5, 0], [5, 1], [7, 2], [7, 3]])
    assert list(check(function, k)) == [0, 0, 0, Status.NO_CONVERGENCE]


def test_a_counter_is_a_python_integer():
    def function(z):
        def step(i, v):
            return i + 1, (v < i, v == i, (i > 2) + (i > 1))

        return dl.scan(step, -2, z)[1]

    check(function, np.random.default_rng(1).integers(0, 256, (3, 300), np.uint8))
    doubled = dl.vectorize(
        lambda z: dl.scan(lambda n, _: (2 * n, None), 1, z)[0], signature="(t)->()"
    )
    assert doubled(np.zeros(62)) == 2**62
    assert doubled(np.zeros(63), return_status=True).status == Status.OVERFLOW


@pytest.mark.parametrize("first", [True, False, np.True_])
@pytest.mark.parametrize(
    "step",
    [
        lambda flag, x: (flag, x * (flag + flag)),
        lambda flag, x: (x > 0, x * (flag + flag)),
        lambda flag, x: (True, x * (flag + True)),
        lambda flag, x: (flag | (x > 0), x * (flag * 0.5)),
        lambda flag, x: (flag + flag, x * flag),
        lambda flag, x: (~flag, x * ~flag),
    ],
)
def test_a_carried_bool_computes_alike_on_plain_and_traced_values(first, step):
    check(lambda z: dl.scan(step, first, z), SERIES.astype(np.float32), engines=["lapack"])


def test_a_carried_bool_is_inverted_as_numpys_from_the_first_step():
    def steps_until_negative(z):
        def step(carry, x):
            has_ended, count = carry
            return (has_ended | (x < 0), count + ~has_ended), None

        return dl.scan(step, (False, 0), z)[0][1]

    series = np.array([1.0, 2, -1, 3])
    assert steps_until_negative(series) == 3
    assert dl.vectorize(steps_until_negative, signature="(t)->()")(series) == 3


@pytest.mark.parametrize(
    "step", [lambda n, x: (n + 1, ~(n > 0)), lambda n, x: (n, ~np.allclose(x, 1))]
)
def test_inverting_a_python_bool_is_refused(step):
    function = dl.vectorize(lambda z: dl.scan(step, 0, z)[1], signature="(t)->(t)")
    with pytest.raises(TypeError, match=r"~.*np.logical_not"):
        function(SERIES)


def test_what_numpy_gives_as_a_python_number_computes_as_one():
    def step(c, x):
        both = np.allclose(x, x) + np.array_equal(x, x)
        return c * 1j + 0.5, (x * c.real + c.imag + c.conjugate(), both)

    check(lambda z: dl.scan(step, 1, z)[1], SERIES.astype(np.float32), engines=["lapack"])


@pytest.mark.parametrize(
    "step",
    [
        lambda c, x: (c - 1, x * c**0.5),
        lambda c, x: (x + 9, (c - 2) ** 1.5),
        lambda c, x: (c + 0.5, x * (-2) ** c),
    ],
)
def test_the_root_of_a_negative_python_number_fails(step):
    function = dl.vectorize(lambda z: dl.scan(step, 1.0, z)[1], signature="(t)->(t)")
    assert function.pyfunc(SERIES[0]).dtype == complex
    with on("lapack"):
        assert function(SERIES[0], return_status=True).status == Status.NO_SOLUTION


def test_other_powers_of_python_numbers_stand_and_a_floor_division_by_zero_fails():
    def step(c, x):
        return c - 1, x * (c**3.0 + (-2.0) ** c + 2**c + (c * c) ** 0.5 + (c * 1j) ** 0.5)

    check(lambda z: dl.scan(step, 1.0, z), SERIES, engines=["lapack"])
    remainders = dl.vectorize(
        lambda z: dl.scan(lambda n, x: (n - 1, 7 % n), 3, z)[1], signature="(t)->(t)"
    )
    with on("lapack"):
        assert remainders(np.zeros(3)).tolist() == [1, 1, 0]
        assert remainders(np.zeros(4), return_status=True).status == Status.NO_SOLUTION


@pytest.mark.parametrize("engine", ENGINES)
def test_where_numpy_raises_or_a_slice_is_cut_short_the_matrix_fails(engine):
    def function(v, i, x):
        count = np.zeros(1, np.int8)
        count[0] = x
        return np.choose(i[0], v), v[i[1] : i[1] + 2], np.unravel_index(i[2], (2, 2))[0], count

    i = [[0, 1, 3], [-1, 0, 0], [0, 2, 0], [0, -2, 0], [0, 0, -1], [2, -3, 0], [0, 0, 0], [0, 0, 0]]
    with on(engine):
        _, pair, *_, status = dl.vectorize(function, signature="(n),(3),()->(),(2),(),(1)")(
            [4.0, 5, 6], i, [1] * 6 + [np.nan, 128], return_status=True
        )
    assert np.flatnonzero(status != Status.NO_SOLUTION).tolist() == [0, 5]
    assert pair[[0, 5]].tolist() == [[5, 6], [4, 5]]
