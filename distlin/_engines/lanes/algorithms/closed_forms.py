"""Formulas for the smallest matrices. Each also says where it is as good as a factorisation.

`or_else` runs the general algorithm for the other lanes, and only if there are any.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, reduce
from itertools import combinations
from typing import Any

from distlin._engines.lanes.language.control import when
from distlin._engines.lanes.language.numbers import Lanes, Mask, fma, maximum, rounded, where
from distlin._engines.lanes.language.tile import Tile, as_tiles
from distlin._engines.lanes.language.writer import limits

Lines = tuple[int, ...]  # some rows, or some columns

# Cancelling may cost a formula this factor in accuracy.
_MOST_CANCELLING = 16


def or_else(
    is_safe: Mask, results: Sequence[Tile], general: Callable[[Tile], Any], a: Tile
) -> None:
    """Replaces the results by `general(a)` in the lanes where they are not safe."""
    with when((~is_safe).any()):
        # The other lanes get the identity, with which they can neither fail nor iterate.
        a = a.copy()
        for i, j in ((i, j) for i in range(a.rows) for j in range(a.rows)):
            a[i, j] = where(is_safe, float(i == j), a[i, j])
        for result, other in zip(results, as_tiles(general(a)), strict=True):
            for key in result.entries():
                result[key] = where(is_safe, result[key], other[key])


def added(terms: Iterable[Lanes]) -> Lanes:
    return reduce(Lanes.__add__, terms)


class Cofactors:
    """The minors of a matrix of 2 to 4 rows. NaN or inf in it makes every formula unsafe."""

    def __init__(self, a: Tile) -> None:
        self._a, self._all = a, tuple(range(a.rows))
        self._minor, self._terms = cache(self._expand), cache(self._add_sizes)

    def determinant(self) -> tuple[Lanes, Mask]:
        value, terms = self._minor(self._all, self._all), self._terms(self._all, self._all, False)
        # Only a factorisation finds exact zeros, and tells which matrices are singular.
        is_safe = self._is_in_range(value, terms * float(64 * limits().eps))
        if self._a.rows == 4 or self._a.is_complex:
            # Even LU errs by eps times the terms of an expansion along one row.
            row = (self._a[0, j].taxicab() * self._cofactor(0, j).taxicab() for j in self._all)
            is_safe &= terms <= _MOST_CANCELLING * added(row)
        return value, is_safe

    def inverse(self) -> tuple[Tile, Mask]:
        """For real matrices. Only those that are far from counting as singular are safe."""
        n, value = self._a.rows, self._minor(self._all, self._all)
        noise = self._terms(self._all, self._all, True) * math.sqrt(limits().eps)
        x, is_safe, reciprocal = Tile(n, n), self._is_in_range(value, noise), 1 / value
        for i in self._all:
            for j in self._all:
                x[j, i] = self._cofactor(i, j) * reciprocal + 0.0
            if n == 4:  # Each column then has a small relative error, and so a small residual.
                sizes = added(abs(self._cofactor(i, j)) for j in self._all)
                is_safe &= self._terms_of_cofactors(i) <= _MOST_CANCELLING * sizes
        return x, is_safe

    def _terms_of_cofactors(self, i: int) -> Lanes:
        """For a 4x4, the sum of `_terms` over the cofactors of row i, in half the operations."""
        (top, *pair), _ = self._without(i, 0)

        def beside(k: int) -> Lanes:
            others = combinations(_drop(self._all, k), 2)
            return added(abs(self._minor(tuple(pair), columns)) for columns in others)

        return added(abs(self._a[top, k]) * beside(k) for k in self._all)

    def _is_in_range(self, determinant: Lanes, noise: Lanes) -> Mask:
        """Whether it is above the noise, nothing overflows, and what underflows does not count."""
        a, n = self._a, self._a.rows
        rows = (reduce(maximum, (a[i, j].peak() for j in self._all)) for i in self._all)
        peak = maximum(reduce(maximum, rows), 1)
        least: Lanes | float = math.prod([peak] * (n - 1), start=64 * float(limits().tiny))
        most: float = 2.0 ** (limits().maxexp // n - 4)
        return (determinant.taxicab() > noise + least) & (peak < most)

    def _without(self, i: int, j: int) -> tuple[Lines, Lines]:
        """Rows 0 and 1 stay together, as do 2 and 3, so the cofactors share their 2x2 minors."""
        rows = (i ^ 1, i & 2 ^ 2, i & 2 ^ 3) if self._a.rows == 4 else _drop(self._all, i)
        return rows, _drop(self._all, j)

    def _cofactor(self, i: int, j: int) -> Lanes:
        minor = self._minor(*self._without(i, j))
        return -minor if (i + j) % 2 else minor

    def _expand(self, rows: Lines, columns: Lines) -> Lanes:
        a, (top, *_) = self._a, rows
        if len(rows) == 1:
            return a[top, columns[0]]
        if len(rows) == 2 and not a.is_complex:  # Kahan's way is accurate however much cancels.
            p, q, r, s = (a[i, j] for i in rows for j in columns)
            cross = rounded(q * r)
            return fma(-q, r, cross) - fma(-p, s, cross)
        entries = (-a[top, j] if k % 2 else a[top, j] for k, j in enumerate(columns))
        minors = (self._minor(rows[1:], _drop(columns, k)) for k in range(len(columns)))
        return sum(map(lambda x, y: x * y, entries, minors), a.zero)

    def _add_sizes(self, rows: Lines, columns: Lines, of_all: bool) -> Lanes:
        """Adds up the sizes of a minor's terms. Unless `of_all`, an exact 2x2 minor is one term."""
        if len(rows) == 1 or (len(rows) == 2 and not (of_all or self._a.is_complex)):
            return self._minor(rows, columns).taxicab()
        return added(
            self._a[rows[0], j].taxicab() * self._terms(rows[1:], _drop(columns, k), of_all)
            for k, j in enumerate(columns)
        )


def _drop(lines: Lines, place: int) -> Lines:
    return lines[:place] + lines[place + 1 :]
