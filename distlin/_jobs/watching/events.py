"""What a run tells those who watch it. These records are small, and hold no credentials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Final, Literal

WAITING: Final = "Waiting for workers"
RunState = Literal[
    "running",
    "Waiting for workers",
    "finished",
    "failed",
    "interrupted",
    "client lost",
    "scheduler stopped",
]


@dataclass(frozen=True)
class JobSummary:
    """One run of a job, before any of its work.

    Attributes:
        id: Differs in every run, and is part of the name of each of the run's block tasks.
        operations: The operations' names, first to last. Empty for a plain copy.
        sources: The paths or URLs of the opened inputs.
        blocks_done: The blocks that earlier runs finished.
    """

    id: str
    operations: tuple[str, ...]
    sources: tuple[str, ...]
    target: str
    blocks_total: int
    blocks_done: int


@dataclass(frozen=True)
class BlockReport:
    """What the task of one block returns.

    Attributes:
        bytes_read: The size of the inputs that the task itself read, once decoded.
        bytes_written: The size of the stored objects.
    """

    number: int | None
    matrices: int
    bytes_read: int = 0
    bytes_written: int = 0
    seconds_reading: float = 0.0
    seconds_computing: float = 0.0
    seconds_writing: float = 0.0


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
        span: The id of the Dask span that holds its tasks.
        started: In seconds since 1970.
        bytes: Decoded bytes read, plus stored bytes written.
        failures: The count of failed matrices by the name of their status.
        first_failures: The first few indices for each of those.
        failed_in: The count of failed matrices by the operation in which they first failed.
    """

    id: str
    operations: Sequence[str]
    sources: Sequence[str]
    target: str
    blocks_total: int
    blocks_done: int
    client: str = ""
    span: str = ""
    started: float = 0.0
    state: RunState = "running"
    error: str = ""
    seconds: float = 0.0
    matrices: int = 0
    bytes: int = 0
    seconds_reading: float = 0.0
    seconds_computing: float = 0.0
    seconds_writing: float = 0.0
    matrices_per_second: float | None = None
    bytes_per_second: float | None = None
    seconds_left: float | None = None
    failures: Mapping[str, int] = field(default_factory=dict)
    first_failures: Mapping[str, Sequence[Sequence[int]]] = field(default_factory=dict)
    failed_in: Mapping[str, int] = field(default_factory=dict)
    map: BatchMap | None = None

    @classmethod
    def from_message(cls, fields: Mapping[str, Any]) -> "Snapshot":
        """The inverse of `dataclasses.asdict`."""
        return cls(**{**fields, "map": fields["map"] and BatchMap(**fields["map"])})

    @property
    def has_ended(self) -> bool:
        return self.state not in ("running", WAITING)
