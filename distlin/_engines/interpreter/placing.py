"""The pass that puts each step on the engine that suits it.

Neighbouring steps that suit the lanes become one `Compiled` step. NumPy and the operations' own
kernels run the others. A loop that does not suit the lanes as a whole has its body placed in turn.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from distlin._core.kernel import AUTO_MOST_ENTRIES
from distlin._engines.choice import engine_and_reason
from distlin._engines.lanes.lowering import obstacle
from distlin._engines.lanes.lowering.effort import AUTO_MOST_EFFORT, TOO_LONG, effort
from distlin._engines.lanes.lowering.fourier import radices
from distlin._trace import program as p
from distlin._trace.lifetimes import is_reshape
from distlin._trace.program import Compiled, Program, Step, Value, needed_steps, weighted_steps

# Above these limits NumPy or BLAS is faster. `benchmarks/cliffs.py --sweep` measures this.
_MOST_ENTRIES = 8192
_LONGEST_SORTED = 1024
_LONGEST_TRANSFORM = 1024
_LARGEST_RADIX = 31
_MOST_MULTIPLICATIONS = 1 << 15
# With fewer entrywise steps, moving the values into the lanes and back costs more than it saves.
_FEWEST_STEPS = 4
# An `iterate` of more steps, such as a fit, stays on the lanes even if some arrays are too large
# for them. Splitting it up would cost more than NumPy saves on those arrays.
_MOST_STEPS_TO_SPLIT = 200
# The `effort` of compiling a kernel, before any of its steps are counted.
_EFFORT_PER_KERNEL = 400

ONLY_MOVING = p.Constant | p.View | p.Rearrange
_SLOW_IN_NUMPY = p.Scan | p.Iterate | p.MatMul | p.Convolve | p.Put


def objection(steps: Sequence[Step], shared: Collection[Value]) -> str | None:
    """Why `auto` should not make one kernel of these steps, or None if it should."""
    judged: list[Step] = []
    for step in steps:
        inner = [one for one, _ in weighted_steps([step])]
        if isinstance(step.primitive, p.Iterate) and len(inner) > _MOST_STEPS_TO_SPLIT:
            inner = [one for one in inner if obstacle(one) or _calls_a_library(one, shared)]
        judged += inner
    return next(filter(None, (_objection(step, shared) for step in judged)), None)


def _calls_a_library(step: Step, shared: Collection[Value]) -> bool:
    """Whether LAPACK or BLAS could run it. At large sizes they beat the lanes many times over."""
    has_shared = any(value in shared for value in step.operands)
    return isinstance(step.primitive, p.Operate) or (
        isinstance(step.primitive, p.MatMul) and has_shared
    )


def _objection(step: Step, shared: Collection[Value]) -> str | None:
    if reason := obstacle(step):
        return f"simd {reason}"
    sizes = [value.size for value in (*step.operands, *step.results) if value not in shared]
    match step.primitive:
        case p.View() if is_reshape(step):
            return None
        case p.Take() | p.Put():  # They may touch only a few entries of a large array.
            return None
        case p.Scan(_, carried, scanned):
            rows = *step.operands[carried : carried + scanned], *step.results[carried:]
            sizes = [value.size for value in rows if value not in shared]
        case p.Operate(call) if (choice := engine_and_reason(call, "auto"))[0] != "simd":
            return f"in {call.op.name}, {choice[1]}"
        case p.MatMul():
            (_, m, n), (_, _, k) = (value.shape for value in step.operands)
            if m * n * k > _MOST_MULTIPLICATIONS or max(m, k) * n > AUTO_MOST_ENTRIES:
                return f"BLAS is faster for a product of {m}x{n} and {n}x{k}"
        case p.Sort() if step.operands[0].shape[1] > _LONGEST_SORTED:
            return f"NumPy is faster at sorting over {_LONGEST_SORTED} entries"
        case p.Fourier(_, n) if n > _LONGEST_TRANSFORM or max([1, *radices(n)]) > _LARGEST_RADIX:
            return f"NumPy is faster for a transform of {n} points"
    if max(sizes, default=0) > _MOST_ENTRIES:
        return f"an array has {max(sizes)} entries, over {_MOST_ENTRIES}"
    return None


def place(program: Program) -> tuple[Program, dict[Step, str]]:
    """The program with `Compiled` steps, and notes on where each other step runs and why."""
    placing = _Placing(program.shared_values)
    return placing.placed(program), placing.notes


class _Placing:
    def __init__(self, shared: Collection[Value]) -> None:
        self.notes: dict[Step, str] = {}
        self._shared, self._effort_left = shared, AUTO_MOST_EFFORT

    def placed(self, program: Program) -> Program:
        """Goes backward, so as to know which results of a group of steps are used after it."""
        steps: list[Step] = []
        used = set(program.outputs)
        groups = [(why, list(group)) for why, group in groupby(program.steps, self._objection_to)]
        for reason, group in reversed(groups):
            if not (reason := reason or self._charge(group)):
                group = self._as_kernel(group, used)
            for step in reversed(group):
                if reason and not isinstance(step.primitive, ONLY_MOVING):
                    step = self._place_alone(step)
                    self._note(step, reason)
                if used.intersection(step.results) or not isinstance(step.primitive, ONLY_MOVING):
                    steps.append(step)
                    used.update(step.operands)
        return replace(program, steps=tuple(reversed(steps)))

    def _note(self, step: Step, reason: str) -> None:
        if isinstance(step.primitive, p.Operate):
            self.notes[step] = ": ".join(engine_and_reason(step.primitive.call, "auto"))
        elif not isinstance(step.primitive, Compiled | p.Check):
            self.notes[step] = f"NumPy: {reason}"

    def _objection_to(self, step: Step) -> str | None:
        if any(not value.size for value in (*step.operands, *step.results)):
            return "an empty array has nothing to put in a lane"
        return objection([step], self._shared)

    def _charge(self, group: Sequence[Step]) -> str | None:
        """Charges these steps to the budget for compiling, or says why they get no kernel."""
        working = [s.primitive for s in group if not isinstance(s.primitive, ONLY_MOVING | p.Check)]
        if len(working) < _FEWEST_STEPS and not any(isinstance(x, _SLOW_IN_NUMPY) for x in working):
            return "so few steps are not worth a kernel"
        if (needed := _EFFORT_PER_KERNEL + effort(group)) > self._effort_left:
            return TOO_LONG
        self._effort_left -= needed
        return None

    def _as_kernel(self, group: Sequence[Step], used: Collection[Value]) -> list[Step]:
        """A `Compiled` step, and then the views and constants that later steps use.

        NumPy makes those for free, whereas the kernel would have to write them out.
        """
        free = [s for s in group if isinstance(s.primitive, ONLY_MOVING) and len(s.operands) < 2]
        free, wanted = needed_steps(free, tuple(used))
        given = [value for step in group for value in step.results if value in wanted]
        inner, taken = needed_steps(group, given)
        body = Program(tuple(taken), tuple(inner), tuple(given), self._shared_among(taken))
        return [Step(Compiled(body), body.inputs, body.outputs), *free]

    def _shared_among(self, values: Sequence[Value]) -> tuple[int, ...]:
        return tuple(i for i, value in enumerate(values) if value in self._shared)

    def _place_alone(self, step: Step) -> Step:
        """Places a step that shares no kernel with its neighbours. Only a loop changes.

        It becomes a kernel of its own if it can, and otherwise the steps of its body are placed.
        """
        if not isinstance(loop := step.primitive, p.Scan | p.Iterate):
            return step
        stretch = _rows_at_a_time(loop)
        short = shortened(step, stretch) if stretch else step
        if not (self._objection_to(short) or self._charge([short])):
            if not stretch:
                return self._as_kernel([step], step.results)[0]
            shared = tuple(i for i in self._shared_among(step.operands) if i >= loop.carried)
            body = Program(step.operands, (step,), step.results, shared)
            return Step(Compiled(body, stretch), step.operands, step.results)
        return replace(step, primitive=replace(loop, body=self.placed(loop.body)))


def _rows_at_a_time(loop: p.Scan | p.Iterate) -> int | None:
    """How many rows of a scan the lanes take at a time, or None if they take all at once."""
    if isinstance(loop, p.Iterate):
        return None
    rows = *loop.body.inputs[loop.carried : p.own_inputs(loop)], *loop.body.outputs[loop.carried :]
    entries = max((row.size for row in rows), default=0)
    return max(1, _MOST_ENTRIES // 4 // entries) if entries * loop.length > _MOST_ENTRIES else None


def shortened(step: Step, length: int) -> Step:
    """The same scan over only this many rows.

    Its operands are new values, which borrow their numbers from the inputs of its body.
    """
    loop = step.primitive
    assert isinstance(loop, p.Scan)
    inputs, carried, own = loop.body.inputs, loop.carried, p.own_inputs(loop)
    rows = [replace(row, shape=(length, *row.shape)) for row in inputs[carried:own]]
    stacks = [replace(stack, shape=(length, *stack.shape[1:])) for stack in step.results[carried:]]
    operands = *inputs[:carried], *rows, *inputs[own:]
    return Step(replace(loop, length=length), operands, (*step.results[:carried], *stacks))
