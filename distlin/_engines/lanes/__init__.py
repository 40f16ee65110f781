"""The engine for small real matrices: one matrix in each lane of a vector register.

Every lane runs the ordinary stable algorithm, and decides by compare and select. `program`,
`lanes`, `powers`, `control` and `tile` are the language that the algorithms are written in;
`interleave`, `group` and `launch` connect them to arrays.
"""

import math
from typing import Any

from distlin._engines.contract import Kernel
from distlin._engines.lanes import (
    cholesky,
    eigen,
    householder,
    least_squares,
    lu,
    regression,
    singular,
    triangular,
    tridiagonal,
)
from distlin._engines.lanes.group import Group
from distlin._engines.lanes.launch import Algorithm, kernel
from distlin._engines.lanes.tile import product


def matmul(group: Group) -> None:
    group.write(0, product(group.read(0, "none"), group.read(1, "none")), "any")


def _damped(algorithm: Algorithm) -> Kernel:
    """Passes √l2, which fits the dtype wherever the matrix does, in place of l2."""
    run = kernel(algorithm)

    def with_root(*arrays: Any, l2: float, **options: Any) -> None:
        run(*arrays, damping=math.sqrt(l2), **options)

    return with_root


_ALGORITHMS: list[Algorithm] = [
    cholesky.cholesky,
    cholesky.cholesky_grad,
    cholesky.cholesky_solve,
    eigen.eigh,
    eigen.eigvalsh,
    eigen.expm_hermitian,
    eigen.logm_hermitian,
    eigen.powm_hermitian,
    eigen.sqrtm_hermitian,
    householder.qr,
    lu.det,
    lu.inv,
    lu.lu,
    lu.slogdet,
    lu.solve,
    matmul,
    regression.regress,
    singular.cond,
    singular.matrix_rank,
    singular.pinv,
    singular.svd,
    singular.svdvals,
    triangular.solve_triangular,
    tridiagonal.solve_tridiagonal,
]

KERNELS: dict[str, Kernel] = {
    **{algorithm.__name__: kernel(algorithm) for algorithm in _ALGORITHMS},
    "lstsq": _damped(least_squares.lstsq),
    "lstsq_fast": _damped(least_squares.lstsq_fast),
}
