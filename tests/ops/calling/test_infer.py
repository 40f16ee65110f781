"""Shapes and dtypes without data, where lengths or ranks are unknown."""

import numpy as np
import pytest

import distlin as dl


@pytest.mark.parametrize(
    ("name", "shapes", "options", "expected"),
    [
        ("cholesky", [(None, 3, None)], {}, [(None, 3, 3)]),
        ("cholesky", [None], {}, [None]),
        ("det", [(5, None, None)], {}, [(5,)]),
        ("solve", [(None, None, None), (7, 4, None)], {}, [(7, 4, None)]),
        ("solve", [(1, None, 3, 3), (None, 1, None, 2)], {}, [(None, None, 3, 2)]),
        ("solve", [(5, 3, 3), (None,)], {}, [(5, 3)]),
        ("solve", [(3, 3), (5, None)], {"vector": True}, [(5, 3)]),
        ("solve", [None, (3, 2)], {}, [None]),
        ("solve_tridiagonal", [(2,), (None,), (3,), (None, 4)], {}, [(3, 4)]),
        ("solve_tridiagonal", [(2,), (None,), (2,), (None, 4)], {}, [(None, 4)]),
        ("svd", [(5, None)], {}, [(5, None), (None,), (None, None)]),
        ("svd", [(0, None)], {}, [(0, 0), (0,), (0, None)]),
        ("svd", [(5, 2)], {"full_matrices": True}, [(5, 5), (2,), (2, 2)]),
        ("lstsq", [(None, 2), (9, 6, 4)], {}, [(9, 2, 4), (9, 4), (9,)]),
        ("regress", [(6, 2), (9, None)], {}, [(9, 2), (9, 2), (9,), (9,)]),
        ("unpack_symmetric", [(None, 6)], {"order": "lower"}, [(None, 3, 3)]),
        ("pack_symmetric", [(None, 3)], {"order": "lower"}, [(6,)]),
        ("Svd", [(5, 2)], {}, [(2,), (5, 2), (2, 2)]),
        ("MatrixSolveLs", [(5, 2), (None, 3), ()], {}, [(2, 3)]),
        ("TridiagonalSolve", [(None, None), (4, 2)], {}, [(4, 2)]),
    ],
)
def test_what_is_known_is_merged(name, shapes, options, expected):
    assert [shape for shape, _ in dl.infer(name, *shapes, **options).values()] == expected


def test_names_and_dtypes():
    assert dl.infer("eigh", [8, np.int64(3), 3], dtype="complex64", return_status=True) == {
        "eigenvalues": ((8, 3), np.float32),
        "eigenvectors": ((8, 3, 3), np.complex64),
        "status": ((8,), np.uint8),
    }
    assert dl.infer("inv", None, dtype=int) == {"result": (None, np.float64)}
    assert dl.infer("trace", None, dtype="int8") == {"result": (None, np.int64)}


@pytest.mark.parametrize(
    ("name", "shapes", "options", "kind", "message"),
    [
        ("choleski", [None], {}, ValueError, "did you mean 'cholesky'"),
        ("inv", [(None, 2, 3)], {}, dl.ShapeError, r"a has shape \(None, 2, 3\)"),
        ("solve", [None, ()], {}, dl.ShapeError, "b has shape"),
        ("solve_tridiagonal", [(2,), None, (5,), None], {}, dl.ShapeError, "sup has shape"),
        ("inv", [(-1, 3)], {}, dl.ShapeError, "a shape is"),
        ("inv", [3], {}, dl.ShapeError, "a shape is 3"),
        ("solve", [(3, 3)], {}, TypeError, "the inputs are a, b, but 1 came"),
        ("inv", [None], {"upper": True}, TypeError, "no option 'upper'; its options are adjoint"),
        ("trace", [None], {"on_error": "nan"}, TypeError, "no option 'on_error'"),
        ("Cholesky", [None], {"return_status": True}, TypeError, "no option 'return_status'"),
        ("Cholesky", [None], {"dtype": "int32"}, TypeError, "needs float32 or float64"),
        ("Lu", [None], {}, TypeError, "output_idx_type is required"),
        ("regress", [None, None], {"min_obs": 2.5}, TypeError, "min_obs must be an integer"),
    ],
)
def test_refusals(name, shapes, options, kind, message):
    with pytest.raises(kind, match=message):
        dl.infer(name, *shapes, **options)
