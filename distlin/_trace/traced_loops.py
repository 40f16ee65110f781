"""Traces a `scan` or an `iterate`, which becomes a single step of the program.

That loop carries fixed dtypes, but a Python loop may start with others, such as 0 before floats.
The start is converted if that changes no result. Otherwise the first passes go before the loop.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distlin._core.status import Status
from distlin._trace import text
from distlin._trace.array import Traced, constant, is_weak, traced
from distlin._trace.failing import catching, fail_unless, fail_with
from distlin._trace.program import Iterate, Program, Scan, Value, needed_steps, weighted_steps
from distlin._trace.recorder import own_code, recorder
from distlin._trace.refusals import refusal
from distlin._trace.user_code import watching

# From the carried values and one row of each scanned array, to the next ones and other results.
Body = Callable[[Sequence[Any], Sequence[Any]], tuple[list[Any], list[Any]]]
Kind = tuple[np.dtype[Any], bool]  # a dtype, and whether the value is a Python number

# A dtype can take a few steps to reach every carried value.
_MOST_ATTEMPTS = 12
_UNSETTLED = "the carried values change their dtypes at every step. Convert them with astype"


def traced_scan(
    body: Body, step: Any, start: list[Any], scanned: list[Any]
) -> tuple[list[Any], list[Any]]:
    with own_code():
        first_rows: list[list[Any]] = []
        for done in range(_MOST_ATTEMPTS):
            rest = [x[done:] if done else x for x in scanned]
            if first_rows and not len(rest[0]):
                return start, list(map(_stacked, zip(*first_rows, strict=True)))
            length = len(rest[0])
            if length != 1 and (
                loop := _steady_loop(body, step, start, rest, is_forced=not length)
            ):
                carried, ys = loop.emit(Scan(loop.body, len(loop.start), len(rest), length), rest)
                columns = zip(*first_rows, ys, strict=True)
                return carried, [_stacked(first, last) for *first, last in columns]
            start, row = _one_pass(body, start, [x[0] for x in rest])
            first_rows.append(row)
        raise refusal(_UNSETTLED)


def stacked_dtype(rows: Sequence[Any]) -> np.dtype[Any]:
    """A Python number in the first rows takes the dtype of the later ones, if those are floats."""
    dtype = np.result_type(*rows)
    return dtype if dtype.kind in "fc" else np.result_type(*map(np.asarray, rows))


def _stacked(first: Sequence[Any], rest: Any = None) -> Any:
    examples = [row.example() for row in first]
    dtype = stacked_dtype(examples if rest is None else [*examples, np.zeros((), rest.dtype)])
    parts = [traced(row, dtype)[None] for row in first]
    return np.concatenate(parts if rest is None else [*parts, rest], dtype=dtype) if parts else rest


def traced_iterate(
    body: Body, step: Any, start: list[Any], max_steps: int, depth: int = 0
) -> list[Any]:
    with own_code():
        is_caught = recorder().caught is not None
        counted = (_counting(body, max_steps), step, [*start, constant(0)])
        if loop := _steady_loop(*(counted if is_caught else (body, step, start)), []):
            return loop.emit(Iterate(loop.body, len(loop.start), max_steps), [])[0][: len(start)]
        if depth == _MOST_ATTEMPTS:
            raise refusal(_UNSETTLED)
        first, (is_done,) = _one_pass(body, start, [])
        if max_steps == 1:
            fail_unless(is_done, Status.NO_CONVERGENCE)
            return first

        # A matrix that the first step has finished takes one more, which must not count.
        def later(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
            new, (done,) = body(carried, rows)
            return new, [done | is_done]

        *last, status = catching(
            lambda: traced_iterate(later, step, first, max_steps - 1, depth + 1), blanks=False
        )
        fail_with(np.where(is_done, constant(Status.OK, np.uint8), status))
        pairs = zip(first, last, strict=True)
        return [Traced(np.where(is_done, a, b).value, is_weak(a) and is_weak(b)) for a, b in pairs]


def _counting(body: Body, max_steps: int) -> Body:
    """Where failures are caught, the loop must end by itself. So it counts its own steps."""

    def counting(carried: Sequence[Any], rows: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        *own, count = carried
        new, (done,) = body(own, rows)
        has_run_out = ~done & (count + 1 == max_steps)
        fail_with(has_run_out * constant(Status.NO_CONVERGENCE, np.uint8))
        return [*new, count + 1], [done | (recorder().caught != 0)]

    return counting


def _one_pass(body: Body, start: list[Any], rows: list[Any]) -> tuple[list[Any], list[Any]]:
    """Traces one pass before the loop. Like any pass, it works on copies."""
    new, results = body(*([_copied(given) for given in part] for part in (start, rows)))
    return [_copied(given) for given in new], [_copied(given) for given in results]


def _copied(given: Any) -> Any:
    return Traced(traced(given).value, is_weak(given))


@dataclass
class _Loop:
    """A body that gives carried values of the kinds that it takes.

    Where failures are caught, the status so far is carried too, as the last value.
    """

    body: Program
    start: list[Any]
    kinds: list[Kind]

    def emit(self, primitive: Scan | Iterate, scanned: list[Any]) -> tuple[list[Any], list[Any]]:
        active, carried = recorder(), len(self.start)
        types = [(value.shape, value.dtype) for value in self.body.inputs[:carried]]
        if isinstance(primitive, Scan):
            types += [((primitive.length, *v.shape), v.dtype) for v in self.body.outputs[carried:]]
        first = [traced(x, dtype) for x, (dtype, _) in zip(self.start, self.kinds, strict=True)]
        operands = [array.value for array in (*first, *scanned)]
        values = active.emit(primitive, [*operands, *self.body.inputs[len(operands) :]], *types)
        last = [Traced(value, weak) for value, (_, weak) in zip(values, self.kinds, strict=False)]
        if active.caught is not None:
            active.caught = last.pop()
        return last, [Traced(value) for value in values[carried:]]


def _steady_loop(
    body: Body, step: Any, start: list[Any], scanned: list[Any], is_forced: bool = False
) -> _Loop | None:
    """The loop once its dtypes stop changing, or None if converting its start would do harm."""
    active = recorder()
    start = start if active.caught is None else [*start, active.caught]
    kinds, shapes = list(map(_kind, start)), [traced(given).shape for given in start]
    integer_steps = set()
    for _ in range(_MOST_ATTEMPTS):
        trace_body = partial(_traced_body, body, shapes, kinds, scanned)
        program, given = _without_python_state(trace_body, step)
        # Integers wrap and truncate. So a start may become a float only if no integer step goes.
        results = (value for one, _ in weighted_steps(program.steps) for value in one.results)
        integer_steps.add(sum(value.dtype.kind in "iu" for value in results))
        if not (is_forced or (len(integer_steps) == 1 and all(map(_fits, start, kinds, given)))):
            return None
        if given == kinds:
            return _Loop(program, start, kinds)
        kinds = given
    raise refusal(_UNSETTLED)


def _kind(given: Any) -> Kind:
    return traced(given).dtype, is_weak(given)


def _fits(first: Any, old: Kind, new: Kind) -> bool:
    """Whether a first value of the old kind keeps its value in the new, but for rounding."""
    if old == new or new[0].kind not in "fc" or (old[0].kind == "c") != (new[0].kind == "c"):
        return old == new
    if type(first) not in (int, float, complex):
        return old[0].kind == new[0].kind and np.can_cast(old[0], new[0])
    with np.errstate(all="ignore"):
        kept = np.array(first).astype(new[0])
    return bool(np.isclose(kept, np.array(first), 1e-7, 0, equal_nan=True))


def _traced_body(
    body: Body, shapes: Sequence[tuple[int, ...]], kinds: Sequence[Kind], scanned: list[Any]
) -> tuple[Program, list[Kind]]:
    active = recorder()
    caught = active.caught
    with active.loop_body() as scope:
        own = [active.new_value(shape, kind[0]) for shape, kind in zip(shapes, kinds, strict=True)]
        rows = [active.new_value(x.shape[1:], x.dtype) for x in scanned]
        carried = [Traced(value, kind[1]) for value, kind in zip(own, kinds, strict=True)]
        if caught is not None:
            active.caught = carried.pop()
        new, results = body(carried, [Traced(row) for row in rows])
        if caught is not None:
            new, active.caught = [*new, active.caught], caught
        outputs: list[Value] = [traced(given).value for given in (*new, *results)]
    steps, free = needed_steps(scope.steps, outputs)
    outer = [value for value in free if value not in (*own, *rows)]
    given = [(v.dtype, is_weak(one)) for v, one in zip(outputs, new, strict=False)]
    return Program((*own, *rows, *outer), tuple(steps), tuple(outputs)), given


def _without_python_state(
    trace_body: Callable[[], tuple[Program, list[Kind]]], step: Any
) -> tuple[Program, list[Kind]]:
    """Refuses a step that keeps state in Python. Filling a cache is let through.

    To tell them apart, a step that changed something is run again. A cache changes nothing more.
    """
    find_change = watching(step)
    first = trace_body()
    if not (refuse := find_change()):
        return first
    find_change = watching(step)
    second = trace_body()
    if (refuse_again := find_change()) or _summary(first[0]) != _summary(second[0]):
        raise (refuse_again or refuse)()
    return second


def _summary(body: Program) -> Any:
    captured = recorder().captured
    numbers = [captured[value].tobytes() for value in body.inputs if value in captured]
    return text.digest(body), numbers
