"""Each operation has a rule, and it agrees with differences of the operation itself."""

import numpy as np
import pytest

import distlin as dl
from distlin._core.call import Policy, bind
from distlin._ops.registry import FUNCTIONS, OPERATIONS
from tests.derivatives.differences import check
from tests.ops.matrices import Draw
from tests.ops.table import ROWS
from tests.support import called
from tests.vectorize.comparing import as_tuple


def shapes_of(name):
    sides = {np.sign(rows - columns) for rows, columns, _ in ROWS[name].shapes}
    return [{0: (3, 3), 1: (5, 3), -1: (2, 3)}[side] for side in sorted(sides)]


CASES = [
    pytest.param(name, options, shape, dtype, id=f"{name}-{options}-{shape}-{dtype}")
    for name, row in ROWS.items()
    for options in row.variants
    for shape in shapes_of(name)
    for dtype in ("float64", "complex128")[: 1 if OPERATIONS[name].dtypes == "real" else 2]
]


def moved(function, inputs, seed=1):
    """The function of two real numbers, which move all its inputs in two random directions."""
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(2, 2, *a.shape)) / 4 for a in inputs]
    ways = [
        p[0] + 1j * p[1] if np.iscomplexobj(a) else p[0] for p, a in zip(parts, inputs, strict=True)
    ]

    def of_two(t):
        arrays = [a + t[0] * way[0] + t[1] * way[1] for a, way in zip(inputs, ways, strict=True)]
        return tuple(r for r in as_tuple(function(*arrays)) if r.dtype.kind in "fc")

    return of_two


@pytest.mark.slow
@pytest.mark.parametrize(("name", "options", "shape", "dtype"), CASES)
def test_a_rule_agrees_with_differences(name, options, shape, dtype):
    inputs = ROWS[name].make(Draw((), *shape, dtype), **options)
    if options.get("vector"):
        inputs[-1] = inputs[-1][:, 0]

    def operation(*arrays):
        results = called(FUNCTIONS[name], arrays, options)
        if options.get("full_matrices") and (shape == (5, 3) or dtype == "complex128"):
            return results.U[:, : min(shape)], results.S, results.Vh[: min(shape)]
        return results

    check(moved(operation, inputs), [0, 0])


def test_every_operation_with_a_float_result_has_a_rule():
    for name, row in ROWS.items():
        for options in row.variants if OPERATIONS[name].can_fail else ():
            inputs = row.make(Draw((), *shapes_of(name)[0], "float64"), **options)
            options = options | {"vector": False} if "vector" in options else options
            shapes, dtypes = [a.shape for a in inputs], [a.dtype for a in inputs]
            call = bind(OPERATIONS[name], shapes, dtypes, options, Policy())
            assert call.kernel.derivative or name == "matrix_rank", name


def design(rows):
    return np.column_stack([np.ones(rows), np.arange(rows) / 4])


OUTLYING = np.array([0.1, 0.5, 0.4, 3.0, 1.2, 1.1, 1.7, 1.6, 2.3])
REAL, COMPLEX = Draw((), 3, 3, "float64"), Draw((), 3, 3, "complex128")
MORE = {
    "generalised": (dl.eigh, REAL.hermitian(), REAL.definite()),
    "generalised, complex": (dl.eigh, COMPLEX.hermitian(), COMPLEX.definite()),
    "det of 1": (dl.det, REAL.normal(1, 1)),
    "det of 2": (dl.det, REAL.normal(2, 2)),
    "det of 4": (dl.det, COMPLEX.normal(4, 4)),
    "det of 6": (dl.det, COMPLEX.normal(6, 6)),
    "svd of a long matrix": (dl.svd, REAL.normal(40, 2)),
    "nearest rotation": (
        lambda a: dl.polar(a, proper=True),
        np.diag([2, 1, -0.5]) @ REAL.unitary(3),
    ),
    "two matrices": (dl.solve, REAL.normal(2, 3, 3) + 3 * np.eye(3), REAL.normal(3)),
    "many matrices": (dl.eigvalsh, REAL.normal(2, 3, 2, 2)),
    "caught": (lambda a: dl.inv(a, on_error="nan"), REAL.general()),
    "masked": (lambda a: dl.det(a, where=[True, False])[0], REAL.normal(2, 2, 2)),
    "fractions": (lambda a, b: dl.nnls(a, b, sum_to=2), REAL.normal(5, 3), REAL.normal(5)),
    "huber": (lambda a, y: dl.regress(a, y, loss="huber", extras=["cov"]), design(9), OUTLYING),
    "numpy's hermitian svd": (lambda a: dl.linalg.svd(a, hermitian=True), REAL.hermitian()),
    "numpy's cond": (lambda a: np.linalg.cond(a, "fro"), REAL.general()),
    "Svd": (lambda a: dl.raw_ops.Svd(a), REAL.normal(4, 3)),
    "MatrixSolveLs": (
        lambda a, b: dl.raw_ops.MatrixSolveLs(a, b, 0.5),
        *(REAL.normal(4, 3), REAL.normal(4, 2)),
    ),
    "TridiagonalSolve": (
        lambda rows, b: dl.raw_ops.TridiagonalSolve(rows, b),
        *(REAL.normal(3, 4) + np.array([[0], [5], [0]]), REAL.normal(4, 2)),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", MORE)
def test_other_forms(name):
    function, *inputs = MORE[name]
    check(moved(function, inputs), [0, 0], order=1 if name == "huber" else 2)
