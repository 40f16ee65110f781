"""Bringing a matrix near 1 by powers of two, so that nothing overflows on the way to a result."""

from distlin._engines.lanes.language.control import blocks, loop
from distlin._engines.lanes.language.numbers import Lanes
from distlin._engines.lanes.language.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.language.tile import Tile, largest


def normalise(a: Tile) -> Lanes:
    """Scales the largest entry to near 1, and returns what the matrix was divided by."""
    size = binade(a.largest())
    a.scale(inverse(size))
    return size


def normalise_triangle(a: Tile) -> Lanes:
    """Scales the lower triangle to a largest entry near 1, and returns what it was divided by."""
    size = binade(largest(0, a.rows, lambda i: largest(0, i + 1, lambda j: a[i, j])))
    factor = inverse(size)
    for key in a.lower_entries():
        a[key] *= factor
    return size


def normalise_columns(a: Tile) -> Tile:
    """Scales each column to a largest entry near 1, and returns what each was divided by."""
    sizes = Tile(a.columns)
    for j in loop(0, a.columns):
        sizes[j] = size = binade(largest(0, a.rows, lambda i: a[i, j]))
        factor = inverse(size)
        for some in blocks(0, a.rows):
            for i in some:
                a[i, j] *= factor
    return sizes


def restore_columns(x: Tile, sizes: Tile, exponent: Lanes) -> None:
    """Multiplies each column by its size and by 2**exponent."""
    for j in loop(0, x.columns):
        restore = times_two_to(exponent_of(sizes[j]) + exponent)
        for i in loop(0, x.rows):
            x[i, j] = restore(x[i, j])
