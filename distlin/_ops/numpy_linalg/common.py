"""What NumPy's functions share: how they take arrays, and how they give results."""

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from distlin._arrays.apply import apply
from distlin._arrays.inputs import as_arrays, as_mask, shape_of
from distlin._core.call import Policy, check_mask
from distlin._core.dtypes import blank
from distlin._core.errors import ShapeError
from distlin._core.operation import Form, Lengths, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._core.results import named_results
from distlin._core.status import Status
from distlin._ops.common import SQUARE
from distlin._ops.composed import composed
from distlin._ops.entries import MATRIX_TRANSPOSE
from distlin._trace.array import RULES, holds_traced, traced

Function = Callable[..., Any]

_KEYWORDS = {"on_error": None, "return_status": False, "where": None}


class NotMatrices(ShapeError, np.linalg.LinAlgError):
    """A shape that NumPy refuses with its own class, and distlin elsewhere with `ShapeError`."""


@dataclass
class Use:
    """One call of a function that can fail. It keeps the status until the results are ready."""

    name: str
    keywords: dict[str, Any]
    status: Any = None

    def run(self, operation: Function, *inputs: Any, **options: Any) -> Any:
        """The operation's results without the status. That becomes the call's."""
        results = operation(*inputs, **options, **self.keywords)
        if not self.keywords["return_status"]:
            return results
        *results, self.status = results
        return results if len(results) > 1 else results[0]

    def cannot_fail(self, result: Any, core_rank: int = 0) -> Any:
        """The result, with `where` and the status as they are if no matrix fails."""
        where = self.keywords["where"]
        if where is None and not self.keywords["return_status"]:
            return result
        batch = result.shape[: result.ndim - core_rank]
        self.status = np.zeros_like(result, np.uint8, shape=batch)
        if where is None:
            return result
        mask = as_array(self.name, where, is_mask=True)
        check_mask(self.name, shape_of(self.status), shape_of(mask), mask.dtype)
        self.status = np.where(mask, self.status, np.uint8(Status.SKIPPED))
        return np.where(mask[(..., *[None] * core_rank)], result, blank(result.dtype))

    def matrices(self, given: Any, is_square: bool = False) -> Any:
        """A stack, of a dtype that NumPy's LAPACK routines take."""
        a = check_stack(self.name, as_array(self.name, given), is_square)
        if a.dtype.kind in "fc" and a.dtype.char not in "fdFD":
            raise TypeError(f"{self.name}: array type {a.dtype.name} is unsupported in linalg")
        return a


def can_fail(function: Function) -> Function:
    """Makes NumPy's function of one that takes a `Use` first."""
    name = function.__name__

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        use = Use(name, {key: kwargs.pop(key, usual) for key, usual in _KEYWORDS.items()})
        policy = Policy.from_keywords(name, use.keywords["on_error"], use.keywords["return_status"])
        results = function(use, *args, **kwargs)
        if not policy.returns_status:
            return results
        named = results._asdict() if hasattr(results, "_fields") else {"result": results}
        return named_results(name, (*named, "status"), [*named.values(), use.status])

    _, *own = inspect.signature(function).parameters.values()
    kind = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(key, kind, default=usual) for key, usual in _KEYWORDS.items()]
    vars(public)["__signature__"] = inspect.Signature([*own, *added])
    RULES[getattr(np.linalg, name)] = public
    return public


def of_squares(function: Function, outputs: Sequence[OutputSpec], *options: Option) -> Function:
    """An operation that only this namespace has, composed from a function of one square matrix."""
    form = functools.partial(_square_form, function, tuple(outputs))
    op = OperationSpec(function.__name__.lstrip("_"), form, _cost, options)
    return lambda a, **keywords: apply(op, [a], **keywords)


def _cost(lengths: Lengths) -> float:
    """Unlike a closure it pickles, which a record that is not registered needs."""
    return 10 * lengths["M"] ** 3


def _square_form(function: Function, outputs: tuple[OutputSpec, ...], **options: Any) -> Form:
    return Form(SQUARE, outputs, composed(function, options, checks_itself=True))


@functools.cache
def result_type(name: str) -> Any:
    """The named tuple that NumPy's function returns, which has no public name."""
    return type(getattr(np.linalg, name)(np.eye(1)))


def as_array(name: str, given: Any, is_mask: bool = False) -> Any:
    """A NumPy, Dask or traced array. As in NumPy, axes count by position and not by label."""
    if type(given) is np.ndarray:
        return given
    if holds_traced(given):
        return traced(given)
    op, given = replace(MATRIX_TRANSPOSE, name=name), given.data if _is_labelled(given) else given
    array = as_mask(op, given) if is_mask else as_arrays(op, [given], {})[0]
    if is_lazy(array) and np.ma.isMaskedArray(array._meta):
        return da.ma.filled(array, 0) if is_mask else da.ma.filled(inexact(array), np.nan)
    return array


def _is_labelled(given: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return bool(xarray and isinstance(given, xarray.DataArray))


def check_stack(name: str, a: Any, is_square: bool) -> Any:
    if a.ndim < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        needed = "(..., M, M)" if is_square else "(..., M, N)"
        raise NotMatrices(f"{name}: a has shape {a.shape}, but needs {needed}")
    return a


def like(given: Any, result: Any) -> Any:
    """As NumPy does, gives the result the class of an input such as `np.matrix`."""
    if _is_labelled(given):
        return given.copy(data=result) if given.shape == result.shape else result
    keeps_class = isinstance(given, np.ndarray) and not np.ma.isMaskedArray(given)
    return result.view(type(given)) if keeps_class and type(result) is np.ndarray else result


def is_lazy(*arrays: Any) -> bool:
    return any(isinstance(array, da.Array) for array in arrays)


def inexact(a: Any) -> Any:
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def adjoint(a: Any) -> Any:
    swapped = np.swapaxes(a, -1, -2)
    return swapped.conj() if a.dtype.kind == "c" else swapped


def scalar(result: Any) -> Any:
    """As in NumPy, one number comes as a scalar."""
    return result[()] if type(result) is np.ndarray else result


def default_tolerance(a: Any) -> float:
    return float(np.finfo(inexact(np.empty(0, a.dtype)).dtype).eps) * int(max(a.shape[-2:]))
