"""What a run tells those who watch it. These records are small, and hold no credentials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

RunState = Literal["running", "finished", "failed", "interrupted", "client lost"]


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
        failures: The count of failed matrices by `Status` value.
    """

    index: tuple[int, ...]
    matrices: int
    bytes_read: int
    bytes_written: int = 0
    seconds_reading: float = 0.0
    seconds_computing: float = 0.0
    seconds_writing: float = 0.0
    failures: Mapping[int, int] = field(default_factory=dict)


@dataclass
class Snapshot:
    """A job as its client last saw it. All but `blocks_done` and `blocks_total` count this run.

    Attributes:
        bytes: Decoded bytes read, plus stored bytes written.
        failures: The count of failed matrices by the name of their status.
    """

    id: str
    operations: Sequence[str]
    sources: Sequence[str]
    target: str
    blocks_total: int
    blocks_done: int
    client: str = ""
    state: RunState = "running"
    error: str = ""
    seconds: float = 0.0
    matrices: int = 0
    bytes: int = 0
    seconds_reading: float = 0.0
    seconds_computing: float = 0.0
    seconds_writing: float = 0.0
    failures: Mapping[str, int] = field(default_factory=dict)
