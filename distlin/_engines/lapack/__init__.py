"""The engine for every size and dtype: one matrix at a time, through SciPy's BLAS and LAPACK.

Its kernels are written in the language of `lanes`, at a width of one and with sizes that come with
each call, and `language/` has what that adds. Its modules load LLVM and `scipy.linalg`, so each is
imported when it is first used.
"""

from importlib import import_module
from typing import Any


def __getattr__(module: str) -> Any:
    if module.startswith("_"):
        raise AttributeError(module)
    return import_module(f"{__name__}.{module}")
