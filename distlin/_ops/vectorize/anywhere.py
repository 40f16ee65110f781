"""Lets code that only works on traced values be called on plain ones too, for debugging."""

from collections.abc import Callable
from typing import Any

import numpy as np

from distlin._core.errors import MatrixError
from distlin._core.status import Status
from distlin._engines.interpreter import Interpreter
from distlin._trace.array import Traced
from distlin._trace.passes import simplify, with_prologue
from distlin._trace.recorder import is_tracing, own_code
from distlin._trace.tracing import trace
from distlin._trace.trees import leaves_of, rebuilt


def traced_or_run(name: str, steps: Callable[[], Any]) -> Any:
    """What `steps` gives: traced inside a vectorized function, and otherwise computed at once."""
    tree = None

    def leaves() -> list[Any]:
        nonlocal tree
        with own_code():
            tree = steps()
            return [Traced(leaf.value) for leaf in leaves_of(tree)]

    if is_tracing():
        results = leaves()
        return rebuilt(tree, results)
    program, captured = trace(leaves, [])
    outputs = [np.empty((1, 1, *value.shape), value.dtype) for value in program.outputs]
    status = np.zeros((1, 1), np.uint8)
    run = Interpreter(with_prologue(simplify(program), ()), "lapack")
    run([array[None, None] for array in captured], outputs, status)
    if status.any():
        raise MatrixError(name, Status(status.item()), (), "")
    return rebuilt(tree, [output[0, 0] for output in outputs])
