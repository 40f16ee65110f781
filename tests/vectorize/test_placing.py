"""Under `auto` each step runs where it is fastest, and the results are still NumPy's."""

import numpy as np
import pytest
import scipy.signal
import scipy.special

import distlin as dl
from distlin._engines.interpreter import placing
from distlin._ops.vectorize import spec
from distlin._trace import program as p
from tests.simd.test_elementary import SPECIAL
from tests.vectorize.comparing import check, looped, signature_of
from tests.vectorize.generating import as_program, random_inputs, random_source
from tests.vectorize.test_operation import call_of

RNG = np.random.default_rng(0)


def places(function, *stacks):
    """The steps that do work, as a list of names with a list for each loop that is interpreted."""
    outputs = next(row for row in looped(function, *(stack[:3] for stack in stacks))[0] if row)
    call = call_of(dl.vectorize(function, signature=signature_of(stacks, outputs)), *stacks)

    def names(program):
        for primitive in (step.primitive for step in program.steps):
            if isinstance(primitive, p.Scan | p.Iterate):
                yield list(names(primitive.body))
            elif isinstance(primitive, p.Operate):
                yield primitive.call.op.name
            elif not isinstance(primitive, p.View | p.Rearrange | p.Check):
                yield getattr(primitive, "ufunc", type(primitive)).__name__

    if call.engine == "simd":
        return "simd"
    return list(names(placing.place(call.op.form.runnable.program)[0]))


def test_an_operation_keeps_the_engine_that_suits_it_between_two_kernels():
    def function(a, b):
        dl.require(b[0] < 1)
        x = dl.nnls(a, np.exp(b) * b[1] + np.abs(b))[0]
        return np.tanh(x) * x[0] + np.sqrt(x)

    stacks = RNG.normal(size=(11, 32, 40)), RNG.normal(size=(11, 32))
    stacks[0][2, 0, 0], stacks[1][:, 0] = np.nan, np.arange(11) // 9
    assert places(function, *stacks) == ["Compiled", "nnls", "Compiled"]
    statuses = check(function, *stacks, engines=["auto"], ulps=1e6)
    assert set(statuses) == {0, dl.Status.NON_FINITE_INPUT, dl.Status.NO_SOLUTION}


def test_the_body_of_a_loop_is_placed_too():
    def function(x):
        def step(y):
            dl.require(x[0] > -1)
            new = scipy.special.j0((y * x[1] + x) / 4 - y**2 / 9)
            return new, abs(new - y).max() < 1e-13

        return dl.iterate(step, x, max_steps=12)

    x = RNG.normal(size=(21, 3))
    x[0] = 0
    assert places(function, x)[-1] == ["Compiled", "j0", "Compiled"]
    assert len(set(check(function, x, engines=["auto"]))) == 3


def test_the_special_functions_keep_a_function_on_the_lanes():
    def function(x):
        return tuple(getattr(scipy.special, name)(x) for name in SPECIAL)

    x = RNG.uniform(-9, 9, (50, 2))
    assert places(function, x) == "simd"
    check(function, x, engines=["auto"], ulps=8)


@pytest.mark.parametrize("length", [8192, 8193, 66_000])
def test_a_long_scan_runs_in_stretches(length):
    forcing = RNG.normal(size=length)

    def step(level, pair):
        dl.require(pair[0] < 100)
        return 0.5 * level + pair[0] - pair[1], level

    def function(series):
        return dl.scan(step, 0.0, (series, forcing))

    series = RNG.normal(size=(3, length))
    series[1, -5] = 100
    vectorized = dl.vectorize(function, signature="(t)->(),(t)")
    call = call_of(vectorized, series)
    (loop,) = placing.place(call.op.form.runnable.program)[0].steps
    assert isinstance(loop.primitive, p.Compiled)
    assert (call.engine == "simd") == (loop.primitive.stretch is None) == (length == 8192)
    last, levels, status = vectorized(series, return_status=True)
    assert status.tolist() == [0, dl.Status.NO_SOLUTION, 0]
    expected = scipy.signal.lfilter([1], [1, -0.5], (series - forcing)[::2])
    np.testing.assert_allclose(np.c_[levels[::2, 1:], last[::2]], expected, 0, 1e-13)


