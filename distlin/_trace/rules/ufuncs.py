"""Calls of ufuncs. Most become one `Elementwise` step."""

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._trace.array import Traced, as_operand, broadcast, emit, promotion_type, rule, traced
from distlin._trace.program import Elementwise
from distlin._trace.refusals import refusal
from distlin._trace.rules.axes import as_array, check_values

_COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
_NEGATIVE_POWER = "integers to negative integer powers are not allowed; make the base a float"
# Up to this whole power, multiplying is within two ulp, and many times as fast.
_MOST_MULTIPLIED = 4


@rule(np.ufunc)
def call_ufunc(
    ufunc: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    casting: Any = "same_kind",
    order: Any = "K",
    dtype: Any = None,
    subok: bool = True,
    signature: Any = None,
) -> Any:
    """The result, or what `out` holds after the call."""
    _check_known(ufunc)
    targets = out if isinstance(out, tuple) else (out,) * ufunc.nout
    if where is not True and any(target is None for target in targets):
        problem = "`where=` without `out=` leaves entries unset. Pass `out`, or write np.where"
        raise refusal(problem)
    operands = [as_operand(given) for given in inputs]
    if ufunc in _COMPARISONS:
        operands = [_comparable(x, y) for x, y in zip(operands, operands[::-1], strict=True)]
    signature = signature if dtype is None else (None,) * ufunc.nin + (dtype,) * ufunc.nout
    types = *map(promotion_type, operands), *(getattr(target, "dtype", None) for target in targets)
    fixed = {} if signature is None else {"signature": signature}
    dtypes = ufunc.resolve_dtypes(types, casting=casting, **fixed)
    arrays = [_converted(x, kind) for x, kind in zip(operands, dtypes, strict=False)]

    if ufunc in _WITH_TWO_RESULTS:
        results = _WITH_TWO_RESULTS[ufunc](*arrays)
    elif ufunc is np.power:
        results = (_power(arrays[0], arrays[1], inputs[1], where),)
    else:
        results = (_emitted(ufunc, arrays, dtypes[-1]),)
    results = tuple(_merged(*pair, where) for pair in zip(results, targets, strict=True))
    return results if ufunc.nout > 1 else results[0]


@rule(np.ufunc.outer)
def _outer(ufunc: np.ufunc, a: Any, b: Any, /, *, out: Any = None, **keywords: Any) -> Any:
    a, b = as_array(a), as_array(b)
    return call_ufunc(ufunc, a.reshape(a.shape + (1,) * b.ndim), b, out=out, **keywords)


def _check_known(ufunc: np.ufunc) -> None:
    """Only NumPy's and SciPy's ufuncs will do, as digests and workers know a ufunc by its name."""
    homes = (np, sys.modules.get("scipy.special"))
    is_named = any(getattr(home, ufunc.__name__, None) is ufunc for home in homes)
    if not is_named or ufunc.signature or (ufunc.nout > 1 and ufunc not in _WITH_TWO_RESULTS):
        raise refusal(f"the ufunc {ufunc.__name__} cannot be traced; use NumPy's others")


def _comparable(operand: Any, other: Any) -> Any:
    """A Python integer is compared exactly, even with a dtype that cannot hold it."""
    if promotion_type(operand) is not int or np.dtype(promotion_type(other)).kind not in "iu":
        return operand
    if isinstance(operand, Traced):
        return as_array(operand)
    limits = np.iinfo(np.dtype(promotion_type(other)))
    return math.inf if operand > limits.max else -math.inf if operand < limits.min else operand


def _converted(operand: Any, dtype: Any) -> Any:
    """In arithmetic, NumPy raises for a Python integer that does not fit, such as a counter."""
    array = traced(operand, dtype)
    is_counter = isinstance(operand, Traced) and promotion_type(operand) is int
    if is_counter and dtype.kind in "iu" and dtype != operand.dtype:
        check_values(array == operand, "a Python integer is out of bounds")
    return array


def _emitted(ufunc: np.ufunc, arrays: list[Any], dtype: Any) -> Any:
    arrays = broadcast(*arrays)
    return emit(Elementwise(ufunc), arrays, arrays[0].shape, dtype)


def _merged(result: Any, target: Any, where: Any) -> Any:
    if target is None:
        return result
    result = traced(result, target.dtype)
    return result if where is True else np.where(where, result, target)


def _power(base: Any, exponent: Any, given: Any, where: Any) -> Any:
    """`given` is the exponent as it was passed. A plain number there may allow cheaper steps."""
    kind = base.dtype.kind
    if not isinstance(given, int | float | np.integer | np.floating):
        if kind == "i":
            is_needed = broadcast(base, exponent)[1] if not base.size else exponent
            check_values((is_needed >= 0) | ~traced(where, bool), _NEGATIVE_POWER)
            exponent = np.maximum(exponent, 0)
        return _emitted(np.power, [base, exponent], base.dtype)

    given = int(np.asarray(given).astype(base.dtype)) if kind in "iu" else given
    check_values(kind != "i" or given >= 0, _NEGATIVE_POWER)
    is_whole = isinstance(given, int | np.integer)
    if given == 0.5 and (base.ndim or kind == "f"):
        root = np.sqrt(base)
        # NumPy takes the root of an array, but C's power of a scalar.
        return root if base.ndim else np.where(base == -np.inf, np.inf, abs(root))
    if given == 0 and is_whole:
        return np.ones_like(base)
    if kind == "c":
        is_multiplied = type(given) is int and given in (-1, 2)
    else:
        is_small = is_whole and abs(int(given)) <= _MOST_MULTIPLIED
        is_multiplied = kind in "iu" or is_small or given in (-1, 2)
    if is_multiplied:
        return _multiplied(np.reciprocal(base) if given < 0 else base, abs(int(given)))
    return _emitted(np.power, [base, exponent], base.dtype)


def _multiplied(base: Any, count: int) -> Any:
    if count == 1:
        return Traced(base.value)
    even = np.square(_multiplied(base, count // 2))
    return even * base if count % 2 else even


def _modf(x: Any) -> tuple[Any, Any]:
    whole = np.trunc(x)
    return np.copysign(np.where(np.isinf(x), 0, x - whole), x), whole


def _frexp(x: Any) -> tuple[Any, Any]:
    """The logarithm is rounded, so next to a power of two its floor can be off by one."""
    has_digits = np.isfinite(x) & (x != 0)
    guess = np.where(has_digits, np.floor(np.log2(abs(x))) + 1, 0).astype(np.intc)
    size = abs(np.ldexp(x, -guess))
    exponent = np.where(has_digits, guess + (size >= 1) - (size < 0.5), 0)
    return np.ldexp(x, -exponent), exponent


_WITH_TWO_RESULTS: dict[np.ufunc, Callable[..., tuple[Any, ...]]] = {
    np.divmod: lambda a, b: (a // b, a % b),
    np.modf: _modf,
    np.frexp: _frexp,
}
