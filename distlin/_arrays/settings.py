"""distlin's part of Dask's configuration. It is read when a graph is built."""

import dask
from dask.utils import parse_bytes

dask.config.update_defaults({"distlin": {"block-size": "32 MiB", "engine": "auto"}})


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


def engine() -> str:
    value = dask.config.get("distlin.engine")
    if value not in ("auto", "lapack", "simd", "cuda"):
        raise ValueError(
            f"distlin.engine must be 'auto', 'lapack', 'simd' or 'cuda', not {value!r}"
        )
    return str(value)
