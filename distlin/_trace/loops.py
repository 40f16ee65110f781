"""`scan`, `iterate` and `require`, on traced values and on plain ones."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from distlin._core.errors import MatrixError, ShapeError
from distlin._core.status import FAILURES, Status
from distlin._trace.array import Traced, constant, is_weak, traced
from distlin._trace.failing import fail_unless, fail_with
from distlin._trace.program import Iterate, Program, Scan, Value, needed_steps
from distlin._trace.recorder import is_tracing, recorder
from distlin._trace.refusals import call_users_code, located

# A dtype can take a few steps to reach every carried value.
_MOST_TRACINGS = 8


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, xs: Any) -> tuple[Any, Any]:
    """A loop of fixed length: `carry, y = step(carry, x)` for each `x` in `xs`.

    In a vectorized function, `step` is compiled once, however long the loop. It works on plain
    NumPy values too.

    Args:
        step: Gives the next carry, in the same shapes, and `y`, which may be None.
        carry: An array or a tuple of them. Each takes the dtype that `step` gives it.
        xs: An array or a tuple of them, which are read along their first axis.

    Returns:
        `(carry, ys)`: the last carry, and each array of `y` stacked along a new first axis.
    """
    scanned = [(traced if is_tracing() else np.asarray)(x) for x in _leaves(xs) if x is not None]
    if len({x.shape[:1] for x in scanned}) != 1 or not scanned[0].ndim:
        shapes = ", ".join(str(x.shape) for x in scanned) or "no array"
        raise ShapeError(
            f"scan: xs holds {shapes}, but needs arrays whose first axes have one length; for a "
            "number of steps, pass np.arange(n)"
        )
    length, last_y = len(scanned[0]), None

    def body(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        nonlocal last_y
        given = call_users_code(step, _rebuilt(carry, carried), _rebuilt(xs, rows))
        new, last_y = _pair("scan", given, "carry, y")
        return _checked_carry("scan", carry, carried, new), _leaves(last_y)

    if is_tracing():
        carried, ys = _traced_scan(body, _leaves(carry), scanned)
    else:
        carried, rows = _copies(carry), []
        for i in range(length):
            carried, y = body(carried, [x[i].copy() for x in scanned])
            rows.append([np.array(part) for part in y])
        ys = [np.stack(parts) for parts in zip(*rows, strict=True)]
    return _rebuilt(carry, carried), _rebuilt(last_y, ys)


def iterate(step: Callable[[Any], tuple[Any, Any]], state: Any, *, max_steps: int) -> Any:
    """A loop until convergence: `state, done = step(state)` until `done`.

    In a vectorized function each matrix stops by itself, and later steps for its neighbours can
    neither change nor fail it. It works on plain NumPy values too.

    Args:
        step: Gives the next state, in the same shapes, and one boolean.
        state: An array or a tuple of them. Each takes the dtype that `step` gives it.
        max_steps: A matrix that is not done after this many is `NO_CONVERGENCE`. To settle for
            less, count the steps in `state`.

    Returns:
        The state that came with `done`.
    """
    if isinstance(max_steps, bool) or not isinstance(max_steps, int | np.integer):
        raise TypeError(f"iterate: max_steps must be a Python integer, not {max_steps!r}")
    if not 0 < max_steps < 2**63:
        raise ValueError(f"iterate: max_steps must be from 1 to 2**63 - 1, not {max_steps}")

    def body(carried: Sequence[Any], rows: Sequence[Any] = ()) -> tuple[list[Any], list[Any]]:
        new, done = _pair("iterate", call_users_code(step, _rebuilt(state, carried)), "state, done")
        done = traced(done) if is_tracing() else np.asarray(done)
        if done.size != 1 or done.dtype != bool:
            raise TypeError(
                f"iterate: done has shape {done.shape} and dtype {done.dtype}, but needs to be "
                "one boolean, such as np.all(abs(new - old) < tolerance)"
            )
        return _checked_carry("iterate", state, carried, new), [done.reshape(())]

    if is_tracing():
        return _rebuilt(state, _traced_iterate(body, _leaves(state), operator.index(max_steps)))
    carried = _copies(state)
    for _ in range(max_steps):
        carried, (done,) = body(carried)
        if done:
            return _rebuilt(state, carried)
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


Body = Callable[[Sequence[Any], Sequence[Any]], tuple[list[Any], list[Any]]]


def _traced_scan(body: Body, start: list[Any], scanned: list[Any]) -> tuple[list[Any], list[Any]]:
    active = recorder()
    if active.caught is None:
        return _emit_loop(
            body, start, scanned, lambda inner, n: Scan(inner, n, len(scanned), len(scanned[0]))
        )

    # Where failures are caught, the status so far is carried too.
    def with_status(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        active.caught = carried[-1]
        new, ys = body(carried[:-1], rows)
        return [*new, active.caught], ys

    start, active.caught = [*start, active.caught], None
    (*carried, active.caught), ys = _traced_scan(with_status, start, scanned)
    return carried, ys


def _traced_iterate(body: Body, start: list[Any], max_steps: int) -> list[Any]:
    active = recorder()
    if active.caught is None:
        return _emit_loop(body, start, [], lambda inner, n: Iterate(inner, n, max_steps))[0]

    # Where failures are caught, the loop must end by itself, so it counts its own steps.
    def with_status(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        *own, count, active.caught = carried
        new, (done,) = body(own, rows)
        is_late = ~done & (count + 1 == max_steps)
        fail_with(is_late * constant(Status.NO_CONVERGENCE, np.uint8))
        return [*new, count + 1, active.caught], [done | (active.caught != 0)]

    start, active.caught = [*start, constant(0), active.caught], None
    *carried, _, active.caught = _traced_iterate(with_status, start, max_steps)
    return carried


def _emit_loop(
    body: Body, start: list[Any], scanned: list[Any], make: Callable[[Program, int], Scan | Iterate]
) -> tuple[list[Any], list[Any]]:
    """Traces the body until the carried values keep their dtypes."""
    active = recorder()
    first = [traced(given) for given in start]
    kinds = [(array.dtype, is_weak(given)) for array, given in zip(first, start, strict=True)]
    for _ in range(_MOST_TRACINGS):
        with active.loop_body() as scope:
            own = [active.new_value(a.shape, kind[0]) for a, kind in zip(first, kinds, strict=True)]
            rows = [active.new_value(x.shape[1:], x.dtype) for x in scanned]
            carried = [Traced(value, kind[1]) for value, kind in zip(own, kinds, strict=True)]
            new, results = body(carried, [Traced(row) for row in rows])
            outputs: list[Value] = [traced(given).value for given in (*new, *results)]
        given_kinds = [(v.dtype, is_weak(given)) for v, given in zip(outputs, new, strict=False)]
        if given_kinds == kinds:
            break
        kinds = given_kinds
    else:
        raise TypeError(located("the carried values change their dtypes at every step"))

    steps, free = needed_steps(scope.steps, outputs)
    outer = [value for value in free if value not in (*own, *rows)]
    primitive = make(Program((*own, *rows, *outer), tuple(steps), tuple(outputs)), len(own))
    types = [(value.shape, value.dtype) for value in own]
    if isinstance(primitive, Scan):
        types += [((primitive.length, *v.shape), v.dtype) for v in outputs[len(own) :]]
    operands = [traced(array, value.dtype) for array, value in zip(first, own, strict=True)]
    values = active.emit(primitive, [*(a.value for a in (*operands, *scanned)), *outer], *types)
    last = [Traced(value, kind[1]) for value, kind in zip(values, kinds, strict=False)]
    return last, [Traced(value) for value in values[len(own) :]]


def _pair(name: str, given: Any, spelled: str) -> tuple[Any, Any]:
    if not isinstance(given, tuple) or len(given) != 2:
        what = f"{len(given)} values" if isinstance(given, tuple) else "one value"
        raise TypeError(f"{name}: step returned {what}, but needs to return `{spelled}`")
    return given


def _checked_carry(name: str, like: Any, old: Sequence[Any], new: Any) -> list[Any]:
    def shapes(leaves: Sequence[Any]) -> list[Any]:
        return [list((traced if is_tracing() else np.asarray)(leaf).shape) for leaf in leaves]

    leaves = _matched(like, new)
    if leaves is None or shapes(leaves) != shapes(old):
        before, after = _rebuilt(like, shapes(old)), _rebuilt(new, shapes(_leaves(new)))
        raise ShapeError(
            f"{name}: step carries on values of shape {after}, but needs {before} as it was given"
        )
    return leaves


def _matched(like: Any, tree: Any) -> list[Any] | None:
    """The leaves of `tree` in the order of those of `like`, or None if it is built otherwise."""
    if isinstance(like, dict) and isinstance(tree, dict) and like.keys() == tree.keys():
        parts = [_matched(like[key], tree[key]) for key in like]
    elif isinstance(like, tuple) and isinstance(tree, tuple | list) and len(like) == len(tree):
        parts = list(map(_matched, like, tree))
    elif any(one is None or isinstance(one, tuple | dict) for one in (like, tree)):
        return [] if like is tree else None
    else:
        return [tree]
    is_whole = all(part is not None for part in parts)
    return [leaf for part in parts for leaf in part or ()] if is_whole else None


def _copies(tree: Any) -> list[Any]:
    """A step may change its arguments in place, and the caller's arrays must stay as they are."""
    return [np.array(x) if isinstance(x, np.ndarray | list) else x for x in _leaves(tree)]


def _leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | dict):
        parts = tree.values() if isinstance(tree, dict) else tree
        return [leaf for part in parts for leaf in _leaves(part)]
    return [] if tree is None else [tree]


def _rebuilt(tree: Any, leaves: Iterable[Any]) -> Any:
    """The tuples and dicts of `tree`, around other leaves."""
    leaves = iter(leaves)
    if isinstance(tree, dict):
        return {key: _rebuilt(part, leaves) for key, part in tree.items()}
    if isinstance(tree, tuple):
        return getattr(tree, "_make", tuple)([_rebuilt(part, leaves) for part in tree])
    return None if tree is None else next(leaves)
