"""Each operator against the function whose kernel it shares."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field

import dask
import dask.array as da
import numpy as np
import pytest
import zarr

import distlin as dl
from distlin import raw_ops
from tests.ops.cases import CASES
from tests.ops.checks import as_tuple, assert_same_bits, computed, computing_forbidden


def unchanged(*arrays):
    return arrays


@dataclass(frozen=True)
class Twin:
    """An operator with `attributes` gives what `function` does with `options`."""

    name: str
    function: str
    attributes: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    fields: tuple = ("result",)
    convert_results: Callable = unchanged
    convert_inputs: Callable = unchanged

    def cases(self, engine):
        """The table's smallest shapes, which are not square where the function allows it."""
        named = [c for c in CASES if (c.name, c.options) == (self.function, self.options)]
        usable = [c for c in named if c.engine == engine] or named
        small = [c for c in usable if c.dtype.startswith("float") and c.rows <= 5 and c.rows > 1]
        return [c for c in small if c.rows != c.columns] or small

    def run(self, case, inputs):
        l2 = [case.options.get("l2", 7.0)] if self.name == "MatrixSolveLs" else []
        with dask.config.set({"distlin.engine": case.engine}):
            return as_tuple(getattr(raw_ops, self.name)(*inputs, *l2, **self.attributes))


def sigma_u_v(u, s, vh):
    return s, u, vh.mT


def compact(sub, diag, sup, b):
    padding = np.full((*diag.shape[:-1], 1), np.nan, diag.dtype)
    rows = [np.append(sup, padding, axis=-1), diag, np.append(padding, sub, axis=-1)]
    return np.stack(rows, axis=-2), b if b.ndim > diag.ndim else b[..., None]


ADJOINT, FULL = {"adjoint": True}, {"full_matrices": True}
EIGEN, SINGULAR = ("eigen_value", "eigen_vector"), ("sigma", "u", "v")
TWINS = [
    Twin("Cholesky", "cholesky"),
    Twin("BatchCholesky", "cholesky"),
    Twin("CholeskyGrad", "cholesky_grad"),
    Twin("MatrixDeterminant", "det"),
    Twin("BatchMatrixDeterminant", "det"),
    Twin("LogMatrixDeterminant", "slogdet", fields=("sign", "y")),
    Twin("MatrixInverse", "inv"),
    Twin("MatrixInverse", "inv", ADJOINT, ADJOINT),
    Twin("BatchMatrixInverse", "inv"),
    Twin("BatchMatrixInverse", "inv", ADJOINT, ADJOINT),
    Twin("MatrixSquareRoot", "sqrtm"),
    Twin("MatrixDiag", "matrix_diag"),
    Twin("MatrixDiagPart", "matrix_diag_part"),
    Twin("MatrixSolve", "solve"),
    Twin("MatrixSolve", "solve", ADJOINT, ADJOINT),
    Twin("MatrixTriangularSolve", "solve_triangular"),
    Twin("MatrixTriangularSolve", "solve_triangular", ADJOINT, ADJOINT),
    Twin("MatrixTriangularSolve", "solve_triangular", {"lower": False}, {"lower": False}),
    Twin("MatrixSolveLs", "lstsq", {}, {"fast": True, "l2": 0.25}, ("result",), lambda x, *_: [x]),
    Twin("MatrixSolveLs", "lstsq", {"fast": False}, {}, ("result",), lambda x, *_: [x]),
    Twin("Qr", "qr", fields=("q", "r")),
    Twin("Qr", "qr", FULL, {"mode": "complete"}, ("q", "r")),
    Twin("SelfAdjointEig", "eigh", fields=EIGEN),
    Twin("SelfAdjointEig", "eigvalsh", {"compute_v": False}, {}, EIGEN),
    Twin("Svd", "svd", {}, {}, SINGULAR, sigma_u_v),
    Twin("Svd", "svd", FULL, FULL, SINGULAR, sigma_u_v),
    Twin("Svd", "svdvals", {"compute_uv": False}, {}, SINGULAR),
    Twin("Lu", "lu", {"output_idx_type": np.int32}, {}, ("lu", "p")),
    Twin("Lu", "lu", {"output_idx_type": "int64"}, {}, ("lu", "p"), lambda a, p: (a, np.int64(p))),
    Twin("TridiagonalSolve", "solve_tridiagonal", convert_inputs=compact),
    Twin(
        "TridiagonalSolve",
        "solve_tridiagonal",
        {"partial_pivoting": False},
        {"pivot": False, "vector": True},
        convert_results=lambda x: [x[..., None]],
        convert_inputs=compact,
    ),
]
COMPUTING = [twin for twin in TWINS if "MatrixDiag" not in twin.name]


