"""Keeps what a call on NumPy arrays has settled, so that the next one like it starts at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distlin._arrays import settings
from distlin._core.call import Call, Policy, bind, with_mask
from distlin._core.operation import Arrays, OperationSpec
from distlin._core.results import package
from distlin._engines import choose_engine
from distlin._engines.prepared import prepare

Shortcut = Callable[[Arrays], Any]

_MOST_SHORTCUTS = 1024
# Values of these types cannot change, and are equal only if they mean the same.
_PLAIN = {type(None), bool, int, float, str}

_shortcuts: dict[tuple[Any, ...], Shortcut] = {}


def find_shortcut(
    op: OperationSpec,
    given: Sequence[Any],
    input_count: int,
    on_error: str | None,
    return_status: bool,
    options: Mapping[str, Any],
) -> Shortcut | None:
    """A function that runs this call on arrays like these. None unless all are NumPy arrays.

    An array after the inputs is the mask.
    """
    engine = settings.engine()
    key: list[Any] = [op, engine, input_count, *options]
    for array in given:
        if type(array) is not np.ndarray:
            return None
        key += array.shape, array.strides, array.dtype
    values: tuple[Any, ...] = (on_error, return_status, *options.values())
    for value in values:
        kind = type(value)
        if kind not in _PLAIN and not (kind is tuple and all(type(n) is int for n in value)):
            return None
        key += kind, value
    if (shortcut := _shortcuts.get(settled := tuple(key))) is None:
        policy = Policy.from_keywords(op.name, on_error, return_status)
        shapes, dtypes = [a.shape for a in given], [a.dtype for a in given]
        call = bind(op, shapes[:input_count], dtypes[:input_count], options, policy)
        if len(given) > input_count:
            cores = zip(given, call.input_cores, strict=False)
            if given[-1].ndim > max(array.ndim - len(core) for array, core in cores):
                return None
            call = with_mask(call, shapes[:-1], shapes[-1], dtypes[-1])
        shortcut = _make_shortcut(choose_engine(call, engine), given)
        if len(_shortcuts) >= _MOST_SHORTCUTS:
            _shortcuts.clear()
        if engine != "cuda":  # Each call has to warn.
            _shortcuts[settled] = shortcut
    return shortcut


def _make_shortcut(call: Call, like: Arrays) -> Shortcut:
    run = prepare(call, like, settings.threads)
    return lambda arrays: package(call, as_scalars(run(arrays)))


def as_scalars(results: Sequence[Any]) -> list[Any]:
    """As in NumPy, one number comes as a scalar."""
    return [r[()] if isinstance(r, np.ndarray) and not r.ndim else r for r in results]
