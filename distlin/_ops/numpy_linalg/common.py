"""What NumPy's functions share: how they take arrays, and how they give results."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np

from distlin._arrays.apply import apply
from distlin._arrays.inputs import as_arrays, as_mask, shape_of
from distlin._arrays.located import in_one_place, is_labelled, relocated
from distlin._arrays.packed import packing_of
from distlin._core.call import Policy, check_mask, selection, without_extra_axes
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
class FallibleCall:
    """One call of a function that can fail. It keeps the status until the results are ready."""

    name: str
    keywords: dict[str, Any]
    status: Any = None

    def run(self, op: OperationSpec, *inputs: Any, **options: Any) -> Any:
        """The operation's results without the status, which becomes the call's."""
        results = apply(as_in_numpy(op, *inputs), inputs, **options, **self.keywords)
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
        mask = without_extra_axes(as_input(self.name, where, is_mask=True), len(batch))
        check_mask(self.name, shape_of(self.status), shape_of(mask), mask.dtype)
        mask = selection(mask)
        self.status = np.where(mask, self.status, np.uint8(Status.SKIPPED))
        return np.where(mask[(..., *[None] * core_rank)], result, blank(result.dtype))

    def matrices(self, given: Any, is_square: bool = False) -> Any:
        return check_stack(self.name, self.numbers(given), is_square)

    def numbers(self, given: Any) -> Any:
        """An array of a dtype that NumPy's LAPACK routines take."""
        a = as_input(self.name, given)
        if a.dtype.kind in "fc" and a.dtype.char not in "fdFD":
            raise TypeError(f"{self.name}: array type {a.dtype.name} is unsupported in linalg")
        return a


def can_fail(function: Function) -> Function:
    """Makes the public function, with `on_error` and the like, of one that takes a call first."""
    name = function.__name__
    _, *own = inspect.signature(function).parameters.values()
    names = [parameter.name for parameter in own]

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        call = FallibleCall(name, {key: kwargs.pop(key, usual) for key, usual in _KEYWORDS.items()})
        on_error, return_status, where = call.keywords.values()
        Policy.from_keywords(name, on_error, return_status)  # It checks them.
        if any(map(is_labelled, (*args, *kwargs.values()))):  # The operations see no labels.
            inputs = [*zip(names, args, strict=False), *kwargs.items()]
            in_one_place(name, inputs, where)
        results = function(call, *args, **kwargs)
        if not return_status:
            return results
        named = results._asdict() if hasattr(results, "_fields") else {"result": results}
        return named_results(name, (*named, "status"), [*named.values(), call.status])

    kind = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(key, kind, default=usual) for key, usual in _KEYWORDS.items()]
    vars(public)["__signature__"] = inspect.Signature([*own, *added])
    RULES[getattr(np.linalg, name)] = public
    return public


def as_in_numpy(op: OperationSpec, *inputs: Any) -> OperationSpec:
    """The spec for these inputs. NumPy computes in double precision, and rounds the results."""
    return _in_double(op) if all(a.dtype.char in "fF" for a in inputs) else op


@functools.cache
def _in_double(op: OperationSpec) -> OperationSpec:
    """Its extra option tells it from `op` in Dask's keys and in a job's record."""
    options = (*op.options, Option("double", "flag", True, "compute in double precision"))
    form, cost = functools.partial(_form_of, op), functools.partial(_cost_of, op)
    return replace(op, form=form, cost=cost, options=options, in_double=True)


# Specs that are not registered are pickled field by field, so they hold no closures.
def _form_of(op: OperationSpec, double: bool, **options: Any) -> Form:
    return op.form(**options)


def _cost_of(op: OperationSpec, lengths: Lengths) -> float:
    return op.cost(lengths)


def square_operation(
    function: Function, outputs: Sequence[OutputSpec], *options: Option
) -> OperationSpec:
    """An operation that only this namespace has, composed from a function of one square matrix."""
    form = functools.partial(_square_form, function, tuple(outputs))
    return OperationSpec(function.__name__.lstrip("_"), form, _square_cost, options)


def _square_cost(lengths: Lengths) -> float:
    return 10 * lengths["M"] ** 3


def _square_form(function: Function, outputs: tuple[OutputSpec, ...], **options: Any) -> Form:
    return Form(SQUARE, outputs, composed(function, options, checks_itself=True))


@functools.cache
def result_type(name: str) -> Any:
    """The named tuple that NumPy's function returns, which has no public name."""
    return type(getattr(np.linalg, name)(np.eye(1)))


def as_input(name: str, given: Any, is_mask: bool = False) -> Any:
    """A NumPy, Dask or traced array. As in NumPy, axes count by position and not by label."""
    if type(given) is np.ndarray:
        return given
    if holds_traced(given):
        return traced(given)
    op = replace(MATRIX_TRANSPOSE, name=name)
    array = as_mask(op, given) if is_mask else as_arrays(op, [given], {})[0]
    if is_lazy(array) and np.ma.isMaskedArray(array._meta):
        return da.ma.filled(array, 0) if is_mask else da.ma.filled(inexact(array), np.nan)
    return array


def check_stack(name: str, a: Any, is_square: bool) -> Any:
    if a.ndim < 2 or (is_square and a.shape[-1] != a.shape[-2]):
        needed = "(..., M, M)" if is_square else "(..., M, N)"
        raise NotMatrices(f"{name}: a has shape {a.shape}, but needs {needed}")
    return a


def in_class_of(given: Any, result: Any) -> Any:
    """As NumPy does, gives the result the class of an input such as `np.matrix`."""
    if is_labelled(given) and given.shape == result.shape:
        labelled = relocated(given.copy(data=result))
        for key in packing_of("", given).spent_attributes:
            labelled.attrs.pop(key, None)
        return labelled
    keeps_class = isinstance(given, np.ndarray) and not np.ma.isMaskedArray(given)
    return result.view(type(given)) if keeps_class and type(result) is np.ndarray else result


def is_lazy(*arrays: Any) -> bool:
    return any(isinstance(array, da.Array) for array in arrays)


def inexact(a: Any) -> Any:
    return a if a.dtype.kind in "fc" else a.astype(np.float64)


def scalar(result: Any) -> Any:
    """As in NumPy, one number comes as a scalar."""
    return result[()] if type(result) is np.ndarray else result


def default_tolerance(a: Any) -> float:
    return float(np.finfo(inexact(np.empty(0, a.dtype)).dtype).eps) * int(max(a.shape[-2:]))
