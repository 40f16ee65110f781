"""The record of a function that has been traced. It holds the program, and not the function."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

from distlin._core.kernel import SIMD_MOST_ENTRIES, KernelSpec
from distlin._core.operation import Array, Form, InputSpec, Lengths, OperationSpec, OutputSpec
from distlin._core.options import Option
from distlin._engines.interpreter import Interpreter
from distlin._engines.interpreter.placing import objection
from distlin._engines.lanes.lowering import lower
from distlin._trace import text
from distlin._trace.passes import simplify, with_prologue
from distlin._trace.program import Convolve, MatMul, Operate, Program, Step, weighted_steps


@dataclass(frozen=True)
class Runnable:
    """A program, and all else that decides its kernels.

    Attributes:
        digest: That of the program as it was traced. So no pass changes what job this is.
        shared: The inputs that the whole batch shares, the captured ones included.
        inner_engine: What the interpreter runs the program's operations on.
    """

    program: Program = field(compare=False)
    digest: str
    shared: tuple[int, ...]
    inner_engine: str


@lru_cache(maxsize=32)
def after_passes(traced: Runnable) -> Runnable:
    return replace(traced, program=with_prologue(simplify(traced.program), traced.shared))


@dataclass(frozen=True, eq=False)
class TracedForm:
    """The `form` of the record. Unlike a closure, it pickles."""

    inputs: tuple[InputSpec, ...]
    outputs: tuple[OutputSpec, ...]
    lengths: Lengths
    captured: tuple[Array, ...]
    runnable: Runnable

    def __call__(self, digest: str) -> Form:
        kernel = _kernel(self.runnable)
        return Form(self.inputs, self.outputs, kernel, lengths=self.lengths, captured=self.captured)


def traced_record(name: str, form: TracedForm) -> OperationSpec:
    """Its one option is a digest, by which Dask and a resumed job know the function."""
    contents = form.runnable.digest, [*map(text.fingerprint, form.captured)]
    cores = [(array.name, array.core) for array in form.outputs], [a.core for a in form.inputs]
    digest = hashlib.sha256(repr((contents, cores)).encode()).hexdigest()[:32]
    option = Option("digest", "choice", digest, "of the program and its captured values", (digest,))
    cost = partial(_cost, *_flops(form.runnable))
    return OperationSpec(name, form, cost, (option,), "number", keeps_dtypes=True)


@lru_cache(maxsize=128)
def _kernel(runnable: Runnable) -> KernelSpec:
    program = runnable.program
    interpreter = cache(lambda: Interpreter(program, runnable.inner_engine))
    if not isinstance(lanes := lower(program), str):
        # Its cores can be long series, so `auto` judges the sizes in its steps instead.
        reason = objection(program.all_steps, program.shared_values) or lanes.auto_objection
        lanes = replace(
            lanes, auto_objection=reason, auto_most_entries=SIMD_MOST_ENTRIES, is_uniform=True
        )
    return KernelSpec(interpreter, lanes, factored=runnable.shared)


def _cost(once: float, for_each: float, lengths: Any) -> float:
    """As in a solver, what remains without right-hand sides is paid once for the shared inputs."""
    return once + for_each * bool(lengths["K"])


@lru_cache(maxsize=128)
def _flops(runnable: Runnable) -> tuple[float, float]:
    """Those of the prologue, and those for each matrix."""
    once, for_each = (
        sum(times * _step_flops(step) for step, times in weighted_steps(steps))
        for steps in (runnable.program.prologue, runnable.program.steps)
    )
    return once, for_each


def _step_flops(step: Step) -> float:
    if isinstance(step.primitive, Operate):
        return step.primitive.call.cost * step.results[0].shape[0]
    if isinstance(step.primitive, MatMul):
        return 2 * step.results[0].size * step.operands[0].shape[2]
    if isinstance(step.primitive, Convolve):
        return 2 * step.results[0].size * step.operands[1].shape[1]
    return sum(value.size for value in step.results)
