"""Lowers the program of a vectorized function to one algorithm, and so to one kernel.

The kernel reads each input once, and keeps every intermediate value in registers or scratch.
"""

from collections.abc import Sequence

from distlin._core.kernel import SIMD_MOST_ENTRIES, KernelSpec, LanesSpec
from distlin._engines.lanes.language.tile import FITS_REGISTERS
from distlin._engines.lanes.lowering.effort import (
    AUTO_MOST_EFFORT,
    FEWER_PASSES_FROM,
    MOST_EFFORT,
    TOO_LONG,
    effort,
    is_expensive,
)
from distlin._engines.lanes.lowering.entrywise import ENTRYWISE
from distlin._engines.lanes.lowering.steps import ProgramAlgorithm
from distlin._engines.lanes.lowering.ufuncs import find_rule
from distlin._trace import program as p
from distlin._trace import text
from distlin._trace.lifetimes import read_once
from distlin._trace.program import Program, Step, Value, weighted_steps

# A sort's list of exchanges is compiled into the kernel, and would be too large for a longer row.
_LONGEST_SORTED = 4096


def lower(program: Program) -> LanesSpec | str:
    """What the `simd` engine runs, or why it cannot."""
    steps = [step for step, _ in weighted_steps(program.all_steps)]
    obstacles = _obstacle_in_values(program.inputs), *map(obstacle, steps)
    if reason := next(filter(None, obstacles), None):
        return reason
    if (needed := effort(program.all_steps)) > MOST_EFFORT:
        return "cannot compile so long a program; write its loops with dl.scan"
    operations = [
        _lanes_of(step.primitive) for step in steps if isinstance(step.primitive, p.Operate)
    ]
    # A composed operation has a program of its own, so the kernel's cache key needs its digest too.
    inner = [getattr(getattr(spec, "algorithm", None), "digest", "") for spec in operations]
    is_entrywise = all(isinstance(step.primitive, ENTRYWISE | p.View) for step in program.steps)
    # A long chain of dependent instructions leaves the processor time for a second vector.
    has_slack = is_entrywise and any(map(is_expensive, program.steps))
    long = [v for v in read_once(program) if v.size > FITS_REGISTERS and v.dtype.kind != "c"]
    return LanesSpec(
        ProgramAlgorithm(program, " ".join([text.digest(program), *dict.fromkeys(inner)])),
        reads=tuple("none" for _ in program.inputs),
        read_once=tuple(i for i in map(program.inputs.index, long) if i not in program.shared),
        unchecked=tuple(range(len(program.outputs))),
        two_vectors=has_slack or any(getattr(spec, "two_vectors", False) for spec in operations),
        puts_off=any(isinstance(step.primitive, p.Iterate) for step in program.steps),
        auto_objection=TOO_LONG if needed > AUTO_MOST_EFFORT else None,
        compiles_quickly=needed > FEWER_PASSES_FROM,
    )


def _lanes_of(primitive: p.Operate) -> LanesSpec | str:
    kernel = primitive.call.kernel
    assert isinstance(kernel, KernelSpec)
    return kernel.lanes


def _obstacle_in_values(values: Sequence[Value]) -> str | None:
    for value in values:
        if value.dtype.kind not in "biu" and value.dtype.char not in "fdFD":
            return f"needs floats of single or double precision, not {value.dtype}"
        if value.size > SIMD_MOST_ENTRIES:
            return f"takes arrays of at most {SIMD_MOST_ENTRIES} entries, not {value.size}"
    return None


def obstacle(step: Step) -> str | None:
    """Why the lanes cannot run this step, or None. It does not look at a loop's body."""
    primitive, operands = step.primitive, step.operands
    if reason := _obstacle_in_values(operands + step.results):
        return reason
    if isinstance(primitive, p.Elementwise):
        dtypes = [value.dtype for value in operands]
        if not find_rule(primitive.ufunc, *dtypes):
            return f"has no {primitive.ufunc.__name__} for {dtypes[0]}"
    if isinstance(primitive, p.Sort) and operands[0].dtype.kind == "c":
        return "sorts no complex numbers"
    if isinstance(primitive, p.Sort) and operands[0].shape[1] > _LONGEST_SORTED:
        return f"sorts at most {_LONGEST_SORTED} entries, not {operands[0].shape[1]}"
    if isinstance(primitive, p.Operate):
        if isinstance(spec := _lanes_of(primitive), str):
            return spec
        arguments = zip(primitive.call.form.inputs, operands, strict=False)
        if any(not value.size and argument.core != "S" for argument, value in arguments):
            return f"takes no empty matrix in {primitive.call.op.name}"
    return None
