"""What a Dask task does with one block of a call."""

from collections.abc import Sequence

import numpy as np

from distlin._core.call import Call
from distlin._core.dtypes import blank
from distlin._core.errors import ShapeError
from distlin._core.operation import Array
from distlin._core.status import Status
from distlin._engines import run
from distlin._engines.blas import one_blas_thread

Region = tuple[slice, ...]


def run_block(call: Call, region: Region, *blocks: Array) -> tuple[Array, ...]:
    """The call's results for one region of its batch."""
    results = _run_serially(call, blocks, tuple(axis.start for axis in region))
    declared = tuple(axis.stop - axis.start for axis in region) + call.results[0].core
    if results[0].shape != declared:
        raise ShapeError(_undeclared(call, blocks))
    return results


def skip_block(call: Call, region: Region) -> tuple[Array, ...]:
    """The results for a region in which `where` selects nothing."""
    batch = tuple(axis.stop - axis.start for axis in region)
    results = [np.full(batch + r.core, blank(r.dtype), r.dtype) for r in call.results]
    if call.policy.returns_status:
        results[-1].fill(Status.SKIPPED)
    return tuple(results)


def _undeclared(call: Call, blocks: Sequence[Array]) -> str:
    named = zip(call.inputs, blocks, strict=False)
    found = " and ".join(f"a block of {a.name} has shape {np.shape(block)}" for a, block in named)
    return f"{call.op.name}: {found}, but each needs the shape that its array's chunks declare"


def run_unsized_block(
    call: Call, broadcasts: Sequence[Sequence[bool]], *blocks: Array
) -> tuple[Array, ...]:
    """Like `run_block`, for arrays of unknown chunk sizes. It checks that their blocks match.

    `broadcasts` marks the batch axes of each input that have length 1 in the whole array. A block
    that merely happens to have one row must not be broadcast.
    """
    lengths: dict[int, int] = {}
    for argument, block, marks in zip(call.inputs, blocks, broadcasts, strict=False):
        for axis, (length, broadcast) in enumerate(zip(np.shape(block), marks, strict=False)):
            if not broadcast and lengths.setdefault(axis - len(marks), length) != length:
                raise ShapeError(
                    f"{call.op.name}: a block of {argument.name} has shape {block.shape}, but "
                    f"needs length {lengths[axis - len(marks)]} on axis {axis} to match the "
                    "other inputs' blocks; call compute_chunk_sizes() on the inputs"
                )
    return _run_serially(call, blocks, None)


def _run_serially(
    call: Call, blocks: Sequence[Array], offset: tuple[int, ...] | None
) -> tuple[Array, ...]:
    if call.engine != "lapack" or not call.cost:
        return run(call, blocks, offset)
    with one_blas_thread():
        return run(call, blocks, offset)
