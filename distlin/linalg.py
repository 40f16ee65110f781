"""NumPy's `linalg` namespace, on stacks, and lazy for lazy input.

`from distlin import linalg` stands in for `from numpy import linalg`. The functions that can fail
also take the keywords `on_error`, `return_status` and `where`.
"""

from numpy.linalg import LinAlgError

from distlin._ops.numpy_linalg.factors import (
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    qr,
    slogdet,
    svd,
    svdvals,
)
from distlin._ops.numpy_linalg.norms import cond, matrix_norm, matrix_rank, norm, vector_norm
from distlin._ops.numpy_linalg.products import (
    cross,
    diagonal,
    matmul,
    matrix_power,
    matrix_transpose,
    multi_dot,
    outer,
    tensordot,
    trace,
    vecdot,
)
from distlin._ops.numpy_linalg.solving import inv, lstsq, pinv, solve, tensorinv, tensorsolve

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "multi_dot",
    "norm",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "tensorinv",
    "tensorsolve",
    "trace",
    "vecdot",
    "vector_norm",
]
