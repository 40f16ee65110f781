"""What a task gives back."""

from dataclasses import dataclass, field
from typing import Any

_PARTS = ("read", "compute", "write")


@dataclass(slots=True)
class Report:
    """What was done for one block, or for several together.

    Attributes:
        numbers, notes: The blocks that were written, and the keys of their notes of failures.
        unflushed: Those of the blocks that are left for the client to flush.
        bytes_read: The size of the inputs that the task itself read, once decoded.
        bytes_written: The size of the stored objects.
        task_seconds: The time that the blocks took to "read", to "compute" and to "write".
        findings: What checks of finished blocks have found.
        seconds: The time of the whole task.
        is_over_a_network: Whether the task overlapped its blocks, because it waits for a network.
    """

    blocks: int = 0
    matrices: int = 0
    numbers: list[int] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unflushed: list[int] = field(default_factory=list)
    bytes_read: int = 0
    bytes_written: int = 0
    task_seconds: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_PARTS, 0.0))
    findings: list[Any] = field(default_factory=list)
    seconds: float = 0.0
    is_over_a_network: bool = False

    def add(self, other: "Report") -> None:
        self.blocks += other.blocks
        self.matrices += int(other.matrices)
        self.numbers += other.numbers
        self.notes += other.notes
        self.unflushed += other.unflushed
        self.bytes_read += int(other.bytes_read)
        self.bytes_written += int(other.bytes_written)
        for part, seconds in other.task_seconds.items():
            self.task_seconds[part] += seconds
        self.seconds += other.seconds
        self.findings += other.findings
