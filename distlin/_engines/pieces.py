"""How many matrices go in one piece of a batch, and whether threads share the pieces.

Where pieces could change the results' bits, they do not depend on the number of threads.
"""

import math
import operator
from collections.abc import Callable, Iterable

from distlin._core.call import Call
from distlin._core.kernel import Kernel
from distlin._core.operation import Arrays
from distlin._core.threads import InterruptiblePool
from distlin._engines.batches import count_distinct
from distlin._engines.blas import one_blas_thread

Work = Callable[[], None]  # computes one piece
CountThreads = Callable[[], int] | None

# A piece that is copied stays in the second-level cache until the kernel has read it.
COPIED_BYTES = 1 << 20
# Moving this many bytes takes long enough to pay for a thread.
MOVED_BYTES = 1 << 22
# Effort is flops and bytes added up. This much takes a millisecond or two, which pays for a thread.
_THREAD_EFFORT = 1 << 23
# Starting a piece can take a tenth of that time. So a piece may be up to `_MOST_JOINED` times as
# large, as long as each thread still gets a few.
_MOST_JOINED, _PIECES_FOR_EACH_THREAD = 32, 4
# A product is this many times as fast as a factorisation of the same effort.
_PRODUCT_SPEED = 8
# Each piece factors a shared matrix again, so its other work must be this many times as large.
_WORK_PER_FACTORING = 64
# The most matrices that `simd` takes at a time.
_WIDEST_GROUP = 32
# With fewer large matrices than this, BLAS's own threads work on one at a time.
_FEWEST_FOR_LAPACK = 16
# Limiting BLAS to one thread and back takes half as long as a piece, so it needs this many.
_FEWEST_PIECES_FOR_LAPACK = 8


def factored_inputs(call: Call) -> tuple[int, ...]:
    """The kernel's `factored`, without optional inputs that were left out."""
    absent = range(len(call.inputs) - call.is_masked, len(call.form.inputs))
    return tuple(position for position in call.kernel.factored if position not in absent)


class Workload:
    """A kernel's work on `count` matrices of these inputs, which have `rank` batch axes.

    Attributes:
        bytes_each: The bytes of one matrix's outputs, and of its inputs unless all share them.
        sharers: How many matrices of the batch share each one that is factored.
        is_large: Whether there is enough work for several threads.
    """

    def __init__(
        self,
        call: Call,
        kernel: Kernel,
        inputs: Arrays,
        count: int,
        rank: int,
        count_threads: CountThreads = None,
    ) -> None:
        distinct = [count_distinct(array, rank) for array in inputs]
        own = [array for array, number in zip(inputs, distinct, strict=True) if number > 1]
        taken = sum(math.prod(array.shape[rank:]) * array.itemsize for array in own)
        self.bytes_each = call.output_bytes + taken
        size = math.prod(inputs[0].shape[:rank])
        factored = [distinct[i] if i < len(distinct) else 1 for i in factored_inputs(call)]
        self.sharers = size // max(factored, default=size)

        effort = self.bytes_each + call.cost - call.factoring_cost * (1 - 1 / self.sharers)
        effort /= 1 if call.op.can_fail else _PRODUCT_SPEED
        self._unit = _WIDEST_GROUP if call.engine == "simd" else 1
        self._least = max(
            getattr(kernel, "piece_length", self._unit),
            min(self.sharers, int(_WORK_PER_FACTORING * call.factoring_cost / effort)),
        )
        self._for_a_thread = max(self._least, int(_THREAD_EFFORT / effort))
        is_simple = self.sharers == 1 and not hasattr(kernel, "piece_length")
        is_simple = getattr(kernel, "takes_any_pieces", is_simple)
        self._takes_any_pieces = is_simple or call.engine == "simd"
        self._count, self._calls_blas = count, call.engine == "lapack"
        for_lapack = max(_FEWEST_FOR_LAPACK, _FEWEST_PIECES_FOR_LAPACK * self._for_a_thread)
        self.is_large = count >= (for_lapack if self._calls_blas else 2 * self._for_a_thread)
        self._threads = count_threads() if self.is_large and count_threads else None

    def piece_length(self, is_copied: bool) -> int:
        length = self._for_a_thread if self._threads else self._count
        if self._threads and self._takes_any_pieces:
            share = self._count // (1 + _PIECES_FOR_EACH_THREAD * (self._threads - 1))
            length = max(length, min(share, _MOST_JOINED * length))
        if is_copied:
            length = min(length, max(self._least, COPIED_BYTES // self.bytes_each))
        return max(1, length + -length % self._unit)

    def run(self, work: Iterable[Work]) -> None:
        if self._threads and self._calls_blas:
            with one_blas_thread():
                share_out(work, self._threads, _with_one_blas_thread)
        else:
            share_out(work, self._threads or 1)


def _with_one_blas_thread(compute_one: Work) -> None:
    with one_blas_thread():
        compute_one()


def share_out(
    work: Iterable[Work], threads: int, on_a_thread: Callable[[Work], None] = operator.call
) -> None:
    """No thread outlives the call, so a process that is forked later lacks none."""
    if threads == 1:
        for compute_one in work:
            compute_one()
        return
    with InterruptiblePool(threads, "distlin") as pool:
        list(pool.map(on_a_thread, work))
