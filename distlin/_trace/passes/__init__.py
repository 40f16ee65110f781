"""Passes between tracing and lowering. Each is a function from a program to a program.

None of them changes a bit of any result, or which failure comes first.
"""

from distlin._trace.passes.dead_steps import drop_dead_steps
from distlin._trace.passes.folding import fold_constants
from distlin._trace.passes.hoisting import hoist_from_loops
from distlin._trace.passes.marks import drop_marks
from distlin._trace.passes.merging import merge_equal_steps
from distlin._trace.passes.moves import compose_moves
from distlin._trace.passes.prologue import with_prologue
from distlin._trace.passes.ranks import select_ranks
from distlin._trace.passes.rolling import roll_repeats
from distlin._trace.passes.ticks import use_ticks
from distlin._trace.passes.views import use_views
from distlin._trace.program import Program

__all__ = ["PASSES", "simplify", "with_prologue"]

PASSES = (
    use_ticks,
    drop_marks,
    compose_moves,
    fold_constants,
    hoist_from_loops,
    merge_equal_steps,
    drop_dead_steps,
    roll_repeats,
    select_ranks,
    use_views,
)


def simplify(program: Program) -> Program:
    for improve in PASSES:
        program = improve(program)
    return program
