"""Runs a kernel on the matrices that `where` selects, by gathering them in small pieces."""

import math
from functools import partial

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import blank
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.batches import count_distinct, put_matrices
from distlin._engines.choice import find_kernel
from distlin._engines.computing import compute
from distlin._engines.pieces import CountThreads, Workload

# The measured cost of gathering a matrix and putting back its results, in flops.
_EFFORT_PER_MATRIX, _EFFORT_PER_BYTE = 3500, 2.5
# The cost of blanking one byte of the results.
_EFFORT_PER_BLANK = 2
# The cost of the Python that gathering takes, however few matrices there are.
_EFFORT_TO_START = 1 << 20


def most_to_gather(call: Call, inputs: Arrays, batch: tuple[int, ...]) -> float:
    """With more matrices selected, it costs less to compute them all and blank the others."""
    size = math.prod(batch)
    workload = Workload(call, find_kernel(call), inputs, size, len(batch))
    solving = call.cost - call.factoring_cost + workload.bytes_each
    budget = size * (solving - _EFFORT_PER_BLANK * call.output_bytes) - _EFFORT_TO_START
    each = solving + _EFFORT_PER_MATRIX + _EFFORT_PER_BYTE * workload.bytes_each
    # Gathering copies a matrix that only part of the batch shares, and each copy is factored.
    if workload.sharers < size:
        budget += size * call.factoring_cost / workload.sharers
        each += call.factoring_cost
    return max(0, budget / each)


def compute_selected(
    call: Call,
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    selected: Array,
    count_threads: CountThreads,
) -> None:
    """Fills `outputs` and `status`. Every array has the whole batch, of at least one axis."""
    rank, chosen = status.ndim, np.flatnonzero(selected)
    results = [array.reshape(status.size, -1) for array in (*outputs, status)]
    blanks = [*(blank(output.dtype) for output in outputs), Status.SKIPPED]

    def fill(start: int, stop: int) -> None:
        """Computes `chosen[start:stop]`, and blanks the matrices between them."""
        span = slice(chosen[start] if start else 0, chosen[stop] if stop < len(chosen) else None)
        for result, value in zip(results, blanks, strict=True):
            result[span] = value
        if not len(places := chosen[start:stop]):
            return
        piece = [np.empty((len(places), *out.shape[rank:]), out.dtype) for out in outputs]
        codes = np.zeros(len(places), np.uint8)
        compute(call, [_gathered(array, rank, places) for array in inputs], piece, codes)
        for result, values in zip(results, (*piece, codes), strict=True):
            put_matrices(result, places, values.reshape(len(places), -1))

    if not len(chosen):
        fill(0, 0)
        return
    workload = Workload(call, find_kernel(call), inputs, len(chosen), rank, count_threads)
    length = workload.piece_length(is_copied=True)
    work = (partial(fill, start, start + length) for start in range(0, len(chosen), length))
    workload.run(work)


def _gathered(array: Array, rank: int, places: Array) -> Array:
    batch, core = array.shape[:rank], array.shape[rank:]
    if count_distinct(array, rank) == 1:
        return np.broadcast_to(array[(0,) * rank + (...,)], (len(places), *core))
    if array.flags.c_contiguous and array.flags.aligned:  # `take` would copy any other whole.
        return array.reshape(math.prod(batch), *core).take(places, axis=0)
    return array[np.unravel_index(places, batch)]
