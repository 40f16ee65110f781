"""The sizes past which distlin refuses, before it allocates anything."""

from dask.utils import format_bytes

from distlin._io.errors import RefusedError

# The client keeps a few hundred bytes for each block, and Dask a few kilobytes for each task.
MOST_BLOCKS, MOST_TASKS = 30_000_000, 1_000_000
MOST_METADATA_BYTES = 16 * 2**20
_ALWAYS_FITS = 128 * 2**20


def check_fits(nbytes: int, subject: str, advice: str) -> None:
    """Refuses what takes over half the memory, as it is held both stored and decoded."""
    if nbytes <= _ALWAYS_FITS:
        return
    from distributed.system import MEMORY_LIMIT  # This import is slow, and seldom needed.

    if 2 * nbytes > MEMORY_LIMIT:
        size = format_bytes(nbytes) if nbytes < 2**70 else "more than any machine holds"
        raise RefusedError(
            f"{subject} takes {size}, but needs to fit in half of the "
            f"{format_bytes(MEMORY_LIMIT)} of memory; {advice}"
        )


def check_block_count(count: int, subject: str, most: int = MOST_BLOCKS) -> None:
    if count > most:
        raise RefusedError(
            f"{subject} would have {count:,} blocks, but the most is {most:,}; use larger "
            "blocks (distlin.block-size), or split the job"
        )
