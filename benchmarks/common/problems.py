"""For each operation: its inputs, its fastest form in NumPy, and how to check a result."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import distlin as dl

# Stacks repeat this many bytes of random matrices, far more than a branch predictor can learn.
_DISTINCT_BYTES = 4 << 20
_CHECKED = 16


@dataclass(frozen=True)
class Problem:
    """`numpy` is timed. Without `identity`, it also gives the expected result.

    `identity(*inputs, *outputs)` returns two arrays that must be equal, for results that are
    not unique.
    """

    make: Callable
    numpy: Callable | None
    identity: Callable | None = None
    options: dict = field(default_factory=dict)
    real_only: bool = False

    def inputs(self, n, dtype, size):
        """Inputs that take `size` bytes together."""
        each = sum(array.nbytes for array in self._draw(1, n, dtype))
        count = -(-size // each)
        distinct = self._draw(min(count, -(-_DISTINCT_BYTES // each)), n, dtype)
        return [array[np.arange(count) % len(array)] for array in distinct]

    def _draw(self, count, n, dtype):
        rng = np.random.default_rng(n)

        def normal(*core):
            real = rng.standard_normal((count, *core))
            is_complex = np.dtype(dtype).kind == "c"
            return (real + 1j * rng.standard_normal(real.shape)) / 2**0.5 if is_complex else real

        return [np.ascontiguousarray(array, dtype) for array in self.make(normal, n)]

    def check(self, inputs, result):
        """Checks both ends of the stack."""
        outputs = list(result) if isinstance(result, tuple | list) else [result]
        tolerance = np.finfo(inputs[0].dtype).eps ** 0.5 * 4
        count = 1 if inputs[0][0].size > 1024 else _CHECKED
        for end in (slice(count), slice(-count, None)):
            given, found = ([np.asarray(a[end]) for a in side] for side in (inputs, outputs))
            if self.identity:
                pairs = [self.identity(*given, *found)]
            else:
                expected = self.numpy(*given)
                expected = expected if isinstance(expected, tuple) else [expected]
                pairs = zip(found, expected, strict=False)
            for left, right in pairs:
                np.testing.assert_allclose(left, right, atol=tolerance * np.abs(right).max())


def ours(name):
    return lambda *inputs: getattr(dl, name.split()[0])(*inputs, **PROBLEMS[name].options)


def adjoint(a):
    return a.mT.conj() if a.dtype.kind == "c" else a.mT


def general(normal, n):
    return [normal(n, n)]


def near_identity(normal, n):
    return [np.eye(n) + normal(n, n) / (8 * n**0.5)]


def regular(normal, n):
    """Well conditioned, with a determinant near 1, and needing row exchanges at random."""
    order = normal(n, 1).real.argsort(axis=1)
    return [np.take_along_axis(near_identity(normal, n)[0], order, axis=1)]


def hermitian(normal, n):
    a = normal(n, n) / n**0.5
    return [a + adjoint(a)]


def definite(normal, n):
    a = normal(n, n)
    return [a @ adjoint(a) / n + np.eye(n)]


def lower(normal, n):
    return [np.linalg.cholesky(definite(normal, n)[0])]


def tall(normal, n):
    return [np.concatenate([regular(normal, n)[0], normal(n, n) / n**0.5], axis=1)]


def system(make):
    def with_column(normal, n):
        (a,) = make(normal, n)
        return [a, normal(a.shape[1], 1)]

    return with_column


def tridiagonal(normal, n):
    """The off-diagonals are padded with zeros to length n, as JAX needs."""
    sub, sup = np.tanh(normal(n).real), np.tanh(normal(n).real)
    sub[:, 0] = sup[:, -1] = 0
    return [sub, 3 + normal(n) / 8, sup, normal(n, 1)]


def fit_by_qr(a, b):
    """NumPy's `lstsq` takes one matrix, and `pinv` is slower than this."""
    q, r = np.linalg.qr(a)
    return np.linalg.solve(r, adjoint(q) @ b)


def thomas(sub, diag, sup, b):
    """Elimination without pivoting, on slices of the batch that fit in the cache."""
    result = np.empty_like(b)
    for start in range(0, len(b), 2048):
        part = slice(start, start + 2048)
        l, d, u, x = (array[part].T.copy() for array in (sub, diag, sup, b[..., 0]))
        for i in range(1, len(d)):
            multiplier = l[i] / d[i - 1]
            d[i] -= multiplier * u[i - 1]
            x[i] -= multiplier * x[i - 1]
        x[-1] /= d[-1]
        for i in range(len(d) - 2, -1, -1):
            x[i] = (x[i] - u[i] * x[i + 1]) / d[i]
        result[part, :, 0] = x.T
    return result


def of_eigenvalues(function):
    def apply(a):
        w, v = np.linalg.eigh(a)
        return (v * function(w)[..., None, :]) @ adjoint(v)

    return apply


