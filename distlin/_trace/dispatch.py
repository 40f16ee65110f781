"""Hands NumPy's functions and Python's operators on traced values to the rules.

A rule only has to give the right values for valid arguments. The same call is first made on real
arrays of the same shapes and dtypes. So NumPy itself checks the arguments, and shows whether each
result is a scalar, a view or a copy, and in which order its entries lie.
"""

import inspect
import operator
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from distlin._core.dtypes import is_time
from distlin._core.status import Status
from distlin._trace.advice import instead_of
from distlin._trace.array import (
    RULES,
    Traced,
    holds_traced,
    is_weak,
    laid_out,
    traced,
    unwrapped,
    writable,
)
from distlin._trace.failing import fail_unless
from distlin._trace.recorder import own_code, recorder
from distlin._trace.refusals import cannot_trace, refusal, uncatchable, with_line, withdraw_probes
from distlin._trace.selection import Selection

# The functions that write to an argument, and that argument's position.
_WRITTEN = {
    np.copyto: 0,
    np.fill_diagonal: 0,
    np.put: 0,
    np.putmask: 0,
    np.put_along_axis: 0,
    np.ufunc.at: 1,
}
# The functions that take dates. The rules of the others would not notice a NaT.
_FOR_DATES = (
    *(np.ufunc, np.ufunc.reduce, np.ufunc.accumulate, np.ufunc.outer, operator.getitem),
    *(np.min, np.max, np.nanmin, np.nanmax, np.ptp, np.argmin, np.argmax, np.sum, np.cumsum),
    *(np.sort, np.argsort, np.searchsorted, np.diff, np.clip, np.where, np.select, np.take),
    *(np.array, np.asarray, np.astype, np.copy, np.full, np.full_like, np.zeros_like),
    *(np.take_along_axis, np.shape, np.ndim, np.size, np.append),
    *(np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.broadcast_to),
    *(np.reshape, np.ravel, np.transpose, np.squeeze, np.flip, np.roll, np.repeat, np.tile),
)
# NumPy may reject these just for the examples' made-up values, so their rules do the checking.
_CHECKED_BY_RULE = (
    operator.getitem,
    *(np.average, np.cov, np.quantile, np.percentile, np.nanquantile, np.nanpercentile, np.interp),
    *(np.digitize, np.histogram, np.histogram2d, np.histogramdd, np.histogram_bin_edges),
)
_PLAIN_TYPES = (Traced, np.ndarray, int, float, complex, bool)


