"""Makes a `scan` of steps that repeat, as those of a Python loop do. They then compile once."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import count, islice

import numpy as np

from distlin._core.kernel import SIMD_MOST_ENTRIES
from distlin._trace import program as p
from distlin._trace.layouts import numbered
from distlin._trace.passes.dead_steps import drop_dead_steps
from distlin._trace.passes.moves import compose_moves
from distlin._trace.passes.prologue import with_prologue
from distlin._trace.program import Program, Step, Value, weighted_steps, with_body
from distlin._trace.text import identity

# Fewer steps compile quickly as they are, and run faster.
_FEWEST_STEPS = 256
_FEWEST_REPEATS = 8
_LONGEST_BODY = 500
# A longer body can succeed where a shorter fails, as when a value is used two repeats later.
_MOST_TRIES = 12
# A value that is moved this often is taken for one that a loop walks through, as by `x[i]`.
_FEWEST_PICKS = 20

Series = tuple[Value, ...]  # what one place of the body holds in each repeat


def roll_repeats(program: Program) -> Program:
    if len(program.steps) < _FEWEST_STEPS:
        return program
    steps = tuple(_Rolling(program).rolled(program.steps))
    return compose_moves(drop_dead_steps(replace(program, steps=steps)))


class _Rolling:
    """Picks are constants and parts of one value. They may differ from one repeat to the next."""

    def __init__(self, program: Program) -> None:
        moves = [s for s in program.steps if isinstance(s.primitive, p.Rearrange | p.View)]
        counts = Counter(step.operands for step in moves)
        picks = [s for s in program.steps if isinstance(s.primitive, p.Constant)]
        picks += [s for s in moves if len(s.operands) == 1 and counts[s.operands] >= _FEWEST_PICKS]
        self._program, self._picks = program, {step.results[0]: step for step in picks}
        # In a loop, these would run for each matrix.
        self._once = set(with_prologue(program, program.shared).prologue).difference(moves)
        made = (value for step, _ in weighted_steps(program.steps) for value in step.results)
        self._numbers = count(1 + max(v.number for v in (*program.inputs, *made)))

    def rolled(self, steps: Sequence[Step]) -> list[Step]:
        work = [step for step in steps if not self._is_pick(step)]
        for repeats in islice(_repeats(work), _MOST_TRIES):
            start, stop = steps.index(repeats[1][0]), steps.index(repeats[-1][-1]) + 1
            picks = [step for step in steps[start:stop] if self._is_pick(step)]
            made = {value for one in repeats[1:] for step in one for value in step.results}
            is_free = self._once.isdisjoint(repeats[1]) and all(
                made.isdisjoint(step.operands) for step in picks
            )
            if is_free and (loop := self._loop(repeats, made)):
                return [*self.rolled(steps[:start]), *picks, *loop, *self.rolled(steps[stop:])]
        return list(steps)

    def _is_pick(self, step: Step) -> bool:
        return any(value in self._picks for value in step.results)

    def _loop(self, repeats: list[list[Step]], inside: set[Value]) -> list[Step] | None:
        """In place of all but the first. It carries and stacks every value, to be trimmed later."""
        columns, length = list(zip(*repeats, strict=True)), len(repeats) - 1
        made = [one for steps in columns for one in zip(*(s.results for s in steps), strict=True)]
        own, carried = ([self._new(series[0]) for series in made] for _ in range(2))
        names = {series[:-1]: value for series, value in zip(made, carried, strict=True)}
        names |= {series[1:]: value for series, value in zip(made, own, strict=True)}
        before, rows, body = [], [], []
        for _, *steps in columns:
            taken = list(zip(*(step.operands for step in steps), strict=True))
            for series in (one for one in taken if one not in names):
                if len(set(series)) == 1 and series[0] not in inside:
                    names[series] = series[0]
                elif stacking := self._stacked(series):
                    names[series] = self._new(series[0])
                    before.append(stacking)
                    rows.append(names[series])
                else:
                    return None
            given = zip(*(step.results for step in steps), strict=True)
            operands, results = (tuple(map(names.__getitem__, some)) for some in (taken, given))
            body.append(Step(steps[0].primitive, operands, results))

        looped = {step for one in repeats for step in one}
        others = (step for step in self._program.steps if step not in looped)
        used_later = {*self._program.outputs, *(v for step in others for v in step.operands)}
        stacks, after = [self._new(series[0], length) for series in made], []
        for series, stack in zip(made, stacks, strict=True):
            wanted = {value: i for i, value in enumerate(series[1:-1]) if value in used_later}
            if wanted and (2 * len(wanted) < length or stack.size > SIMD_MOST_ENTRIES):
                return None
            for value, i in wanted.items():
                places = np.asarray(numbered(value.shape) + i * value.size)
                after.append(Step(p.Rearrange(places), (stack,), (value,)))
        loop = p.Scan(Program((*carried, *rows), (), ()), len(made), len(rows), length)
        operands = *(series[0] for series in made), *(step.results[0] for step in before)
        scan = Step(loop, operands, (*(series[-1] for series in made), *stacks))
        return [*before, with_body(scan, body, own + own), *after]

    def _stacked(self, series: Series) -> Step | None:
        """The step that stacks these values, if they are all constants or picks of one value."""
        picks = [self._picks[value] for value in series if value in self._picks]
        stack, tables = self._new(series[0], len(series)), []
        is_one_kind = len(picks) == len(series) and len({step.operands for step in picks}) == 1
        if not is_one_kind or stack.size > SIMD_MOST_ENTRIES:
            return None
        for step in picks:
            match step.primitive:
                case p.Constant(table) | p.Rearrange(table):
                    tables.append(table)
                case p.View() as view:
                    tables.append(view.places(series[0].shape))
        stacked = (p.Rearrange if picks[0].operands else p.Constant)(np.stack(tables))
        return Step(stacked, picks[0].operands, (stack,))

    def _new(self, like: Value, *length: int) -> Value:
        return Value(next(self._numbers), (*length, *like.shape), like.dtype)


def _repeats(steps: list[Step]) -> Iterator[list[list[Step]]]:
    """For each length of a body, the longest row of bodies that do the same."""
    kinds: dict[Hashable, int] = {}
    types = ((tuple((v.shape, v.dtype) for v in (*s.operands, *s.results)), s) for s in steps)
    codes = np.array([kinds.setdefault((identity(s.primitive), t), len(kinds)) for t, s in types])
    for period in range(1, 1 + min(_LONGEST_BODY, len(steps) // _FEWEST_REPEATS)):
        breaks = np.flatnonzero(np.r_[True, codes[period:] != codes[:-period], True])
        start, matched = breaks[np.diff(breaks).argmax()], np.diff(breaks).max() - 1
        if (times := 1 + matched // period) >= _FEWEST_REPEATS and times * period >= _FEWEST_STEPS:
            yield [steps[start + i * period : start + (i + 1) * period] for i in range(times)]
