"""The Python around the traced values does what it does under NumPy, or is refused."""

import functools
import itertools
import numbers
import pickle
import random
import re
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.linalg
import scipy.stats

import distlin as dl
from tests.vectorize.comparing import check, on

SERIES = np.array([[3.0, 6, 9], [1, 0, 2]])
RNG = np.random.default_rng(0)
TABLE = np.array([0.5, 1.5, 2.5])
setting = 1.0


def run(function, signature="(n)->()", **keywords):
    with on("lapack"):
        return dl.vectorize(function, signature=signature)(SERIES, **keywords)


def agrees(function):
    check(function, SERIES, engines=["lapack"])


def refused(function, problem, line, **keywords):
    with pytest.raises(TypeError, match=rf"line \d+, `[^`]*{re.escape(line)}.*{problem}"):
        run(function, **keywords)


def test_what_numpy_raises_too_may_be_caught():
    def function(x):
        total = x.sum()
        for attempt in (lambda: x[3], lambda: x + x[:2], lambda: len(x[0]), lambda: x.sum(2)):
            try:
                total = total + attempt()
            except (IndexError, ValueError, TypeError):
                total = total * 2
        return total

    agrees(function)


def test_a_function_runs_once():
    def function(x, options):
        scale = options.pop("scale", 1)
        return np.array([x[0], x[1]]).sum() * scale

    assert run(function, options={"scale": 10}).tolist() == [90, 10]


def set_setting(value):
    global setting
    setting = value


class Reader:
    def read(self):
        return setting


def test_global_and_nonlocal_names_are_the_real_ones():
    weights, reader = np.ones(3), Reader()

    def double():
        nonlocal weights
        weights = 2 * weights

    def function(x):
        global setting
        setting = 2.0
        first = reader.read()
        set_setting(5.0)
        double()
        return np.array([x[0], first, setting]) @ weights

    assert run(function).tolist() == [20, 16]
    assert setting == 5
    assert type(weights) is np.ndarray


def test_a_traced_value_is_of_the_kind_that_it_stands_for():
    def function(x):
        kinds = (np.ndarray, np.generic, np.floating, float, int, numbers.Real, list)
        values = (
            x,
            x[0],
            x[0, ...],
            x.sum(),
            np.where(x[0], 1, 2),
            np.argmax(x),
            np.ones(2),
            TABLE,
        )
        answers = [isinstance(value, kind) for value in values for kind in kinds]
        answers += [np.isscalar(value) for value in values] + [np.iterable(v) for v in values]
        answers += [type(value) is np.ndarray for value in values]
        answers += [hasattr(value, name) for value in values for name in ("__len__", "flat", "fit")]
        return x[0] * 0 + np.array(answers)

    agrees(function)


def is_mean(reducer):
    return reducer is np.mean


def test_functions_and_modules_keep_their_identity():
    options = {"reducer": np.mean, "xp": np}

    def function(x):
        module = options["xp"]
        answers = [is_mean(np.mean), is_mean(np.sum), is_mean(options["reducer"]), module is np]
        return x[0] * 0 + [*answers, options["reducer"] in (np.sum, np.mean), {np.sum: 1}[np.sum]]

    agrees(function)


def test_arrays_stay_plain_until_a_traced_value_is_written():
    cache = {}

    def function(x):
        import numpy

        if "basis" not in cache:
            cache["basis"] = np.eye(3)
        weights = numpy.zeros(3)
        weights[0] = 2
        if weights.any() and int(weights[0]) == 2 and weights.tolist()[1] == 0:
            weights = scipy.linalg.expm(np.diag(weights)) @ pickle.loads(pickle.dumps(TABLE))
        out = numpy.empty(3)
        out[:] = x * weights
        return functools.reduce(np.matmul, [cache["basis"], out, dl.inv(np.eye(3) * 2)])

    with on("lapack"):
        found = run(function, "(n)->(n)")
    np.testing.assert_allclose(found, SERIES * TABLE * [np.exp(2), 1, 1] / 2, 1e-14)
    assert type(cache["basis"]) is np.ndarray


def test_a_write_that_a_real_view_would_miss_is_refused():
    class Keeper:
        def __init__(self, array):
            self.array = np.asarray(array)

    def function(x):
        out = np.zeros(3)
        keeper = Keeper(out)
        out[0] = x[0]
        return keeper.array.sum()

    refused(function, "cannot be updated", "out[0] = x[0]")


def test_threads_trace_one_function_side_by_side():
    def function(x, scale):
        out = np.zeros(3)
        for i in range(3):
            out[i] = x[i] * TABLE[np.argmax(x)] * scale
        return out

    vectorized = dl.vectorize(function, signature="(n)->(n)")
    with on("lapack"), ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda scale: vectorized(SERIES, scale=scale), np.arange(20.0)))
    np.testing.assert_array_equal(found, np.multiply.outer(np.arange(20), SERIES * 2.5))


