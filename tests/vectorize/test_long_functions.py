"""Written-out loops are rolled up again, and long arrays are not copied without need."""

import numpy as np
import pytest

import distlin as dl
from distlin._trace import program as p
from distlin._trace.lifetimes import written_in_place
from tests.vectorize.comparing import check, on
from tests.vectorize.test_passes import program_of, validate

RNG = np.random.default_rng(0)


def relaxing(x):
    for i in range(200):
        x = x[::-1] * (1 - 0.001 * i) + i
    return x


def walking(x):
    level, levels = x[0], []
    for i in range(1, 100):
        dl.require(level < 4)
        levels.append(level := level * 0.5 + x[i])
    return np.stack(levels)


def chebyshev(x):
    older, old = x * 0 + 1, x / 8
    for _ in range(201):
        older, old = old, x / 4 * old - older
    return old + older


def two_loops(x):
    return relaxing(np.sqrt(abs(relaxing(x))))


@pytest.mark.parametrize(
    ("function", "n"), [(relaxing, 3), (walking, 100), (chebyshev, 2), (two_loops, 2)]
)
def test_a_written_out_loop_is_compiled_once_and_keeps_every_bit(function, n):
    x = RNG.normal(size=(9, n))
    x[1, -2] = 9
    program = program_of(function, "(n)->(m)", x)
    validate(program)
    work = [s for s, _ in p.weighted_steps(program.steps) if not isinstance(s.primitive, p.View)]
    assert len(work) < 40
    check(function, x, ulps=0)


def test_steps_that_repeat_on_other_values_are_not_taken_for_a_loop():
    def function(x):
        values = [x]
        for i in range(300):
            values.append(values[i] - values[i // 2])
        return values[-1]

    check(function, RNG.integers(9, size=(3, 2)), engines=["lapack"])


@pytest.mark.parametrize("n", [5, 40, 9000])
def test_a_scan_writes_into_its_carry_in_place(n):
    def function(x, k):
        def step(carry, place):
            table, backward = (part.copy() for part in carry)
            table[place] += backward[place]
            return (table, table[::-1]), backward[0]

        peaks = x.copy()
        np.maximum.at(peaks, k, x[:4])
        (table, _), firsts = dl.scan(step, (x, x[::-1]), k)
        return table, firsts, peaks, x

    x, k = RNG.normal(size=(5, n)), RNG.integers(n, size=(5, 4))
    k[0] = 0, n - 1, 0, n - 1
    steps = program_of(function, "(n),(k)->(n),(k),(n),(n)", x, k).steps
    loops = [step.primitive for step in steps if isinstance(step.primitive, p.Scan)]
    assert len(written_in_place(loops[0])) == 1
    check(function, x, k, ulps=0)


def test_no_step_overwrites_what_is_still_read():
    def function(x):
        first, second, third = x + 1, x * 2, x - 3
        backward, row = first[::-1], second.reshape(2, -1)[0]
        return (first * first) + backward, (second + 1)[:3] * row, third - third[::-1], third, x

    check(function, RNG.normal(size=(4, 6)), engines=["lapack"], ulps=0)


@pytest.mark.parametrize("dtype", ["float64", "int16"])
def test_long_rows_give_the_same_bits_in_any_layout_and_under_a_mask(dtype):
    def function(x, y):
        return y.argmax(), x[::-1] * 3 + x[0]

    x, y = (RNG.integers(9, size=(11, 43)).astype(dtype) for _ in range(2))
    if dtype == "float64":
        y[2, [7, 8]], y[3, 0], y[4, -1] = np.nan, np.nan, np.nan
    check(function, x, y, ulps=0)
    check(lambda x, y: x[y.argmin()], x, y, ulps=0)
    vectorized, mask = dl.vectorize(function, signature="(n),(n)->(),(n)"), np.arange(11) % 3 > 0
    with on("simd"):
        found = vectorized(np.asfortranarray(x), y, where=mask)
    np.testing.assert_array_equal(found[0][mask], y.argmax(1)[mask])
    np.testing.assert_array_equal(found[1][mask], (x[:, ::-1] * 3 + x[:, :1])[mask])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_order_of_a_long_row_is_stable_and_exact_to_the_last_bit(dtype):
    x = RNG.normal(size=(4, 300)).astype(dtype)
    x[1] = RNG.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1, -1], 300)
    x[2] = RNG.choice([-1, 1], 300) * (1 + np.finfo(dtype).eps * RNG.integers(99, size=300))
    check(lambda row: np.argsort(row[::-1], stable=True), x, engines=["lapack"])


def test_a_loop_on_a_shared_input_still_runs_once():
    program = program_of(lambda w, x: relaxing(w) * x, "(n),(n)->(n)", np.ones(3), np.ones((2, 3)))
    assert len(program.steps) == 1
