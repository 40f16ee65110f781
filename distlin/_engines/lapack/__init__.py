"""The engine for every size and dtype: compiled loops over SciPy's BLAS and LAPACK.

Its modules import Numba, which takes half a second, so each is imported when it is first used.
"""

from importlib import import_module
from typing import Any


def __getattr__(module: str) -> Any:
    if module.startswith("_"):
        raise AttributeError(module)
    return import_module(f"{__name__}.{module}")
