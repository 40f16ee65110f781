"""Applies an operation to xarray inputs, whose axes are found by name."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from distlin._arrays.labels import Labelled, Names, check_coordinates, labelled_result
from distlin._arrays.located import in_one_place, relocated
from distlin._arrays.open import with_axes_moved
from distlin._arrays.packed import unpacked
from distlin._arrays.unlabelled import apply_by_position
from distlin._core.call import WHERE, Call, Policy, choose_form
from distlin._core.dims import axis_names, default_core
from distlin._core.errors import ShapeError
from distlin._core.operation import InputSpec, OperationSpec
from distlin._core.shapes import spell


def apply_labelled(
    op: OperationSpec,
    inputs: Sequence[Any],
    options: Mapping[str, Any],
    policy: Policy,
    where: Any,
    dims: Any,
) -> tuple[Call, list[xr.DataArray]]:
    """The bound call, and one DataArray for each of its `results`."""
    shapes = [None if isinstance(value, xr.Dataset) else np.shape(value) for value in inputs]
    options, form = choose_form(op, shapes, options)
    for argument, value in [*zip(form.inputs, inputs, strict=False), (WHERE, where)]:
        if isinstance(value, xr.Dataset):
            raise TypeError(
                f"{op.name}: {argument.name} is a Dataset, but needs to be a DataArray; "
                f"pick one of its variables: {list(value.data_vars)}"
            )
    named = zip((argument.name for argument in form.inputs), inputs, strict=False)
    *inputs, where = in_one_place(op.name, named, where)
    given = cores_named(op, form.inputs, inputs, dims)
    if op.takes_vector and given[-1] is not None and len(given[-1]) == 1:
        options, form = choose_form(op, shapes, options | {"vector": True})

    arguments = list(zip(form.inputs, inputs, given, strict=False))
    cores = [_core_dims(op, *argument) for argument in arguments]
    labelled = [
        Labelled(argument, value, core)
        for (argument, value, _), core in zip(arguments, cores, strict=True)
        if isinstance(value, xr.DataArray)
    ]
    if isinstance(where, xr.DataArray):
        labelled.append(mask := _labelled_mask(op, where, labelled))
    batch = _batch_sizes(op, labelled)
    check_coordinates(op, labelled)
    arrays = [
        _laid_out(op, Labelled(argument, value, core), tuple(batch))
        if isinstance(value, xr.DataArray)
        else _fitting(op, argument, value, batch)
        for (argument, value, _), core in zip(arguments, cores, strict=True)
    ]
    if isinstance(where, xr.DataArray):
        where = _laid_out(op, mask, tuple(batch))

    call, results = apply_by_position(op, arrays, options, policy, where)
    names = axis_names(call.form, cores, tuple(batch))
    return call, [
        relocated(labelled_result(values, output, tuple(batch), names, labelled))
        for values, output in zip(results, policy.results(call.form), strict=True)
    ]


def cores_named(
    op: OperationSpec, arguments: Sequence[InputSpec], inputs: Sequence[Any], dims: Any
) -> list[Names | None]:
    """The core dimensions that `dims` names for each input, or None for the default."""
    if dims is None:
        return [None] * len(inputs)
    if _is_sequence(dims) and any(entry is None or _is_sequence(entry) for entry in dims):
        if len(dims) != len(inputs):
            needed = ", ".join(argument.name for argument in arguments[: len(inputs)])
            raise ValueError(
                f"{op.name}: dims is {dims!r}, but needs one entry for each input: {needed}"
            )
        return [None if entry is None else _as_names(op, entry) for entry in dims]

    # A single tuple applies to each DataArray whose core has that many axes.
    names = _as_names(op, dims)
    named = [isinstance(value, xr.DataArray) for value in inputs]
    fits = [len(argument.core) == len(names) for argument in arguments[: len(inputs)]]
    fits[-1] |= op.takes_vector and len(names) == 1
    served = [is_named and fit for is_named, fit in zip(named, fits, strict=True)]
    # If it fits none, all get it, so that the first raises an error that says what it needs.
    return [names if serves else None for serves in (served if any(served) else named)]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _as_names(op: OperationSpec, entry: Any) -> Names:
    names = tuple(entry) if _is_sequence(entry) else (entry,)
    if not all(isinstance(name, Hashable) for name in names):
        raise TypeError(f"{op.name}: dims holds {entry!r}, but needs tuples of dimension names")
    return names


def _core_dims(op: OperationSpec, argument: InputSpec, value: Any, given: Names | None) -> Names:
    """An input's core dimensions. A plain array has none, unless `dims` gives it some."""
    rank = len(argument.core)
    if given is not None and not len(given) == len(set(given)) == rank:
        needed = {0: "no name", 1: "one name"}.get(rank, f"{rank} different names")
        raise ShapeError(
            f"{op.name}: dims gives {argument.name} the core {given}, but "
            f"{spell(argument.core)} needs {needed}"
        )
    if not isinstance(value, xr.DataArray):
        return given or ()
    subject = f"{op.name}: {argument.name} has dimensions {value.dims}"
    if len(set(value.dims)) < value.ndim:
        raise ShapeError(f"{subject}, but needs a different name for each")
    if value.ndim < rank:
        raise ShapeError(f"{subject}, but needs {spell(argument.core)}")
    if missing := [dim for dim in given or () if dim not in value.dims]:
        raise ShapeError(f"{subject}, but dims names {missing[0]!r}")
    return default_core(op.name, argument, value.dims, "dims=") if given is None else given


