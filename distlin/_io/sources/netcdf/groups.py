"""Finds variables in the groups of an open netCDF4 dataset, and tells data from labels."""

import posixpath
from collections.abc import Iterator
from typing import Any

from distlin._io.codecs import Json
from distlin._io.nodes import label_names
from distlin._io.sources.conventions import label_references


def variables_in(group: Any) -> dict[str, Any]:
    """The variables in a group and in those below it, by their paths from the root."""
    found = {path_of(variable)[1:]: variable for variable in group.variables.values()}
    for inner in group.groups.values():
        found |= variables_in(inner)
    return found


def data_names(root: Any) -> list[str]:
    variables = variables_in(root)
    groups = {variable.group().path: variable.group() for variable in variables.values()}
    labels = {path_of(g.variables[name]) for g in groups.values() for name in _label_names(g)}
    labels |= {path_of(label) for one in variables.values() for label in _referenced(one)}
    return [name for name, one in variables.items() if one.ndim and path_of(one) not in labels]


def labels_of(variable: Any) -> dict[str, Any]:
    """Its coordinates: those that it names by a path, and the nearest in its group or above."""
    lengths = dict(zip(variable.dimensions, variable.shape, strict=True))
    found = {
        label.name: label
        for label in _referenced(variable)
        if tuple(map(lengths.get, label_dims(label))) == label.shape[: len(label_dims(label))]
    }
    group, dimensions = variable.group(), set(map(path_of, variable.get_dims()))
    while group is not None:
        named = label_names(dict.fromkeys(group.variables), [attributes_of(variable)])
        for name in sorted((_label_names(group) | named) - found.keys()):
            label = group.variables[name]
            # A group's own dimension is not the one of the same name above it.
            if dimensions.issuperset(map(path_of, label.get_dims()[: len(label_dims(label))])):
                found[name] = label
        group = group.parent
    return found


def label_dims(variable: Any) -> tuple[str, ...]:
    """The last axis of characters is the length of a text."""
    return tuple(variable.dimensions[:-1] if variable.dtype == "S1" else variable.dimensions)


def attributes_of(holder: Any) -> Json:
    return {key: holder.getncattr(key) for key in holder.ncattrs()}


def path_of(member: Any) -> str:
    return str(posixpath.join(member.group().path, member.name))


def variable_at(group: Any, path: str) -> Any:
    """The variable, or None. The path may be absolute, or lead upwards."""
    *folders, name = posixpath.normpath(posixpath.join(group.path, path)).lstrip("/").split("/")
    while group.parent is not None:
        group = group.parent
    for folder in folders:
        if (group := group.groups.get(folder)) is None:
            return None
    return group.variables.get(name)


def _referenced(variable: Any) -> Iterator[Any]:
    for path in label_references(attributes_of(variable)):
        if "/" in path and (label := variable_at(variable.group(), path)) is not None:
            yield label


def _label_names(group: Any) -> set[str]:
    dims = {name: label_dims(variable) for name, variable in group.variables.items()}
    return label_names(dims, map(attributes_of, (group, *group.variables.values())))