def each_twin(twins):
    return pytest.mark.parametrize("twin", twins, ids=lambda twin: twin.name)


def test_all_nineteen_operators_are_tried():
    assert {twin.name for twin in TWINS} == set(raw_ops.__all__)
    assert len(raw_ops.__all__) == 19


@pytest.mark.slow
@each_twin(TWINS)
def test_gives_what_its_function_gives(engine, twin):
    assert twin.cases(engine)
    for case in twin.cases(engine):
        plain = case.inputs([2, 3])
        expected, inputs = twin.convert_results(*case.run(*plain)), twin.convert_inputs(*plain)
        results = twin.run(case, inputs)
        assert getattr(results, "_fields", ("result",)) == twin.fields
        assert all(result is None for result in results[len(expected) :])
        assert_same_bits(results[: len(expected)], tuple(expected))

        for lazy_form in (lambda array: da.from_array(array, 2), zarr.array):
            with computing_forbidden():
                lazy = twin.run(case, [lazy_form(array) for array in inputs])
            assert_same_bits(computed(lazy[: len(expected)]), tuple(expected))

        shapes = [array.shape for array in inputs]
        assert dl.infer(twin.name, *shapes, dtype=case.dtype, **twin.attributes) == {
            name: (array.shape, array.dtype)
            for name, array in zip(twin.fields, expected, strict=False)
        }


@each_twin(COMPUTING)
def test_a_failed_matrix_always_raises(engine, twin):
    case = twin.cases(engine)[0]
    inputs = twin.convert_inputs(*case.inputs([3]))
    inputs[0][2] = np.inf
    with pytest.raises(dl.MatrixError, match="use the function in distlin") as caught:
        twin.run(case, inputs)
    assert (caught.value.op, caught.value.index) == (twin.name, (2,))


@each_twin(COMPUTING)
def test_other_dtypes_are_refused(twin):
    case = twin.cases("lapack")[0]
    inputs = [np.nan_to_num(array) for array in twin.convert_inputs(*case.inputs([1]))]
    for dtype in ["int32", "bool", "complex128", *["float16"] * (twin.name != "Qr")]:
        with pytest.raises(TypeError, match=f"{twin.name}: .* has dtype {dtype}, but needs"):
            twin.run(case, [array.astype(dtype) for array in inputs])
    if len(inputs) == 2:
        with pytest.raises(TypeError, match="needs float64, the dtype of the first input"):
            twin.run(case, [inputs[0].astype("float64"), inputs[1].astype("float32")])


def test_qr_takes_float16_and_the_diagonal_operators_any_dtype():
    assert_same_bits(raw_ops.Qr(np.eye(3, dtype="float16")), (np.eye(3, dtype="float16"),) * 2)
    d = np.array([1, 2, 3], "uint8")
    assert_same_bits(raw_ops.MatrixDiagPart(raw_ops.MatrixDiag(d)), d)


@pytest.mark.parametrize("name", ["Cholesky", "MatrixDeterminant", "MatrixInverse"])
def test_only_batch_operators_need_a_batch(name):
    assert np.all(np.isin(getattr(raw_ops, name)(np.eye(3)), [0, 1]))
    with pytest.raises(dl.ShapeError, match="of rank 3 or more"):
        getattr(raw_ops, f"Batch{name}")(np.eye(3))


@pytest.mark.parametrize("name", ["MatrixSolve", "MatrixTriangularSolve", "TridiagonalSolve"])
def test_rhs_is_always_a_matrix(name):
    with pytest.raises(dl.ShapeError, match=r"rhs has shape \(3,\)"):
        getattr(raw_ops, name)(np.eye(3), np.ones(3))


def test_diagonals_come_in_three_rows():
    with pytest.raises(dl.ShapeError, match=r"\(4, 4\), but needs \(..., 3, M\)"):
        raw_ops.TridiagonalSolve(np.ones((4, 4)), np.ones((4, 1)))


@pytest.mark.parametrize("index_type", [np.int16, "float64", None, 3])
def test_lu_takes_only_int32_and_int64(index_type):
    with pytest.raises(ValueError, match="output_idx_type must be 'int32' or 'int64'"):
        raw_ops.Lu(np.eye(3), output_idx_type=index_type)


@pytest.mark.parametrize("name", raw_ops.__all__)
def test_inputs_are_positional_and_attributes_are_keywords(name):
    parameters = inspect.signature(getattr(raw_ops, name)).parameters.values()
    assert all(p.kind in (p.POSITIONAL_ONLY, p.KEYWORD_ONLY) for p in parameters)
