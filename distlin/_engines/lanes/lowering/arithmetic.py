"""The rules that move, reduce and multiply entries. Each takes a step and its operands."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir

from distlin._core.dtypes import DType
from distlin._engines.lanes.language.complexes import from_vectors, vectors_of, zero_of
from distlin._engines.lanes.language.control import (
    BLOCK,
    Index,
    Loop,
    Position,
    blocks,
    integer,
    loop,
)
from distlin._engines.lanes.language.tile import FITS_REGISTERS, sums
from distlin._engines.lanes.language.writer import I1, I32, current, part_dtype, using
from distlin._engines.lanes.lowering.entries import Entries, Vector, constant
from distlin._engines.lanes.lowering.fourier import transform_row
from distlin._engines.lanes.lowering.sorting import sort_row
from distlin._engines.lanes.lowering.ufuncs import find_rule
from distlin._engines.lanes.lowering.vectors import Rule, is_nonzero, select_by_bits
from distlin._trace import program
from distlin._trace.program import Value

# With up to this many rows to choose from, visiting all is quicker than visiting each lane's.
_FEW_CHOICES = 8


def _new(result: Value) -> Entries:
    return Entries.new(result.shape, result.dtype)


def _rule(ufunc: np.ufunc, *dtypes: DType) -> Rule:
    rule = find_rule(ufunc, *dtypes)
    assert rule is not None
    return rule


def _constant(primitive: program.Constant, result: Value) -> Entries:
    return constant(np.array(primitive.array, result.dtype, order="C"))


def _rearrange(primitive: program.Rearrange, result: Value, *operands: Entries) -> Entries:
    if len(operands) == 1:
        return operands[0].take(primitive.places)
    joined, moves = _new(result), primitive.moves(operand.places.size for operand in operands)
    for operand, (targets, sources) in zip(operands, moves, strict=True):
        joined.at(targets).assign(operand.take(sources))
    return joined


def _take(primitive: program.Take, result: Value, rows: Entries, chosen: Entries) -> Entries:
    taken, (choices, width) = _new(result), rows.shape
    for i in loop(0, chosen.shape[0]):
        (first, _), *others = _chosen_rows(chosen, i, choices)
        for j in loop(0, width):
            picked = rows[first, j]
            for row, is_chosen in others:
                picked = select_by_bits(is_chosen, rows[row, j], picked)
            taken[i, j] = picked
    return taken


def put_in_place(primitive: Any, changed: Entries, chosen: Entries, new: Entries) -> Entries:
    choices, width = changed.shape
    combine = _rule(np.add, changed.dtype) if primitive.adds else lambda old, given: given
    for i in loop(0, chosen.shape[0]):
        targets = _chosen_rows(chosen, i, choices)
        for j in loop(0, width):
            for row, is_chosen in targets:
                old = changed[row, j]
                changed[row, j] = select_by_bits(is_chosen, combine(old, new[i, j]), old)
    return changed


def _chosen_rows(chosen: Entries, i: Position, choices: int) -> list[tuple[Position, Vector]]:
    """Rows to visit, each with a mask of lanes that chose it. Each lane is in just one mask."""
    builder, count, indices = current().builder, current().lanes, chosen[i]
    if choices <= _FEW_CHOICES:
        return [(k, builder.icmp_signed("==", indices, indices.type(k))) for k in range(choices)]
    rows = [Index(builder.extract_element(indices, I32(lane))) for lane in range(count)]
    bits = map(ir.VectorType(I1, count), np.eye(count, dtype=int).tolist())
    return list(zip(rows, bits, strict=True))


def _fold(ufunc: np.ufunc, dtype: DType, n: Position, term: Callable[[Position], Vector]) -> Vector:
    combine, total = _rule(ufunc, dtype), Entries.new((1,), dtype)
    total[0] = term(0)
    # Terms are combined in blocks, which the processor can overlap. A product keeps NumPy's order
    # instead, because the order decides whether it overflows.
    for some in ([k] for k in loop(1, n)) if ufunc is np.multiply else blocks(1, n):
        total[0] = combine(total[0], reduce(combine, map(term, some)))
    return total[0]


def _zero(dtype: DType) -> Any:
    """NumPy's sums start from +0, so a sum of negative zeros is +0."""
    return -zero_of(dtype)


def _reduce(primitive: program.Reduce, result: Value, x: Entries) -> Entries:
    reduced, (count, n) = _new(result), x.shape
    if primitive.kind == "sum" and x.dtype.kind in "fc":
        with using(dtype=part_dtype(x.dtype), longest=n):
            for rows in blocks(0, count):
                totals = sums(
                    0,
                    n,
                    lambda k: [from_vectors(x[i, k]) for i in rows],
                    [_zero(x.dtype)] * len(rows),
                )
                for i, total in zip(rows, totals, strict=True):
                    reduced[i] = vectors_of(total)
        return reduced
    for i in loop(0, count):
        if primitive.ufunc:
            reduced[i] = _fold(primitive.ufunc, x.dtype, n, lambda k: x[i, k])
        else:
            beats = np.greater if primitive.kind == "argmax" else np.less
            reduced[i] = _place_of_best(beats, x.dtype, n, lambda k: x[i, k])
    return reduced


