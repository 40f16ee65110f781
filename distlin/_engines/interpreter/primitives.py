"""The primitives that cannot fail, in NumPy.

NumPy has several routines for one function, which round differently, and it picks one by the
arrays' strides. Where that matters the operands are made contiguous first, so that a matrix gets
the same bits in any piece.
"""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distlin._core.operation import Array
from distlin._engines.choice import choose_engine
from distlin._engines.driver import run
from distlin._trace import program
from distlin._trace.lifetimes import is_reshape
from distlin._trace.program import Step, Value

Function = Callable[..., Array]

# NumPy restarts its inner loop for each row, so rows shorter than this go column by column.
_SHORT_ROW = 8
# A piece is multiplied by a shared matrix in one call of BLAS, if that has this many entries.
# A smaller one stays in the cache anyway.
_LARGE_SHARED_MATRIX = 1024
# From this length, a row is worth the special ways of sorting below.
_LONG_ROW = 256
_CORRECTLY_ROUNDED = (np.add, np.subtract, np.multiply, np.divide, np.sqrt, np.square, np.negative)
_TAKING_OUT = program.Elementwise | program.Put | program.MatMul | program.Fourier | program.Sort


def prepare(step: Step, engine: str, shared: Collection[Value]) -> Callable[..., Sequence[Array]]:
    """A function from the piece's statuses and the step's operands to its results."""
    if isinstance(step.primitive, program.Operate):
        call = choose_engine(step.primitive.call, engine)
        return lambda status, *operands: run(call, operands, None, with_dropped=True)
    function = _RULES[type(step.primitive)](step.primitive, *step.results, *step.operands)
    if is_shared_product(step, shared):
        function = _with_shared_left if step.operands[0] in shared else _with_shared_right
    return lambda status, *operands, **out: (function(*operands, **out),)


def takes_out(step: Step) -> bool:
    """Whether its function can be given a contiguous array, `out`, for the result."""
    return isinstance(step.primitive, _TAKING_OUT)


def may_overwrite(step: Step) -> bool:
    """Whether `out` may be one of the operands."""
    if isinstance(step.primitive, program.Elementwise):
        return _rounds_one_way(step.primitive, *step.results)
    return takes_out(step)


def is_shared_product(step: Step, shared: Collection[Value]) -> bool:
    """Whether one call of BLAS does this step for a whole piece."""
    factors = [value for value in step.operands if value in shared]
    is_product = isinstance(step.primitive, program.MatMul) and len(factors) == 1
    return is_product and factors[0].shape[0] == 1 and factors[0].size >= _LARGE_SHARED_MATRIX


def _constant(primitive: program.Constant, result: Value) -> Function:
    """Equal entries become one broadcast number, with which NumPy takes a piece in one loop."""
    array, first = primitive.array[None], primitive.array.reshape(-1)[:1]
    if first.size and array.tobytes() == first.tobytes() * array.size:
        array = np.broadcast_to(first, array.shape)
    return lambda: array


def _rounds_one_way(primitive: program.Elementwise, result: Value) -> bool:
    kind = result.dtype.kind
    return kind in "biu" or (kind == "f" and primitive.ufunc in _CORRECTLY_ROUNDED)


def _elementwise(primitive: program.Elementwise, result: Value, *operands: Value) -> Function:
    def on_copies(*arrays: Array, out: Array | None = None) -> Any:
        return primitive.ufunc(*map(np.ascontiguousarray, np.broadcast_arrays(*arrays)), out=out)

    return primitive.ufunc if _rounds_one_way(primitive, result) else on_copies


def _rearrange(primitive: program.Rearrange, result: Value, *operands: Value) -> Function:
    if len(operands) == 1:
        return lambda x: x.reshape(len(x), -1).take(primitive.places, axis=1)
    moves = [tuple(map(_as_slice, move)) for move in primitive.moves(x.size for x in operands)]

    def join(*arrays: Array) -> Array:
        joined = np.empty((max(map(len, arrays)), result.size), result.dtype)
        for array, (targets, sources) in zip(arrays, moves, strict=True):
            joined[:, targets] = array.reshape(len(array), -1)[:, sources]
        return joined.reshape(-1, *result.shape)

    return join


