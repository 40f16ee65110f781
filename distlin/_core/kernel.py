"""What an operation's spec says of its kernels, and what a kernel takes and gives.

A kernel, called as `kernel(inputs, outputs, status, **options)`, fills `outputs` and `status`.

- Every array has two batch axes, (outer, inner), of the same lengths, and then its core. Neither
  length is 0. Batch strides are arbitrary, and may be 0. Cores are C-contiguous and aligned,
  except that `simd` reads inputs of any strides in place.
- The `factored` inputs are the same all along `inner`, so a kernel factors them once for each
  `outer`. For other kernels the two axes mean the same.
- Float arrays are float32, float64, complex64 or complex128, all of one precision. Integer outputs
  are int32, and `status` is uint8. The kernels of a vectorized function instead take and give
  every array in its own dtype. Inputs may be read-only, and are never written.
- `status` comes as `OK`, and the kernel marks every failure, `OVERFLOW` included. The outputs of a
  failed matrix may hold anything, because the driver blanks them.
- `cuda` takes CuPy arrays instead, with any number of batch axes, and inputs of any strides.
- A kernel that is slow on few matrices says how many it wants in an attribute, `piece_length`.
  With `takes_any_pieces` it also says that other lengths give the same bits.
- Kernels are serial, release the GIL, and need scratch space for a few matrices only.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

Kernel = Callable[..., None]
PartRead = Literal["all", "lower", "upper", "none"]

# simd holds one group of matrices in scratch memory, at up to 128 bytes an entry.
SIMD_MOST_ENTRIES = 1 << 16
# simd wins for every factorisation up to 64x64, and larger groups leave the second-level cache.
# `benchmarks/every_operation.py --engines` measures this.
AUTO_MOST_ENTRIES = 64 * 64
# cuda keeps what does not fit in registers on each thread's stack, and the driver reserves that for
# every thread that the GPU can hold: some 270,000 on an H100, or a gigabyte for each 4 KiB.
CUDA_MOST_BYTES = 8 << 10  # one matrix's inputs and outputs
CUDA_MOST_LOCAL_BYTES = 32 << 10  # with all that is made on the way

# The status with which a `simd` kernel leaves a matrix for a later round. No caller sees it.
PUT_OFF = 127

# A pivot is rounding noise if it is at most this many eps of the terms that cancelled in it.
NOISE = 16

# A regression is exact if its residual is at most EXACT_FIT * rcond times as long as the fitted
# series. Rounding noise does not average out over the rows as real noise does. So the standard
# errors of an exact fit come from this bound, and rounding never looks like a significant trend.
EXACT_FIT = 2

# For `expm`, by the bytes of a real number: a degree, and the norm up to which that is enough.
TAYLOR_SERIES = {4: (8, 0.58), 8: (16, 0.78)}


def nnls_limits(columns: int, eps: float) -> tuple[float, int]:
    """The share of a column or of b that is only rounding noise, and the most steps to take.

    A step frees a column or holds one at zero. Few problems take more than three for each column.
    """
    return 4 * math.sqrt(columns) * eps, 20 * columns + 60


def is_compiled_in(option: Any) -> bool:
    """Whether `simd` has a kernel for each value of an option. Numbers come with each call."""
    return isinstance(option, bool | tuple)


@dataclass(frozen=True)
class LanesSpec:
    """How the `simd` engine runs an operation.

    Attributes:
        algorithm: Takes a tile for each input, which it may overwrite, and gives the outputs. If
            some inputs are factored it takes only those, and gives a function of the others.
        reads: The part of each input that must be finite. Inputs not listed are read whole.
        read_once: Real inputs that are neither checked nor overwritten, and whose entries are
            loaded about once. A processor reads those where they lie.
        is_hermitian: Whether the imaginary parts of the inputs' diagonals are not read either.
        unchecked: Outputs that need no check for overflow, as they cannot have one or the
            algorithm makes its own.
        two_vectors: Whether the algorithm mostly waits for roots and divisions, so that it can work
            on a second vector of matrices meanwhile.
        is_uniform: Whether the whole batch shares the factored inputs. Their tiles then hold each
            number once, and not once for each lane.
        slower_above: `auto` leaves it to `lapack` if the first input's shorter side is longer.
        auto_most_entries: `auto` also leaves it to `lapack` if an input or output has more entries.
        auto_objection: Why `auto` should not use it, whatever the shapes.
        compiles_quickly: Whether it is so long that a processor's kernel gets fewer LLVM passes.
        skips: Whether the kernel leaves a status of `SKIPPED` as it is, and blanks its outputs.
        puts_off: Whether the algorithm takes `patience`, and may then leave matrices `PUT_OFF`.
    """

    algorithm: Callable[..., Any]
    reads: tuple[PartRead, ...] = ()
    read_once: tuple[int, ...] = ()
    is_hermitian: bool = False
    unchecked: tuple[int, ...] = ()
    two_vectors: bool = False
    is_uniform: bool = False
    slower_above: int | None = None
    auto_most_entries: int = AUTO_MOST_ENTRIES
    auto_objection: str | None = None
    compiles_quickly: bool = False
    skips: bool = False
    puts_off: bool = False

    def part_read(self, position: int) -> PartRead:
        return self.reads[position] if position < len(self.reads) else "all"


@dataclass(frozen=True)
class KernelSpec:
    """An operation's kernel on each engine. Positions count the kernel's own inputs and outputs.

    Attributes:
        lapack: Gives that engine's kernel. It is a function so that LLVM is loaded only then.
        lanes: What the `simd` engine runs, or the reason why it cannot.
        factored: The inputs that make up the matrix, in a kernel that has right-hand sides.
        may_be_infinite: Outputs in which inf is no `OVERFLOW`.
        derivative: Its rule, as `_trace/derivatives/operations.py` describes.
        stages: How `simd` can share sums between windows, as `_engines/sharing.py` describes.
    """

    lapack: Callable[[], Kernel]
    lanes: LanesSpec | str
    factored: tuple[int, ...] = ()
    may_be_infinite: tuple[int, ...] = ()
    derivative: Callable[..., Any] | None = None
    stages: Any = None


# An operation that is composed of others has kernels once the core shapes and dtype are known.
KernelMaker = Callable[[tuple[tuple[int, ...], ...], Any], KernelSpec]


@dataclass(frozen=True)
class PlainKernel:
    """NumPy code that only moves or adds entries, and serves under every engine.

    Attributes:
        function: Called as `function(array, out, **options)`, with any batch that is not empty.
        allocate: The function of NumPy or CuPy that makes `out`.
        copies_views: Whether it copies a strided input, and so must get it in pieces.
        takes_cupy: Whether it works on a GPU's arrays where they are.
    """

    function: Callable[..., None]
    allocate: Literal["empty", "zeros"] = "empty"
    copies_views: bool = False
    takes_cupy: bool = False
    factored: tuple[int, ...] = ()
