"""The programs of a function, which serve for as long as nothing that it reaches changes."""

from dataclasses import dataclass, field
from typing import Any

from distlin._arrays.shortcuts import Shortcuts
from distlin._core.operation import OperationSpec
from distlin._ops.vectorize.results import Container

_MOST_PROGRAMS = 16


@dataclass
class Programs:
    """What tracing has given.

    Attributes:
        snapshot: Of all that the function reaches, or None if no later call may use these.
        specs: One for each kind of inputs.
        containers: For each spec, what the function returned its arrays in.
    """

    snapshot: list[Any] | None
    specs: dict[Any, OperationSpec] = field(default_factory=dict)
    containers: dict[OperationSpec, Container] = field(default_factory=dict)
    shortcuts: Shortcuts = field(default_factory=dict)


class Keeper:
    """Holds the programs of the latest snapshot. A pickled one holds none."""

    def __init__(self) -> None:
        self._latest = Programs(None)

    def __reduce__(self) -> tuple[Any, ...]:
        return Keeper, ()

    def programs_for(self, snapshot: list[Any] | None) -> Programs:
        if snapshot is None:
            return Programs(None)
        programs = self._latest
        if snapshot != programs.snapshot or len(programs.specs) > _MOST_PROGRAMS:
            programs = self._latest = Programs(snapshot)
        return programs
