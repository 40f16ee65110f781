"""Keeps the settled plan of a call on NumPy arrays, so that the next one like it starts at once."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from distlin._arrays import settings
from distlin._core.call import Policy, bind
from distlin._core.operation import Arrays, OperationSpec
from distlin._core.results import package
from distlin._engines import choose_engine
from distlin._engines.prepared import prepare

Plan = Callable[[Arrays], Any]

_MOST_PLANS = 1024
# Values of these types cannot change, and are equal only if they mean the same.
_PLAIN = {type(None), bool, int, float, str}

_plans: dict[tuple[Any, ...], Plan] = {}


def find_plan(
    op: OperationSpec,
    inputs: Sequence[Any],
    on_error: str | None,
    return_status: bool,
    options: Mapping[str, Any],
) -> Plan | None:
    """A function from such inputs to what the public function returns, if they are plain."""
    engine = settings.engine()
    key: list[Any] = [op, engine, *options]
    for array in inputs:
        if type(array) is not np.ndarray:
            return None
        key += array.shape, array.strides, array.dtype
    values: tuple[Any, ...] = (on_error, return_status, *options.values())
    for value in values:
        kind = type(value)
        if kind not in _PLAIN and not (kind is tuple and all(type(n) is int for n in value)):
            return None
        key += kind, value
    if (plan := _plans.get(settled := tuple(key))) is None:
        policy = Policy.from_keywords(op.name, on_error, return_status)
        plan = _make_plan(op, inputs, options, policy, engine)
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        if engine != "cuda":  # Each call has to warn.
            _plans[settled] = plan
    return plan


def _make_plan(
    op: OperationSpec, like: Arrays, options: Mapping[str, Any], policy: Policy, engine: str
) -> Plan:
    call = bind(op, [a.shape for a in like], [a.dtype for a in like], options, policy)
    run = prepare(call := choose_engine(call, engine), like, settings.threads)
    return lambda arrays: package(call, as_scalars(run(arrays)))


def as_scalars(results: Sequence[Any]) -> list[Any]:
    """As in NumPy, one number comes as a scalar."""
    return [r[()] if isinstance(r, np.ndarray) and not r.ndim else r for r in results]
