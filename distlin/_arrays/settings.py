"""distlin's part of Dask's configuration. It is read when an operation is called."""

import inspect
import os
from numbers import Integral

import dask
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.utils import parse_bytes

dask.config.update_defaults(
    {"distlin": {"block-size": "32 MiB", "engine": "auto", "flush": True, "threads": "auto"}}
)


def block_size() -> int:
    """The bytes that one block should take."""
    value = dask.config.get("distlin.block-size")
    try:
        size = parse_bytes(value)
    except (ValueError, TypeError, AttributeError, OverflowError):
        size = 0
    if size <= 0:
        raise ValueError(f"distlin.block-size must be a size such as '32 MiB', not {value!r}")
    return size


def flushes() -> bool:
    """Whether a store is flushed to disk before it counts as finished."""
    value = dask.config.get("distlin.flush")
    value = {"true": True, "false": False}.get(value, value) if isinstance(value, str) else value
    if value not in (True, False):
        raise ValueError(f"distlin.flush must be true or false, not {value!r}")
    return bool(value)


def threads() -> int:
    """How many threads a large call on NumPy arrays uses."""
    value = dask.config.get("distlin.threads")
    if value != "auto" and not (isinstance(value, Integral) and int(value) > 0):
        raise ValueError(f"distlin.threads must be 'auto' or a positive integer, not {value!r}")
    if _is_in_a_task():
        return 1
    if value != "auto":
        return int(value)
    # OpenMP takes a list, with a number for each level of nesting.
    limit = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    cores: int = CPU_COUNT
    return min(cores, int(limit) or cores) if limit.isdecimal() else cores


def _is_in_a_task() -> bool:
    """Dask's local schedulers leave no mark on a thread, but every scheduler calls a `Task`."""
    frame = inspect.currentframe()
    while frame and frame.f_code is not Task.__call__.__code__:
        frame = frame.f_back
    return frame is not None


def engine() -> str:
    value = dask.config.get("distlin.engine")
    if value not in ("auto", "lapack", "simd", "cuda"):
        raise ValueError(
            f"distlin.engine must be 'auto', 'lapack', 'simd' or 'cuda', not {value!r}"
        )
    return str(value)
