"""The engine for every size and dtype: compiled loops over SciPy's BLAS and LAPACK."""

from distlin._kernels.contract import Kernel
from distlin._kernels.lapack import cholesky, eigen, householder, lu, triangular, tridiagonal

KERNELS: dict[str, Kernel] = {
    "cholesky": cholesky.cholesky,
    "cholesky_grad": cholesky.cholesky_grad,
    "cholesky_solve": triangular.cholesky_solve,
    "det": lu.det,
    "slogdet": lu.slogdet,
    "inv": lu.inv,
    "lu": lu.lu,
    "solve": lu.solve,
    "solve_triangular": triangular.solve_triangular,
    "solve_tridiagonal": tridiagonal.solve_tridiagonal,
    "qr": householder.qr,
    "eigh": eigen.eigh,
    "eigvalsh": eigen.eigvalsh,
}
