"""Applies an operation to NumPy, Dask or Zarr inputs, whose axes are found by position."""

from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from distlin._arrays import settings
from distlin._arrays.blocks import align
from distlin._arrays.inputs import as_arrays, as_mask, dtype_of, shape_of
from distlin._arrays.layers import CallLayer, ResultLayer, dask_array
from distlin._arrays.located import in_one_place, opened_source
from distlin._arrays.masked_layer import MaskedCallLayer
from distlin._arrays.window_layer import window_layer
from distlin._core.call import Call, Policy, bind, choose_form, with_mask, without_extra_axes
from distlin._core.devices import is_on_gpu, load_cupy, to_host
from distlin._core.dims import default_core, window_dims
from distlin._core.errors import ShapeError
from distlin._core.operation import InputSpec, OperationSpec
from distlin._engines import choose_engine, run


def apply_arrays(
    op: OperationSpec,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    policy: Policy,
    where: Any = None,
) -> tuple[Call, Sequence[Any]]:
    """The bound call, and one array for each of its `results`."""
    arrays, mask = as_arrays(op, inputs, options), None if where is None else as_mask(op, where)
    if any(isinstance(array, da.Array) for array in arrays):
        arguments = choose_form(op, [None] * len(arrays), options)[1].inputs
        pairs = list(zip(arguments, arrays, strict=False))
        in_one_place(op.name, [(argument.name, array) for argument, array in pairs], mask)
        for argument, array in pairs:
            _check_core_is_last(op, argument, array)
    return apply_by_position(op, arrays, options, policy, mask)


def _check_core_is_last(op: OperationSpec, argument: InputSpec, array: Any) -> None:
    """Refuses an opened array whose last dimensions are not those that a signature names."""
    layer, rank = window_layer(array), len(argument.core)
    opened = layer.source if layer else opened_source(array)
    dims: Sequence[Any] = (opened.dims if opened and not opened.is_core_chosen else None) or ()
    if layer and dims:
        dims = window_dims(dims, layer.windows.slides, layer.windows.order)
    if len(dims) < rank:
        return
    core = default_core(op.name, argument, dims, "core_axes= in dl.open")
    if core != dims[len(dims) - rank :]:
        raise ShapeError(
            f"{op.name}: the signature gives {argument.name} the core {core}, but without labels "
            f"it is the last of {dims}; pass labelled=True or core_axes= to dl.open"
        )


def apply_by_position(
    op: OperationSpec,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    policy: Policy,
    where: Any,
) -> tuple[Call, Sequence[Any]]:
    """Like `apply_arrays`, once the inputs' names and places in the world have been checked."""
    arrays = as_arrays(op, inputs, options)
    shapes = [shape_of(array) for array in arrays]
    call = bind(op, shapes, [dtype_of(op, array) for array in arrays], options, policy)
    batch_rank = max(len(s) - len(core) for s, core in zip(shapes, call.input_cores, strict=True))
    if where is not None:
        arrays.append(mask := without_extra_axes(as_mask(op, where), batch_rank))
        call = with_mask(call, shapes, shape_of(mask), mask.dtype)
    on_gpu = any(is_on_gpu(getattr(array, "_meta", array)) for array in arrays)
    call = choose_engine(call, settings.engine(), on_gpu)
    if any(isinstance(array, da.Array) for array in arrays):
        return call, _lazy(call, [to_host(array) for array in arrays])
    return call, run(call, arrays, (0,) * batch_rank, count_threads=settings.threads)


def _lazy(call: Call, arrays: Sequence[Any]) -> list[da.Array]:
    grid, aligned = align(call, arrays, settings.block_size())
    engine = call.engine, call.engine_was_chosen
    token = tokenize(call.options, call.policy, engine, call.is_masked, [a.name for a in aligned])
    xp = load_cupy() if any(is_on_gpu(array._meta) for array in aligned) else np
    # A block that is skipped is made on the host.
    kind = MaskedCallLayer if call.is_masked and xp is np else CallLayer
    layer = kind(f"{call.op.name}-{token}", grid, call, aligned)
    dependencies: list[Any] = aligned
    graph = HighLevelGraph.from_collections(layer.name, layer, dependencies)

    results = []
    for position, result in enumerate(call.results):
        name = f"{call.op.name}-{result.name}-{token}"
        chunks = (*grid, *((length,) for length in result.core))
        with_result = HighLevelGraph(
            {**graph.layers, name: ResultLayer(name, chunks, layer, position)},
            {**graph.dependencies, name: {layer.name}},
        )
        meta = xp.empty((0,) * len(chunks), result.dtype)
        results.append(dask_array(with_result, name, chunks, meta))
    return results
