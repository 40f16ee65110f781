"""Bits packed into bytes, as in the quality flags of an image."""

from typing import Any

import numpy as np

from distlin._trace.array import constant, rule, traced
from distlin._trace.rules.axes import along, as_array


def _bit_values(bitorder: Any) -> Any:
    return constant(np.packbits(np.eye(8, dtype=bool), bitorder=bitorder))


@rule(np.packbits)
def _packbits(a: Any, /, axis: int | None = None, bitorder: Any = "big") -> Any:
    def of_rows(rows: Any) -> Any:
        bits = np.pad(traced(rows, bool), ((0, 0), (0, -rows.shape[1] % 8)))
        bytes_ = bits.reshape(len(bits), bits.shape[1] // 8, 8) * _bit_values(bitorder)
        return bytes_.sum(-1, np.uint8)

    return along(as_array(a), axis, of_rows)


@rule(np.unpackbits)
def _unpackbits(
    a: Any, /, axis: int | None = None, count: int | None = None, bitorder: Any = "big"
) -> Any:
    def of_rows(rows: Any) -> Any:
        bits = np.minimum(rows[..., None] & _bit_values(bitorder), 1)
        bits = bits.reshape(len(rows), 8 * rows.shape[1])[:, :count]
        return np.pad(bits, ((0, 0), (0, max((count or 0) - bits.shape[1], 0))))

    return along(as_array(a), axis, of_rows)