def call_rule(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`function` is one of NumPy's, or a method of `np.ufunc` with the ufunc as first argument."""
    if function not in RULES:
        name = _spelled(function, args)
        raise refusal(cannot_trace(name, instead_of([name])))
    active = recorder()
    if not active.is_in_users_code:
        return _apply(function, args, kwargs, _written(function, args, kwargs))
    if any(how == "raise" for _, how in np.geterr().items() - active.outer_errstate.items()):
        raise refusal(
            'a kernel cannot raise a FloatingPointError, as np.errstate(...="raise") asks. Test '
            "the result with np.isfinite, and pass that to np.where or dl.require"
        )
    if function not in _FOR_DATES and any(map(_is_date, _leaves([*args, *kwargs.values()]))):
        raise refusal(
            f"{_spelled(function, args)} cannot be traced on dates or durations. Make them numbers "
            'first, as in (t - t[0]) / np.timedelta64(1, "D")'
        )
    try:
        with active.running(is_users_code=False):
            return _checked_by_numpy(function, args, kwargs)
    except Exception as error:
        # The user's code may catch an error only if plain NumPy would have raised one too.
        if isinstance(error, TypeError):
            raise uncatchable(_clearer(error, function, args, kwargs)) from None
        if not isinstance(_on_examples(function, args, kwargs)[0], Exception):
            uncatchable(error)
        raise


def _is_date(given: Any) -> bool:
    dtype = getattr(unwrapped(given), "dtype", None)
    return isinstance(dtype, np.dtype) and is_time(dtype)


def _written(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
    """What was given as `out`, for each result. All that the call writes to becomes traced."""
    position = _position_of_out(function)
    out = args[position] if position is not None and position < len(args) else kwargs.get("out")
    outs = () if out is None else out if isinstance(out, tuple) else (out,)
    changed = [given for i, given in enumerate(args) if i == _WRITTEN.get(function)]
    for given in (*outs, *changed):
        if given is not None:
            writable(given)
    return outs


def _apply(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], outs: Sequence[Any] = ()
) -> Any:
    takes_out = _position_of_out(function) is not None
    keywords = {name: unwrapped(v) for name, v in kwargs.items() if name != "out" or takes_out}
    result = RULES[function](*unwrapped(list(args)), **keywords)
    if not outs:
        return result
    results = list(result) if isinstance(result, tuple) else [result]
    for i, given in enumerate(outs):
        if given is not None:
            writable(given)[...], results[i] = results[i], given
    return tuple(results) if isinstance(result, tuple) else results[0]


@cache
def _position_of_out(function: Any) -> int | None:
    """Where the rule takes `out`, if it does. A rule reads it, and `_apply` writes to it."""
    parameters = inspect.signature(RULES[function]).parameters
    if "out" not in parameters:
        return None
    is_keyword = parameters["out"].kind is inspect.Parameter.KEYWORD_ONLY
    return sys.maxsize if is_keyword else list(parameters).index("out")


def _checked_by_numpy(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    is_usual = all(type(x) in _PLAIN_TYPES and _is_in_c_order(x) for x in args[1:]) and not kwargs
    if function is np.ufunc and is_usual and len(args[1:]) == args[0].nin and args[0].nout == 1:
        return Traced(_apply(function, args, kwargs).value)  # The commonest call needs no example.
    outs = _written(function, args, kwargs)
    given = _leaves(unwrapped([*args, *kwargs.values()]))
    if any(np.ma.isMaskedArray(one) and np.ma.is_masked(one) for one in given):
        raise refusal("a masked array cannot be traced. Pass its .filled(np.nan)")
    if not _has_cheap_example(function, given):
        return _apply(function, args, kwargs, outs)
    real, examples = _on_examples(function, args, kwargs)
    if isinstance(real, TypeError | ValueError | IndexError) and function not in _CHECKED_BY_RULE:
        with suppress(Exception):  # If the rule refuses it too, that refusal is the one reported.
            _apply(function, args, kwargs, outs)
        shapes = " and ".join(str(np.shape(example)) for example in examples)
        real.args = (with_line(f"NumPy rejects this for the shapes {shapes}: {real}".rstrip(". ")),)
        raise TypeError(*real.args) if isinstance(real, TypeError) else real

    def conformed(ours: Any, theirs: Any) -> Any:
        if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
            return getattr(ours, "_make", type(ours))(map(conformed, ours, theirs))
        if type(ours) is not Traced or isinstance(theirs, Exception):
            return ours
        kind = type(theirs)
        if kind.__module__.partition(".")[0] not in ("numpy", "builtins") or kind is np.matrix:
            raise refusal(
                f"this would give a {kind.__name__}, which has arithmetic of its own. Make the "
                "operand a plain array with np.asarray"
            )
        if kind in (bool, int, float, complex):  # As from `np.allclose`.
            return Traced(ours.value, is_weak=True)
        is_broadcast = 0 in getattr(theirs, "strides", ())  # A view too, even of a scalar.
        if is_broadcast or any(np.may_share_memory(theirs, example) for example in examples):
            return ours
        return laid_out(ours.value, theirs) if np.shape(theirs) == ours.shape else ours

    return conformed(_apply(function, args, kwargs, outs), real)


def _is_in_c_order(operand: Any) -> bool:
    if type(operand) is Traced:
        return operand.ndim < 2 or operand.is_in_c_order
    return type(operand) is not np.ndarray or operand.flags.c_contiguous


def _has_cheap_example(function: Any, given: Sequence[Any]) -> bool:
    """False for linear algebra, which makes no views, and for callbacks, which must run once."""
    if any(callable(one) and not isinstance(one, type | np.ufunc) for one in given):
        return False
    return not getattr(RULES[function], "__module__", "").startswith("distlin._ops")


def _on_examples(
    function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[Any, list[Any]]:
    """What NumPy gives or raises with an example for each traced array, and those examples."""
    examples = []

    def real(given: Any) -> Any:
        if type(given) in (list, tuple):
            return type(given)(map(real, given))
        if isinstance(given, slice):
            return slice(*real((given.start, given.stop, given.step)))
        if type(given) is not Traced:
            return given
        examples.append(given.example())
        return examples[-1]

    call = np.ufunc.__call__ if function is np.ufunc else function
    try:
        with np.errstate(all="ignore"):
            keywords = {name: real(unwrapped(value)) for name, value in kwargs.items()}
            return call(*real(unwrapped(list(args))), **keywords), examples
    except Exception as error:
        return error, examples


def _leaves(given: Any) -> list[Any]:
    is_nested = type(given) in (list, tuple)
    return [leaf for part in given for leaf in _leaves(part)] if is_nested else [given]


def _clearer(
    error: TypeError, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> TypeError:
    try:
        inspect.signature(RULES[function]).bind(
            *args, **{k: kwargs[k] for k in {*kwargs} - {"out"}}
        )
    except TypeError as unbound:
        name = _spelled(function, args)
        return TypeError(with_line(f"{name} cannot be traced with these arguments: {unbound}"))
    return error


def _spelled(function: Any, args: Sequence[Any]) -> str:
    if args and isinstance(args[0], np.ufunc):
        return args[0].__name__ + ("" if function is np.ufunc else f".{function.__name__}")
    return f"{getattr(function, '__module__', 'numpy')}.{function.__name__}"


def call_ufunc(ufunc: np.ufunc, method: str, args: Sequence[Any], kwargs: Any) -> Any:
    if any(isinstance(operand, Selection) for operand in args):
        return Selection.__array_ufunc__(None, ufunc, method, *args, **kwargs)  # type: ignore[arg-type]
    if method != "__call__":
        return call_rule(getattr(np.ufunc, method), ufunc, *args, **kwargs)
    if ufunc in RULES:
        return call_rule(ufunc, *args, **kwargs)
    return call_rule(np.ufunc, ufunc, *args, **kwargs)


def _array_ufunc(self: Traced, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
    withdraw_probes(sys._getframe(1))
    return call_ufunc(ufunc, method, args, kwargs)


def _operator(ufunc: np.ufunc, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        operands = operands[::-1] if is_reflected else operands
        if all(is_weak(operand) or type(operand) is bool for operand in operands):
            return _as_in_python(ufunc, operands)
        is_square = ufunc is np.power and type(operands[1]) is int and operands[1] == 2
        if is_square and not operands[0].is_scalar:
            return np.square(operands[0])  # As NumPy's operator does. For booleans it differs.
        return ufunc(*operands)

    return method


def _as_in_python(ufunc: np.ufunc, numbers: Sequence[Any]) -> Any:
    """Arithmetic on Python numbers, such as a loop's counter, gives a Python number."""
    if ufunc is np.invert and numbers[0].dtype == bool:
        raise refusal("this is a Python bool, for which ~ gives -1 or -2. Write np.logical_not")
    if ufunc not in (np.bitwise_and, np.bitwise_or, np.bitwise_xor):
        numbers = [traced(x, int) if np.result_type(x).kind == "b" else x for x in numbers]
    result = ufunc(*numbers)
    results = result if isinstance(result, tuple) else (result,)
    is_small_step = ufunc in (np.add, np.subtract) and not all(map(holds_traced, numbers))
    if ufunc in _GROWING and results[0].dtype.kind == "i" and not is_small_step:
        first, second = (traced(x, float) for x in numbers)
        exact = first * 2**second if ufunc is np.left_shift else ufunc(first, second)
        fail_unless(abs(exact) < 2.0**63, Status.OVERFLOW)  # Python's integers never wrap.
    if ufunc is np.power and results[0].dtype.kind == "f":
        _require_real_power(*numbers)
    if ufunc in (np.floor_divide, np.remainder, np.divmod) and holds_traced(numbers[1]):
        fail_unless(numbers[1] != 0, Status.NO_SOLUTION)  # Python raises, and NumPy gives 0.
    for one in results:
        one.is_weak = True
    return result


def _require_real_power(base: Any, exponent: Any) -> None:
    """Python's root of a negative number is complex, but a traced value keeps one dtype."""
    is_whole = np.result_type(exponent).kind == "i" or np.floor(exponent) == exponent
    is_always_whole = not holds_traced(is_whole) and is_whole
    is_never_negative = not holds_traced(base) and base >= 0
    if not (is_always_whole or is_never_negative):
        fail_unless(is_whole | ~np.less(base, 0), Status.NO_SOLUTION)


def _in_place(ufunc: np.ufunc) -> Callable[..., Any]:
    def method(self: Traced, other: Any) -> Any:
        return _operator(ufunc)(self, other) if self.is_scalar else ufunc(self, other, out=self)

    return method


def _getitem(self: Traced, key: Any) -> Any:
    if holds_traced(key):
        return call_rule(operator.getitem, self, key)
    return self.moved(lambda places: places[unwrapped(key)])


def _setitem(self: Traced, key: Any, value: Any) -> None:
    with own_code():
        RULES[operator.setitem](self, unwrapped(key), value)


_GROWING = (np.add, np.subtract, np.multiply, np.power, np.left_shift)
_BINARY = {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "divmod": np.divmod, "pow": np.power},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "matmul": np.matmul},
    **{"lshift": np.left_shift, "rshift": np.right_shift},
}
_OTHERS = {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
    **{"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert},
}
_METHODS = {
    **{name: _operator(ufunc) for name, ufunc in (_BINARY | _OTHERS).items()},
    **{f"r{name}": _operator(ufunc, is_reflected=True) for name, ufunc in _BINARY.items()},
    **{f"i{name}": _in_place(ufunc) for name, ufunc in _BINARY.items()},
    "getitem": _getitem,
    "setitem": _setitem,
    "array_ufunc": _array_ufunc,
    "array_function": lambda self, function, types, args, kw: call_rule(function, *args, **kw),
}
for _name, _method in _METHODS.items():
    setattr(Traced, f"__{_name}__", _method)
