"""Keeps lanes that finish early from waiting for the slowest.

A kernel puts off a vector's slow matrices once waiting has cost more than starting them again
would. They are packed together for another round. Each gets the same bits in any round.
"""

from collections.abc import Callable

import numpy as np

from distlin._core.kernel import PUT_OFF
from distlin._core.operation import Array, Arrays
from distlin._engines.batches import count_distinct, spread

# It takes the inputs, the outputs and the status, and whether it may put matrices off.
Round = Callable[[Arrays, bool], None]

_MOST_ROUNDS = 3
# Fewer matrices cannot save what another round costs in Python.
_FEWEST = 64


def in_rounds(
    run: Round,
    arrays: Arrays,
    is_packed: list[bool],
    factored: tuple[int, ...],
    lanes: int,
    done: int = 0,
) -> None:
    """`is_packed` gives each input's layout. Later rounds keep it, and so need no other kernel."""
    inputs, results, status = arrays[: len(is_packed)], arrays[len(is_packed) :], arrays[-1]
    run(arrays, done + 1 < _MOST_ROUNDS and status.size >= _FEWEST)
    if not len(places := np.flatnonzero(status == PUT_OFF)):
        return
    rows = np.divmod(np.resize(places, max(len(places), lanes)), status.shape[1])
    # A kernel reads its factored inputs only as it moves along the outer axis.
    are_shared = all(count_distinct(inputs[i], 2) == 1 for i in factored)
    shape = (1, len(rows[0])) if are_shared else (len(rows[0]), 1)
    again = [_gathered(a, rows, shape, packed) for a, packed in zip(inputs, is_packed, strict=True)]
    fresh = [np.zeros(shape + array.shape[2:], array.dtype) for array in results]
    in_rounds(run, [*again, *fresh], is_packed, factored, lanes, done + 1)
    for array, part in zip(results, fresh, strict=True):
        array[rows] = part.reshape(len(rows[0]), *array.shape[2:])


def _gathered(
    array: Array, rows: tuple[Array, ...], shape: tuple[int, int], is_packed: bool
) -> Array:
    if count_distinct(array, 2) == 1:
        return spread(array[:1, :1], shape, array.ndim - 2)
    taken = array[rows]
    laid_out = np.ascontiguousarray(taken) if is_packed else np.asfortranarray(taken)
    return np.expand_dims(laid_out, shape.index(1))
