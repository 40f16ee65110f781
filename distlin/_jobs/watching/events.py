"""What a run tells those who watch it. These records are small, and hold no credentials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Literal, get_args

WAITING: Final = "Waiting for workers"
Phase = Literal["checking", "running"]
Active = Literal[Phase, "finishing", "Waiting for workers"]
RunState = Literal[Active, "finished", "failed", "interrupted", "client lost", "scheduler stopped"]


@dataclass(frozen=True)
class BatchMap:
    """A picture of the batch, with a byte for each cell, row by row.

    Attributes:
        done: The percentage of the cell's blocks that are finished, or `NO_CELL` past the end.
        failed: The percentage of those blocks' matrices that failed, rounded up.
    """

    NO_CELL: ClassVar[int] = 255

    caption: str
    columns: int
    done: bytes
    failed: bytes


@dataclass
class Snapshot:
    """A job as its client last saw it. Blocks, failures and the map cover all of its runs.

    Attributes:
        operations: Their names, first to last. Empty for a plain copy.
        blocks_to_check, blocks_checked: Of the finished blocks, before this run trusts them.
        span, tasks: The id of the Dask span of this phase, and a name in the keys of its blocks.
        started: In seconds since 1970.
        bytes: Decoded bytes read, plus stored bytes written.
        task_seconds: As in a `Report`.
        failures: The count of failed matrices by the name of their status.
        first_failures: The first few indices for each of those.
        failed_in: The count of failed matrices by the operation in which they first failed.
        maps_all_failures: False if the map cannot tell where some of them lie.
    """

    id: str
    operations: Sequence[str]
    sources: Sequence[str]
    target: str
    blocks_total: int
    blocks_done: int
    blocks_to_check: int = 0
    blocks_checked: int = 0
    client: str = ""
    span: str = ""
    tasks: str = ""
    started: float = 0.0
    state: RunState = "running"
    error: str = ""
    seconds: float = 0.0
    matrices: int = 0
    bytes: int = 0
    task_seconds: Mapping[str, float] = field(default_factory=dict)
    matrices_per_second: float | None = None
    bytes_per_second: float | None = None
    seconds_left: float | None = None
    failures: Mapping[str, int] = field(default_factory=dict)
    first_failures: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    failed_in: Mapping[str, int] = field(default_factory=dict)
    map: BatchMap | None = None
    maps_all_failures: bool = True

    @classmethod
    def from_message(cls, fields: Mapping[str, Any]) -> "Snapshot":
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, "map": fields["map"] and BatchMap(**fields["map"])})

    @property
    def has_ended(self) -> bool:
        return self.state not in get_args(Active)
