"""A function is traced again whenever anything that it can reach may have changed."""

import gc
import math
import pickle
import time
import types
import weakref
from collections import namedtuple

import cloudpickle
import dask.array as da
import numpy as np
import pytest
import scipy.special

import distlin as dl
from distlin._ops.vectorize import function as vectorizing
from tests.vectorize.comparing import on

X = np.arange(6.0).reshape(2, 3)
SOURCE = """
def helper(x, times=2.0):
    return times * x

def closing(size):
    def resize(new):
        nonlocal size
        size = new
    return lambda x: x + size, resize

shifted, resize = closing(1.0)
inner = dl.vectorize(lambda x: x * table["a"][0], signature="()->()")
slope = dl.jacobian(lambda x: zero * x * x)

def function(x, extra=0):
    y = shifted(helper(x * weights)) + inner(x) + settings.offset + np.copysign(math.pi, zero)
    return Pair(y + slope(x[0]) + extra, dl.scan(lambda c, v: (c + special.erf(v), c), 0.0, x)[0])
"""
CHANGES = [
    "weights[1] = 5",
    "weights = weights[::-1]",
    "weights.dtype = np.int64",
    "zero = -0.0",
    "zero = 3",
    "table['a'][0] = 4",
    "settings.offset = np.float32(7)",
    "resize(9.0)",
    "helper.__defaults__ = (3.0,)",
    "helper = np.sqrt",
    "helper.__code__ = (lambda x, times: x - times).__code__",
    "special = settings",
]


@pytest.fixture
def tracings(monkeypatch):
    made, trace = [], vectorizing.trace
    monkeypatch.setattr(vectorizing, "trace", lambda *given: made.append(1) or trace(*given))
    with on("lapack"):
        yield made


def namespace(source=SOURCE):
    settings = types.ModuleType("settings")
    vars(settings).update(offset=1, erf=np.cos)
    space = {"np": np, "dl": dl, "math": math, "special": scipy.special, "settings": settings}
    space |= {"weights": np.array([1.0, 2, 3]), "zero": 0.0, "table": {"a": [1.5]}, "time": time}
    exec(source, space := space | {"Pair": namedtuple("Pair", "y total")})
    return space


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_seen(change, tracings):
    space = namespace()
    function = dl.vectorize(space["function"], signature="(n)->(n),()")
    first = function(X)
    assert type(function(X[:1])) is space["Pair"]
    assert len(tracings) == 1
    exec(change, space)
    found = function(X)
    assert not np.array_equal(np.c_[found], np.c_[first])
    np.testing.assert_allclose(np.c_[found][1], np.r_[function.pyfunc(X[1])], 1e-14)


def test_keywords_dtypes_and_shapes_each_count_and_a_pickle_holds_no_tracing(tracings):
    function = dl.vectorize(lambda x, extra=0: x.sum() + extra, signature="(n)->()")
    pickled = cloudpickle.dumps(function)
    for x, extra in [(X, 0), (X, 1), (X[:, :2], 1), (X.astype("i1"), 1), (X.astype("i1"), 1.0)]:
        expected = x.sum(1) + extra
        np.testing.assert_array_equal(function(x, extra=extra), expected, strict=True)
    assert cloudpickle.dumps(function) == pickled
    assert pickle.loads(pickled)(X).tolist() == [3, 12]


@pytest.mark.parametrize(
    "line",
    [
        "weights[0] += 1",
        "global zero; zero += 1",
        "table['a'].append(1)",
        "time.time()",
        "print(end='')",
        "import os",
        "(lambda module: module.load)(np)",
        "dl.open",
    ],
)
def test_a_function_that_may_do_more_than_arithmetic_runs_at_each_call(line, tracings):
    space = namespace(f"def function(x):\n    {line}\n    return x")
    function = dl.vectorize(space["function"], signature="(n)->(n)")
    for count in range(1, 4):
        function(X)
        assert len(tracings) == count


def test_a_call_like_an_earlier_one_skips_the_setup_until_a_value_changes(monkeypatch):
    weights = np.array([1.0, 2, 3])
    function = dl.vectorize(lambda x: {"y": x * weights}, signature="(n)->(n)")
    function(X)
    with monkeypatch.context() as patch:
        patch.setattr("distlin._arrays.shortcuts.bind", None)
        patch.setattr("distlin._arrays.unlabelled.bind", None)
        np.testing.assert_array_equal(function(X + 1)["y"], (X + 1) * weights)
    weights[0] = 7
    np.testing.assert_array_equal(function(X)["y"], X * weights)


@pytest.mark.parametrize("as_input", [np.asarray, da.from_array])
def test_a_function_that_is_dropped_frees_its_arrays(as_input):
    def used_and_dropped():
        weights = np.array([1.0, 2, 3])
        function = dl.vectorize(lambda x: x * weights, signature="(n)->(n)")
        for _ in range(2):
            np.testing.assert_array_equal(function(as_input(X)), X * weights)
        return weakref.ref(weights)

    weights = used_and_dropped()
    gc.collect()
    assert weights() is None


@pytest.mark.parametrize("engine", ["lapack", "simd"])
def test_later_calls_see_their_own_mask_and_failures(engine):
    function = dl.vectorize(lambda a: dl.inv(a) * 0.5, signature="(n,n)->(n,n)")
    for i in range(4):
        a, mask = np.full((9, 1, 1), 0.25), np.arange(9) != i
        a[i + 1], expected = 0, np.full(9, 2.0)
        expected[[i, i + 1]] = np.nan
        with on(engine):
            found, status = function(a, where=mask, return_status=True)
            with pytest.raises(dl.MatrixError) as raised:
                function(a)
        np.testing.assert_array_equal(found.ravel(), expected)
        assert status[i : i + 2].tolist() == [dl.Status.SKIPPED, dl.Status.SINGULAR]
        assert raised.value.index == (i + 1,)
