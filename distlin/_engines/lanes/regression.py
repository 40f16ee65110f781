"""Weighted least squares for each series, with its own gaps."""

from distlin._core.status import Status
from distlin._engines.lanes.control import Position, blocks, loop
from distlin._engines.lanes.group import Group
from distlin._engines.lanes.householder import apply_q, triangularise
from distlin._engines.lanes.lanes import Lanes, Variable, lanes, maximum, sqrt, where
from distlin._engines.lanes.powers import binade, exponent_of, inverse, times_two_to
from distlin._engines.lanes.scaling import normalise
from distlin._engines.lanes.tile import Tile, square, total
from distlin._engines.lanes.triangular import invert_lower, substitute


class _Fit:
    """The weighted design's factors. A row that is left out becomes a row of zeros."""

    def __init__(
        self, group: Group, design: Tile, gaps: Tile | None, min_obs: Lanes, rcond: Lanes
    ) -> None:
        self._group = group
        m, n = design.rows, design.columns
        self._roots = self._weigh_rows(m, gaps)
        self._count = total(0, m, lambda i: where(self._roots[i] > 0, 1, 0))
        self._root_size = normalise(self._roots) if group.has_input(2) else lanes(1)
        self._factors, self._sizes = self._weighted(design)
        group.fail(self._count < min_obs, Status.TOO_FEW_OBSERVATIONS)
        group.fail(self._count < n, Status.SINGULAR)
        if m < n:
            return
        self._taus = triangularise(self._factors)
        r = self._factors.corner(n, n)
        inverse_t = invert_lower(r.T)
        self._variances = Tile(n)
        # The squared norm that R's inverse would have if the columns had unit length.
        inflation = Variable(0)
        for j in loop(0, n):
            self._variances[j] = total(j, n, lambda i: square(inverse_t[i, j]))
            inflation += self._variances[j] * total(0, j + 1, lambda i: square(r[i, j]))
        group.fail(~(inflation * rcond * rcond * n < 1), Status.SINGULAR)

    def _weigh_rows(self, m: int, gaps: Tile | None) -> Tile:
        """The root of each row's weight, and 0 for a row that is left out."""
        group = self._group
        roots = group.read(2, "none") if group.has_input(2) else Tile(m)
        for i in loop(0, m):
            weight = roots[i] if group.has_input(2) else lanes(1)
            if gaps is not None:
                weight = where(gaps[i].is_nan(), 0, weight)
            if group.has_input(2):
                group.require_finite(weight)
                group.fail(weight < 0, Status.NO_SOLUTION)
                weight = sqrt(abs(weight))
            roots[i] = weight
        return roots

    def _weighted(self, a: Tile) -> tuple[Tile, Tile]:
        """A copy with weighted rows and columns scaled to near 1, and the columns' sizes."""
        weighted, sizes = Tile(a.rows, a.columns), Tile(a.columns)
        for some in blocks(0, a.columns):
            peaks = [Variable(0) for _ in some]
            for i in loop(0, a.rows):
                for j, peak in zip(some, peaks, strict=True):
                    entry = self._used(a, i, j)
                    self._group.require_finite(entry)
                    peak.set(maximum(abs(entry), peak))
            for j, peak in zip(some, peaks, strict=True):
                sizes[j] = binade(peak)
            scales = [inverse(sizes[j]) for j in some]
            for i in loop(0, a.rows):
                for j, scale in zip(some, scales, strict=True):
                    weighted[i, j] = self._used(a, i, j) * scale * self._roots[i]
        return weighted, sizes

    def _used(self, a: Tile, i: Position, j: Position) -> Lanes:
        return where(self._roots[i] > 0, a[i, j], 0)

    def write_solution(self, series: Tile) -> None:
        group, m, n = self._group, self._factors.rows, self._factors.columns
        y, y_sizes = self._weighted(series)
        if m < n:
            return
        apply_q(self._factors, self._taus, y, transposed=True)
        rss = total(n, m, lambda i: square(y[i]), 0)
        coef, stderr = y.corner(n, 1), Tile(n)
        substitute(self._factors.corner(n, n), coef, lower=False)
        has_freedom = self._count > n
        variance = where(has_freedom, rss / (self._count - n), 0)
        y_exponent = exponent_of(y_sizes[0])
        for j in loop(0, n):
            restore = times_two_to(y_exponent - exponent_of(self._sizes[j]))
            coef[j] = restore(coef[j])
            error = restore(sqrt(variance * self._variances[j]))
            group.require_fits(error)
            stderr[j] = where(has_freedom, error, float("nan"))
        group.write(0, coef)
        group.write(1, stderr, "any")
        group.write(2, times_two_to(2 * (y_exponent + exponent_of(self._root_size)))(rss), "any")
        group.write(3, self._count, "int")


def regress(group: Group, *, omit: bool, min_obs: Lanes, rcond: Lanes) -> None:
    design = group.read(0, "none")
    shared = None if omit else _Fit(group, design, None, min_obs, rcond)
    with group.each_right_hand_side():
        y = group.read(1, "none")
        (shared or _Fit(group, design, y, min_obs, rcond)).write_solution(y)