def _labelled_mask(op: OperationSpec, where: xr.DataArray, inputs: Sequence[Labelled]) -> Labelled:
    batch = tuple(dict.fromkeys(dim for one in inputs for dim in one.batch))
    extra = [dim for dim in where.dims if inputs and dim not in batch]
    if any(where.sizes[dim] != 1 for dim in extra):
        raise ShapeError(
            f"{op.name}: where has dimensions {where.dims}, but needs only those of the batch "
            f"{batch}"
        )
    where = where.squeeze(extra, drop=True)  # such as the one band of a raster
    return Labelled(WHERE, where, _core_dims(op, WHERE, where, None))


def _batch_sizes(op: OperationSpec, labelled: Sequence[Labelled]) -> dict[Hashable, int]:
    """The batch's lengths. The input with most of its dimensions sets their order."""
    sizes: dict[Hashable, int] = {}
    given_by: dict[Hashable, str] = {}
    for one in sorted(labelled, key=lambda one: -len(one.batch)):
        for dim in one.batch:
            if other := next((other for other in labelled if dim in other.core), None):
                raise ShapeError(
                    f"{op.name}: {dim!r} is a core dimension of {other.name} {other.core}, but a "
                    f"batch dimension of {one.name}, whose core is {one.core}; name the core "
                    "dimensions with dims="
                )
            length = one.array.sizes[dim]
            if _differ(sizes.setdefault(dim, length), length):
                raise ShapeError(
                    f"{op.name}: {one.name} has length {length} along {dim!r}, but needs "
                    f"{sizes[dim]} as in {given_by[dim]}"
                )
            given_by.setdefault(dim, one.name)
    return sizes


def _laid_out(op: OperationSpec, one: Labelled, batch: Names) -> Any:
    """The decoded values, with their axes in the order of the batch and then the core."""
    array, core = one.array, one.core
    order = [dim for dim in (*batch, *core) if dim in array.dims]
    axes = array.get_axis_num(order)
    data = with_axes_moved(array.data, axes, len(core)) if array.chunks else None
    if data is None:
        data = array.variable.transpose(*order).data
    data = unpacked(f"{op.name}: {one.name}", array, data)
    if not order:
        return data
    spanned = (*batch, *core)[(*batch, *core).index(order[0]) :]
    if len(spanned) == len(order):
        return data
    return data[tuple(slice(None) if dim in order else None for dim in spanned)]


def _fitting(
    op: OperationSpec, argument: InputSpec, value: Any, batch: Mapping[Hashable, int]
) -> Any:
    """Refuses a plain array that would add an axis to the batch, as that would have no name."""
    shape = np.shape(value)
    own = shape[: max(0, len(shape) - len(argument.core))]
    pairs = zip(reversed(own), reversed(list(batch.values())), strict=False)
    if len(own) > len(batch) or any(length != 1 and _differ(length, n) for length, n in pairs):
        raise ShapeError(
            f"{op.name}: {argument.name} has shape {shape}, but needs {spell(argument.core)} with "
            f"a batch that broadcasts to {dict(batch)}; make it a DataArray to name its dimensions"
        )
    return value


def _differ(left: float, right: float) -> bool:
    """Unknown lengths are compared later, block by block."""
    return left != right and not math.isnan(left + right)