def _view(primitive: program.View, result: Value, operand: Value) -> Function:
    if is_reshape(Step(primitive, (operand,), (result,))):
        return lambda x: x.reshape(len(x), *result.shape)

    def view(x: Array) -> Array:
        flat = x.reshape(len(x), -1)[:, primitive.start :]
        strides = flat.strides[0], *(stride * flat.strides[1] for stride in primitive.strides)
        return as_strided(flat, (len(x), *result.shape), strides)

    return view


def _as_slice(places: Array) -> Any:
    is_run = len(places) and (np.diff(places) == 1).all()
    return slice(places[0], places[-1] + 1) if is_run else places


def _complex(primitive: program.Complex, result: Value, *parts: Value) -> Function:
    return lambda *pair: np.stack(np.broadcast_arrays(*pair), -1).copy().view(result.dtype)[..., 0]


def _take(rows: Array, chosen: Array) -> Array:
    taken: Array = rows[np.arange(len(rows))[:, None], chosen]
    return taken


def _copy(array: Array, out: Array | None) -> Array:
    if out is None:
        return array.copy()
    out[...] = array
    return out


def _put(primitive: program.Put, result: Value, *operands: Value) -> Function:
    def put(rows: Array, chosen: Array, new: Array, out: Array | None = None) -> Array:
        count, (n, width) = max(map(len, (rows, chosen, new))), result.shape
        changed = rows if out is rows else _copy(np.broadcast_to(rows, (count, n, width)), out)
        # `np.add.at` and `np.put` are fast only on flat arrays.
        places = (chosen + n * np.arange(count)[:, None])[..., None] * width + np.arange(width)
        change = np.add.at if primitive.adds else np.put
        change(changed.reshape(-1), places.reshape(-1), np.broadcast_to(new, places.shape).ravel())
        return changed

    return put


def _reduce(primitive: program.Reduce, result: Value, x: Value) -> Function:
    if (combine := primitive.ufunc) is None:
        return lambda rows: getattr(rows, primitive.kind)(axis=-1)
    if x.shape[1] >= _SHORT_ROW or x.dtype.kind == "c" or x.dtype == np.float16:
        return lambda rows: combine.reduce(np.ascontiguousarray(rows), axis=-1, dtype=x.dtype)

    def by_columns(rows: Array) -> Array:
        total = rows[..., 0]
        if combine is np.add and x.dtype.kind == "f":
            total = total + 0  # NumPy's sums start from +0, so they are never -0.
        for i in range(1, x.shape[1]):
            total = combine(total, rows[..., i])
        return total

    return by_columns


def _matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """NumPy rounds `a @ a.T` differently if it sees that both are one array, so b is copied."""
    b = b.copy() if np.may_share_memory(a, b) else np.ascontiguousarray(b)
    product: Array = np.matmul(np.ascontiguousarray(a), b, out=out)
    return product


def _with_shared_right(a: Array, b: Array, out: Array | None = None) -> Array:
    shared = b[0, 0] if b[0, 0].flags.forc else np.ascontiguousarray(b[0, 0])
    rows = np.ascontiguousarray(a).reshape(-1, a.shape[-1])
    product: Array = np.matmul(rows, shared, out=out if out is None else out.reshape(len(rows), -1))
    return product.reshape(*a.shape[:-1], -1)


def _with_shared_left(a: Array, b: Array, out: Array | None = None) -> Array:
    is_usable = out is not None and out.mT.flags.c_contiguous
    return _with_shared_right(b.mT, a.mT, out if is_usable else None).mT


