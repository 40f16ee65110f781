"""Steps that work entry by entry. A chain of them shares one loop, and stays in registers."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from distlin._core.operation import Array
from distlin._engines.lanes.language.control import loop
from distlin._engines.lanes.lowering.entries import Entries, side_by_side
from distlin._engines.lanes.lowering.ufuncs import find_rule
from distlin._engines.lanes.lowering.vectors import Rule, cast, select
from distlin._trace import program as p
from distlin._trace.program import Step, Value

ENTRYWISE = p.Elementwise | p.Cast | p.ComplexPart | p.Complex | p.Select


def run_chain(
    chain: Sequence[Step], values: Mapping[Value, Entries], wanted: Sequence[Value]
) -> list[Entries]:
    """The `wanted` results of these steps, all of which have one shape."""
    made = {step.results[0] for step in chain}
    taken = list(dict.fromkeys(v for step in chain for v in step.operands if v not in made))
    sources, repeats = _distinct([values[value] for value in taken])
    results = [Entries.new(sources[0].shape, value.dtype) for value in wanted]
    arrays = side_by_side(*results, *sources)
    targets, sources = arrays[: len(wanted)], arrays[len(wanted) :]
    for i in loop(0, arrays[0].shape[0]):
        for j in loop(0, arrays[0].shape[1]):
            known = {value: source[i, j] for value, source in zip(taken, sources, strict=True)}
            for step in chain:
                known[step.results[0]] = _rule(step)(*map(known.get, step.operands))
            for value, target in zip(wanted, targets, strict=True):
                target[i, j] = known[value]
    return results if repeats is None else [result.at(repeats) for result in results]


def _rule(step: Step) -> Rule:
    dtypes = [value.dtype for value in step.operands]
    match step.primitive:
        case p.Elementwise(ufunc) if rule := find_rule(ufunc, *dtypes):
            return rule
        case p.Cast():
            return partial(cast, source=dtypes[0], target=step.results[0].dtype)
        case p.ComplexPart(is_imaginary):
            return lambda pair: pair[is_imaginary]
        case p.Complex():
            return lambda *pair: pair
    return select


def _distinct(operands: list[Entries]) -> tuple[list[Entries], Array | None]:
    """Where broadcasting repeats an entry in all the operands, it is computed once."""
    places = np.stack([operand.places.reshape(-1) for operand in operands])
    if 2 * max(np.count_nonzero(np.bincount(row)) for row in places) > places.shape[1]:
        return operands, None
    distinct, repeats = np.unique(places, axis=1, return_inverse=True)
    if 2 * distinct.size > places.size:
        return operands, None
    return list(map(Entries.at, operands, distinct)), repeats.reshape(operands[0].shape)
