"""The primitives that cannot fail, in NumPy.

NumPy picks its loops, and so its rounding, by the arrays' strides. Where that matters the operands
are made contiguous, so that a matrix's bits do not depend on its piece.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distlin._core.operation import Array
from distlin._engines.choice import choose_engine
from distlin._engines.driver import run
from distlin._trace import program
from distlin._trace.program import Step, Value

Function = Callable[..., Array]

# NumPy restarts its inner loop for each row, so rows shorter than this go column by column.
_SHORT = 8
_COMBINES = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
_CORRECTLY_ROUNDED = (np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative)


def prepare(step: Step, engine: str) -> Callable[..., Sequence[Array]]:
    """A function from the step's operands to its results."""
    if isinstance(step.primitive, program.Operate):
        return _operate(step.primitive, engine)
    function = _RULES[type(step.primitive)](step.primitive, *step.results, *step.operands)
    return lambda *operands: (function(*operands),)


def _operate(primitive: program.Operate, engine: str) -> Callable[..., Sequence[Array]]:
    call = choose_engine(primitive.call, engine)
    return lambda *operands: run(call, operands, None, with_dropped=True)


def _elementwise(primitive: program.Elementwise, result: Value, *operands: Value) -> Function:
    ufunc = primitive.ufunc
    if result.dtype.kind in "biu" or (result.dtype.kind == "f" and ufunc in _CORRECTLY_ROUNDED):
        return ufunc
    return lambda *arrays: ufunc(*map(_packed, np.broadcast_arrays(*arrays)))


def _packed(array: Array) -> Array:
    return np.ascontiguousarray(array)


def _rearrange(primitive: program.Rearrange, result: Value, *operands: Value) -> Function:
    places = primitive.places
    if len(operands) > 1:
        return _join(places, result, operands)
    return lambda x: x.reshape(len(x), -1).take(places, axis=1)


def _view(primitive: program.View, result: Value, operand: Value) -> Function:
    def view(x: Array) -> Array:
        flat = x.reshape(len(x), -1)[:, primitive.start :]
        strides = flat.strides[0], *(stride * flat.strides[1] for stride in primitive.strides)
        return as_strided(flat, (len(x), *result.shape), strides, writeable=False)

    return view


def _join(places: Array, result: Value, operands: Sequence[Value]) -> Function:
    moves, wanted = [], places.reshape(-1)
    for operand in operands:
        targets = np.flatnonzero((wanted >= 0) & (wanted < operand.size))
        moves.append((_as_slice(targets), _as_slice(wanted[targets])))
        wanted = wanted - operand.size

    def join(*arrays: Array) -> Array:
        joined = np.empty((max(map(len, arrays)), result.size), result.dtype)
        for array, (targets, sources) in zip(arrays, moves, strict=True):
            joined[:, targets] = array.reshape(len(array), -1)[:, sources]
        return joined.reshape(-1, *result.shape)

    return join


def _as_slice(places: Array) -> Any:
    is_run = len(places) and (np.diff(places) == 1).all()
    return slice(places[0], places[-1] + 1) if is_run else places


def _complex(primitive: program.Complex, result: Value, *parts: Value) -> Function:
    return lambda *pair: np.stack(np.broadcast_arrays(*pair), -1).copy().view(result.dtype)[..., 0]


def _take(rows: Array, chosen: Array) -> Array:
    taken: Array = rows[np.arange(len(rows))[:, None], chosen]
    return taken


def _reduce(primitive: program.Reduce, result: Value, x: Value) -> Function:
    if primitive.kind not in _COMBINES:
        return lambda rows: getattr(rows, primitive.kind)(axis=-1)
    combine = _COMBINES[primitive.kind]
    if x.shape[1] >= _SHORT or x.dtype.kind == "c" or x.dtype == np.float16:
        return lambda rows: combine.reduce(_packed(rows), axis=-1, dtype=x.dtype)

    def by_columns(rows: Array) -> Array:
        total = rows[..., 0]
        if combine is np.add and x.dtype.kind == "f":
            total = total + 0  # NumPy's sums start from +0, so they are never -0.
        for i in range(1, x.shape[1]):
            total = combine(total, rows[..., i])
        return total

    return by_columns


def _matmul(a: Array, b: Array) -> Array:
    """NumPy has another routine for a matrix times its own transpose, so a copy hides that."""
    product: Array = _packed(a) @ (b.copy() if np.may_share_memory(a, b) else _packed(b))
    return product


def _sort(primitive: program.Sort, result: Value, x: Value) -> Function:
    return (lambda rows: rows.argsort(kind="stable")) if primitive.indices else np.sort


_RULES: dict[type, Callable[..., Function]] = {
    program.Constant: lambda primitive, result: lambda: primitive.array[None],
    program.Elementwise: _elementwise,
    program.Cast: lambda primitive, result, x: lambda array: array.astype(result.dtype),
    program.ComplexPart: lambda primitive, *values: np.imag if primitive.is_imaginary else np.real,
    program.Complex: _complex,
    program.Select: lambda *step: np.where,
    program.Rearrange: _rearrange,
    program.View: _view,
    program.Take: lambda *step: _take,
    program.Reduce: _reduce,
    program.CumulativeSum: lambda primitive, result, x: lambda rows: rows.cumsum(-1, x.dtype),
    program.Sort: _sort,
    program.MatMul: lambda *step: _matmul,
}
