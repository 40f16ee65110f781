"""Steps on dates and durations, as steps on their ticks: the int64 that NumPy holds for each.

A `Cast` between the two keeps the bits. A pass removes it, so no engine sees a date.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from distlin._core.dtypes import DType, is_time
from distlin._trace.array import Traced, constant, emit, rule
from distlin._trace.program import Cast, Elementwise, Primitive, Reduce, Sort
from distlin._trace.recorder import recorder
from distlin._trace.refusals import refusal

_TICKS = np.dtype(np.int64)
_NAT = int(np.iinfo(_TICKS).min)
_MONTHS, _DAYS = np.dtype("M8[M]"), np.dtype("M8[D]")


@rule(emit)
def _step(primitive: Primitive, operands: Sequence[Any], shape: Sequence[int], dtype: DType) -> Any:
    ticks = [_same_bits(x, _TICKS) if is_time(x.dtype) else x for x in operands]
    if isinstance(primitive, Cast | Elementwise):
        is_nat = constant(False)
        for given, own in zip(operands, ticks, strict=True):
            is_nat = is_nat | (own == _NAT if is_time(given.dtype) else np.isnan(own))
        if isinstance(primitive, Cast):
            result = _converted(ticks[0], operands[0].dtype, dtype, is_nat)
        else:
            result = _applied(primitive.ufunc, ticks, dtype, is_nat)
    else:
        # NaT is the least integer, but sorts last. One less than it wraps round to the greatest.
        is_last = isinstance(primitive, Sort) or primitive == Reduce("argmax")
        keys = [ticks[0] - 1] if is_last else ticks
        result = emit(primitive, keys, shape, _TICKS)
        result = result + 1 if is_last and is_time(dtype) else result
    return _same_bits(result, dtype) if is_time(dtype) else result


def _same_bits(array: Traced, dtype: DType) -> Any:
    return Traced(recorder().emit(Cast(), [array.value], (array.shape, dtype))[0])


def _applied(ufunc: np.ufunc, ticks: list[Any], dtype: DType, is_nat: Any) -> Any:
    if ufunc in (np.isnat, np.isnan, np.isfinite):
        return ~is_nat if ufunc is np.isfinite else is_nat
    if dtype.kind == "b":
        return ufunc(*ticks) | is_nat if ufunc is np.not_equal else ufunc(*ticks) & ~is_nat
    if ufunc is np.fmin:
        return np.minimum(ticks[0] - 1, ticks[1] - 1) + 1
    if ufunc in (np.fmax, np.sign):
        return ufunc(*ticks)
    if ufunc in (np.divide, np.floor_divide, np.remainder) and is_time(dtype):
        is_nat = is_nat | (ticks[1] == 0)
    if ufunc not in (np.divide, np.floor_divide) or not is_time(dtype):
        result = ufunc(*ticks)
    elif ticks[1].dtype.kind == "f":
        result = ticks[0] / ticks[1]
    else:  # NumPy rounds the quotient of a duration and a number towards zero.
        result = (ticks[0] - np.fmod(*ticks)) // ticks[1]
    if not is_time(dtype):
        return np.where(is_nat, constant(np.nan if dtype.kind == "f" else 0), result)
    return np.where(is_nat | ~np.isfinite(result), _NAT, result.astype(_TICKS))


def _converted(ticks: Any, old: DType, new: DType, is_nat: Any) -> Any:
    if not is_time(new):
        return np.where(is_nat, constant(np.array("NaT", old).astype(new)), ticks.astype(new))
    if old.kind == new.kind and _unit(old) != "generic":
        ticks = _in_other_unit(ticks, old, new)
    return np.where(is_nat, _NAT, ticks.astype(_TICKS))


def _in_other_unit(ticks: Any, old: DType, new: DType) -> Any:
    if (_unit(old) in "YM") == (_unit(new) in "YM"):
        lengths = [np.ones((), dtype.str.replace("M8", "m8")) for dtype in (old, new)]
        ours, theirs = np.stack(lengths).view(_TICKS).tolist()  # in a unit that divides both
        ticks = ticks if ours == 1 else ticks * ours
        return ticks if theirs == 1 else ticks // theirs
    if old.kind == "m":
        raise refusal(f"{old} cannot become {new}, as months and years have no one length")
    if _unit(old) in "YM":
        return _in_other_unit(_first_day(_in_other_unit(ticks, old, _MONTHS)), _DAYS, new)
    days = _in_other_unit(ticks, old, _DAYS)
    guess = days * 4800 // 146_097  # the months and the days of 400 years
    months = guess - (_first_day(guess) > days) + (_first_day(guess + 1) <= days)
    return _in_other_unit(months, _MONTHS, new)


def _first_day(months: Any) -> Any:
    """Both count from 1970. Years are taken to begin in March, so that a leap day comes last."""
    year, month = divmod(months + (12 * 1970 - 2), 12)
    return 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - 719_468


def _unit(dtype: DType) -> str:
    return np.datetime_data(dtype)[0]
