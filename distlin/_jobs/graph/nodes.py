"""The kinds of step in a job."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from distlin._arrays.layers import Chunks, Operand
from distlin._core.call import Call
from distlin._core.dtypes import DType
from distlin._core.operation import Array
from distlin._io.grid import Region, Shape
from distlin._io.opened import OpenedArray
from distlin._jobs.graph.foreign import ForeignArray, ForeignStore
from distlin._jobs.graph.needs import Need

Readable = OpenedArray | ForeignArray
# Takes the regions of a step's inputs, and the region that it is to give.
Function = Callable[[Sequence[Any], Region], Any]


class Link(NamedTuple):
    """One array that a node gives. Only a call gives several, so elsewhere `position` is 0.

    `array` is None for a layer that is no array.
    """

    node: "JobNode"
    position: int
    array: Operand | None


@dataclass(eq=False, repr=False, kw_only=True)
class JobNode:
    """One step of a job.

    Attributes:
        name: That of its layer.
        edges: What it needs of each input. None if any entry may need all of them.
        annotations: From `dask.annotate`.
    """

    name: str
    inputs: tuple[Link, ...] = ()
    edges: tuple[Need, ...] | None = None
    annotations: Mapping[str, Any] = field(default_factory=dict)


@dataclass(eq=False, repr=False, kw_only=True)
class SourceNode(JobNode):
    source: Readable


@dataclass(eq=False, repr=False, kw_only=True)
class ValuesNode(JobNode):
    """A NumPy argument. If Dask has cut it up, `values` is None and `digest` is of the pieces."""

    values: Array | None
    shape: Shape
    dtype: DType
    digest: str


@dataclass(eq=False, repr=False, kw_only=True)
class CallNode(JobNode):
    """An operation. Its edges say what a region of its batch needs of each input."""

    call: Call
    batch: Chunks
    operands: tuple[Operand, ...]


@dataclass(eq=False, repr=False, kw_only=True)
class RechunkNode(JobNode):
    """Its input's values in other blocks. It does not count towards a job's identity."""

    array: Operand | None


@dataclass(eq=False, repr=False, kw_only=True)
class EntrywiseNode(JobNode):
    """Arithmetic, a transpose, a slice, a broadcast or windows, which can be run on any region."""

    function: Function
    dtype: DType
    digest: str


@dataclass(eq=False, repr=False, kw_only=True)
class DaskNode(JobNode):
    """Any other layer, which only Dask can run.

    Attributes:
        digest: Of its tasks. None if it is opaque: it runs code that may do anything.
        opened, foreign: The stores that an opaque step is seen to hold.
    """

    digest: str | None = None
    opened: Sequence[OpenedArray] = ()
    foreign: Sequence[ForeignStore] = ()

    @property
    def title(self) -> str:
        return str(self.name).rpartition("-")[0] or str(self.name)
