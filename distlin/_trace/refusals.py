"""The errors for what cannot be traced. Each names the user's line, and says what to write."""

import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any

_LIBRARY_FOLDERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen",
)
_OWN_PACKAGES = ("distlin", "numpy")

BRANCH = (
    "a traced value differs from matrix to matrix, so Python cannot branch on it. For `if`, write "
    "np.where(condition, a, b); for `while`, dl.iterate; for `assert` or `raise`, dl.require; for "
    "`and`, `or`, `not` and a < x < b, the operators & | ~; and for max, min and sorted, "
    "np.maximum, np.minimum and np.sort"
)
NUMBER = (
    "a traced value has no one Python number. Leave out float() and .item(); for int(x), write "
    "x.astype(int); for math.sqrt and the like, np.sqrt; and to assign it into an array, make "
    "that with np.zeros_like(x, shape=...)"
)
INTEGER = (
    "a traced value cannot be a Python index, length or count. Slices and shapes must be the same "
    "for all matrices: mask with np.where(np.arange(n) < k, x, 0), or index with "
    "x[k + np.arange(3)]. For a list, write np.stack(items)[k], and for a loop, dl.iterate"
)
ARRAY = (
    "a traced value cannot become a plain NumPy array. Leave out np.asarray; build an array with "
    "np.stack or np.block; make one to assign into with np.zeros_like(x, shape=...); and index a "
    "table as np.asarray(table, like=k)[k]"
)
IN_PLACE = (
    "a plain NumPy array cannot be updated with a traced value. For `a += x`, write `a = a + x`, "
    "or make `a` with np.zeros_like(x, shape=...)"
)
VARYING_LENGTH = (
    "the length of this result would differ from matrix to matrix. Keep all entries, and mask "
    "them: x = np.where(mask, new, x), np.sum(x, where=mask), np.mean(x, where=mask), or "
    "dl.regress(design, y, weights=mask)"
)


class NeedsPlainValue(TypeError):
    """NumPy or Python asked a traced value for its numbers."""


class CannotBranch(TypeError):
    """Python asked a traced value whether it is true."""


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARY_FOLDERS)


def located(problem: str) -> str:
    """The problem as a message that shows the line being traced."""
    frame, _ = _users_frame()
    filename, number = frame.f_code.co_filename, frame.f_lineno
    line = linecache.getline(filename, number).strip()
    return f"vectorize: {filename}, line {number}{f', `{line}`' if line else ''}: {problem}."


def needs_plain_value(problem: str) -> NeedsPlainValue:
    """Whatever a foreign library asked for, the cure is not to call it."""
    _, called = _users_frame()
    if package := called and _package(called):
        problem = (
            problem
            if package in _OWN_PACKAGES
            else (
                f"{package} needs plain arrays, and cannot be traced. Write this with NumPy and "
                "distlin's operations, or apply it outside the vectorized function"
            )
        )
    return NeedsPlainValue(located(problem))


def _users_frame() -> tuple[FrameType, FrameType | None]:
    """The innermost frame of the user's code, and the frame that it called."""
    frames = [sys._getframe(1)]
    while frames[-1].f_back and frames[-1].f_code is not call_users_code.__code__:
        frames.append(frames[-1].f_back)
    own = (i for i, frame in enumerate(frames) if not is_library(frame.f_code.co_filename))
    # A function from an installed package is the one that the tracer called.
    position = next(own, len(frames) - 2)
    return frames[position], frames[position - 1] if position else None


def call_users_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Marks where the search for the user's line ends."""
    return function(*args, **kwargs)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "")).partition(".")[0]
