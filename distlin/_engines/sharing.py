"""Runs a function on overlapping windows in two stages, so that neighbours share their sums.

The batch is cut into patches, which are rectangles of neighbouring windows.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from distlin._core.call import Call
from distlin._core.kernel import LanesSpec
from distlin._core.operation import Array, Arrays
from distlin._engines.pieces import Work
from distlin._engines.windows import step_between
from distlin._trace.slicing import Split, moving_totals

# The sums of a patch's slices stay in the cache while they are added up.
_PATCH_BYTES = 1 << 20
# A patch is at least this many windows long, as the next one sums the slices at its end again.
_FEWEST_WINDOWS = 6
# A patch's width is a multiple of this, which fills the lanes.
_WIDTH = 16
# Starting the stages takes as long as summing this many entries of windows one by one.
_FEWEST_ENTRIES = 1 << 17


class Stages(NamedTuple):
    """A split program, and what `simd` runs for its stages."""

    split: Split
    first: LanesSpec
    rest: LanesSpec


def work_in_stages(
    call: Call, inputs: Arrays, outputs: Arrays, status: Array, skips: bool
) -> Iterator[Work] | None:
    """The work on these arrays, which are as the kernel takes them. None if nothing is shared."""
    stages: Stages | None = getattr(call.kernel, "stages", None)
    if call.engine != "simd" or not stages:
        return None
    split, rank = stages.split, status.ndim
    summed = [inputs[position] for position in split.summed]
    steps = [{step_between(a, axis, rank + split.axis) for a in summed} for axis in range(rank)]
    down = next((axis for axis, own in enumerate(steps) if len(own) == 1 and 0 not in own), None)
    if down is None:
        return None

    # Windows overlap down a patch's rows. Its columns lie along the axis that best fills the lanes.
    arrays = [np.expand_dims(array, rank) for array in (*inputs, *outputs, status)]
    shape, strides = (*status.shape, 1), (*summed[0].strides[:rank], 0)
    others = [axis for axis in range(rank + 1) if axis != down]
    across = max(others, key=lambda axis: (min(shape[axis], _WIDTH), -abs(strides[axis])))
    if shape[down] * shape[across] * math.prod(summed[0].shape[rank:]) < _FEWEST_ENTRIES:
        return None
    arrays = [np.moveaxis(array, (down, across), (rank - 1, rank)) for array in arrays]
    (step,) = steps[down]
    most = _PATCH_BYTES // (step * sum(v.size * v.dtype.itemsize for v in split.first.outputs))
    fewest_rows = -(-_FEWEST_WINDOWS * split.length // step)
    columns = min(shape[across], _WIDTH * max(1, most // fewest_rows // _WIDTH))
    rows = max(fewest_rows, most // columns)
    run = partial(_run, stages._replace(rest=replace(stages.rest, skips=skips)), step, len(inputs))
    patches: Any = itertools.product(
        *map(range, arrays[-1].shape[:-2]),
        _spans(shape[down], rows),
        _spans(shape[across], columns),
    )
    return (partial(run, [array[patch] for array in arrays]) for patch in patches)


def _spans(length: int, most: int) -> list[slice]:
    return [slice(start, start + most) for start in range(0, length, most)]


def _run(stages: Stages, step: int, count: int, patch: Arrays) -> None:
    from distlin._engines.lanes.cpu.launch import launch  # This loads LLVM, which takes a while.

    split, inputs, outputs, status = stages.split, list(patch[:count]), patch[count:-1], patch[-1]
    batch, slices = ((len(status) - 1) * step + split.length, status.shape[1]), []
    for position, crop in split.summed.items():
        along = np.moveaxis(inputs[position][0], 1 + split.axis, 0)
        slices.append(as_strided(along, batch + along.shape[2:]))
        inputs[position] = inputs[position][:, :, *crop]
    captured = inputs[count - len(split.first.shared) :]
    slices += [np.broadcast_to(array[:1], batch + array.shape[2:]) for array in captured]
    sums = [np.empty(batch + value.shape, value.dtype) for value in split.first.outputs]
    launch(stages.first, split.first.shared, slices, sums, np.zeros(batch, np.uint8))
    with np.errstate(all="ignore"):
        totals = [moving_totals(terms, split.length)[::step] for terms in sums]
    launch(stages.rest, split.rest.shared, inputs + totals, outputs, status)
