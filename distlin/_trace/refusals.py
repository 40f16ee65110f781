"""The errors for what cannot be traced. Each names the user's line, and says what to write.

A refusal is raised again if the user's code catches it. NumPy would not have raised there, so
the code's `except` branch would give a wrong result.
"""

import linecache
import os
import re
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, TypeVar

from distlin._trace.advice import instead_of

Error = TypeVar("Error", bound=Exception)

OWN_FOLDER = f"{Path(__file__).parents[1]}{os.sep}"
_LIBRARY_FOLDERS = (
    OWN_FOLDER,
    sysconfig.get_path("stdlib"),
    *site.getsitepackages(),
    site.getusersitepackages(),
    "<frozen",
)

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
    "a traced value cannot be a Python index, key, length or count. Lengths must be the same for "
    "all matrices: mask with np.where(np.arange(n) < k, x, 0), or slice as in x[k : k + 3]. For a "
    "list, write np.stack(items)[k], and for a loop, dl.iterate"
)
ARRAY = (
    "a traced value cannot become a plain NumPy array. Leave out np.asarray; build an array with "
    "np.stack or np.block; make one to assign into with np.zeros_like(x, shape=...); and index a "
    "table as np.asarray(table, like=k)[k]"
)
IN_PLACE = (
    "this plain NumPy array cannot be updated with a traced value. For `a += x`, write "
    "`a = a + x`, or make `a` in the function, with np.zeros_like(x, shape=...)"
)
VARYING_LENGTH = (
    "the length of this result would differ from matrix to matrix. Keep all entries, and mask "
    "them: x = np.where(mask, new, x), np.sum(x, where=mask), np.mean(x, where=mask), or "
    "dl.regress(design, y, weights=mask)"
)
KEPT = (
    "this traced value was kept from a function or a loop's step that has returned. Return it "
    "from there instead"
)
OUTER_STATE = (
    "a step of dl.scan or dl.iterate is traced once, so it cannot change anything from outside it. "
    "Put that in the carried state, or change a .copy()"
)
TEXT = (
    "a traced value has no digits, so its text can only be shown. Test the value itself, as with "
    "np.isnan(x), or round it with np.round"
)
IDENTITY = (
    "`is` cannot tell whether NumPy would have the same object as this traced value. Compare "
    "with ==, and choose with np.where"
)
RANDOM = (
    "a random draw would be made once, and be the same for every matrix and every step. Draw the "
    "numbers outside, and pass them as an input"
)

# The refusals raised so far, each with the bytecode instruction that caused it, if known.
_RAISED: ContextVar[list[tuple[Exception, Any]]] = ContextVar("refusals")


@contextmanager
def reraising_refusals() -> Iterator[None]:
    """Raises the first refusal in the block, even if it was caught or replaced by another error."""
    raised: list[tuple[Exception, Any]] = []
    token = _RAISED.set(raised)
    try:
        yield
    except Exception as error:
        if not raised or error is raised[0][0]:
            raise
    finally:
        _RAISED.reset(token)
    if raised:
        raise raised[0][0] from None


def uncatchable(error: Error, instruction: Any = None) -> Error:
    _RAISED.get([]).append((error, instruction))
    return error


def refusal(problem: str) -> TypeError:
    return uncatchable(TypeError(with_line(problem)))


def needs_plain_value(problem: str, kind: type[TypeError] = TypeError) -> TypeError:
    """The refusal to give a traced value's numbers. If a library asked for them, it is named."""
    asker, (user, called) = sys._getframe(2), _users_frame()
    if _draws_numbers(user):
        problem = RANDOM
    elif called:
        package, advice = package_of(called.f_globals), instead_of(_called_functions(called))
        if advice or package != "numpy":
            problem = cannot_trace(f"{package} needs plain arrays, and", advice)
    return uncatchable(kind(with_line(problem)), (asker, asker.f_lasti))


def _draws_numbers(frame: FrameType) -> bool:
    """A generator's methods are compiled, and leave no frame. So this goes by the source line."""
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    names = names_seen_by(frame)
    return any(
        name == "random" or type(names.get(name)).__module__.startswith("numpy.random")
        for name in re.findall(r"(\w+)\.\w+\(", line)
    )


def names_seen_by(frame: FrameType) -> dict[str, Any]:
    """Its global and local variables. A function's copy has its real globals under `real`."""
    return {**getattr(frame.f_globals, "real", frame.f_globals), **frame.f_locals}


def cannot_trace(subject: str, advice: str | None) -> str:
    advice = advice or "it with the functions that the guide to dl.vectorize lists"
    return f"{subject} cannot be traced. Write {advice}. Or apply it outside the function"


def withdraw_probes(caller: FrameType) -> None:
    """Some of NumPy's operators try for a number before calling a ufunc. That is no refusal."""
    raised = _RAISED.get([])
    while raised and raised[-1][1] == (caller, caller.f_lasti):
        raised.pop()


def is_library(filename: str) -> bool:
    return filename.startswith(_LIBRARY_FOLDERS)


def package_of(names: dict[str, Any]) -> str:
    """The package of the module whose global names these are."""
    return str(names.get("__name__", "")).partition(".")[0]


def with_line(problem: str) -> str:
    """The problem as a message that shows the line being traced."""
    frame, _ = _users_frame()
    return at_line(frame.f_code.co_filename, frame.f_lineno, problem)


def at_line(filename: str, number: int, problem: str) -> str:
    line = linecache.getline(filename, number).strip()
    return f"vectorize: {filename}, line {number}{f', `{line}`' if line else ''}: {problem}."


def call_users_code(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Marks where the search for the user's line ends."""
    return function(*args, **kwargs)


def _users_frame() -> tuple[FrameType, FrameType | None]:
    """The innermost frame of the user's code, and the first outside distlin that it called."""
    frames = [sys._getframe(1)]
    while frames[-1].f_back and frames[-1].f_code is not call_users_code.__code__:
        frames.append(frames[-1].f_back)
    own = (i for i, frame in enumerate(frames) if not is_library(frame.f_code.co_filename))
    # A function from an installed package is the one that the tracer called.
    position = next(own, len(frames) - 2)
    called = (f for f in reversed(frames[:position]) if package_of(f.f_globals) != "distlin")
    return frames[position], next(called, None)


def _called_functions(frame: FrameType) -> list[str]:
    """The full name of the frame's function, and of any that it wraps."""
    wrapped = [value for value in frame.f_locals.values() if hasattr(type(value), "__code__")]
    own = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
    return [own, *(f"{function.__module__}.{function.__name__}" for function in wrapped)]
