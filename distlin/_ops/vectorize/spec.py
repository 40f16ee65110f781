"""The spec of a function that has been traced. It holds the program, and not the function."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

from distlin._core.axes import spell_axis
from distlin._core.kernel import SIMD_MOST_ENTRIES, KernelSpec
from distlin._core.operation import Array, Form, InputSpec, Lengths, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._engines.interpreter import Interpreter
from distlin._engines.interpreter.placing import objection
from distlin._engines.lanes.language.tile import FITS_REGISTERS
from distlin._engines.lanes.lowering import lower
from distlin._engines.sharing import Stages
from distlin._trace import slicing, text
from distlin._trace.passes import simplify, with_prologue
from distlin._trace.program import MatMul, Program, Reduce, flops

# Windows of fewer slices have too little to share.
_SHORTEST = 5
# Larger inputs suit `simd` only if they are windows, which their axes' names then have to say.
_MOST_UNNAMED = 8192


@dataclass(frozen=True)
class Runnable:
    """A program, and all else that decides its kernels.

    Attributes:
        digest: That of the program as it was traced. So no pass changes what job this is.
        shared: The inputs that the whole batch shares, the captured ones included.
        inner_engine: What the interpreter runs the program's operations on.
        cores: The names of the axes of the inputs that are not captured.
    """

    program: Program = field(compare=False)
    digest: str
    shared: tuple[int, ...]
    inner_engine: str
    cores: tuple[tuple[str, ...], ...]


@lru_cache(maxsize=32)
def after_passes(traced: Runnable) -> Runnable:
    program = simplify(replace(traced.program, shared=traced.shared))
    return replace(traced, program=with_prologue(program, traced.shared))


@dataclass(frozen=True, eq=False)
class TracedForm:
    """The `form` of the spec. Unlike a closure, it pickles."""

    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    lengths: Lengths
    captured: tuple[Array, ...]
    runnable: Runnable

    def __call__(self, digest: str) -> Form:
        kernel = _kernel(self.runnable)
        return Form(self.inputs, self.outputs, kernel, lengths=self.lengths, captured=self.captured)


def traced_spec(name: str, form: TracedForm) -> OperationSpec:
    """Its one option is a digest, by which Dask and a resumed job know the function."""
    contents = form.runnable.digest, [*map(text.fingerprint, form.captured)]
    cores = [(array.name, array.core) for array in form.outputs], [a.core for a in form.inputs]
    digest = hashlib.sha256(repr((contents, cores)).encode()).hexdigest()[:32]
    option = Option("digest", "choice", digest, "of the program and its captured values", (digest,))
    program = form.runnable.program
    cost = partial(_cost, flops(program.prologue), flops(program.steps))
    return OperationSpec(name, form, cost, (option,), "number", keeps_dtypes=True)


@lru_cache(maxsize=128)
def _kernel(runnable: Runnable) -> KernelSpec:
    program = runnable.program
    interpreter = cache(lambda: Interpreter(program, runnable.inner_engine))
    stages = _stages(runnable)
    split = stages and stages.split
    lanes = _lowered(split.whole, split.rest) if split else _lowered(program, program)
    return KernelSpec(interpreter, lanes, factored=runnable.shared, stages=stages)


def _lowered(program: Program, judged: Program) -> Any:
    if isinstance(lanes := lower(program), str):
        return lanes
    # Its cores can be long series, so `auto` judges the sizes in its steps instead.
    reason = objection(judged.all_steps, judged.shared_values) or lanes.auto_objection
    return replace(
        lanes, auto_objection=reason, auto_most_entries=SIMD_MOST_ENTRIES, is_uniform=True
    )


def _stages(runnable: Runnable) -> Stages | None:
    """Only if its inputs may well be windows, since any others lose a little by the split."""
    program, cores = runnable.program, runnable.cores
    named = {i for core in cores for i, x in enumerate(core) if spell_axis(x).endswith("_window")}
    largest = max(value.size for value in program.inputs[: len(cores)])
    least, most = (0, SIMD_MOST_ENTRIES) if named else (FITS_REGISTERS, _MOST_UNNAMED)
    if not least < largest <= most:
        return None
    for axis in sorted(named) or range(max(map(len, cores))):
        if (split := slicing.split(program, len(cores), axis)) is None or split.length < _SHORTEST:
            continue
        # Without a name, a sum along one axis alone is more likely that of a series.
        sums = (s for s in split.first.steps if isinstance(s.primitive, Reduce | MatMul))
        if named or any(step.operands[0].shape[-1] > 1 for step in sums):
            first, rest = (_lowered(stage, stage) for stage in (split.first, split.rest))
            return None if str in (type(first), type(rest)) else Stages(split, first, rest)
    return None


def _cost(once: float, for_each: float, lengths: Any) -> float:
    """As in a solver, what remains without right-hand sides is paid once for the shared inputs."""
    return once + for_each * bool(lengths["K"])
