"""Compiling with Numba, with a disk cache that is safe to share."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.registry import cpu_target


def compile_cached(function: Callable[..., Any], variant: str, signature: Any) -> Any:
    """Compile one signature of a function that nothing else uses, or load it from disk.

    Numba names cache files after `__qualname__`, numbers the entries under one name without a
    lock, and notices edits to the function's own file only. So each variant, processor and state
    of the kernels' source gets a name to itself, and processes can fill the cache side by side.
    """
    engine = Path(function.__code__.co_filename).parent
    identity = repr((variant, str(signature), _source_digest(engine), target()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:20]
    function.__qualname__ = f"{function.__name__}_{digest}"
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(**options)(function)
    with suppress(RuntimeError):  # No folder is writable: each process compiles for itself.
        dispatcher.enable_caching()
    dispatcher.compile(signature)
    dispatcher.disable_compile()
    return dispatcher


def target() -> tuple[str, str, str]:
    """The triple, processor and features that Numba compiles for."""
    triple, processor, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, processor, features


@cache
def _source_digest(engine: Path) -> str:
    sources = [*sorted(engine.rglob("*.py")), Path(__file__).parents[2] / "_core/kernel.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