def cholesky_grad(l, grad):
    inverse, product = np.linalg.inv(l), np.tril(l.mT @ np.tril(grad))
    return inverse.mT @ (product + np.tril(product, -1).mT) @ inverse / 2


def root_by_eigenvectors(a):
    w, v = np.linalg.eig(a)
    root = (v * np.sqrt(w)[..., None, :]) @ np.linalg.inv(v)
    return root if a.dtype.kind == "c" else root.real


def matrix_diag(d):
    result = np.zeros((*d.shape, d.shape[-1]), d.dtype)
    result.reshape(len(d), -1)[:, :: d.shape[-1] + 1] = d
    return result


def pack(a):
    rows, columns = np.tril_indices(a.shape[-1])
    return a.reshape(len(a), -1).take(rows * a.shape[-1] + columns, axis=1)


def unpack(v):
    i, j = np.indices((int((2 * v.shape[-1]) ** 0.5),) * 2)
    return v.take(np.maximum(i, j) * (np.maximum(i, j) + 1) // 2 + np.minimum(i, j), axis=1)


def lu_identity(a, packed, *pivots):
    """Libraries record the row order differently, but the sum of the rows has no order."""
    unit_lower = np.tril(packed, -1) + np.eye(a.shape[-1])
    return (unit_lower @ np.triu(packed)).sum(axis=1), a.sum(axis=1)


def tridiagonal_identity(sub, diag, sup, b, x):
    x = x[..., 0]
    return sub * np.roll(x, 1, axis=1) + diag * x + sup * np.roll(x, -1, axis=1), b[..., 0]


la = np.linalg
PROBLEMS = {
    "cholesky": Problem(definite, la.cholesky, lambda a, l: (l @ adjoint(l), a)),
    "det": Problem(regular, la.det),
    "inv": Problem(regular, la.inv, lambda a, x: (a @ x @ a, a)),
    "solve": Problem(system(regular), la.solve, lambda a, b, x: (a @ x, b)),
    "solve_triangular": Problem(system(lower), la.solve, lambda a, b, x: (a @ x, b)),
    "lstsq": Problem(
        system(tall), fit_by_qr, lambda a, b, x, *_: (adjoint(a) @ a @ x, adjoint(a) @ b)
    ),
    "qr": Problem(general, la.qr, lambda a, q, r: (q @ np.triu(r), a)),
    "lu": Problem(general, None, lu_identity),
    "eigh": Problem(hermitian, la.eigh, lambda a, w, v: (v * w[:, None] @ adjoint(v), a)),
    "svd": Problem(general, la.svd, lambda a, u, s, vh: (u * s[:, None] @ vh, a)),
    "solve_tridiagonal": Problem(tridiagonal, thomas, tridiagonal_identity),
    "slogdet": Problem(regular, la.slogdet),
    "cholesky_solve": Problem(system(lower), lambda l, b: la.solve(l @ adjoint(l), b)),
    "cholesky_grad": Problem(
        lambda normal, n: [*lower(normal, n), normal(n, n)], cholesky_grad, real_only=True
    ),
    "lstsq fast": Problem(
        system(tall),
        lambda a, b: la.solve(adjoint(a) @ a, adjoint(a) @ b),
        options={"fast": True},
    ),
    "regress": Problem(
        lambda normal, n: [*tall(normal, n), normal(2 * n)],
        lambda design, y: fit_by_qr(design, y[..., None])[..., 0],
        real_only=True,
    ),
    "eigvalsh": Problem(hermitian, la.eigvalsh),
    "svdvals": Problem(general, la.svdvals),
    "pinv": Problem(regular, la.pinv),
    "matrix_rank": Problem(regular, la.matrix_rank),
    "cond": Problem(regular, la.cond),
    "sqrtm": Problem(near_identity, root_by_eigenvectors, lambda a, x: (x @ x, a)),
    "sqrtm hermitian": Problem(definite, of_eigenvalues(np.sqrt), options={"hermitian": True}),
    "powm_hermitian": Problem(definite, of_eigenvalues(lambda w: w**-0.5), options={"p": -0.5}),
    "logm_hermitian": Problem(definite, of_eigenvalues(np.log)),
    "expm_hermitian": Problem(hermitian, of_eigenvalues(np.exp)),
    "matmul": Problem(lambda normal, n: [normal(n, n), normal(n, n)], np.matmul),
    "trace": Problem(general, la.trace),
    "matrix_transpose": Problem(general, lambda a: a.mT.copy()),
    "matrix_diag": Problem(lambda normal, n: [normal(n)], matrix_diag),
    "matrix_diag_part": Problem(general, lambda a: la.diagonal(a).copy()),
    "pack_symmetric": Problem(general, pack, options={"order": "lower"}),
    "unpack_symmetric": Problem(
        lambda normal, n: [normal(n * (n + 1) // 2)], unpack, options={"order": "lower"}
    ),
}
