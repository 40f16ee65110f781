"""Runs a kernel on the matrices that `where` selects, by gathering them in small pieces."""

import math
from collections.abc import Callable

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import blank
from distlin._core.operation import Array, Arrays
from distlin._core.status import Status
from distlin._engines.batches import without_repeats

# A piece stays in the second-level cache from its gathering until its results are put back.
_PIECE_BYTES = 1 << 20
# Moving a byte of a matrix that is gathered takes as long as this many of a call's flops.
_FLOPS_PER_BYTE = 1


def pays_to_gather(call: Call, inputs: Arrays, selected: Array) -> bool:
    """Whether that costs less than computing every matrix, and blanking the others."""
    count = int(np.count_nonzero(selected))
    factored = [i for i in call.form.kernel.factored if i < len(inputs)]
    distinct = max((_distinct(inputs[i], selected.ndim) for i in factored), default=selected.size)
    solving = call.cost - call.factoring_cost
    # Gathering copies a matrix that only part of the batch shares, and each copy is factored.
    factorings = min(count, 1) if distinct == 1 else count
    moving = _FLOPS_PER_BYTE * _bytes_moved(call, inputs, selected.ndim)
    gathered = factorings * call.factoring_cost + count * (solving + moving)
    return gathered <= distinct * call.factoring_cost + selected.size * solving


def compute_selected(
    call: Call,
    compute: Callable[[Arrays, Arrays, Array], None],
    inputs: Arrays,
    outputs: Arrays,
    status: Array,
    selected: Array,
) -> None:
    """Fills `outputs` and `status`. Every array has the whole batch, of at least one axis."""
    rank = status.ndim
    results = [array.reshape(status.size, *array.shape[rank:]) for array in (*outputs, status)]
    for output in outputs:
        output.fill(blank(output.dtype))
    status.fill(Status.SKIPPED)
    chosen = np.flatnonzero(selected)
    length = max(1, _PIECE_BYTES // _bytes_moved(call, inputs, rank))
    for start in range(0, len(chosen), length):
        places = chosen[start : start + length]
        piece = [np.empty((len(places), *out.shape[rank:]), out.dtype) for out in outputs]
        codes = np.zeros(len(places), np.uint8)
        compute([_gathered(array, rank, places) for array in inputs], piece, codes)
        for result, values in zip(results, (*piece, codes), strict=True):
            result[places] = values


def _gathered(array: Array, rank: int, places: Array) -> Array:
    batch, core = array.shape[:rank], array.shape[rank:]
    if _distinct(array, rank) == 1:
        return np.broadcast_to(array[(0,) * rank + (...,)], (len(places), *core))
    if array.flags.c_contiguous:  # `take` is the faster, but would copy any other array whole.
        return array.reshape(math.prod(batch), *core).take(places, axis=0)
    return array[np.unravel_index(places, batch)]


def _distinct(array: Array, rank: int) -> int:
    return math.prod(without_repeats(array, array.ndim - rank).shape[:rank])


def _bytes_moved(call: Call, inputs: Arrays, rank: int) -> int:
    own = [array for array in inputs if _distinct(array, rank) > 1]
    return call.output_bytes + sum(math.prod(a.shape[rank:]) * a.itemsize for a in own)
