"""What a run tells those who watch it. Both records are small and hold no credentials."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class JobSummary:
    """One run of a job, before any of its work.

    Attributes:
        id: Differs in every run, and is part of the name of each of the run's block tasks.
        operations: The operations' names, first to last. Empty for a plain copy.
        sources: The paths or URLs of the opened inputs.
        blocks_done: The blocks that earlier runs finished.
        matrices: The size of the whole batch, finished blocks included.
        bytes: The size of all outputs before compression, finished blocks included.
    """

    id: str
    operations: tuple[str, ...]
    sources: tuple[str, ...]
    target: str
    blocks_total: int
    blocks_done: int
    matrices: int
    bytes: int


@dataclass(frozen=True)
class BlockReport:
    """What the task of one block returns.

    Attributes:
        bytes_read: The size of the inputs that the task itself read, once decoded.
        bytes_written: The size of the stored objects.
        failures: The count of failed matrices by `Status` value, in stored status outputs.
    """

    index: tuple[int, ...]
    matrices: int
    bytes_read: int
    bytes_written: int
    seconds_reading: float
    seconds_computing: float
    seconds_writing: float
    failures: Mapping[int, int]
