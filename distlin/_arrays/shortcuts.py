"""Keeps what a call on NumPy arrays has settled, so that the next one like it starts at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from distlin._arrays import settings
from distlin._core.call import Call, Policy, bind, with_mask
from distlin._core.operation import OperationSpec
from distlin._engines import choose_engine
from distlin._engines.prepared import Prepared, prepare

Shortcut = tuple[Call, Prepared]
# The shortcuts of one operation. A key holds everything else that decides one.
Shortcuts = dict[tuple[Any, ...], Shortcut]

_MOST_SHORTCUTS = 256
# Values of these types cannot change, and are equal only if they mean the same.
_PLAIN = {type(None), bool, int, float, str}


def find_shortcut(
    kept: Shortcuts,
    op: OperationSpec,
    given: Sequence[Any],
    input_count: int,
    options: Mapping[str, Any],
    policy: Policy,
) -> Shortcut | None:
    """The call, and a function that runs it on arrays like these. None unless all are NumPy's.

    An array after the inputs is the mask.
    """
    engine = settings.engine()
    key: list[Any] = [engine, policy, input_count, *options]
    for array in given:
        if type(array) is not np.ndarray:
            return None
        key += array.shape, array.strides, array.dtype
    for value in options.values():
        kind = type(value)
        if kind not in _PLAIN and not (kind is tuple and all(type(n) is int for n in value)):
            return None
        key += kind, value
    if (shortcut := kept.get(settled := tuple(key))) is None:
        shapes, dtypes = [a.shape for a in given], [a.dtype for a in given]
        call = bind(op, shapes[:input_count], dtypes[:input_count], options, policy)
        if len(given) > input_count:
            cores = zip(given, call.input_cores, strict=False)
            if given[-1].ndim > max(array.ndim - len(core) for array, core in cores):
                return None
            call = with_mask(call, shapes[:-1], shapes[-1], dtypes[-1])
        call = choose_engine(call, engine)
        shortcut = call, prepare(call, given, settings.threads)
        if len(kept) >= _MOST_SHORTCUTS:
            kept.clear()
        if engine != "cuda":  # Each call has to warn.
            kept[settled] = shortcut
    return shortcut
