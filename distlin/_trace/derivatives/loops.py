"""The derivative of a loop is a loop that carries, scans and stacks the tangents too."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from distlin._core.operation import Array
from distlin._trace import program as p
from distlin._trace.array import Traced
from distlin._trace.derivatives.tangent import Tangent, directions_in
from distlin._trace.layouts import numbered
from distlin._trace.program import Program, Step, Value
from distlin._trace.recorder import recorder

# From the tangents of a body's inputs, through its steps, to those of these outputs.
Walk = Callable[[Mapping[Value, Tangent], Sequence[Step], Sequence[Value]], list[Tangent]]

# A loop's tangents spread to more entries at each pass. After this many, assume they reach all.
_MOST_EXACT_PASSES = 3


def through_loop(
    step: Step,
    loop: p.Scan | p.Iterate,
    wanted: Collection[Value],
    tangent_of: Callable[[Value], Tangent],
    walk: Walk,
) -> dict[Value, Tangent]:
    """Adds the loop with its tangents, and gives the tangents of its results."""
    active, body, carried, own = recorder(), loop.body, loop.carried, p.own_inputs(loop)
    given = [tangent_of(value) for value in step.operands[:own]]
    patterns: list[Any] = [
        t.present if i < carried else t.present.any(1) for i, t in enumerate(given)
    ]
    stacked = [i for i in range(carried, len(step.results)) if step.results[i] in wanted]
    outputs = [body.outputs[i] for i in (*range(carried), *stacked)]
    hazards = [tangent.hazards for tangent in given]
    passes = 0
    while True:
        with active.loop_body() as scope:
            slots = {
                i: active.new_value((int(pattern.sum()),), body.inputs[i].dtype)
                for i, pattern in enumerate(patterns)
                if pattern.any()
            }
            inner = {
                body.inputs[i]: _unpacked(slot, patterns[i]).flagged(hazards[i])
                for i, slot in slots.items()
            }
            found = walk(inner, body.steps, outputs)
            packed = [
                tangent.at(patterns[i] if i < carried else tangent.present).value
                for i, tangent in enumerate(found)
            ]
        grown = [
            i
            for i, tangent in enumerate(found[:carried])
            if (tangent.present & ~patterns[i]).any() or tangent.hazards not in hazards[i]
        ]
        if not grown:
            break
        passes += 1
        for i in grown:
            patterns[i], hazards[i] = (
                patterns[i] | found[i].present,
                hazards[i] | found[i].hazards,
            )
            if passes >= _MOST_EXACT_PASSES:
                patterns[i][directions_in(patterns[i])] = True

    more_carried = [i for i in slots if i < carried]
    more_scanned = [i for i in slots if i >= carried]
    more_stacked = [i for i in range(carried, len(found)) if found[i]]
    operands = [
        *(given[i].at(patterns[i]).value for i in more_carried),
        *step.operands[:own],
        *(_by_rows(given[i], patterns[i]) for i in more_scanned),
    ]
    inputs = [
        *(slots[i] for i in more_carried),
        *body.inputs[:own],
        *(slots[i] for i in more_scanned),
    ]
    gives = [
        *(packed[i] for i in more_carried),
        *body.outputs,
        *(packed[i] for i in more_stacked),
    ]
    length = [loop.length] if isinstance(loop, p.Scan) else []
    last = [active.new_value(slots[i].shape, slots[i].dtype) for i in more_carried]
    stacks = [active.new_value((*length, *packed[i].shape), packed[i].dtype) for i in more_stacked]
    longer = replace(loop, body=Program(tuple(inputs), (), ()), carried=carried + len(last))
    if isinstance(longer, p.Scan):
        longer = replace(longer, scanned=longer.scanned + len(more_scanned))
    results = (*last, *step.results, *stacks)
    active.add(p.with_body(Step(longer, tuple(operands), results), scope.steps, gives))
    return {
        step.results[i]: _unpacked(value, patterns[i]).flagged(hazards[i])
        for i, value in zip(more_carried, last, strict=True)
    } | {
        step.results[stacked[i - carried]]: _stacked(value, found[i])
        for i, value in zip(more_stacked, stacks, strict=True)
    }


def _unpacked(entries: Value, present: Array) -> Tangent:
    return Tangent.of(Traced(entries), present, present)


def _by_rows(scanned: Tangent, present: Array) -> Value:
    """The entries that are `present` in each row, as (length, entries)."""
    return scanned.moved(lambda places: places.swapaxes(0, 1)[:, present]).at(...).value  # type: ignore[no-any-return]


def _stacked(entries: Value, row: Tangent) -> Tangent:
    places = np.full((entries.shape[0], *row.places.shape), -1)
    places[:, row.present] = numbered(entries.shape)
    return Tangent([entries], places.swapaxes(0, 1), entries.dtype, row.hazards)
