"""Which steps are written out entry by entry, and so how long a program takes to compile.

The unit of effort is one plain instruction, which takes about half a millisecond to compile.
`benchmarks/cliffs.py --compiling` measures the effort of each kind of step.
"""

from collections.abc import Sequence

import numpy as np

from distlin._engines.lanes.language.tile import FITS_REGISTERS
from distlin._engines.lanes.lowering.ufuncs import is_expensive_on_floats
from distlin._trace import program as p
from distlin._trace.program import Step, weighted_steps

AUTO_MOST_EFFORT = 8_000
MOST_EFFORT = 400_000
# LLVM's whole pipeline is too slow for long programs, so from this effort they get fewer passes.
FEWER_PASSES_FROM = 5_000
TOO_LONG = "so long a program would be slow to compile"

# Written out, a sort or a convolution takes code that grows with the square of its length.
_LONGEST_QUADRATIC = 12
_EFFORT_OF_A_LOOP = 12
_EXPENSIVE_ON_COMPLEX = (np.divide, np.reciprocal, np.absolute, np.sign, np.sqrt)
_BY_UFUNC = {"exp": 30, "log": 30, "power": 120, "float_power": 120, "exp2": 120, "gammaln": 350}


def is_expensive(step: Step) -> bool:
    """Whether it is a ufunc that takes tens of instructions for each entry."""
    if not isinstance(step.primitive, p.Elementwise):
        return False
    ufunc, kind = step.primitive.ufunc, step.operands[0].dtype.kind
    return is_expensive_on_floats(ufunc) or (kind == "c" and ufunc in _EXPENSIVE_ON_COMPLEX)


def is_written_out(step: Step) -> bool:
    """Whether it gets code for each entry, in place of a loop. Small values then fit registers."""
    is_quadratic = isinstance(step.primitive, p.Sort | p.Convolve)
    most = _LONGEST_QUADRATIC if is_quadratic else FITS_REGISTERS
    size = max(value.size for value in (*step.operands, *step.results))
    return size <= most and not is_expensive(step)


def effort(steps: Sequence[Step]) -> int:
    return sum(_effort(step) for step, _ in weighted_steps(steps))


def _effort(step: Step) -> int:
    if not step.results or not step.operands:
        return len(step.operands)
    size, taken = step.results[0].size, step.operands[0].size
    parts = 4 if step.operands[0].dtype.kind == "c" else 1
    in_full = is_written_out(step)
    match step.primitive:
        case p.Rearrange() | p.View() if len(step.operands) == 1:
            return 0
        case p.Operate(call):
            return parts * (300 if call.cost < 200 else 1800)
        case p.Elementwise(ufunc) if is_expensive(step):
            return parts * _BY_UFUNC.get(ufunc.__name__, 70)
        case p.MatMul():
            return parts * (size * step.operands[0].shape[2] if in_full else 60)
        case p.Sort() | p.Convolve():
            return parts * (5 * taken**2 if in_full else 350)
        case p.Fourier():
            return 200
        case p.Take() | p.Put():
            return parts * 8 * (size if in_full else 4)
        case p.Reduce() | p.CumulativeSum():
            return taken if in_full else 3 * _EFFORT_OF_A_LOOP
    return parts * size if in_full else _EFFORT_OF_A_LOOP
