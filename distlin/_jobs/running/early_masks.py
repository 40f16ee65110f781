"""Looks at cheap masks before a run, so that Dask computes nothing for blocks that they skip.

A task passes over the stores that it reads itself. But what Dask hands to it is computed first.
"""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from distlin._core.operation import Array
from distlin._core.threads import InterruptiblePool
from distlin._io.grid import Shape
from distlin._jobs.blocks.fusion import Fused
from distlin._jobs.blocks.recipe import Given, is_empty


def needless_inputs(part: Fused, blocks: Sequence[Shape]) -> list[set[int]]:
    """For each block, the positions of the given arrays that it can do without."""
    recipe, masks = part.recipe, part.cheap_masks

    def needless(empty: set[int]) -> set[int]:
        needed, steps = recipe.needed_steps(empty), enumerate(recipe.steps)
        return {s.position for n, s in steps if isinstance(s, Given) and n not in needed}

    if not masks or not needless(set(masks)):
        return [set()] * len(blocks)
    empty = {number: _empty_blocks(mask.array) for number, mask in masks.items()}
    regions = map(recipe.region, blocks)
    return [needless({n for n in masks if empty[n][masks[n].index(region)]}) for region in regions]


def _empty_blocks(mask: da.Array) -> Any:
    marks = mask.map_blocks(_mark, chunks=(1,) * mask.ndim, meta=np.empty((0,) * mask.ndim, bool))
    # Workers have not been checked yet, and the threads of Dask's own pool do not outlive a fork.
    with InterruptiblePool(CPU_COUNT) as pool:
        return marks.compute(scheduler="threads", pool=pool)


def _mark(block: Array) -> Array:
    return np.full((1,) * np.ndim(block), is_empty(block))
