"""Names the dimensions of outputs, and carries names and coordinates over from opened stores."""

import itertools
import re
from dataclasses import replace
from typing import Any

import numpy as np
from dask.core import toposort
from dask.highlevelgraph import HighLevelGraph

from distlin._arrays.layers import CallLayer, ResultLayer, SourceLayer
from distlin._core.dims import result_dims
from distlin._io.coordinates import Coordinate
from distlin._io.errors import RefusedError
from distlin._io.opened import OpenedArray
from distlin._jobs.results import Results, as_results

Dims = tuple[str | None, ...]  # None for an axis without a name

_INPUT_NAMES = {"K": "rhs", "M": "row", "N": "column", "T": "packed", "m": "column"}
_NUMBERED = re.compile(r"batch_\d+")


def layers_in_order(graph: HighLevelGraph) -> list[str]:
    """Each layer's name, after those that it depends on."""
    return list(toposort(graph.layers, dependencies=graph.dependencies))


def output_dims(results: Results, inherit: bool = False) -> dict[str, tuple[str, ...]]:
    """Names for every output's axes. As xarray needs, one name has one length in a group."""
    derived = _dims_of_layers(results.graph, inherit)
    lengths = {
        dim: length
        for name, dims in results.dims.items()
        for dim, length in zip(dims, results.arrays[name].shape, strict=True)
    }
    named = dict(results.dims)
    for name, array in sorted(results.arrays.items()):
        if name in named:
            continue
        chosen: list[str] = []
        for axis, wish in enumerate(derived.get(array.name, (None,) * array.ndim)):
            wish, length = wish or f"batch_{axis}", array.shape[axis]
            candidates = (wish if n == 1 else f"{wish}_{n}" for n in itertools.count(1))
            taken = {*chosen, *results.arrays}
            chosen.append(
                next(c for c in candidates if c not in taken and lengths.get(c, length) == length)
            )
            lengths[chosen[-1]] = length
        named[name] = tuple(chosen)
    return named


def with_source_labels(given: Any) -> Results:
    """The results with the dimension names and coordinates of the stores that they come from.

    `store` and `dry_run` take what this returns. It does not need xarray.

    Raises:
        RefusedError: The inputs have a dimension in different places, or with other coordinates.
    """
    results = as_results(given)
    dims = output_dims(results, inherit=True)
    lengths = {
        dim: length
        for name, array in results.arrays.items()
        for dim, length in zip(dims[name], array.shape, strict=True)
    }
    graph = results.graph
    sources = {
        layer.source.token: layer.source
        for layer in graph.layers.values()
        if isinstance(layer, SourceLayer) and isinstance(layer.source, OpenedArray)
    }
    coordinates = {
        name: coordinate
        for name, coordinate in _merged_coordinates(list(sources.values())).items()
        if tuple(map(lengths.get, coordinate.dims)) == coordinate.values.shape
        and name not in results.arrays
    }
    return replace(results, dims=dims, coordinates=coordinates if results.is_group else {})


def _merged_coordinates(sources: list[OpenedArray]) -> dict[str, Coordinate]:
    merged: dict[str, Coordinate] = {}
    disputed = set()
    for source in sources:
        for name, new in source.coordinates().items():
            old = merged.setdefault(name, new)
            if old.values.size == 1 < new.values.size:  # That input is broadcast.
                merged[name] = new
            elif old.values.shape == new.values.shape and not _agree(old, new):
                if new.dims == (name,):
                    raise RefusedError(
                        f"{source.name} has other values of the coordinate {name} than another "
                        "input, but needs the same"
                    )
                disputed.add(name)
    return {name: coordinate for name, coordinate in merged.items() if name not in disputed}


def _agree(first: Coordinate, second: Coordinate) -> bool:
    """Values in different units, such as times from two epochs, are not compared."""
    floats = first.values.dtype.kind == second.values.dtype.kind == "f"
    return first.attributes.get("units") != second.attributes.get("units") or np.array_equal(
        first.values, second.values, equal_nan=floats
    )


def _dims_of_layers(graph: HighLevelGraph, inherit: bool) -> dict[str, Dims]:
    dims: dict[str, Dims] = {}
    for name in layers_in_order(graph):
        layer, inputs = graph.layers[name], graph.dependencies[name]
        if isinstance(layer, ResultLayer):
            dims[name] = _dims_of_result(graph.layers[layer.call_name], layer.position, dims)
        elif inherit and isinstance(layer, SourceLayer) and isinstance(layer.source, OpenedArray):
            given = layer.source.dims or ("",) * len(layer.chunks)
            dims[name] = tuple(None if _NUMBERED.fullmatch(dim) else dim or None for dim in given)
        elif str(name).startswith("rechunk-") and len(inputs) == 1 and min(inputs) in dims:
            dims[name] = dims[min(inputs)]
    return dims


def _dims_of_result(layer: Any, position: int, known: dict[str, Dims]) -> Dims:
    assert isinstance(layer, CallLayer)
    call = layer.call
    batch: list[str | None] = [None] * len(layer.chunks)
    cores = []
    for operand, argument in zip(layer.operands, call.form.inputs, strict=False):
        dims = known.get(operand.name, (None,) * len(operand.chunks))
        rank = len(dims) - len(argument.core)
        for axis, dim in enumerate(dims[:rank], start=len(batch) - rank):
            if dim is not None and dim in batch and batch[axis] != dim:
                raise RefusedError(
                    f"{call.op.name}: {argument.name} has the dimensions {dims}, but needs {dim} "
                    "in the same place as the other inputs"
                )
            batch[axis] = batch[axis] or dim
        letters = zip(argument.core, dims[rank:], strict=True)
        cores.append([dim or _INPUT_NAMES.get(letter, "band") for letter, dim in letters])
    output = call.policy.results(call.form)[position]
    return (*batch, *map(str, result_dims(call.form, output, cores, batch)))
