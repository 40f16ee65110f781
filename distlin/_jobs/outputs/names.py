"""Names the dimensions of outputs, and carries names and coordinates over from opened stores."""

import itertools
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from distlin._core.axes import is_from_signature, spell_axis
from distlin._core.dims import result_dims
from distlin._io.coordinates import Coordinate
from distlin._io.errors import RefusedError
from distlin._io.geometry import Geometry, with_moved_transforms
from distlin._io.nodes import grid_mappings
from distlin._io.opened import OpenedArray
from distlin._io.sources.coordinates import have_same_values
from distlin._jobs.graph.lifting import JobGraph
from distlin._jobs.graph.nodes import CallNode, JobNode, RechunkNode, SourceNode
from distlin._jobs.results import Results, as_results

Dims = tuple[str | None, ...]  # None for an axis without a name

_INPUT_NAMES = {"K": "rhs", "M": "row", "N": "column", "T": "packed", "m": "column"}
_INPUT_NAMES |= dict.fromkeys("EFPS3", "band")
_NUMBERED = re.compile(r"batch_\d+")


def output_dims(
    results: Results, graph: JobGraph, inherit: bool = False
) -> dict[str, tuple[str, ...]]:
    """Names for every output's axes. As xarray needs, one name has one length in a group.

    With `inherit`, they come from the names in the opened stores.
    """
    derived = _dims_of_nodes(graph, inherit)
    lengths = _lengths(results, results.dims)
    named = dict(results.dims)
    for name, array in sorted(results.arrays.items()):
        if name in named:
            continue
        chosen: list[str] = []
        wishes = derived.get(graph.outputs[name][:2], (None,) * array.ndim)
        for axis, wish in enumerate(wishes):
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
    graph = JobGraph(results.arrays)
    dims = output_dims(results, graph, inherit=True)
    lengths = _lengths(results, dims)
    read = (node.source for node in graph.nodes if isinstance(node, SourceNode))
    sources = {source.token: source for source in read if isinstance(source, OpenedArray)}
    coordinates = {
        name: coordinate
        for name, coordinate in _merged_coordinates(list(sources.values())).items()
        if tuple(map(lengths.get, coordinate.dims)) == coordinate.values.shape
        and name not in results.arrays
    }
    if not results.is_group:
        return replace(results, dims=dims)
    coordinates = with_moved_transforms(coordinates, lengths)
    given = [source.stored.attributes for source in sources.values()]
    placed = [a for a in given if (names := grid_mappings(a)) and coordinates.keys() >= set(names)]
    mapping = {"grid_mapping": placed[0]["grid_mapping"]} if placed else {}
    attributes = {name: {**mapping, **results.attributes.get(name, {})} for name in results.arrays}
    return replace(results, dims=dims, coordinates=coordinates, attributes=attributes)


def _lengths(results: Results, dims: Mapping[str, tuple[str, ...]]) -> dict[str, int]:
    axes = (zip(own, results.arrays[name].shape, strict=True) for name, own in dims.items())
    return dict(itertools.chain.from_iterable(axes))


def _merged_coordinates(sources: list[OpenedArray]) -> dict[str, Coordinate]:
    merged: dict[str, Coordinate] = {}
    disputed = set()
    placed: list[tuple[str, Geometry]] = []
    for source in sources:
        labels = source.coordinates()
        if here := Geometry.of(labels, dict(zip(source.dims or (), source.shape, strict=False))):
            for other, there in placed:
                if label := there.difference(here):
                    raise RefusedError(
                        f"{source.name} lies elsewhere than {other}, as its {label} differs, but "
                        "one target has one place; store their results apart, or open them with "
                        "labelled=True and bring them to one grid"
                    )
            placed.append((source.name, here))
        for name, new in labels.items():
            old = merged.setdefault(name, new)
            if old.values.size == 1 < new.values.size:  # That input is broadcast.
                merged[name] = new
            elif old.values.shape == new.values.shape and not have_same_values(old, new, name):
                if new.dims == (name,):
                    raise RefusedError(
                        f"{source.name} has other values of the coordinate {name} than another "
                        "input, but needs the same"
                    )
                disputed.add(name)
    return {name: coordinate for name, coordinate in merged.items() if name not in disputed}


def _dims_of_nodes(graph: JobGraph, inherit: bool) -> dict[tuple[JobNode, int], Dims]:
    dims: dict[tuple[JobNode, int], Dims] = {}
    for node in graph.nodes:
        if isinstance(node, CallNode):
            results = _dims_of_results(node, dims, inherit)
            dims.update(((node, i), d) for i, d in enumerate(results))
        elif isinstance(node, SourceNode) and isinstance(node.source, OpenedArray) and inherit:
            given = node.source.dims or ("",) * len(node.source.shape)
            dims[node, 0] = tuple(None if _NUMBERED.fullmatch(d) else d or None for d in given)
        elif isinstance(node, RechunkNode) and node.inputs[0][:2] in dims:
            dims[node, 0] = dims[node.inputs[0][:2]]
    return dims


def _dims_of_results(
    node: CallNode, known: dict[tuple[JobNode, int], Dims], inherit: bool
) -> list[Dims]:
    call = node.call
    batch: list[str | None] = [None] * len(node.batch)
    cores = []
    for link, operand, argument in zip(node.inputs, node.operands, call.inputs, strict=True):
        dims = known.get(link[:2], (None,) * len(operand.chunks))
        rank = len(dims) - len(argument.core)
        for axis, dim in enumerate(dims[:rank], start=len(batch) - rank):
            if dim is not None and dim in batch and batch[axis] != dim:
                raise RefusedError(
                    f"{call.op.name}: {argument.name} has the dimensions {dims}, but needs {dim} "
                    "in the same place as the other inputs"
                )
            batch[axis] = batch[axis] or dim
        letters = zip(argument.core, dims[rank:], strict=True)
        names = [dim or _INPUT_NAMES.get(letter, spell_axis(letter)) for letter, dim in letters]
        # The axes of a user's signature are named after it, unless the input has names.
        is_unnamed = not any(dims[rank:]) and any(map(is_from_signature, argument.core))
        cores.append([] if is_unnamed else names)
    outputs = call.policy.results(call.form)
    if not (inherit and any(known.get(node.inputs[0][:2], ())[-2:])):
        # An inverse exchanges only names that the user gave. Its rows are still called "row".
        outputs = tuple(replace(o, core="Mm") if o.core == "mM" else o for o in outputs)
    return [(*batch, *map(str, result_dims(call.form, o, cores, batch))) for o in outputs]
