"""The table's rows crossed with options, engines, core shapes and dtypes."""

from dataclasses import dataclass, replace

import dask
import numpy as np
import pytest

import distlin as dl
from distlin._ops.registry import OPERATIONS
from tests.ops.checks import as_tuple
from tests.ops.matrices import COMPLEX_OF, Draw
from tests.ops.table import ROWS
from tests.support import called


@dataclass(frozen=True, repr=False)
class Case:
    name: str
    options: dict
    engine: str
    rows: int
    columns: int
    dtype: str

    def __repr__(self):
        options = [f"{name}={value}" for name, value in self.options.items()]
        shape = f"{self.rows}x{self.columns}"
        return "-".join([self.engine, self.name, *options, shape, self.dtype])

    @property
    def row(self):
        return ROWS[self.name]

    @property
    def can_fail(self):
        return OPERATIONS[self.name].can_fail

    @property
    def eps(self):
        return float(np.finfo(self.dtype).eps)

    @property
    def is_quick(self):
        """Whether `make test` has it. Each function gets one kernel, and the main ones a few."""
        is_small = (self.rows, self.columns) in {(3, 3), (4, 2)}
        if self.dtype == "float64" and (is_small or self.engine == "lapack"):
            return True
        if not self.can_fail:
            return self.engine == "lapack" or is_small
        is_main = self.name in MAIN and self.options == self.row.variants[0]
        if self.dtype == "float64":
            return is_main and self.rows == 7
        return is_main and is_small and self.dtype != "complex64"

    def draw(self, batch, seed=0):
        return Draw(batch, self.rows, self.columns, self.dtype, seed)

    def inputs(self, batch, seed=0):
        """Good, well-conditioned inputs."""
        inputs = self.row.make(self.draw(batch, seed), **self.options)
        if self.options.get("vector"):
            inputs[-1] = inputs[-1][..., 0]
        return [np.array(array, self.dtype, order="C") for array in inputs]

    def run(self, *inputs, **keywords):
        """The function's results, always as a tuple."""
        with dask.config.set({"distlin.engine": self.engine}):
            return as_tuple(called(getattr(dl, self.name), inputs, self.options | keywords))

    def expected(self, *one_matrix):
        precise = [array.astype(np.promote_types(array.dtype, "float64")) for array in one_matrix]
        return as_tuple(self.row.reference(*precise, **self.options))


# Between them, these reach every decomposition of both engines and every LAPACK routine in use.
MAIN = {"cholesky", "inv", "eigh", "qr", "svd", "sqrtm", "matmul"}


def _on_each_engine(case):
    has_lanes = (case.name, case.options) != ("sqrtm", {}) and (case.can_fail or case.name in MAIN)
    for engine in ["lapack", "simd"] if has_lanes else ["lapack"]:
        yield replace(case, engine=engine)
        twin = replace(case, engine=engine, dtype=COMPLEX_OF[case.dtype])
        if OPERATIONS[case.name].dtypes != "real" and _is_worth_compiling(twin):
            yield twin


def _is_worth_compiling(complex_case):
    """lapack compiles once for each dtype, and simd once for each dtype and shape."""
    is_double, is_main = complex_case.dtype == "complex128", complex_case.name in MAIN
    if complex_case.engine == "lapack":
        return is_double or is_main
    if complex_case.rows > 9:
        return is_main and is_double
    return is_double or is_main or complex_case.options == {}


def _shapes_for(row, options):
    """Every shape for the first variant. The others get one unrolled and one looped shape."""
    if options == row.variants[0] or options == {}:
        return row.shapes
    kept = {(3, 3, "float64"), (7, 7, "float64")}
    if any(rows != columns for rows, columns, _ in row.shapes):
        kept = {(4, 2, "float64"), (9, 5, "float64"), (5, 9, "float32")}
    return [shape for shape in row.shapes if shape in kept]


CASES = [
    case
    for name, row in ROWS.items()
    for options in row.variants
    for shape in _shapes_for(row, options)
    for case in _on_each_engine(Case(name, options, "lapack", *shape))
]
# The largest squares that `auto` gives to simd.
LARGEST = [
    replace(case, rows=64, columns=64, dtype="float32")
    for case in CASES
    if (case.engine, case.rows, case.columns) == ("simd", 32, 32)
]
# For behaviour that does not depend on size.
SMALL = [case for case in CASES if (case.rows, case.columns) in {(3, 3), (4, 2), (7, 7), (5, 9)}]
# Each function and variant once on each engine.
ONE_EACH = list({(c.name, str(c.options), c.engine): c for c in reversed(CASES)}.values())[::-1]


def each(cases, *names, where=lambda case: True):
    """Runs a test for each `case` of these functions, or of all."""
    chosen = [case for case in cases if (case.name in names or not names) and where(case)]
    assert chosen
    return pytest.mark.parametrize("case", chosen, ids=repr)


def can_fail(case):
    return case.can_fail