def _place_of_best(
    beats: np.ufunc, dtype: DType, n: int, term: Callable[[Position], Vector]
) -> Vector:
    """The position of the first largest, or smallest. As in NumPy, NaN beats every number."""
    writer, is_better, is_nan = current(), _rule(beats, dtype), _rule(np.isnan, dtype)
    best, place = Entries.new((1,), dtype), Entries.new((1,), np.dtype(np.int64))
    builder = writer.builder

    def better(old: tuple[Vector, Vector], new: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
        leads = builder.or_(is_nonzero(is_better(new[0], old[0])), is_nonzero(is_nan(new[0])))
        wins = builder.and_(leads, builder.not_(is_nonzero(is_nan(old[0]))))
        return select_by_bits(wins, new[0], old[0]), select_by_bits(wins, new[1], old[1])

    best[0], place[0] = term(0), writer.splat(integer(0))
    for some in blocks(1, n):
        top, i = reduce(better, [(term(k), writer.splat(integer(i))) for i, k in enumerate(some)])
        found = top, builder.add(i, writer.splat(integer(some[0])))
        best[0], place[0] = better((best[0], place[0]), found)
    return place[0]


def _cumulative_sum(primitive: program.CumulativeSum, result: Value, x: Entries) -> Entries:
    totals, add = x.copy(), _rule(np.add, x.dtype)
    for i in loop(0, x.shape[0]):
        for k in loop(1, x.shape[1]):
            totals[i, k] = add(totals[i, k - 1], totals[i, k])
    return totals


def _row_by_row(
    of_row: Callable[..., Entries], primitive: Any, result: Value, x: Entries
) -> Entries:
    if x.shape[0] == 1:
        return of_row(x.row(0), primitive)
    rows = _new(result)
    for i in Loop(0, x.shape[0]) if result.size > FITS_REGISTERS else range(x.shape[0]):
        rows.set_row(i, of_row(x.row(i), primitive))
    return rows


def _matmul(primitive: program.MatMul, result: Value, a: Entries, b: Entries) -> Entries:
    product, (count, rows, columns), n = _new(result), result.shape, a.shape[2]
    if n == 0:
        return constant(np.zeros(result.shape, result.dtype))
    for batch in loop(0, count):
        # Up to eight entries are summed together. They share loads, and fit in any registers.
        for some_rows in blocks(0, rows, 2 * BLOCK // min(columns + (columns == 3), BLOCK)):
            for some_columns in blocks(0, columns):

                def factors(k: Position) -> list[tuple[Vector, Vector]]:
                    left = [a[batch, i, k] for i in some_rows]
                    right = [b[batch, k, j] for j in some_columns]
                    return [(x, y) for x in left for y in right]

                keys = [(batch, i, j) for i in some_rows for j in some_columns]
                for key, dot in zip(keys, _dots(factors, len(keys), n, n, a.dtype), strict=True):
                    product[key] = dot
    return product


def _convolve(primitive: program.Convolve, result: Value, a: Entries, v: Entries) -> Entries:
    """Entry p of the full result is the sum of a[p - k] v[k], over the k for which both exist.

    Padding a with zeros would be simpler, but zero times an inf or NaN in v is NaN.
    """
    out, n, m, length = _new(result), a.shape[1], v.shape[1], result.shape[1]
    first, dtype = (n + m - 1 - length) // 2, result.dtype
    add, multiply = _rule(np.add, dtype), _rule(np.multiply, dtype)
    parts = [
        (first, m - 1, True, False),
        (m - 1, n, False, False),
        (n, first + length, False, True),
    ]
    for row in loop(0, result.shape[0]):
        for start, stop, is_head, is_tail in parts:
            for some in blocks(start, stop, 2 * BLOCK):
                # Sum over the k that all p of the block have. Near an end, some p have more.
                low, high = some[-1] - n + 1 if is_tail else 0, some[0] + 1 if is_head else m

                def pair(p: Position, k: Position) -> tuple[Vector, Vector]:
                    return a[row, p - k], v[row, k]

                dots = _dots(
                    lambda k: [pair(p, low + k) for p in some], len(some), high - low, m, dtype
                )
                for j, (p, total) in enumerate(zip(some, dots, strict=True)):
                    more = [high + i for i in range(j * is_head)]
                    for k in more + [low - i for i in range(1, (len(some) - j) * is_tail)]:
                        total = add(total, multiply(*pair(p, k)))
                    out[row, p - first] = total
    return out


def _dots(
    factors: Callable[[Position], list[tuple[Vector, Vector]]],
    count: int,
    n: Position,
    longest: int,
    dtype: DType,
) -> list[Vector]:
    if dtype.kind not in "fc":
        multiply = _rule(np.multiply, dtype)
        return [_fold(np.add, dtype, n, lambda k: multiply(*factors(k)[i])) for i in range(count)]
    with using(dtype=part_dtype(dtype), longest=longest):
        totals = sums(
            0,
            n,
            lambda k: [from_vectors(x) * from_vectors(y) for x, y in factors(k)],
            [_zero(dtype)] * count,
        )
    return [vectors_of(total) for total in totals]


RULES: dict[type, Callable[..., Any]] = {
    program.Constant: _constant,
    program.Rearrange: _rearrange,
    program.View: lambda view, result, x: x.take(view.places(result.shape)),
    program.Take: _take,
    program.Put: lambda put, result, rows, *others: put_in_place(put, rows.copy(), *others),
    program.Reduce: _reduce,
    program.CumulativeSum: _cumulative_sum,
    program.Sort: partial(_row_by_row, sort_row),
    program.Fourier: partial(_row_by_row, transform_row),
    program.MatMul: _matmul,
    program.Convolve: _convolve,
}
