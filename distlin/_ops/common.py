"""Options, cost rules and annotations that several families of operations share."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, TypeAlias, TypedDict

import dask.array as da
import numpy as np
import zarr
from numpy.typing import ArrayLike

from distlin._core.dtypes import DType
from distlin._core.kernel import KernelMaker, KernelSpec
from distlin._core.operation import Arrays, Form, InputSpec, Lengths, OutputSpec, as_given
from distlin._core.options import Option

Stack: TypeAlias = "ArrayLike | da.Array | zarr.Array[Any]"
Where: TypeAlias = "Stack | None"
OnError: TypeAlias = Literal["raise", "nan"] | None
Dims: TypeAlias = Hashable | Sequence[Hashable] | Sequence[Sequence[Hashable]] | None


class Keywords(TypedDict, total=False):
    """What every operation that can fail takes besides its own inputs and options."""

    on_error: OnError
    return_status: bool
    where: Where
    dims: Dims


ADJOINT = Option("adjoint", "flag", False, "use the conjugate transpose of the matrix")
RCOND = Option(
    "rcond", "non_negative", None, "values below this fraction of the largest count as zero"
)

SQUARE = (InputSpec("a", "Mm"),)
RECTANGLE = (InputSpec("a", "MN"),)


def cubic(factor: float) -> Callable[[Lengths], float]:
    """The cost of a factorisation, and of applying it to any right-hand sides."""

    def cost(lengths: Lengths) -> float:
        rows, columns = lengths["M"], lengths.get("N", lengths["M"])
        return rows * columns * (factor * min(rows, columns) + 2 * lengths.get("K", 0))

    return cost


def rcond_or_default(rcond: float | None) -> Any:
    return _default_rcond if rcond is None else rcond


def _default_rcond(dtype: DType, core: Sequence[int]) -> float:
    """NumPy's eps·max(M, N) would drop real terms of long float32 fits; eps would keep noise."""
    return float(np.finfo(dtype).eps) * max(16, 2 * math.sqrt(max(core)))


def no_arithmetic(lengths: Lengths) -> float:
    return 0


def square_to_square(
    kernel: KernelSpec | KernelMaker, inverts: bool = False, **kernel_options: Any
) -> Form:
    """The rows of an inverse stand for the input's columns, and so take their labels."""
    return Form(SQUARE, (OutputSpec("result", "mM" if inverts else "Mm"),), kernel, kernel_options)


def system(
    matrix: Sequence[InputSpec],
    kernel: KernelSpec,
    vector: bool,
    rows: str = "Mm",
    **kernel_options: Any,
) -> Form:
    """The form of a solver. `rows` is two letters: for the rows of b, and those of the result."""
    columns = "" if vector else "K"
    return Form(
        (*matrix, InputSpec("b", rows[0] + columns)),
        (OutputSpec("result", rows[1] + columns),),
        kernel,
        kernel_options,
        as_columns if vector else as_given,
    )


def as_columns(inputs: Arrays, outputs: Arrays) -> tuple[Arrays, Arrays]:
    """Kernels see a vector as a matrix of one column."""
    return [*inputs[:-1], inputs[-1][..., None]], [outputs[0][..., None]]


def adjoint(a: Any) -> Any:
    swapped = np.swapaxes(a, -1, -2)
    return swapped.conj() if a.dtype.kind == "c" else swapped
