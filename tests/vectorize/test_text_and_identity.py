"""Python offers no hook for `is`, and a traced value has no digits. Neither may mislead."""

import logging
import pprint
import sys

import numpy as np
import pytest

import distlin as dl
from tests.vectorize.test_python import TABLE, agrees, refused, run


def written_to(x):
    out = np.zeros(2)
    out[0] = x[0]
    return out


def rounded_or_zero(x):
    try:
        return float(f"{x[0]:.1f}")
    except ValueError:
        return 0.0


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: x[0] * ("nan" in str(x)), "str(x)"),
        (lambda x: x[0] * (str(x[0]).lower() == "nan"), "lower"),
        (lambda x: x[0] * (repr(x[0])[0] != "-"), "repr"),
        (lambda x: x[0] * (f"{x[0]}" in {"inf", "nan"}), "inf"),
        (lambda x: x[0] * len(str(written_to(x))), "written_to"),
        (lambda x: x[0] * str(x[x > 0]).count("."), "x[x > 0]"),
        (rounded_or_zero, "float("),
    ],
)
def test_the_text_of_a_traced_value_cannot_steer_the_function(function, line):
    refused(function, "no digits", line)


def test_a_traced_value_can_be_printed_logged_and_named_in_an_error(capsys, caplog):
    def function(x, fails=False):
        message = f"first: {x[0]:.2f}"
        print(x, message, str(x).replace("\n", " ").ljust(40), [written_to(x)])
        pprint.pprint({"x": x})
        logging.warning(x)
        logging.warning(f"{x}")
        logging.warning("%s", x)
        if fails:
            raise KeyError(f"bad {x}")
        return x[0] * len(str(TABLE))

    assert run(function).tolist() == [39, 13]
    assert "first: Traced(shape=(), dtype=float64) Traced(" in capsys.readouterr().out
    assert caplog.messages == ["Traced(shape=(3,), dtype=float64)"] * 3
    with pytest.raises(KeyError, match="bad Traced"):
        run(function, fails=True)


def skips_the_first(x):
    def step(carry, value):
        is_first, total = carry
        if is_first is True:
            value = 0
        return (False, total + value), None

    return dl.scan(step, (True, 0.0), x)[0][1]


class Flags:
    def agree(self, first, second):
        return first is second


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (lambda x: x[0] * ((x[0] > 2) is np.True_), "np.True_"),
        (lambda x: x[0] * (x.any() is not x.all()), "x.all()"),
        (lambda x: x[0] * Flags().agree(x[0] > 0, x[1] > 0), "first is second"),
        (lambda x: dl.scan(lambda c, v: (v, c is np.nan), np.nan, x)[1][0], "np.nan"),
        (skips_the_first, "is_first is True"),
    ],
)
def test_an_is_that_numpy_might_answer_otherwise_is_refused(function, line):
    debugger = sys.gettrace()
    refused(function, "`is` cannot tell", line)
    assert sys.gettrace() is debugger


def test_other_uses_of_is_stand():
    unset = object()

    def function(x, verbose=True):
        y, mask = x, x[0] > 2
        answers = [x is None, y is x, x + 1 is x, mask is unset, verbose is True, x[0] is np.nan]
        return x[0] * 0 + [*answers, x.dtype is y.dtype, type(mask) is np.bool_]

    agrees(function)


@pytest.mark.parametrize(
    "call",
    [
        *(np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.atleast_1d),
        *(np.atleast_2d, np.squeeze, np.real, np.ravel, np.array, np.transpose, np.conj),
        lambda x: np.asarray(x, float),
        lambda x: np.asarray(x, np.float32),
        lambda x: np.array(x, copy=None),
        lambda x: x.astype(float, copy=False),
        lambda x: x.conj(),
        lambda x: x.real,
        lambda x: x[...],
        lambda x: np.broadcast_arrays(x, x[0])[0],
        lambda x: np.nan_to_num(x, copy=False),
        lambda x: np.add(x, 1, out=x),
        lambda x: np.diff(x, 0),
    ],
)
def test_a_result_is_its_argument_where_numpys_is(call):
    def function(x):
        backwards = x[::-1]
        first, second = call(x), call(backwards)
        return x[0] * 0 + [first is x, second is backwards]

    agrees(function)