def test_inputs_may_come_by_keyword():
    function = dl.vectorize(lambda x, w, shift=0: x @ w + shift, signature="(n),(n)->()")
    with on("lapack"):
        for found in (function(SERIES, w=TABLE, shift=1), function(shift=1, w=TABLE, x=SERIES)):
            np.testing.assert_array_equal(found, SERIES @ TABLE + 1)


def counts_in_a_variable(x):
    k = 0

    def step(mean, value):
        nonlocal k
        k += 1
        return mean + (value - mean) / k, None

    return dl.scan(step, 0.0, x)[0]


def with_step(make, change):
    """A function whose loop changes an object from outside its step."""

    def function(x):
        outer = make()
        return dl.scan(lambda total, value: (total + value * change(outer), None), 0.0, x)[0]

    return function


class Counter:
    __slots__ = ("count",)

    def __init__(self):
        self.count = 0

    def tick(self):
        self.count += 1
        return self.count


def in_array(t):
    t[0] += 1
    return t[0]


def in_attribute(space):
    space.k += 1
    return space.k


def in_global(_):
    set_setting(setting + 1)
    return setting


def test_the_line_that_keeps_state_is_named():
    refused(counts_in_a_variable, "carried state", "k += 1")


@pytest.mark.parametrize(
    "function",
    [
        with_step(lambda: np.zeros(1), in_array),
        with_step(lambda: [0], in_array),
        with_step(lambda: {0: 0}, in_array),
        with_step(lambda: [1, 2, 3], list.pop),
        with_step(lambda: [1], lambda flags: flags.pop() if flags else 0),
        with_step(set, lambda seen: 2 if seen else seen.add(1) or 1),
        with_step(lambda: types.SimpleNamespace(k=0), in_attribute),
        with_step(Counter, Counter.tick),
        with_step(itertools.count, lambda counter: next(counter)),
        with_step(list, in_global),
    ],
)
def test_a_step_that_keeps_state_in_python_is_refused(function):
    refused(function, "carried state", "")


def test_a_step_of_iterate_is_refused_too():
    def function(x):
        t = np.zeros(1)

        def step(total):
            t[0] += 1
            return total + t[0], total > 9

        return dl.iterate(step, x[0], max_steps=9)

    refused(function, "carried state", "t[0] += 1")


def test_a_step_may_fill_a_cache():
    agrees(with_step(dict, lambda cache: cache.setdefault("k", np.ones(2) * 3)[1]))


class Noisy:
    def __init__(self):
        self.rng = np.random.default_rng(1)

    def draw(self):
        return self.rng.normal()


class Fresh:
    def draw(self):
        return np.random.default_rng().normal()


NOISY, FRESH, FROZEN = Noisy(), Fresh(), scipy.stats.norm()


def drawn_in_a_step(x):
    rng = np.random.default_rng(0)
    return dl.scan(lambda total, value: (total + rng.normal(), None), 0.0, x)[0]


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: x[0] + RNG.normal(), "RNG.normal"),
        (lambda x: x[0] + np.random.rand(), "random.rand"),  # noqa: NPY002
        (lambda x: x[0] + random.random(), "random.random"),
        (lambda x: x[0] + np.random.default_rng().normal(), "default_rng"),
        (lambda x, seed=None: x[0] + np.random.RandomState(seed).rand(), "RandomState"),
        (lambda x: x[0] + NOISY.draw(), "NOISY"),
        (lambda x: x[0] + FRESH.draw(), "default_rng"),
        (lambda x: x[0] + scipy.stats.norm.rvs(), "rvs"),
        (lambda x: x[0] + FROZEN.rvs(), "rvs"),
        (lambda x: RNG.normal(x[0]), "RNG.normal"),
        (lambda x: np.random.poisson(x).sum(), "poisson"),  # noqa: NPY002
        (drawn_in_a_step, "rng.normal"),
    ],
)
def test_a_random_draw_is_refused(function, line):
    refused(function, "pass them as an input", line)


def test_a_generator_that_comes_by_keyword_is_refused_too():
    refused(lambda x, rng: x[0] + rng.normal(), "as an input", "rng.normal", rng=RNG)


def test_draws_that_are_the_same_under_numpy_too_are_let_through():
    agrees(lambda x: x @ np.random.default_rng(3).normal(size=3))
    agrees(lambda x, noise=0: x + RNG.normal() if noise else x)


def test_floating_point_errors_cannot_be_caught_so_asking_for_them_is_refused():
    def guarded(x):
        try:
            with np.errstate(divide="raise"):
                return 1 / x
        except FloatingPointError:
            return 0.0

    with pytest.raises(TypeError, match="1 / x`: a kernel cannot raise a FloatingPointError"):
        dl.vectorize(guarded, signature="()->()")(np.zeros(3))
    with np.errstate(all="raise"):  # The caller's own setting is no part of the function.
        assert dl.vectorize(lambda x: 1 / x, signature="()->()")(np.array([4.0])) == 0.25
