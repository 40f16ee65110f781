"""The layer of a call with `where`. A block with nothing selected does not need its inputs."""

from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import Task

from distlin._arrays.layers import CallLayer, Chunks, Key, SourceLayer, ValuesLayer, own_layer
from distlin._arrays.task import Region, run_block, skip_block
from distlin._arrays.window_layer import WindowLayer
from distlin._core.call import Call
from distlin._core.operation import Array


class MaskedCallLayer(CallLayer):
    """With a NumPy mask, the task of a block that selects nothing has no dependencies.

    A lazy mask is known too late for that, so a task reads opened stores itself, after the mask.
    """

    def __init__(self, name: str, batch: Chunks, call: Call, arrays: Sequence[da.Array]) -> None:
        super().__init__(name, batch, call, arrays)
        *inputs, mask = map(own_layer, arrays)
        self._mask = mask if isinstance(mask, ValuesLayer) else None
        # Dask still reads a block that several tasks share, since it does so only once.
        self._stores = {
            position: layer
            for position, layer in enumerate(inputs)
            if isinstance(layer, SourceLayer | WindowLayer)
            and layer.source
            and len(layer) == len(self)
        }

    def task(self, key: Key) -> Task:
        if not self._sizes_known:
            return super().task(key)
        region, keys = self.region(key[1:]), self.operand_keys(key[1:])
        if self._mask is not None:
            if self._mask.values_given[self._mask.region(keys[-1][1:])].any():
                return super().task(key)
            return Task(key, skip_block, self.call, region)
        blocks = list(super().task(key).args[2:])
        for position, layer in self._stores.items():
            blocks[position] = _Unread(layer.task(keys[position]))
        return Task(key, _read_and_run, self.call, region, *blocks)


class _Unread:
    def __init__(self, task: Task) -> None:
        self.read = task


def _read_and_run(call: Call, region: Region, *blocks: Any) -> tuple[Array, ...]:
    if any(isinstance(block, _Unread) for block in blocks) and not np.any(blocks[-1]):
        return skip_block(call, region)
    arrays = [b.read() if isinstance(b, _Unread) else b for b in blocks]
    return run_block(call, region, *arrays)
