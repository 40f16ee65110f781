"""Looks at cheap masks before a run, so that Dask computes nothing for blocks that they skip.

A task passes over the stores that it reads itself. But what Dask hands to it is computed first.
"""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np

from distlin._core.operation import Array
from distlin._io import grid
from distlin._io.grid import Shape
from distlin._jobs.blocks.recipe import BlockRecipe, Given, Slot
from distlin._jobs.graph.lifting import Node, OpaqueNode, RechunkNode, SourceNode, ValuesNode


def is_cheap(mask: Node, rank: int) -> bool:
    """Whether it comes entry by entry from arrays that hold no matrices."""
    pending, seen = [mask], {mask}
    while pending:
        node = pending.pop()
        if not (
            isinstance(node, ValuesNode | RechunkNode)
            or (isinstance(node, SourceNode) and len(node.chunks) <= rank)
            or (isinstance(node, OpaqueNode) and node.entrywise is not None)
        ):
            return False
        pending += (new := {link.node for link in node.inputs} - seen)
        seen |= new
    return True


def needless_inputs(
    recipe: BlockRecipe, masks: dict[Slot, da.Array], blocks: Sequence[Shape]
) -> list[set[int]]:
    """For each block, the positions of the given arrays that it can do without."""

    def needless(empty: set[Slot]) -> set[int]:
        needed = recipe.needed_steps(empty) | {number for number, _ in empty}
        steps = enumerate(recipe.steps)
        return {s.position for n, s in steps if isinstance(s, Given) and n not in needed}

    if not masks or not needless(set(masks)):
        return [set()] * len(blocks)
    counts = grid.counts(recipe.batch, recipe.block)
    selects = {slot: np.broadcast_to(_any_by_block(mask), counts) for slot, mask in masks.items()}
    return [needless({slot for slot in masks if not selects[slot][index]}) for index in blocks]


def _any_by_block(mask: da.Array) -> Any:
    marks = mask.map_blocks(_any, chunks=(1,) * mask.ndim, meta=np.empty((0,) * mask.ndim, bool))
    return marks.compute(scheduler="threads")  # Workers have not been checked yet.


def _any(block: Array) -> Array:
    return np.full((1,) * np.ndim(block), np.any(np.ma.filled(block, 0)))
