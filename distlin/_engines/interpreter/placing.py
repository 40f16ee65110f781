"""The pass that puts each step on the engine that suits it.

Neighbouring steps that suit the lanes become one `Compiled` step. NumPy and the operations' own
kernels run the others. If a loop holds one of those, its body is placed in the same way.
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

# Each limit is where NumPy or BLAS takes the lead. `benchmarks/cliffs.py --sweep` measures this.
_MOST_ENTRIES = 8192
_LONGEST_SORTED = 1024
_LONGEST_TRANSFORM = 1024
_LARGEST_RADIX = 31
_MOST_MULTIPLICATIONS = 1 << 15
# Fewer entrywise steps do not pay for moving their values into the lanes and out again.
_FEWEST_STEPS = 4
# A longer `iterate`, such as a fit, loses more by leaving the lanes than its large arrays gain.
_MOST_STEPS_TO_SPLIT = 200
# What any kernel takes to compile, in the units of `effort`.
_LEAST_EFFORT = 400

MOVES = p.Constant | p.View | p.Rearrange
_SLOW_IN_NUMPY = p.Scan | p.Iterate | p.MatMul | p.Convolve | p.Put


def objection(steps: Sequence[Step], shared: Collection[Value]) -> str | None:
    """Why `auto` should not make one kernel of these steps."""
    judged: list[Step] = []
    for step in steps:
        inner = [one for one, _ in weighted_steps([step])]
        if isinstance(step.primitive, p.Iterate) and len(inner) > _MOST_STEPS_TO_SPLIT:
            inner = [one for one in inner if obstacle(one) or _calls_a_library(one, shared)]
        judged += inner
    return next(filter(None, (_objection(step, shared) for step in judged)), None)


def _calls_a_library(step: Step, shared: Collection[Value]) -> bool:
    """An operation, or a product with a shared matrix: there the lanes can lose many times over."""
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
    """The program with `Compiled` steps, and where each of the others runs, and why."""
    placing = _Placing(program.shared_values)
    return placing.placed(program), placing.notes


class _Placing:
    def __init__(self, shared: Collection[Value]) -> None:
        self.notes: dict[Step, str] = {}
        self._shared, self._effort_left = shared, AUTO_MOST_EFFORT

    def placed(self, program: Program) -> Program:
        """Works backward, so that it knows which of a run's values are used later."""
        steps: list[Step] = []
        used = set(program.outputs)
        runs = [(reason, list(run)) for reason, run in groupby(program.steps, self._objection)]
        for reason, run in reversed(runs):
            if not (reason := reason or self._afford(run)):
                run = self._as_kernel(run, used)
            for step in reversed(run):
                if reason and not isinstance(step.primitive, MOVES):
                    step = self._alone(step)
                    self._note(step, reason)
                if used.intersection(step.results) or not isinstance(step.primitive, MOVES):
                    steps.append(step)
                    used.update(step.operands)
        return replace(program, steps=tuple(reversed(steps)))

    def _note(self, step: Step, reason: str) -> None:
        if isinstance(step.primitive, p.Operate):
            self.notes[step] = ": ".join(engine_and_reason(step.primitive.call, "auto"))
        elif not isinstance(step.primitive, Compiled | p.Check):
            self.notes[step] = f"NumPy: {reason}"

    def _objection(self, step: Step) -> str | None:
        if any(not value.size for value in (*step.operands, *step.results)):
            return "an empty array has nothing to put in a lane"
        return objection([step], self._shared)

    def _afford(self, run: Sequence[Step]) -> str | None:
        """Takes the time to compile these steps from what is left, or says why it does not."""
        working = [s.primitive for s in run if not isinstance(s.primitive, MOVES | p.Check)]
        if len(working) < _FEWEST_STEPS and not any(isinstance(x, _SLOW_IN_NUMPY) for x in working):
            return "so few steps are not worth a kernel"
        if (needed := _LEAST_EFFORT + effort(run)) > self._effort_left:
            return TOO_LONG
        self._effort_left -= needed
        return None

    def _as_kernel(self, run: Sequence[Step], used: Collection[Value]) -> list[Step]:
        """Views and constants that later steps use stay outside, where NumPy need not copy them."""
        free = [s for s in run if isinstance(s.primitive, MOVES) and len(s.operands) < 2]
        free, wanted = needed_steps(free, tuple(used))
        given = [value for step in run for value in step.results if value in wanted]
        inner, taken = needed_steps(run, given)
        shared = tuple(i for i, value in enumerate(taken) if value in self._shared)
        body = Program(tuple(taken), tuple(inner), tuple(given), shared)
        return [Step(Compiled(body), body.inputs, body.outputs), *free]

    def _alone(self, step: Step) -> Step:
        """A step that is in no kernel with its neighbours. A loop may be one by itself."""
        if not isinstance(loop := step.primitive, p.Scan | p.Iterate):
            return step
        stretch = _stretch(loop)
        short = shortened(step, stretch) if stretch else step
        if not (self._objection(short) or self._afford([short])):
            if not stretch:
                return self._as_kernel([step], step.results)[0]
            shared = tuple(i for i, value in enumerate(step.operands) if value in self._shared)
            shared = tuple(i for i in shared if i >= loop.carried)
            body = Program(step.operands, (step,), step.results, shared)
            return Step(Compiled(body, stretch), step.operands, step.results)
        return replace(step, primitive=replace(loop, body=self.placed(loop.body)))


def _stretch(loop: p.Scan | p.Iterate) -> int | None:
    """For a scan whose arrays are too long for the lanes, how many steps to take at a time."""
    if isinstance(loop, p.Iterate):
        return None
    rows = *loop.body.inputs[loop.carried : p.own_inputs(loop)], *loop.body.outputs[loop.carried :]
    entries = max((row.size for row in rows), default=0)
    return max(1, _MOST_ENTRIES // 4 // entries) if entries * loop.length > _MOST_ENTRIES else None


def shortened(step: Step, length: int) -> Step:
    """A scan of this many rows. Its own operands take the numbers of its body's inputs."""
    loop = step.primitive
    assert isinstance(loop, p.Scan)
    inputs, carried, own = loop.body.inputs, loop.carried, p.own_inputs(loop)
    rows = [replace(row, shape=(length, *row.shape)) for row in inputs[carried:own]]
    stacks = [replace(stack, shape=(length, *stack.shape[1:])) for stack in step.results[carried:]]
    operands = *inputs[:carried], *rows, *inputs[own:]
    return Step(replace(loop, length=length), operands, (*step.results[:carried], *stacks))
