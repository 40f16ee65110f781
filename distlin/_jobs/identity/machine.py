"""What decides the last bits of a result, besides the job."""

import platform
from functools import cache
from importlib.metadata import version
from pathlib import Path

from distlin._engines.cache import source_digest
from distlin._io.fingerprint import digest


def source_of_distlin() -> str:
    return source_digest(Path(__file__).parents[2])[:32]


@cache
def this_machine() -> int:
    """32 bits of a digest of the machine, the libraries and distlin's source."""
    libraries = [version(name) for name in ("dask", "llvmlite", "numpy", "scipy")]
    system = [platform.node(), platform.machine(), platform.python_version(), platform.libc_ver()]
    return int(digest([system, libraries, source_of_distlin()])[:8], 16)
