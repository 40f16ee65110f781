"""Linear algebra on stacks of matrices too large for memory."""

from distlin import (
    _cluster,  # noqa: F401  It plugs itself into `store`.
    linalg,
    raw_ops,
)
from distlin._arrays.open import open
from distlin._arrays.windows import windows
from distlin._core.errors import ClusterError, MatrixError, ShapeError, StoreError
from distlin._core.status import Status
from distlin._core.version import VERSION as _VERSION
from distlin._jobs import StoreReport, export, failures, info, rechunk, store, verify
from distlin._ops.cholesky import cholesky, cholesky_grad, cholesky_solve
from distlin._ops.differentiation import hessian, jacobian
from distlin._ops.eigen import eigh, eigvalsh, expm_hermitian, logm_hermitian, powm_hermitian, sqrtm
from distlin._ops.entries import (
    matmul,
    matrix_diag,
    matrix_diag_part,
    matrix_transpose,
    pack_symmetric,
    trace,
    unpack_symmetric,
)
from distlin._ops.exponential import expm
from distlin._ops.fitting.any_residuals import least_squares
from distlin._ops.fitting.operation import curve_fit
from distlin._ops.general_eigen import eig, eigvals
from distlin._ops.inference import infer
from distlin._ops.least_squares import lstsq, qr
from distlin._ops.lu import det, inv, lu, slogdet, solve
from distlin._ops.non_negative import nnls
from distlin._ops.polar import polar
from distlin._ops.regression import regress
from distlin._ops.singular import cond, matrix_rank, pinv, svd, svdvals
from distlin._ops.structured import solve_banded, solve_triangular, solve_tridiagonal
from distlin._ops.vectorize import vectorize
from distlin._trace.loops import iterate, require, scan

__version__ = _VERSION

__all__ = [
    "ClusterError",
    "MatrixError",
    "ShapeError",
    "Status",
    "StoreError",
    "StoreReport",
    "cholesky",
    "cholesky_grad",
    "cholesky_solve",
    "cond",
    "curve_fit",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "expm",
    "expm_hermitian",
    "export",
    "failures",
    "hessian",
    "infer",
    "info",
    "inv",
    "iterate",
    "jacobian",
    "least_squares",
    "linalg",
    "logm_hermitian",
    "lstsq",
    "lu",
    "matmul",
    "matrix_diag",
    "matrix_diag_part",
    "matrix_rank",
    "matrix_transpose",
    "nnls",
    "open",
    "pack_symmetric",
    "pinv",
    "polar",
    "powm_hermitian",
    "qr",
    "raw_ops",
    "rechunk",
    "regress",
    "require",
    "scan",
    "slogdet",
    "solve",
    "solve_banded",
    "solve_triangular",
    "solve_tridiagonal",
    "sqrtm",
    "store",
    "svd",
    "svdvals",
    "trace",
    "unpack_symmetric",
    "vectorize",
    "verify",
    "windows",
]