@pytest.mark.parametrize("dtype", ["float64", "complex64", "int16"])
def test_a_large_shared_matrix_multiplies_many_at_once(dtype):
    atoms = (9 * RNG.normal(size=(300, 18))).astype(dtype)

    def function(y, b):
        return atoms @ y, y[::2] @ atoms[::3, ::2].T, atoms @ b, b.T @ atoms.T

    stacks = [(9 * RNG.normal(size=(203, *core))).astype(dtype) for core in [(18,), (18, 2)]]
    assert "MatMul" in places(function, *stacks)
    check(function, *stacks, engines=["auto"])


@pytest.mark.parametrize("dtype", ["float64", "uint8"])
@pytest.mark.parametrize("n", [37, 90, 1100, 1101])
def test_a_few_ranks_are_selected_as_a_sort_would_give_them(n, dtype):
    def function(x):
        ends = np.sort(x[::-1])
        return np.median(x), np.quantile(x[1:], [0.1, 0.9]), ends[0], ends[[1, -2]]

    x = (RNG.random((9, n)) * 256).astype(dtype)
    if dtype == "float64":
        x[1, 5], x[2, :-1], x[3, 1::2], x[4, :3] = np.nan, np.nan, 7, [np.inf, -np.inf, np.inf]
    program = call_of(dl.vectorize(function, signature="(n)->(),(2),(),(2)"), x).op.form.runnable
    sorts = [s.primitive for s in program.program.steps if isinstance(s.primitive, p.Sort)]
    assert [bool(sort.ranks) for sort in sorts] == [True] * 3
    check(function, x, engines=["auto"], ulps=2)


@pytest.mark.slow
@pytest.mark.parametrize(("n", "m", "dtype"), [(40, 40, "f8"), (29, 12, "c8"), (300, 270, "i4")])
def test_convolutions_of_long_rows(n, m, dtype):
    def function(a, v):
        return np.convolve(a, v), np.convolve(v, a, "same"), np.correlate(a, v)

    a, v = ((9 * RNG.normal(size=(5, length))).astype(dtype) for length in (n, m))
    if dtype == "f8":
        v[1, 3], a[2, -2] = np.nan, np.inf
    check(function, a, v)


@pytest.mark.parametrize("n", [5, 3000])
def test_writing_at_traced_places_takes_time_in_proportion(n):
    def function(x, k):
        put, added = x.copy(), np.stack([x, x * 1j], 1)
        put[k] = x[::-1]
        np.add.at(added, k[::2], x[::2, None])
        counts = np.bincount(k, x, n), np.histogram(x, 40, (-1, 1))[0]
        return put, added, *counts, np.argsort(k / 2, stable=True)

    x, k = RNG.normal(size=(11, n)), RNG.integers(0, n, (11, n))
    k[0] = RNG.permutation(n)
    check(function, x, k, ulps=0)
    call = call_of(dl.vectorize(function, signature="(n),(n)->(n),(n,2),(n),(m),(n)"), x, k)
    assert call.cost < 5000 + 200 * n


@pytest.mark.parametrize("seed", range(5))
def test_a_random_program_that_is_cut_anywhere_gives_numpys_bits(seed, monkeypatch):
    def objection(step, shared):
        return "by chance" if step.results and step.results[0].number % 23 == seed else None

    monkeypatch.setattr(placing, "_objection", objection)
    spec._kernel.cache_clear()
    stacks = random_inputs(seed, count=5)
    program = as_program(random_source(seed, stacks, length=12))
    assert "Compiled" in str(places(program, *stacks))
    check(program, *stacks, engines=["auto"], ulps=0)
    spec._kernel.cache_clear()
