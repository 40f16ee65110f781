"""What every engine's kernels take and give.

A kernel, called as `kernel(inputs, outputs, status, **options)`, fills `outputs` and `status`.

- Every array has two batch axes, (outer, inner), of the same lengths, and then its core. Neither
  length is 0. Cores are C-contiguous and aligned. Batch strides are arbitrary, and may be 0.
- The inputs named in `FACTORED` are the same all along `inner`, so a kernel factors them once for
  each `outer`. For other kernels the two axes mean the same.
- Float arrays are float32, float64, complex64 or complex128, all of one precision. Integer outputs
  are int32, and `status` is uint8. Inputs may be read-only, and are never written.
- `status` comes as `OK`, and the kernel marks every failure, `OVERFLOW` included. The outputs of a
  failed matrix may hold anything, because the driver blanks them.
- Kernels are serial, release the GIL, and need scratch space for a few matrices only.

    kernel             inputs            outputs               options
    cholesky           MM                MM                    upper
    cholesky_grad      MM, MM            MM
    cholesky_solve     MM, MK            MK
    det                MM                ()
    slogdet            MM                (), ()
    inv                MM                MM                    adjoint
    lu                 MM                MM, M
    solve              MM, MK            MK                    adjoint
    solve_triangular   MM, MK            MK                    lower, adjoint
    solve_tridiagonal  M-1, M, M-1, MK   MK                    pivot
    lstsq              MN, MK            NK, K, ()             l2, rcond
    lstsq_fast         MN, MK            NK, K, ()             l2
    regress            MN, M, [M]        N, N, (), ()          omit, min_obs, rcond
    qr                 MN                MP, PN or MM, MN
    eigh               MM                M, MM
    eigvalsh           MM                M
    svd                MN                MP, P, PN or MM, P, NN
    svdvals            MN                P
    pinv               MN                NM                    rcond
    matrix_rank        MN                ()                    rcond
    cond               MN                ()
    sqrtm              MM                MM                    rcond
    sqrtm_hermitian    MM                MM                    rcond
    powm_hermitian     MM                MM                    p, rcond
    logm_hermitian     MM                MM                    rcond
    expm_hermitian     MM                MM
    matmul             MN, NK            MK                    (cannot fail)

`rcond` and `min_obs` are numbers by now. `qr` and `svd` tell their mode from the outputs' shapes.
"""

from collections.abc import Callable

Kernel = Callable[..., None]

# The positions of the inputs that make up the matrix, in kernels that have right-hand sides.
FACTORED: dict[str, tuple[int, ...]] = {
    "cholesky_solve": (0,),
    "solve": (0,),
    "solve_triangular": (0,),
    "solve_tridiagonal": (0, 1, 2),
    "lstsq": (0,),
    "lstsq_fast": (0,),
    "regress": (0, 2),
}

# A pivot is rounding noise if |u_kk| <= NOISE * eps * (|L||U|)_kk. On exactly singular integer
# matrices this catches nearly all, where a test for an exact zero catches half or fewer.
NOISE = 16
