"""Finds the sorts of which only a few places are read, as for a median. Those can select."""

from dataclasses import replace

import numpy as np

from distlin._trace.passes.rewriting import rewritten
from distlin._trace.program import Iterate, Program, Rearrange, Scan, Sort, Step, Value

_MOST_RANKS = 8


def select_ranks(program: Program) -> Program:
    read: dict[Value, set[int]] = {}
    _note_reads(program, read)

    def rewrite(step: Step) -> Step:
        ranks = read[step.results[0]] if step.primitive == Sort(False) else set()
        if 0 < len(ranks) <= _MOST_RANKS and len(ranks) < step.results[0].shape[1]:
            return replace(step, primitive=Sort(False, tuple(sorted(ranks))))
        return step

    return rewritten(program, rewrite)


def _note_reads(program: Program, read: dict[Value, set[int]]) -> None:
    """For the result of each sort, the places in a row that later steps read."""
    for step in program.steps:
        sorted_ones = read.keys() & step.operands
        if sorted_ones and isinstance(step.primitive, Rearrange):
            moves = step.primitive.moves(value.size for value in step.operands)
            for value, (_, sources) in zip(step.operands, moves, strict=True):
                if value in read:
                    read[value].update(np.unique(sources % value.shape[1]).tolist())
        else:
            for value in sorted_ones:
                read[value].update(range(value.shape[1]))
        if step.primitive == Sort(False):
            read[step.results[0]] = set()
        if isinstance(step.primitive, Scan | Iterate):
            _note_reads(step.primitive.body, read)
    for value in read.keys() & program.outputs:
        read[value].update(range(value.shape[1]))
