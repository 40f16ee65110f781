"""Computes now what depends on constants alone, and settles the choices that they make."""

from collections.abc import Sequence

import numpy as np

from distlin._core.operation import Array
from distlin._trace import program as p
from distlin._trace.passes.rewriting import rewritten
from distlin._trace.program import Program, Step, Value

# A larger constant costs more to compile in than to compute in the prologue.
_LARGEST_FOLDED = 64
# These give the same bits in NumPy and in every engine.
_EXACT = (np.add, np.subtract, np.multiply, np.divide, np.negative, np.absolute, np.sqrt, np.square)


def fold_constants(program: Program) -> Program:
    known: dict[Value, Array] = {}

    def rewrite(step: Step) -> Step | Sequence[Value]:
        primitive, arrays = step.primitive, [known.get(value) for value in step.operands]
        if all(array is not None for array in arrays):
            with np.errstate(all="ignore"):
                result = _computed(step, *arrays)  # type: ignore[arg-type]
            if result is not None:
                known[step.results[0]] = result = np.asarray(result)
                is_small = result.size <= _LARGEST_FOLDED
                return Step(p.Constant(result), (), step.results) if is_small else step
        if isinstance(primitive, p.Check) and arrays[0] is not None and not arrays[0].any():
            return ()
        if isinstance(primitive, p.Select) and arrays[0] is not None:
            is_settled = arrays[0].all() or not arrays[0].any()
            return [step.operands[1 if arrays[0].all() else 2]] if is_settled else step
        if primitive == p.Elementwise(np.multiply) and step.results[0].dtype.kind == "f":
            for factor, other in zip(arrays, step.operands[::-1], strict=True):
                if factor is not None and (factor == 1).all():
                    return [other]
        if isinstance(primitive, p.Take) and (chosen := arrays[1]) is not None:
            rows = step.operands[0]
            places = np.arange(rows.size).reshape(rows.shape)[chosen]
            return Step(p.Rearrange(places), (rows,), step.results)
        return step

    return rewritten(program, rewrite)


def _computed(step: Step, *arrays: Array) -> Array | None:
    """The step's result, where that cannot depend on who computes it."""
    kinds = {value.dtype.kind for value in (*step.operands, *step.results)}
    match step.primitive:
        case p.Constant(array):
            return array
        case p.Rearrange(places):
            joined: Array = np.concatenate([array.reshape(-1) for array in arrays])[places]
            return joined
        case p.Select():
            return np.where(*arrays)
        case p.Cast() if np.can_cast(arrays[0].dtype, step.results[0].dtype, "same_kind"):
            return arrays[0].astype(step.results[0].dtype)
        case p.Elementwise(ufunc) if "c" not in kinds and ufunc is not np.power:
            is_exact = ufunc in _EXACT or step.results[0].dtype.kind in "biu"
            return ufunc(*arrays) if is_exact else None
        case p.Reduce(kind) if kinds <= set("biu"):
            return getattr(arrays[0], kind)(axis=1).astype(step.results[0].dtype)  # type: ignore[no-any-return]
    return None
