"""Makes one move of several in a row, so that entries are read from where they were computed."""

import itertools
from collections.abc import Sequence

import numpy as np

from distlin._core.operation import Array
from distlin._trace.passes.rewriting import rewritten
from distlin._trace.program import Program, Rearrange, Step, Value

# A join of joins becomes one step, up to this many operands.
_MOST_JOINED = 64

Move = tuple[Sequence[Value], Array]  # the operands and the places of a `Rearrange`


def compose_moves(program: Program) -> Program:
    moves: dict[Value, Move] = {}

    def rewrite(step: Step) -> Step | Sequence[Value]:
        if not isinstance(step.primitive, Rearrange):
            return step
        sources, places = narrowed(step.operands, step.primitive.places)
        if any(source in moves for source in sources):
            deeper, inner = _composed(sources, places, moves)
            # A view of a join costs nothing, while joining again is a copy.
            if len(deeper) <= (_MOST_JOINED if len(sources) > 1 else 1):
                sources, places = deeper, inner
        if len(sources) == 1 and places.shape == sources[0].shape and _is_in_order(places):
            return sources
        moves[step.results[0]] = sources, places
        return Step(Rearrange(places), tuple(sources), step.results)

    return rewritten(program, rewrite)


def _is_in_order(places: Array) -> bool:
    return bool((places.reshape(-1) == np.arange(places.size)).all())


def _starts(values: Sequence[Value]) -> list[int]:
    return list(itertools.accumulate((value.size for value in values), initial=0))


def _composed(sources: Sequence[Value], places: Array, moves: dict[Value, Move]) -> Move:
    """The same entries, among the values that the sources were rearranged from."""
    deeper: list[Value] = []
    tables, start = [], 0
    for source in sources:
        operands, inner = moves.get(source) or ([source], np.arange(source.size))
        tables.append(inner.reshape(-1) + start if start else inner.reshape(-1))
        deeper += operands
        start += sum(value.size for value in operands)
    table = np.concatenate(tables) if len(tables) > 1 else tables[0]
    return narrowed(deeper, np.asarray(table[places]))


def narrowed(sources: Sequence[Value], places: Array) -> Move:
    """The same without the sources that are unused or repeated."""
    if len(sources) == 1:
        return sources, places
    starts = np.array(_starts(sources))
    owners = np.searchsorted(starts, places, side="right") - 1
    used = np.flatnonzero(np.bincount(owners.reshape(-1))).tolist()
    kept = list(dict.fromkeys(sources[i] for i in used))
    new_starts = dict(zip(kept, _starts(kept), strict=False))
    shifts = np.zeros(len(sources), np.intp)
    shifts[used] = [new_starts[sources[i]] - starts[i] for i in used]
    return kept, np.asarray(places + shifts[owners])
