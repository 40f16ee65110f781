"""Steps that work entry by entry. A chain of them shares one loop, and stays in registers."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from distlin._core.operation import Array
from distlin._engines.lanes.language.control import loop
from distlin._engines.lanes.language.tile import FITS_REGISTERS
from distlin._engines.lanes.lowering.entries import Computed, Entries, Key, Vector, as_matrices
from distlin._engines.lanes.lowering.ufuncs import find_rule
from distlin._engines.lanes.lowering.vectors import Rule, cast, select
from distlin._trace import program as p
from distlin._trace.program import Step, Value, View

ENTRYWISE = p.Elementwise | p.Cast | p.ComplexPart | p.Complex | p.Select


def run_chain(
    chain: Sequence[Step], values: Mapping[Value, Entries], wanted: Sequence[Value], is_last: bool
) -> list[Entries]:
    """The `wanted` results of these steps, all of which have one shape.

    `is_last` says that the kernel ends with them. A long output is then computed entry by entry as
    it is written to the caller's array, so that the work overlaps the wait for memory.
    """
    steps, made = list(chain), {step.results[0] for step in chain}
    taken = list(dict.fromkeys(v for step in chain for v in step.operands if v not in made))
    sources, repeats = _without_repeats([values[value] for value in taken])

    def computed(arrays: Sequence[Entries], key: Key) -> list[Vector]:
        known = {value: array[key] for value, array in zip(taken, arrays, strict=True)}
        for step in steps:
            known[step.results[0]] = _rule(step)(*map(known.get, step.operands))
        return [known[value] for value in wanted]

    first, flat = wanted[0], [source.reshape(-1) for source in sources]
    is_one_row = len(wanted) == 1 and first.size > FITS_REGISTERS and first.dtype.kind != "c"
    if is_last and is_one_row and repeats is None and all(View.of(x.places) for x in flat):
        buffer = Computed(lambda i: computed(flat, i)[0], first.dtype)
        return [Entries(buffer, np.arange(first.size).reshape(first.shape))]

    results = [Entries.new(sources[0].shape, value.dtype) for value in wanted]
    arrays = as_matrices(*results, *sources)
    targets, sources = arrays[: len(wanted)], arrays[len(wanted) :]
    for i in loop(0, arrays[0].shape[0]):
        for j in loop(0, arrays[0].shape[1]):
            for target, vector in zip(targets, computed(sources, (i, j)), strict=True):
                target[i, j] = vector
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


def _without_repeats(operands: list[Entries]) -> tuple[list[Entries], Array | None]:
    """Drops the entries that broadcasting repeats in all operands alike, if that halves the work.

    Also gives, for each original entry, which of the remaining ones it equals.
    """
    places = np.stack([operand.places.reshape(-1) for operand in operands])
    if 2 * max(np.count_nonzero(np.bincount(row)) for row in places) > places.shape[1]:
        return operands, None
    distinct, repeats = np.unique(places, axis=1, return_inverse=True)
    if 2 * distinct.size > places.size:
        return operands, None
    return list(map(Entries.at, operands, distinct)), repeats.reshape(operands[0].shape)
