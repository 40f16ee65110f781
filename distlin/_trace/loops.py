"""`scan`, `iterate` and `require`, on traced values and on plain ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from distlin._core.errors import MatrixError, ShapeError
from distlin._core.status import FAILURES, Status
from distlin._trace.array import Traced, traced
from distlin._trace.failing import fail_unless
from distlin._trace.recorder import is_tracing
from distlin._trace.traced_loops import stacked_dtype, traced_iterate, traced_scan
from distlin._trace.trees import leaves_of, matched, rebuilt
from distlin._trace.user_code import call_step, is_distlins


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """A loop of fixed length: `carry, y = step(carry, x)` for each `x` in `xs`.

    In a vectorized function, `step` is compiled once, however long the loop. It works on plain
    NumPy values too.

    Args:
        step: Gives the next carry, in the same shapes, and `y`, which may be None.
        carry: An array or a tuple of them. It is all that one step may hand to the next.
        xs: An array or a tuple of them, which are read along their first axis.

    Returns:
        `(carry, ys)`: the last carry, and each array of `y` stacked along a new first axis.
    """
    scanned = [_as_array(x) for x in leaves_of(xs)]
    if len({x.shape[:1] for x in scanned}) != 1 or not scanned[0].ndim:
        shapes = ", ".join(str(x.shape) for x in scanned) or "no array"
        raise ShapeError(
            f"scan: xs holds {shapes}, but needs arrays whose first axes have one length; for a "
            "number of steps, pass np.arange(n)"
        )
    length, start, last_y = len(scanned[0]), _with_numpy_bools(leaves_of(carry)), None

    def body(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        nonlocal last_y
        given = _call(step, rebuilt(carry, carried), rebuilt(xs, rows))
        new, last_y = _pair("scan", given, "carry, y")
        return _checked_carry("scan", carry, carried, new), leaves_of(last_y)

    if is_tracing():
        carried, ys = traced_scan(body, step, start, scanned)
    else:
        carried, rows = start, []
        for i in range(length):
            carried, y = body(_copies(carried), [x[i].copy() for x in scanned])
            rows.append(_copies(y))
        ys = [np.array(parts, stacked_dtype(parts)) for parts in zip(*rows, strict=True)]
    return rebuilt(carry, carried if is_tracing() else _copies(carried)), rebuilt(last_y, ys)


def iterate(step: Callable[[Any], tuple[Any, Any]], state: Any, *, max_steps: int) -> Any:
    """A loop until convergence: `state, done = step(state)` until `done`.

    In a vectorized function each matrix stops by itself, and later steps for its neighbours can
    neither change nor fail it. It works on plain NumPy values too.

    Args:
        step: Gives the next state, in the same shapes, and one boolean.
        state: An array or a tuple of them. It is all that one step may hand to the next.
        max_steps: A matrix that is not done after this many is `NO_CONVERGENCE`, and so is one
            whose state has stopped changing. To settle for less, count the steps in `state`.

    Returns:
        The state that came with `done`.
    """
    if isinstance(max_steps, bool) or not isinstance(max_steps, int | np.integer):
        raise TypeError(f"iterate: max_steps must be a Python integer, not {max_steps!r}")
    if not 0 < max_steps < 2**63:
        raise ValueError(f"iterate: max_steps must be from 1 to 2**63 - 1, not {max_steps}")

    def body(carried: Sequence[Any], rows: Sequence[Any] = ()) -> tuple[list[Any], list[Any]]:
        new, done = _pair("iterate", _call(step, rebuilt(state, carried)), "state, done")
        if (done := _as_array(done)).size != 1 or done.dtype != bool:
            raise TypeError(
                f"iterate: done has shape {done.shape} and dtype {done.dtype}, but needs to be "
                "one boolean, such as np.all(abs(new - old) < tolerance)"
            )
        new = _checked_carry("iterate", state, carried, new)
        if not is_distlins(step):
            _require_progress(carried, new, done)
        return new, [done.reshape(())]

    carried = _with_numpy_bools(leaves_of(state))
    if is_tracing():
        return rebuilt(state, traced_iterate(body, step, carried, int(max_steps)))
    for _ in range(max_steps):
        carried, (done,) = body(_copies(carried))
        if done:
            return rebuilt(state, _copies(carried))
    raise MatrixError("iterate", Status.NO_CONVERGENCE, (), f"It took {max_steps} steps.")


def require(condition: Any, status: Status = Status.NO_SOLUTION) -> None:
    """Fails the matrix unless all of `condition` is true.

    On plain NumPy values, a failure raises `MatrixError`.

    Args:
        condition: A boolean, or an array of them.
        status: The matrix's status if it fails: any but `OK`, `SKIPPED` and `NOT_COMPUTED`.
    """
    if not isinstance(status, int | np.integer) or status not in FAILURES:
        names = ", ".join(one.name for one in FAILURES)
        raise ValueError(f"require: status is {status!r}, but needs to be a dl.Status: {names}")
    if is_tracing():
        fail_unless(condition, Status(status))
    elif not np.all(condition):
        raise MatrixError("require", status, (), "Its condition is false.")


def _require_progress(old: Sequence[Any], new: Sequence[Any], is_done: Any) -> None:
    """Fails at once if the state has stopped changing, since it could never be done."""
    goes_on = is_done.reshape(())
    for before, after in zip(map(_as_array, old), map(_as_array, new), strict=True):
        is_complex = "c" in (before.dtype.kind, after.dtype.kind)
        for part in (np.real, np.imag) if is_complex else (_as_array,):
            a, b = part(before), part(after)
            goes_on = goes_on | ((a != b) & ((a == a) | (b == b))).any()
    if is_tracing():
        fail_unless(goes_on, Status.NO_CONVERGENCE)
    elif not goes_on:
        raise MatrixError("iterate", Status.NO_CONVERGENCE, (), "Its state has stopped changing.")


def _as_array(given: Any) -> Any:
    return traced(given) if is_tracing() else np.asarray(given)


def _call(step: Callable[..., Any], *args: Any) -> Any:
    return call_step(step, *args) if is_tracing() else step(*args)


def _pair(name: str, given: Any, spelled: str) -> tuple[Any, Any]:
    if not isinstance(given, tuple) or len(given) != 2:
        what = f"{len(given)} values" if isinstance(given, tuple) else "one value"
        raise TypeError(f"{name}: step returned {what}, but needs to return `{spelled}`")
    return given


def _checked_carry(name: str, like: Any, old: Sequence[Any], new: Any) -> list[Any]:
    def shapes(leaves: Sequence[Any]) -> list[Any]:
        return [list(_as_array(leaf).shape) for leaf in leaves]

    leaves = matched(like, new)
    if leaves is None or shapes(leaves) != shapes(old):
        before, after = rebuilt(like, shapes(old)), rebuilt(new, shapes(leaves_of(new)))
        raise ShapeError(
            f"{name}: step carries on values of shape {after}, but needs {before} as it was given"
        )
    return _with_numpy_bools(leaves)


def _with_numpy_bools(carried: Sequence[Any]) -> list[Any]:
    """So that `~done` means "not done" from the first step on. Python's `~False` is -1."""

    def converted(x: Any) -> Any:
        if type(x) is Traced and x.is_weak and x.dtype == bool:
            return Traced(x.value)
        return np.bool_(x) if type(x) is bool else x

    return list(map(converted, carried))


def _copies(values: Sequence[Any]) -> list[Any]:
    """A step on plain values gets copies of its arrays, as a traced step does."""
    return [np.array(x, order="C")[()] if isinstance(x, np.ndarray | list) else x for x in values]
