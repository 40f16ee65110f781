"""Before a resume, computes finished blocks again and compares them with the stored ones.

No reading of a graph can prove that an opaque step is unchanged. Its results can.
"""

import math
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distlin._core.dtypes import blank
from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.errors import DamagedError, RefusedError
from distlin._io.grid import Shape
from distlin._io.places.objects import Objects
from distlin._jobs.blocks.actions import VisibilityCheck
from distlin._jobs.blocks.recipe import BlockRecipe
from distlin._jobs.blocks.tasks import build_tasks
from distlin._jobs.identity.comparing import refusal
from distlin._jobs.planning.plan import Plan
from distlin._jobs.running.execute import execute
from distlin._jobs.watching.events import BlockReport

SAMPLED_BLOCKS = 4
# With fewer matrices than this, a block does not show what size each entry usually has.
_FEWEST_MATRICES = 8


def probe(plan: Plan, progress: bool | None) -> None:
    """Raises RefusedError if the job no longer gives what its finished blocks hold."""
    if plan.comparison == "none" or not plan.progress.blocks_done:
        return
    blocks = {}
    for block_grid, part in plan.fused.items():
        finished = _spread(plan.progress.done[block_grid])
        is_whole = plan.comparison == "all"
        blocks[block_grid] = list(
            finished if is_whole else _sample(finished, part.recipe, plan.target)
        )
    run = uuid.uuid4().hex
    check = VisibilityCheck(None, plan.identity.sources)
    comparer = _Comparer(plan.target, plan.attempt, check)
    tasks = build_tasks(plan.graph, plan.fused, blocks, f"compare-{run}", comparer)
    summary = replace(
        plan.summary(run), operations=("compare",), blocks_total=len(tasks.keys), blocks_done=0
    )
    with execute(tasks, summary, progress, check):
        pass


def agree(stored: Array, computed: Array, batch_rank: int) -> bool:
    """Whether two blocks differ by no more than rounding, as on another processor.

    An entry's error is taken relative to its size plus the usual size of that entry in the block.
    Half of the errors must be near rounding, and ill-conditioned matrices may lose half the digits.
    """
    if np.array_equal(stored, computed, equal_nan=stored.dtype.kind in "fc"):
        return True
    finite = np.isfinite(stored)
    if stored.dtype.kind not in "fc" or not (
        np.array_equal(finite, np.isfinite(computed))
        and np.array_equal(stored[~finite], computed[~finite], equal_nan=True)
    ):
        return False
    matrices = math.prod(stored.shape[:batch_rank])
    columns = stored.size // matrices if matrices >= _FEWEST_MATRICES else 1
    eps = float(np.finfo(stored.dtype).eps)
    wide = np.result_type(stored.dtype, np.float64)
    with np.errstate(all="ignore"):
        old, new = (
            np.where(finite, a, 0).astype(wide).reshape(-1, columns) for a in (stored, computed)
        )
        sizes = np.maximum(abs(old), abs(new))
        errors = abs(old - new) / (sizes + _median_of_nonzero(sizes, sizes))
    errors[sizes == 0] = 0
    return bool(errors.max() <= eps**0.5 and _median_of_nonzero(errors, sizes).max() <= eps**0.75)


def _median_of_nonzero(values: Array, sizes: Array) -> Array:
    """For each column, over the entries whose size is not 0. Blank matrices must not outvote."""
    counts = np.count_nonzero(sizes, axis=0)
    ordered = np.sort(np.where(sizes > 0, values, -1), axis=0)
    middle = ordered[len(values) - 1 - counts // 2, np.arange(values.shape[1])]
    return np.asarray(np.maximum(middle, 0))


@dataclass(frozen=True)
class _Comparer:
    target: Objects
    attempt: str
    check: VisibilityCheck

    def __call__(self, recipe: BlockRecipe, index: Shape, given: Sequence[Any]) -> BlockReport:
        self.check.once()
        region = recipe.region(index)
        evaluation = recipe.evaluate(region, given)
        for (output, _), values in zip(recipe.writes, evaluation.outputs, strict=True):
            with _advising_repair():
                stored = output.read(self.target, region)
            if not agree(stored, values.astype(output.dtype, copy=False), len(region)):
                where = ", ".join(f"{axis.start}:{axis.stop}" for axis in region) or "..."
                raise refusal(
                    self.attempt,
                    f"{output.path or 'result'}[{where}] now comes out other than it is stored, so "
                    "a step or an input has changed. If a step is random, "
                    'resume="unchecked" skips this check',
                )
        matrices = math.prod(grid.extent(region))
        return BlockReport((recipe.batch, recipe.block), index, matrices, evaluation.bytes_read)


def _spread(done: Array) -> Iterator[Shape]:
    """Every finished block: the first, the last, the middle one, and so on into the gaps."""
    indices = np.argwhere(done)
    numbers = np.arange(len(indices))
    # A number's lowest set bit is the width of the gaps that it halves.
    gaps = np.where(
        (numbers == 0) | (numbers == len(indices) - 1), len(indices), numbers & -numbers
    )
    return (tuple(indices[n].tolist()) for n in np.argsort(-gaps, kind="stable"))


def _sample(finished: Iterator[Shape], recipe: BlockRecipe, target: Objects) -> Iterator[Shape]:
    """A few blocks with numbers for each output. Many changes leave NaN and 0 as they are."""
    outputs = [output for output, _ in recipe.writes]
    outputs = [output for output in outputs if not output.holds_status] or outputs
    lacking = {output.path: SAMPLED_BLOCKS for output in outputs}
    for number, index in enumerate(finished):
        is_telling = number == 0  # Even if all are blank, they may not be now.
        for output in (output for output in outputs if lacking[output.path]):
            with _advising_repair():
                stored = output.read(target, recipe.region(index))
            if (np.isfinite(stored) & (stored != 0) & (stored != blank(stored.dtype))).any():
                lacking[output.path] -= 1
                is_telling = True
        if is_telling:
            yield index
        if not any(lacking.values()):
            return


@contextmanager
def _advising_repair() -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        raise RefusedError(f"cannot resume {error}; repair it with verify first") from error