def _convolve(primitive: program.Convolve, result: Value, *operands: Value) -> Function:
    def convolve(a: Array, v: Array) -> Array:
        rows = np.empty((max(len(a), len(v)), *result.shape), result.dtype)
        a, v = (np.broadcast_to(x, rows.shape[:2] + x.shape[2:]) for x in (a, v))
        for key in np.ndindex(rows.shape[:2]):
            rows[key] = np.convolve(a[key], v[key], primitive.mode)
        return rows

    return convolve


def _fourier(primitive: program.Fourier, result: Value, x: Value) -> Function:
    norm = "forward" if primitive.name.startswith("i") else "backward"
    return partial(getattr(np.fft, primitive.name), n=primitive.length, norm=norm)


def _sort(primitive: program.Sort, result: Value, x: Value) -> Function:
    is_long, is_float = x.shape[1] >= _LONG_ROW, x.dtype.char in "efd"

    def sort(rows: Array, out: Array | None = None) -> Array:
        if primitive.indices:
            return _stable_order(rows) if is_long and is_float else rows.argsort(kind="stable")
        if primitive.ranks and is_long and x.dtype.kind != "c":
            return _partitioned(_copy(rows, out), primitive.ranks)
        (rows := _copy(rows, out)).sort()
        return rows

    return sort


def _stable_order(rows: Array) -> Array:
    """A stable argsort of floats, by a plain sort of integers, which is several times as fast.

    Each float becomes an integer of the same order, whose last bits are replaced by its position.
    """
    n, largest = rows.shape[-1], np.iinfo(np.int64).max
    last_bits, keys = (1 << (n - 1).bit_length()) - 1, np.add(rows, 0, dtype=float).view(np.int64)
    np.copyto(keys, largest, where=np.isnan(rows))
    keys ^= (keys >> 63) & largest  # A more negative float has larger bits, so flip them.
    keys &= ~last_bits
    keys |= np.arange(n)
    keys.sort()
    order: Array = keys & last_bits
    # Floats that differ only in the replaced bits may be out of order. Their rows are sorted again,
    # which is quick since they are nearly sorted.
    is_close = ((keys[..., 1:] ^ keys[..., :-1]).view(np.uint64) <= last_bits).any(axis=-1)
    if is_close.any():
        nearly = np.take_along_axis(rows[is_close], order[is_close], -1)
        order[is_close] = np.take_along_axis(order[is_close], nearly.argsort(kind="stable"), -1)
    return order


def _partitioned(rows: Array, ranks: Sequence[int]) -> Array:
    """Puts in place the entries that a sort would put at these ranks.

    It takes one rank at a time, because `partition` uses vector instructions only for one.
    """
    if list(ranks) == [rows.shape[-1] - 1]:
        rows[..., -1] = rows.max(axis=-1)
    elif list(ranks) == [0]:
        rows[..., 0] = np.fmin.reduce(rows, axis=-1)
    elif ranks:
        rows.partition(middle := ranks[(len(ranks) - 1) // 2])
        _partitioned(rows[..., :middle], [k for k in ranks if k < middle])
        _partitioned(rows[..., middle + 1 :], [k - middle - 1 for k in ranks if k > middle])
    return rows


_RULES: dict[type, Callable[..., Function]] = {
    program.Constant: _constant,
    program.Elementwise: _elementwise,
    program.Cast: lambda primitive, result, x: lambda array: array.astype(result.dtype),
    program.ComplexPart: lambda primitive, *values: np.imag if primitive.is_imaginary else np.real,
    program.Complex: _complex,
    program.Select: lambda *step: np.where,
    program.Rearrange: _rearrange,
    program.View: _view,
    program.Take: lambda *step: _take,
    program.Put: _put,
    program.Reduce: _reduce,
    program.CumulativeSum: lambda primitive, result, x: lambda rows: rows.cumsum(-1, x.dtype),
    program.Sort: _sort,
    program.MatMul: lambda *step: _matmul,
    program.Convolve: _convolve,
    program.Fourier: _fourier,
}
