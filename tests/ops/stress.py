"""Stacks of difficult matrices at the ends of the range, and LAPACK's measures of error."""

import numpy as np

from tests.ops.matrices import adjoint, hermitian_from_lower

SAMPLES = 2
# Errors may be this many times n·eps.
ALLOWED = {"lapack": 30, "simd": 10, "cuda": 10}


def precise(array):
    """In extended precision, where the machine has it."""
    return np.asarray(array, np.clongdouble if np.iscomplexobj(array) else np.longdouble)


def norm(a):
    return np.abs(a).sum(axis=-2).max(axis=-1)


def _spectra(count, eps):
    ramp, index = np.linspace(0, 1, count), np.arange(count)
    spectra = {f"condition eps^-{power}": eps ** (power * ramp) for power in (0.25, 0.5, 0.75, 1)}
    return spectra | {
        "evenly spread": 1 - 0.9 * ramp,
        "one small value": np.where(index == max(count - 1, 1), np.sqrt(eps), 1),
        "one large value": np.where(index == 0, 1, np.sqrt(eps)),
        "all equal": np.ones(count),
        "repeated": np.where(index < count / 2, 1, 0.5),
        "clustered": 1 - 4 * eps * index,
        "half rank": np.where(index < count / 2, 1.0, 0),
        "rank one": np.where(index == 0, 1.0, 0),
    }


def _kinds(case, symmetry):
    draw, shape = case.draw([SAMPLES]), (case.rows, case.columns)
    spectra = _spectra(min(shape), case.eps)
    left, right = (np.sqrt(case.eps) ** np.linspace(0, 1, side) for side in shape)
    if symmetry == "general":
        kinds = {name: draw.with_singular_values(values) for name, values in spectra.items()}
        random = draw.normal(*shape)
        kinds["graded rows"] = left[:, None] ** 2 * random
        kinds["graded columns"] = random * right[::-1] ** 2
        kinds["zero column"] = random * (np.arange(case.columns) != case.columns // 2)
        kinds["bidiagonal"] = np.triu(np.tril(random, 1))
        kinds["reversal"] = np.broadcast_to(np.eye(*shape)[::-1], random.shape)
    else:
        signs = np.sign(draw.uniform(-1, 1, case.rows)) if symmetry == "hermitian" else 1
        kinds = {name: draw.with_eigenvalues(values * signs) for name, values in spectra.items()}
        random = draw.definite()
        if symmetry == "hermitian":
            random = hermitian_from_lower(draw.normal(*shape))
            kinds["zero diagonal"] = random * (np.eye(case.rows, k=1) + np.eye(case.rows, k=-1))
    graded = left[:, None] * random * right
    return kinds | {
        "random": random,
        "graded down": graded,
        "graded up": graded[..., ::-1, ::-1],
        "diagonal": graded * np.eye(*shape),
        "zero": np.zeros_like(random),
    }


class Stress:
    """Every kind of matrix, as it is and scaled to both ends of the range.

    Scales are powers of two, so that taking them out of a result again is exact.

    Attributes:
        given: The stack to hand to the function.
        a: The same matrices with their scales taken out, in extended precision.
    """

    def __init__(self, case, symmetry="general", part=lambda a: a, reach=1.0):
        self.case = case
        kinds = _kinds(case, symmetry)
        limit = 2 * int(reach * (498 if case.eps < 1e-10 else 49))
        exponents = (0, limit, -limit)
        self.labels = [f"{k} * 2**{e}" for e in exponents for k in kinds for _ in range(SAMPLES)]
        unit = part(np.concatenate(list(kinds.values()) * len(exponents)))
        unit = unit / np.maximum(norm(unit), 1)[:, None, None]
        if symmetry != "general":
            unit = part(hermitian_from_lower(unit))
        self.scale = 2.0 ** np.repeat(exponents, len(unit) // len(exponents))
        self.given = self.scaled(unit)
        self.a = self.unscaled(self.given)
        self.draw = case.draw([len(unit)], seed=1)

    def scaled(self, array, degree=1):
        return (array * self._factor(array, degree)).astype(self.case.dtype)

    def unscaled(self, array, degree=1):
        return precise(array) * self._factor(array, -degree)

    def _factor(self, array, degree):
        return (self.scale**degree).reshape(-1, *[1] * (array.ndim - 1))

    @property
    def in_double(self):
        return self.a.astype(complex if np.iscomplexobj(self.a) else float)

    @property
    def singular_values(self):
        return np.linalg.svdvals(self.in_double)

    @property
    def condition(self):
        values = self.singular_values
        return np.where(values[:, 0] > 0, values[:, 0] / np.maximum(values[:, -1], 1e-100), 1e100)

    @property
    def nearly_singular(self):
        """The matrices in which rounding can fairly lose a pivot."""
        return self.condition * self.side * self.case.eps > 1 / 64

    @property
    def side(self):
        return max(self.case.rows, self.case.columns)

    def run(self, *inputs, may_fail=False, **options):
        """The results. Only the matrices marked in `may_fail` may fail, and are then left out."""
        *results, status = self.case.run(*inputs, return_status=True, **options)
        self.ok = status == 0
        wrong = np.flatnonzero(~self.ok & ~np.asarray(may_fail))
        assert not wrong.size, {self.labels[i]: int(status[i]) for i in wrong}
        assert self.ok.sum() >= 3 * SAMPLES
        for result in results:
            result[~self.ok] = 0
        return results

    def assert_small(self, error, size=1):
        """Each error is within the engine's allowance, in units of n·eps·size."""
        unit = self.side * self.case.eps * np.broadcast_to(size, error.shape)
        wrong = np.flatnonzero(self.ok & ~(error <= ALLOWED[self.case.engine] * unit))
        with np.errstate(all="ignore"):
            assert not wrong.size, {self.labels[i]: f"{error[i] / unit[i]:.3g}" for i in wrong}

    def assert_orthonormal(self, columns):
        columns = precise(columns)
        self.assert_small(norm(adjoint(columns) @ columns - np.eye(columns.shape[-1])))
