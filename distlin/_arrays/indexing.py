"""Finds which basic index a layer of Dask's applies."""

import re
from typing import Any

import numpy as np
from dask.array import chunk
from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Alias, Task

from distlin._arrays.layers import Chunks


def basic_index(layer: Layer, name: str, rank: int, below: Chunks) -> list[Any] | None:
    """The index that the layer applies to an array with the chunks `below`. None if not basic.

    The first block's task shows where each slice starts, and its step. No slice has a stop.
    """
    if not (isinstance(layer, MaterializedLayer) and re.fullmatch("getitem-[0-9a-f]{32}", name)):
        return None
    if not all(key[0] == name and _is_basic(task) for key, task in layer.items()):  # type: ignore[index]
        return None
    first: Any = layer[name, *[0] * rank]
    is_alias = isinstance(first, Alias)
    _, *block = first.target if is_alias else first.args[0].key
    index = list((slice(None),) * len(block) if is_alias else first.args[1])
    places = [place for place, item in enumerate(index) if item is not None]
    if len(places) != len(below):
        return None
    for place, sizes, number in zip(places, below, block, strict=True):
        offset = sum(sizes[:number])
        chosen = range(offset, offset + sizes[number])[index[place]]
        if chosen == range(0):
            return None
        index[place] = chosen if isinstance(chosen, int) else slice(chosen.start, None, chosen.step)
    return index


def _is_basic(task: Any) -> bool:
    return isinstance(task, Alias) or (
        isinstance(task, Task)
        and task.func is chunk.getitem
        and type(task.args[1]) is tuple
        and all(isinstance(item, slice | int | np.integer | None) for item in task.args[1])
    )
